"""Mean imputation: a gap gets its column's mean over the observed cells."""

from filler_dist.methods.base import Method


class Mean(Method):
    """The scan gives all that it needs."""

    name = "mean"
    max_width = 2**21
    training_rows = 0
    fills_tiles = True
