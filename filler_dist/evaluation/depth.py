"""How deep into a gap a cell lies: its distance from an observed cell of the same step."""

import numpy as np
from scipy.ndimage import distance_transform_edt

EDGES = 3, 10, 30  # in cells; each is the last distance of its band
DEPTH_NAMES = "0-3 cells", "3-10 cells", "10-30 cells", "over 30 cells", "whole step"


def depth_bands(observed: np.ndarray, wraps: bool = False) -> np.ndarray:
    """Each cell's place in `DEPTH_NAMES`, from a (..., y, x) mask of what a method was given.

    An observed cell is in the first band. If x `wraps`, its two ends are neighbours.
    """
    bands = np.full(observed.shape, len(DEPTH_NAMES) - 1, np.int8)
    margin, width = EDGES[-1] * wraps, observed.shape[-1]
    for step in np.ndindex(observed.shape[:-2]):
        if observed[step].any():
            gaps = np.pad(~observed[step], [(0, 0), (margin, margin)], "wrap")
            depths = distance_transform_edt(gaps)[:, margin : margin + width]
            bands[step] = np.searchsorted(EDGES, depths)
    return bands
