"""Quick passes over an input that is not planned yet: its dates, its first rows and its groups."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from filler_dist.blocks.executor import Executor
from filler_dist.blocks.passes import Block, Blocks, Pass, Ready, Work, merge_all
from filler_dist.blocks.plan import ChunkGrid
from filler_dist.encoding.labels import HASH_BITS, hashed, labels_of
from filler_dist.encoding.times import Clock, DateEvidence
from filler_dist.layouts.base import Layout
from filler_dist.layouts.series.halos import is_monotonic
from filler_dist.layouts.series.lowest import Lowest
from filler_dist.layouts.series.pieces import FromInput
from filler_dist.layouts.series.timing import Timing
from filler_dist.methods.series.readings import KEYS, Readings
from filler_dist.source import Arrays, Source, Values, Variable

ROWS, CELLS, ROWS_OF_EACH = 2**15, 2**20, 1024  # in a look at the first rows
COUNTED_GROUPS = 1024  # beyond these, their number is estimated


class Look(NamedTuple):
    """The first rows of some series."""

    readings: Readings
    labels: np.ndarray  # (n, k) of the columns that could be groups


@dataclass(frozen=True)
class Looks:
    layout: Layout
    source: Source
    offered: Executor
    arrays: Arrays = field(default_factory=dict)  # a frame would convert a column each time

    def evidence(self, clock: Clock) -> DateEvidence:
        found = self._reduce(clock.variables, partial(_evidence, clock)) if clock.is_text else None
        return found or DateEvidence()

    def count_groups(self, groups: Sequence[Variable]) -> float:
        """The k-th lowest of n hashes is about k / n of their range."""
        work = partial(_distinct, groups, Lowest(COUNTED_GROUPS, each=1))
        hashes = self._reduce(groups, work).rows()[:, 0] / 2**HASH_BITS
        return float(len(hashes) / (hashes[-1] if len(hashes) == COUNTED_GROUPS else 1))

    def first_rows(self, timing: Timing, labels: Sequence[Variable] = ()) -> Look:
        layout, end = self.layout, 2 + KEYS + self.layout.width
        size = int(np.clip(CELLS // (layout.width + len(labels)), 16, ROWS))
        empty = Lowest(size, ROWS_OF_EACH if timing.groups else None)
        variables = [*layout.inputs, *timing.variables, *labels]
        work, rows = partial(_first_rows, FromInput(layout, timing), labels), None
        if not timing.groups and not (layout.is_table and timing.clock.variables):
            rows = self._leading(timing.clock.dim, variables, partial(work, empty=empty), size)
        if rows is None:
            rows = self._reduce(variables, work, empty.hint).rows()
        return Look(Readings.from_matrix(rows[:, 2:end]), rows[:, end:])

    def _leading(
        self, dim: str, variables: list[Variable], work: Work, size: int
    ) -> np.ndarray | None:
        """An array is most likely in order, and then its first rows need no pass."""
        stations = {other: n for other, n in self.layout.sizes.items() if other != dim}
        count = math.prod(stations.values())
        steps = min(self.layout.sizes[dim], size, ROWS_OF_EACH if stations else size)
        chosen = np.unique(np.linspace(0, count - 1, min(size // steps, 32), dtype=int))
        places = (map(int, np.unravel_index(n, [*stations.values()] or 1)) for n in chosen)
        regions = [
            {dim: slice(0, steps)}
            | {x: slice(i, i + 1) for x, i in zip(stations, at, strict=False)}
            for at in places
        ]
        blocks, executor = self._blocks(variables)
        found = executor.sample(blocks, work, regions).result()
        is_in_order = stations or is_monotonic(found[0].pieces[0][:, 0])
        return merge_all(found).rows() if is_in_order else None

    def _reduce(
        self, variables: Sequence[Variable], work: Work, hint: Callable[[Any], Any] | None = None
    ) -> Any:
        blocks, executor = self._blocks(variables)
        task = Pass("survey", "", blocks, Ready(work), hint=hint, resumes=False)
        return executor.reduce(task).result()

    def _blocks(self, variables: Sequence[Variable]) -> tuple[Blocks, Executor]:
        """They are only read, so they need not follow the chunks."""
        named = {variable.name: variable for variable in variables}
        self.arrays.update({x: self.source.arrays[x] for x in named if x not in self.arrays})
        arrays, plan = (
            {x: self.arrays[x] for x in named},
            self.layout.plan(None, self.offered.budget),
        )
        sizes = {x: n for x, n in self.layout.sizes.items() if any(x in v.dims for v in variables)}
        grid = ChunkGrid((*sizes.values(),), tuple(plan.chunks[dim] for dim in sizes))
        plan = replace(plan, dims=tuple(sizes), grid=grid)
        blocks = Blocks(plan, [*named.values()], arrays, partial(Block.at, sizes))
        return blocks, self.offered.suited_to(arrays.values())


def _evidence(clock: Clock, block: Block, stored: Values) -> DateEvidence:
    return clock.evidence(stored)


def _distinct(groups: Sequence[Variable], empty: Lowest, block: Block, stored: Values) -> Lowest:
    hashes = np.unique(hashed(*(labels_of(v, stored[v.name]) for v in groups)) % 2**HASH_BITS)
    return empty.draw(np.column_stack([hashes, hashes]).astype(np.float64))


def _first_rows(
    reader: FromInput, labels: Sequence[Variable], block: Block, stored: Values, empty: Lowest
) -> Any:
    def draw(readings: Readings) -> Lowest:
        first = readings.cohorts if reader.timing.groups else readings.times
        is_kept = (readings.cohorts >= 0) & (first <= empty.limit)
        own = (labels_of(variable, stored[variable.name][is_kept]) for variable in labels)
        readings = readings.select(is_kept)
        return empty.draw(np.column_stack([first[is_kept], readings.times, *readings, *own]))

    return merge_all(draw(piece.readings) for piece in reader(block, stored))
