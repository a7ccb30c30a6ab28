"""What a table's rows show exactly: linear equations, and orders between columns."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from filler_dist.stats.constraints.equations import Equation, find_equations
from filler_dist.stats.constraints.limits import ColumnLimits
from filler_dist.stats.constraints.orders import Order, find_orders
from filler_dist.stats.constraints.systems import System, connected

__all__ = ["ColumnLimits", "Constraints", "Equation", "Order"]

MOST_EQUATIONS = 16  # among columns that are tied together: a row costs their number squared


@dataclass(frozen=True)
class Constraints:
    equations: tuple[Equation, ...] = ()
    orders: tuple[Order, ...] = ()
    limits: tuple[ColumnLimits, ...] = ()  # of the columns in either

    @classmethod
    def find(cls, rows: np.ndarray, limits: Iterable[ColumnLimits]) -> Self:
        """Those that no row breaks, among the columns that have `limits`."""
        candidates = [own for own in limits if own.low < own.high]
        if len(candidates) < 2:
            return cls()
        found = find_equations(rows, candidates)
        groups = connected(equation.columns for equation in found)
        tied = ([x for x in found if x.columns[0] in group] for group in groups)
        equations = tuple(x for some in tied for x in some[:MOST_EQUATIONS])
        orders = find_orders(rows, [own.column for own in candidates])
        used = {*(c for x in equations for c in x.columns), *(c for x in orders for c in x)}
        return cls(equations, orders, tuple(own for own in candidates if own.column in used))

    def __bool__(self) -> bool:
        return bool(self.limits)

    @cached_property
    def columns(self) -> list[int]:
        return [own.column for own in self.limits]

    def settle(self, estimates: np.ndarray, values: np.ndarray) -> None:
        """Change the estimates for the gaps of (n, d) `values`, as little as makes them hold."""
        for system in self._unsettled(estimates, values) if self else ():
            system.settle(estimates, values)

    def narrow(self, std: np.ndarray, values: np.ndarray) -> None:
        """A gap that the equations determine is off by no more than their rounding."""
        for system in self._systems if self.equations else ():
            system.narrow(std, values)

    def describe(self, titles: Callable[[Iterable[int]], list[str]]) -> list[str]:
        """In plain text. An order within an equation, as of a part and its total, is no news."""
        within = [set(x.columns) for x in self.equations]
        orders = (x for x in self.orders if not any(own.issuperset(x) for own in within))
        equations = [x.describe(titles(x.columns)) for x in self.equations]
        return equations + [" <= ".join(titles(order)) for order in orders]

    def _unsettled(self, estimates: np.ndarray, values: np.ndarray) -> list[System]:
        """One look at all the columns spares a few rows the cost of most systems."""
        is_open = np.zeros(values.shape[1], bool)
        is_open[self._in_equations] = np.isnan(values[:, self._in_equations]).any(axis=0)
        lesser, greater = (
            np.where(np.isnan(values[:, ends]), estimates[:, ends], values[:, ends])
            for ends in self._ends
        )
        is_open[self._ends[0, (lesser > greater).any(axis=0)]] = True
        # Its columns are not clamped later, since an exact value may lie beyond their ranges.
        own, (low, high) = estimates[:, self.columns], self._ranges
        is_beyond = ((own < low) | (own > high)) & np.isnan(values[:, self.columns])
        is_open[self.columns] |= is_beyond.any(axis=0)
        return [self._systems[n] for n in np.unique(self._system_of[is_open[self.columns]])]

    @cached_property
    def _in_equations(self) -> list[int]:
        return sorted({column for equation in self.equations for column in equation.columns})

    @cached_property
    def _ends(self) -> np.ndarray:
        return np.array(self.orders, int).reshape(-1, 2).T

    @cached_property
    def _ranges(self) -> np.ndarray:
        return np.array([(own.low, own.high) for own in self.limits]).T

    @cached_property
    def _systems(self) -> list[System]:
        return [
            System.of(
                [own for own in self.limits if own.column in group],
                [equation for equation in self.equations if equation.columns[0] in group],
                [order for order in self.orders if order.lesser in group],
            )
            for group in connected([*(x.columns for x in self.equations), *self.orders])
        ]

    @cached_property
    def _system_of(self) -> np.ndarray:
        numbers = {c: n for n, system in enumerate(self._systems) for c in system.columns}
        return np.array([numbers[column] for column in self.columns])
