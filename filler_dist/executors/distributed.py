"""Running passes on a cluster's workers. A task carries addresses and slices, never data."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import zarr

from filler_dist.blocks.executor import Create, Executor
from filler_dist.blocks.passes import ArraySpec, Blocks, Later, Pass, Ready, Work, Written
from filler_dist.blocks.plan import COPY_COPIES, Budget, ChunkGrid, Index, Plan, Shape, plan_copy
from filler_dist.checkpoint.journal import Journal, Stage, fit_name
from filler_dist.cluster.payloads import most_blocks
from filler_dist.cluster.preflight import Preflight
from filler_dist.cluster.workers import Workers
from filler_dist.display.progress import log_stage
from filler_dist.errors import JobError, listing
from filler_dist.io import model_file
from filler_dist.io.zarr.chunks import Write, read, rewrites, together, write
from filler_dist.io.zarr.reader import storage_unit
from filler_dist.io.zarr.writer import ZarrWriter, lost_chunks
from filler_dist.methods.base import Progress
from filler_dist.methods.nn.devices import torch_threads
from filler_dist.model.model import Model
from filler_dist.source import Arrays, Region, Source
from filler_dist.storage.scratch import Scratch
from filler_dist.tuning import tuning

T = TypeVar("T")
MakeItems = Callable[[], Iterable[Any]]


class Distributed(Executor):
    """With a journal, it keeps to what earlier runs decided, and redoes nothing they finished."""

    def __init__(
        self,
        source: Source,
        workers: Workers,
        space: Scratch,
        journal: Journal | None = None,
        with_torch: bool = False,
    ) -> None:
        super().__init__(workers.reporter)
        self.source, self.workers, self.space, self.journal = source, workers, space, journal
        self.budget, self.span_cells = workers.budget(with_torch), tuning().span_cells
        self.remembers = journal is not None
        self._preflight, self._is_checked = Preflight(()), False

    def plan(self, layouts: Mapping[int, Any]) -> dict[int, Plan]:
        source, budget = self.source, self.budget

        def choose() -> dict[int, Any]:
            units = {name: storage_unit(source.template(name)) for name in source.variables}
            filled = {part.variable.name for layout in layouts.values() for part in layout.parts}
            for name in (name for name in units if name not in filled):
                plan_copy(source.variables[name], units[name], units[name], budget)  # or refuse now
            return {n: layout.plan(units, budget).to_json() for n, layout in layouts.items()}

        plans = {int(n): Plan.from_json(x) for n, x in self.decide("plans", choose).items()}
        stores = self.remembers and any(layout.rescans for layout in layouts.values())
        if stores or any(plan.staged_chunks for plan in plans.values()):
            self.space.folder("staged")  # so that the workers are asked now whether they reach it
        self._check_workers()
        return plans

    def reduce(self, task: Pass) -> Later[Any]:
        plan = task.blocks.plan
        stage = Stage(self.journal if task.resumes else None, task.kind, task.label, len(plan.grid))
        items = ((x, task.hint(stage.result)) if task.hint else (x,) for x in plan.regions())
        return Ready(self._run(stage, BlockTask.of(task), items, _Needs.of(task)))

    def write(
        self, task: Pass, specs: Sequence[ArraySpec], create: Create | None = None
    ) -> tuple[dict[Any, Any], Later[Any]]:
        assert create
        plan, label = task.blocks.plan, f"filled-{task.label}"
        final = {spec.variable.name: create(spec) for spec in specs}
        detours = [spec for spec in specs if plan.staged_chunks and not spec.chunks]
        first = final | self._create_staged(label, plan, detours)
        stage = Stage(self.journal, task.kind, task.label, len(plan.grid))
        work = BlockTask.of(task, [(spec, first[spec.variable.name]) for spec in specs])
        total = self._write(stage, work, lambda: zip(plan.regions()), _Needs.of(task), first)
        if task.check:
            task.check(total)
        self.copy(label, detours, first, final)
        return {spec.key: final[spec.variable.name] for spec in specs}, Ready(total)

    def copy(self, label: str, specs: Sequence[ArraySpec], inputs: Arrays, outputs: Arrays) -> None:
        """Arrays go by their variables' names."""
        if not (variables := {spec.variable.name: spec.variable for spec in specs}):
            return

        def plan() -> Iterator[tuple[str, Shape]]:
            for _, variable, like, *_ in specs:
                given = inputs[variable.name]
                stored = given if isinstance(given, zarr.Array) else self.source.template(like)
                unit, written = storage_unit(stored), storage_unit(outputs[variable.name])
                yield variable.name, plan_copy(variable, unit, written, self.budget).chunks

        steps = self.decide(f"copy-{label}", lambda: dict(plan()))
        # In the order that the journal has, since it numbers the regions.
        grids = {name: ChunkGrid(variables[name].shape, tuple(x)) for name, x in steps.items()}
        size = max(math.prod(steps[name]) * v.dtype.itemsize for name, v in variables.items())
        outputs = {name: outputs[name] for name in grids}
        self._write(
            Stage(self.journal, "copy", label, sum(map(len, grids.values()))),
            CopyTask({name: inputs[name] for name in grids}, outputs),
            lambda: ((name, index) for name, grid in grids.items() for index in grid),
            _Needs(size * COPY_COPIES, batch=most_blocks(0)),
            outputs,
        )

    def sample(self, blocks: Blocks, work: Work, regions: Sequence[Region]) -> Later[list[Any]]:
        task = BlockTask.of(Pass("sample", 0, blocks, Ready(work)))
        return Ready(list(self.map("sample", task, zip(regions), len(regions))))

    def train(self, number: int, work: Callable[[Any, Progress], T], sample: Later[Any]) -> T:
        Stage(self.journal, "fit", number, 1)  # for `filler status`
        log_stage("Fit")
        threads = self.decide("threads", self.workers.training_threads)
        return self.workers.train(work, sample.result(), threads)

    def map(
        self, kind: str, work: Callable[[Any], T], items: Iterable[Any], count: int
    ) -> Iterator[T]:
        return self._map(kind, work, items, count, 0, _Needs())

    def staged(self, label: str, plan: Plan, specs: Sequence[ArraySpec], arrays: Arrays) -> Arrays:
        if specs := [x for x in specs if x.like in (plan.staged_chunks or ()) and not x.chunks]:
            self.reporter.say("The chunks are too large for the workers: staging a copy.")
        copies = self._create_staged(label, plan, specs)
        self.copy(label, specs, arrays, copies)
        return arrays | copies

    def scratch(self, label: str) -> Create:
        writer = ZarrWriter(self.space.folder(label))
        if self.space.sentinel not in self._preflight.sentinels:
            self._check_workers()
        plain = zarr.create_array({}, shape=(1,), dtype="u1", compressors=None)
        return partial(writer.add, "values", like=plain)

    def sample_room(self, width: int) -> float:
        return self.workers.sample_bytes(width)

    def decide(self, name: str, choose: Callable[[], T]) -> T:
        return self.journal.decide(name, choose) if self.journal else choose()

    def keep(self, number: int, fit: Callable[[], Model]) -> Model:
        if not (journal := self.journal):
            return fit()
        if journal.has(name := fit_name(number)):
            model = model_file.load(journal.folder / name)
        else:
            journal.write(name, model_file.dumps(model := fit()))
        if not (stage := Stage(journal, "fit", number, 1)).done:
            stage.add(None)
        return model

    def _check_workers(self) -> None:
        """That they reach all that the job has named so far."""
        sentinels = (*self.source.sentinels, *filter(None, [self.space.sentinel]))
        self._preflight = Preflight(sentinels, self.journal.lease if self.journal else None)
        self.workers.preflight(self._preflight)
        self._is_checked = True

    def _create_staged(self, label: str, plan: Plan, specs: Sequence[ArraySpec]) -> Arrays:
        if not (specs and (chunks := plan.staged_chunks)):
            return {}
        create = ZarrWriter(self.space.folder(label)).like(self.source)
        return {x.variable.name: create(x._replace(chunks=chunks[x.like])) for x in specs}

    def _write(
        self, stage: Stage, work: Work, items: MakeItems, needs: "_Needs", into: Arrays
    ) -> Any:
        """Mark each finished block. At the end, see that every chunk is really there."""
        for _ in range(2):
            result = self._run(stage, stage.marked(work), enumerate(items()), needs)
            if not (lost := lost_chunks(into)):
                return result
            self.reporter.say(f"Finished chunks of {listing(lost)} are gone: redoing them.")
            stage.forget()
        raise JobError(f"Something removes the chunks of {listing(lost)} as they are written.")

    def _run(self, stage: Stage, work: Work, items: Iterable[Any], needs: "_Needs") -> Any:
        """From where the journal says that the stage stopped."""
        if stage.done < stage.total:
            log_stage(stage.title)
            kind, left = stage.title.lower(), itertools.islice(items, stage.done, None)
            for result in self._map(kind, work, left, stage.total, stage.done, needs):
                stage.add(result)
        return stage.result

    def _map(
        self, kind: str, work: Work, items: Iterable[Any], count: int, done: int, needs: "_Needs"
    ) -> Iterator[Any]:
        if not self._is_checked:
            self._check_workers()
        each = None
        if needs.size > self.budget.task_bytes:  # an earlier run planned it for larger workers
            whole = Budget(self.budget.task_bytes * self.budget.threads)
            if not (each := int(max(0, whole.task_bytes) // needs.size)):
                raise whole.refusal("A block of this unfinished job", needs.size, "start over")
        work = partial(after_preflight, self._preflight, work)
        return self.workers.map(kind, work, items, count, done, each, needs.gpu, needs.batch)


class _Needs(NamedTuple):
    """What a stage's tasks ask of the workers."""

    size: int = 0  # of memory
    gpu: bool = False  # where any worker has one
    batch: int = 1  # the most blocks to a task

    @classmethod
    def of(cls, task: Pass) -> "_Needs":
        batch = 1 if task.result_columns is None else most_blocks(task.result_columns)
        return cls(task.blocks.plan.task_bytes, task.uses_torch, batch)


@dataclass(frozen=True)
class BlockTask:
    """Reads a block, works on it, and writes what a pass writes."""

    task: Pass
    targets: Sequence[tuple[ArraySpec, zarr.Array]]

    @classmethod
    def of(cls, task: Pass, targets: Sequence[tuple[ArraySpec, zarr.Array]] = ()) -> Self:
        return cls(replace(task, hint=None, check=None), targets)  # those serve the client

    def __call__(self, item: tuple[Any, ...]) -> Any:
        (region, *hint), task = item, self.task
        if not (result := task.shortcut and task.shortcut(task.blocks.at(region))):
            # Dask already runs a task on each of the worker's cores.
            with torch_threads(1) if task.uses_torch else nullcontext():
                result = task.run(region, self._read, *hint)
        if not self.targets:
            return result
        together(self._writes(result.region or region, result))
        return result.summary

    def _read(self, name: str, index: Index) -> np.ndarray:
        return read(name, self.task.blocks.arrays[name], index)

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


def after_preflight(preflight: Preflight, work: Callable[[Any], Any], item: Any) -> Any:
    preflight.check_sight()
    return work(item)
