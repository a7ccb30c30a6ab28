"""How variables become rows and blocks: as independent rows, or as a grid in tiles."""
