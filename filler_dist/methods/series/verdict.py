"""Whether a row's neighbours in time tell anything that its own other columns do not."""

from typing import NamedTuple, Self

import numpy as np

from filler_dist.methods.series.grid import ALIKE
from filler_dist.methods.series.neighbours import Neighbours
from filler_dist.methods.series.readings import Readings, changes
from filler_dist.stats.dates import BINS, Aspect

MOST_COLUMNS = 32
ROWS_FOR_EACH = 10  # that a regression needs, for each column that it reads
RIDGE = 1e-3
CALENDAR_ROWS = 500
PERIODS, ROUNDS = 24, 3  # in a trend that all series share, and of backfitting it
FEWEST_CELLS, FEW_ROWS = 5, 30
CHANCE = 2.5  # standard errors
WORTHWHILE, PLAIN = 0.05, 0.25  # gains: over all the gaps, or in one column that has some


class Gain(NamedTuple):
    """The share of a row-by-row regression's squared error that the neighbours remove."""

    overall: float
    helps: bool

    @classmethod
    def of(cls, points: Readings, categorical: np.ndarray) -> Self:
        values = _scores(points.values, categorical)
        if not values.size:
            return cls(0.0, False)
        gaps = np.isnan(values).sum(axis=0)
        weights = gaps if gaps.any() else np.ones(len(gaps))
        # In a gap, the row's other columns may be missing too.
        beyond_rows, alone = (_Likeness.of(points, x) for x in (_residuals(values), values))
        overall = float(np.average(beyond_rows.correlations**2, weights=weights))
        is_real = beyond_rows.evidence @ weights / np.linalg.norm(weights) > CHANCE
        stands_out = any(x.are_plain[weights > 0].any() for x in (beyond_rows, alone))
        # A few rows can prove nothing, but even steps are seldom an accident.
        is_likely = (
            len(values) < FEW_ROWS and alone.correlations @ weights >= 0 and _is_even(points)
        )
        return cls(overall, bool((overall >= WORTHWHILE and is_real) or stands_out or is_likely))


def timeless_share(points: Readings, categorical: np.ndarray) -> float:
    """Of the gaps, those in columns that their neighbours say little about."""
    if not (values := _scores(points.values, categorical)).size:
        return 0.0
    is_timeless = _Likeness.of(points, values).correlations ** 2 < PLAIN
    return float(np.average(is_timeless, weights=np.isnan(values).sum(axis=0) + 1))


def follows_the_calendar(points: Readings, categorical: np.ndarray) -> bool:
    """Whether rows at uneven times, such as sales, are alike only as far as their dates tell."""
    spacings = np.diff(points.times)
    if (
        len(spacings) < CALENDAR_ROWS
        or np.isclose(spacings, np.median(spacings), ALIKE).mean() > 0.5
    ):
        return False
    days, values = (points.times + points.offsets) / 86_400, _scores(points.values, categorical)
    waves = [x for aspect in Aspect.all_of(days, days) for x in aspect.features(days, days)]
    periods, hours = np.arange(len(days)) * BINS // len(days), (days % 1 * 24).astype(int) % 24
    design = np.column_stack([*waves, np.eye(BINS)[periods], np.eye(24)[hours]])
    for cells in values.T:
        seen = ~np.isnan(cells)
        if seen.sum() >= ROWS_FOR_EACH * design.shape[1] / 2:
            cells[seen] -= design[seen] @ np.linalg.lstsq(design[seen], cells[seen])[0]
    return not Gain.of(points._replace(values=values), np.zeros(values.shape[1], bool)).helps


def is_steady(points: Readings, categorical: np.ndarray) -> bool:
    """Whether the mean of a series' other rows tells more than the line through its neighbours.

    What all series do together is left out, since a row's date tells that.
    """
    if not (values := _scores(points.values, categorical)).size:
        return False
    is_seen, series = ~np.isnan(values), changes(points.cohorts, points.series).cumsum() - 1
    periods = np.sort(points.times).searchsorted(points.times) * PERIODS // len(values)

    def totals(groups: np.ndarray, cells: np.ndarray) -> np.ndarray:
        sums = (np.bincount(groups, column) for column in np.nan_to_num(cells).T)
        return np.column_stack([*sums])[groups]

    counts = totals(series, is_seen)
    for _ in range(ROUNDS):
        within = values - totals(series, values) / counts.clip(min=1)
        values = values - totals(periods, within) / totals(periods, is_seen).clip(min=1)
    others = (totals(series, values) - values) / (counts - 1).clip(min=1)
    around = Neighbours.of(points.starts, points.times, values, is_seen)
    around = around.select(around.exist)
    cells, line = (around.rows, around.columns), around.line(np.zeros(values.shape[1], bool))
    by_mean, by_line = (
        np.bincount(around.columns, (x - values[cells]) ** 2, values.shape[1])
        for x in (others[cells], line)
    )
    gaps = (~is_seen).sum(axis=0)
    return bool((by_line - by_mean) @ (gaps if gaps.any() else gaps + 1) > 0)


class _Likeness(NamedTuple):
    """Between each column's cells and the line through their neighbours."""

    correlations: np.ndarray
    evidence: np.ndarray  # in standard errors

    @classmethod
    def of(cls, points: Readings, values: np.ndarray) -> Self:
        around = Neighbours.of(points.starts, points.times, values, ~np.isnan(values))
        around, width = around.select(around.exist), values.shape[1]
        own, line = values[around.rows, around.columns], around.line(np.zeros(width, bool))
        cells, products, squares, line_squares = (
            np.bincount(around.columns, x, width) for x in (None, own * line, own**2, line**2)
        )
        found = (
            products / np.sqrt(squares * line_squares).clip(min=1e-300) * (cells >= FEWEST_CELLS)
        )
        # Each pair of neighbours counts twice.
        return cls(found, np.arctanh(found.clip(-0.999, 0.999)) * np.sqrt((cells - 3).clip(0) / 2))

    @property
    def are_plain(self) -> np.ndarray:
        return (self.correlations**2 >= PLAIN) & (np.abs(self.evidence) > 2 * CHANCE)


def _is_even(points: Readings) -> bool:
    spacings = np.diff(points.times)[~changes(points.cohorts, points.series)[1:]]
    return len(spacings) > 1 and bool(np.median(spacings) <= (1 + ALIKE) * spacings.min())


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
    scores = np.arcsinh((values - np.nanmean(values, 0)) / np.nanstd(values, 0))
    return np.asarray(scores - np.nanmean(scores, 0))


def _residuals(values: np.ndarray) -> np.ndarray:
    """What the row's other columns leave of each, where there are rows enough to tell."""
    residuals = values.copy()
    filled, width = np.nan_to_num(residuals), values.shape[1]
    for column in range(width):
        seen = ~np.isnan(values[:, column])
        if seen.sum() >= ROWS_FOR_EACH * width:
            others = np.delete(filled[seen], column, axis=1)
            gram = others.T @ others + RIDGE * seen.sum() * np.eye(width - 1)
            fitted = others @ np.linalg.solve(gram, others.T @ filled[seen, column])
            residuals[seen, column] -= fitted
    return np.asarray(residuals)
