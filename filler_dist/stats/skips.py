"""Columns that are blank for everyone at one level of another, as a skipped question is."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

MOST_COLUMNS, MOST_LEVELS = 1024, 32
FIRST_ROWS = 256  # rows, in which most measurements show that they have no levels
CHANCE = 1e-3  # that a table whose gaps fall at random shows any such pattern


class Skip(NamedTuple):
    column: int
    level: float
    rows: int
    blank: list[int]  # the columns that none of those rows observes


class Levels(NamedTuple):
    """One column's."""

    values: np.ndarray  # (levels,) ascending
    rows: np.ndarray  # (levels,)
    seen: np.ndarray  # (levels, d / 8) packed bits: the columns that any of its rows observes

    @classmethod
    def of(cls, values: np.ndarray, rows: np.ndarray, seen: np.ndarray) -> Self | None:
        """Group entries by their value. None where that gives too many levels."""
        order = values.argsort()[: np.count_nonzero(~np.isnan(values))]  # gaps go last
        starts = np.flatnonzero(np.diff(values[order], prepend=-np.inf))
        if len(starts) > MOST_LEVELS:
            return None
        seen = np.bitwise_or.reduceat(seen.take(order, axis=0), starts)
        return cls(values[order[starts]], np.add.reduceat(rows[order], starts), seen)


@dataclass(frozen=True)
class Crosstab:
    """What is observed at each level of the columns that have few."""

    columns: dict[int, Levels] = field(default_factory=dict)

    @classmethod
    def of(cls, values: np.ndarray, gaps: np.ndarray) -> Self:
        if values.shape[1] > MOST_COLUMNS:
            return cls()
        changes = np.diff(np.sort(values[:FIRST_ROWS], axis=0), axis=0) > 0
        few = np.flatnonzero(changes.sum(axis=0) < MOST_LEVELS).tolist()
        first = np.packbits(~gaps[:FIRST_ROWS], axis=1)
        found = {c: _levels_of(values[:, c], gaps, first) for c in few}
        return cls({column: levels for column, levels in found.items() if levels})

    def merge(self, other: Self) -> Self:
        shared = (column for column in self.columns if column in other.columns)
        pairs = {c: zip(self.columns[c], other.columns[c], strict=True) for c in shared}
        merged = {c: Levels.of(*map(np.concatenate, pair)) for c, pair in pairs.items()}
        return type(self)({column: levels for column, levels in merged.items() if levels})

    def skips(self, gaps: np.ndarray, total: int, filled: np.ndarray) -> list[Skip]:
        """Of the `filled` columns, which have (d,) `gaps` in `total` rows. The largest first."""
        trials = len(gaps) * sum(len(levels.values) for levels in self.columns.values())
        found = []
        for column, levels in self.columns.items():
            for level, rows, seen in zip(*levels, strict=True):
                is_blank = filled & (np.unpackbits(seen, count=len(gaps)) == 0)
                is_blank &= (gaps / total) ** rows * trials < CHANCE
                if blank := np.flatnonzero(is_blank).tolist():
                    found.append(Skip(column, float(level), int(rows), blank))
        return sorted(found, key=lambda skip: -skip.rows)


def _levels_of(column: np.ndarray, gaps: np.ndarray, first: np.ndarray) -> Levels | None:
    """Most levels observe every column within the `first` rows. Their rows need only be counted."""
    everything = np.packbits(np.ones(gaps.shape[1], bool))
    early = Levels.of(column[: len(first)], np.ones(len(first), np.int64), first)
    settled = early.values[(early.seen == everything).all(axis=1)] if early else column[:0]
    column, counts = np.ascontiguousarray(column), np.zeros(len(settled), np.int64)
    is_open = ~np.isnan(column)
    for number, level in enumerate(settled):
        counts[number] = np.count_nonzero(is_level := column == level)
        is_open ^= is_level
    rows = np.flatnonzero(is_open)
    seen = np.packbits(~gaps[rows] if len(rows) < len(gaps) else ~gaps, axis=1)
    return Levels.of(
        np.concatenate([settled, column[rows]]),
        np.concatenate([counts, np.ones(len(rows), np.int64)]),
        np.concatenate([np.tile(everything, (len(settled), 1)), seen]),
    )
