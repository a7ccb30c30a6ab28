"""How often each level of a category occurs, in a form that merges block by block."""

from typing import NamedTuple, Self

import numpy as np


class LevelCounts(NamedTuple):
    levels: np.ndarray  # ascending
    counts: np.ndarray

    @classmethod
    def of(cls, cells: np.ndarray, most: int) -> Self:
        """Past the `most` levels, their number need only stay past it."""
        levels, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
        return cls(levels[: most + 1], counts[: most + 1].astype(np.min_scalar_type(len(cells))))

    def merge(self, other: Self, most: int) -> Self:
        if len(self.levels) > most:
            return self
        levels, counts = map(np.concatenate, zip(self, other, strict=True))
        order = levels.argsort(kind="stable")  # which merges two sorted runs in one pass
        starts = np.flatnonzero(np.diff(levels[order], prepend=-np.inf))
        return type(self)(levels[order[starts]], np.add.reduceat(counts[order], starts, dtype=int))

    def by_frequency(self) -> list[tuple[float, int]]:
        """The most frequent first."""
        order = np.argsort(-self.counts.astype(int), kind="stable")
        return list(zip(self.levels[order].tolist(), self.counts[order].tolist(), strict=True))
