"""The level of a large category that is the most probable, given a row."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from filler_dist.methods.levels.effects import Category
from filler_dist.stats.level_means import LevelTerms

MOST_AXES = 5  # of a tree. There is one for each pattern of gaps along them.
CANDIDATES = 32
MISMATCH = 100.0  # in standard deviations: a level that lies in another town, say
SLAB_ROWS = 2048


@dataclass(frozen=True)
class LevelSearch:
    """Naive Bayes among the few levels that a k-d tree finds, so a row's cost hardly grows."""

    category: Category
    terms: LevelTerms
    exact: np.ndarray  # among the determined columns, the categories, which a level must match
    trees: dict[bytes, Any] = field(default_factory=dict)

    def __call__(self, rows: np.ndarray, filled: np.ndarray) -> np.ndarray:
        """Codes for rows with gaps, and the same rows as far as they are filled."""
        means, scores = self.category.means, self.terms.scores(rows)
        plain = np.nan_to_num(scores)
        plain[:, means.described] = 0  # they differ from a level's means, which are not known yet
        # Not a matrix product, whose rounding would follow the number of rows.
        adjusted = scores[:, means.described] - np.einsum("nt,tk->nk", plain, means.slopes)
        points = np.hstack([filled[:, self.category.determined.columns[self.exact]], adjusted])
        codes, is_shown = np.zeros(len(rows)), np.isfinite(points[:, :MOST_AXES])
        if not (len(self._levels) and points.size):
            return codes
        patterns, numbers = np.unique(is_shown, axis=0, return_inverse=True)
        for number, pattern in enumerate(patterns):
            index = np.flatnonzero(numbers.ravel() == number)
            for slab in np.split(index, range(SLAB_ROWS, len(index), SLAB_ROWS)):
                codes[slab] = self._best(points[slab], np.flatnonzero(pattern))
        return np.where(np.isnan(points).all(axis=1), 0, codes)

    def _best(self, points: np.ndarray, axes: np.ndarray) -> np.ndarray:
        count = min(CANDIDATES, len(self._levels))
        if len(axes):
            queries = np.pad(points[:, axes] / self._spreads[axes], ((0, 0), (0, 1)))
            near = self._tree(axes).query(queries, [*range(1, count + 1)])[1]
            near = np.sort(near.clip(max=len(self._levels) - 1))  # a tie goes to the more frequent
        else:
            near = np.tile(np.arange(count), (len(points), 1))
        errors, means = points[:, None] - self._centres[near], self.category.means
        codes, numbers = np.split(errors, [len(self.exact)], axis=2)
        variances = means.within + means.doubts[self._levels[near]]
        costs = np.nansum(numbers**2 / variances + np.log(variances), axis=2) + self._rarity[near]
        costs += MISMATCH**2 * (np.abs(codes) > 0).sum(axis=2)
        return self._levels[near[np.arange(len(near)), costs.argmin(axis=1)]]

    def _tree(self, axes: np.ndarray) -> Any:
        """A last axis adds each level's rarity to its squared distance."""
        from scipy.spatial import KDTree  # a slow import

        if (key := axes.tobytes()) not in self.trees:
            places = self._centres[:, axes] / self._spreads[axes]
            self.trees[key] = KDTree(np.column_stack([places, np.sqrt(self._rarity)]))
        return self.trees[key]

    @cached_property
    def _levels(self) -> np.ndarray:
        return np.flatnonzero(self.category.counts)

    @cached_property
    def _rarity(self) -> np.ndarray:
        counts = self.category.counts[self._levels]
        return 2 * np.log(counts.max() / counts)

    @cached_property
    def _centres(self) -> np.ndarray:
        exact = np.nan_to_num(self.category.determined.values[:, self.exact], nan=-1)
        return np.hstack([exact, self.category.means.means])[self._levels]

    @cached_property
    def _spreads(self) -> np.ndarray:
        means = self.category.means
        variances = means.within + np.median(means.doubts[self._levels], axis=0)
        return np.append(np.full(len(self.exact), 1 / MISMATCH), np.sqrt(variances))
