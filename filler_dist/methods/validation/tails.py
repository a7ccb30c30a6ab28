"""Each column's mean squared error, from few held-out cells of a column with heavy tails.

There a handful of outliers make most of the error, and whether one of them was held out is
luck. But all the observed outliers are known. So the held-out cells only say what share of an
outlier's distance from the mean a fit misses, and that share is applied to all of them.
"""

import numpy as np

from filler_dist.methods.base import Holdout, Schema

FAR = 4.0  # in standard deviations
PRIOR = 2 * FAR  # a share starts from a more general one, which counts as two mild outliers
SLAB_CELLS = 2**20


def mean_squares(
    squares: np.ndarray, rows: np.ndarray, holdout: Holdout, schema: Schema
) -> np.ndarray:
    """(d,) from the (k, d) squared errors on the held-out cells, which are NaN elsewhere."""
    known = schema.statistics
    std = np.where(known.std > 0, known.std, np.inf)
    # A run of held-out cells is no random sample of its column. Levels and angles have no tails.
    std[[*holdout.runs, *schema.levels, *schema.angles.turns]] = np.inf
    distances = np.abs(holdout.truth - known.mean) / std
    is_near, is_far = distances <= FAR, distances > FAR
    near = np.where(is_near, squares, 0).sum(axis=0) / np.maximum(is_near.sum(axis=0), 1)

    # The further out a cell lies, the more it says about those that matter.
    weights = np.where(is_far, distances, 0).sum(axis=0)
    missed = np.where(is_far, squares / std**2 / distances.clip(min=FAR), 0).sum(axis=0)
    # With none held out, an outlier is taken to be harder than an ordinary cell, yet not hopeless.
    ordinary = (squares / std**2)[is_near].sum() / max(np.square(distances[is_near]).sum(), 1)
    pooled = (missed.sum() + PRIOR * np.sqrt(ordinary)) / (weights.sum() + PRIOR)
    share = (missed + PRIOR * pooled) / (weights + PRIOR)

    cells = (~np.isnan(rows)).sum(axis=0) + (~np.isnan(distances)).sum(axis=0)
    columns, far = _outliers([rows, holdout.truth], known.mean, std)
    far = far.clip(max=_furthest(far, cells, len(rows), schema))
    count, total = (np.bincount(columns, x, schema.width) for x in (None, far**2))
    return (near * (cells - count) + share * total * known.std**2) / np.maximum(cells, 1)


def _outliers(
    matrices: list[np.ndarray], centre: np.ndarray, std: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The columns and distances of the cells that lie far out."""
    columns, far = [], []
    step = max(1, SLAB_CELLS // len(centre))
    for matrix in matrices:
        for start in range(0, len(matrix), step):
            distances = np.abs(matrix[start : start + step] - centre) / std
            columns.append(np.nonzero(is_far := distances > FAR)[1])
            far.append(distances[is_far])
    return np.concatenate(columns), np.concatenate(far)


def _furthest(far: np.ndarray, cells: np.ndarray, rows: int, schema: Schema) -> float:
    """How far out the gaps are likely to lie. The fewer they are, the less far."""
    gaps = (rows - cells)[cells > 0].sum() * schema.statistics.count.sum() / cells.sum()
    if not gaps or not len(far):
        return np.inf
    return float(np.sort(far)[::-1][min(int(cells.sum() / gaps), len(far) - 1)])
