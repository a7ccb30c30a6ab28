"""Fields that never change within a series, such as a patient's age."""

from typing import NamedTuple, Self

import numpy as np

from filler_dist.methods.series.readings import Readings

VARYING = 0.02  # the share of series in which such a field may differ, by a slip
ENOUGH_SERIES = 10  # to believe a field that no series has twice
PRIOR_SERIES = 10  # as so many with no correlation


class Constants(NamedTuple):
    """A series that never has one gets what its other constants predict: one value throughout."""

    columns: np.ndarray
    mean: np.ndarray
    std: np.ndarray
    correlation: np.ndarray

    @classmethod
    def of(cls, points: Readings, levels: dict[int, int]) -> Self:
        starts, values = points.starts, points.values.astype(np.float64)
        counts = np.add.reduceat(~np.isnan(values), starts, dtype=np.int64)
        low, high = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
        once, twice = (counts > 0).sum(axis=0), (counts > 1).sum(axis=0)
        is_shown = (twice > 1) | (once >= ENOUGH_SERIES)
        columns = np.flatnonzero(is_shown & ((low < high).sum(axis=0) <= VARYING * twice))
        own = low[:, columns]
        mean, std = np.nanmean(own, axis=0), np.nanstd(own, axis=0)
        # Codes of several levels lie on no line. The commonest is 0.
        is_unordered = np.isin(columns, [column for column, count in levels.items() if count > 2])
        mean[is_unordered], std[is_unordered] = 0, 0
        scores = np.nan_to_num(_scores(own, mean, std))
        correlation = scores.T @ scores / (len(own) + PRIOR_SERIES)
        np.fill_diagonal(correlation, 1)
        return cls(columns, mean, std, correlation)

    def predict(self, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From each series' (k, c) constants, the Gaussian estimates of the rest, and their std."""
        scores = _scores(known, self.mean, self.std)
        estimates, variances = np.zeros(known.shape), np.ones(known.shape)
        patterns, numbers = np.unique(~np.isnan(scores), axis=0, return_inverse=True)
        for number, shown in enumerate(patterns):
            links, rows = self.correlation[shown], numbers == number
            weights = np.linalg.solve(links[:, shown], links)
            # A matrix product rounds by its size, and each block must get the very same value.
            estimates[rows] = sum(map(np.outer, scores[rows][:, shown].T, weights))
            variances[rows] -= (links * weights).sum(axis=0)
        return self.mean + estimates * self.std, np.sqrt(variances.clip(min=0)) * self.std


def _scores(values: np.ndarray, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
    return np.asarray((values - mean) / np.where(std > 0, std, np.nan))
