"""Drawing whole stretches of whole cohorts, by their hashes. No chunk or row order changes them."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from filler_dist.blocks.passes import Block, Pass, Ready, merge_all
from filler_dist.encoding.categorical import spelling
from filler_dist.evaluation.sample import SampledRows
from filler_dist.layouts.planned import PlannedGroup
from filler_dist.layouts.series.layout import SeriesLayout
from filler_dist.layouts.series.pieces import FromInput, SeriesPiece
from filler_dist.methods.series import WINDOW
from filler_dist.methods.series.readings import KEYS
from filler_dist.source import Values

STRETCHES = 6  # that the sample should come to
STEPS = 512, 4 * WINDOW  # in one; a power of two, so that it ends where a job's windows do


@dataclass(frozen=True)
class Stretches:
    """The rows with the lowest hashes, in the order of those and of their times."""

    size: int
    hashes: np.ndarray
    numbers: np.ndarray  # (n,) of the stretches, along time
    keys: np.ndarray  # (n, KEYS) as in `Readings`
    groups: np.ndarray  # (n, k) the cells of the columns that tell series apart, as text
    rows: SampledRows

    def merge(self, other: Self) -> Self:
        if not len(other.hashes):
            return self
        both = self._with(map(np.concatenate, zip(self._fields, other._fields, strict=True)))
        return both.take(_lowest(both.hashes, both.keys[:, 1], both.rows.positions, self.size))

    def take(self, index: np.ndarray) -> Self:
        return self._with(field[index] for field in self._fields)

    @property
    def _fields(self) -> tuple[np.ndarray, ...]:
        return self.hashes, self.numbers, self.keys, self.groups, *self.rows

    def _with(self, fields: Iterable[np.ndarray]) -> Self:
        hashes, numbers, keys, groups, *rows = fields
        return type(self)(self.size, hashes, numbers, keys, groups, SampledRows(*rows))


def draw(group: PlannedGroup, layout: SeriesLayout, size: int) -> Stretches:
    """At most `size` rows. One that lacks its time or its group is in no stretch."""
    about = np.clip(size // (STRETCHES * layout.timing.members), *STEPS)
    work = partial(_of_block, layout, 2 ** int(np.log2(about)), size, group.settings.seed)

    def limit(total: Stretches | None) -> float:
        """No row with a greater hash can still get in."""
        return total.hashes[-1] if total and len(total.hashes) == size else np.inf

    task = Pass("stretches", group.number, group.blocks, Ready(work), hint=limit, resumes=False)
    return group.executor.reduce(task).result()


def _of_block(
    layout: SeriesLayout, steps: int, size: int, seed: int, at: Block, stored: Values, limit: float
) -> Stretches:
    rows, timing = SampledRows.of(layout, at, stored), layout.timing

    def of_piece(piece: SeriesPiece) -> Stretches:
        readings, numbers = piece
        stretches, hashes = timing.stretches(readings, steps, seed)
        kept = np.flatnonzero((hashes <= limit) & (readings.cohorts >= 0))
        kept = kept[_lowest(hashes[kept], readings.times[kept], numbers[kept], size)]
        own, keys = numbers[kept], np.column_stack([key[kept] for key in readings[:KEYS]])
        groups = np.empty((len(own), len(timing.groups)), object)
        for column, variable in zip(groups.T, timing.groups, strict=True):
            column[:] = [spelling(cell) for cell in stored[variable.name][own]]
        taken = SampledRows(*(field[own] for field in rows))
        return Stretches(size, hashes[kept], stretches[kept], keys, groups, taken)

    return merge_all(map(of_piece, FromInput(layout, timing).pieces(at, stored, rows.values)))


def _lowest(hashes: np.ndarray, times: np.ndarray, positions: np.ndarray, size: int) -> np.ndarray:
    return np.lexsort((positions, times, hashes))[:size]
