"""A second opinion from the method's model of rows, for columns that time says little about."""

from dataclasses import dataclass

import numpy as np

from filler_dist.methods.base import Estimates, Method, Schema, StdPredictor, Training, Weights
from filler_dist.methods.series.neighbours import Neighbours
from filler_dist.methods.series.readings import Readings
from filler_dist.methods.series.verdict import timeless_share
from filler_dist.methods.validation.holdout import hold_out, is_table
from filler_dist.stats.sampling import Sample

PREFIX = "rows."  # among a fit's weights, and in its config
WORTH_A_FIT = 1 / 3  # the share of the gaps that lie in such columns
FEWEST_ROWS = 100


def train(method: Method, points: Readings, schema: Schema, training: Training) -> Weights:
    """Empty, where it would not be worth its time."""
    rows = points.values[~np.isnan(points.values).all(axis=1)]
    if len(rows) < FEWEST_ROWS or schema.width < 2 or not is_table(schema):
        return Weights()
    categorical = np.isin(np.arange(schema.width), list(schema.levels))
    if timeless_share(points, categorical) < WORTH_A_FIT:
        return Weights()
    sample = Sample(rows, np.arange(len(rows)))
    found = method.train(*hold_out(sample, schema, training.seed), schema, training)
    return Weights({PREFIX: found.config}, {PREFIX + k: x for k, x in found.tensors.items()})


def weights_of(weights: Weights) -> Weights | None:
    own = {k.removeprefix(PREFIX): x for k, x in weights.tensors.items() if k.startswith(PREFIX)}
    return Weights(weights.config[PREFIX], own) if own else None


@dataclass(frozen=True)
class RowOpinion:
    predictor: StdPredictor

    def __call__(self, points: Readings, gaps: Neighbours, with_std: bool) -> Estimates:
        """NaN in a row with nothing observed."""
        asked, places = np.unique(gaps.rows, return_inverse=True)
        rows = points.values[asked]
        found = self.predictor.with_std(rows) if with_std else (self.predictor(rows),) * 2
        is_empty = np.isnan(rows).all(axis=1)[places]
        return Estimates(*(np.where(is_empty, np.nan, x[places, gaps.columns]) for x in found))


def blend(ours: Estimates, theirs: Estimates, shares: np.ndarray) -> Estimates:
    """Each gap moves by its share of the way. The whole way gives the very value."""
    stays = np.isnan(theirs.values) | (shares == 0)
    mixed = ((1 - shares) * a + shares * b for a, b in zip(ours, theirs, strict=True))
    return Estimates(*(np.where(stays, a, b) for a, b in zip(ours, mixed, strict=True)))


def choose_shares(
    ours: np.ndarray, theirs: np.ndarray, columns: np.ndarray, categorical: np.ndarray
) -> np.ndarray:
    """(d,) by least squares on held-out cells' signed errors. A category takes the better."""
    theirs, width = np.where(np.isnan(theirs), ours, theirs), len(categorical)
    is_level = categorical[columns]
    ours, theirs = (np.where(is_level, np.abs(x) > 0.5, x) for x in (ours, theirs))
    gain, change = (np.bincount(columns, x * (ours - theirs), width) for x in (ours, ours - theirs))
    shares = (gain / np.where(change > 0, change, 1)).clip(0, 1)
    return np.where(categorical, shares.round(), shares)
