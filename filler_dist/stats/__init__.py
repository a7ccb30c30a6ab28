"""NaN-aware statistics and samples that merge block by block, in plain NumPy."""
