"""The methods that are compared: this package's, interpolation, and scikit-learn's imputers."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from sklearn.base import clone

from filler_dist.blocks.executor import Executor
from filler_dist.errors import InputError, listing
from filler_dist.evaluation.decoded import Answer, Decoded, as_written, for_this_machine
from filler_dist.evaluation.features import Features
from filler_dist.evaluation.interpolation import interpolate
from filler_dist.evaluation.results import BASELINE
from filler_dist.evaluation.sample import EvaluationSample
from filler_dist.layouts.base import Layout
from filler_dist.methods import METHODS
from filler_dist.methods.base import OwnDecoder
from filler_dist.model.fit import Fit
from filler_dist.model.model import Model
from filler_dist.pipeline.fit import fit_means, fit_model, scan
from filler_dist.settings import Settings

LINEAR = "linear"
OWN_OPTIONS = "method", "steps", "search", "tile"  # of an `Imputer` that takes part


class TrainingSet(NamedTuple):
    """All that a fit gets to see."""

    rows: np.ndarray
    data: Decoded
    means: Fit

    @classmethod
    def of(cls, layout: Layout, rows: np.ndarray, positions: np.ndarray) -> Self:
        data = Decoded.of_rows(layout, rows, positions)
        (group,) = data.plan(Settings()).groups
        (found := scan(group, len(rows)).result()).check(layout)
        return cls(rows, data, fit_means(layout, found, rounds=True))


Fill = Callable[[np.ndarray, np.ndarray], Answer]  # of a sample with gaps, for the rows at an index


class Candidate(Protocol):
    def fit(self, training_set: TrainingSet, sample: EvaluationSample, run: Executor) -> Fill:
        """Learn from `training_set` alone. `sample` is for its layout and its runs."""


@dataclass(frozen=True)
class OwnFill:
    sample: EvaluationSample
    model: Model

    def __call__(self, gappy: np.ndarray, index: np.ndarray) -> Answer:
        rows = Decoded.of_rows(self.sample.layout, gappy[index], self.sample.positions[index])
        return rows.fill(self.model)


@dataclass(frozen=True)
class OwnModel:
    """A finished model, which learns nothing more."""

    model: Model

    def fit(self, training_set: TrainingSet, sample: EvaluationSample, run: Executor) -> Fill:
        return OwnFill(sample, self.model)


@dataclass(frozen=True)
class OwnMethod:
    """One of this package's methods, fitted as `impute` would fit it."""

    settings: Settings
    own: OwnDecoder | None = None

    def fit(self, training_set: TrainingSet, sample: EvaluationSample, run: Executor) -> Fill:
        size = max(2, len(training_set.rows)) * training_set.data.layout.sampled_row_bytes
        return OwnFill(sample, self.model(training_set.data, run, size))

    def model(self, data: Decoded, run: Executor | None, sample_size: int | None = None) -> Model:
        """--sample-size has been spent on the evaluation's sample."""
        settings = replace(self.settings, sample_size=sample_size)
        model = fit_model(data.plan(settings, run), own=self.own)
        return for_this_machine(model.fits[0], settings, model.decoder)


class Interpolation:
    def fit(self, training_set: TrainingSet, sample: EvaluationSample, run: Executor) -> Fill:
        def fill(gappy: np.ndarray, index: np.ndarray) -> Answer:
            line = along_rows(sample, gappy, index)
            return Answer(as_written(line, sample.layout, training_set.means))

        return fill


@dataclass(frozen=True)
class SklearnImputer:
    """A scikit-learn imputer. A copy is fitted, so whatever it has learned is forgotten."""

    name: str
    imputer: Any

    def fit(self, training_set: TrainingSet, sample: EvaluationSample, run: Executor) -> Fill:
        features = Features(training_set.means, standardize=not self._knows_units())
        imputer = clone(self.imputer)
        imputer.fit(features.encode(training_set.rows))

        def fill(gappy: np.ndarray, index: np.ndarray) -> Answer:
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
            return Answer(as_written(features.decode(filled), sample.layout, training_set.means))

        return fill

    def _knows_units(self) -> bool:
        """Whether it was told a value, which would mean something else among z-scores."""
        told = {name.rpartition("__")[2]: x for name, x in self.imputer.get_params().items()}
        limits = (np.asarray(told.get(end), float) for end in ("min_value", "max_value"))
        return told.get("strategy") == "constant" or any(np.isfinite(x).any() for x in limits)


def along_rows(
    sample: EvaluationSample, gappy: np.ndarray, index: np.ndarray, times: np.ndarray | None = None
) -> np.ndarray:
    categorical = sample.schema.angles.expand_mask(sample.layout.categorical)
    return sample.on_circle(
        lambda rows: interpolate(rows, sample.runs, index, categorical, times), gappy
    )


def with_baselines(name: str, candidate: Candidate) -> dict[str, Candidate]:
    """A job's method, and those that always take part."""
    named = {name: candidate, LINEAR: Interpolation()}
    named.setdefault(BASELINE, OwnMethod(Settings(method=BASELINE)))
    return named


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
    if hasattr(
        method, "fitted_model"
    ):  # our `Imputer`; as any other, it would not know images or categories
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
    uncertainty = settings.uncertainty and METHODS[method].has_std
    tile = settings.tile if METHODS[method].fills_tiles else None
    return replace(settings, method=method, uncertainty=uncertainty, tile=tile)


def most_demanding(candidates: dict[str, Candidate], settings: Settings) -> Settings:
    """The settings by which to open the data: a method that trains has limits that others lack."""
    ours = [one.settings for one in candidates.values() if isinstance(one, OwnMethod)]
    if settings.uncertainty and not any(own.uncertainty for own in ours):
        raise InputError(
            "Only guided gives a standard deviation. Add it, or leave out --uncertainty."
        )

    def demand(own: Settings) -> tuple[int, bool, bool, bool]:
        """Where any method would learn from tiles, all are judged on the cube."""
        return own.abilities.max_width, not own.abilities.fills_tiles, own.tile == 0, not own.tile

    own = min(ours, key=demand)
    return own if own.abilities.fills_tiles else replace(own, tile=own.tile or settings.tile)
