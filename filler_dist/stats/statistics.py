"""NaN-aware column statistics in float64, which can be merged block by block."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from filler_dist.stats.kernels import (
    SLAB_CELLS,
    column_counts,
    column_range,
    folded,
    has_long_columns,
)

# Rows are summarised a panel at a time. A panel is read several times, so it stays in cache.
PANEL_ROWS, PANEL_COLUMNS = 1020, 2048
STORED = ("count", "mean", "squares", "minimum", "maximum")  # the fields, in files


@dataclass(frozen=True)
class Statistics:
    """Per-column arrays over the observed cells. A column with none has mean and std 0."""

    count: np.ndarray
    mean: np.ndarray
    squares: np.ndarray  # the sum of squared deviations from the mean
    minimum: np.ndarray
    maximum: np.ndarray

    @classmethod
    def empty(cls, width: int) -> Self:
        zeros, infinity = np.zeros(width), np.full(width, np.inf)
        return cls(np.zeros(width, np.int64), zeros, zeros, infinity, -infinity)

    @classmethod
    def of(cls, rows: np.ndarray) -> Self:
        """Summarise (n, d) rows in which NaN is a gap."""
        if has_long_columns(rows):
            each = (vars(cls.of(column[:, None])).values() for column in rows.T)
            return cls(*map(np.concatenate, zip(*each, strict=True)))
        width = rows.shape[1]
        lanes, rest = folded(rows)
        if lanes is not rows:
            return cls._of_lanes(lanes).pooled(width).merge(cls._of_panel(rest))
        if width <= PANEL_COLUMNS:
            return cls._of_lanes(rows)
        total = cls(np.empty(width, np.int64), *(np.empty(width) for _ in range(4)))
        for start in range(0, width, PANEL_COLUMNS):
            span = slice(start, start + PANEL_COLUMNS)
            for name, found in vars(cls._of_lanes(rows[:, span])).items():
                getattr(total, name)[span] = found
        return total

    @classmethod
    def _of_lanes(cls, rows: np.ndarray) -> Self:
        total = cls._of_panel(rows[:PANEL_ROWS])
        for start in range(PANEL_ROWS, len(rows), PANEL_ROWS):
            total = total.merge(cls._of_panel(rows[start : start + PANEL_ROWS]))
        return total

    @classmethod
    def _of_panel(cls, rows: np.ndarray) -> Self:
        """Measured from the minimum, a constant column has exactly its value as its mean.

        No value is further than sqrt(n) deviations from the mean (Samuelson), so in a panel the
        subtraction at the end costs at most three of float64's sixteen digits.
        """
        count = len(rows) - column_counts(np.isnan(rows))
        minimum, maximum = column_range(rows)
        origin = np.where(count > 0, minimum, 0.0)
        step = min(len(rows), SLAB_CELLS // max(1, len(origin))) or 1
        origins = np.tile(origin, (step, 1))  # operands of one shape are twice as quick
        floors, (sums, squares) = origins.astype(rows.dtype), np.zeros((2, len(origin)))
        for start in range(0, len(rows), step):
            slab = rows[start : start + step]
            # fmax turns gaps into zeros without a masked write.
            work = np.fmax(slab, floors[: len(slab)]).astype(np.float64, copy=False)
            work -= origins[: len(slab)]
            sums += work.sum(axis=0)
            squares += np.einsum("ij,ij->j", work, work)
        shift = sums / np.maximum(count, 1)
        squares -= np.where(np.isfinite(squares), sums, 0) * shift
        return cls(count, origin + shift, squares.clip(min=0), minimum, maximum)

    def pooled(self, width: int) -> Self:
        """The columns of rows that were folded side by side."""
        count, mean, squares, low, high = (x.reshape(-1, width) for x in vars(self).values())
        total, minimum = count.sum(axis=0), low.min(axis=0)
        origin = np.where(total > 0, minimum, 0.0)
        centre = origin + (count * (mean - origin)).sum(axis=0) / np.maximum(total, 1)
        delta = mean - centre
        squares = (squares + delta * (delta * count)).sum(axis=0)
        return type(self)(total, centre, squares, minimum, high.max(axis=0))

    def merge(self, other: Self) -> Self:
        """Combine two sets of rows, by the update of Chan, Golub and LeVeque."""
        count = self.count + other.count
        share = other.count / np.maximum(count, 1)
        delta = other.mean - self.mean
        return type(self)(
            count,
            self.mean + delta * share,
            self.squares + other.squares + delta * (delta * (self.count * share)),
            np.minimum(self.minimum, other.minimum),
            np.maximum(self.maximum, other.maximum),
        )

    def to_arrays(self, prefix: str) -> dict[str, np.ndarray]:
        return {f"{prefix}.{name}": x for name, x in zip(STORED, vars(self).values(), strict=True)}

    @classmethod
    def from_arrays(cls, prefix: str, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(*(arrays[f"{prefix}.{name}"] for name in STORED))

    @property
    def std(self) -> np.ndarray:
        """The population standard deviation."""
        return np.sqrt(self.squares / np.maximum(self.count, 1))
