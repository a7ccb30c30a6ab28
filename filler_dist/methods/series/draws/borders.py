"""Long gaps that cross from one window to the next.

Each window would draw such a gap in its own way, and leave a seam. So the two cells at the border
are drawn first, from the halos on either side, which both windows have. Both then take them as
observed.
"""

import numpy as np

from filler_dist.methods.series.grid import TimeGrid
from filler_dist.methods.series.neighbours import LONGEST, Find, Neighbours
from filler_dist.methods.series.readings import Readings, changes


def across(grid: TimeGrid) -> TimeGrid:
    """Windows that have the borders in their middles."""
    return grid._replace(origin=grid.origin + grid.window // 2 * grid.step, halo=0)


def are_around(points: Readings, grid: TimeGrid) -> np.ndarray:
    """Which points lie within a halo of a border."""
    return np.asarray((grid.slots(points.times) + grid.halo) % grid.window < 2 * grid.halo)


def crossings(
    points: Readings, is_near: np.ndarray, columns: np.ndarray, grid: TimeGrid, find: Find
) -> Neighbours:
    """The cells on either side of a border, where both lie in a long gap of one of `columns`."""
    is_around, gaps = is_near & are_around(points, grid), np.isnan(points.values) & columns
    windows = grid.slots(points.times) // grid.window
    is_after = changes(windows) & ~changes(points.cohorts, points.series, _borders(points, grid))
    is_after &= is_around & np.roll(is_around, 1)
    cells = is_after[:, None] & gaps & np.roll(gaps, 1, axis=0)
    found = find(points, cells | np.roll(cells, -1, axis=0))
    return found.select(found.length_classes(grid.step) >= len(LONGEST))


def anchored(
    points: Readings, is_around: np.ndarray, stepwise: np.ndarray, grid: TimeGrid, find: Find
) -> Readings:
    """Where a gap outlasts the halo, the line stands in for its end, at the halo's last point.

    Only a series that remembers so far back will notice.
    """
    rows, borders = np.flatnonzero(is_around), _borders(points, grid)
    is_first = changes(points.cohorts[rows], points.series[rows], borders[rows])
    times = grid.origin + (borders * grid.window - 0.5) * grid.step
    is_outermost = np.isin(np.arange(len(times)), rows[is_first | np.roll(is_first, -1)])
    is_outermost &= np.abs(points.times - times) > grid.halo / 2 * grid.step
    gaps = find(points, np.isnan(points.values) & is_outermost[:, None])
    before, after = gaps.times
    gaps = gaps.select(~((before > times[gaps.rows]) | (after < times[gaps.rows])))
    values = points.values.copy()
    values[gaps.rows, gaps.columns] = gaps.line(stepwise)
    return points._replace(values=values)


def _borders(points: Readings, grid: TimeGrid) -> np.ndarray:
    """The number of the border that is nearest to each point."""
    return np.asarray((grid.slots(points.times) + grid.window // 2) // grid.window)
