"""Large categories in series: a row's level explains a part of it, and time the rest."""

import numpy as np

from filler_dist.methods.base import Schema
from filler_dist.methods.levels.effects import LevelEffects, large_categories
from filler_dist.methods.series.readings import Readings, changes

NEARBY = 8  # cells on either side


def without_level_effects(
    sample: Readings, schema: Schema, seed: int
) -> tuple[LevelEffects | None, np.ndarray]:
    """The effects, and the sample's rows of codes without them.

    A category that seldom changes has none: the neighbours in time tell as much.
    """
    if not (large := large_categories(schema)):
        return None, sample.values
    # Nor may the folds follow the order in which the rows came.
    order = np.lexsort((*sample.values.T, sample.times, sample.series, sample.cohorts))
    rows, series = (
        sample.values[order],
        changes(sample.cohorts[order], sample.series[order]).cumsum(),
    )
    steady = [column for column in large if not _changes_often(rows[:, column], series)]
    if len(steady) == len(large):
        return None, sample.values
    rows[:, [*steady, *schema.angles.turns]] = np.nan
    trends = np.zeros_like(rows)
    for column in (column for column in range(schema.width) if column not in schema.levels):
        trends[:, column] = _trend(rows[:, column], series)
    effects, covariates = LevelEffects.fit(rows, schema, seed, trends)
    return effects, effects.shift(sample.values, covariates[order.argsort()])


def _trend(cells: np.ndarray, series: np.ndarray) -> np.ndarray:
    """The mean of the nearby cells of each one's series, less that of all."""
    trend, index = np.zeros(len(cells)), np.flatnonzero(~np.isnan(cells))
    if len(index):
        own, series = cells[index] - cells[index].mean(dtype=np.float64), series[index]
        places, sums = np.arange(len(own)), np.append(0, own.cumsum())
        starts = np.maximum(places - NEARBY, series.searchsorted(series))
        stops = np.minimum(places + NEARBY + 1, series.searchsorted(series, "right"))
        trend[index] = (sums[stops] - sums[starts] - own) / (stops - starts - 1).clip(min=1)
    return trend


def _changes_often(codes: np.ndarray, series: np.ndarray) -> bool:
    codes, series = codes[~np.isnan(codes)], series[~np.isnan(codes)]
    steps = np.diff(codes)[np.diff(series) == 0]
    return bool(np.count_nonzero(steps) > len(steps) / 2)
