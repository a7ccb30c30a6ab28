"""The methods that are compared on a cube."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from filler_dist.encoding.columns import Columns
from filler_dist.encoding.directions import Directions
from filler_dist.encoding.numeric import NumericEncoding
from filler_dist.evaluation import candidates
from filler_dist.evaluation.candidates import (
    MEAN,
    Candidate,
    Fitted,
    OwnMethod,
    SklearnImputer,
    Trainer,
    TrainingSet,
)
from filler_dist.evaluation.grid.sample import DIMS, GridSample
from filler_dist.evaluation.interpolation import interpolate_plane
from filler_dist.evaluation.sample import FEWEST_ROWS
from filler_dist.evaluation.scores import masked_mean
from filler_dist.executors import lazy
from filler_dist.layouts.base import Layout, Part
from filler_dist.methods import METHODS
from filler_dist.methods.base import Progress, Sample
from filler_dist.model.fit import Fit
from filler_dist.model.model import Model
from filler_dist.pipeline.fill import Filling
from filler_dist.settings import Settings
from filler_dist.source import Source, Variable
from filler_dist.stats.angles import Angles

SPATIAL = "spatial"


class Answer(NamedTuple):
    values: np.ndarray  # (n, d) NaN where the method has nothing to go on: the mean stands in
    std: np.ndarray | None = None


Fill = Callable[[np.ndarray], Answer]  # of all the sample's rows, with gaps
Learner = Callable[[np.ndarray, Trainer], Fill]  # from all that a fit may see of those rows


class Lineup(NamedTuple):
    ready: dict[str, Fill]  # they learn nothing
    learners: dict[str, Learner]
    absent: list[str]  # why others do not take part

    @classmethod
    def of(cls, named: dict[str, Candidate], excerpt: GridSample) -> "Lineup":
        lineup = cls({}, {}, [])
        for name, contender in named.items():
            if obstacle := _obstacle(contender, excerpt):
                lineup.absent.append(f"{name} is left out: {obstacle}.")
            elif isinstance(contender, candidates.Interpolation):
                lineup.ready[name] = partial(_along_time, excerpt)
            elif _method(contender) == MEAN:
                lineup.ready[name] = lambda gappy: Answer(cell_means(excerpt, gappy))
            elif isinstance(contender, Fitted):
                lineup.ready[name] = Tiles(excerpt, contender.settings).filler(contender.learned)
            elif isinstance(contender, OwnMethod) and _is_tiled(contender):
                lineup.learners[name] = Tiles(excerpt, contender.settings).learn
            else:
                lineup.learners[name] = partial(AsRows.learn, contender, excerpt)
        if SPATIAL not in named:
            lineup.ready[SPATIAL] = partial(_across_space, excerpt)
        return lineup


def cell_means(excerpt: GridSample, gappy: np.ndarray) -> np.ndarray:
    """(n, d) each cell's mean over the steps, or its layer's if it has none."""
    return excerpt.on_circle(partial(_cell_means, excerpt), gappy)


def _cell_means(excerpt: GridSample, gappy: np.ndarray) -> np.ndarray:
    stacked = excerpt.stacked(gappy)
    values = stacked[:, excerpt.cube.counted]
    own, layer = (masked_mean(values, ~np.isnan(values), axes) for axes in (1, (1, 3, 4)))
    means = np.where(np.isnan(own), layer[..., None, None], own).astype(gappy.dtype)
    return np.broadcast_to(means[:, None], stacked.shape).reshape(gappy.shape)


@dataclass(frozen=True)
class Tiles:
    """`guided`, by the two passes of a job: each cell's statistics are of the cells given."""

    excerpt: GridSample
    settings: Settings

    def learn(self, left: np.ndarray, trainer: Trainer) -> Fill:
        # --sample-size has been spent on the sample.
        work = partial(_train, self._layout, replace(self.settings, sample_size=None))
        return self.filler(
            trainer(work, Sample(self.excerpt.by_cell(left), self.excerpt.positions))
        )

    def filler(self, fit: Fit) -> Fill:
        settings, layout = candidates.on_this_machine(self.settings), self._layout
        filling = Filling(layout, Model(settings, (fit,)), 0, settings)

        def as_rows(arrays: dict[str, np.ndarray]) -> np.ndarray:
            return np.stack([*arrays.values()], axis=2).reshape(self.excerpt.values.shape)

        def fill(gappy: np.ndarray) -> Answer:
            filled = lazy.fill(_source(layout, self.excerpt.by_cell(gappy)), filling)
            return Answer(as_rows(filled.values), as_rows(filled.std) if filled.std else None)

        return fill

    @cached_property
    def _layout(self) -> Layout:
        """The values are decoded, and were screened for markers when they were read."""
        excerpt, parts = self.excerpt, []
        for number, part in enumerate(excerpt.layout.parts):
            variable = Variable(part.variable.name, DIMS, excerpt.cube.shape, excerpt.values.dtype)
            columns, span = Columns(variable.name, (), (), ()), slice(number, number + 1)
            parts.append(Part(variable, columns, NumericEncoding.of(variable), DIMS, span))
        used, cube = np.ones(len(parts), bool), replace(excerpt.cube, has_halo=True)
        layout = Layout(tuple(parts), used, ~used, uncertainty=self.settings.uncertainty, cube=cube)
        size = excerpt.layout.parts[0].columns.size
        turns = {column // size: turn for column, turn in excerpt.schema.angles.turns.items()}
        directions = Directions(Angles(turns), certain=frozenset(turns))
        return replace(layout, is_screened=True, directions=directions)


@dataclass(frozen=True)
class AsRows:
    """A method for rows. Each sub-cube is a table of its own, whose columns are places."""

    tables: list[tuple[np.ndarray, TrainingSet, candidates.Fill]]  # with the numbers of their rows

    @classmethod
    def learn(
        cls, contender: Candidate, excerpt: GridSample, left: np.ndarray, trainer: Trainer
    ) -> "AsRows":
        tables, seed = [], contender.settings.seed if isinstance(contender, OwnMethod) else 0
        for index in np.split(np.arange(len(left)), excerpt.cube.shape[0]):
            if len(seen := index[~np.isnan(left[index]).all(axis=1)]):
                lesson = TrainingSet.of(excerpt.layout, left[seen], excerpt.positions[seen], seed)
                tables.append((index, lesson, contender.fit(lesson, excerpt, trainer)))
        return cls(tables)

    def __call__(self, gappy: np.ndarray) -> Answer:
        values = np.full_like(gappy, np.nan)
        for index, lesson, fill in self.tables:
            values[index] = np.where(lesson.means.statistics.count, fill(gappy, index), np.nan)
        return Answer(values)


def _along_time(excerpt: GridSample, gappy: np.ndarray) -> Answer:
    times = np.tile(excerpt.cube.times, excerpt.cube.shape[0])
    return Answer(candidates.along_rows(excerpt, gappy, np.arange(len(gappy)), times))


def _across_space(excerpt: GridSample, gappy: np.ndarray) -> Answer:
    shape = -1, *excerpt.cube.shape[2:]
    wanted = excerpt.schema.angles.expand_mask(excerpt.to_fill | excerpt.may_hide).reshape(shape)

    def fill(rows: np.ndarray) -> np.ndarray:
        return np.stack([*map(interpolate_plane, rows.reshape(shape), wanted)]).reshape(rows.shape)

    return Answer(excerpt.on_circle(fill, gappy))


def _method(contender: Candidate) -> str | None:
    if isinstance(contender, Fitted):
        return contender.learned.method
    return contender.settings.method if isinstance(contender, OwnMethod) else None


def _is_tiled(method: OwnMethod) -> bool:
    return method.settings.method == "guided" and method.settings.tile != 0


def _obstacle(contender: Candidate, excerpt: GridSample) -> str | None:
    (layers, steps, *_), fitted = excerpt.cube.shape, int(excerpt.cube.counted.sum())
    if isinstance(contender, candidates.Interpolation):
        return "it interpolates in time, and there is one step" if steps == 1 else None
    if isinstance(contender, Fitted) or _method(contender) == MEAN:
        return None
    if isinstance(contender, OwnMethod):
        if _is_tiled(contender):
            return None
        most, whole = METHODS[contender.settings.method].width, excerpt.whole
        width = len(excerpt.layout.parts) * math.prod(whole.shape) // len(whole.times)
        if width > most:
            return f"it takes whole steps as rows, of at most {most:,} cells"
        if layers > 1 or excerpt.layout.width < width:
            return "it takes whole steps as rows, and the sample is in pieces. Try it on its own"
    options = contender.imputer.get_params() if isinstance(contender, SklearnImputer) else ()
    if any(name.endswith("n_nearest_features") for name in options):  # IterativeImputer's
        return f"it would fit a regression for each of a step's {excerpt.layout.width:,} cells"
    if fitted < FEWEST_ROWS:
        return f"it takes the steps as rows, and needs {FEWEST_ROWS} to learn from"
    return None


def _source(layout: Layout, cells: np.ndarray) -> Source:
    variables = {part.variable.name: part.variable for part in layout.parts}
    columns = zip(variables.values(), cells.T, strict=True)
    return Source(variables, {v.name: column.reshape(v.shape) for v, column in columns})


def _train(layout: Layout, settings: Settings, sample: Sample, progress: Progress) -> Fit:
    return lazy.fit(_source(layout, sample.rows), layout, settings, progress)
