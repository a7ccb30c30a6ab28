"""Rows of series, at their true times."""

from typing import NamedTuple, Self

import numpy as np

KEYS = 4  # the fields of `Readings` before its values


class Readings(NamedTuple):
    """The keys are float64, so that rows travel as one matrix."""

    cohorts: np.ndarray  # (n,) series of one cohort may inform each other
    times: np.ndarray
    series: np.ndarray  # tells a cohort's series apart
    offsets: np.ndarray  # from a time to the local clock's; NaN where that is not known
    values: np.ndarray  # (n, d)

    @classmethod
    def from_matrix(cls, matrix: np.ndarray) -> Self:
        cohorts, times, series, offsets = np.ascontiguousarray(matrix[:, :KEYS].T)
        return cls(cohorts, times, series, offsets, matrix[:, KEYS:])

    def to_matrix(self) -> np.ndarray:
        return np.column_stack(self)

    def select(self, rows: np.ndarray) -> Self:
        is_all = rows.dtype == bool and rows.all()
        return self if is_all else type(self)(*(field[rows] for field in self))

    def joined(self, other: Self) -> Self:
        return type(self)(*map(np.concatenate, zip(self, other, strict=True)))

    @property
    def starts(self) -> np.ndarray:
        """Of `points`: the first row of each series."""
        return np.flatnonzero(changes(self.cohorts, self.series))

    def points(self, categorical: np.ndarray) -> tuple[Self, np.ndarray]:
        """One row for each series and time, in order; and each row's number among those."""
        order = np.lexsort((self.times, self.series, self.cohorts))
        is_new = changes(*(key[order] for key in (self.cohorts, self.series, self.times)))
        numbers = np.empty(len(order), np.int64)
        numbers[order] = is_new.cumsum() - 1
        if is_new.all():
            return self.select(order), numbers
        # The rows' own order must not even show in the rounding of their mean.
        order = np.lexsort((np.nansum(self.values, axis=1), numbers))
        means = pooled(self.values[order], starts := np.flatnonzero(is_new), categorical)
        return self.select(order[starts])._replace(values=means), numbers


def changes(*keys: np.ndarray) -> np.ndarray:
    """Which rows differ from the one before in any key. The first does."""
    is_new = np.ones(len(keys[0]), bool)
    is_new[1:] = np.logical_or.reduce([key[1:] != key[:-1] for key in keys])
    return is_new


def lengths_of(starts: np.ndarray, total: int) -> np.ndarray:
    return np.diff(starts, append=total)


def pooled(values: np.ndarray, starts: np.ndarray, categorical: np.ndarray) -> np.ndarray:
    """The mean of each run of rows, which is exact where they agree. Of levels, the commoner."""
    least = np.fmin.reduceat(values, starts)
    excess = values - least.repeat(lengths_of(starts, len(values)), axis=0)
    counts = np.add.reduceat(~np.isnan(values), starts, dtype=np.int64).clip(min=1)
    means = least + np.add.reduceat(np.nan_to_num(excess), starts) / counts
    return np.where(categorical, least, means).astype(values.dtype)
