"""The training sample: the rows whose hash of seed and row number is smallest.

It depends on neither the blocks nor the order in which they arrive. A quarter of it is set
aside for each column's own smallest hashes, so that rarely observed columns get their share.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from filler_dist.stats.noise import mix

NO_LIMIT = np.iinfo(np.uint64).max
SLAB_CELLS = 2**20
RESERVED_PART = 4  # one part in so many


@dataclass(frozen=True)
class Sample:
    """Training rows, in the data's order. Each has at least one observed cell."""

    rows: np.ndarray
    positions: np.ndarray  # ascending row numbers in the whole data


def row_keys(positions: np.ndarray, seed: int) -> np.ndarray:
    """A hash that no two rows share."""
    return mix(positions.astype(np.uint64) + mix(np.array([seed + 1], np.uint64)))


class KeyedRows(NamedTuple):
    keys: np.ndarray
    positions: np.ndarray
    rows: np.ndarray

    def select(self, chosen: np.ndarray) -> "KeyedRows":
        return self if chosen.all() else KeyedRows(*(part[chosen] for part in self))


@dataclass(frozen=True)
class Quota:
    """What the sample can still take. Later blocks send only the rows that might get in."""

    size: int
    seed: int
    limit: int = NO_LIMIT
    column_limits: np.ndarray | None = None

    def draw(self, rows: np.ndarray, positions: np.ndarray) -> "Reservoir":
        if not self.size:
            return Reservoir(self)
        rows = np.ascontiguousarray(rows)
        keys, observed = row_keys(positions, self.seed), ~np.isnan(rows)
        wanted = keys <= self.limit
        if self.column_limits is not None:
            rare = self.column_limits > self.limit
            wanted |= (observed[:, rare] & (keys[:, None] <= self.column_limits[rare])).any(axis=1)
        piece = KeyedRows(keys, positions, rows).select(wanted & observed.any(axis=1))
        return Reservoir(self, (piece,))._tidy()


@dataclass(frozen=True)
class Reservoir:
    """Candidates for the sample, in pieces, so that a merge copies nothing."""

    quota: Quota
    pieces: tuple[KeyedRows, ...] = ()

    def __len__(self) -> int:
        return sum(len(piece.keys) for piece in self.pieces)

    def merge(self, other: Self) -> Self:
        return replace(self, pieces=self.pieces + other.pieces)._tidy()

    def sample(self) -> Sample:
        pieces = self._thinned(final=True).pieces if len(self) > self.quota.size else self.pieces
        positions = np.sort(np.concatenate([piece.positions for piece in pieces]))
        rows = np.empty((len(positions), pieces[0].rows.shape[1]), pieces[0].rows.dtype)
        for piece in pieces:
            rows[positions.searchsorted(piece.positions)] = piece.rows
        return Sample(rows, positions)

    def _tidy(self) -> Self:
        return self._thinned(final=False) if len(self) > 1.5 * self.quota.size else self

    def _thinned(self, final: bool) -> Self:
        keys = np.concatenate([piece.keys for piece in self.pieces])
        observed = np.concatenate([~np.isnan(piece.rows) for piece in self.pieces])
        order, size = keys.argsort(), self.quota.size
        chosen, column_limits = _reserve(
            keys, order, observed, size // (RESERVED_PART * observed.shape[1])
        )
        # Until the end, a reserved row may yet lose its place, so it takes none from the others.
        others = order[~chosen[order]][: size - chosen.sum()] if final else order[:size]
        chosen[others] = True
        ends = np.cumsum([len(piece.keys) for piece in self.pieces])
        kept = map(KeyedRows.select, self.pieces, np.split(chosen, ends[:-1]))
        quota = replace(self.quota, limit=int(keys[order[size - 1]]), column_limits=column_limits)
        return type(self)(quota, tuple(piece for piece in kept if len(piece.keys)))


def _reserve(
    keys: np.ndarray, order: np.ndarray, observed: np.ndarray, share: int
) -> tuple[np.ndarray, np.ndarray | None]:
    """Each column's first `share` observing rows, and the key at which it had enough."""
    chosen, width = np.zeros(len(keys), bool), observed.shape[1]
    if not share:
        return chosen, None
    wanted, limits = np.full(width, share), np.full(width, NO_LIMIT, np.uint64)
    for slab in np.array_split(order, -(-observed.size // SLAB_CELLS)):
        (short,) = np.nonzero(wanted > 0)
        if not len(short):
            break
        seen = observed[slab][:, short]
        rank = seen.cumsum(axis=0, dtype=np.int32)
        chosen[slab] = (seen & (rank <= wanted[short])).any(axis=1)
        enough = rank >= wanted[short]
        limits[short] = np.where(enough[-1], keys[slab][enough.argmax(axis=0)], NO_LIMIT)
        wanted[short] -= rank[-1]
    return chosen, limits
