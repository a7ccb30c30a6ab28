"""Shrunken means of other columns at each level of a category, as in a random-effects model.

Rows hold a category as codes from 0, and NaN in gaps.
"""

from typing import NamedTuple, Self

import numpy as np

MOST_TERMS, MOST_DESCRIBED = 32, 16
INDICATORS = 8  # the most frequent levels of a small category each get one
CHANCE = 3.0  # standard errors
LEAST_SHARE = 0.01  # of a term's variance, that lies between the levels
LEAST_VARIANCE, RIDGE = 1e-6, 1e-3
ROUNDS = 3  # of backfitting, where there are several categories
COMPARED_ROWS = 2**14


class LevelTerms(NamedTuple):
    """Standardised columns of numbers, and indicators of the levels of small categories."""

    columns: np.ndarray  # (t,)
    levels: np.ndarray  # NaN for a number
    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, levels: dict[int, int], columns: list[int]) -> Self:
        """Those that vary."""
        found = []
        for column in columns:
            cells = rows[~np.isnan(rows[:, column]), column].astype(np.float64)
            own = range(min(INDICATORS, levels[column] - 1)) if column in levels else [np.nan]
            for level in own if len(cells) else ():
                values = cells if np.isnan(level) else cells == level
                if values.min() < values.max():
                    found.append((column, level, values.mean(), values.std()))
        numbers, *others = np.array(found).reshape(-1, 4).T
        return cls(numbers.astype(np.int64), *others)

    def take(self, index: np.ndarray | list[int]) -> Self:
        return type(self)(*(field[index] for field in self))

    def scores(self, rows: np.ndarray) -> np.ndarray:
        """(n, t), with NaN in the gaps."""
        cells = rows[:, self.columns]
        is_plain = np.isnan(self.levels) | np.isnan(cells)
        values = np.where(is_plain, cells, cells == self.levels)
        return ((values - self.centre) / self.scale).astype(np.float32, order="F")


class LevelMeans(NamedTuple):
    """Of one category. The tables have a last row for a level that is missing or unknown."""

    described: np.ndarray  # (k,) the terms that differ between levels, the strongest first
    means: np.ndarray  # (levels + 1, k) zero for a level about which nothing is known
    doubts: np.ndarray  # (levels + 1, k) each mean's posterior variance
    within: np.ndarray  # (k,) the variance of a row about its level's mean
    slopes: np.ndarray  # (t, k) on the other terms, within a level

    def at(self, codes: np.ndarray) -> np.ndarray:
        """(n, k + 1) the means, and the root of the share of their variance that stays unknown."""
        index = as_index(codes, len(self.means) - 1)
        doubt = self.doubts[index].sum(axis=1) / max(self.doubts[-1].sum(), LEAST_VARIANCE)
        return np.column_stack([self.means[index], np.sqrt(doubt)])

    def without(self, cells: np.ndarray) -> Self:
        """With nothing known about a (levels + 1, k) mask."""
        means, doubts = (np.where(cells, x[-1], x) for x in (self.means, self.doubts))
        return self._replace(means=means, doubts=doubts)


def as_index(codes: np.ndarray, levels: int) -> np.ndarray:
    return np.where(np.isnan(codes), levels, codes).astype(np.intp)


def choose_terms(
    rows: np.ndarray, terms: LevelTerms, categories: dict[int, int], may_describe: np.ndarray
) -> tuple[LevelTerms, list[np.ndarray]]:
    """The terms that each category describes, among those and the ones that best adjust them."""
    indices = [as_index(rows[:, column], count) for column, count in categories.items()]
    shares = np.zeros((len(categories), len(terms.columns)))
    for term in np.flatnonzero(may_describe).tolist():
        scores = terms.take([term]).scores(rows)[:, 0]
        for own, index, count in zip(shares, indices, categories.values(), strict=True):
            own[term] = _Spread.of(scores, index, count).share
    some = np.nan_to_num(terms.scores(rows[:: len(rows) // COMPARED_ROWS + 1]))
    strongest = np.argsort(-shares.max(axis=0), kind="stable")[:MOST_DESCRIBED]
    likeness = np.abs(some.T @ some[:, strongest]).max(axis=1, initial=0) / len(some)
    merit = np.where(shares.any(axis=0), 1 + shares.max(axis=0), likeness)
    kept = np.sort(np.argsort(-merit, kind="stable")[:MOST_TERMS])
    ranked = (np.argsort(-own, kind="stable")[: np.count_nonzero(own)] for own in shares[:, kept])
    return terms.take(kept), [order[:MOST_DESCRIBED] for order in ranked]


def fit_means(
    scores: np.ndarray, codes: np.ndarray, sizes: list[int], described: list[np.ndarray]
) -> list[LevelMeans]:
    """From (n, t) scores and the (n, c) codes of categories with these numbers of levels.

    Each category explains what the others leave. The last round also takes out what a row's other
    terms explain, so that a postcode is not dear because its one house was large.
    """
    indices = [as_index(own, size) for own, size in zip(codes.T, sizes, strict=True)]
    residuals, found = scores.copy(order="F"), dict[int, LevelMeans]()
    rounds = 1 + (ROUNDS if len(sizes) > 1 else 1)
    for done in range(rounds):
        # Few levels are the better known, and explain the many that are nested in them.
        for number in np.argsort(sizes, kind="stable").tolist():
            index, own = indices[number], described[number]
            before = found[number].means[index] if done else 0
            targets, slopes = residuals[:, own] + before, np.zeros((scores.shape[1], len(own)))
            if done == rounds - 1:
                known = np.nan_to_num(residuals)
                slopes = _slopes(known[index < sizes[number]], own)
                targets -= known @ slopes.astype(np.float32)
            found[number] = _shrunken(targets, index, sizes[number], own, slopes)
            residuals[:, own] += before - found[number].means[index]
    return [found[number] for number in range(len(sizes))]


def _slopes(residuals: np.ndarray, described: np.ndarray) -> np.ndarray:
    """(t, k) the regression of each described term on all the other terms."""
    covariance = (residuals.T @ residuals).astype(np.float64) / max(1, len(residuals))
    precision = np.linalg.inv(covariance + RIDGE * np.eye(len(covariance)))
    return (np.eye(len(precision)) - precision / precision.diagonal())[:, described]


def _shrunken(
    targets: np.ndarray, index: np.ndarray, levels: int, described: np.ndarray, slopes: np.ndarray
) -> LevelMeans:
    means, doubts = np.zeros((2, levels + 1, len(described)), np.float32)
    within = np.zeros(len(described))
    for term, scores in enumerate(targets.T):
        spread = _Spread.of(scores, index, levels)
        within[term], between = spread.within, spread.between
        weights = between / (spread.counts * between + spread.within)
        means[:, term], doubts[:, term] = spread.sums * weights, spread.within * weights
    return LevelMeans(described, means, doubts, within, slopes)


class _Spread(NamedTuple):
    """A one-way analysis of variance of scores, whose mean is zero."""

    counts: np.ndarray  # (levels + 1,)
    sums: np.ndarray
    within: float
    between: float
    evidence: float  # that the levels differ, in standard errors

    @classmethod
    def of(cls, scores: np.ndarray, index: np.ndarray, levels: int) -> Self:
        is_seen = ~np.isnan(scores) & (index < levels)
        scores, index = scores[is_seen].astype(np.float64), index[is_seen]
        counts, sums = (np.bincount(index, x, levels + 1) for x in (None, scores))
        cells, groups = len(scores), np.count_nonzero(counts)
        if not 1 < groups < cells:
            return cls(counts, sums, 1.0, 0.0, 0.0)
        explained = (sums**2 / counts.clip(min=1)).sum()
        within = max((scores @ scores - explained) / (cells - groups), LEAST_VARIANCE)
        between = max(explained - groups * within, 0) / cells
        error = np.sqrt(2 / groups + 2 / (cells - groups))
        return cls(
            counts, sums, within, between, np.log1p(between * cells / groups / within) / error
        )

    @property
    def share(self) -> float:
        """Of the variance, that lies between the levels. Zero unless that is worth knowing."""
        share = self.between / (self.between + self.within)
        return share if self.evidence > CHANCE and share > LEAST_SHARE else 0.0
