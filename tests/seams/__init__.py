"""A toy for each interface, in one module that imports only interfaces. Formats are in tests/io."""
