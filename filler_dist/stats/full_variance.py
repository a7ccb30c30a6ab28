"""The variance that a column would have without its gaps, if they are missing at random.

That of its observed cells will not do: where gaps follow another column, the cells that remain are
a narrower choice. So this runs chained linear regressions with resampled residuals. They need no
fitted model, and so judge the fills of every method alike.
"""

import numpy as np

from filler_dist.stats.statistics import Statistics

PREDICTORS, ROWS_PER_PREDICTOR = 8, 10
ROUNDS, BURN_IN = 8, 3


def full_moments(
    rows: np.ndarray, wanted: np.ndarray, others: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(d,) means and variances of (n, d) z-scores, over their observed cells and `wanted` gaps.

    The (n, k) `others` only inform. A column with too few cells is taken to be standard.
    """
    known, rng = Statistics.of(rows), np.random.default_rng(0)
    means, variances = known.mean, np.where(known.count > 1, known.std**2, wanted.any(axis=0))
    gaps = np.isnan(rows.T).copy()
    cells = np.vstack([np.where(gaps, means[:, None], rows.T), others.T]).copy()
    counted = ~gaps | wanted.T
    ranks, columns = _ranked(cells, gaps), np.flatnonzero(wanted.any(axis=0) & (known.count > 1))
    found = np.empty((ROUNDS, len(columns), 2))
    for moments in found:
        for place, column in enumerate(columns):
            most = min(PREDICTORS, known.count[column] // ROWS_PER_PREDICTOR, len(cells) - 1)
            own, lost, kept = cells[column], gaps[column], counted[column]
            own[lost], residuals = _regress(own, cells[ranks[column, :most]], lost)
            moments[place] = own[kept].mean(), own[kept].var() + lost[kept].mean() * residuals.var()
            own[lost] += rng.choice(residuals, lost.sum())
    means[columns], variances[columns] = found[BURN_IN:].mean(axis=0).T
    return means, variances


def _ranked(cells: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """(d, d + k) for each column the others, by what they tell of its values or of its gaps."""
    centred = (x - x.mean(axis=1, keepdims=True) for x in (cells, gaps))
    values, lost = (x / np.linalg.norm(x, axis=1, keepdims=True).clip(min=1e-6) for x in centred)
    strength = np.hypot(values[: len(lost)] @ values.T, lost @ values.T)
    np.fill_diagonal(strength, -1)
    return np.argsort(-strength, axis=1, kind="stable")


def _regress(
    own: np.ndarray, others: np.ndarray, lost: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The predictions in the gaps, and the residuals elsewhere."""
    known, values = others[:, ~lost], own[~lost]
    centre, mean = known.mean(axis=1, keepdims=True), values.mean()
    known = known - centre
    slopes = np.linalg.solve(known @ known.T + np.eye(len(known)), known @ (values - mean))
    return mean + slopes @ (others[:, lost] - centre), values - mean - slopes @ known
