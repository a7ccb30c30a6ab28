"""The pipeline on a sample, whose values are decoded and may have lost some cells."""

from collections.abc import Callable
from dataclasses import dataclass, replace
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
from filler_dist.layouts.base import Layout
from filler_dist.layouts.grid.cube import Cube
from filler_dist.layouts.grid.layout import GridLayout
from filler_dist.layouts.parts import Part
from filler_dist.layouts.rows import RowLayout
from filler_dist.methods.base import Progress
from filler_dist.model.fit import Fit
from filler_dist.model.model import Model
from filler_dist.outputs.base import OutputVar
from filler_dist.outputs.extras import Std
from filler_dist.outputs.values import Filled
from filler_dist.pipeline.fill import fill
from filler_dist.pipeline.workload import Workload
from filler_dist.settings import Settings
from filler_dist.source import Arrays, Region, Source, Variable
from filler_dist.stats.angles import Angles

ROW = ".row"


class Answer(NamedTuple):
    values: np.ndarray  # (n, d), NaN where the method has nothing to go on
    std: np.ndarray | None = None

    def or_else(self, means: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(self.values), means, self.values)


@dataclass(frozen=True)
class Decoded:
    """Its fills are those that a job would write, as a reader of the output finds them."""

    layout: Layout
    arrays: Arrays
    shape: tuple[int, ...]  # of the sample's rows, each of which has its variables side by side

    @classmethod
    def of_rows(cls, layout: Layout, rows: np.ndarray, positions: np.ndarray) -> Self:
        shapes = {part.variable.name: (len(rows), *part.columns.shape) for part in layout.parts}
        arrays = {
            p.variable.name: rows[:, p.span].reshape(shapes[p.variable.name]) for p in layout.parts
        }
        parts = (_plain(p, arrays, (ROW,), p.columns, p.span) for p in layout.parts)
        shared = tuple(parts), layout.used, layout.categorical, layout.is_table
        own = _SampledRows(
            *shared, is_screened=True, directions=layout.directions, numbers=positions
        )
        return cls(own, arrays, rows.shape)

    @classmethod
    def of_cube(cls, layout: Layout, cube: Cube, rows: np.ndarray, angles: Angles) -> Self:
        """From a layout whose rows are the cube's steps, and the angles among its variables."""
        arrays = {p.variable.name: rows[:, p.span].reshape(cube.shape) for p in layout.parts}
        parts = tuple(
            _plain(
                p, arrays, tuple(cube.sizes), Columns(p.variable.name, (), (), ()), slice(n, n + 1)
            )
            for n, p in enumerate(layout.parts)
        )
        used, directions = (
            np.ones(len(parts), bool),
            Directions(angles, certain=frozenset(angles.turns)),
        )
        own = GridLayout(parts, used, ~used, is_screened=True, directions=directions, cube=cube)
        return cls(own, arrays, rows.shape)

    def plan(self, settings: Settings, run: Executor | None = None) -> Workload:
        """Passes run in this process, and a fit where `run` would have it."""
        layout = replace(self.layout, uncertainty=settings.uncertainty)
        source = Source({part.variable.name: part.variable for part in layout.parts}, self.arrays)
        here = _TrainsOn(run) if run else Serial(Reporter(enabled=False))
        return Workload.plan(source, Arrangement({0: layout}, {}), settings, here)

    def fill(self, model: Model) -> Answer:
        work = self.plan(model.settings)
        arrays, dtype = fill(work, model).arrays, self.layout.precision

        def joined(kind: type[OutputVar]) -> np.ndarray:
            """A category has no standard deviation."""
            found = (
                arrays.get(kind(self.layout, p).key, np.broadcast_to(np.nan, p.variable.shape))
                for p in self.layout.parts
            )
            return np.hstack([x.reshape(self.shape[0], -1) for x in found], dtype=dtype)

        return Answer(joined(Filled), joined(Std) if model.settings.uncertainty else None)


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
        stored = round_trip(part.encoding, np.nan_to_num(own), *unbounded, whole)
        np.copyto(own, stored, where=~np.isnan(own))
    return written


@dataclass(frozen=True, kw_only=True)
class _SampledRows(RowLayout):
    numbers: np.ndarray  # in the whole data

    def positions(self, region: Region) -> np.ndarray:
        return self.numbers[region[ROW]]


class _TrainsOn(Serial):
    def __init__(self, run: Executor) -> None:
        super().__init__(run.reporter)
        self.run = run

    def sample_room(self, width: int) -> float:
        return self.run.sample_room(width)

    def train(self, number: int, work: Callable[[Any, Progress], Any], sample: Later[Any]) -> Any:
        return self.run.train(number, work, sample)


def _plain(
    part: Part, arrays: Arrays, dims: tuple[str, ...], columns: Columns, span: slice
) -> Part:
    values = arrays[part.variable.name]
    variable = Variable(part.variable.name, (*dims, *columns.dims), values.shape, values.dtype)
    encoding = NumericEncoding.of(variable)
    return Part(variable, columns, encoding, dims, span, written_as=part.encoding)
