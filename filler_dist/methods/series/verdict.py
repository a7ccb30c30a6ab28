"""Whether a row's neighbours in time tell anything that its own other columns do not."""

from typing import NamedTuple, Self

import numpy as np

from filler_dist.methods.series.neighbours import Neighbours
from filler_dist.methods.series.readings import Readings

MOST_COLUMNS = 32
ROWS_FOR_EACH = 10  # that a regression needs, for each column that it reads
RIDGE = 1e-3
FEWEST_CELLS = 5
CHANCE = 2.5  # standard errors
WORTHWHILE, PLAIN = 0.05, 0.25  # gains: over all the gaps, or in one column that has some


class Gain(NamedTuple):
    """The share of a row-by-row regression's squared error that the neighbours remove."""

    overall: float
    helps: bool

    @classmethod
    def of(cls, points: Readings, categorical: np.ndarray) -> Self:
        values = _scores(points.values, categorical)
        gaps = np.isnan(values).sum(axis=0)
        if not values.size:
            return cls(0.0, False)
        residuals = _residuals(values)
        around = Neighbours.of(points.starts, points.times, residuals, ~np.isnan(residuals))
        own = residuals[around.rows, around.columns][around.exist]
        line = around.line(np.zeros(len(gaps), bool))[around.exist]
        cells, products, squares, line_squares = (
            np.bincount(around.columns[around.exist], x, len(gaps))
            for x in (None, own * line, own**2, line**2)
        )
        correlations = products / np.sqrt(squares * line_squares).clip(min=1e-300)
        # Each pair of neighbours counts twice.
        evidence = np.arctanh(correlations.clip(-0.999, 0.999)) * np.sqrt((cells - 3).clip(0) / 2)
        if not (is_judged := cells >= FEWEST_CELLS).any():
            return cls(0.0, False)
        gains, evidence = correlations[is_judged] ** 2, evidence[is_judged]
        weights = gaps[is_judged] if gaps[is_judged].any() else np.ones(len(gains))
        overall = float(np.average(gains, weights=weights))
        is_real = evidence @ weights / np.linalg.norm(weights) > CHANCE
        stands_out = (gains >= PLAIN) & (np.abs(evidence) > 2 * CHANCE) & (weights > 0)
        return cls(overall, bool((overall >= WORTHWHILE and is_real) or stands_out.any()))


def _scores(values: np.ndarray, categorical: np.ndarray) -> np.ndarray:
    """Some columns that vary, standardised, with outliers tamed. Of a category, one level."""
    values = values.astype(np.float64)
    for column in np.flatnonzero(categorical):
        cells = values[~np.isnan(values[:, column]), column]
        levels, counts = np.unique(cells, return_counts=True)
        if len(levels):
            values[~np.isnan(values[:, column]), column] = cells == levels[counts.argmax()]
    low, high = (f.reduce(values, initial=np.nan) for f in (np.fmin, np.fmax))
    varied = np.flatnonzero((low < high) & np.isfinite(high - low))
    by_gaps = varied[np.argsort(~np.isnan(values[:, varied]).any(axis=0), kind="stable")]
    values = (values - low)[:, by_gaps[:MOST_COLUMNS]] / (high - low)[by_gaps[:MOST_COLUMNS]]
    return np.asarray(np.arcsinh((values - np.nanmean(values, 0)) / np.nanstd(values, 0)))


def _residuals(values: np.ndarray) -> np.ndarray:
    """What the row's other columns leave of each, where there are rows enough to tell."""
    residuals = values - np.nanmean(values, axis=0)
    filled, width = np.nan_to_num(residuals), values.shape[1]
    for column in range(width):
        seen = ~np.isnan(values[:, column])
        if seen.sum() >= ROWS_FOR_EACH * width:
            others = np.delete(filled[seen], column, axis=1)
            gram = others.T @ others + RIDGE * seen.sum() * np.eye(width - 1)
            fitted = others @ np.linalg.solve(gram, others.T @ filled[seen, column])
            residuals[seen, column] -= fitted
    return np.asarray(residuals)
