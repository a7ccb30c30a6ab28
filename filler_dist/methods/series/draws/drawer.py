"""One completion of rows at their true times."""

from dataclasses import dataclass

import numpy as np

from filler_dist.methods.levels.effects import as_one_level
from filler_dist.methods.series.draws.constants import draw_constants
from filler_dist.methods.series.draws.dice import Use, series_keys
from filler_dist.methods.series.draws.learned import Learned
from filler_dist.methods.series.draws.windows import WindowDrawer
from filler_dist.methods.series.estimator import SeriesEstimator
from filler_dist.methods.series.neighbours import Find, Neighbours
from filler_dist.methods.series.readings import Readings
from filler_dist.stats import noise


@dataclass(frozen=True)
class SeriesDrawer:
    learned: Learned
    key: np.ndarray  # of the seed and the draw's number
    find: Find

    def __call__(
        self, estimator: SeriesEstimator, points: Readings, is_near: np.ndarray, gaps: Neighbours
    ) -> np.ndarray:
        """For each of the `gaps`. Points that are not near only lend their values."""
        learned, grid, values = self.learned, estimator.grid, np.empty(len(gaps.rows))
        sampler = learned.sampler.perturbed(noise.keys(self.key, Use.PARAMETERS))
        points = points._replace(values=as_one_level(points.values, estimator.large))
        if learned.constants.any():
            key = noise.keys(self.key, Use.CONSTANTS)
            own = draw_constants(points, learned.constants, sampler, grid, key)
            drawn = gaps.within_bounds(own[gaps.rows, gaps.columns], learned.bounds)
            values[:] = np.where(gaps.exist, gaps.line(learned.constants), drawn)
            if not grid.is_causal:
                points = points._replace(values=np.where(learned.constants, own, points.values))

        if (varies := ~learned.constants[gaps.columns]).any():
            windows = WindowDrawer(learned, sampler, estimator, self.key)
            points = points if grid.is_causal else windows.pinned(points, is_near, self.find)
            is_left, drawn = np.zeros(points.values.shape, bool), points.values.astype(np.float64)
            is_left[gaps.rows, gaps.columns] = varies
            left = self.find(points, is_left & np.isnan(drawn))
            drawn[left.rows, left.columns] = windows(points, is_near, left)
            values[varies] = drawn[gaps.rows, gaps.columns][varies]

        for column, spells in learned.spells.items():
            some = gaps.select(chosen := gaps.columns == column)
            keys = noise.keys(self.key, Use.SPELLS, series_keys(points)[some.rows], column)
            values[chosen] = spells.draw(some, keys)
        return values

    def repeated(self, rows: Readings, values: np.ndarray, is_drawn: np.ndarray) -> np.ndarray:
        """Values for `rows` that share their series and time with others, from their points'.

        A value that `is_drawn` has varied already, and so varies less here.
        """
        learned, coding = self.learned, self.learned.sampler.coding
        # Such rows have no order, so only their own cells can tell them apart.
        cells = np.nan_to_num(np.vstack([rows.times, rows.values.T]), nan=np.pi).view(np.uint64)
        keys = noise.keys(self.key, Use.REPEATS, series_keys(rows), *cells)
        less, more = (coding.scattered(values, learned.repeats.scaled(x), keys) for x in (0.5, 1))
        low, high = np.fmin(learned.bounds[0], values), np.fmax(learned.bounds[1], values)
        stays = learned.constants | np.isin(range(coding.width), [*learned.spells])
        return np.where(stays, values, np.where(is_drawn, less, more).clip(low, high))
