"""What a method is told in place of a large category: the means of other columns at its level.

Those means are appended to the rows. They are also taken out of the columns that they say much
about, so a method learns only what is left, and does no worse than the level's mean.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from filler_dist.methods.base import Schema
from filler_dist.stats.dependencies import Dependencies
from filler_dist.stats.level_means import LevelMeans, LevelTerms, as_index, choose_terms, fit_means
from filler_dist.stats.statistics import Statistics

MANY_LEVELS = 100  # more make a category large
FEWEST_ROWS = 2  # a mean of fewer would be a copy of one row's value
FOLDS = 10
UNKNOWN_SHARE = 0.02  # of the training rows lack their level, at least, as new rows may
SHIFTED_SHARE = 0.1  # of a column's variance
CHANCE, FEWEST_CELLS = 2.0, 20  # standard errors, and the held-out cells that can show them


def large_categories(schema: Schema) -> dict[int, int]:
    return {column: count for column, count in schema.levels.items() if count > MANY_LEVELS}


def as_one_level(rows: np.ndarray, columns: list[int]) -> np.ndarray:
    """A large category keeps its place in a method's rows, and shows only where it is missing."""
    if not columns:
        return rows
    plain = rows.copy()
    plain[:, columns] *= 0
    return plain


class Category(NamedTuple):
    column: int
    counts: np.ndarray  # (levels + 1,) of rows. Zero for a level about which nothing is kept.
    means: LevelMeans
    determined: Dependencies


@dataclass(frozen=True)
class LevelEffects:
    """Of all the large categories of some rows."""

    terms: LevelTerms
    categories: tuple[Category, ...]
    shifted: np.ndarray  # the terms whose columns lose their levels' means
    is_plain: np.ndarray  # (s,) of those, where the method adds nothing to the level's mean
    inner: Statistics  # of the rows that the method was trained on

    @classmethod
    def fit(
        cls, rows: np.ndarray, schema: Schema, seed: int, trends: np.ndarray | None = None
    ) -> tuple[Self, np.ndarray]:
        """Also gives the rows' covariates for training, each from the other folds' rows alone.

        The means are of the rows less any `trends`.
        """
        large, level = large_categories(schema), rows if trends is None else rows - trends
        others = [column for column in range(schema.width) if column not in large]
        terms = LevelTerms.of(level, schema.levels, others)
        may_describe = ~np.isin(terms.columns, schema.covariates)
        terms, described = choose_terms(level, terms, large, may_describe)
        categories = _categories(rows, schema, terms.scores(level), described)

        between = np.zeros(len(terms.columns))
        for category in categories:
            between[category.means.described] += category.means.doubts[-1]
        shifted = np.flatnonzero(np.isnan(terms.levels) & (between > SHIFTED_SHARE))
        effects = cls(terms, categories, shifted, np.zeros(len(shifted), bool), schema.statistics)
        covariates = effects.cross_fitted(level, large, np.random.default_rng([seed, 4]))
        plain = as_one_level(effects.shift(rows, covariates), effects.columns)
        inner = Statistics.of(np.hstack([plain, covariates], dtype=rows.dtype))
        return replace(effects, inner=inner), covariates

    def refit(self, rows: np.ndarray, schema: Schema, lends: bool = False) -> Self:
        """The same terms, from more cells. If it `lends`, even a single cell makes a mean."""
        described = [category.means.described for category in self.categories]
        scores = self.terms.scores(rows)
        return replace(self, categories=_categories(rows, schema, scores, described, lends))

    def narrowed(self, width: int) -> Self:
        """For a method that takes no covariates."""
        return replace(self, inner=Statistics(*(x[:width] for x in vars(self.inner).values())))

    def judged(self, estimates: np.ndarray, truth: np.ndarray) -> Self:
        """From the method's estimates of held-out cells. They must foretell what is left."""
        columns, scale = self.shifted_columns, self.terms.scale[self.shifted]
        ours, left = ((x[:, columns] - self.centres) / scale for x in (estimates, truth))
        ours, cells = np.where(np.isnan(left), 0, ours), (~np.isnan(left)).sum(axis=0)
        products = ours * np.nan_to_num(left)
        gain, error = products.sum(axis=0), np.sqrt(np.square(products).sum(axis=0))
        helps = gain > np.maximum(CHANCE * error, np.square(ours).sum(axis=0) / 2)
        return replace(self, is_plain=~helps & (cells >= FEWEST_CELLS))

    @cached_property
    def centres(self) -> np.ndarray:
        """Of the shifted columns."""
        return self.terms.centre[self.shifted]

    @cached_property
    def columns(self) -> list[int]:
        return [category.column for category in self.categories]

    @cached_property
    def shifted_columns(self) -> np.ndarray:
        return self.terms.columns[self.shifted]

    @property
    def informed_columns(self) -> set[int]:
        """Those that get more than their mean, whatever the method makes of them."""
        determined = (c for category in self.categories for c in category.determined.columns)
        return set(map(int, (*self.columns, *self.shifted_columns, *determined)))

    def covariates(self, rows: np.ndarray) -> np.ndarray:
        return np.hstack([own.means.at(rows[:, own.column]) for own in self.categories])

    def offsets(self, covariates: np.ndarray) -> np.ndarray:
        """(n, s) what the levels add to the shifted columns, in their own units."""
        total, start = np.zeros((len(covariates), len(self.terms.columns))), 0
        for described in (category.means.described for category in self.categories):
            total[:, described] += covariates[:, start : start + len(described)]
            start += len(described) + 1
        return (total * self.terms.scale)[:, self.shifted]

    def shift(self, rows: np.ndarray, covariates: np.ndarray | None = None) -> np.ndarray:
        """A copy of the rows, less what their levels add."""
        shifted = rows.copy()
        own = self.covariates(rows) if covariates is None else covariates
        shifted[:, self.shifted_columns] -= self.offsets(own)
        return shifted

    def expand(self, rows: np.ndarray, covariates: np.ndarray | None = None) -> np.ndarray:
        """The method's rows."""
        own = self.covariates(rows) if covariates is None else covariates
        plain = as_one_level(self.shift(rows, own), self.columns)
        return np.hstack([plain, own[:, : len(self.inner.count) - rows.shape[1]]], dtype=rows.dtype)

    def expand_schema(self, schema: Schema) -> Schema:
        """Columns that stay as they are keep the statistics of all the data."""
        added = Statistics(*(field[schema.width :] for field in vars(self.inner).values()))
        wide = schema.with_covariates(added) if len(added.count) else schema
        is_changed = np.isin(np.arange(wide.width), [*self.columns, *self.shifted_columns])
        pairs = zip(vars(self.inner).values(), vars(wide.statistics).values(), strict=True)
        statistics = Statistics(*(np.where(is_changed, *pair) for pair in pairs))
        levels = schema.levels | dict.fromkeys(self.columns, 1)
        return replace(wide, statistics=statistics, levels=levels)

    def shift_bounds(self, schema: Schema) -> Schema:
        """For rows that are only shifted."""
        known = schema.statistics
        low, high, own = known.minimum.copy(), known.maximum.copy(), self.shifted_columns
        low[own], high[own] = self.inner.minimum[own], self.inner.maximum[own]
        return replace(schema, statistics=replace(known, minimum=low, maximum=high))

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {
            "columns": np.array(self.columns),
            "shifted": self.shifted,
            "plain": self.is_plain,
        }
        arrays |= self.inner.to_arrays("inner") | dict(_named("terms", self.terms))
        for column, counts, means, determined in self.categories:
            arrays[f"{column}.counts"] = counts
            arrays.update(_named(f"{column}.means", means))
            arrays.update(_named(f"{column}.determined", determined))
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        def read(kind: Any, prefix: str) -> Any:
            return kind(*(arrays[f"{prefix}.{name}"] for name in kind._fields))

        def category(c: int) -> Category:
            tables = read(LevelMeans, f"{c}.means"), read(Dependencies, f"{c}.determined")
            return Category(c, arrays[f"{c}.counts"], *tables)

        categories = tuple(map(category, arrays["columns"].tolist()))
        inner = Statistics.from_arrays("inner", arrays)
        return cls(read(LevelTerms, "terms"), categories, arrays["shifted"], arrays["plain"], inner)

    def cross_fitted(
        self, rows: np.ndarray, large: dict[int, int], rng: np.random.Generator
    ) -> np.ndarray:
        """The rows' covariates, each from the other folds' rows alone."""
        scores, codes = self.terms.scores(rows), rows[:, self.columns]
        described = [category.means.described for category in self.categories]
        lacking = UNKNOWN_SHARE - np.isnan(codes).mean(axis=0)
        shown = np.where(rng.random(codes.shape) < lacking, np.nan, codes)
        folds, covariates = rng.integers(FOLDS, size=len(rows)), self.covariates(rows)
        for own in (folds == fold for fold in range(FOLDS)):
            found = fit_means(scores[~own], codes[~own], [*large.values()], described)
            covariates[own] = np.hstack([*map(LevelMeans.at, found, shown[own].T)])
        return covariates


def _categories(
    rows: np.ndarray,
    schema: Schema,
    scores: np.ndarray,
    described: list[np.ndarray],
    lends: bool = False,
) -> tuple[Category, ...]:
    large, found = large_categories(schema), []
    tables = fit_means(scores, rows[:, [*large]], [*large.values()], described)
    for (column, levels), means in zip(large.items(), tables, strict=True):
        index = as_index(rows[:, column], levels)
        counts = np.bincount(index, minlength=levels + 1)
        is_rare = np.append(counts[:-1] < FEWEST_ROWS, True)
        others = (c for c in range(schema.width) if c != column and c not in schema.covariates)
        determined = Dependencies.of(rows, column, levels, others).without(is_rare[:, None])
        means = means.without(is_rare[:, None])
        if not lends:
            observed = ~np.isnan(scores[:, means.described])
            agreeing = rows[:, determined.columns] == determined.values[index]
            means = means.without(_are_few(observed, index, levels))
            determined = determined.without(_are_few(agreeing, index, levels))
        counts = np.where(is_rare, 0, counts).astype(np.int32)
        found.append(Category(column, counts, means, determined))
    return tuple(found)


def _are_few(cells: np.ndarray, index: np.ndarray, levels: int) -> np.ndarray:
    """(levels + 1, k) where too few of a level's rows have their cell in an (n, k) mask."""
    counts = [np.bincount(index[own], minlength=levels + 1) for own in cells.T]
    return np.reshape(counts, (-1, levels + 1)).T < FEWEST_ROWS


def _named(prefix: str, table: Any) -> Iterator[tuple[str, np.ndarray]]:
    return ((f"{prefix}.{name}", array) for name, array in table._asdict().items())
