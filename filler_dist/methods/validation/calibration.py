"""Scaling a method's standard deviations until fill ± 1.645 std covers 90% of a holdout."""

import math
from typing import NamedTuple

import numpy as np

from filler_dist.methods.base import Holdout, Schema, StdPredictor
from filler_dist.methods.validation.holdout import is_table
from filler_dist.methods.validation.scoring import spreads

COVERAGE = 0.9
Z = 1.645  # the half-width, in standard deviations, of a Gaussian's central 90%
FOLDS = 5
ALL_BUT_EXACT = 0.01  # a half-width, as a share of its column's standard deviation
FEWEST_CELLS = 20  # to measure a coverage on
# Where nine fills in ten are exact, any width covers enough, but the tenth still needs one.
SMALLEST_FACTOR = 0.5


class Calibration(NamedTuple):
    factors: np.ndarray  # for each column, or each group of them
    coverage: float | None  # of the holdout, each cell under factors that were set without its fold


def calibrate(
    predictor: StdPredictor, rows: np.ndarray, holdout: Holdout, schema: Schema
) -> Calibration:
    """`rows` and `holdout` are what `hold_out` returned."""
    cells = ~np.isnan(holdout.truth)
    cells[:, list(schema.levels)] = False
    if not cells.any():
        return Calibration(np.ones(schema.width), None)
    estimates, std = predictor.with_std(rows[holdout.index])
    _, column = np.nonzero(cells)
    errors, widths = schema.errors(schema.as_fills(estimates), holdout.truth)[cells], Z * std[cells]

    # A blank background is filled exactly. If it counted, the rest would get too little.
    counted = widths > ALL_BUT_EXACT * spreads(schema)[column]
    sizes = [1] * schema.width if is_table(schema) else [part.size for part in schema.fields]
    groups = np.repeat(np.arange(len(sizes)), sizes)
    by_row, group = cells.sum(axis=1), groups[column]
    factors, coverage = cross_calibrate(errors, widths, counted, by_row, group, len(sizes))
    return Calibration(factors[groups], coverage)


def cross_calibrate(
    errors: np.ndarray,
    widths: np.ndarray,
    counted: np.ndarray,
    lengths: np.ndarray,
    group: np.ndarray,
    groups: int,
) -> Calibration:
    """Each group's factor for the widths, from the `counted` cells, and the coverage by folds.

    The cells come in runs of these `lengths`, one for each row or tile. A run stays in one fold.
    """

    def factors(chosen: np.ndarray) -> np.ndarray:
        return _group_factors(errors[chosen] / widths[chosen], group[chosen], groups)

    covered, folds = 0, np.repeat(np.arange(len(lengths)) % FOLDS, lengths)
    for fold in range(FOLDS):
        own = folds == fold
        covered += np.sum((errors <= widths * factors(counted & ~own)[group])[own])
    is_enough = len(errors) >= FEWEST_CELLS and len(lengths) >= FOLDS
    return Calibration(factors(counted), float(covered / len(errors)) if is_enough else None)


def _group_factors(ratios: np.ndarray, group: np.ndarray, count: int) -> np.ndarray:
    """One factor for all, from which a group departs only as far as its own cells insist."""
    if not len(ratios):
        return np.ones(count)
    # This rank covers a new cell with probability COVERAGE, whatever the errors' distribution.
    rank = math.ceil(COVERAGE * (len(ratios) + 1))
    overall = np.sort(ratios)[rank - 1] if rank <= len(ratios) else max(1.0, ratios.max())
    factors = np.empty(count)
    for number in range(count):
        own = np.sort(ratios[group == number])
        middle = COVERAGE * (len(own) + 1)
        doubt = math.sqrt(COVERAGE * (1 - COVERAGE) * (len(own) + 1))
        ranked = np.concatenate([[0.0], own, [np.inf]])
        ends = ranked.take([math.floor(middle - doubt), math.ceil(middle + doubt)], mode="clip")
        factors[number] = np.clip(overall, *ends)
    return np.maximum(factors, SMALLEST_FACTOR)
