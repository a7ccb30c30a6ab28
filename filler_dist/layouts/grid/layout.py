"""A cube that is filled in tiles. It has a row for each cell, and a column for each variable."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from dask.utils import format_bytes

from filler_dist.blocks.passes import (
    ArraySpec,
    Block,
    Blocks,
    Fold,
    Later,
    Pass,
    Ready,
    Work,
    Written,
)
from filler_dist.blocks.plan import Budget, ChunkGrid, Plan, Shape
from filler_dist.encoding.directions import Component, Directions
from filler_dist.encoding.times import Clock
from filler_dist.errors import InputError, listing
from filler_dist.layouts import groups
from filler_dist.layouts.base import Choice, Layout, Part
from filler_dist.layouts.grid import choice, long_gaps, sightings, steps, windows
from filler_dist.layouts.grid.climatology import CELLS, CellStats, Climatology, PartialStats
from filler_dist.layouts.grid.cube import (
    LEAST_STEPS,
    NO_HALO,
    Cube,
    GridBlock,
    deepened,
    depth,
    plan_cube,
)
from filler_dist.layouts.grid.imputer import GridContext
from filler_dist.layouts.grid.long_gaps import GapLimit
from filler_dist.layouts.grid.past import CubePast, Dates, grid_of
from filler_dist.layouts.grid.sightings import SEEN
from filler_dist.layouts.grid.statics import NO_STATICS, ROLE, STATICS, Statics
from filler_dist.layouts.grid.windows import Windows
from filler_dist.layouts.groups import VariableGroup
from filler_dist.layouts.imputer import MakeImputer
from filler_dist.layouts.past import Growth, Past
from filler_dist.layouts.planned import PlannedGroup
from filler_dist.layouts.scan import ColumnStats
from filler_dist.methods import circular
from filler_dist.methods.base import Training
from filler_dist.methods.tiles import Tiling, Window, for_tiles
from filler_dist.model.fit import TILES, Fit
from filler_dist.settings import Settings
from filler_dist.source import Arrays, Source, Values, Variable
from filler_dist.stats.angles import Angles

SPAN = ".span"  # a long record is scanned in spans, which are then merged
CHUNK_SIDES = range(256, 63, -1)  # of the climatology, so that a halo reads little
TILED_WIDTH = 400  # a fit takes about the memory of one to rows this wide
SHIFTED = ("mean", "minimum", "maximum")  # like the values of a window


@dataclass(frozen=True, kw_only=True)
class GridLayout(Layout):
    kind = TILES
    rescans = reads_neighbours = True

    cube: Cube
    gap_limit: GapLimit | None = None
    statics: Statics = NO_STATICS

    @classmethod
    def choose(cls, group: VariableGroup, source: Source, settings: Settings) -> Iterator[Choice]:
        for variables, cube in choice.cubes_in(group, source, settings):
            yield cls._choice(variables, cube, source, settings)

    @classmethod
    def match(cls, fit: Fit, source: Source, settings: Settings) -> Choice | None:
        if not (group := groups.match(source, settings, fit.columns, ())):
            return None
        statics = fit.weights.config.get(STATICS, ()) if fit.is_trained else ()
        return cls._choice(*choice.for_model(group, source, settings), source, settings, statics)

    @classmethod
    def _choice(
        cls,
        group: VariableGroup,
        cube: Cube,
        source: Source,
        settings: Settings,
        fitted: Collection[str] | None = None,
    ) -> Choice:
        limit = steps.gap_limit(cube, group.variables[0], source, settings)
        statics = Statics.find(cube, group.variables, source, settings, fitted)
        roles = dict.fromkeys(statics.names, ROLE)
        return Choice(group, partial(cls, cube=cube, gap_limit=limit, statics=statics), roles)

    @classmethod
    def tile_side(cls, fit: Fit) -> int | None:
        return tiling.tile if (tiling := _tiling_of(fit)) else None

    def describe(self) -> dict[str, Any]:
        return {
            "plane": list(self.cube.plane),
            "steps": self.cube.step_dim,
            "layers": self.cube.layer_dims,
            "wraps": self.cube.period is not None,
            "reason": self.cube.reason,
            "statics": self.statics.names,
            "unused": list(self.statics.unused),
        }

    @cached_property
    def inputs(self) -> list[Variable]:
        return list({v.name: v for v in (*super().inputs, *self.statics.variables)}.values())

    @property
    def record_count(self) -> int:
        return len(self.cube.times)

    @property
    def pooled_dims(self) -> tuple[str, ...]:
        return (self.cube.step_dim,) if self.cube.step_dim else ()

    def layer_dims(self, part: Part) -> list[str]:
        return self.cube.layer_dims

    def step_dim(self, part: Part, layer_dim: str) -> str | None:
        return self.cube.step_dim

    def plan(self, units: Mapping[str, Shape] | None, budget: Budget) -> Plan:
        def for_gaps(block: Shape) -> int:
            return self.gap_limit.task_bytes(self.cube, block, self.width) if self.gap_limit else 0

        return plan_cube(self, self.cube, units, budget, for_gaps)

    def blocks(self, plan: Plan, arrays: Arrays) -> Blocks:
        return Blocks(plan, self.inputs, arrays, self.cube.block)

    def sample_size(self, settings: Settings, room: Callable[[int], float]) -> int:
        """In bytes."""
        most, chosen = room(TILED_WIDTH), settings.sample_size
        if most < (chosen or 1):
            lower = f"Lower --sample-size to {format_bytes(int(most))}, or raise"
            fix = lower if most >= 1 else "Raise"
            raise InputError(f"A worker has too little memory for this fit. {fix} --memory-limit.")
        return chosen or int(min(windows.SAMPLE_BYTES, most))

    def scan(self, group: PlannedGroup, sample_size: int) -> Later[ColumnStats]:
        if group.executor.remembers and not self.cube.has_halo:
            return self._climatology(group, None, Angles())[1]  # a fill with means needs this pass
        climatology = Climatology(self, self.cube, None)
        task = self._pass("survey", group.number, group, climatology, climatology.stats)
        return group.executor.reduce(task)

    def sample(
        self, group: PlannedGroup, scan: Later[ColumnStats], fit: Fit, size: int
    ) -> Later[list[list[Window]]]:
        tiling = _choose_tiling(fit, group.settings)
        climatology, later, blocks = self._climatology(group, tiling, fit.angles)
        cutter = Windows.of(climatology, stats := later.result(), for_training=True)
        regions = windows.choose_regions(cutter, stats, size, group.settings.seed)
        return group.executor.sample(replace(blocks, at=cutter.block), cutter.cut, regions)

    def train(
        self, fit: Fit, settings: Settings, sample: list[list[Window]], training: Training
    ) -> Fit:
        tiling, known = _choose_tiling(fit, settings), fit.angles.expand_statistics(fit.statistics)
        known = replace(known, **{end: getattr(known, end) - tiling.origins for end in SHIFTED})
        cuts, method = [window for cut in sample for window in cut], for_tiles(settings.abilities)
        weights, validation = method.train_tiles(cuts, tiling, known, training)
        weights = replace(weights, config=weights.config | {STATICS: self.statics.names})
        validation = validation and circular.collapse_validation(validation, fit.schema)
        return replace(fit, method=method.name, weights=weights, validation=validation)

    def context(self, group: PlannedGroup, fit: Fit) -> tuple[Blocks, Later[MakeImputer]]:
        if group.past:
            blocks, context = self._from_past(group, self._caught_up(group), fit.is_trained)
        else:
            climatology, stats, blocks = self._climatology(group, _tiling_of(fit), fit.angles)
            context = stats.then(partial(GridContext.of, climatology))
        if limit := self._gap_limit(group):
            marks = long_gaps.marks_of(self, self.cube)
            stored = long_gaps.mark(limit, self.cube, group, self._chunks(marks, group.plan))
            variables = [*blocks.variables, marks]
            blocks = replace(blocks, variables=variables, arrays=blocks.arrays | stored)
        return blocks, context

    def scaling(self, group: PlannedGroup, fit: Fit) -> tuple[Blocks, Later[MakeImputer]]:
        assert group.past
        return self._from_past(group, CubePast.read(group.past), runs_model=False)

    def remember(self, group: PlannedGroup, fit: Fit) -> Past:
        if group.past:
            past = self._caught_up(group)
        else:
            _, stats, blocks = self._climatology(group, _tiling_of(fit), fit.angles)
            cells, grid = {CELLS: blocks.arrays[CELLS]}, grid_of(self, self.cube, group.source)
            past = CubePast.of(self.cube, stats.result(), cells, grid, self._dates(group))
        if (limit := self._gap_limit(group)) and len(self.cube.times) > 1:
            past = replace(past, gap_step=limit.step)
        return past.to_past()

    def refill_start(self, group: PlannedGroup, fit: Fit, growth: Growth) -> int:
        if growth.dim != self.cube.step_dim:
            raise InputError(
                f"{self.parts[0].variable.name} has grown along {growth.dim}, and --append adds "
                f"only steps of {self.cube.step_dim or 'time'}. Pass --overwrite to fill it anew."
            )
        start = max(0, growth.before - self._kept_climatology(group).halo.steps)
        limit = self._gap_limit(group)
        return min(start, limit.first_open(growth.before)) if limit else start

    def clock(self, dim: str, source: Source, settings: Settings) -> Clock | None:
        return steps.clock_of(self.cube, self.parts[0].variable, source, settings)

    def borrow(self, group: PlannedGroup, fit: Fit, past: Past) -> Past | None:
        kept = CubePast.read(past)
        if len(self.cube.times) >= min(LEAST_STEPS, kept.counted.sum()):
            return None
        if kept.grid != grid_of(self, self.cube, group.source):
            return None
        climatology = self._kept_climatology(replace(group, past=replace(past, fit=fit)))
        return replace(kept.lent(climatology, self._dates(group)).to_past(), length=past.length)

    def why_alone(self, group: PlannedGroup, has_model: bool, past: Past | None) -> str | None:
        if len(self.cube.times) > 1 or self.cube.fills_unseen:
            return None
        lack = ", which a model does not hold" * has_model
        if past:
            ours, theirs = grid_of(self, self.cube, group.source), CubePast.read(past).grid
            if others := [name for name in ours if ours[name] != theirs[name]]:
                lack = f", and the model's output differs from it in its {listing(others)}"
        ways = ", or --keep-missing with the land, or --empty-rows fill if there is none"
        return (
            f"only the statistics of a longer record can tell its clouds from its land{lack}. Pass "
            f"--model with the Zarr output of such a record on this grid{ways * self.cube.has_halo}"
        )

    def _dates(self, group: PlannedGroup) -> Dates:
        return Dates.of(self, self.cube, group.source, group.settings)

    def _gap_limit(self, group: PlannedGroup) -> GapLimit | None:
        """Later steps must not change what a step is, or older gaps would be judged anew."""
        if not (self.gap_limit and group.past and (step := CubePast.read(group.past).gap_step)):
            return self.gap_limit
        lead = self.parts[0].variable
        return steps.gap_limit(self.cube, lead, group.source, group.settings, step)

    def _kept_climatology(self, group: PlannedGroup) -> Climatology:
        assert group.past
        fit = group.past.fit
        assert fit
        return Climatology(self._expanded(fit.angles), self.cube, _tiling_of(fit), self.statics)

    def _caught_up(self, group: PlannedGroup) -> CubePast:
        """The group's past, with what the input's later steps add to it."""
        assert group.past
        past, climatology = CubePast.read(group.past), self._kept_climatology(group)
        if (known := past.known) == len(self.cube.times):
            return past
        past = past.lengthened(climatology, self._dates(group))
        task = sightings.count_later_steps(past.applied(climatology), group, known, group.past)
        seen, executor = sightings.seen_of(climatology), group.executor
        spec = ArraySpec(SEEN, seen, SEEN, self._chunks(seen, group.plan))
        stored, stats = executor.write(task, [spec], executor.scratch(f"seen-{group.number}"))
        return past.added(stats.result(), stored)

    def _from_past(
        self, group: PlannedGroup, past: CubePast, runs_model: bool
    ) -> tuple[Blocks, Later[Any]]:
        climatology = past.applied(self._kept_climatology(group))
        variables = climatology.inputs + [sightings.seen_of(climatology)] * (SEEN in past.arrays)
        at = partial(climatology.cube.block, halo=climatology.halo if runs_model else NO_HALO)
        blocks = Blocks(group.plan, variables, group.blocks.arrays | past.arrays, at)
        return blocks, Ready(GridContext.of(climatology, past.stats, runs_model))

    def _climatology(
        self, group: PlannedGroup, tiling: Tiling | None, angles: Angles
    ) -> tuple[Climatology, Later[Any], Blocks]:
        """Store each cell's statistics. The blocks read them with the input, and a fill's halo."""
        climatology = Climatology(self._expanded(angles), self.cube, tiling, self.statics)
        executor, label = group.executor, f"{group.number}-angles" if angles else group.number
        cells, places = climatology.variable, deepened(self.cube, group.plan)
        final = first = ArraySpec(CELLS, cells, CELLS, self._chunks(cells, group.plan))
        span = depth(self.cube, deepened(self.cube, group.plan, executor.span_cells))
        if (spans := -(-len(self.cube.times) // span)) > 1:
            part = climatology.variable_of(is_partial=True)
            by_span = replace(part, dims=(SPAN, *part.dims), shape=(spans, *part.shape))
            first = ArraySpec(CELLS, by_span, CELLS, (1, *self._chunks(part, group.plan)))
        finish = partial(_store, climatology, span if spans > 1 else 0)
        scratch = executor.scratch(f"cells-{label}" + "-spans" * (spans > 1))
        task = self._pass("statistics", label, group, climatology, finish)
        stored, stats = executor.write(task, [first], scratch)
        if spans > 1:
            grid = ChunkGrid((spans, *places.grid.shape), (spans, *places.grid.chunks))
            plan = replace(places, dims=(SPAN, *places.dims), grid=grid)
            fold = Fold(SPAN, 1, partial(_store_merged, climatology))
            sizes = {SPAN: spans} | self.sizes
            parts = Blocks(plan, [first.variable], stored, partial(Block.at, sizes))
            task = Pass("merge", label, parts, Ready(partial(_read_span, climatology)), fold)
            stored, _ = executor.write(task, [final], executor.scratch(f"cells-{label}"))
        at = partial(self.cube.block, halo=climatology.halo)
        arrays = group.blocks.arrays | stored
        return climatology, stats, Blocks(group.plan, climatology.inputs, arrays, at)

    def _pass(
        self, kind: str, label: object, group: PlannedGroup, climatology: Climatology, finish: Work
    ) -> Pass:
        spans = deepened(self.cube, group.plan, group.executor.span_cells)
        fold = Fold(self.cube.step_dim, depth(self.cube, group.plan), finish)
        blocks = replace(group.blocks, plan=spans, at=climatology.block)
        return Pass(kind, label, blocks, Ready(climatology.count), fold)

    def _chunks(self, cells: Variable, plan: Plan) -> Shape:
        """Chunks that no two regions share."""
        chunks = cells.sizes | plan.chunks
        for dim in self.cube.plane:
            step, length = chunks[dim], cells.sizes[dim]
            sides = (side for side in CHUNK_SIDES if step == length or step % side == 0)
            chunks[dim] = min(next(sides, step), length)
        return tuple(chunks[dim] for dim in cells.dims)

    def _expanded(self, angles: Angles) -> Self:
        """It reads each angle as its two components, as `Angles.expand` does."""
        if not angles:
            return self
        parts: list[Any] = list(self.parts)
        for column, turn in angles.turns.items():
            angle, span = self.parts[column], slice(len(parts), len(parts) + 1)
            cosine, sine = (Component(angle.encoding, turn, f) for f in (np.cos, np.sin))
            parts.append(replace(parts[column], encoding=sine, span=span))
            parts[column] = replace(parts[column], encoding=cosine)
        used, categorical = map(angles.expand_mask, (self.used, self.categorical))
        return replace(
            self, parts=tuple(parts), used=used, categorical=categorical, directions=Directions()
        )


def _choose_tiling(fit: Fit, settings: Settings) -> Tiling:
    known = fit.angles.expand_statistics(fit.statistics)
    return for_tiles(settings.abilities).choose_tiling(known, settings.tile)


def _tiling_of(fit: Fit) -> Tiling | None:
    return for_tiles(fit.abilities).tiling_of(fit.weights) if fit.is_trained else None


def _store(climatology: Climatology, span: int, block: GridBlock, total: PartialStats) -> Written:
    """Where there are spans, of `span` steps, each has a place of its own."""
    stats = climatology.stats(block, total)
    stored = climatology.stored(block, total.cells, is_partial=bool(span))
    if not span:
        return Written({CELLS: stored}, stats)
    number = block.axes[0].start // span
    region = block.region | {SPAN: slice(number, number + 1)}
    return Written({CELLS: stored[None]}, stats, region=region)


def _read_span(climatology: Climatology, block: Block, gathered: Values) -> CellStats:
    return climatology.partial_cells(gathered[CELLS])


def _store_merged(climatology: Climatology, block: Block, total: CellStats) -> Written:
    return Written({CELLS: climatology.stored(climatology.block(block.region), total)}, None)
