"""The layout of series. Its rows are a `RowLayout`'s, and are estimated along their time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from filler_dist.blocks.executor import Executor
from filler_dist.blocks.passes import Block, Blocks, Later, Pass, Ready, merge_all
from filler_dist.encoding.durations import MaxGap
from filler_dist.encoding.times import Clock
from filler_dist.errors import InputError
from filler_dist.layouts import groups
from filler_dist.layouts.base import Choice
from filler_dist.layouts.groups import VariableGroup
from filler_dist.layouts.imputer import MakeImputer
from filler_dist.layouts.past import Growth, Past
from filler_dist.layouts.planned import PlannedGroup
from filler_dist.layouts.rows import RowImputer, RowLayout
from filler_dist.layouts.scan import ColumnStats
from filler_dist.layouts.series import choice
from filler_dist.layouts.series.context import in_order, prepare, zones_in_order
from filler_dist.layouts.series.draws import learn_draws
from filler_dist.layouts.series.looks import Looks
from filler_dist.layouts.series.lowest import Lowest
from filler_dist.layouts.series.past import SeriesPast
from filler_dist.layouts.series.pieces import FromInput
from filler_dist.layouts.series.survey import Survey
from filler_dist.layouts.series.timing import Timing
from filler_dist.layouts.training import with_constraints
from filler_dist.methods.base import Method, Training
from filler_dist.methods.series import SeriesMethod
from filler_dist.methods.series.edges import FIELDS
from filler_dist.methods.series.estimator import Rules
from filler_dist.methods.series.levels import without_level_effects
from filler_dist.methods.series.model import SeriesModel
from filler_dist.methods.series.neighbours import Neighbours
from filler_dist.methods.series.readings import Readings
from filler_dist.model.fit import Fit
from filler_dist.model.model import Fitted, Model
from filler_dist.settings import Settings
from filler_dist.source import Source, Values, Variable
from filler_dist.tuning import tuning

SAMPLE_ROWS, SAMPLE_CELLS = 2**20, 2**22
SAMPLED_WINDOWS = 4  # in each piece of a single series' sample
ROUNDING_ROWS = 2**17  # that show which values a column can hold
BLOCK_WINDOWS, LINE_STEPS = 4, 512  # the least depth of a block, so that its halo costs little
BLOCK_COHORTS = 4


@dataclass(frozen=True, kw_only=True)
class SeriesLayout(RowLayout):
    kind = "series"
    reads_neighbours = True

    timing: Timing
    method: Method
    max_gap: float = math.inf  # in the unit of the times
    clocks: tuple[Clock, ...] = ()  # to choose among, until the survey has
    # A series that is first observed after this time, in appended rows, is filled from then on.
    known_until: float = math.inf

    @classmethod
    def choose(cls, group: VariableGroup, source: Source, settings: Settings) -> Iterator[Choice]:
        for own, clocks in choice.candidates_in(group, source, settings):
            lead = own.variables[0]
            if group.findings is None:
                make = partial(cls._timed, source, settings, Timing(clocks[0]))
                yield Choice(own, partial(make, clocks=tuple(clocks)))
            elif (found := group.findings.get(lead.name)) and not found["reason"]:
                timing = Timing.from_json(found, source, lead, settings)
                named = (v.name for name in settings.variables for v in source.find(name))
                keys = timing.roles(but=named)
                if filled := [v for v in own.variables if v.name not in keys]:
                    make = partial(cls._timed, source, settings, timing)
                    yield Choice(own._replace(variables=filled), make, keys)

    @classmethod
    def match(cls, fit: Fit, source: Source, settings: Settings) -> Choice | None:
        if not (group := groups.match(source, settings, fit.columns, fit.sample_dims)):
            return None
        assert fit.series
        timing = Timing.from_json(fit.series, source, group.variables[0], settings)
        make = partial(cls._timed, source, settings, replace(timing, is_checked=False))
        return Choice(group, make, timing.roles(but=(v.name for v in group.variables)))

    @classmethod
    def _timed(cls, source: Source, settings: Settings, timing: Timing, **shared: Any) -> Self:
        layout = cls._of(source, settings, timing=timing, method=settings.abilities, **shared)
        if settings.max_gap and not layout.needs_survey:
            limit = MaxGap.parse(settings.max_gap).limit(
                timing.grid.step, timing.clock.has_calendar
            )
            layout = replace(layout, max_gap=limit)
        keeps = settings.empty_rows == "keep"
        return replace(layout, keeps_empty_rows=keeps, keeps_empty_places=False, time_dim=None)

    @property
    def station_dims(self) -> list[str]:
        """In a network, each position along these is a series."""
        return [dim for dim in self.sizes if dim != self.timing.clock.dim]

    @property
    def estimates_in_time(self) -> bool:
        """Other methods fill row by row, and the time only tells how long a gap is."""
        return self.method.fills_series

    @property
    def learns(self) -> bool:
        return self.estimates_in_time and self.method.learns

    @property
    def leaves_unseen(self) -> bool:
        """Whether a column stays missing in a series that never has it, as land must."""
        if not self.learns:
            return self.estimates_in_time
        return bool(self.station_dims) and not self.fills_empty_rows

    @cached_property
    def inputs(self) -> list[Variable]:
        return list({v.name: v for v in (*super().inputs, *self.timing.variables)}.values())

    @property
    def least_block(self) -> dict[str, int]:
        grid, rows = self.timing.grid, tuning().block_rows
        depth = BLOCK_WINDOWS * grid.window if self.learns else LINE_STEPS
        least = {self.timing.clock.dim: min(depth, rows, max(1, 2**22 // self.width))}
        stations = min(BLOCK_COHORTS * self.timing.members, rows // 512 + 1)
        return least | dict.fromkeys(self.station_dims[-1:], stations)

    @property
    def block_cells(self) -> float:
        """A block is sorted, and its gaps are listed, which takes many times its memory."""
        return super().block_cells / 4

    def survey(self, source: Source, settings: Settings, executor: Executor) -> dict[str, Any]:
        return Survey(Looks(self, source, executor), settings).finding(self.clocks)

    @property
    def needs_survey(self) -> bool:
        return bool(self.clocks)

    def can_learn(self, found: ColumnStats, has_decoder: bool) -> bool:
        """One column is enough."""
        return len(found.reservoir) > 1 if self.learns else super().can_learn(found, has_decoder)

    def sample_size(self, settings: Settings, room: Callable[[int], float]) -> int:
        rows = super().sample_size(settings, room)
        return min(rows, SAMPLE_ROWS, max(2, SAMPLE_CELLS // self.width)) if self.learns else rows

    def scan(self, group: PlannedGroup, sample_size: int) -> Later[ColumnStats]:
        return super().scan(group, min(sample_size, ROUNDING_ROWS) if self.learns else sample_size)

    def sample(
        self, group: PlannedGroup, scan: Later[ColumnStats], fit: Fit, size: int
    ) -> Later[Any]:
        """Whole stretches of whole cohorts, by their hashes. That needs no sort."""
        if not self.learns:
            return super().sample(group, scan, fit, size)
        work, hint = Ready(partial(self._draw, group.settings.seed)), Lowest(size).hint
        task = Pass("sample", group.number, group.blocks, work, hint=hint, resumes=False)
        return group.executor.reduce(task).then(self._sampled)

    def train(self, fit: Fit, settings: Settings, sample: Any, training: Training) -> Fit:
        if not self.learns:
            return super().train(fit, settings, sample, training)
        rows = fit.to_codes(sample.values[:, : self.width])  # only draws may see the label
        coded = sample._replace(values=rows)
        effects, shifted = without_level_effects(coded, fit.schema, training.seed)
        fit, coded = replace(fit, effects=effects), coded._replace(values=fit.expand(shifted))
        weights, validation = self.model(fit).train(coded, self._stretch, training)
        fit = replace(fit, method=self.method.name, training_rows=len(coded.times))
        fit = replace(fit, weights=weights, validation=validation)
        return _constrained(fit, rows) if self.is_table else fit

    @property
    def can_draw(self) -> bool:
        return self.learns or super().can_draw

    def train_draws(self, fit: Fit, settings: Settings, sample: Any, training: Training) -> Fit:
        if not self.learns:
            return super().train_draws(fit, settings, sample, training)
        if not fit.is_trained:
            return fit
        return learn_draws(self.model(fit), fit, sample, self.label_reader.is_text, training)

    def model(self, fit: Fit) -> SeriesModel:
        if not isinstance(self.method, SeriesMethod):
            raise TypeError(f"{self.method.name} learns from series, so it must be a SeriesMethod.")
        schema = fit.effects.shift_bounds(fit.schema) if fit.effects else fit.schema
        return SeriesModel(self.method, self.timing.form(self.is_panel), self.timing.grid, schema)

    def context(self, group: PlannedGroup, fit: Fit) -> tuple[Blocks, Later[MakeImputer]]:
        if not self._needs_order(fit):
            return group.blocks, Ready(RowImputer)
        return prepare(self.checked(group), group, _fitted(group, fit))

    def remember(self, group: PlannedGroup, fit: Fit) -> Past | None:
        """Rows that have to be sorted, or that descend, are all filled again by an append."""
        if not self._needs_order(fit):
            return None
        group = replace(group, draw=0 if group.settings.draws else None)
        if not (found := in_order(self.checked(group), group, _fitted(group, fit))):
            return None
        (zones, dim), context = (found[0].zones, found[0].dim), found[1].result()
        if (last := zones.lasts[-1, 1]) < zones.firsts[0, 1]:
            return None
        edges = np.empty((0, FIELDS)) if context.edges is None else context.edges
        start = group.plan.part[dim].start if group.plan.part else 0
        until = min(context.layout.known_until, float(last))
        return SeriesPast(zones, edges, start, group.plan.chunks[dim], until).to_past()

    def refill_start(self, group: PlannedGroup, fit: Fit, growth: Growth) -> int:
        if not self._needs_order(fit):
            return growth.before
        if growth.dim != self.timing.clock.dim:
            raise InputError(
                f"{self.parts[0].variable.name} has grown along {growth.dim}, and --append adds "
                f"only steps of {self.timing.clock.dim}. Pass --overwrite to fill it anew."
            )
        if not group.past or zones_in_order(self.checked(group), group) is None:
            return 0
        return SeriesPast.read(group.past).refill_start(self.timing.grid, self.max_gap)

    def clock(self, dim: str, source: Source, settings: Settings) -> Clock | None:
        clock = self.timing.clock
        return clock if clock.dim == dim and clock.variables and not self.timing.groups else None

    def why_alone(self, group: PlannedGroup, has_model: bool, past: Past | None) -> str | None:
        if not (has_model and self.leaves_unseen) or self.sizes[self.timing.clock.dim] > 1:
            return None
        return (
            "its series have no line to follow. Give the earlier steps too. If an output "
            "has those, pass --append to fill only the new one"
        )

    def _needs_order(self, fit: Fit) -> bool:
        has_model = self.estimates_in_time and fit.is_trained
        return has_model or self.leaves_unseen or self.max_gap < math.inf

    def checked(self, group: PlannedGroup) -> Self:
        """With a model's timing made to suit this input."""
        if self.timing.is_checked:
            return self
        survey = Survey(Looks(self, group.source, group.offered), group.settings)
        return replace(self, timing=survey.checked(self.timing))

    def leaves(self, gaps: Neighbours) -> tuple[np.ndarray, np.ndarray]:
        """Which gaps stay: for want of any observation in their series, and for their length."""
        is_too_long = gaps.durations(self.timing.grid.step) > self.max_gap
        is_unseen = np.isnan(gaps.times[0]) & ~(gaps.times[1] <= self.known_until)
        return is_unseen & self.leaves_unseen, is_too_long

    @property
    def is_panel(self) -> bool:
        return bool(self.timing.groups or self.station_dims)

    @property
    def _stretch(self) -> int:
        """The steps in a piece of the sample. A panel's series are judged within their windows."""
        window, halo = self.timing.grid.window, self.timing.grid.halo
        return window + 2 * halo if self.is_panel else SAMPLED_WINDOWS * window

    def _draw(self, seed: int, block: Block, stored: Values, empty: Lowest) -> Lowest:
        rows, timing = self.to_rows(stored), self.timing
        allowed = self.may_fit(stored, rows, self.positions(block.region))

        def draw(readings: Readings, numbers: np.ndarray) -> Lowest:
            _, hashes = timing.stretches(readings, self._stretch, seed)
            is_kept = allowed[numbers] & (hashes <= empty.limit) & (readings.cohorts >= 0)
            readings = readings.select(is_kept)
            return empty.draw(np.column_stack([hashes[is_kept], readings.times, *readings]))

        return merge_all(
            draw(*x)
            for x in FromInput(self, timing, self.label_reader).pieces(block, stored, rows.values)
        )

    def _sampled(self, lowest: Lowest) -> Readings:
        readings = Readings.from_matrix(lowest.rows()[:, 2:])
        if self.timing.counts_rows:
            readings = readings._replace(times=np.arange(len(readings.times), dtype=np.float64))
        return readings._replace(values=readings.values.astype(self.precision))


def _fitted(group: PlannedGroup, fit: Fit) -> Fitted:
    return Fitted(Model(group.settings, (fit,)), 0, group.settings, group.draw)


def _constrained(fit: Fit, rows: np.ndarray) -> Fit:
    """With constraints on all but the constant fields, which must not move from row to row."""
    constants, count = Rules.from_arrays(fit.weights.tensors).constants, fit.statistics.count
    known = replace(fit.statistics, count=count * ~np.isin(range(len(count)), constants.columns))
    found = with_constraints(replace(fit, statistics=known), rows)
    return replace(fit, constraints=found.constraints)
