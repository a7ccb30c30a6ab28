"""What the two passes do to one block. Plain NumPy: neither Dask nor Zarr is known here."""
