"""The whole record in a few composites: each cell's mean over a slot of time, clear steps first."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from filler_dist.encoding.times.cf import TRUE_YEAR
from filler_dist.layouts.grid.cube import Cube
from filler_dist.methods.tiles import Slots

LEAST_SHARE = 0.8  # of a cycle, that a record must span
LEAST_STEPS = 4  # in a cycle
# Slots go round this many cycles. So a step's season is in another slot than its own, too.
ROUNDS = 2


def slots_of(cube: Cube, most: int) -> Slots:
    """By the season in a long record, and else for runs of steps. Only counted steps have one."""
    times, numbers = cube.times[cube.counted], np.full(len(cube.times), -1)
    if not most:
        return Slots(numbers, np.zeros(0), 0.0, False)
    count, cycle = min(most, len(times)), _cycle(cube.year, times)
    if repeats := bool(cycle and len(times) > most and np.ptp(times) > ROUNDS * cycle):
        # Halfway between two steps, rounding cannot decide.
        own = np.floor((times - times.min() + 0.5) / (ROUNDS * cycle) * count).astype(int) % count
    else:
        own = times.argsort(kind="stable").argsort() * count // len(times)
    numbers[cube.counted] = own
    within = (
        (times - times.min() + 0.5) % (ROUNDS * cycle) - 0.5 + times.min() if repeats else times
    )
    centres = np.bincount(own, within, count) / np.bincount(own, minlength=count).clip(1)
    return Slots(numbers, centres, cycle, repeats)


def _cycle(year: float, times: np.ndarray) -> float:
    """A year, or else a day, if the steps resolve it and span most of it. Zero if neither."""
    lengths = year, year / TRUE_YEAR
    return next((x for x in lengths if LEAST_STEPS <= x <= np.ptp(times) / LEAST_SHARE), 0.0)


@dataclass(frozen=True)
class Composites:
    """Of the slots that some steps fall in. Weights are whole numbers, so they add up exactly."""

    totals: dict[int, tuple[np.ndarray, np.ndarray]]  # the weighted sums, and the weights

    @classmethod
    def of(cls, slots: np.ndarray, values: np.ndarray, weights: np.ndarray) -> Self:
        """From (steps, ...) arrays. A gap has no weight."""
        totals = {}
        for slot in np.unique(slots[slots >= 0]).tolist():
            own = weights[slots == slot]
            products = np.multiply(np.nan_to_num(values[slots == slot]), own, dtype=np.float64)
            totals[slot] = products.sum(axis=0), own.sum(axis=0)
        return cls(totals)

    @classmethod
    def from_planes(cls, planes: np.ndarray) -> Self:
        """Undo `write`, with the weights."""
        pairs = enumerate(zip(*np.split(planes, 2), strict=True))
        return cls({slot: (np.nan_to_num(x) * w.astype(np.float64), w) for slot, (x, w) in pairs})

    def merge(self, other: Self) -> Self:
        totals = self.totals | other.totals
        for slot in self.totals.keys() & other.totals.keys():
            (sums, weights), (more, heavier) = self.totals[slot], other.totals[slot]
            totals[slot] = sums + more, weights + heavier
        return type(self)(totals)

    def write(self, planes: np.ndarray, count: int) -> None:
        """Each slot's means, NaN where it has nothing, and then its weights if there is room."""
        planes[:count], planes[count:] = np.nan, 0
        for slot, (sums, weights) in self.totals.items():
            np.divide(sums, weights, out=planes[slot], where=weights > 0, casting="same_kind")
            planes[count + slot : count + slot + 1] = weights
