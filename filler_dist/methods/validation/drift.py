"""How much harder a column's long runs of gaps are than the runs that it could hold back.

Held-back runs lie among the column's observed rows. Its gaps may lie much further off, in
another season, where no cell of its own can test a fit. But the other columns are observed
there, and so they stand in as witnesses: each is regressed on the rest, on the rows that the
column trains on, and its error in the rows of the gaps is set against that in the held-back rows.
"""

from typing import NamedTuple

import numpy as np

from filler_dist.methods.base import Holdout, Schema

MOST_ROWS = 4096
FEWEST_ROWS = 10
RIDGE = 0.03
NO_DRIFT = 0.1  # the weight of a witness who saw none; it decides for a column unlike the others
LOUDEST = 3.0  # times the median witness: a counter or a date drifts without limit


class Drift(NamedTuple):
    """For each column, factors of at least 1 on an error that was measured on held-back cells."""

    fit: np.ndarray
    mean: np.ndarray


def measure(rows: np.ndarray, holdout: Holdout, schema: Schema) -> Drift:
    """`rows` and `held` are what `hold_out` returned."""
    drift = Drift(np.ones(schema.width), np.ones(schema.width))
    unordered = [*schema.levels, *schema.angles.turns]  # no straight line fits these
    for column in (column for column in holdout.runs if column not in unordered):
        is_held = np.zeros(len(rows), bool)
        is_held[holdout.index] = ~np.isnan(holdout.truth[:, column])
        is_blank = np.isnan(rows[:, column])
        groups = [_restored(rows, holdout, x) for x in (~is_blank, is_held, is_blank & ~is_held)]
        if min(map(len, groups)) >= FEWEST_ROWS:
            drift.fit[column], drift.mean[column] = _growth(groups, column, unordered)
    return drift


def _restored(rows: np.ndarray, holdout: Holdout, chosen: np.ndarray) -> np.ndarray:
    """Evenly spaced rows of those chosen, with their held-back cells put back."""
    index = np.flatnonzero(chosen)
    index = index[:: len(index) // MOST_ROWS + 1]
    some = rows[index].astype(np.float64)
    _, places, lost = np.intersect1d(index, holdout.index, return_indices=True)
    some[places] = np.fmax(some[places], holdout.truth[lost])
    return some


def _growth(groups: list[np.ndarray], column: int, unordered: list[int]) -> tuple[float, float]:
    """How a regression's error grows, and a mean's. The groups: training, held-back, missing."""
    training = groups[0]
    sentinels = np.all([np.isnan(group).mean(axis=0) < 0.5 for group in groups], axis=0)
    sentinels &= np.fmax.reduce(training) > np.fmin.reduce(training)
    sentinels[unordered] = False
    if not sentinels.any() or not np.ptp(training[:, column]):
        return 1.0, 1.0

    seen, own = training[:, sentinels], training[:, column]
    centre, spread = np.nanmean(seen, axis=0), np.nanstd(seen, axis=0)
    known, near, far = ((group[:, sentinels] - centre) / spread for group in groups)
    known = np.nan_to_num(known)
    precision = np.linalg.inv(known.T @ known / len(known) + RIDGE * np.eye(known.shape[1]))
    likeness = ((own - own.mean()) / own.std() @ known / len(known)) ** 2

    def residuals(values: np.ndarray) -> np.ndarray:
        filled = np.nan_to_num(values)
        estimates = filled - filled @ precision / precision.diagonal()
        return values - estimates.clip(known.min(axis=0), known.max(axis=0))

    return _verdict(residuals(near), residuals(far), likeness), _verdict(near, far, likeness)


def _verdict(near: np.ndarray, far: np.ndarray, likeness: np.ndarray) -> float:
    """The witnesses' average growth. Where that is plain, also a deviation of their scatter.

    A column drifts in its own way, and an error that is too small does the greater harm.
    """
    # A witness that is all but exact in the held-back rows would make much of nothing.
    ratios = np.nanmean(np.abs(far), axis=0) / np.nanmean(np.abs(near), axis=0).clip(min=0.05)
    ratios = np.append(ratios.clip(max=LOUDEST * np.median(ratios)), 1.0)
    weights = np.append(likeness, NO_DRIFT)
    average = np.average(ratios, weights=weights)
    scatter = np.sqrt(np.average((ratios - average) ** 2, weights=weights))
    return max(1.0, float(average + scatter * min(1.0, average - 1)))
