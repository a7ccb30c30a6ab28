"""Drawing the gaps of points, a window at a time."""

from dataclasses import dataclass, replace

import numpy as np

from filler_dist.methods.series.draws import borders
from filler_dist.methods.series.draws.calibration import Proposal
from filler_dist.methods.series.draws.coding import Coded
from filler_dist.methods.series.draws.dice import Dice, Use, series_keys
from filler_dist.methods.series.draws.learned import Learned
from filler_dist.methods.series.draws.sampler import SegmentSampler
from filler_dist.methods.series.estimator import SeriesEstimator
from filler_dist.methods.series.neighbours import Find, Neighbours
from filler_dist.methods.series.readings import Readings
from filler_dist.stats import noise


@dataclass(frozen=True)
class WindowDrawer:
    """Points that are not near only lend their values to the line."""

    learned: Learned
    sampler: SegmentSampler  # with this draw's parameters
    estimator: SeriesEstimator
    key: np.ndarray

    def __call__(self, points: Readings, is_near: np.ndarray, gaps: Neighbours) -> np.ndarray:
        """For each of the `gaps`."""
        found, scores = self.propose(points, is_near, gaps), np.zeros(points.values.shape)
        cells, lengths = (gaps.rows, gaps.columns), gaps.length_classes(self.estimator.grid.step)
        scores[cells] = self.learned.calibration.apply(found, lengths, gaps.columns)
        values = self.sampler.coding.decode(Coded(scores, found.levels))[cells]
        if not found.is_open.all():
            values[~found.is_open] = self._beside_others(points, gaps.select(~found.is_open))
        return gaps.within_bounds(values, self.learned.bounds)

    def pinned(self, points: Readings, is_near: np.ndarray, find: Find) -> Readings:
        """With the long gaps drawn where they cross from one window to the next."""
        grid, width = self.estimator.grid, len(self.estimator.categorical)
        is_free = ~self.learned.constants & (np.arange(points.values.shape[1]) < width)
        if not len((pins := borders.crossings(points, is_near, is_free, grid, find)).rows):
            return points
        estimator = replace(self.estimator, grid=borders.across(grid))
        drawer = replace(self, estimator=estimator, key=noise.keys(self.key, Use.BORDERS))
        is_around = is_near & borders.are_around(points, grid)
        anchored = borders.anchored(points, is_around, self.sampler.coding.has_state, grid, find)
        values = points.values.copy()
        values[pins.rows, pins.columns] = drawer(anchored, is_around, pins)
        return points._replace(values=values)

    def propose(self, points: Readings, is_near: np.ndarray, gaps: Neighbours) -> Proposal:
        learned, count, rows = self.learned, len(gaps.rows), np.flatnonzero(is_near)
        (mean, drawn), is_open = np.zeros((2, count)), np.zeros(count, bool)
        levels = np.zeros((len(points.times), len(self.sampler.coding.states)), int)
        numbers, near = np.full(points.values.shape, -1, np.int32), points.select(is_near)
        numbers[gaps.rows, gaps.columns] = np.arange(count)
        wanted = np.isin(rows, gaps.rows)
        for placed in self.estimator.grid.place(near, wanted, learned.categorical):
            segments, own = placed.segments, numbers[rows[placed.points]]
            places, columns = np.nonzero(own >= 0)
            cells, own = (placed.steps[places], columns), own[places, columns]
            dice = Dice.at(self.key, near.select(placed.leaders), placed.firsts)
            coded = self.sampler.draw(segments, dice)
            expected = (
                coded.scores if learned.calibration.is_idle else learned.sampler.expect(segments)
            )
            mean[own], drawn[own] = expected[cells], coded.scores[cells]
            levels[rows[placed.points]] = coded.levels[placed.steps]
            is_open[own] = np.isnan(segments.values[cells])
        correction = np.nan_to_num(self._estimates(points, is_near, gaps) - mean)
        return Proposal(mean, correction, drawn - mean, levels, is_open)

    def _estimates(self, points: Readings, is_near: np.ndarray, gaps: Neighbours) -> np.ndarray:
        """The method's own, as scores. NaN where they are not trusted."""
        scores = np.full(len(gaps.rows), np.nan)
        if (is_trusted := self.learned.calibration.trust.max(axis=0)[gaps.columns] > 0).any():
            plain = points._replace(values=points.values[:, : len(self.estimator.categorical)])
            found = self.estimator(plain, is_near, asked := gaps.select(is_trusted), False)
            scores[is_trusted] = self.sampler.coding.scores_of(found.values, asked.columns)
        return scores

    def _beside_others(self, points: Readings, gaps: Neighbours) -> np.ndarray:
        """For gaps whose step has the cell in another row, so that the Gaussian sees no gap."""
        coding, (rows, places) = self.sampler.coding, np.unique(gaps.rows, return_inverse=True)
        own = points.select(rows)
        own.values[places, gaps.columns] = gaps.line(coding.has_state)
        keys = noise.keys(self.key, Use.WITHIN_STEP, series_keys(own), own.times.view(np.uint64))
        return coding.scattered(own.values, self.learned.nearby, keys)[places, gaps.columns]
