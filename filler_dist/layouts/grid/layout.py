"""The stages that a cube adds to a job: its cells' statistics, and a sample of windows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import zarr

from filler_dist.blocks.chunks import Shape
from filler_dist.blocks.plan import Plan
from filler_dist.executors.runner import Runner, Work
from filler_dist.executors.tasks import Arrays, FillTask
from filler_dist.io.zarr.chunks import read, write
from filler_dist.layouts.base import Layout
from filler_dist.layouts.grid.climatology import CELLS, Climatology, GridStats, PartialStats
from filler_dist.layouts.grid.cube import Cube, GridBlock
from filler_dist.layouts.grid.imputer import GridContext
from filler_dist.layouts.grid.plan import deepened, depth
from filler_dist.layouts.grid.windows import Windows, choose_regions
from filler_dist.methods.guided.grid.tiling import Tiling
from filler_dist.methods.tiles import Window
from filler_dist.model.fit import Fit
from filler_dist.pipeline.fill import Filled, Filling
from filler_dist.source import Region, Values, Variable
from filler_dist.stats.angles import Angles
from filler_dist.stats.statistics import Statistics

# A task of pass 1 reads this many cells at most. A long record is counted in spans, then merged.
SPAN, SPAN_CELLS = ".span", 2**28
CHUNK_SIDES = range(512, 127, -1)  # of the statistics, so that a margin reads little


@dataclass(frozen=True)
class CubeStages:
    number: int
    layout: Layout
    cube: Cube
    plan: Plan
    inputs: Arrays
    runner: Runner
    create: Callable[[str, Variable, Shape], zarr.Array]  # in scratch, from a label and chunks

    def survey(self) -> GridStats:
        """Pass 1 that stores nothing."""
        task, spans = self._counter(Climatology(self.layout, self.cube, None), None), self._spans
        stage = self.runner.stage("survey", self.number, len(spans.grid))
        return self.runner.reduce(stage, task, spans.regions(), spans.task_bytes)

    def count(self, tiling: Tiling | None, angles: Angles) -> tuple[Climatology, GridStats, Arrays]:
        """Pass 1 that stores the cells' statistics. The arrays are the inputs, with that store."""
        counting = Climatology(self.layout.expanded(angles), self.cube, tiling)
        name = f"{self.number}-angles" if angles else self.number  # `mean` has counted without
        label = f"cells-{name}"
        variable, places = counting.variable, deepened(self.cube, self.plan)
        chunks = self._chunks(variable)
        final = first = self.create(label, variable, chunks)
        if (spans := len(self._spans.grid) // len(places.grid)) > 1:
            by_span = replace(variable, dims=(SPAN, *variable.dims), shape=(spans, *variable.shape))
            first = self.create(f"{label}-spans", by_span, (1, *chunks))
        census = self._write("statistics", name, self._counter(counting, first), self._spans, first)
        if spans > 1:
            self._write("merge", name, MergeTask(counting, first, final), places, final)
        return counting, census, self.inputs | {CELLS: final}

    def sample(self, tiling: Tiling, angles: Angles, budget: int, seed: int) -> list[Window]:
        counting, census, inputs = self.count(tiling, angles)
        windows = Windows.of(counting, census, for_training=True)
        regions = choose_regions(windows, census, budget, seed)
        cuts = self.runner.map("sample", WindowTask(windows, inputs), regions, len(regions))
        return [window for cut in cuts for window in cut]

    def surroundings(self, fit: Fit) -> tuple[GridContext, Arrays]:
        counting, census, inputs = self.count(fit.tiling, fit.angles)
        census.survey.check(counting.layout)
        return GridContext.of(counting, census), inputs

    @property
    def _spans(self) -> Plan:
        return deepened(self.cube, self.plan, SPAN_CELLS)

    def _counter(self, counting: Climatology, cells: zarr.Array | None) -> "CountTask":
        block, span = depth(self.cube, self.plan), depth(self.cube, self._spans)
        return CountTask(counting, self.inputs, block, span, cells)

    def _write(self, kind: str, name: object, task: Work, plan: Plan, cells: zarr.Array) -> Any:
        stage = self.runner.stage(kind, name, len(plan.grid))
        return self.runner.write(stage, task, plan.regions, plan.task_bytes, {CELLS: cells})

    def _chunks(self, cells: Variable) -> Shape:
        """Chunks that no two regions share."""
        steps = cells.sizes | dict(zip(self.plan.dims, self.plan.grid.steps, strict=True))
        for dim in self.cube.plane:
            step, length = steps[dim], cells.sizes[dim]
            sides = (side for side in CHUNK_SIDES if step == length or step % side == 0)
            steps[dim] = min(next(sides, step), length)
        return tuple(steps[dim] for dim in cells.dims)


@dataclass(frozen=True)
class CountTask:
    """Reads a region, some steps at a time, and stores its cells' statistics."""

    counting: Climatology
    inputs: Arrays
    steps: int
    span: int  # the steps in a region
    cells: zarr.Array | None

    def __call__(self, region: Region) -> GridStats:
        counting, whole = self.counting, self.counting.frame(region)
        counts = (
            counting.count(frame, gather(self.inputs, counting.layout.inputs, frame))
            for frame in whole.slabs(self.steps)
        )
        total = reduce(PartialStats.merge, counts)
        if self.cells is not None:
            index, stored = counting.variable.index(region), counting.stored(whole, total.cells)
            if self.cells.ndim > len(index):
                number = whole.axes[0].start // self.span
                index, stored = (slice(number, number + 1), *index), stored[None]
            write(CELLS, self.cells, index, stored)
        return counting.census(whole, total)


@dataclass(frozen=True)
class MergeTask:
    counting: Climatology
    by_span: zarr.Array
    cells: zarr.Array

    def __call__(self, region: Region) -> None:
        counting, index = self.counting, self.counting.variable.index(region)
        parts = (
            counting.statistics(read(CELLS, self.by_span, (slice(n, n + 1), *index)))
            for n in range(self.by_span.shape[0])
        )
        total = reduce(Statistics.merge, parts)
        write(CELLS, self.cells, index, counting.stored(counting.frame(region), total))


@dataclass(frozen=True)
class WindowTask:
    windows: Windows
    inputs: Arrays

    def __call__(self, region: Region) -> list[Window]:
        frame = self.windows.frame(region)
        return self.windows.cut(frame, gather(self.inputs, self.windows.counting.inputs, frame))


@dataclass(frozen=True, kw_only=True)
class CubeFillTask(FillTask):
    """Reads a block with its margin, and writes only the block."""

    around: GridContext

    def _fill(self, filling: Filling, region: Region) -> Filled:
        frame = self.around.frame(region)
        return self.around.fill(
            filling, frame, gather(self.inputs, self.around.counting.inputs, frame)
        )


def gather(arrays: Arrays, variables: Iterable[Variable], frame: GridBlock) -> Values:
    return frame.gather(variables, lambda name, index: read(name, arrays[name], index))
