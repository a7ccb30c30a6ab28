"""The methods that are compared: this package's, interpolation, and scikit-learn's imputers."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from sklearn.base import clone

from filler_dist.api.imputer import Imputer
from filler_dist.encoding.columns import Columns
from filler_dist.encoding.numeric import NumericEncoding
from filler_dist.errors import InputError, listing
from filler_dist.evaluation.features import Features
from filler_dist.evaluation.interpolation import interpolate
from filler_dist.evaluation.sample import EvaluationSample
from filler_dist.layouts.base import Layout, Part
from filler_dist.layouts.scan import ColumnStats
from filler_dist.layouts.screening import Screening
from filler_dist.methods import METHODS
from filler_dist.methods.base import Predictor, Progress, Sample, StdPredictor
from filler_dist.methods.nn.devices import resolve_device
from filler_dist.model import training
from filler_dist.model.fit import Fit
from filler_dist.model.training import OwnDecoder
from filler_dist.settings import Settings
from filler_dist.source import Variable
from filler_dist.stats.sampling import Quota

MEAN, LINEAR = "mean", "linear"
OWN_OPTIONS = "method", "steps", "search", "tile"  # of an `Imputer` that takes part

# Runs a fit where it belongs: on a worker, or in this process.
Trainer = Callable[[Callable[[Sample, Progress], Fit], Sample], Fit]


class TrainingSet(NamedTuple):
    """All that a fit gets to see."""

    rows: np.ndarray
    survey: ColumnStats
    means: Fit

    @classmethod
    def of(
        cls, layout: Layout, rows: np.ndarray, positions: np.ndarray, seed: int
    ) -> "TrainingSet":
        # The rows are decoded already, so they are surveyed as one plain array.
        variable = Variable("rows", ("row", "column"), rows.shape, rows.dtype)
        columns, span = (
            Columns("rows", ("column",), rows.shape[1:], (None,)),
            slice(0, layout.width),
        )
        part = Part(variable, columns, NumericEncoding.of(variable), ("row",), span)
        plain = Layout((part,), layout.used, layout.categorical, layout.is_table)
        plain = replace(plain, directions=layout.directions)
        survey = ColumnStats.of(plain, {"rows": rows}, positions, Quota(len(rows), seed))
        # Markers are screened for in the whole sample, which has more to tell them by.
        replace(survey, screen=Screening.of(layout, rows[:0])).check(layout)
        return cls(rows, survey, training.fit_means(layout, survey, rounds=True))


class Fill(Protocol):
    def __call__(self, gappy: np.ndarray, index: np.ndarray) -> np.ndarray:
        """Estimates that broadcast to the rows at `index` of the sample, `gappy`."""


class Candidate(Protocol):
    def fit(self, lesson: TrainingSet, excerpt: EvaluationSample, trainer: Trainer) -> Fill:
        """Learn from `lesson` alone. `excerpt` is for its layout and its runs."""


@dataclass(frozen=True)
class Fitted:
    """A finished fit, which learns nothing more."""

    learned: Fit
    settings: Settings
    decoder: Any = None

    def fit(self, lesson: TrainingSet, excerpt: EvaluationSample, trainer: Trainer) -> Fill:
        return self

    @cached_property
    def _predictor(self) -> Predictor:
        device = resolve_device(on_this_machine(self.settings).device)
        return self.learned.load(device, self.settings.search, self.decoder)

    def __call__(self, gappy: np.ndarray, index: np.ndarray) -> np.ndarray:
        fit = self.learned
        if fit.method == MEAN:
            return fit.mean_fills
        return fit.estimate(self._predictor, gappy[index], np.ones(len(index), bool))

    def std(self, gappy: np.ndarray, index: np.ndarray) -> np.ndarray:
        """The fills' standard deviations, as --uncertainty writes them."""
        fit, wanted = self.learned, np.ones(len(index), bool)
        if fit.method == MEAN:
            return np.repeat(fit.mean_std, len(index), axis=0)
        assert isinstance(self._predictor, StdPredictor)
        return fit.estimate_with_std(self._predictor, gappy[index], wanted).std


@dataclass(frozen=True)
class OwnMethod:
    """One of this package's methods, fitted as `impute` would fit it."""

    settings: Settings
    own: OwnDecoder | None = None

    def fit(self, lesson: TrainingSet, excerpt: EvaluationSample, trainer: Trainer) -> Fill:
        settings = self.settings
        fit = (
            training.fit_means(excerpt.layout, lesson.survey)
            if settings.method == MEAN
            else lesson.means
        )
        if settings.method != MEAN and training.can_learn(lesson.survey):
            whole, most = lesson.survey.pool.sample(), METHODS[settings.method].training_rows
            sample = Quota(most, settings.seed).draw(whole.rows, whole.positions).sample()
            fit = trainer(partial(_train, fit, settings, self.own), sample)
        return Fitted(fit, settings, self.own and self.own.decoder)


class Interpolation:
    def fit(self, lesson: TrainingSet, excerpt: EvaluationSample, trainer: Trainer) -> Fill:
        def fill(gappy: np.ndarray, index: np.ndarray) -> np.ndarray:
            line = along_rows(excerpt, gappy, index)
            return np.where(np.isnan(line), lesson.means.means, line)

        return fill


@dataclass(frozen=True)
class SklearnImputer:
    """A scikit-learn imputer. A copy is fitted, so whatever it has learned is forgotten."""

    name: str
    imputer: Any

    def fit(self, lesson: TrainingSet, excerpt: EvaluationSample, trainer: Trainer) -> Fill:
        features = Features(lesson.means, standardize=not self._knows_units())
        imputer = clone(self.imputer)
        imputer.fit(features.encode(lesson.rows))

        def fill(gappy: np.ndarray, index: np.ndarray) -> np.ndarray:
            given = features.encode(gappy[index])
            # An indicator's columns come after the data's.
            filled = np.asarray(imputer.transform(given.copy()), float)[:, : given.shape[1]]
            if filled.shape != given.shape or not np.allclose(
                filled, np.where(np.isnan(given), filled, given), rtol=1e-4, atol=1e-4
            ):
                raise InputError(
                    f"{self.name} must fill every gap, and return the other cells as they are. "
                    "Pass the imputer alone: the columns that it gets are scaled already."
                )
            return features.decode(filled)

        return fill

    def _knows_units(self) -> bool:
        """Whether it was told a value, which would mean something else among z-scores."""
        told = {name.rpartition("__")[2]: x for name, x in self.imputer.get_params().items()}
        limits = (np.asarray(told.get(end), float) for end in ("min_value", "max_value"))
        return told.get("strategy") == "constant" or any(np.isfinite(x).any() for x in limits)


def along_rows(
    excerpt: EvaluationSample, gappy: np.ndarray, index: np.ndarray, times: np.ndarray | None = None
) -> np.ndarray:
    categorical = excerpt.schema.angles.expand_mask(excerpt.layout.categorical)
    return excerpt.on_circle(
        lambda rows: interpolate(rows, excerpt.runs, index, categorical, times), gappy
    )


def with_baselines(name: str, contender: Candidate) -> dict[str, Candidate]:
    """A job's method, and those that always take part."""
    named = {name: contender, LINEAR: Interpolation()}
    return named if name == MEAN else named | {MEAN: OwnMethod(Settings(method=MEAN))}


def on_this_machine(settings: Settings) -> Settings:
    """Fills are made in this process, which need not have the workers' GPU."""
    return replace(settings, device="cpu" if settings.device == "cpu" else "auto")


def choose(methods: Any, settings: Settings) -> dict[str, Candidate]:
    """Contenders by name, from names and imputers, or a mapping of names to either."""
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
    for baseline in (LINEAR, MEAN):
        if named.setdefault(baseline, baseline) != baseline:
            raise InputError(f"{baseline} is the name of a baseline. Give your method another.")
    return {name: _contender(name, method, settings) for name, method in named.items()}


def _contender(name: str, method: Any, settings: Settings) -> Candidate:
    if isinstance(method, Imputer):  # as an outsider, it would not know images or categories
        own = Settings.of({name: getattr(method, name) for name in OWN_OPTIONS})
        settings = replace(_with_method(settings, own.method), steps=own.steps, search=own.search)
        settings = settings if own.tile is None else replace(settings, tile=own.tile)
        decoder = None if method.decoder is None else OwnDecoder(method.decoder, method.embedding)
        return OwnMethod(settings, decoder)
    if all(hasattr(method, need) for need in ("fit", "transform", "get_params")):
        if isinstance(method, type):
            raise InputError(f"Pass an imputer, not its class: {method.__name__}().")
        return SklearnImputer(name, method)
    if not isinstance(method, str) or method not in (*METHODS, LINEAR):
        raise InputError(
            f"--method takes {listing([*METHODS, LINEAR])} or, in Python, a scikit-learn imputer; "
            f"not {method!r}."
        )
    return Interpolation() if method == LINEAR else OwnMethod(_with_method(settings, method))


def _with_method(settings: Settings, method: str) -> Settings:
    uncertainty = settings.uncertainty and method == "guided"
    tile = None if method == "filler" else settings.tile
    return replace(settings, method=method, uncertainty=uncertainty, tile=tile)


def _train(
    fit: Fit, settings: Settings, own: OwnDecoder | None, sample: Sample, progress: Progress
) -> Fit:
    return training.train(fit, sample, settings, progress, own)
