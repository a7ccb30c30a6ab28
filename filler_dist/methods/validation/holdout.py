"""Choosing observed cells to hold out from a fit, the way the real gaps fall.

An error measured on cells that are easier than the real gaps flatters the fit. So columns that
go missing together are held out together, and a column that is gone for a long run of rows
loses a run.
"""

import numpy as np

from filler_dist.methods.base import Holdout, Schema
from filler_dist.stats.sampling import Sample

TABLE_WIDTH = 256  # up to here, columns are validated one by one
MOST_ROWS = 8192
MOST_TRUTH_CELLS = 2**21  # bounds `Holdout.truth`, which is as wide as the data
SHARE = 0.03  # of the observed cells: what is held out is lost to training
SMALL_SHARE, ENOUGH_CELLS = 0.1, 600  # small data spares a larger share, to have enough to judge by
ENOUGH_IN_COLUMN = 30
COMPLETE_RATE = 0.15  # the share of a row that complete data, with no gaps to copy, gives up
LONG_RUN = 12
RUN_SHARE = 0.25  # of a column's observed cells, at most


def is_table(schema: Schema) -> bool:
    width = schema.width - len(schema.covariates)
    return width <= TABLE_WIDTH and not any(part.is_spatial for part in schema.fields)


def gaps_are_clumped(gaps: np.ndarray) -> bool:
    """Whether the cells of (n, d) gap masks go missing together, not each on its own.

    The overlap of two rows' gaps varies by the sum of all squared covariances between columns.
    Independent gaps leave only the diagonal of that sum.
    """
    count = min(len(gaps), 1024, max(32, MOST_TRUTH_CELLS // gaps.shape[1]))
    centred = gaps[np.linspace(0, len(gaps) - 1, count).astype(int)].astype(np.float32)
    centred -= centred.mean(axis=0)
    overlaps = (centred @ centred.T)[np.triu_indices(count, 1)]
    independent = np.square(np.square(centred).mean(axis=0)).sum()
    return bool(count > 2 and overlaps.var() > 1.25 * independent)


def hold_out(
    sample: Sample, schema: Schema, seed: int, has_covariates: np.ndarray | None = None
) -> tuple[np.ndarray, Holdout]:
    """Return a copy of the sample's rows with some observed cells blanked, and those cells.

    Only a row that `has_covariates` can lose all its cells.
    """
    rng = np.random.default_rng([seed, 1])
    observed = ~np.isnan(sample.rows)
    # A column that was never observed is never filled, so its gaps are none to imitate.
    gaps = ~observed & observed.any(axis=0)
    cells = int(observed.sum())
    budget = max(SHARE * cells, min(SMALL_SHARE * cells, ENOUGH_CELLS))
    most_rows = min(MOST_ROWS, max(16, MOST_TRUTH_CELLS // schema.width))

    runs = _long_runs(gaps, sample.positions) if is_table(schema) else {}
    index = np.sort(rng.permutation(len(gaps))[:most_rows])
    clumped = len(gaps) > 0 and gaps_are_clumped(gaps)
    chosen = (_patterns if clumped else _scattered)(observed[index], gaps, budget, rng)

    if is_table(schema):
        _spare_columns(chosen, observed.sum(axis=0), rng)
        everywhere = np.zeros_like(observed)
        everywhere[index] = chosen
        _top_up(everywhere, observed, rng)
        for column, length in runs.items():
            everywhere[:, column] = _run(observed[:, column], sample.positions, length)
        index = np.flatnonzero(everywhere.any(axis=1))
        chosen = everywhere[index]

    is_emptied = chosen.sum(axis=1) == observed[index].sum(axis=1)
    chosen[is_emptied if has_covariates is None else is_emptied & ~has_covariates[index]] = False
    chosen[:, chosen.sum(axis=0) == observed.sum(axis=0)] = False
    used = chosen.any(axis=1)
    index, chosen = index[used], chosen[used]
    rows = sample.rows.copy()
    rows[index] = np.where(chosen, np.nan, rows[index])
    return rows, Holdout(index, np.where(chosen, sample.rows[index], np.nan), tuple(runs))


def _scattered(
    observed: np.ndarray, gaps: np.ndarray, budget: float, rng: np.random.Generator
) -> np.ndarray:
    """Take few cells from each row, so that it has hardly more gaps than the real ones."""
    if gaps.any():
        rate, weight = SHARE, gaps.mean(axis=0) / np.maximum(1 - gaps.mean(axis=0), 0.05)
    else:
        rate, weight = COMPLETE_RATE, np.ones(gaps.shape[1])
    # The first arrivals of exponential clocks are a weighted draw without replacement.
    arrival = rng.exponential(size=observed.shape) / np.maximum(weight, 1e-30)
    arrival[~observed] = np.inf
    counts = np.maximum(1, np.round(rate * observed.sum(axis=1, keepdims=True))).astype(int)
    last = np.take_along_axis(np.sort(arrival, axis=1), counts - 1, axis=1)
    return _within(budget, (arrival <= last) & observed & (weight > 0), rng)


def _patterns(
    observed: np.ndarray, gaps: np.ndarray, budget: float, rng: np.random.Generator
) -> np.ndarray:
    """Lay real rows' gap patterns over the rows that have the fewest gaps of their own."""
    patterns = gaps[rng.choice(np.flatnonzero(gaps.any(axis=1)), len(observed))]
    fullness = observed.sum(axis=1, keepdims=True)
    chosen = patterns & observed & (fullness >= np.median(fullness))
    chosen[(chosen == observed).all(axis=1)] = False
    return _within(budget, chosen, rng)


def _within(budget: float, chosen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Give back whole rows at random, until at most `budget` cells are left."""
    order = rng.permutation(len(chosen))
    # Of a few large rows, one alone may be too much. Part of it is better than no validation.
    for first in order[chosen[order].any(axis=1)][:1]:
        chosen[first] &= chosen[first].cumsum() <= budget
    chosen[order[np.cumsum(chosen.sum(axis=1)[order]) > budget]] = False
    return chosen


def _spare_columns(chosen: np.ndarray, counts: np.ndarray, rng: np.random.Generator) -> None:
    """Where few columns have the gaps, they would lose so much that the fit is another one."""
    most = np.maximum(SMALL_SHARE * counts, np.minimum(RUN_SHARE * counts, ENOUGH_CELLS / 2))
    for column in np.flatnonzero(chosen.sum(axis=0) > most):
        rows = np.flatnonzero(chosen[:, column])
        if len(rows) > most[column]:
            chosen[rng.permutation(rows)[int(most[column]) :]] = False


def _top_up(chosen: np.ndarray, observed: np.ndarray, rng: np.random.Generator) -> None:
    """Add random cells in columns with few real gaps: a saved model may meet gaps there too."""
    wanted = np.minimum(ENOUGH_IN_COLUMN, (SHARE * observed.sum(axis=0)).astype(int))
    lacking = wanted - chosen.sum(axis=0)
    for column in np.flatnonzero(lacking > wanted // 2):
        free = np.flatnonzero(observed[:, column] & ~chosen[:, column])
        chosen[rng.choice(free, lacking[column], replace=False), column] = True


def _long_runs(gaps: np.ndarray, positions: np.ndarray) -> dict[int, float]:
    """The length of the run that a typical gap lies in, for columns where chance cannot explain it.

    Lengths are in rows of the whole data, of which the sample may hold only some.
    """
    runs = {}
    for column in np.flatnonzero(gaps.any(axis=0)):
        edges = np.flatnonzero(np.diff(gaps[:, column], prepend=False, append=False))
        starts, stops = edges[::2], edges[1::2]
        counts = stops - starts
        by_chance = 1 / (1 - gaps[:, column].mean())
        if counts.mean() > 2 * by_chance or np.median(np.repeat(counts, counts)) > 8 * by_chance:
            spans = positions[stops - 1] - positions[starts] + 1
            if np.median(np.repeat(counts, counts)) >= LONG_RUN:
                runs[int(column)] = float(np.median(np.repeat(spans, counts)))
    return runs


def _run(observed: np.ndarray, positions: np.ndarray, length: float) -> np.ndarray:
    """Choose a column's cells in runs of about `length` rows, as far as it can spare them.

    Columns that stop together have the same observed cells, and so lose the same rows.
    """
    rows = np.flatnonzero(observed)
    spacing = max(1.0, float(np.median(np.diff(positions))))
    size = max(1, int(min(length / spacing, RUN_SHARE * len(rows), MOST_ROWS)))
    count = max(1, int(min(SHARE * len(rows), MOST_ROWS) / size))
    chosen = np.zeros_like(observed)
    if count == 1:
        # Take the end that faces most of the gaps, where the fit has to reach beyond its data.
        forwards = np.flatnonzero(~observed).mean() > rows.mean()
        chosen[rows[-size:] if forwards else rows[:size]] = True
    else:
        for start in (np.arange(count) + 0.5) * (len(rows) - size) / count:
            chosen[rows[int(start) : int(start) + size]] = True
    return chosen
