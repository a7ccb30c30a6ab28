"""Grids that are filled in tiles: blocks with a halo, and each cell's climatology."""
