"""Data that the caller holds: NumPy, pandas, xarray and Dask in, and the same type out."""
