"""The values that a column can hold: one of a few, or the multiples of its resolution."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

FEW_VALUES = 32
REPEATS = 4  # on average. Values that recur less often may be any from a wider range.
MOST_DECIMALS = 9
ENOUGH_VALUES = 12  # distinct ones, for a divisor that they share to be no accident
EXACT = 2.0**53
FEW_ROWS = 256  # up to here, a call for each column would cost more than its cells


class Resolution(NamedTuple):
    """`units` times ten to the power of minus `decimals`: 0.25 is (25, 2)."""

    units: int
    decimals: int

    @classmethod
    def of(cls, distinct: np.ndarray) -> "Resolution | None":
        """The coarsest that all the values are multiples of, to their own type's precision."""
        for decimals in range(MOST_DECIMALS + 1):
            counts = np.rint(distinct.astype(np.float64) * 10**decimals)
            if np.abs(counts).max() >= EXACT:
                break
            if ((counts / 10**decimals).astype(distinct.dtype) == distinct).all():
                is_telling = len(distinct) >= ENOUGH_VALUES
                return cls(int(np.gcd.reduce(counts.astype(int))) if is_telling else 1, decimals)
        return None

    def nearest(self, estimates: np.ndarray) -> np.ndarray:
        return _nearest_multiples(estimates, self.units, 10**self.decimals)

    def beside(self, value: float, high: float) -> float:
        """The next multiple above a value, or else below it, where that would pass `high`."""
        step = self.units / 10**self.decimals
        above, below = self.nearest(np.array([value + step, value - step]))
        return float(above if above <= high else below)


@dataclass(frozen=True)
class Support:
    """By column. One that is in neither can hold any number."""

    values: dict[int, list[float]] = field(default_factory=dict)  # ascending
    resolutions: dict[int, Resolution] = field(default_factory=dict)

    @classmethod
    def of(cls, columns: Iterable[tuple[int, np.ndarray]]) -> Self:
        """From some cells of each numbered column, in the type that it is stored in."""
        support = cls()
        for column, cells in columns:
            observed = cells[~np.isnan(cells)]
            if not len(distinct := np.unique(observed)):
                continue
            if len(distinct) <= min(FEW_VALUES, len(observed) / REPEATS):
                support.values[column] = distinct.tolist()
            elif resolution := Resolution.of(distinct):
                support.resolutions[column] = resolution
        return support

    def __bool__(self) -> bool:
        return bool(self.values or self.resolutions)

    def nearest(self, estimates: np.ndarray) -> np.ndarray:
        """(..., d) estimates, each as the nearest value that its column can hold."""
        if not self:
            return estimates
        fills = estimates.copy()
        if estimates.size <= FEW_ROWS * estimates.shape[-1]:
            self._round_together(fills)
            return fills
        for column, resolution in self.resolutions.items():
            fills[..., column] = resolution.nearest(estimates[..., column])
        for column, listed in self.values.items():
            values, own = np.array(listed), estimates[..., column]
            chosen = values[((values[1:] + values[:-1]) / 2).searchsorted(own)]
            fills[..., column] = np.where(np.isnan(own), own, chosen)
        return fills

    def _round_together(self, fills: np.ndarray) -> None:
        if self.resolutions:
            columns, units, scales = self._resolution_table
            fills[..., columns] = _nearest_multiples(fills[..., columns], units, scales)
        if self.values:
            columns, values, midpoints = self._value_table
            own = fills[..., columns]
            chosen = values[np.arange(len(columns)), (midpoints < own[..., None]).sum(axis=-1)]
            fills[..., columns] = np.where(np.isnan(own), own, chosen)

    @cached_property
    def _resolution_table(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        units, decimals = np.array([*self.resolutions.values()]).T
        return np.array([*self.resolutions]), units, 10**decimals

    @cached_property
    def _value_table(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The columns, their values padded with infinity, and the points halfway between."""
        values = np.full((len(self.values), max(map(len, self.values.values()))), np.inf)
        for row, listed in zip(values, self.values.values(), strict=True):
            row[: len(listed)] = listed
        return np.array([*self.values]), values, (values[:, 1:] + values[:, :-1]) / 2


def _nearest_multiples(estimates: np.ndarray, units: Any, scale: Any) -> np.ndarray:
    """Dividing last gives the very float that the decimal text would. Zero has no sign."""
    counts = np.rint(estimates.astype(np.float64) * scale / units)
    return counts * units / scale + 0.0
