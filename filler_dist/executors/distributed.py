"""The stages of a job on a cluster: plan, survey and fill."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import zarr

from filler_dist.blocks.chunks import ChunkGrid, Shape
from filler_dist.blocks.plan import COPY_COPIES, Plan, plan_blocks, plan_copy
from filler_dist.checkpoint.journal import Journal
from filler_dist.cluster.preflight import Preflight
from filler_dist.cluster.workers import Workers
from filler_dist.encoding.roles import MAX_CATEGORIES
from filler_dist.executors.runner import Runner
from filler_dist.executors.tasks import Arrays, CopyTask, FillTask, ReadTask, SurveyTask
from filler_dist.io.zarr import metadata
from filler_dist.io.zarr.chunks import read
from filler_dist.io.zarr.metadata import Target
from filler_dist.io.zarr.reader import storage_unit
from filler_dist.io.zarr.unwritten import UnwrittenChunks
from filler_dist.io.zarr.writer import ZarrWriter
from filler_dist.layouts.arrange import Arrangement
from filler_dist.layouts.grid.layout import CubeFillTask, CubeStages
from filler_dist.layouts.grid.plan import plan_cube
from filler_dist.layouts.scan import ColumnStats
from filler_dist.model.model import Model
from filler_dist.pipeline.fill import FillCounts
from filler_dist.settings import Settings
from filler_dist.source import Region, Source, Values, Variable
from filler_dist.stats.sampling import Quota
from filler_dist.storage.paths import AnyPath
from filler_dist.storage.scratch import Scratch

T = TypeVar("T")


class Engine:
    """One input, laid out, on one cluster. Families of variables go by their fit's number.

    With a journal, it keeps to what earlier runs decided, and redoes nothing that they finished.
    """

    def __init__(
        self,
        source: Source,
        arrangement: Arrangement,
        settings: Settings,
        workers: Workers,
        scratch: Scratch,
        journal: Journal | None = None,
    ) -> None:
        self.source, self.settings, self.workers = source, settings, workers
        self.scratch, self.journal = scratch, journal
        self.layouts, self.copied = arrangement
        self.budget = workers.budget(with_torch=settings.method != "mean")
        saved = self.decide("plans", self._plan)
        self.plans = {int(number): Plan.from_json(plan) for number, plan in saved.items()}
        has_cubes = journal and any(layout.cube for layout in self.layouts.values())
        if has_cubes or any(plan.staged_chunks for plan in self.plans.values()):
            scratch.folder("staged")  # so that the workers are asked now whether they reach it
        self.runner = self._vetted()
        self._staged: dict[str, Arrays] = {}
        self._intact: dict[int, frozenset[int]] = {}  # of the families that this run has surveyed
        self._check_written()

    def read(
        self, number: int, work: Callable[[Region, Values], T], regions: Sequence[Region]
    ) -> Iterator[T]:
        """`work(region, block)` for each region, done on the workers."""
        task = ReadTask(self.layouts[number], self.inputs(number), work)
        return self.runner.map("sample", task, regions, len(regions))

    def survey(self, number: int, sample_rows: int = 0) -> ColumnStats:
        """Pass 1."""
        if cube := self.cube(number):
            return cube.survey().survey
        layout, plan = self.layouts[number], self.plans[number]
        quota, task = (
            Quota(sample_rows, self.settings.seed),
            SurveyTask(layout, self.inputs(number)),
        )
        stage = self.runner.stage("survey", number, len(plan.grid))
        items = ((r, stage.result.pool.quota if stage.result else quota) for r in plan.regions())
        columns = layout.width + MAX_CATEGORIES * int(layout.categorical.sum())
        runner = self.runner if sample_rows else self.runner.for_summaries(columns)
        survey = runner.reduce(stage, task, items, plan.task_bytes)
        self._intact[number] = frozenset(survey.intact.tolist())
        return survey

    def fill(self, model: Model, model_path: AnyPath, output: ZarrWriter) -> dict[int, FillCounts]:
        """Pass 2: write every array of the output."""
        source = self.source
        tallies = {n: self._fill(n, model, model_path, output) for n in self.layouts}
        copies = [
            metadata.copied_target(source.variables[name], source.template(name), self.settings)
            for name in self.copied
        ]
        self._copy("rest", copies, source.arrays, self._create(output, copies))
        return tallies

    def cube(self, number: int) -> CubeStages | None:
        layout, plan = self.layouts[number], self.plans[number]

        def create(label: str, variable: Variable, chunks: Shape) -> zarr.Array:
            folder = self.scratch.folder(label)
            if self.scratch.sentinel not in self.runner.needs.sentinels:
                self._vetted()
            plain = zarr.create_array({}, shape=(1,), dtype="u1", compressors=None)
            return ZarrWriter(folder).add("values", Target(variable, plain, chunks))

        if layout.cube is None:
            return None
        return CubeStages(
            number, layout, layout.cube, plan, self.inputs(number), self.runner, create
        )

    def inputs(self, number: int) -> Arrays:
        """The arrays that a family's blocks read; staged copies, where the plan needs them."""
        variables = {variable.name: variable for variable in self.layouts[number].inputs}
        arrays = {name: self.source.arrays[name] for name in variables}
        return self.in_blocks(number, "input", variables, arrays)

    def in_blocks(
        self, number: int, label: str, variables: dict[str, Variable], arrays: Arrays
    ) -> Arrays:
        """Arrays that are chunked like a family's variables, made cheap to read by the block."""
        chunks, label = self.plans[number].staged_chunks or {}, f"{label}-{number}"
        if chunks and label not in self._staged:
            self.workers.reporter.say("The chunks are too large for the workers: staging a copy.")
            wanted = [
                Target(replace(variables[name], attrs={}), self.source.template(name), steps)
                for name, steps in chunks.items()
                if name in variables
            ]
            self._staged[label] = self._create(ZarrWriter(self.scratch.folder(label)), wanted)
            self._copy(label, wanted, arrays, self._staged[label])
        return arrays | self._staged.get(label, {})

    def _check_written(self) -> None:
        """Refuse unwritten chunks that would pass for data. A table's store is our own."""
        arrays = self.source.arrays
        layouts = (x for x in self.layouts.values() if not (x.is_table or x.is_screened))
        found = (
            UnwrittenChunks.find(part, arrays[part.variable.name])
            for x in layouts
            for part in x.parts
        )
        if holes := list(filter(None, found)):
            list(
                self.runner.map(
                    "screen", partial(UnwrittenChunks.check, read=read), holes, len(holes)
                )
            )

    def _vetted(self) -> Runner:
        """For workers that are known to reach all that the job has named so far."""
        sentinels = (*self.source.sentinels, *filter(None, [self.scratch.sentinel]))
        needs = Preflight(sentinels, self.journal.claim if self.journal else None)
        self.workers.vet(needs)
        return Runner(self.workers, needs, self.budget, self.journal)

    def decide(self, name: str, choose: Callable[[], Any]) -> Any:
        return self.journal.decide(name, choose) if self.journal else choose()

    def _plan(self) -> dict[int, Any]:
        source, budget = self.source, self.budget
        units = {name: storage_unit(source.template(name)) for name in source.variables}
        for name in self.copied:  # refuses now what would not fit later
            plan_copy(source.variables[name], units[name], units[name], budget)
        return {
            number: (plan_cube if layout.cube else plan_blocks)(layout, units, budget).to_json()
            for number, layout in self.layouts.items()
        }

    def _fill(
        self, number: int, model: Model, model_path: AnyPath, output: ZarrWriter
    ) -> FillCounts:
        layout, plan, inputs = self.layouts[number], self.plans[number], self.inputs(number)
        wanted: list[tuple[Target, str]] = []  # each with the variable that it is chunked like
        for part in layout.parts:
            like = self.source.template(part.variable.name)
            wanted += [(t, part.variable.name) for t in metadata.targets_of(layout, part, like)]
        final = written = self._create(output, (target for target, _ in wanted))
        if chunks := plan.staged_chunks:
            staged = [target._replace(chunks=chunks[name]) for target, name in wanted]
            written = self._create(ZarrWriter(self.scratch.folder(f"filled-{number}")), staged)

        flags: Arrays = {}
        if flag := metadata.discarded_names(self.layouts).get(number):
            target = metadata.flag_target(flag, layout.sizes, like, "whether the row was left out")
            flags = self._create(output, [target._replace(chunks=plan.grid.steps)])

        discarded, settings = flags.get(flag or ""), self.settings
        rest = written, discarded, model_path, number, settings, model.decoder
        if cube := self.cube(number):
            around, inputs = cube.surroundings(model.fits[number])
            task: FillTask = CubeFillTask(layout, inputs, *rest, around=around)
        else:
            task = FillTask(layout, inputs, *rest)
        stage = self.runner.stage("fill", number, len(plan.grid))
        if number in self._intact:
            screened = replace(layout, is_screened=True)
            task = replace(task, layout=screened, intact=self._intact[number])
        runner = self.runner if model.fits[number].method == "mean" else self.runner.for_model()
        runner = runner if cube else runner.for_summaries(layout.width)
        tally = runner.write(stage, task, plan.regions, plan.task_bytes, written | flags)
        model.fits[number].screen(layout, tally.screen)
        if written is not final:
            self._copy(f"filled-{number}", [target for target, _ in wanted], written, final)
        self._create(output, metadata.without_gaps(layout, self.source, tally.with_gaps))
        return tally

    def _create(self, tree: ZarrWriter, wanted: Iterable[Target]) -> Arrays:
        return {t.variable.name: tree.add(self.source.key(t.variable.name), t) for t in wanted}

    def _copy(self, label: str, wanted: list[Target], inputs: Arrays, outputs: Arrays) -> None:
        variables = {target.variable.name: target.variable for target in wanted}
        if not variables:
            return

        def plan() -> Iterator[tuple[str, Sequence[int]]]:
            for variable, like, _ in wanted:
                read, written = inputs[variable.name], outputs[variable.name]
                unit = storage_unit(read if isinstance(read, zarr.Array) else like)
                grid = plan_copy(variable, unit, storage_unit(written), self.budget)
                yield variable.name, grid.steps

        steps = self.decide(f"copy-{label}", lambda: dict(plan()))
        grids = {name: ChunkGrid(v.shape, tuple(steps[name])) for name, v in variables.items()}
        size = max(math.prod(steps[name]) * v.dtype.itemsize for name, v in variables.items())
        self.runner.for_summaries(0).write(
            self.runner.stage("copy", label, sum(map(len, grids.values()))),
            CopyTask({name: inputs[name] for name in grids}, outputs),
            lambda: ((name, index) for name, grid in grids.items() for index in grid),
            size * COPY_COPIES,
            outputs,
        )
