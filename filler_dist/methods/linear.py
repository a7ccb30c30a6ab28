"""Linear interpolation in time, between a column's nearest observed cells."""

from filler_dist.methods.base import Method


class Linear(Method):
    """Every series has that line to fall back on, so there is nothing to learn."""

    name = "linear"
    max_width = 2**21
    training_rows = 0
    fills_rows = False
    fills_series = True
