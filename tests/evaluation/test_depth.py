"""The bands of depth, against distances that are measured one by one."""

import numpy as np
import pytest

from filler_dist.evaluation.depth import DEPTH_NAMES, depth_bands


def band_of(cell, observed, wraps):
    if not observed.any():
        return "whole step"
    down, across = np.abs(np.argwhere(observed) - cell).T
    if wraps:
        across = np.minimum(across, observed.shape[1] - across)
    depth = np.hypot(down, across).min()
    names = {3: "0-3 cells", 10: "3-10 cells", 30: "10-30 cells", np.inf: "over 30 cells"}
    return next(name for edge, name in names.items() if depth <= edge)


@pytest.mark.parametrize("wraps", [False, True])
def test_each_cell_is_in_the_band_of_its_nearest_observed_cell(wraps):
    observed = np.random.default_rng(0).random((2, 2, 9, 100)) < 0.002
    observed[0, 0] = observed[1, 1, :, 20:] = False
    observed[1, 1, 4, 0] = True
    bands = np.array(DEPTH_NAMES)[depth_bands(observed, wraps)]
    assert set(bands.flat) == set(DEPTH_NAMES)
    for index in np.ndindex(observed.shape):
        assert bands[index] == band_of(index[2:], observed[index[:2]], wraps)
