"""What stored values mean: missing values, packing, categories, angles, axes and roles."""
