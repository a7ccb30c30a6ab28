"""Each cell's nearest observations in its own series: the line between them, and its gap."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np

from filler_dist.methods.series.readings import Readings, lengths_of

LONGEST = (3, 24)  # in steps: of a short gap, and of a middling one
LENGTH_NAMES = ("1 to 3 steps", "4 to 24 steps", "over 24 steps", "a whole series")


@dataclass(frozen=True)
class Neighbours:
    """Of some cells, column by column. A side with no observation has NaN."""

    rows: np.ndarray
    columns: np.ndarray
    now: np.ndarray
    times: np.ndarray  # (2, k) before and after
    values: np.ndarray  # (2, k)
    ends: np.ndarray  # (2, k) the first and last times of the cell's series

    @classmethod
    def of(
        cls,
        starts: np.ndarray,
        times: np.ndarray,
        values: np.ndarray,
        cells: np.ndarray,
        is_causal: bool = False,
    ) -> Self:
        """Series begin at `starts`, and their times ascend. A cell is not its own neighbour."""
        count, lengths = len(times), lengths_of(starts, len(times))
        wanted = np.flatnonzero(cells.T)
        columns, rows = np.divmod(wanted, count)
        seen = np.concatenate([[-1], np.flatnonzero(~np.isnan(values).T), [values.size]])
        nearest = seen[[seen.searchsorted(wanted) - 1, seen.searchsorted(wanted, "right")]]
        nearest -= columns * count
        first, last = (x.repeat(lengths)[rows] for x in (starts, starts + lengths - 1))
        last = rows if is_causal else last
        is_own, nearest = (first <= nearest) & (nearest <= last), nearest.clip(0, count - 1)
        found = (np.where(is_own, x, np.nan) for x in (times[nearest], values[nearest, columns]))
        return cls(rows, columns, times[rows], next(found), next(found), times[[first, last]])

    def select(self, cells: np.ndarray) -> Self:
        own = (getattr(self, field.name) for field in fields(self))
        return self if cells.all() else type(self)(*(array[..., cells] for array in own))

    def within(self, first: float, last: float, is_causal: bool) -> Self:
        """In series that reach further than the rows that were read."""
        ends = np.broadcast_arrays(first, self.now if is_causal else last, self.now)
        return replace(self, ends=np.stack(ends[:2]))

    @cached_property
    def exist(self) -> np.ndarray:
        return np.asarray(~np.isnan(self.times).all(axis=0))

    def line(self, stepwise: np.ndarray) -> np.ndarray:
        """With one side only, and in the `stepwise` columns, it takes the nearest value."""
        (start, stop), (before, after) = self.times, self.values.astype(np.float64)
        way = (self.now - start) / (stop - start)
        nearest = np.where((way > 0.5) | np.isnan(start), after, before)
        between = before + way * (after - before)
        return np.where(stepwise[self.columns] | np.isnan(way), nearest, between)

    def within_bounds(self, values: np.ndarray, bounds: Iterable[np.ndarray]) -> np.ndarray:
        """Of their columns, or of their neighbours: new data may leave the range of a fit."""
        low, high = (end[self.columns] for end in bounds)
        low, high = np.fmin(low, np.fmin(*self.values)), np.fmax(high, np.fmax(*self.values))
        return np.asarray(values.clip(low, high))

    def durations(self, step: float) -> np.ndarray:
        """From one observation to the next, less a step. A series' end is a step from either."""
        start, stop = np.where(np.isnan(self.times), self.ends + np.c_[[-step, step]], self.times)
        return np.asarray(stop - start - step)

    def length_classes(self, step: float) -> np.ndarray:
        """Each gap's place in `LENGTH_NAMES`."""
        places = np.searchsorted(LONGEST, np.rint(self.durations(step) / step))
        return np.where(self.exist, places, len(LENGTH_NAMES) - 1)


Find = Callable[[Readings, np.ndarray], Neighbours]  # of a mask of some points' cells
