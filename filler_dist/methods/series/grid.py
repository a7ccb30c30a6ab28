"""From rows at their true times to segments on an even grid of steps."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from filler_dist.methods.series import WINDOW, Segments
from filler_dist.methods.series.readings import Readings, changes, lengths_of, pooled

BATCH_CELLS = 2**20
YEAR = 365.2425 * 86_400
ALIKE = 0.12  # spacings this close are one step: clocks jitter, and months differ
USUAL = 0.25  # a share of the spacings
MOST_STEPS = 16  # for each row: bursts of rows must not make the grid too fine to afford


class Placed(NamedTuple):
    """Some segments, and where the points that they fill lie in them."""

    segments: Segments
    points: np.ndarray
    steps: np.ndarray
    leaders: np.ndarray  # (k,) a point of each segment
    firsts: np.ndarray  # (k,) the slot at which each starts


class TimeGrid(NamedTuple):
    step: float
    origin: float
    window: int
    halo: int
    is_causal: bool = False

    def slots(self, times: np.ndarray) -> np.ndarray:
        return np.floor((times - self.origin) / self.step + 0.5).astype(np.int64)

    def reach(self, first: np.ndarray, last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The times that the windows around these span, with their halos and a step to spare."""
        start, stop = (self.slots(x) // self.window * self.window for x in (first, last))
        ends = start - self.halo - 1, stop + self.window + self.halo
        return self.origin + ends[0] * self.step, self.origin + ends[1] * self.step

    def place(
        self,
        points: Readings,
        wanted: np.ndarray,
        categorical: np.ndarray,
        most_cells: float = BATCH_CELLS,
    ) -> Iterator[Placed]:
        """In batches, the windows that hold the `wanted` points."""
        slots = self.slots(points.times)
        own, inside = np.divmod(slots, self.window)
        leads = np.flatnonzero(inside >= self.window - self.halo)
        trails = np.flatnonzero(inside < (0 if self.is_causal else self.halo))
        members = np.concatenate([np.arange(len(slots)), leads, trails])
        windows = np.concatenate([own, own[leads] + 1, own[trails] - 1])
        order = np.lexsort((members, windows, points.cohorts[members]))
        members, windows = members[order], windows[order]
        is_wanted = wanted[members] & (windows == own[members])

        # A cohort's series all get the same steps in a window.
        cohorts = changes(points.cohorts[members], windows).cumsum() - 1
        is_needed = np.bincount(cohorts, is_wanted)[cohorts] > 0
        members, is_wanted, cohorts = members[is_needed], is_wanted[is_needed], cohorts[is_needed]
        if not len(starts := np.flatnonzero(changes(cohorts))):
            return
        first, last = (f.reduceat(slots[members], starts) for f in (np.minimum, np.maximum))
        is_new = changes(cohorts, points.series[members])
        sizes = np.add.reduceat(is_new, starts, dtype=np.int64)
        cells = sizes * (last - first + 1) * points.values.shape[1]
        cuts = np.flatnonzero(changes((cells.cumsum() - cells) // most_cells))
        ends = np.append(starts, len(members))
        for start, stop in itertools.pairwise([*cuts, len(starts)]):
            some, rows = slice(start, stop), slice(ends[start], ends[stop])
            extents = [x[some].repeat(sizes[some]) for x in (first, last, np.arange(len(starts)))]
            own_points = points.select(members[rows])
            segments, steps = self._segments(own_points, is_new[rows], categorical, *extents)
            filled = members[rows][is_wanted[rows]], steps[is_wanted[rows]]
            yield Placed(segments, *filled, members[rows][is_new[rows]], extents[0])

    def _segments(
        self, points: Readings, is_new: np.ndarray, categorical: np.ndarray, *extents: np.ndarray
    ) -> tuple[Segments, np.ndarray]:
        (first, last, cohorts), width = extents, points.values.shape[1]
        bounds = np.append(0, np.cumsum(lengths := last - first + 1))
        shifts, total = bounds[:-1] - first, bounds[-1]
        steps = self.slots(points.times) + shifts[numbers := is_new.cumsum() - 1]
        starts = np.flatnonzero(changes(steps))
        values = np.full((total, width), np.nan, points.values.dtype)
        if self.is_causal:  # a step's later rows would inform its first, in any of the series
            shared = steps - (bounds[:-1] - bounds[cohorts.searchsorted(cohorts)])[numbers]
            np.minimum.at(earliest := np.full(total, np.inf), shared, points.times)
            is_first = points.times == earliest[shared]
            values[steps[is_first]] = points.values[is_first]
        elif len(starts) < len(steps):
            values[steps[starts]] = pooled(points.values, starts, categorical)
        else:
            values[steps] = points.values
        has_row = np.zeros(total, bool)
        has_row[steps[is_first] if self.is_causal else steps] = True

        # A step without a row keeps the clock of the row before it in its segment.
        latest = steps[starts].searchsorted(np.arange(total), "right") - 1
        firsts = np.flatnonzero(is_new[starts]).repeat(lengths)
        offsets = points.offsets[starts][np.maximum(latest, firsts)]
        times = self.origin + (np.arange(total) - shifts.repeat(lengths)) * self.step + offsets
        return Segments(values, has_row, times, bounds, cohorts), steps


def find_step(points: Readings, has_calendar: bool) -> tuple[float, float]:
    """The usual spacing of a series' rows, and a time that lies on that grid.

    Where no spacing is usual, it is a short one, so that few rows share a step.
    """
    follows = ~changes(points.cohorts, points.series)
    if not len(spacings := np.diff(points.times, prepend=0)[follows]):
        return 1.0, 0.0
    usual = (np.quantile(spacings, share, method="lower") for share in (0.25, 0.5))
    for typical in usual:
        is_alike = np.abs(spacings / typical - 1) <= ALIKE
        if is_alike.mean() >= USUAL and _steps_per_row(spacings, typical) <= MOST_STEPS:
            first = (points.times[follows] - spacings)[is_alike].min()
            return _step_of(spacings[is_alike], float(typical), has_calendar), float(first)
    step = float(np.quantile(spacings, 0.25))
    while _steps_per_row(spacings, step) > MOST_STEPS:
        step *= 2
    return step, float(points.times.min())


def _step_of(spacings: np.ndarray, typical: float, has_calendar: bool) -> float:
    exact, months = (spacings == typical).mean(), spacings.mean() / (YEAR / 12)
    if has_calendar and exact < 0.9 and months > 0.5 and abs(months - round(months)) < ALIKE:
        return float(round(months) * YEAR / 12)
    # Fractions of a second are rounded, each in its own way.
    return typical if exact >= USUAL and typical.is_integer() else float(spacings.mean())


def _steps_per_row(spacings: np.ndarray, step: float) -> float:
    """A pause of more than a window costs nothing."""
    steps = spacings / step
    return float(np.where(steps < WINDOW, steps, 1).mean())


def series_lengths(points: Readings) -> np.ndarray:
    return lengths_of(points.starts, len(points.times))
