"""The methods that are compared on a cube."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from filler_dist.blocks.executor import Executor
from filler_dist.evaluation.candidates import (
    Candidate,
    Fill,
    Interpolation,
    OwnMethod,
    OwnModel,
    SklearnImputer,
    TrainingSet,
    along_rows,
)
from filler_dist.evaluation.decoded import Answer, as_written
from filler_dist.evaluation.grid.sample import GridSample
from filler_dist.evaluation.interpolation import interpolate_plane
from filler_dist.evaluation.results import BASELINE
from filler_dist.evaluation.sample import FEWEST_ROWS
from filler_dist.model.model import Model
from filler_dist.settings import Settings

SPATIAL = "spatial"
GridFill = Callable[[np.ndarray], Answer]  # of all the sample's rows, with gaps
Learner = Callable[[np.ndarray, Executor], GridFill]  # from all that a fit may see of those rows


class Lineup(NamedTuple):
    means: GridFill  # each cell's, or its layer's
    ready: dict[str, GridFill]  # they learn nothing
    learners: dict[str, Learner]
    absent: list[str]  # why others do not take part

    @classmethod
    def of(cls, named: dict[str, Candidate], sample: GridSample) -> Self:
        means = _learn_tiles(OwnMethod(Settings(method=BASELINE)), sample, sample.values, None)
        lineup = cls(means, {}, {}, [])
        for name, candidate in named.items():
            if obstacle := _obstacle(candidate, sample):
                lineup.absent.append(f"{name} is left out: {obstacle}.")
            elif isinstance(candidate, Interpolation):
                lineup.ready[name] = partial(_along_time, sample)
            elif isinstance(candidate, OwnModel):
                lineup.ready[name] = partial(in_tiles, sample, candidate.model)
            elif not (isinstance(candidate, OwnMethod) and _fills_tiles(candidate)):
                lineup.learners[name] = partial(AsRows.learn, candidate, sample)
            elif candidate.settings.abilities.learns:
                lineup.learners[name] = partial(_learn_tiles, candidate, sample)
            else:
                lineup.ready[name] = means
        if SPATIAL not in named:
            lineup.ready[SPATIAL] = partial(_across_space, sample)
        return lineup


def in_tiles(sample: GridSample, model: Model, gappy: np.ndarray) -> Answer:
    """As in a job, each cell's climatology is of the cells that are given."""
    return sample.decoded(gappy).fill(model)


@dataclass(frozen=True)
class AsRows:
    """A method for rows. Each sub-cube is a table of its own, whose columns are places."""

    tables: list[tuple[np.ndarray, TrainingSet, Fill]]  # with the numbers of their rows

    @classmethod
    def learn(
        cls, candidate: Candidate, sample: GridSample, left: np.ndarray, run: Executor
    ) -> Self:
        tables = []
        for index in np.split(np.arange(len(left)), sample.cube.shape[0]):
            if len(seen := index[~np.isnan(left[index]).all(axis=1)]):
                known = TrainingSet.of(sample.layout, left[seen], sample.positions[seen])
                tables.append((index, known, candidate.fit(known, sample, run)))
        return cls(tables)

    def __call__(self, gappy: np.ndarray) -> Answer:
        values = np.full_like(gappy, np.nan)
        for index, known, fill in self.tables:
            values[index] = np.where(
                known.means.statistics.count, fill(gappy, index).values, np.nan
            )
        return Answer(values)


def _learn_tiles(
    method: OwnMethod, sample: GridSample, left: np.ndarray, run: Executor | None
) -> GridFill:
    return partial(in_tiles, sample, method.model(sample.decoded(left), run))


def _along_time(sample: GridSample, gappy: np.ndarray) -> Answer:
    times = np.tile(sample.cube.times, sample.cube.shape[0])
    return Answer(
        as_written(along_rows(sample, gappy, np.arange(len(gappy)), times), sample.layout)
    )


def _across_space(sample: GridSample, gappy: np.ndarray) -> Answer:
    shape = -1, *sample.cube.shape[2:]
    wanted = sample.schema.angles.expand_mask(sample.to_fill | sample.may_hide).reshape(shape)

    def fill(rows: np.ndarray) -> np.ndarray:
        return np.stack([*map(interpolate_plane, rows.reshape(shape), wanted)]).reshape(rows.shape)

    return Answer(as_written(sample.on_circle(fill, gappy), sample.layout))


def _fills_tiles(method: OwnMethod) -> bool:
    abilities = method.settings.abilities
    return abilities.fills_tiles and (method.settings.tile != 0 or not abilities.learns)


def _obstacle(candidate: Candidate, sample: GridSample) -> str | None:
    (layers, steps, *_), fitted = sample.cube.shape, int(sample.cube.counted.sum())
    if isinstance(candidate, Interpolation):
        return "it interpolates in time, and there is one step" if steps == 1 else None
    if isinstance(candidate, OwnModel):
        return None
    if isinstance(candidate, OwnMethod):
        if _fills_tiles(candidate):
            return None
        most, whole = candidate.settings.abilities.max_width, sample.whole
        width = len(sample.layout.parts) * math.prod(whole.shape) // len(whole.times)
        if width > most:
            return f"it takes whole steps as rows, of at most {most:,} cells"
        if layers > 1 or sample.layout.width < width:
            return "it takes whole steps as rows, and the sample is in pieces. Try it on its own"
    options = candidate.imputer.get_params() if isinstance(candidate, SklearnImputer) else ()
    if any(name.endswith("n_nearest_features") for name in options):  # IterativeImputer's
        return f"it would fit a regression for each of a step's {sample.layout.width:,} cells"
    if fitted < FEWEST_ROWS:
        return f"it takes the steps as rows, and needs {FEWEST_ROWS} to learn from"
    return None
