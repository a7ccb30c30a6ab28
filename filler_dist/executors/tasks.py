"""What a task does on a worker: it reads its blocks, works on them, and writes the results."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, count, groupby, pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import zarr

from filler_dist.blocks.passes import ArraySpec, Block, Blocks, Pass, Ready, Written, merge_all
from filler_dist.blocks.plan import Budget, Index, Plan
from filler_dist.errors import DamagedInput
from filler_dist.executors.overlap import Call, depth_for, overlapped
from filler_dist.io.tables.columns import Held, read_together, table_of
from filler_dist.io.tables.fragments import Fragments
from filler_dist.io.tables.table import TableBatch
from filler_dist.io.zarr.chunks import Write, read, rewrites, together, write
from filler_dist.methods.nn.devices import torch_threads
from filler_dist.source import Arrays, Region, Values, Variable
from filler_dist.storage import files, objects

# Of a block, for each step of overlap: one is fetched and decoded, and one encoded and sent.
OVERLAP_COPIES = 7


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


def results_of(work: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    """A result for each item, in order, and each only once its writes have landed.

    Items are drawn a few ahead. Damage ends the results but not the work: all is worth knowing.
    """
    damage = Damage()
    if isinstance(work, BlockTask):
        yield from work.results(items, damage)
    else:
        calls = ((None, partial(work, item)) for item in items)
        with closing(overlapped(calls, work.depth if isinstance(work, CopyTask) else 0)) as begun:
            for _, finish in begun:
                with damage.noted():
                    result = finish()
                if not damage:
                    yield result
    if damage:
        raise DamagedInput(damage[0][0], dict.fromkeys(x for _, names in damage for x in names))


class Damage(list[tuple[str, list[str]]]):
    """Each error's message and objects. The error's own frames would hold a block."""

    @contextmanager
    def noted(self) -> Iterator[None]:
        try:
            yield
        except DamagedInput as error:
            self.append((error.for_command, error.objects))


class _Step(NamedTuple):
    """One region of an item."""

    number: int
    region: Region
    hint: list[Any]
    known: Written | None  # its result, if it need not be read
    ends_item: bool


@dataclass(frozen=True)
class BlockTask:
    """Reads `ahead` blocks before their turn, and goes on while `behind` are being written."""

    task: Pass
    targets: Sequence[tuple[ArraySpec, zarr.Array]]
    ahead: int = 0
    behind: int = 0

    @classmethod
    def of(
        cls,
        task: Pass,
        targets: Sequence[tuple[ArraySpec, zarr.Array]] = (),
        budget: Budget | None = None,
    ) -> Self:
        """Blocks overlap only as far as the `budget` has room beyond what the plan takes."""
        plan, inputs = task.blocks.plan, list(task.blocks.arrays.values())
        if not budget or table_of(inputs):  # one cursor reads a table, and rewrites from it
            return cls(for_workers(task), targets)
        room = budget.task_bytes - plan.task_bytes, OVERLAP_COPIES * plan.block_bytes
        behind = depth_for((target for _, target in targets), *room)
        return cls(for_workers(task), targets, depth_for(inputs, *room), behind)

    def __call__(self, item: tuple[Any, ...]) -> Any:
        (result,) = results_of(self, [item])
        return result

    def results(self, items: Iterable[tuple[Any, ...]], damage: Damage) -> Iterator[Any]:
        total = None
        with (
            closing(overlapped(self._reads(items), self.ahead)) as reads,
            closing(overlapped(self._computed(reads, damage), self.behind)) as writes,
        ):
            for step, finish in writes:
                with damage.noted():
                    total = _merged(iter([total, finish()]))
                del finish  # it holds a block
                if step.ends_item and not damage:
                    yield total
                    total = None

    def _reads(self, items: Iterable[tuple[Any, ...]]) -> Iterator[tuple[_Step, Call]]:
        """One for each part of each region. Each gives a function that gives the values."""
        task, numbers = self.task, count()
        for regions, *hint in items:
            arrays = _arrays_of(task)
            for place, region in enumerate(regions, start=1):
                known = task.shortcut and task.shortcut(task.blocks.at(region))
                step = _Step(next(numbers), region, hint, known, place == len(regions))
                if known:
                    yield step, dict
                    continue
                for block in task.parts(region):
                    yield step, partial(self._read_ahead, block, arrays)

    def _read_ahead(self, block: Block, arrays: Arrays) -> Callable[[], Values]:
        variables = self.task.blocks.variables

        def gather(some: Iterable[Variable]) -> Values:
            return block.gather(some, partial(_read, arrays))

        # The halo of a series can be many times as long as the block that was planned.
        if not self.ahead or block.size(variables) > 2 * self.task.blocks.plan.block_bytes:
            return partial(gather, variables)
        each = objects.each(gather, zip(variables))
        return Ready({name: x for values in each for name, x in values.items()}).result

    def _computed(
        self, reads: Iterable[tuple[_Step, Call]], damage: Damage
    ) -> Iterator[tuple[_Step, Call]]:
        """For each region, what writes it and gives its result."""
        for _, group in groupby(reads, lambda read: read[0].number):
            with damage.noted():
                step, result = self._compute(group)
                yield step, partial(self._finish, step.region, result)
                del result

    def _compute(self, reads: Iterator[tuple[_Step, Call]]) -> tuple[_Step, Any]:
        step, first = next(reads)
        values = (wait()() for _, wait in chain([(step, first)], reads))
        return step, step.known or _run(self.task, step.region, lambda _: next(values), *step.hint)

    def _finish(self, region: Region, result: Any) -> Any:
        if not self.targets:
            return result
        threads = objects.THREADS if self.behind else files.THREADS
        together(self._writes(result.region or region, result), threads)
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
    depth: int = 0  # the further regions that it copies at the same time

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

        def gather(block: Block) -> Values:
            return block.gather(self.task.blocks.variables, partial(_read, arrays))

        def batches() -> Iterator[tuple[TableBatch, list[Written]]]:
            start = table.pieces[number].start
            summaries.clear()
            for batch in table.read(table.pieces[number]):
                cursor.offered = held = Held(start, batch)
                regions = _regions(self.task.blocks.plan, start, start := held.stop)
                blocks = [_run(self.task, region, gather) for region in regions]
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


def _read(arrays: Arrays, name: str, index: Index) -> np.ndarray:
    return read(name, arrays[name], index)


def _run(task: Pass, region: Region, gather: Callable[[Block], Values], *hint: Any) -> Any:
    # Dask already runs a task on each of the worker's cores.
    with torch_threads(1) if task.uses_torch else nullcontext():
        return task.run_on(region, gather, *hint)


def _merged(results: Iterator[Any]) -> Any:
    """A copy has no result, and nor has a file without rows."""
    found = (result for result in results if result is not None)
    return None if (first := next(found, None)) is None else merge_all(chain([first], found))
