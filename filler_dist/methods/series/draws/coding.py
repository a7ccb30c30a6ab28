"""A row as amounts and states.

An amount is a number, on a scale that suits a Gaussian. A state is a category, a one-hot group, or
which of its point masses a column is at. So rain is dry or wet, and has an amount only when wet.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from filler_dist.methods.base import Schema
from filler_dist.stats import noise
from filler_dist.stats.margins import Margins

KNOTS = 17
BLENDS = (0.0, 0.5, 0.8, 1.0)  # the weight of normal scores, against the values as they are
FAR_LAG = 16  # a blend must suit both short gaps and long ones
BEYOND = 1e4  # standard deviations, to which a scale runs on straight past the values it saw
FEW_VALUES, REPEATS = 8, 4  # a column of so few values, each seen so often, has only states
COMMON, AT_AN_END, SPIKE = 0.25, 0.1, 0.03  # the shares that make a point mass
MOST_SPIKES = 2
MOST_INDICATORS = 8  # of a state's levels, in the Gaussian


class Coded(NamedTuple):
    scores: np.ndarray  # (n, d) NaN in a gap, and where a cell has no amount
    levels: np.ndarray  # (n, states) -1 in a gap


class State(NamedTuple):
    columns: np.ndarray  # (k,) several for a one-hot group
    table: np.ndarray  # (levels, k) the values of each level, commonest first. NaN is any amount.
    shares: np.ndarray  # (levels,)

    @classmethod
    def of(cls, columns: Any, table: np.ndarray, values: np.ndarray) -> Self:
        state = cls(np.array(columns), table.astype(np.float64), np.ones(len(table)))
        counts = np.bincount(state.levels(values) + 1, minlength=len(table) + 1)[1:] + 0.1
        order = np.argsort(-counts, kind="stable")
        return cls(state.columns, state.table[order], counts[order] / counts.sum())

    def levels(self, values: np.ndarray) -> np.ndarray:
        if len(self.columns) > 1:
            possible = self.possible(values)
            return np.where(possible.sum(axis=1) == 1, possible.argmax(axis=1), -1)
        cells, table = values[:, self.columns[0]], self.table[:, 0]
        order = table.argsort()[: np.isfinite(table).sum()]
        levels = order[((table[order][1:] + table[order][:-1]) / 2).searchsorted(cells)]
        if len(order) < len(table):
            is_mass = np.isclose(cells, table[levels], rtol=2e-7, atol=0)
            levels = np.where(is_mass, levels, np.isnan(table).argmax())
        return np.where(np.isnan(cells), -1, levels)

    def possible(self, values: np.ndarray) -> np.ndarray:
        """(n, levels) those that a one-hot group's observed cells leave. For others, all."""
        if len(self.columns) == 1:
            return np.ones((len(values), len(self.table)), bool)
        cells = values[:, self.columns]
        clashes = (cells <= 0.5) @ self.table.T + (cells > 0.5) @ (1 - self.table.T)
        return np.asarray(clashes == clashes.min(axis=1, keepdims=True))


class Scale(NamedTuple):
    """A rising map from a column's amounts to scores, which is straight between its knots."""

    column: int
    values: np.ndarray
    scores: np.ndarray
    limits: np.ndarray  # (2,) an amount stays clear of a point mass at either end

    @classmethod
    def of(cls, column: int, cells: np.ndarray, masses: np.ndarray, is_straight: bool) -> Self:
        """From amounts in the order of time: the blend under which their changes are likeliest.

        Normal scores suit a skewed column. They would distort a trend or a random walk.
        """
        margins, spread = Margins.of(cells[:, None], KNOTS), cells.std() or 1.0
        values, normal = margins.values[0], margins.middle[0]
        blends = [x * normal + (1 - x) * (values - cells.mean()) / spread for x in BLENDS]
        scores = blends[0]
        if not is_straight and len(values) > 2:
            costs = np.array([_cost(cells, values, blend) for blend in blends])
            costs[1:] += len(values)  # Akaike's price for the knots
            scores = blends[costs.argmin()]
        is_closed = np.array([(masses < values[0]).any(), (masses > values[-1]).any()])
        is_closed |= len(values) == 1
        limits = np.where(is_closed, values[[0, -1]], [-np.inf, np.inf])
        ends = np.array([-BEYOND, BEYOND])
        values = np.insert(values[[0, -1]] + ends * spread, 1, values)
        return cls(column, values, np.insert(scores[[0, -1]] + ends, 1, scores), limits)


class Scatter(NamedTuple):
    """How rows that lie within one step differ."""

    std: np.ndarray  # (d,) in scores
    chances: np.ndarray  # (states,) that a level is drawn afresh

    def scaled(self, factor: Any) -> "Scatter":
        return Scatter(self.std * factor, self.chances * factor)


@dataclass(frozen=True)
class Coding:
    width: int
    scales: list[Scale]
    states: list[State]

    @classmethod
    def of(
        cls, values: np.ndarray, schema: Schema, categorical: np.ndarray, is_angle: np.ndarray
    ) -> Self:
        """From rows in the order of time. `is_angle` marks the cosines and sines."""
        scales, states = [], []
        for start, stop, is_complete in schema.one_hot:
            table = np.eye(stop - start + (not is_complete), stop - start)
            is_seen = (table <= schema.bounds[1][start:stop]).all(axis=1)
            states.append(State.of(range(start, stop), table[is_seen], values))
        flags = [column for state in states for column in state.columns]
        for column in np.setdiff1d(range(values.shape[1]), flags).tolist():
            cells = values[~np.isnan(values[:, column]), column].astype(np.float64)
            if categorical[column]:
                masses = np.union1d(cells, range(schema.levels.get(column, 0)))
            else:
                masses = cells[:0] if is_angle[column] else _point_masses(cells)
            amounts = cells[~np.isin(cells, masses)]
            if len(masses) + bool(len(amounts)) > 1:
                levels = np.append(masses, [np.nan] * bool(len(amounts)))
                states.append(State.of([column], levels[:, None], values))
            elif not len(amounts):
                amounts, masses = np.append(masses, 0.0)[:1], masses[:0]
            if len(amounts):
                scales.append(Scale.of(column, amounts, masses, is_angle[column]))
        return cls(values.shape[1], scales, states)

    @cached_property
    def amounts(self) -> np.ndarray:
        """The columns that have some. They come first in a `matrix`."""
        return np.array([scale.column for scale in self.scales], int)

    @cached_property
    def spans(self) -> list[slice]:
        """Of each state's indicators in a `matrix`."""
        sizes = [min(len(state.table) - 1, MOST_INDICATORS) for state in self.states]
        stops = len(self.scales) + np.cumsum(sizes, dtype=int)
        return [slice(stop - size, stop) for size, stop in zip(sizes, stops, strict=True)]

    @cached_property
    def sources(self) -> np.ndarray:
        """For each column of a `matrix`, the row's column that it comes from."""
        pairs = zip(self.states, self.spans, strict=True)
        return np.concatenate([self.amounts, *([x.columns[0]] * _size(s) for x, s in pairs)])

    @cached_property
    def has_state(self) -> np.ndarray:
        return np.isin(range(self.width), [c for state in self.states for c in state.columns])

    def encode(self, values: np.ndarray) -> Coded:
        scores, levels = np.full(values.shape, np.nan), np.empty((len(values), 0), int)
        for column, knots, own, _ in self.scales:
            scores[:, column] = np.interp(values[:, column], knots, own)
        if self.states:
            levels = np.column_stack([state.levels(values) for state in self.states])
        for state, own in zip(self.states, levels.T, strict=True):
            scores[np.isfinite(state.table[own, 0]), state.columns[0]] = np.nan
        return Coded(scores, levels)

    def scores_of(self, estimates: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Each estimate is taken for an amount. Their `columns` ascend."""
        scores = np.full(len(estimates), np.nan)
        for column, knots, own, limits in self.scales:
            some = slice(*columns.searchsorted([column, column + 1]))
            scores[some] = np.interp(estimates[some].clip(*limits), knots, own)
        return scores

    def decode(self, coded: Coded) -> np.ndarray:
        values = np.full(coded.scores.shape, np.nan)
        for column, knots, own, limits in self.scales:
            values[:, column] = np.interp(coded.scores[:, column], own, knots).clip(*limits)
        for (columns, table, _), levels in zip(self.states, coded.levels.T, strict=True):
            values[:, columns] = np.where(
                np.isnan(table[levels]), values[:, columns], table[levels]
            )
        return values

    def matrix(self, coded: Coded) -> np.ndarray:
        """What a Gaussian sees: amounts, and standardised indicators of the commonest levels."""
        indicators = map(self.indicators, range(len(self.states)), coded.levels.T)
        return np.hstack([coded.scores[:, self.amounts], *indicators])

    def indicators(self, number: int, levels: np.ndarray) -> np.ndarray:
        shares = self.states[number].shares[: _size(self.spans[number])]
        flags = (levels[:, None] == np.arange(len(shares))) - shares
        return np.where(levels[:, None] < 0, np.nan, flags / _spread(shares))

    def parts(self, number: int) -> np.ndarray:
        """The columns of a `matrix` that a state has: its indicators, and any amount."""
        return np.flatnonzero(self.sources == self.states[number].columns[0])

    def chances(self, matrix: np.ndarray, number: int) -> np.ndarray:
        """(n, levels) of one state, from the expected values of its indicators."""
        shares, span = self.states[number].shares, self.spans[number]
        first, rest = np.split(shares, [_size(span)])
        own = (first + matrix[:, span] * _spread(first)).clip(min=0)
        left = (1 - own.sum(axis=1, keepdims=True)).clip(min=0)
        return np.hstack([own, left * rest / rest.sum()]) + 0.01 * shares

    def scatter(self, first: np.ndarray, second: np.ndarray, otherwise: Scatter) -> Scatter:
        """Between pairs of rows. A column that has no pair gets `otherwise`."""
        one, other = self.encode(first), self.encode(second)
        differ = np.where((one.levels < 0) | (other.levels < 0), np.nan, one.levels != other.levels)
        by_chance = np.array([1 - state.shares @ state.shares for state in self.states])
        squares = _mean_or((one.scores - other.scores) ** 2, otherwise.std**2)
        return Scatter(np.sqrt(squares), _mean_or(differ / by_chance, otherwise.chances))

    def scattered(self, values: np.ndarray, scatter: Scatter, keys: np.ndarray) -> np.ndarray:
        """Rows like these, from the same steps. `keys` has one for each."""
        scores, levels = self.encode(values)
        moves = noise.normal(keys[:, None], 0, np.arange(self.width)) * scatter.std
        is_new = noise.uniform(keys[:, None], 1, np.arange(len(self.states))) < scatter.chances
        for number, state in enumerate(self.states):
            fresh = choose(state.shares[None], noise.uniform(keys, 2, number))
            levels[:, number] = np.where(is_new[:, number], fresh, levels[:, number])
        return self.decode(Coded(np.nan_to_num(scores) + moves, levels))


def choose(weights: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """A level for each of (n,) uniform numbers, in proportion to (n, levels) weights."""
    totals = weights.cumsum(axis=1)
    return np.asarray((totals[:, :-1] <= uniform[:, None] * totals[:, -1:]).sum(axis=1))


def _size(span: slice) -> int:
    return int(span.stop - span.start)


def _spread(shares: np.ndarray) -> np.ndarray:
    return np.asarray(np.sqrt(shares * (1 - shares)))


def _mean_or(cells: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    counts = np.isfinite(cells).sum(axis=0)
    return np.where(counts > 0, np.nansum(cells, axis=0) / counts.clip(min=1), otherwise)


def _point_masses(cells: np.ndarray) -> np.ndarray:
    """The values that recur too often for rounding to explain."""
    values, counts = np.unique(cells, return_counts=True)
    if len(values) <= min(FEW_VALUES, len(cells) / REPEATS):
        return values
    beside = np.maximum(np.append(0, counts[:-1]), np.append(counts[1:], 0))[: len(values)]
    is_spike = (counts > 3 * beside) & (counts >= SPIKE * len(cells))
    # Many spikes are the round numbers of a column that is mostly rounded.
    least = np.where(is_spike & (is_spike.sum() <= MOST_SPIKES), SPIKE, COMMON)
    least[:1], least[-1:] = least[:1].clip(max=AT_AN_END), least[-1:].clip(max=AT_AN_END)
    return np.asarray(values[(counts >= least * len(cells)) & (counts > REPEATS)])


def _cost(cells: np.ndarray, values: np.ndarray, scores: np.ndarray) -> float:
    """The negative log-likelihood of each cell given an earlier one, if scores are Gaussian."""
    own, lags = np.interp(cells, values, scores), (1, min(FAR_LAG, len(cells) // 3))
    pairs = np.array([np.cov(own[:-lag], own[lag:]) for lag in lags]) + 1e-12 * np.eye(2)
    variances = pairs[:, 1, 1] - pairs[:, 0, 1] ** 2 / pairs[:, 0, 0]
    slopes = np.interp(cells, values, np.gradient(scores) / np.gradient(values))
    return float(len(cells) * np.log(variances).mean() / 2 - np.log(slopes).sum())
