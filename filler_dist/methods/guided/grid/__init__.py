"""`guided` for grids: one convolutional model for all the tiles of a cube."""
