"""Noise that belongs to a series, a column and a step, and so is the same in every window."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from filler_dist.methods.series.readings import Readings
from filler_dist.stats import noise


class Use(IntEnum):
    """Each has noise of its own."""

    PARAMETERS, CONSTANTS, LEVELS, COHORT, CONTEXT, STATES = range(6)
    AMOUNTS, BORDERS, WITHIN_STEP, REPEATS, SPELLS = range(6, 11)


class Dice(NamedTuple):
    """Of some segments."""

    key: np.ndarray  # (1,) of the draw, and of what it is used for
    series: np.ndarray  # (k,) as `series_keys` gives them
    cohorts: np.ndarray  # (k,)
    firsts: np.ndarray  # (k,) the step of each one's start

    @classmethod
    def at(cls, key: np.ndarray, leaders: Readings, firsts: np.ndarray) -> "Dice":
        """`leaders` has a row of each segment."""
        return cls(key, series_keys(leaders), leaders.cohorts.astype(np.int64), firsts)

    @classmethod
    def random(cls, count: int, rng: np.random.Generator) -> "Dice":
        """For a fit, which has no windows to agree with."""
        series = rng.integers(2**63, size=count)
        return cls(noise.keys(0), series, series, 0 * series)

    def of(self, use: int) -> "Dice":
        return self._replace(key=noise.keys(self.key, use))

    def select(self, segments: np.ndarray | slice) -> "Dice":
        return Dice(self.key, *(field[segments] for field in self[1:]))

    def for_series(self, width: int) -> np.ndarray:
        """(k, width) standard normal."""
        return noise.normal(self.key, self.series[:, None], np.arange(width))

    def for_stack(self, width: int, steps: int) -> np.ndarray:
        """(width, steps, k) standard normal."""
        columns = noise.keys(self.key, self.series, np.arange(width)[:, None, None])
        return noise.normal(columns, self.firsts + np.arange(steps)[:, None])

    def for_rows(self, bounds: np.ndarray) -> np.ndarray:
        """(n,) a key for each step, of segments that lie one after another."""
        lengths = np.diff(bounds)
        steps = np.arange(bounds[-1]) + (self.firsts - bounds[:-1]).repeat(lengths)
        return noise.keys(noise.keys(self.key, self.series).repeat(lengths), steps)


def series_keys(points: Readings) -> np.ndarray:
    """(n,) a row that lacks its time is told apart by its cohort, which no other row's key has."""
    return noise.keys(points.series.astype(np.int64), points.cohorts.clip(max=0).astype(np.int64))
