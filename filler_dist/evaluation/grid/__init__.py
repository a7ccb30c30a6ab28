"""Evaluating a grid that is filled in tiles, on sub-cubes whose steps serve as image rows."""
