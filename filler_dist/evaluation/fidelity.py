"""How well completions keep the truth's distribution. Cells that are NaN in it do not count."""

import itertools
import math
from collections.abc import Callable

import numpy as np

Distance = Callable[[np.ndarray, np.ndarray], np.ndarray]


def absolute_difference(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.abs(np.subtract(first, second, dtype=np.float64))


def crps(
    truth: np.ndarray, draws: np.ndarray, distance: Distance = absolute_difference
) -> np.ndarray:
    """Each cell's continuous ranked probability score, from (m, ...) draws. Lower is better.

    This is the fair estimator, whose expectation does not depend on m from 2 up. One fill is taken
    as certain, and scores its absolute error. Levels and angles need a `distance` of their own.
    """
    misses = sum(distance(draw, truth) for draw in draws) / len(draws)
    spread = sum(itertools.starmap(distance, itertools.combinations(draws, 2)))
    return np.asarray(misses - spread / max(1, math.perm(len(draws), 2)))


def variance_kept(truth: np.ndarray, completed: np.ndarray) -> np.ndarray:
    """(d,) the variance of each completed column over the true one's; NaN if that is constant."""
    known = ~np.isnan(truth)
    ours, true = (np.square(_centred(x, known)).sum(axis=0) for x in (completed, truth))
    return np.asarray(ours / np.where(true > 0, true, np.nan))


def correlation_error(truth: np.ndarray, completed: np.ndarray) -> float:
    """The mean absolute error of Pearson's correlations between the columns of (n, d) rows.

    Each pair has the rows in which both are known. NaN if no pair has a true correlation.
    """
    known = ~np.isnan(truth)
    pairs = np.triu_indices(truth.shape[1], 1)
    ours, true = (_correlations(x, known)[pairs] for x in (completed, truth))
    errors = np.abs(np.nan_to_num(ours) - true)[~np.isnan(true)]  # a constant follows nothing
    return float(errors.mean()) if len(errors) else math.nan


def _centred(rows: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Zero where it is not known. Measured from its minimum, a constant is exactly zero too."""
    rows = np.where(known, rows.astype(np.float64), np.nan)
    rows = np.where(known, rows - np.fmin.reduce(rows, axis=0), 0)
    return np.where(known, rows - rows.sum(axis=0) / known.sum(axis=0).clip(min=1), 0)


def _correlations(rows: np.ndarray, known: np.ndarray) -> np.ndarray:
    centred, weights = _centred(rows, known), known.astype(np.float64)
    counts, sums = (weights.T @ weights).clip(min=1), centred.T @ weights
    squares = np.square(centred).T @ weights
    spreads = squares - sums**2 / counts  # of column i, in the rows that it shares with j
    spreads[spreads <= 1e-12 * squares] = np.nan
    return np.asarray((centred.T @ centred - sums * sums.T / counts) / np.sqrt(spreads * spreads.T))
