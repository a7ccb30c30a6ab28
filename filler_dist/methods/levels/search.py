"""The level of a large category, given a row: the most probable one, or a draw."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from filler_dist.methods.base import Schema
from filler_dist.methods.levels.effects import Category, LevelEffects
from filler_dist.stats import noise
from filler_dist.stats.level_means import LevelTerms

MOST_AXES = 5  # of a tree. There is one for each pattern of gaps along them.
CANDIDATES, FAR_CANDIDATES = 32, 96
MISMATCH = 100.0  # in standard deviations: a level that lies in another town, say
SLAB_ROWS = 2048


@dataclass(frozen=True)
class LevelSearch:
    """Naive Bayes among the few levels that a k-d tree finds, so a row's cost hardly grows."""

    category: Category
    terms: LevelTerms
    exact: np.ndarray  # among the determined columns, the categories, which a level must match
    trees: dict[bytes, Any] = field(default_factory=dict)

    def __call__(
        self, rows: np.ndarray, filled: np.ndarray, keys: np.ndarray | None = None
    ) -> np.ndarray:
        """Codes for rows with gaps, and the same rows as far as they are filled.

        With a key for each row, a level is drawn by its probability.
        """
        means, scores = self.category.means, self.terms.scores(rows)
        plain = np.nan_to_num(scores)
        plain[:, means.described] = 0  # they differ from a level's means, which are not known yet
        # Not a matrix product, whose rounding would follow the number of rows.
        adjusted = scores[:, means.described] - np.einsum("nt,tk->nk", plain, means.slopes)
        points = np.hstack([filled[:, self.category.determined.columns[self.exact]], adjusted])
        codes, is_shown = np.zeros(len(rows)), np.isfinite(points[:, :MOST_AXES])
        if not len(self._levels):
            return codes
        patterns = is_shown @ 2 ** np.arange(is_shown.shape[1])
        for pattern in np.unique(patterns):
            index = np.flatnonzero(patterns == pattern)
            for slab in np.split(index, range(SLAB_ROWS, len(index), SLAB_ROWS)):
                near = self._near(points[slab], np.flatnonzero(is_shown[index[0]]))
                costs = self._misfits(points[slab], near) + self._rarity[near]
                if keys is not None:
                    near, costs = self._by_chance(points[slab], near, costs, keys[slab, None])
                codes[slab] = self._levels[near[np.arange(len(near)), costs.argmin(axis=1)]]
        return np.where(np.isnan(points).all(axis=1), 0, codes) if keys is None else codes

    def _near(self, points: np.ndarray, axes: np.ndarray) -> np.ndarray:
        count = min(CANDIDATES, len(self._levels))
        if not len(axes):
            return np.tile(np.arange(count), (len(points), 1))
        queries = np.pad(points[:, axes] / self._spreads[axes], ((0, 0), (0, 1)))
        near = self._tree(axes).query(queries, [*range(1, count + 1)])[1]
        return np.sort(near.clip(max=len(self._levels) - 1))  # a tie goes to the more frequent

    def _misfits(self, points: np.ndarray, near: np.ndarray) -> np.ndarray:
        """Minus twice the log likelihood."""
        errors, means = points[:, None] - self._centres[near], self.category.means
        codes, numbers = np.split(errors, [len(self.exact)], axis=2)
        variances = means.within + means.doubts[self._levels[near]]
        costs = np.nansum(numbers**2 / variances + np.log(variances), axis=2)
        return np.asarray(costs + MISMATCH**2 * (np.abs(codes) > 0).sum(axis=2))

    def _by_chance(
        self, points: np.ndarray, near: np.ndarray, costs: np.ndarray, keys: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Levels picked by their frequency stand for the far ones. Gumbel noise makes a draw."""
        counts = self.category.counts[self._levels]
        ranks = noise.uniform(keys, 0, np.arange(FAR_CANDIDATES)) * counts.sum()
        far = counts.cumsum().searchsorted(ranks)
        rarity = 2 * np.log(counts.max() * FAR_CANDIDATES / counts.sum())
        is_near = (far[:, :, None] == near[:, None]).any(axis=2)
        costs = np.hstack([costs, np.where(is_near, np.inf, self._misfits(points, far) + rarity)])
        gumbel = -np.log(-np.log(noise.uniform(keys, 1, np.arange(costs.shape[1]))))
        return np.hstack([near, far]), costs - 2 * gumbel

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


def searches(effects: LevelEffects, schema: Schema) -> list[LevelSearch]:
    """Few levels first: a town is chosen before the postcode that must lie in it."""
    levels = [*schema.levels]
    return [
        LevelSearch(x, effects.terms, np.flatnonzero(np.isin(x.determined.columns, levels)))
        for x in sorted(effects.categories, key=lambda category: len(category.counts))
        if x.counts.any() and x.column not in schema.covariates
    ]


def draw_levels(
    rows: np.ndarray, effects: LevelEffects, schema: Schema, keys: np.ndarray
) -> np.ndarray:
    """A copy with a draw in the gaps of large categories, and with all that those determine."""
    drawn = rows.copy()

    def follow(category: Category) -> None:
        own, values = category.determined.columns, category.determined.at(drawn[:, category.column])
        drawn[:, own] = np.where(np.isnan(drawn[:, own]), values, drawn[:, own])

    for category in effects.categories:
        follow(category)
    for search in reversed(searches(effects, schema)):  # a postcode brings its town
        column = search.category.column
        index = np.flatnonzero(np.isnan(drawn[:, column]))
        drawn[index, column] = search(drawn[index], drawn[index], noise.keys(keys[index], column))
        follow(search.category)
    return drawn
