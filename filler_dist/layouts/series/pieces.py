"""A block as readings, a bounded piece at a time."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from filler_dist.blocks.passes import Block
from filler_dist.blocks.sorting import RECORDS
from filler_dist.layouts.base import Layout
from filler_dist.layouts.label import LabelReader
from filler_dist.layouts.series.timing import Timing
from filler_dist.methods.series.readings import KEYS, Readings, changes
from filler_dist.source import Values

PIECE_CELLS = 2**18
NO_LABEL = LabelReader(None, None)
ROW = 2  # the field of a record that has its row's number. Up to it, the fields are the key.


class SeriesPiece(NamedTuple):
    readings: Readings
    rows: np.ndarray  # each one's number among the block's own rows; negative in the halo


class Reader(Protocol):
    def __call__(self, block: Block, gathered: Values) -> Iterator[SeriesPiece]: ...


@dataclass(frozen=True)
class FromInput:
    layout: Layout
    timing: Timing
    label: LabelReader = NO_LABEL  # its columns follow the rows' own

    def __call__(self, block: Block, gathered: Values) -> Iterator[SeriesPiece]:
        return self.pieces(block, gathered, self.layout.to_rows(gathered).values)

    def pieces(self, block: Block, gathered: Values, values: np.ndarray) -> Iterator[SeriesPiece]:
        """Whole cohorts of stations, which are the positions along the other dimensions."""
        if self.label.width:
            label = self.label.read(gathered, np.arange(len(values)))
            values = np.hstack([values, label], dtype=values.dtype)
        sizes, dim = self.layout.sizes, self.timing.clock.dim
        steps, stations = block.present(dim), [other for other in sizes if other != dim]
        readings = self.timing.readings(gathered, steps, values)
        if not stations:
            yield SeriesPiece(readings, _numbers(block, [dim]))
            return
        extent = [len(block.present(other)) for other in sizes]
        values = np.moveaxis(values.reshape(*extent, -1), list(sizes).index(dim), -2)
        values = values.reshape(-1, *values.shape[-2:])
        places = np.ix_(*(np.array(block.present(other)) for other in stations))
        series = np.ravel_multi_index(places, [sizes[other] for other in stations]).ravel()
        cohorts = series - series % sizes[stations[-1]] % self.timing.members
        rows, step_rows = _numbers(block, stations), _numbers(block, [dim])
        starts = np.flatnonzero(changes(cohorts))
        cuts = starts[changes(starts * values[0].size // PIECE_CELLS)]
        for some in itertools.starmap(slice, itertools.pairwise([*cuts, len(series)])):
            own = (key[some].repeat(len(steps)).astype(np.float64) for key in (cohorts, series))
            times, offsets = (np.tile(x, len(series[some])) for x in readings[1:KEYS:2])
            cells = values[some].reshape(len(times), -1)
            found = Readings(next(own), times, next(own), offsets, cells)
            yield SeriesPiece(found, np.add.outer(rows[some], step_rows).ravel())

    def records(self, block: Block, gathered: Values) -> np.ndarray:
        """For sorting."""
        ((readings, rows),), (own,) = self(block, gathered), block.inner.values()
        return np.column_stack([*readings[:ROW], rows + own.start, *readings[ROW:]])


@dataclass(frozen=True)
class FromRecords:
    precision: np.dtype
    counts_rows: bool

    def __call__(self, block: Block, gathered: Values) -> Iterator[SeriesPiece]:
        (dim,), records = block.inner, gathered[RECORDS]
        cohorts, times, _, series, offsets = np.ascontiguousarray(records[:, : KEYS + 1].T)
        times = np.array(block.present(dim), np.float64) if self.counts_rows else times
        values = records[:, KEYS + 1 :].astype(self.precision)
        yield SeriesPiece(Readings(cohorts, times, series, offsets, values), _numbers(block, [dim]))


def _numbers(block: Block, dims: list[str]) -> np.ndarray:
    """What the positions along some dimensions add to a row's number among the block's own."""
    lengths, total = [len(span) for span in block.inner.values()], np.zeros((), np.int64)
    for axis, (dim, own) in enumerate(block.inner.items()):
        if dim in dims:
            places = np.arange(block.present(dim).start, block.present(dim).stop) - own.start
            is_own = (places >= 0) & (places < len(own))
            shares = np.where(is_own, places * math.prod(lengths[axis + 1 :]), -math.prod(lengths))
            total = np.add.outer(total, shares)
    return total.ravel()
