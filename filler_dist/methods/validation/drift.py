"""How much harder a column's long runs of gaps are than the runs in its holdout.

Held-out runs lie among the column's observed rows. Its gaps may lie much further off, in
another season, where no cell of its own can test a fit. But the other columns are observed
there, and so they stand in as proxies: each is regressed on the rest, on the rows that the
column trains on, and its error in the rows of the gaps is set against that in the held-out rows.
"""

from typing import NamedTuple

import numpy as np

from filler_dist.methods.base import Holdout, Schema

MOST_ROWS = 4096
FEWEST_ROWS = 10
RIDGE = 0.03
NO_DRIFT = 0.1  # the weight of a proxy without any; it decides for a column unlike the others
MOST_GROWTH = 3.0  # times the median proxy: a counter or a date drifts without limit


class Drift(NamedTuple):
    """For each column, factors of at least 1 on an error that was measured on held-out cells."""

    fit: np.ndarray
    mean: np.ndarray


def measure(rows: np.ndarray, holdout: Holdout, schema: Schema) -> Drift:
    """`rows` and `holdout` are what `hold_out` returned."""
    drift = Drift(np.ones(schema.width), np.ones(schema.width))
    unordered = [*schema.levels, *schema.angles.turns]  # no straight line fits these
    for column in (column for column in holdout.runs if column not in unordered):
        is_holdout = np.zeros(len(rows), bool)
        is_holdout[holdout.index] = ~np.isnan(holdout.truth[:, column])
        is_blank = np.isnan(rows[:, column])
        masks = ~is_blank, is_holdout, is_blank & ~is_holdout
        groups = [_restored(rows, holdout, mask) for mask in masks]
        if min(map(len, groups)) >= FEWEST_ROWS:
            drift.fit[column], drift.mean[column] = _growth(groups, column, unordered)
    return drift


def _restored(rows: np.ndarray, holdout: Holdout, chosen: np.ndarray) -> np.ndarray:
    """Evenly spaced rows of those chosen, with their held-out cells put back."""
    index = np.flatnonzero(chosen)
    index = index[:: len(index) // MOST_ROWS + 1]
    some = rows[index].astype(np.float64)
    _, own, lost = np.intersect1d(index, holdout.index, return_indices=True)
    some[own] = np.fmax(some[own], holdout.truth[lost])
    return some


def _growth(groups: list[np.ndarray], column: int, unordered: list[int]) -> tuple[float, float]:
    """How a regression's error grows, and a mean's. The groups: training, held-out, missing."""
    training = groups[0]
    proxies = np.all([np.isnan(group).mean(axis=0) < 0.5 for group in groups], axis=0)
    proxies &= np.fmax.reduce(training) > np.fmin.reduce(training)
    proxies[unordered] = False
    if not proxies.any() or not np.ptp(training[:, column]):
        return 1.0, 1.0

    seen, own = training[:, proxies], training[:, column]
    centre, std = np.nanmean(seen, axis=0), np.nanstd(seen, axis=0)
    known, near, far = ((group[:, proxies] - centre) / std for group in groups)
    known = np.nan_to_num(known)
    precision = np.linalg.inv(known.T @ known / len(known) + RIDGE * np.eye(known.shape[1]))
    r_squared = ((own - own.mean()) / own.std() @ known / len(known)) ** 2

    def residuals(values: np.ndarray) -> np.ndarray:
        filled = np.nan_to_num(values)
        estimates = filled - filled @ precision / precision.diagonal()
        return values - estimates.clip(known.min(axis=0), known.max(axis=0))

    return _pool(residuals(near), residuals(far), r_squared), _pool(near, far, r_squared)


def _pool(near: np.ndarray, far: np.ndarray, r_squared: np.ndarray) -> float:
    """The proxies' average growth. Where that is plain, also a deviation of their scatter.

    A column drifts in its own way, and an error that is too small does the greater harm.
    """
    # A proxy that is all but exact in the held-out rows would make much of nothing.
    ratios = np.nanmean(np.abs(far), axis=0) / np.nanmean(np.abs(near), axis=0).clip(min=0.05)
    ratios = np.append(ratios.clip(max=MOST_GROWTH * np.median(ratios)), 1.0)
    weights = np.append(r_squared, NO_DRIFT)
    average = np.average(ratios, weights=weights)
    scatter = np.sqrt(np.average((ratios - average) ** 2, weights=weights))
    return max(1.0, float(average + scatter * min(1.0, average - 1)))
