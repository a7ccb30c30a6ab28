"""A fit's draws: its columns, covariates and label as a sampler's rows, and back again."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from filler_dist.methods import draws
from filler_dist.methods.base import Training, Weights
from filler_dist.methods.levels.effects import MANY_LEVELS, large_categories
from filler_dist.methods.levels.search import draw_levels
from filler_dist.model.fit import DRAWS, Fit
from filler_dist.model.stored import under
from filler_dist.stats import noise

FEW_CLASSES = 12  # a label of numbers with no more values is a category
TIE = 1e-3


class Informants(NamedTuple):
    """What is known of some rows beside their own columns."""

    covariates: np.ndarray | None  # as `CovariateReader.read` gives those that the fit uses
    label: np.ndarray  # (n, k) with no columns where there is none
    label_is_text: bool  # and so its cells are hashes


class FittedLabel(NamedTuple):
    is_text: bool
    classes: list[list[float]]  # of each of its columns, ascending. None for a number.

    @classmethod
    def of(cls, cells: np.ndarray, is_text: bool) -> Self:
        classes = []
        for column in cells.T:
            values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
            frequent = values[np.argsort(-counts, kind="stable")[: MANY_LEVELS - 1]]
            is_category = is_text or len(values) <= min(FEW_CLASSES, len(column) / 4)
            classes.append(np.sort(frequent).tolist() if is_category else [])
        return cls(is_text, classes)

    def coded(self, known: Informants) -> np.ndarray:
        """Gaps, unless it is a label like the fit's. Other classes share a last code."""
        cells = known.label.astype(np.float64)
        if (known.label_is_text, cells.shape[1]) != (self.is_text, len(self.classes)):
            return np.full((len(cells), len(self.classes)), np.nan)
        for own, classes in zip(cells.T, self.classes, strict=True):
            if classes:
                other = len(classes) if len(classes) == MANY_LEVELS - 1 else np.nan
                others = np.where(np.isnan(own), np.nan, other)
                own[:] = np.where(np.isin(own, classes), np.searchsorted(classes, own), others)
        return cells

    def levels(self, start: int) -> dict[int, int]:
        counts = (len(own) + (len(own) == MANY_LEVELS - 1) for own in self.classes)
        return {column: count for column, count in enumerate(counts, start) if count}


def train_draws(fit: Fit, values: np.ndarray, known: Informants, training: Training) -> Fit:
    """The fit, with a sampler among its weights."""
    rows, schema = _expanded(fit, values, known), fit.circular_schema
    large = large_categories(schema)
    if fit.effects:
        rng = np.random.default_rng([training.seed, 6])
        rows = np.hstack([rows, fit.effects.cross_fitted(rows, large, rng)])
    rows[:, [*large]] = np.nan
    label = FittedLabel.of(known.label, known.label_is_text)
    flags = [column for start, stop, _ in fit.one_hot for column in range(start, stop)]
    flags += [column for column, own in fit.support.values.items() if own == [0, 1]]
    levels = {column: 2 for column in flags if column not in fit.angles.turns}
    levels |= {column: count for column, count in schema.levels.items() if column not in large}
    levels |= label.levels(rows.shape[1])
    found = draws.train(np.hstack([rows, label.coded(known)]), levels, training)

    config = fit.weights.config | {DRAWS: found.config | {"label": label._asdict()}}
    tensors = {f"{DRAWS}.{name}": tensor for name, tensor in found.tensors.items()}
    return replace(fit, weights=Weights(config, fit.weights.tensors | tensors))


@dataclass(frozen=True)
class RowDraws:
    fit: Fit

    def __call__(
        self, values: np.ndarray, known: Informants, positions: np.ndarray, key: np.ndarray
    ) -> np.ndarray:
        """A copy of the rows at these `positions` of the data, completed by the draw of `key`."""
        fit, schema = self.fit, self.fit.circular_schema
        # By their positions alone, the rows of two files would share their noise.
        keys = noise.keys(key, positions, _digests(values))
        rows = _expanded(fit, values, known)
        if fit.effects:
            rows = draw_levels(rows, fit.effects, schema, noise.keys(keys, 0))
            rows = np.hstack([rows, fit.effects.covariates(rows)])
        label = FittedLabel(**fit.weights.config[DRAWS]["label"]).coded(known)
        drawn = self._sampler(np.hstack([rows, label]), noise.keys(keys, 1), key)
        drawn = fit.angles.collapse(drawn[:, : schema.width], fit.wide_schema.bounds)
        drawn = fit.support.nearest(fit.from_codes(drawn[:, : values.shape[1]]))
        for start, stop, _ in fit.one_hot:  # where it has no one or several, chance decides
            drawn[:, start:stop] += TIE * noise.uniform(keys[:, None], np.arange(start, stop))
        drawn = np.where(np.isnan(drawn), fit.mean_fills, drawn)
        return np.where(np.isnan(values), drawn, values).astype(values.dtype)

    @cached_property
    def _sampler(self) -> draws.RowSampler:
        weights = self.fit.weights
        return draws.load(Weights(weights.config[DRAWS], under(f"{DRAWS}.", weights.tensors)))


def _expanded(fit: Fit, values: np.ndarray, known: Informants) -> np.ndarray:
    return fit.expand(fit.widened(fit.to_codes(values), known.covariates)).astype(np.float64)


def _digests(values: np.ndarray) -> np.ndarray:
    """Of float32, so that the last digit of a parsed number changes nothing."""
    with np.errstate(over="ignore"):
        bits = (np.nan_to_num(values).astype(np.float32) + 0).view(np.uint32)
    return np.asarray(noise.keys(np.arange(values.shape[1]), bits).sum(axis=1))
