"""Like rows lend their values: find a row's nearest donors, and weigh them against the network."""
