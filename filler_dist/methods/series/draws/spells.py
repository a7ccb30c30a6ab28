"""Categories with too many levels for a chain. A level lasts for a spell, and then any may come."""

from typing import NamedTuple, Self

import numpy as np

from filler_dist.methods.series.neighbours import Neighbours
from filler_dist.methods.series.readings import Readings, changes
from filler_dist.stats import noise

FOREVER = 1e30


class Spells(NamedTuple):
    duration: np.ndarray  # (1,) in the unit of the times
    totals: np.ndarray  # (levels,) the running sum of their shares

    @classmethod
    def of(cls, points: Readings, column: int, count: int, is_constant: bool) -> Self:
        seen = points.select(~np.isnan(points.values[:, column]))
        codes, spacings = seen.values[:, column].astype(int), np.diff(seen.times, prepend=0)
        is_pair = ~changes(seen.cohorts, seen.series)
        if is_pair.any():  # a long gap may hide any number of changes
            is_pair &= spacings <= 3 * np.median(spacings[is_pair])
        switches, time = changes(codes)[is_pair].sum(), spacings[is_pair].sum()
        totals = (np.bincount(codes, minlength=count) + 0.1).cumsum()
        duration = FOREVER if is_constant or not switches else time / switches
        return cls(np.array([duration]), (totals / totals[-1]).astype(np.float32))

    def draw(self, gaps: Neighbours, keys: np.ndarray) -> np.ndarray:
        """`keys` stand for each gap's series. Spells are even, from a random start."""
        times, (start, stop) = np.vstack([gaps.now, gaps.times]), gaps.times
        now, before, after = np.floor(times / self.duration + noise.uniform(keys, 0))
        fresh = self.totals[:-1].searchsorted(noise.uniform(keys, 1, now.astype(np.int64)))
        # If both ends lie in its spell, the level changes anywhere between them.
        turn = noise.uniform(keys, 2, np.nan_to_num(start).view(np.uint64))
        is_early = ((gaps.now - start) / (stop - start) < turn) | (now != after)
        return np.select([(now == before) & is_early, now == after], gaps.values, fresh)
