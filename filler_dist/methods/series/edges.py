"""Gaps that are longer than a halo. The observations at their ends go to the blocks between.

An edge is a row of cohort, time, series, column and value. The column after the last stands for the
rows themselves, so that its edges tell where a series begins and ends.
"""

from typing import NamedTuple, Self

import numpy as np

from filler_dist.methods.series.grid import TimeGrid
from filler_dist.methods.series.neighbours import Neighbours
from filler_dist.methods.series.readings import KEYS, Readings, changes

FIELDS = 5


class Surrounded(NamedTuple):
    """A block's own rows, among those of their windows."""

    readings: Readings
    is_own: np.ndarray
    cohorts: np.ndarray  # (k,) those of its own rows, ascending
    reach: np.ndarray  # (2, k) the times between which it has all of a cohort's rows
    goes_on: np.ndarray  # (2, k) whether other blocks have earlier rows of it, and later ones

    @classmethod
    def of(cls, readings: Readings, is_own: np.ndarray, grid: TimeGrid) -> Self:
        """Rows that were read beyond the windows are dropped: other cuts would not have them."""
        cohorts = np.unique(readings.cohorts[is_own])
        places = cohorts.searchsorted(readings.cohorts).clip(max=len(cohorts) - 1)
        is_kin, times = cohorts[places] == readings.cohorts, readings.times

        def ends(chosen: np.ndarray) -> np.ndarray:
            found = np.full((2, len(cohorts)), [[np.inf], [-np.inf]])
            np.minimum.at(found[0], places[chosen], times[chosen])
            np.maximum.at(found[1], places[chosen], times[chosen])
            return found

        own, others = ends(is_own), ends(is_kin & ~is_own)
        reach = np.array(grid.reach(*own))
        goes_on = np.array([others[0] <= own[0], others[1] >= own[1]])
        is_kept = is_kin & (reach[0, places] <= times) & (times <= reach[1, places])
        return cls(readings.select(is_kept), is_own[is_kept], cohorts, reach, goes_on)

    def edges(self, grid: TimeGrid, categorical: np.ndarray, with_ends: bool) -> np.ndarray:
        """Its first and last observations of each column, if none lies within a halo of them."""
        is_open = np.logical_or(*self.goes_on)[self.cohorts.searchsorted(self.readings.cohorts)]
        if not is_open.any():
            return np.empty((0, FIELDS))
        points, numbers = self.readings.select(is_open).points(categorical)
        values = points.values
        values = np.column_stack([values, np.zeros(len(values))]) if with_ends else values
        is_own = np.bincount(numbers, self.is_own[is_open]) > 0
        columns, rows = np.nonzero((~np.isnan(values) & is_own[:, None]).T)
        is_first = changes(columns, points.cohorts[rows], points.series[rows])
        is_end = np.array([is_first, np.roll(is_first, -1)])
        kept, cells = is_end.any(axis=0), np.zeros(values.shape, bool)
        cells[rows[kept], columns[kept]] = True
        around = Neighbours.of(points.starts, points.times, values, cells)
        is_far = ~(np.abs(around.times - around.now) < grid.halo * grid.step)
        goes_on = self.goes_on[:, self.cohorts.searchsorted(points.cohorts[around.rows])]
        chosen = (is_end[:, kept] & is_far & goes_on).any(axis=0)
        rows, columns = around.rows[chosen], around.columns[chosen]
        return np.column_stack([*(key[rows] for key in points[:3]), columns, values[rows, columns]])

    def beyond(self, edges: np.ndarray) -> Readings:
        """As rows, those of all the blocks' edges that lie next outside the windows.

        `edges` is in the order of its cohorts.
        """
        start = edges[:, 0].searchsorted(self.cohorts[0])
        stop = edges[:, 0].searchsorted(self.cohorts[-1], "right")
        edges, width = edges[start:stop], self.readings.values.shape[1]
        cohorts, times, series, columns, values = edges[np.isin(edges[:, 0], self.cohorts)].T
        early, late = self.reach[:, self.cohorts.searchsorted(cohorts)]
        distances = np.maximum(early - times, times - late)
        kinds = times > late, columns, series, cohorts
        order = np.lexsort((np.where(columns == width, -distances, distances), *kinds))
        order = order[distances[order] > 0]
        order = order[changes(*(kind[order] for kind in kinds))]
        matrix = np.full((len(order), KEYS + width + 1), np.nan)
        matrix[:, :3] = np.column_stack([cohorts, times, series])[order]
        matrix[np.arange(len(order)), KEYS + columns[order].astype(int)] = values[order]
        found = Readings.from_matrix(matrix[:, :-1])
        return found._replace(values=found.values.astype(self.readings.values.dtype))
