"""Columns of which one never exceeds the other, as a start does not its end."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

FIRST_ROWS, COMPARED_ROWS = 256, 2048
# So many rows would break an order between two independent columns, for none to be no accident.
BREACHES = 10.0
TAIL_ROWS, FEWEST_ROWS = 10, 100
LONGEST_TAIL = 2 / 3  # of the rest of the lower half. A Gaussian has about one half.


class Order(NamedTuple):
    lesser: int
    greater: int


def find_orders(rows: np.ndarray, columns: Sequence[int]) -> tuple[Order, ...]:
    """The fewest from which the others follow."""
    some = rows[:: len(rows) // COMPARED_ROWS + 1, columns].T
    first = some[:, :: some.shape[1] // FIRST_ROWS + 1]
    holds = np.array([~(own > first).any(axis=1) for own in first])
    np.fill_diagonal(holds, False)
    seen = ~np.isnan(some)
    ascending = [np.sort(own[is_seen]) for own, is_seen in zip(some, seen, strict=True)]
    needed = (BREACHES + 2 * math.log(len(columns))) * some.shape[1] / len(rows)
    for i, j in np.argwhere(holds):
        # Columns whose ranges hardly meet are in order whatever their rows are.
        breaches = ascending[j].searchsorted(ascending[i]).sum()
        share = breaches / max(1, len(ascending[i]) * len(ascending[j]))
        is_telling = share * np.count_nonzero(seen[i] & seen[j]) >= needed
        holds[i, j] = is_telling and not (some[i] > some[j]).any()

    is_checked = np.zeros_like(holds)
    while len(unchecked := np.argwhere(_reduction(holds) & ~is_checked)):
        for i, j in unchecked:
            holds[i, j] = _is_bounded(rows[:, columns[j]] - rows[:, columns[i]])
            is_checked[i, j] = True
    return tuple(Order(columns[i], columns[j]) for i, j in np.argwhere(_reduction(holds)))


def _is_bounded(differences: np.ndarray) -> bool:
    """Whether they stop at zero. A long tail that just falls short of it will cross it in a gap."""
    differences = differences[~np.isnan(differences)]
    least = differences.min(initial=np.inf)
    if least <= 0 or len(differences) < FEWEST_ROWS:
        return bool(least >= 0)
    places = [TAIL_ROWS, len(differences) // 2]
    tenth, median = np.partition(differences, places)[places]
    return bool(tenth - least <= max(LONGEST_TAIL * (median - tenth), least / 2))


def closure(edges: np.ndarray) -> np.ndarray:
    """Of a (k, k) mask: where a chain of them leads."""
    reached = edges.copy()
    for middle in np.flatnonzero(edges.any(axis=0) & edges.any(axis=1)):
        reached[reached[:, middle]] |= reached[middle]
    return reached


def _reduction(edges: np.ndarray) -> np.ndarray:
    """Without those that a chain implies. Columns in a circle are equal, and so an equation."""
    edges = edges & ~closure(edges).T
    return edges & (edges.astype(np.float32) @ closure(edges).astype(np.float32) == 0)
