"""The values that a constrained column can hold."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from filler_dist.stats.statistics import Statistics
from filler_dist.stats.support import Resolution, Support

NOISE = 1e-4  # of a step: what arithmetic leaves of a number that lies on one


class ColumnLimits(NamedTuple):
    column: int
    low: float
    high: float
    std: float  # the unit in which a change is measured
    units: int  # of its `Resolution`, or zero where it has none
    decimals: int
    values: Sequence[float]  # ascending, where it has only a few

    @classmethod
    def of(cls, column: int, known: Statistics, support: Support) -> Self:
        values = support.values.get(column, [])
        resolution = Resolution.of(np.array(values)) if values else support.resolutions.get(column)
        low, high, std = (float(x[column]) for x in (known.minimum, known.maximum, known.std))
        return cls(column, low, high, std, *(resolution or (0, 0)), values)

    @property
    def step(self) -> float:
        return self.units / 10**self.decimals

    def exact(self, numbers: np.ndarray) -> np.ndarray:
        """With no more than the column's decimals."""
        return Resolution(1, self.decimals).nearest(numbers) if self.units else numbers

    def nearest(self, numbers: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """The nearest values that it can hold, from `low` to `high`."""
        numbers = numbers.clip(low, high)
        if self.units:
            grid, step = Resolution(self.units, self.decimals), self.step
            least, most = np.ceil(low / step - NOISE), np.floor(high / step + NOISE)
            numbers = grid.nearest(numbers.clip(least * step, most * step))
        if not self.values:
            return numbers
        values, noise = np.array(self.values), NOISE * self.step
        first, last = values.searchsorted(low - noise), values.searchsorted(high + noise, "right")
        index = ((values[1:] + values[:-1]) / 2).searchsorted(numbers).clip(first, last - 1)
        return np.where(first < last, values[index], numbers)
