"""Rounding the atlas's fills of an image or grid to the digits that mean something.

The digits below are noise, which makes a chunk several times larger and slower to compress.
"""

import math

import numpy as np

from filler_dist.methods.base import Schema

FINENESS = 16  # grains in the mean error, at least: rounding adds under 0.02% to the RMSE
FEWEST_CELLS = 100

Grain = tuple[int, int, float]  # a variable's first column, its end, and a power of two


def choose(misses: np.ndarray, schema: Schema) -> list[Grain]:
    """From (k, d) errors on held-back cells, NaN elsewhere."""
    grains, stop = [], 0
    for part in schema.fields:
        start, stop = stop, stop + part.size
        own = misses[:, start:stop]
        own = np.abs(own[np.isfinite(own)], dtype=np.float64)
        # The mean size is below the root mean square, and an outlier moves it less.
        if part.is_spatial and len(own) >= FEWEST_CELLS and 1e-30 < own.mean() < 1e30:
            grains.append((start, stop, 2.0 ** math.floor(math.log2(own.mean() / FINENESS))))
    return grains
