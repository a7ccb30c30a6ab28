"""Dates as numbers that a method can read, and which of those tell anything about some rows.

A date is its days since 1970 on the local clock, with the time of day as their fraction.
"""

from typing import NamedTuple, Self

import numpy as np

TREND, SEASON, WEEKDAY, HOUR, INTERVAL = "trend", "season", "weekday", "hour", "interval"
YEAR = 365.2425
THURSDAY = 3  # 1 January 1970, from Monday
FEWEST_YEARS = 1.5  # with fewer, a season cannot be told from a trend
BINS = 12
CHANCE = 4.0  # standard errors
MOST_ROWS, MOST_COLUMNS = 2**15, 256  # that are tested
RIDGE = 1e-3


class Aspect(NamedTuple):
    """One thing about a date. An interval is the days from the first of several dates."""

    kind: str
    low: float = 0.0  # a trend or an interval stays level outside the range that the fit saw
    high: float = 0.0

    @classmethod
    def all_of(cls, days: np.ndarray, first: np.ndarray) -> list[Self]:
        found = [cls(WEEKDAY), cls(HOUR)]
        for kind, values in ((TREND, days), (INTERVAL, days - first)):
            if len(seen := values[~np.isnan(values)]) and seen.min() < seen.max():
                # Not the very ends, which may be 1900-01-01 for "unknown", and are a row's own.
                found.append(cls(kind, *np.quantile(seen, [0.002, 0.998]).tolist()))
        has_years = any(x.kind == TREND and x.high - x.low >= FEWEST_YEARS * YEAR for x in found)
        return found + [cls(SEASON)] * has_years

    def features(self, days: np.ndarray, first: np.ndarray) -> list[np.ndarray]:
        place = self._place(days, first)
        if self.kind in (TREND, INTERVAL):
            return [place]
        turns = range(1, 4 if self.kind == WEEKDAY else 3)  # three span every pattern of a week
        return [wave(2 * np.pi * turn * place) for turn in turns for wave in (np.cos, np.sin)]

    def evidence(self, days: np.ndarray, first: np.ndarray, scores: np.ndarray) -> float:
        """In standard errors: that the mean of any of the (n, d) scores follows this aspect."""
        place = self._place(days, first)
        place, scores = place[~np.isnan(place)], scores[~np.isnan(place)]
        count = 7 if self.kind == WEEKDAY else BINS
        bins = np.eye(count)[np.minimum(place * count + 1e-6, count - 1).astype(int)]
        cells, scores = bins.T @ ~np.isnan(scores), np.nan_to_num(scores)
        sums, total = bins.T @ scores, cells.sum(axis=0).clip(min=1)
        overall, freedom = sums.sum(axis=0) ** 2 / total, (cells > 0).sum(axis=0) - 1
        variance = (np.square(scores).sum(axis=0) - overall) / total
        squares = ((sums**2 / cells.clip(min=1)).sum(axis=0) - overall) / variance.clip(min=1e-12)
        squares, freedom = squares[freedom > 0], freedom[freedom > 0]
        # Wilson and Hilferty's normal approximation to chi-square.
        spread = 2 / (9 * freedom)
        return float(((np.cbrt(squares / freedom) - 1 + spread) / np.sqrt(spread)).max(initial=0))

    def _place(self, days: np.ndarray, first: np.ndarray) -> np.ndarray:
        """From 0 to 1."""
        if self.kind in (TREND, INTERVAL):
            values = days if self.kind == TREND else days - first
            return ((values - self.low) / ((self.high - self.low) or 1)).clip(0, 1)
        if self.kind == WEEKDAY:
            return (np.floor(days) + THURSDAY) % 7 / 7
        return days % 1 if self.kind == HOUR else days / YEAR % 1


def tested_scores(rows: np.ndarray) -> np.ndarray:
    """Columns on one scale, beside what the others leave of each, in which a small effect shows."""
    rows = rows[:, np.fmin.reduce(rows, initial=np.inf) < np.fmax.reduce(rows, initial=-np.inf)]
    scores = _tamed(rows[:, :MOST_COLUMNS].astype(np.float64))
    known = np.nan_to_num(scores)
    precision = np.linalg.inv(known.T @ known / len(known) + RIDGE * np.eye(known.shape[1]))
    residuals = np.where(np.isnan(scores), np.nan, known @ precision / precision.diagonal())
    return np.hstack([scores, _tamed(residuals)])


def _tamed(values: np.ndarray) -> np.ndarray:
    """Standardised, with tails too short for a few outliers to pass for an effect."""
    centred = values - np.nanmean(values, axis=0)
    return np.arcsinh(centred / np.nanmean(np.abs(centred), axis=0).clip(min=1e-300))
