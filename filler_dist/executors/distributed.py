"""Running passes on a cluster's workers. A task carries addresses and slices, never data."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import zarr

from filler_dist.blocks.executor import Create, Executor
from filler_dist.blocks.partials import Partials
from filler_dist.blocks.passes import ArraySpec, Block, Blocks, Later, Pass, Ready, Work
from filler_dist.blocks.plan import COPY_COPIES, Budget, ChunkGrid, Index, Plan, Shape, plan_copy
from filler_dist.checkpoint.journal import Journal, fit_name
from filler_dist.checkpoint.stages import Stage
from filler_dist.cluster.batches import Needs, Numbered, first_blocks
from filler_dist.cluster.in_process import InProcess
from filler_dist.cluster.preflight import Preflight
from filler_dist.cluster.workers import Workers
from filler_dist.display.progress import log_stage
from filler_dist.errors import JobError, listing
from filler_dist.executors.overlap import depth_for
from filler_dist.executors.tasks import (
    BlockTask,
    CopyTask,
    PieceTask,
    Runs,
    as_read,
    for_workers,
    results_of,
)
from filler_dist.io import model_file
from filler_dist.io.tables.columns import table_of
from filler_dist.io.tables.fragments import Fragments
from filler_dist.io.zarr.reader import storage_unit
from filler_dist.io.zarr.writer import ZarrWriter, lost_chunks
from filler_dist.methods.base import Progress
from filler_dist.model.model import Model
from filler_dist.source import Arrays, Region, Source
from filler_dist.storage import objects
from filler_dist.storage.paths import AnyPath
from filler_dist.storage.scratch import Scratch
from filler_dist.tuning import tuning

T = TypeVar("T")
MakeItems = Callable[[], Iterable[Any]]
Lost = Callable[[], list[str]]  # names what lacks some of the objects that were written for it


class Distributed(Executor):
    """With a journal, it keeps to what earlier runs decided, and redoes nothing they finished."""

    def __init__(
        self,
        source: Source,
        workers: Workers | InProcess,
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
        runs = Runs.of(task.blocks, is_aligned=False)
        stage = Stage(self.journal if task.resumes else None, task.kind, task.label, len(runs))
        items = ((x, task.hint(stage.held.widest.result)) if task.hint else (x,) for x in runs)
        return Ready(self._run(stage, BlockTask.of(task, (), self.budget), items, _needs_of(task)))

    def write(
        self, task: Pass, specs: Sequence[ArraySpec], create: Create | None = None
    ) -> tuple[dict[Any, Any], Later[Any]]:
        assert create
        plan, label = task.blocks.plan, f"filled-{task.label}"
        final = {spec.variable.name: create(spec) for spec in specs}
        detours = [x for x in specs if _needs_detour(plan, x, final[x.variable.name])]
        parts = {x.variable.name: x.variable.index(plan.part) for x in specs if plan.part}
        first = final | self._create_staged(label, plan, detours)
        runs = Runs.of(task.blocks, is_aligned=True)
        stage = Stage(self.journal, task.kind, task.label, len(runs), task.turn)
        work = BlockTask.of(
            task, [(spec, first[spec.variable.name]) for spec in specs], self.budget
        )
        lost = partial(lost_chunks, first, parts)
        total = self._write(stage, work, lambda: zip(runs), _needs_of(task), lost)
        if task.check:
            task.check(total)
        self.copy(label, detours, first, final, parts)
        return {spec.key: final[spec.variable.name] for spec in specs}, Ready(total)

    def write_pieces(self, task: Pass, fragments: Fragments, lost: Lost) -> Any:
        """As `write`, into a table's files. Returns the merged summaries."""
        numbers = range(len(fragments.writer.table.pieces))
        stage = Stage(self.journal, task.kind, task.label, len(numbers), task.turn)
        work = PieceTask(for_workers(task), fragments)
        total = self._write(stage, work, lambda: numbers, _needs_of(task), lost)
        if task.check:
            task.check(total)
        return total

    def copy(
        self,
        label: str,
        specs: Sequence[ArraySpec],
        inputs: Arrays,
        outputs: Arrays,
        parts: Mapping[str, Index] | None = None,
    ) -> None:
        """Arrays go by their variables' names. Of those in `parts`, only that much is copied."""
        if not (variables := {spec.variable.name: spec.variable for spec in specs}):
            return
        if table_of(inputs[name] for name in variables):
            self._copy_columns(label, specs, inputs, outputs)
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
        grids |= {name: replace(grids[name], part=parts[name]) for name in grids if parts}
        size = max(math.prod(steps[name]) * v.dtype.itemsize for name, v in variables.items())
        inputs, outputs = ({name: arrays[name] for name in grids} for arrays in (inputs, outputs))
        each = size * COPY_COPIES
        depth = depth_for(
            [*inputs.values(), *outputs.values()], self.budget.task_bytes - each, each
        )
        self._write(
            Stage(self.journal, "copy", label, sum(map(len, grids.values()))),
            CopyTask(inputs, outputs, depth),
            lambda: ((name, index) for name, grid in grids.items() for index in grid),
            Needs(each, first=first_blocks(0)),
            partial(lost_chunks, outputs, parts),
        )

    def _copy_columns(
        self, label: str, specs: Sequence[ArraySpec], inputs: Arrays, outputs: Arrays
    ) -> None:
        """All in one pass, since a table is read by the row."""
        variables = [spec.variable for spec in specs]
        lead, at = variables[0], partial(Block.at, variables[0].sizes)
        grid = ChunkGrid(lead.shape, storage_unit(outputs[lead.name]))
        blocks = Blocks(Plan(lead.dims, grid, 0), variables, inputs, at)
        task = Pass("copy", label, blocks, Ready(as_read))
        self.write(task, specs, lambda spec: outputs[spec.variable.name])

    def sample(self, blocks: Blocks, work: Work, regions: Sequence[Region]) -> Later[list[Any]]:
        task = BlockTask.of(Pass("sample", 0, blocks, Ready(work)))
        return Ready(list(self.map("sample", task, zip(zip(regions)), len(regions))))

    def train(self, number: int, work: Callable[[Any, Progress], T], sample: Later[Any]) -> T:
        Stage(self.journal, "fit", number, 1)  # for `filler status`
        log_stage("Fit")
        threads = self.decide("threads", self.workers.training_threads)
        return self.workers.train(work, sample.result(), threads)

    def map(
        self,
        kind: str,
        work: Callable[[Any], T],
        items: Iterable[Any],
        count: int,
        is_brief: bool = False,
    ) -> Iterator[T]:
        held, needs = Partials(merges=False), Needs(first=first_blocks(0) if is_brief else 1)
        with self.reporter.stage(kind.capitalize(), "blocks") as advance:
            for _ in self._tasks(kind, work, enumerate(items), count, held, needs):
                advance(held.count, count)
                yield from held.take()

    def sees(self, files: tuple[AnyPath, ...]) -> bool:
        """Whether every worker does."""
        return not any(self.workers.ask(Preflight(files).unseen).values())

    def share(self, files: Sequence[AnyPath]) -> Sequence[AnyPath]:
        """Files on a disk that only the client has go to --scratch."""
        if not isinstance(files[0], Path) or self.sees((files[0], files[-1])):
            return files
        folder, copies = self.space.new_folder(), list[AnyPath]()
        self._check_workers()
        with self.reporter.stage("Upload", "files") as advance:
            for number, file in enumerate(files):
                copies.append(objects.copy(file, folder / str(number) / file.name))
                advance(len(copies), len(files))
        return copies

    def staged(self, label: str, plan: Plan, specs: Sequence[ArraySpec], arrays: Arrays) -> Arrays:
        # A table is read in batches of any size, and a part is not worth a copy of the whole.
        if table_of(arrays.values()) or plan.part:
            return arrays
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
        Stage(journal, "fit", number, 1).finish()
        return model

    def _check_workers(self) -> None:
        """That they reach all that the job has named so far."""
        sentinels = (*self.source.sentinels, *filter(None, [self.space.sentinel]))
        self._preflight = Preflight(sentinels, self.journal.lease if self.journal else None)
        self.workers.preflight(self._preflight)
        self._is_checked = True

    def _create_staged(self, label: str, plan: Plan, specs: Sequence[ArraySpec]) -> Arrays:
        if not specs:
            return {}
        create = ZarrWriter(self.space.folder(label)).like(self.source)
        chunks = plan.staged_chunks or {}
        return {
            x.variable.name: create(x._replace(chunks=x.chunks or chunks[x.like])) for x in specs
        }

    def _write(
        self, stage: Stage, work: Work, items: MakeItems, needs: Needs, find_lost: Lost
    ) -> Any:
        """At the end, see that every chunk is really there."""
        for _ in range(2):
            result = self._run(stage, work, items(), needs)
            if not (lost := find_lost()):
                return result
            self.reporter.say(f"Finished chunks of {listing(lost)} are gone: redoing them.")
            stage.forget()
        raise JobError(f"Something removes the chunks of {listing(lost)} as they are written.")

    def _run(self, stage: Stage, work: Work, items: Iterable[Any], needs: Needs) -> Any:
        """Those blocks that the journal has no result for."""
        held, kind, title = stage.held, stage.title.lower(), stage.title
        if left := stage.total - stage.done:
            log_stage(title)
            with (
                stage.saving() as moved,
                self.reporter.stage(title, "blocks", stage.before + stage.done) as advance,
                closing(self._tasks(kind, work, held.lacking(items), left, held, needs)) as tasks,
            ):
                for _ in tasks:
                    advance(stage.before + stage.done, stage.whole)
                    moved()
        return held.close()

    def _tasks(
        self,
        kind: str,
        work: Work,
        items: Iterable[Numbered],
        count: int,
        held: Partials,
        needs: Needs,
    ) -> Generator[None, None, None]:
        if not self._is_checked:
            self._check_workers()
        if needs.size > self.budget.task_bytes:  # an earlier run planned it for larger workers
            whole = Budget(self.budget.task_bytes * self.budget.threads)
            if not (each := int(max(0, whole.task_bytes) // needs.size)):
                raise whole.refusal("A block of this unfinished job", needs.size, "start over")
            needs = needs._replace(each=each)
        many = partial(after_preflight, self._preflight, work)
        return self.workers.run(kind, many, items, count, held, needs, self._preflight.lease)


def _needs_of(task: Pass) -> Needs:
    first = 1 if task.result_columns is None else first_blocks(task.result_columns)
    return Needs(task.blocks.plan.task_bytes, task.uses_torch, first)


def _needs_detour(plan: Plan, spec: ArraySpec, target: Any) -> bool:
    """Whether blocks would share its chunks. An array that grows keeps an earlier plan's."""
    return tuple(spec.chunks) != target.chunks if spec.chunks else bool(plan.staged_chunks)


def after_preflight(preflight: Preflight, work: Work, items: Iterable[Any]) -> Iterator[Any]:
    preflight.check_sight()
    return results_of(work, items)
