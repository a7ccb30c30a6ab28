"""The methods that are compared, and what they learn from."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import clone

from filler_dist.blocks.executor import Executor
from filler_dist.errors import InputError, listing
from filler_dist.evaluation.decoded import (
    BY_MEANS,
    Answer,
    DecodedRows,
    as_written,
    for_this_machine,
)
from filler_dist.evaluation.design import LeftOut
from filler_dist.evaluation.grid_sample import GridSample
from filler_dist.evaluation.results import BASELINE
from filler_dist.evaluation.sample import FEWEST_ROWS, EvaluationSample
from filler_dist.evaluation.series_sample import SeriesSample, follows_time
from filler_dist.methods import METHODS
from filler_dist.methods.base import Method, OwnDecoder
from filler_dist.methods.linear import Linear
from filler_dist.methods.validation.scoring import spreads
from filler_dist.model.fit import Fit
from filler_dist.model.model import Model
from filler_dist.pipeline.fit import fit_means, scan
from filler_dist.settings import NONE, Settings

LINEAR, SPATIAL = Linear.name, "spatial"
MOST_LEVELS = 256
OWN_OPTIONS = (
    "method",
    "steps",
    "search",
    "tile",
    "time",
    "donors",
)  # of an `Imputer` that takes part

Fill = Callable[[np.ndarray, np.ndarray], Answer]  # of a sample with gaps, for the rows at an index


@dataclass(frozen=True)
class TrainingSet:
    """A fit sees the rows of `values` at `index`. Of `sample`, it uses the layout and the runs."""

    sample: EvaluationSample
    values: np.ndarray  # (n, d) the sample's, less any cells that are held out
    index: np.ndarray

    @property
    def rows(self) -> np.ndarray:
        return self.values[self.index]

    def data(self, settings: Settings = BY_MEANS) -> DecodedRows:
        return self.sample.decoded(self.values, self.index, settings)

    @cached_property
    def start(self) -> Fit:
        """The statistics and the rounding that a job's training would start from."""
        (group,), layout = self.data().plan(BY_MEANS).groups, self.sample.layout
        found = scan(group, len(self.index)).result()
        found.check(layout)
        return fit_means(layout, found, rounds=True)

    @cached_property
    def means(self) -> np.ndarray:
        """(1, d) how a job would fill an empty row: NaN in the columns that it leaves."""
        empty, model = np.full_like(self.values[:1], np.nan), for_this_machine(self.start, BY_MEANS)
        return self.sample.fill(model, empty, np.arange(1)).values

    def rounded(self, estimates: np.ndarray) -> Answer:
        return Answer(as_written(estimates, self.sample.layout, self.start))


@dataclass(frozen=True)
class SklearnColumns:
    """On one scale, with a column for each level. Those that were never observed are left out."""

    fit: Fit
    standardize: bool = True

    @cached_property
    def _numbers(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The columns of numbers, with their centres and scales."""
        known = self.fit.statistics
        columns = np.setdiff1d(np.flatnonzero(known.count), list(self.fit.levels))
        if not self.standardize:
            return columns, np.zeros(len(columns)), np.ones(len(columns))
        return columns, known.mean[columns], spreads(self.fit.schema)[columns]

    @cached_property
    def _levels(self) -> dict[int, np.ndarray]:
        """Of a large category, the most frequent."""
        return {c: np.array(pairs[:MOST_LEVELS])[:, 0] for c, pairs in self.fit.levels.items()}

    def encode(self, rows: np.ndarray) -> np.ndarray:
        columns, centre, scale = self._numbers
        parts = [(rows[:, columns] - centre) / scale]
        for column, levels in self._levels.items():
            cells = rows[:, [column]]
            parts.append(np.where(np.isnan(cells), np.nan, cells == levels.astype(rows.dtype)))
        return np.hstack(parts)

    def decode(self, features: np.ndarray) -> np.ndarray:
        columns, centre, scale = self._numbers
        rows = np.full((len(features), self.fit.schema.width), np.nan)
        rows[:, columns] = features[:, : (start := len(columns))] * scale + centre
        for column, levels in self._levels.items():
            span = slice(start, start := start + len(levels))
            rows[:, column] = levels[features[:, span].argmax(axis=1)]
        return rows


class Candidate(ABC):
    @property
    def learns(self) -> bool:
        """Whether it could remember a cell that it was fitted to."""
        return True

    @property
    def has_draws(self) -> bool:
        return False

    @abstractmethod
    def fit(self, training: TrainingSet, executor: Executor) -> Fill: ...

    def drawing(self) -> "Candidate":
        """What takes its place where draws are scored."""
        return self

    def on_cube(self, sample: GridSample) -> "Candidate":
        """What takes its place where cells are filled in tiles."""
        if sample.cube.counted.sum() < FEWEST_ROWS:
            raise LeftOut(f"it takes the steps as rows, and needs {FEWEST_ROWS} to learn from")
        return StepsAsRows(self, sample.as_rows())

    def on_series(self, sample: SeriesSample) -> "Candidate":
        """What takes its place where rows are filled along their time."""
        if sample.splits_steps:
            raise LeftOut("it takes all stations as one row. Try it with --time none")
        return self


@dataclass(frozen=True)
class Fixed(Candidate):
    """It needs no fit, or has had it."""

    fill: Fill
    learns = False

    def fit(self, training: TrainingSet, executor: Executor) -> Fill:
        return self.fill

    def on_cube(self, sample: GridSample) -> Candidate:
        return self

    def on_series(self, sample: SeriesSample) -> Candidate:
        return self


# The means stand in wherever a candidate has no answer, and a place's are taken anew for each mask.
CELL_MEANS = Fixed(lambda gappy, index: Answer(np.full_like(gappy[index], np.nan)))


@dataclass(frozen=True)
class OwnFill:
    sample: EvaluationSample
    model: Model

    def __call__(self, gappy: np.ndarray, index: np.ndarray) -> Answer:
        return self.sample.fill(self.model, gappy, index)

    @property
    def can_draw(self) -> bool:
        return self.model.fits[0].can_draw

    def draw(self, gappy: np.ndarray, index: np.ndarray, number: int) -> np.ndarray:
        return self.sample.fill(self.model, gappy, index, number).values


@dataclass(frozen=True)
class OwnMethod(Candidate):
    """One of this package's methods, fitted as `impute` would fit it."""

    settings: Settings
    own: OwnDecoder | None = None
    in_tiles: bool = False
    learns_draws: bool = False

    @property
    def learns(self) -> bool:
        return self.settings.abilities.learns

    @property
    def has_draws(self) -> bool:
        return self.settings.abilities.has_draws

    def fit(self, training: TrainingSet, executor: Executor) -> Fill:
        # --sample-size has been spent on the evaluation's sample. All its rows may be used.
        size = max(2, len(training.index)) * training.sample.layout.sampled_row_bytes
        settings = replace(self.settings, sample_size=None if self.in_tiles else size)
        data = training.data(settings)
        if settings.donors is None and settings.abilities.has_donors and data.lends_in_a_job:
            settings = replace(settings, donors=True)
        data = data.for_draws() if self.learns_draws else data
        return OwnFill(training.sample, data.fit(settings, executor, self.own))

    def drawing(self) -> Candidate:
        return replace(self, learns_draws=self.has_draws)

    def on_cube(self, sample: GridSample) -> Candidate:
        abilities, whole = self.settings.abilities, sample.whole
        if not self.learns:
            return CELL_MEANS
        if abilities.fills_tiles and self.settings.tile != 0:
            return replace(self, settings=with_intervals(self.settings), in_tiles=True)
        width = len(sample.layout.parts) * math.prod(whole.shape) // len(whole.times)
        if width > abilities.max_width:
            raise LeftOut(f"it takes whole steps as rows, of at most {abilities.max_width:,} cells")
        if sample.cube.shape[0] > 1 or sample.layout.width < width:
            raise LeftOut(
                "it takes whole steps as rows, and the sample is in pieces. Try it on its own"
            )
        # It has no interval for the cells in which the means stand in.
        plain = replace(self, settings=replace(self.settings, uncertainty=False))
        return Candidate.on_cube(plain, sample)

    def on_series(self, sample: SeriesSample) -> Candidate:
        own = replace(self, settings=with_intervals(self.settings))
        if follows_time(self.settings):
            return own
        return (
            CELL_MEANS
            if sample.splits_steps and not self.learns
            else Candidate.on_series(own, sample)
        )


class Interpolation(Candidate):
    learns = False

    def fit(self, training: TrainingSet, executor: Executor) -> Fill:
        return lambda gappy, index: training.rounded(training.sample.interpolate(gappy, index))

    def on_cube(self, sample: GridSample) -> Candidate:
        if sample.cube.shape[1] == 1:
            raise LeftOut("it interpolates in time, and there is one step")
        return Fixed(sample.along_time)

    def on_series(self, sample: SeriesSample) -> Candidate:
        return OwnMethod(Settings(method=LINEAR))


@dataclass(frozen=True)
class SklearnImputer(Candidate):
    """A scikit-learn imputer. A copy is fitted, so whatever it has learned is forgotten."""

    name: str
    imputer: Any

    def fit(self, training: TrainingSet, executor: Executor) -> Fill:
        columns = SklearnColumns(training.start, standardize=not self._knows_units())
        imputer = clone(self.imputer)
        imputer.fit(columns.encode(training.rows))

        def fill(gappy: np.ndarray, index: np.ndarray) -> Answer:
            given = columns.encode(gappy[index])
            # An indicator's columns come after the data's.
            filled = np.asarray(imputer.transform(given.copy()), float)[:, : given.shape[1]]
            if filled.shape != given.shape or not np.allclose(
                filled, np.where(np.isnan(given), filled, given), rtol=1e-4, atol=1e-4
            ):
                raise InputError(
                    f"{self.name} must fill every gap, and return the other cells as they are. "
                    "Pass the imputer alone: the columns that it gets are scaled already."
                )
            return training.rounded(columns.decode(filled))

        return fill

    def on_cube(self, sample: GridSample) -> Candidate:
        options, width = self.imputer.get_params(), sample.layout.width
        if any(name.endswith("n_nearest_features") for name in options):  # IterativeImputer's
            raise LeftOut(f"it would fit a regression for each of a step's {width:,} cells")
        return super().on_cube(sample)

    def _knows_units(self) -> bool:
        """Whether it was told a value, which would mean something else among z-scores."""
        told = {name.rpartition("__")[2]: x for name, x in self.imputer.get_params().items()}
        limits = (np.asarray(told.get(end), float) for end in ("min_value", "max_value"))
        return told.get("strategy") == "constant" or any(np.isfinite(x).any() for x in limits)


@dataclass(frozen=True)
class StepsAsRows(Candidate):
    """A method for rows, on a cube. Each sub-cube is a table, whose columns are places."""

    candidate: Candidate
    sample: EvaluationSample

    def fit(self, training: TrainingSet, executor: Executor) -> Fill:
        runs, values, fills = self.sample.runs, training.values, {}
        has_cells = ~np.isnan(values).all(axis=1)
        for number in np.unique(runs[has_cells]):
            index = np.flatnonzero(has_cells & (runs == number))
            fills[number] = self.candidate.fit(TrainingSet(self.sample, values, index), executor)

        def fill(gappy: np.ndarray, index: np.ndarray) -> Answer:
            filled = np.full_like(gappy[index], np.nan)
            for number, own in fills.items():
                if (is_here := runs[index] == number).any():
                    filled[is_here] = own(gappy, index[is_here]).values
            return Answer(filled)

        return fill if runs.any() else fills[0]


def choose(methods: Any, settings: Settings) -> dict[str, Candidate]:
    """Candidates by name, from names and imputers, or a mapping of names to either."""
    if isinstance(methods, Mapping):
        named = {str(name): method for name, method in methods.items()}
    else:
        named = {}
        is_one = isinstance(methods, str) or hasattr(methods, "fit")
        for method in methods if isinstance(methods, Iterable) and not is_one else [methods]:
            name = method if isinstance(method, str) else type(method).__name__
            if name in named and not isinstance(method, str):
                raise InputError(f"Two methods are called {name}. Name them in a dictionary.")
            named[name] = method
    for baseline in (LINEAR, BASELINE):
        if named.setdefault(baseline, baseline) != baseline:
            raise InputError(f"{baseline} is the name of a baseline. Give your method another.")
    return {name: _candidate(name, method, settings) for name, method in named.items()}


def _candidate(name: str, method: Any, settings: Settings) -> Candidate:
    # Our `Imputer`. Taken for any other, it would not know images or categories.
    if hasattr(method, "fitted_model") and not isinstance(method, type):
        own = Settings.of({name: getattr(method, name) for name in OWN_OPTIONS})
        if not own.abilities.fills_rows:
            return Interpolation()
        settings = replace(settings, time=own.time) if own.time == (NONE,) else settings
        settings = replace(_with_method(settings, own.method), steps=own.steps, search=own.search)
        settings = settings if own.tile is None else replace(settings, tile=own.tile)
        settings = settings if own.donors is None else replace(settings, donors=own.donors)
        decoder = None if method.decoder is None else OwnDecoder(method.decoder, method.embedding)
        return OwnMethod(settings, decoder)
    if all(hasattr(method, need) for need in ("fit", "transform", "get_params")):
        if isinstance(method, type):
            raise InputError(f"Pass an imputer, not its class: {method.__name__}().")
        return SklearnImputer(name, method)
    if not isinstance(method, str) or method not in METHODS:
        raise InputError(
            f"--method takes {listing(METHODS)} or, in Python, a scikit-learn imputer; "
            f"not {method!r}."
        )
    return Interpolation() if method == LINEAR else OwnMethod(_with_method(settings, method))


def _with_method(settings: Settings, method: str) -> Settings:
    uncertainty = settings.uncertainty and METHODS[method].has_std
    tile = settings.tile if METHODS[method].fills_tiles else None
    donors = settings.donors if METHODS[method].has_donors else None
    return replace(settings, method=method, uncertainty=uncertainty, tile=tile, donors=donors)


def with_intervals(settings: Settings) -> Settings:
    """Series and grids get them unasked, since a plot of a filled gap misleads without."""
    return replace(settings, uncertainty=settings.abilities.has_std)


class _BesideLinear(Settings):
    """`linear` always takes part, so a time is looked for whichever method opens the data."""

    @property
    def abilities(self) -> Method:
        joint = copy(super().abilities)
        vars(joint).update(fills_series=True, takes_covariates=joint.learns)
        return joint


def most_demanding(candidates: dict[str, Candidate], settings: Settings) -> Settings:
    """The settings by which to open the data: a method that trains has limits that others lack."""
    ours = [one.settings for one in candidates.values() if isinstance(one, OwnMethod)]
    if settings.uncertainty and not any(own.uncertainty for own in ours):
        raise InputError(
            "Only guided gives a standard deviation. Add it, or leave out --uncertainty."
        )
    if settings.donors and not any(own.donors for own in ours):
        raise InputError("Only guided has donors. Add it, or leave out --donors.")

    def demand(own: Settings) -> tuple[int, bool, bool, bool]:
        """Where any method would learn from tiles, all are judged on the cube."""
        return own.abilities.max_width, not own.abilities.fills_tiles, own.tile == 0, not own.tile

    own = min(ours, key=demand)
    tile = own.tile if own.abilities.fills_tiles else own.tile or settings.tile
    return _BesideLinear(**asdict(replace(own, tile=tile, time=settings.time)))
