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
    observed, fills = z_scores[:, :, is_number].swapaxes(0, 1)
    completed = np.fmax(observed, fills)
    ours = Statistics.of(completed)
    rows = np.hstack([observed, _levels(fit, sample[:, 0])])
    wanted = np.zeros(rows.shape, bool)
    wanted[:, : fills.shape[1]] = ~np.isnan(fills)
    means, variances = (x[: fills.shape[1]] for x in full_moments(rows, wanted))
    share = len(sample) / sampled_rows(layout)

    def overall(mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """With the blocks that had nothing to fill, taken to be like all that the fit observed."""
        return share * variance + (1 - share) * (1 + share * mean**2)

    true = overall(means, variances)
    losses = (true - overall(ours.mean, ours.std**2)) / true.clip(min=1e-12)
    pairs = zip(layout.titles(np.flatnonzero(is_number)), losses.round(2).tolist(), strict=True)
    return {name: loss for name, loss in sorted(pairs, key=lambda x: -x[1]) if loss > NOTABLE_LOSS}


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
