"""Columns that a category determines, as a postcode does its town, or a product its list price."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from filler_dist.stats.level_means import as_index

MOST_DETERMINED = 8
FEWEST_PAIRS = 20
SLIPS = 0.05  # pairs of a level's rows may differ this often, where any two rows would always


class Dependencies(NamedTuple):
    columns: np.ndarray  # (m,)
    values: np.ndarray  # (levels + 1, m) NaN where it is not known, as in all of the last row

    @classmethod
    def of(cls, rows: np.ndarray, category: int, levels: int, candidates: Iterable[int]) -> Self:
        index = as_index(rows[:, category], levels)
        order = np.argsort(index, kind="stable")[: np.count_nonzero(index < levels)]
        index, found = index[order], dict[int, np.ndarray]()
        for column in candidates:
            cells = rows[order, column]
            own = index[~np.isnan(cells)], cells[~np.isnan(cells)]
            if len(found) < MOST_DETERMINED and _is_determined(*own):
                found[column] = _medians(*own, levels)
        values = np.array([*found.values()]).reshape(-1, levels + 1).T
        return cls(np.array([*found], np.int64), values)

    def at(self, codes: np.ndarray) -> np.ndarray:
        return self.values[as_index(codes, len(self.values) - 1)]

    def without(self, cells: np.ndarray) -> Self:
        return self._replace(values=np.where(cells, np.nan, self.values))


def _is_determined(index: np.ndarray, cells: np.ndarray) -> bool:
    """`index` is sorted."""
    differ = (cells[1:] != cells[:-1])[index[1:] == index[:-1]]
    if len(differ) < FEWEST_PAIRS or differ.mean() > SLIPS:
        return False
    by_chance = 1 - np.square(np.unique(cells, return_counts=True)[1] / len(cells)).sum()
    return bool(differ.mean() <= SLIPS * by_chance and by_chance * len(differ) >= FEWEST_PAIRS / 2)


def _medians(index: np.ndarray, cells: np.ndarray, levels: int) -> np.ndarray:
    """A value that most of a level's rows have is their median."""
    counts = np.bincount(index, minlength=levels + 1)
    middles = cells[np.lexsort((cells, index))].take(
        counts.cumsum() - (counts + 1) // 2, mode="clip"
    )
    return np.where(counts > 0, middles, np.nan).astype(np.float64)
