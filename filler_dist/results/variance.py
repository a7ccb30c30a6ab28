"""What a single fill costs: the share of each column's variance that it loses.

Only for a conditional mean is that loss the fills' squared error. A line between noisy neighbours,
the nearest point of a decoder and a rounded fill all carry noise of their own. So the completed
column is measured, and set against an estimate of the variance that it should have.
"""

import numpy as np

from filler_dist.layouts.base import Layout
from filler_dist.model.fit import Fit
from filler_dist.pipeline.fill_sample import sampled_rows
from filler_dist.stats.full_variance import full_moments
from filler_dist.stats.statistics import Statistics

NOTABLE_LOSS = 0.1
MOST_LEVELS = 8  # of a category, that may explain where the gaps are
FURTHEST = 1e4  # z-score; a given model may meet any value


def variance_lost(layout: Layout, fit: Fit, sample: np.ndarray) -> dict[str, float]:
    """The columns that lose notably, worst first. `sample` joins what `sample_of` gave."""
    if not len(sample):
        return {}
    sample = sample[np.lexsort(sample[:, 0].T)]  # or the blocks' order would show
    known, is_number = fit.statistics, _numbers(fit)
    with np.errstate(all="ignore"):
        z_scores = ((sample - known.mean) / known.std).clip(-FURTHEST, FURTHEST)
    observed, fills = np.where(is_number, z_scores, np.nan).swapaxes(0, 1)
    ours, is_filled = Statistics.of(np.fmax(observed, fills)), ~np.isnan(fills)
    means, variances = full_moments(observed, is_filled, _levels(fit, sample[:, 0]))
    for column, error in _series_errors(fit, is_number).items():
        lacking = is_filled[:, column].sum() * (error / known.std[column]) ** 2
        means[column] = ours.mean[column]
        variances[column] = (ours.squares[column] + lacking) / max(1, ours.count[column])
    share = len(sample) / sampled_rows(layout)

    def overall(mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """With the blocks that had nothing to fill, taken to be like all that the fit observed."""
        return share * variance + (1 - share) * (1 + share * mean**2)

    true = overall(means, variances)
    losses = ((true - overall(ours.mean, ours.std**2)) / true.clip(min=1e-12)).round(2)
    worst = [c for c in np.argsort(-losses, kind="stable").tolist() if losses[c] > NOTABLE_LOSS]
    return dict(zip(layout.titles(worst), losses[worst].tolist(), strict=True))


def _series_errors(fit: Fit, is_number: np.ndarray) -> dict[int, float]:
    """A model of series knows far more than a row's regression, so its own error tells best.

    It gives conditional means, but for the columns that are rounded to a few values.
    """
    errors = fit.validation.columns if fit.validation and fit.validation.by_length else {}
    columns = set(np.flatnonzero(is_number).tolist()) - set(fit.support.values)
    return {column: error for column, (error, _) in errors.items() if column in columns}


def _numbers(fit: Fit) -> np.ndarray:
    """(d,) the columns that have a variance."""
    is_number = np.asarray(fit.statistics.std > 0)
    flags = (column for start, stop, _ in fit.one_hot for column in range(start, stop))
    is_number[[*fit.levels, *fit.angles.columns, *flags]] = False
    return is_number


def _levels(fit: Fit, rows: np.ndarray) -> np.ndarray:
    """(n, k) a column for each frequent level, since gaps often follow a site or a group."""
    found = [rows[:, start:stop] == 1 for start, stop, _ in fit.one_hot]
    for column, pairs in fit.levels.items():
        found.append(rows[:, [column]] == [level for level, _ in pairs[:MOST_LEVELS]])
    return np.hstack([np.empty((len(rows), 0)), *found])
