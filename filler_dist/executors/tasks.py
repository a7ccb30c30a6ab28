"""What a task does on a worker: it reads its blocks, works on them, and writes the results."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, pairwise
from typing import Any, Self

import numpy as np
import zarr

from filler_dist.blocks.passes import ArraySpec, Block, Blocks, Pass, Written, merge_all
from filler_dist.blocks.plan import Index, Plan
from filler_dist.io.tables.columns import Held, read_together, table_of
from filler_dist.io.tables.fragments import Fragments
from filler_dist.io.tables.table import TableBatch
from filler_dist.io.zarr.chunks import Write, read, rewrites, together, write
from filler_dist.methods.nn.devices import torch_threads
from filler_dist.source import Arrays, Region, Values


@dataclass(frozen=True)
class Runs:
    """The regions of each task: one of an array's, or those of a piece of a table."""

    plan: Plan
    cuts: list[int] | None = None

    @classmethod
    def of(cls, blocks: Blocks, is_aligned: bool) -> Self:
        """If it `is_aligned`, or its blocks are not free, a pass keeps to the plan's regions."""
        if not (table := table_of(blocks.arrays[v.name] for v in blocks.variables)):
            return cls(blocks.plan)
        (rows,), (step,) = blocks.plan.grid.shape, blocks.plan.grid.chunks
        unit = step if is_aligned or not blocks.free_dims else 1
        starts = {min(piece.start + -piece.start % unit, rows) for piece in table.pieces}
        return cls(blocks.plan, sorted(starts | {rows}))

    def __len__(self) -> int:
        return len(self.cuts) - 1 if self.cuts else len(self.plan.covered)

    def __iter__(self) -> Iterator[Sequence[Region]]:
        if not self.cuts:
            return zip(self.plan.regions())
        return (_regions(self.plan, start, stop) for start, stop in pairwise(self.cuts))


def for_workers(task: Pass) -> Pass:
    """A table's blocks differ from pass to pass, so what one found says nothing of another's."""
    shortcut = None if table_of(task.blocks.arrays.values()) else task.shortcut
    return replace(task, hint=None, check=None, shortcut=shortcut)  # two serve only the client


@dataclass(frozen=True)
class BlockTask:
    task: Pass
    targets: Sequence[tuple[ArraySpec, zarr.Array]]

    @classmethod
    def of(cls, task: Pass, targets: Sequence[tuple[ArraySpec, zarr.Array]] = ()) -> Self:
        return cls(for_workers(task), targets)

    def __call__(self, item: tuple[Any, ...]) -> Any:
        (regions, *hint), arrays = item, _arrays_of(self.task)
        return _merged(self._block(region, arrays, hint) for region in regions)

    def _block(self, region: Region, arrays: Arrays, hint: list[Any]) -> Any:
        task = self.task
        if not (result := task.shortcut and task.shortcut(task.blocks.at(region))):
            result = _run(task, region, arrays, *hint)
        if not self.targets:
            return result
        together(self._writes(result.region or region, result))
        return result.summary

    def _writes(self, region: Region, written: Written) -> Iterator[Write]:
        for (key, variable, like, *_), target in self.targets:
            name, index, values = variable.name, variable.index(region), written.arrays.get(key)
            if values is None or key in written.changed:
                source = self.task.blocks.arrays[like]
                yield from rewrites(name, source, target, index, values, written.changed.get(key))
            else:
                yield partial(write, name, target, index, values)


@dataclass(frozen=True)
class CopyTask:
    inputs: Arrays
    outputs: Arrays

    def __call__(self, item: tuple[str, Index]) -> None:
        name, index = item
        source = self.inputs[name]
        together(rewrites(name, source, self.outputs[name], index, read(name, source, index)))


@dataclass(frozen=True)
class PieceTask:
    """Writes a piece of a table as a fragment of its output. Each batch is decoded once."""

    task: Pass
    fragments: Fragments

    def __call__(self, number: int) -> Any:
        table, summaries, arrays = self.fragments.writer.table, list[Any](), _arrays_of(self.task)
        cursor = next(x.cursor for x in arrays.values() if table_of([x]))

        def batches() -> Iterator[tuple[TableBatch, list[Written]]]:
            start = table.pieces[number].start
            summaries.clear()
            for batch in table.read(table.pieces[number]):
                cursor.offered = held = Held(start, batch)
                regions = _regions(self.task.blocks.plan, start, start := held.stop)
                blocks = [_run(self.task, region, arrays) for region in regions]
                summaries.extend(block.summary for block in blocks)
                yield batch, blocks

        self.fragments.write(number, batches)
        return _merged(iter(summaries))


def as_read(block: Block, gathered: Values) -> Written:
    return Written(gathered, None)


def _regions(plan: Plan, start: int, stop: int) -> list[Region]:
    (dim,), (step,) = plan.dims, plan.grid.chunks
    return [{dim: slice(i, min(i + step, stop))} for i in range(start, stop, step)]


def _arrays_of(task: Pass) -> Arrays:
    return read_together({v.name: task.blocks.arrays[v.name] for v in task.blocks.variables})


def _run(task: Pass, region: Region, arrays: Arrays, *hint: Any) -> Any:
    def read_cells(name: str, index: Index) -> np.ndarray:
        return read(name, arrays[name], index)

    # Dask already runs a task on each of the worker's cores.
    with torch_threads(1) if task.uses_torch else nullcontext():
        return task.run(region, read_cells, *hint)


def _merged(results: Iterator[Any]) -> Any:
    """A copy has no result, and nor has a file without rows."""
    found = (result for result in results if result is not None)
    return None if (first := next(found, None)) is None else merge_all(chain([first], found))
