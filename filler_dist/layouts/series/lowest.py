"""A sample that depends on neither the blocks nor the rows' order: the rows of the lowest keys."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from filler_dist.methods.series.readings import changes, lengths_of


@dataclass(frozen=True)
class Lowest:
    """A row's first two fields are its key."""

    size: int
    each: int | None = None  # the most rows that share a first field
    limit: float = np.inf  # no row with a greater first field can still get in
    pieces: tuple[np.ndarray, ...] = ()

    def hint(self, total: Self | None) -> Self:
        """What later blocks need to know of the sample so far."""
        return replace(total or self, pieces=())

    def draw(self, rows: np.ndarray) -> Self:
        return replace(self, pieces=(rows[rows[:, 0] <= self.limit],))._tidy()

    def merge(self, other: Self) -> Self:
        limit = min(self.limit, other.limit)
        return replace(self, limit=limit, pieces=self.pieces + other.pieces)._tidy()

    def rows(self) -> np.ndarray:
        """In order."""
        rows = np.concatenate([piece[piece[:, 0] <= self.limit] for piece in self.pieces])
        if len(rows) > self.size and not self.each:
            rows = rows[rows[:, 0] <= np.partition(rows[:, 0], self.size)[self.size]]
        order = np.lexsort((np.nansum(rows[:, 2:], axis=1), rows[:, 1], rows[:, 0]))
        if self.each and len(rows):
            starts = np.flatnonzero(changes(rows[order, 0]))
            places = np.arange(len(rows)) - starts.repeat(lengths_of(starts, len(rows)))
            order = order[places < self.each]
        return np.asarray(rows[order[: self.size]])

    def _tidy(self) -> Self:
        if sum(map(len, self.pieces)) <= 1.5 * self.size:
            return self
        limit = rows[-1, 0] if len(rows := self.rows()) == self.size else self.limit
        return replace(self, limit=limit, pieces=(rows,))
