"""Choosing runs of observed cells to hide, like a series' real gaps."""

import numpy as np

OWN_SHARE = 0.03  # of the observed cells: what is held out is lost to training
SMALL_SHARE, ENOUGH_CELLS = 0.1, 600  # small data spares a larger share
# A saved model may meet any gap, so each length gets this share at least.
LENGTHS = {(1, 3): 0.01, (4, 24): 0.015, (25, 72): 0.03}
MOST_CELLS = 2**16  # for each of those kinds
RUN_SHARE = 0.1  # of a column's observed cells, at most, in one run


def choose_runs(observed: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(n, d) the cells to hold out. No column loses half of its own."""
    cells = int(observed.sum())
    budget = min(max(OWN_SHARE * cells, min(SMALL_SHARE * cells, ENOUGH_CELLS)), MOST_CELLS)
    chosen = own_runs(observed, budget, rng)
    for (least, most), share in LENGTHS.items():
        wanted = min(share * cells, MOST_CELLS) if chosen.any() or least > 1 else budget
        if least <= max(1, RUN_SHARE * len(observed)):
            chosen |= random_runs(observed, wanted / max(cells, 1), least, most, rng)
    return np.asarray(chosen & (chosen.cumsum(axis=0) < observed.sum(axis=0) / 2))


def own_runs(observed: np.ndarray, budget: float, rng: np.random.Generator) -> np.ndarray:
    """About `budget` cells under the real gaps, moved in time.

    Only some runs are taken, so that the rest of a row is as full as it really is. Those that
    start together are taken together, as when a logger fails.
    """
    count = len(observed)
    shift = rng.integers(count // 4, 3 * count // 4 + 1)
    gaps = np.roll(~observed & observed.any(axis=0), shift, axis=0)
    rows = np.arange(count, dtype=np.int32)[:, None]
    starts = np.maximum.accumulate(np.where(gaps, 0, rows + 1)).clip(max=count - 1)
    free = gaps & observed & (rows - starts < np.maximum(1, RUN_SHARE * observed.sum(axis=0)))
    order = rng.permutation(count)
    sizes = np.bincount(starts[free], minlength=count)[order]
    is_taken = np.zeros(count, bool)
    is_taken[order] = sizes.cumsum() - sizes < budget
    return np.asarray(free & is_taken[starts])


def random_runs(
    observed: np.ndarray, share: float, least: int, most: int, rng: np.random.Generator
) -> np.ndarray:
    """About `share` of the observed cells, in runs of `least` to `most` rows."""
    (count, width), mean = observed.shape, (least + most) / 2
    runs = int(-np.log1p(-share) * observed.size / mean + rng.random())
    starts, columns = rng.integers(1 - least, count, runs), rng.integers(width, size=runs)
    stops = starts + rng.integers(least, most + 1, runs)
    marks = np.zeros((count + 1, width), np.int32)
    np.add.at(marks, (starts.clip(min=0), columns), 1)
    np.add.at(marks, (stops.clip(max=count), columns), -1)
    return np.asarray((marks.cumsum(axis=0, dtype=np.int32)[:-1] > 0) & observed)
