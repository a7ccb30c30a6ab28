"""Scaling a method's standard deviations until fill ± 1.645 std covers 90% of held-back cells."""

import math
from typing import NamedTuple

import numpy as np

from filler_dist.methods.base import Holdout, Schema, StdPredictor
from filler_dist.methods.validation.holdout import is_table
from filler_dist.methods.validation.scoring import spreads

LEVEL = 0.9
Z = 1.645  # the half-width, in standard deviations, of a Gaussian's central 90%
FOLDS = 5
ALL_BUT_EXACT = 0.01  # a half-width, as a share of its column's standard deviation
FEWEST_CELLS = 20  # to measure a coverage on
# Where nine fills in ten are exact, any width covers enough, but the tenth still needs one.
SMALLEST_FACTOR = 0.5


class Calibration(NamedTuple):
    factors: np.ndarray  # (d,)
    coverage: float | None  # on held-back cells, each under factors that were set without its row


def calibrate(
    predictor: StdPredictor, rows: np.ndarray, holdout: Holdout, schema: Schema
) -> Calibration:
    """`rows` and `held` are what `hold_out` returned."""
    cells = ~np.isnan(holdout.truth)
    cells[:, list(schema.levels)] = False
    if not cells.any():
        return Calibration(np.ones(schema.width), None)
    estimates, std = predictor.with_std(rows[holdout.index])
    row, column = np.nonzero(cells)
    misses, widths = schema.misses(schema.as_fills(estimates), holdout.truth)[cells], Z * std[cells]

    # A blank background is filled exactly. If it counted, the rest would get too little.
    counted = widths > ALL_BUT_EXACT * spreads(schema)[column]
    sizes = [1] * schema.width if is_table(schema) else [part.size for part in schema.fields]
    groups = np.repeat(np.arange(len(sizes)), sizes)

    def factors(chosen: np.ndarray) -> np.ndarray:
        ratios = misses[chosen] / widths[chosen]
        return group_factors(ratios, groups[column[chosen]], len(sizes))[groups]

    covered = 0
    for fold in range(FOLDS):
        own = row % FOLDS == fold
        covered += np.sum((misses <= widths * factors(counted & ~own)[column])[own])
    is_enough = len(misses) >= FEWEST_CELLS and len(holdout.index) >= FOLDS
    return Calibration(factors(counted), float(covered / len(misses)) if is_enough else None)


def group_factors(ratios: np.ndarray, group: np.ndarray, count: int) -> np.ndarray:
    """One factor for all, from which a group departs only as far as its own cells insist."""
    if not len(ratios):
        return np.ones(count)
    # This rank covers a new cell with probability LEVEL, whatever the errors' distribution.
    rank = math.ceil(LEVEL * (len(ratios) + 1))
    overall = np.sort(ratios)[rank - 1] if rank <= len(ratios) else max(1.0, ratios.max())
    factors = np.empty(count)
    for number in range(count):
        own = np.sort(ratios[group == number])
        middle, doubt = LEVEL * (len(own) + 1), math.sqrt(LEVEL * (1 - LEVEL) * (len(own) + 1))
        ranked = np.concatenate([[0.0], own, [np.inf]])
        least, most = ranked.take(
            [math.floor(middle - doubt), math.ceil(middle + doubt)], mode="clip"
        )
        factors[number] = np.clip(overall, least, most)
    return np.maximum(factors, SMALLEST_FACTOR)
