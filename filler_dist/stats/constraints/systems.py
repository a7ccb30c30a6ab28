"""Making the fills of columns that are tied together keep to their constraints.

No matrix product is used, since its rounding would follow the number of rows.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from filler_dist.stats.constraints.equations import Equation
from filler_dist.stats.constraints.limits import ColumnLimits
from filler_dist.stats.constraints.orders import Order, closure

ROUNDS = 24  # of projecting in turn on the orders, the ranges and the equations
REDUNDANT = 1e-5  # the share of an equation that is new, in a row's gaps
DETERMINED = 1 - 1e-10  # a gap's leverage
SLAB_CELLS = 2**18


def connected(links: Iterable[Sequence[int]]) -> list[set[int]]:
    """The groups of columns that the links tie together."""
    groups: list[set[int]] = []
    for link in map(set, links):
        joined = link.union(*(group for group in groups if group & link))
        groups = [*(group for group in groups if not group & link), joined]
    return groups


class _Projection(NamedTuple):
    """The least change of each row's free cells that solves the equations."""

    directions: np.ndarray  # (n, m, k) orthonormal or zero, in standard deviations
    mixing: np.ndarray  # (n, m, m) how the equations combine into them

    @classmethod
    def of(cls, scaled: np.ndarray, free: np.ndarray) -> Self:
        """Gram and Schmidt's process, in all rows at once."""
        count, width = scaled.shape
        unit = np.broadcast_to(np.eye(count), (len(free), count, count))
        both = np.concatenate([scaled * free[:, None], unit], axis=2)
        least = REDUNDANT**2 * np.square(both[:, :, :width]).sum(axis=2)
        for number in range(count):
            own, rest = both[:, number], both[:, number + 1 :]
            squares = np.square(own[:, :width]).sum(axis=1)
            own /= np.sqrt(np.where(squares > least[:, number], squares, np.inf))[:, None]
            rest -= (rest * own[:, None])[:, :, :width].sum(axis=2, keepdims=True) * own[:, None]
        return cls(both[:, :, :width], both[:, :, width:])

    @property
    def determined(self) -> np.ndarray:
        return np.square(self.directions).sum(axis=1) > DETERMINED

    def change(self, residuals: np.ndarray) -> np.ndarray:
        lengths = (self.mixing * residuals[:, None]).sum(axis=2, keepdims=True)
        return (self.directions * lengths).sum(axis=1)


@dataclass(frozen=True)
class System:
    """k columns and m equations. The columns are in the order in which they are rounded."""

    limits: Sequence[ColumnLimits]
    columns: list[int]
    coefficients: np.ndarray  # (m, k)
    constants: np.ndarray  # (m,)
    slack: np.ndarray  # (k,) how far an exact value may be off
    orders: np.ndarray  # (e, 2)
    below: np.ndarray  # (k, k) whether the first never exceeds the second, in chains too
    low: np.ndarray  # (k,)
    high: np.ndarray
    std: np.ndarray

    @classmethod
    def of(cls, limits: list[ColumnLimits], equations: list[Equation], orders: list[Order]) -> Self:
        terms = [dict(zip(x.columns, x.coefficients, strict=True)) for x in equations]

        def coarseness(own: ColumnLimits) -> tuple[bool, float]:
            return bool(own.values), max(
                [own.step * abs(x.get(own.column, 0)) for x in terms] or [0]
            )

        # The finest column goes last, since it can take up what rounding the others leaves.
        limits = sorted(limits, key=coarseness, reverse=True)
        columns = [own.column for own in limits]
        sizes = np.array([[x.get(c, 0.0) for c in columns] for x in terms]).reshape(-1, len(limits))
        slack = np.array([x.slack for x in equations])[:, None] / np.where(
            sizes, abs(sizes), np.inf
        )
        ends = np.array([[*map(columns.index, order)] for order in orders], int).reshape(-1, 2)
        edges = np.zeros((len(columns), len(columns)), bool)
        edges[*ends.T] = True
        below = closure(edges)
        low, high, std = np.array([(own.low, own.high, own.std) for own in limits]).T
        constants, slack = np.array([x.constant for x in equations]), slack.max(axis=0, initial=0)
        return cls(limits, columns, sizes, constants, slack, ends, below, low, high, std)

    def settle(self, estimates: np.ndarray, values: np.ndarray) -> None:
        known = values[:, self.columns]
        gaps = np.isnan(known)
        cells = np.where(gaps, estimates[:, self.columns], known)
        is_open = (gaps & (self.coefficients.any(axis=0) | self._is_beyond(cells))).any(axis=1)
        is_open |= gaps.any(axis=1) & self._is_disordered(cells)
        for index in self._slabs(is_open & np.isfinite(cells).all(axis=1)):
            own, free = np.ascontiguousarray(cells[index], np.float64), gaps[index]
            self._round(own, free.copy(), self._approach(own, free))
            at = index[:, None], self.columns
            estimates[at] = np.where(free, own, estimates[at])

    def narrow(self, std: np.ndarray, values: np.ndarray) -> None:
        gaps = np.isnan(values[:, self.columns])
        # Rounding errors are spread evenly, and no standard deviation of a fill is quite zero.
        least = self.slack / np.sqrt(3) + 1e-6 * self.std
        for index in self._slabs((gaps & self.coefficients.any(axis=0)).any(axis=1)):
            at = index[:, None], self.columns
            std[at] = np.where(self._projection(gaps[index]).determined, least, std[at])

    def _slabs(self, chosen: np.ndarray) -> Iterator[np.ndarray]:
        index = np.flatnonzero(chosen)
        step = max(1, SLAB_CELLS // (self.coefficients.size + len(self.columns)))
        return (index[start : start + step] for start in range(0, len(index), step))

    def _projection(self, free: np.ndarray) -> _Projection:
        return _Projection.of(self.coefficients * self.std, np.ascontiguousarray(free))

    def _solved(self, cells: np.ndarray, projection: _Projection) -> np.ndarray:
        residuals = self.constants - (self.coefficients * cells[:, None]).sum(axis=2)
        return cells + self.std * projection.change(residuals)

    def _is_beyond(self, cells: np.ndarray) -> np.ndarray:
        return (cells < self.low) | (cells > self.high)

    def _is_disordered(self, cells: np.ndarray) -> np.ndarray:
        return np.asarray((cells[:, self.orders[:, 0]] > cells[:, self.orders[:, 1]]).any(axis=1))

    def _approach(self, cells: np.ndarray, free: np.ndarray) -> np.ndarray:
        """Move the cells to where all constraints nearly hold. Gives those that are determined."""
        projection = self._projection(free)
        cells[:], determined = self._solved(cells, projection), projection.determined
        loose, index = free & ~determined, np.arange(len(cells))
        for _ in range(ROUNDS):
            own, weights = cells[index], loose[index] * self.std**2
            lesser, greater = self.orders.T
            is_broken = (own[:, lesser] > own[:, greater]) & (weights[:, lesser] > 0)
            is_broken &= weights[:, greater] > 0
            is_off = is_broken.any(axis=1) | (self._is_beyond(own) & (weights > 0)).any(axis=1)
            if not is_off.any():
                break
            for number in np.flatnonzero(is_broken.any(axis=0)):
                pair, rows = self.orders[number], np.flatnonzero(is_broken[:, number])
                shares = self.std[pair[::-1]] ** 2 / np.square(self.std[pair]).sum()
                own[np.ix_(rows, pair)] = (own[np.ix_(rows, pair)] * shares).sum(1, keepdims=True)
            own = np.where(weights > 0, own.clip(self.low, self.high), own)[is_off]
            index = index[is_off]
            cells[index] = self._solved(own, _Projection(*(x[index] for x in projection)))
        return determined

    def _round(self, cells: np.ndarray, free: np.ndarray, determined: np.ndarray) -> None:
        """Fix one column at a time, so that the others can still meet the constraints."""
        settled = ~free | determined  # what the orders are held against
        for place in np.flatnonzero(free.any(axis=0)).tolist():
            index, limits = np.flatnonzero(free[:, place]), self.limits[place]
            own, known = cells[index], settled[index]
            known[:, place] = False
            least, most = self._ordered(own, known, place)
            low, high = np.clip([[limits.low], [limits.high]], least, most)
            number, is_exact = own[:, place], determined[index, place]
            if is_tied := self.coefficients[:, place].any():
                low, high = np.clip(self._reachable(own, known, place), low, high)
            chosen = limits.nearest(number, low, high)
            # An exact value may lie beyond the range, unless only rounding has put it there.
            inside = number.clip(limits.low, limits.high)
            exact = np.where(np.abs(inside - number) <= 2 * self.slack[place], inside, number)
            cells[index, place] = np.where(is_exact, limits.exact(exact), chosen).clip(least, most)
            free[index, place], settled[index, place] = False, True
            if is_tied and len(index := index[~is_exact]):
                projection = self._projection(free[index] & ~determined[index])
                cells[index] = self._solved(cells[index], projection)
                determined[index] |= projection.determined
                settled[index] |= determined[index]

    def _ordered(
        self, cells: np.ndarray, known: np.ndarray, place: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The limits that the orders set to one column, given the known cells."""
        lesser, greater = self.below[:, place], self.below[place]
        return (
            cells[:, lesser].max(axis=1, initial=-np.inf, where=known[:, lesser]),
            cells[:, greater].min(axis=1, initial=np.inf, where=known[:, greater]),
        )

    def _reachable(self, cells: np.ndarray, known: np.ndarray, place: int) -> np.ndarray:
        """(2, n) the values of one column that its equations' other gaps can make up for."""
        own = self.coefficients[:, place] != 0
        sizes = self.coefficients[own] / self.coefficients[own, place, None]
        sizes[:, place] = 0
        ends = [sizes * np.where(known, cells, end)[:, None] for end in (self.low, self.high)]
        constants = self.constants[own] / self.coefficients[own, place]
        low = (constants - np.maximum(*ends).sum(axis=2)).max(axis=1)
        high = (constants - np.minimum(*ends).sum(axis=2)).min(axis=1)
        return np.stack([np.minimum(low, high), np.maximum(low, high)])
