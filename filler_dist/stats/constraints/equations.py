"""Linear equations that hold in every row that has their columns, to those columns' precision."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from filler_dist.stats.constraints.limits import ColumnLimits

FITTED_ROWS, SEARCHED_ROWS, STEP_ROWS = 2048, 2**14, 512
SPARE_ROWS = 5  # beyond the terms, which any rows would fit
MOST_STEPS, LEAST_GAIN = 10, 0.08  # of a search term by term, and of the variance in each step
CLEAR = 10.0  # each term varies so many times as much as the residual
TINY = 1e-7  # in standard deviations
LEEWAY = 1.25  # on the rounding, for coefficients that are estimates
MOST_DIGITS = 6


class Equation(NamedTuple):
    """The sum of the columns times their coefficients is the constant."""

    columns: Sequence[int]
    coefficients: Sequence[float]
    constant: float
    slack: float  # the most that rounding has left a row off it

    def describe(self, names: Sequence[str]) -> str:
        terms = list(zip(self.coefficients, names, strict=True))
        sides = [
            [
                x if abs(size) == 1 else f"{abs(size):.7g} * {x}"
                for size, x in terms
                if size * sign > 0
            ]
            for sign in (1, -1)
        ]
        constant = self.constant
        if not sides[0] or 0 < len(sides[1]) < len(sides[0]):
            sides, constant = sides[::-1], -constant
        left, right = map(" + ".join, sides)
        if right and constant:
            right += f" {'+' if constant > 0 else '-'} {abs(constant):.10g}"
        return f"{left} = {right or format(constant + 0.0, '.10g')}"


def find_equations(rows: np.ndarray, limits: Sequence[ColumnLimits]) -> list[Equation]:
    """Independent ones, each with as few terms as it can have."""
    search, found = _EquationSearch(rows, limits), list[Equation]()
    spanned, tried = np.empty((0, len(limits))), set()
    for terms in search.candidates():
        if (key := frozenset(terms)) in tried:
            continue
        tried.add(key)
        if not (equation := search.equation(terms)):
            continue
        own = np.searchsorted(search.columns, equation.columns)
        direction = np.zeros(len(limits))
        direction[own] = search.std[own] * equation.coefficients
        new = direction - spanned.T @ (spanned @ direction)
        if (length := np.linalg.norm(new)) > np.linalg.norm(direction) / CLEAR**2:
            spanned = np.vstack([spanned, new / length])
            found.append(equation)
    return found


@dataclass(frozen=True)
class _EquationSearch:
    """Terms are numbered as the `limits` are. In a list of them, the last is the one explained."""

    rows: np.ndarray
    limits: Sequence[ColumnLimits]

    @cached_property
    def columns(self) -> np.ndarray:
        return np.array([own.column for own in self.limits])

    @cached_property
    def std(self) -> np.ndarray:
        return np.array([own.std for own in self.limits])

    @cached_property
    def _some(self) -> np.ndarray:
        return self.rows[:: len(self.rows) // SEARCHED_ROWS + 1, self.columns].astype(np.float64)

    @cached_property
    def _seen(self) -> np.ndarray:
        return ~np.isnan(self._some)

    @cached_property
    def _scores(self) -> np.ndarray:
        """Standardised, with zero in the gaps."""
        centre = np.nansum(self._some, axis=0) / self._seen.sum(axis=0).clip(min=1)
        return np.nan_to_num((self._some - centre) / self.std)

    @cached_property
    def _rounding(self) -> np.ndarray:
        """The most that a cell is off. Flags and other columns of a few values are exact."""
        steps = np.array([0.0 if own.values else own.step for own in self.limits])
        sizes = np.array([max(abs(own.low), abs(own.high)) for own in self.limits])
        with np.errstate(over="ignore"):
            is_single = ((self._some.astype(np.float32) == self._some) | ~self._seen).all(axis=0)
        is_single &= steps < 1
        # Text often has fewer digits than a float, and a sum loses a few.
        return steps / 2 + sizes * np.where(is_single, 4 * np.finfo(np.float32).eps, 1e-13)

    def candidates(self) -> Iterator[list[int]]:
        """From the complete rows where there are enough. Else from rows that have a few terms."""
        terms = list(range(len(self.limits)))
        complete = self._scores[self._seen.all(axis=1)][:FITTED_ROWS]
        if len(complete) >= len(terms) + SPARE_ROWS:
            yield from self._from_complete(complete)
        if len(complete) < STEP_ROWS + len(terms):
            yield from filter(None, map(self._term_by_term, terms))

    def _from_complete(self, scores: np.ndarray) -> Iterator[list[int]]:
        """Each column, with those of the earlier ones that explain it."""
        covariance, free = np.cov(scores, rowvar=False), list[int]()
        precision = np.empty((0, 0))  # of the free ones
        for term in np.flatnonzero(covariance.diagonal() > TINY).tolist():
            slopes = precision @ covariance[free, term]
            left = max(covariance[term, term] - slopes @ covariance[free, term], TINY**2)
            if self._is_rounding(np.sqrt(left), slopes, [*free, term]):
                needed = slopes**2 / precision.diagonal() > 4 * left
                yield [*np.array(free, int)[needed].tolist(), term]
            else:
                edge = np.append(-slopes, 1.0)
                precision = np.pad(precision, (0, 1)) + np.outer(edge, edge) / left
                free.append(term)

    def _term_by_term(self, term: int) -> list[int] | None:
        """Forward selection, in which each regression has all the rows that it can."""
        terms, index, before = [term], np.flatnonzero(self._seen[:, term]), 1.0
        for _ in range(min(MOST_STEPS, len(self.limits) - 1)):
            scores, seen = self._scores[index[:STEP_ROWS]], self._seen[index[:STEP_ROWS]]
            left, slopes = _regressions(scores, seen, terms)
            left[terms] = np.inf
            if not left[best := int(left.argmin())] < (1 - LEAST_GAIN) * before:
                return None
            terms, before = [*terms[:-1], best, term], left[best]
            if self._is_rounding(np.sqrt(before), slopes[best], terms):
                return terms
            index = index[self._seen[index, best]]
        return None

    def _is_rounding(self, residual: float, slopes: np.ndarray, terms: list[int]) -> bool:
        rounding = (self._rounding / self.std)[terms]
        allowed = np.linalg.norm(np.append(slopes, 1.0) * rounding) + 100 * TINY
        return bool(len(slopes) and residual <= min(allowed, 1 / CLEAR))

    def equation(self, terms: list[int]) -> Equation | None:
        """Among these terms, less any that it does not need."""
        while len(terms) > 1:
            cells = self._some[:, terms][self._seen[:, terms].all(axis=1)][:FITTED_ROWS]
            if len(cells) < len(terms) + SPARE_ROWS:
                return None
            scores = (cells - cells.mean(axis=0)) / self.std[terms]
            sizes = np.append(-np.linalg.lstsq(scores[:, :-1], scores[:, -1])[0], 1.0)
            parts = np.abs(sizes) * scores.std(axis=0)
            if parts.min() > max(CLEAR * (scores @ sizes).std(), TINY):
                return self._confirmed(terms, sizes / self.std[terms])
            terms = np.delete(terms, parts[:-1].argmin()).tolist()
        return None

    def _confirmed(self, terms: list[int], coefficients: np.ndarray) -> Equation | None:
        """On all the rows, and with the simplest numbers that fit them."""
        cells = self.rows[:, self.columns[terms]].astype(np.float64)
        cells = cells[~np.isnan(cells).any(axis=1)]
        some = cells[:: len(cells) // FITTED_ROWS + 1]
        # Columns that are mostly zero agree in many rows, which are all one and the same fact.
        distinct = np.unique(some, axis=0)
        unusual = (distinct != np.median(some, axis=0)).sum(axis=0)
        if len(distinct) < len(terms) + SPARE_ROWS or unusual.min() < SPARE_ROWS:
            return None
        fitted = np.ptp(some @ coefficients) / np.abs(coefficients).sum()
        for sizes in _simplest_first(coefficients):
            allowed = LEEWAY * np.abs(sizes) @ self._rounding[terms]
            noise = 1e-13 * np.abs(sizes) @ np.abs(some).max(axis=0)
            if np.ptp(some @ sizes) > 1.5 * fitted * np.abs(sizes).sum() + noise:
                continue
            sums = cells @ sizes
            if np.ptp(sums) <= 2 * allowed:
                constant = _roundest(float(sums.mean()), max(sums.std() / 2, noise))
                order, slack = np.argsort(terms), float(np.abs(sums - constant).max())
                columns = self.columns[terms][order].tolist()
                return Equation(columns, sizes[order].tolist(), constant, slack)
        return None


def _regressions(
    scores: np.ndarray, seen: np.ndarray, terms: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Of the last term on the others and each column in turn: residual variances, and slopes."""
    known = np.column_stack([np.ones(len(scores)), scores[:, terms]])
    size, new = known.shape[1] + 1, known.shape[1] - 1  # a column goes before the explained term
    old = np.delete(np.arange(size), new)
    products = (known[:, :, None] * known[:, None]).reshape(len(known), len(old) ** 2)
    gram = np.empty((scores.shape[1], size, size))
    gram[:, old[:, None], old] = (seen.T @ products).reshape(-1, len(old), len(old))
    gram[:, new, old] = gram[:, old, new] = scores.T @ known
    gram[:, new, new] = np.square(scores).sum(axis=0)
    ridge = TINY**2 * (1 + len(scores)) * np.eye(size - 1) * CLEAR**2
    slopes = np.linalg.solve(gram[:, :-1, :-1] + ridge, gram[:, :-1, -1:])[:, :, 0]
    left = gram[:, -1, -1] - (slopes * gram[:, :-1, -1]).sum(axis=1)
    spare = gram[:, 0, 0] - (size - 1)
    left = np.where(spare >= SPARE_ROWS, left.clip(min=0) / spare.clip(min=1), np.inf)
    return left, slopes[:, 1:]


def _simplest_first(coefficients: np.ndarray) -> Iterator[np.ndarray]:
    """The same equation with one coefficient at 1, and the others to ever more digits."""
    for digits in range(1, MOST_DIGITS + 1):
        for pivot in np.sort(np.abs(coefficients))[[0, -1]]:
            yield np.array([float(f"{size:.{digits}g}") for size in coefficients / pivot])
    yield coefficients / coefficients[-1]


def _roundest(number: float, leeway: float) -> float:
    rounded = (round(number, decimals) + 0.0 for decimals in range(12))
    return next((x for x in rounded if abs(x - number) <= leeway), number)
