"""The pipeline on a sample, whose values are decoded and may have lost some cells."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple, Self

import numpy as np

from filler_dist.blocks.executor import Executor
from filler_dist.blocks.passes import Later
from filler_dist.display.progress import Reporter
from filler_dist.encoding.categorical import round_trip
from filler_dist.encoding.columns import Columns
from filler_dist.encoding.directions import Directions
from filler_dist.encoding.numeric import NumericEncoding
from filler_dist.executors.serial import Serial
from filler_dist.layouts.arrange import Arrangement
from filler_dist.layouts.base import Layout, Part
from filler_dist.layouts.covariates import CovariateReader
from filler_dist.layouts.grid.cube import Cube
from filler_dist.layouts.grid.layout import GridLayout
from filler_dist.layouts.rows import RowLayout
from filler_dist.layouts.series.layout import SeriesLayout
from filler_dist.layouts.series.timing import Timing
from filler_dist.methods import MEAN
from filler_dist.methods.base import Method, OwnDecoder, Progress
from filler_dist.methods.series.readings import Readings
from filler_dist.methods.validation.holdout import TABLE_WIDTH
from filler_dist.model.covariates import split_fields
from filler_dist.model.fit import Fit
from filler_dist.model.model import Model
from filler_dist.outputs.base import OutputVar
from filler_dist.outputs.extras import Std
from filler_dist.outputs.values import Filled
from filler_dist.pipeline import Workload
from filler_dist.pipeline.fill import fill
from filler_dist.pipeline.fit import fit_model
from filler_dist.settings import Settings
from filler_dist.source import Region, Source, Values, Variable
from filler_dist.stats.angles import Angles

ROW, KEY = ".row", ".key"
BY_MEANS = Settings(method=MEAN.name)


class Answer(NamedTuple):
    values: np.ndarray  # (k, d), NaN where the method has nothing to go on
    std: np.ndarray | None = None


@dataclass(frozen=True)
class DecodedRows:
    """Its fills are those that a job would write, as a reader of the output finds them."""

    layout: Layout
    rows: np.ndarray  # each has its variables side by side
    keys: Values = field(default_factory=dict)  # of series, or the cells of covariates

    @classmethod
    def of_rows(
        cls, layout: Layout, rows: np.ndarray, positions: np.ndarray, cells: np.ndarray
    ) -> Self:
        """`cells` are those of the layout's covariates."""
        own = _SampledRows(**_as_table(layout, rows, positions))
        if not (cells.size and isinstance(layout, RowLayout)):
            return cls(own, rows)
        known, variable = layout.covariates, Variable(KEY, (ROW, KEY), cells.shape, cells.dtype)
        reader = _ReadCovariates(known.clocks, known.keys, cells=variable)
        return cls(replace(own, covariates=reader), rows, {KEY: cells})

    @classmethod
    def of_series(
        cls,
        layout: SeriesLayout,
        rows: np.ndarray,
        positions: np.ndarray,
        keys: np.ndarray,
        method: Method,
    ) -> Self:
        """Whatever the input's form, they are a long table whose `keys` are read already."""
        known = {x.name: getattr(layout.timing, x.name) for x in fields(Timing)}
        known["clock"] = replace(layout.timing.clock, dim=ROW)
        known["groups"] = (Variable(KEY, (ROW, KEY), keys.shape, keys.dtype),)
        timing = _ReadTiming(**known)
        own = _SampledSeries(
            **_as_table(layout, rows, positions),
            timing=timing if method.learns else timing.for_line(),
            method=method,
            has_several=layout.is_panel,
        )
        return cls(own, rows, {KEY: keys})

    @classmethod
    def of_cube(cls, layout: Layout, cube: Cube, rows: np.ndarray, angles: Angles) -> Self:
        """From a layout whose rows are the cube's steps, and the angles among its variables."""
        parts = tuple(
            _plain(p, rows.dtype, cube.sizes, Columns(p.variable.name, (), (), ()), slice(n, n + 1))
            for n, p in enumerate(layout.parts)
        )
        used = np.ones(len(parts), bool)
        directions = Directions(angles, certain=frozenset(angles.turns))
        return cls(GridLayout(parts, used, ~used, directions=directions, cube=cube), rows)

    def plan(self, settings: Settings, executor: Executor | None = None) -> Workload:
        """Passes run in this process, and a fit where `executor` would have it."""
        # The whole sample was screened, which has more to tell a missing value by.
        layout = replace(self.layout, uncertainty=settings.uncertainty, is_screened=True)
        variables = {part.variable.name: part.variable for part in layout.parts}
        ends = np.cumsum([math.prod(v.shape) // len(self.rows) for v in variables.values()])
        pieces = zip(variables.values(), np.hsplit(self.rows, ends[:-1]), strict=True)
        arrays = {v.name: cells.reshape(v.shape) for v, cells in pieces}
        source = Source(variables, arrays | self.keys)
        here = _TrainsOn(executor) if executor else Serial(Reporter(enabled=False))
        return Workload.plan(source, Arrangement({0: layout}, {}), settings, here)

    @property
    def lends_in_a_job(self) -> bool:
        """Whether `impute` would try donors on such rows unasked."""
        layout = self.layout
        return layout.is_table and not layout.reads_neighbours and layout.width <= TABLE_WIDTH

    def for_draws(self) -> Self:
        """Its fits also learn to draw, if their method can."""
        return replace(self, layout=replace(self.layout, is_drawn=True))  # type: ignore[call-arg]

    def fit(
        self, settings: Settings, executor: Executor | None = None, own: OwnDecoder | None = None
    ) -> Model:
        model = fit_model(self.plan(settings, executor), own=own)
        return for_this_machine(model.fits[0], settings, model.decoder)

    def fill(self, model: Model, draw: int | None = None) -> Answer:
        """With the best estimates, or else that completion."""
        settings = model.settings if draw is None else replace(model.settings, uncertainty=False)
        work = (self if draw is None else self.for_draws()).plan(settings)
        groups = [replace(group, draw=draw) for group in work.groups]
        arrays = fill(replace(work, groups=groups), model).arrays

        def joined(kind: type[OutputVar]) -> np.ndarray:
            """A category has no standard deviation."""
            outputs = (kind(self.layout, part) for part in self.layout.parts)
            found = (arrays.get(x.key, np.broadcast_to(np.nan, x.variable.shape)) for x in outputs)
            return np.hstack([x.reshape(len(self.rows), -1) for x in found], dtype=self.rows.dtype)

        return Answer(joined(Filled), joined(Std) if settings.uncertainty else None)


def for_this_machine(fit: Fit, settings: Settings, decoder: Any = None) -> Model:
    """Fills are made in this process, which need not have the workers' GPU."""
    settings = replace(settings, device="cpu" if settings.device == "cpu" else "auto")
    return Model(settings, (fit,), decoder=decoder, predictors={})


def as_written(estimates: np.ndarray, layout: Layout, fit: Fit | None = None) -> np.ndarray:
    """A rival's estimates, rounded as ours are. They keep to no bounds but their type's."""
    written = np.array(fit.support.nearest(estimates) if fit else estimates, layout.precision)
    unbounded = np.array([-np.inf]), np.array([np.inf])
    for part in layout.parts:
        own, whole = written[:, part.span], fit is not None and bool(fit.whole[part.span].all())
        whole |= part.variable.is_integer
        stored = round_trip(part.encoding, np.nan_to_num(own), *unbounded, whole)
        np.copyto(own, stored, where=~np.isnan(own))
    return written


@dataclass(frozen=True, kw_only=True)
class _SampledRows(RowLayout):
    numbers: np.ndarray  # in the whole data
    is_drawn: bool = False  # no other fit pays for learning to draw

    @property
    def can_draw(self) -> bool:
        return self.is_drawn and super().can_draw

    def positions(self, region: Region) -> np.ndarray:
        return self.numbers[region[ROW]]


@dataclass(frozen=True, kw_only=True)
class _ReadCovariates(CovariateReader):
    cells: Variable

    @property
    def variables(self) -> list[Variable]:
        return [self.cells]

    def _fields(self, number: int, stored: Values, index: np.ndarray) -> np.ndarray:
        return split_fields(stored[KEY][index], len(self.clocks), len(self.keys))[number]


class _ReadTiming(Timing):
    @property
    def variables(self) -> list[Variable]:
        return list(self.groups)

    @property
    def counts_rows(self) -> bool:
        return False

    def readings(self, stored: Values, rows: range, values: np.ndarray) -> Readings:
        return Readings.from_matrix(stored[KEY])._replace(values=values)


@dataclass(frozen=True, kw_only=True)
class _SampledSeries(_SampledRows, SeriesLayout):
    has_several: bool  # series, as the input has

    @property
    def is_panel(self) -> bool:
        return self.has_several


class _TrainsOn(Serial):
    def __init__(self, executor: Executor) -> None:
        super().__init__(executor.reporter)
        self.executor = executor

    def sample_room(self, width: int) -> float:
        return self.executor.sample_room(width)

    def train(self, number: int, work: Callable[[Any, Progress], Any], sample: Later[Any]) -> Any:
        return self.executor.train(number, work, sample)


def _as_table(layout: Layout, rows: np.ndarray, positions: np.ndarray) -> dict[str, Any]:
    """The fields of `_SampledRows`."""
    sizes = {ROW: len(rows)}
    parts = tuple(_plain(p, rows.dtype, sizes, p.columns, p.span) for p in layout.parts)
    kept = {x: getattr(layout, x) for x in ("used", "categorical", "is_table", "directions")}
    kept["finds_one_hot"] = isinstance(layout, RowLayout) and layout.finds_one_hot
    return kept | {"parts": parts, "numbers": positions}


def _plain(
    part: Part, dtype: np.dtype, sizes: dict[str, int], columns: Columns, span: slice
) -> Part:
    """The part as floats with NaN in their gaps, whose fills are rounded as its own would be."""
    dims, shape = (*sizes, *columns.dims), (*sizes.values(), *columns.shape)
    variable = Variable(part.variable.name, dims, shape, dtype, is_integer=part.variable.is_integer)
    encoding = NumericEncoding.of(variable)
    return Part(variable, columns, encoding, tuple(sizes), span, written_as=part.encoding)
