"""Validating a fit: its error on the holdout, beside the mean's."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from filler_dist.errors import JobError
from filler_dist.methods.base import Holdout, Predictor, Schema
from filler_dist.methods.validation import drift
from filler_dist.methods.validation.holdout import is_table
from filler_dist.stats.statistics import Statistics

FAR = 4.0  # in standard deviations
PRIOR = 2 * FAR  # a share starts from a more general one, which counts as two mild outliers
SLAB_CELLS = 2**20


@dataclass(frozen=True)
class Validation:
    """The root mean squared errors that the holdout predicts, as JSON values.

    For a table, `columns` maps a column's number to its error and the mean's, in its own units.
    For a category those are the shares of wrong levels, and the "mean" is the most frequent level.
    """

    cells: int
    error: float
    mean_error: float
    unit: str
    columns: dict[int, tuple[float, float]] = field(default_factory=dict)
    # The factors in those errors, for columns whose gaps lie in rows unlike their observed ones.
    drift: dict[int, float] = field(default_factory=dict)
    coverage: float | None = None  # of fill ± 1.645 std, for a method that gives one
    # Of a series: for each length of gap, its cells, their error and that of linear interpolation.
    by_length: list[dict[str, Any]] = field(default_factory=list)


def baseline(rows: np.ndarray, schema: Schema) -> np.ndarray:
    """Each column's mean over `rows`, or its most frequent level."""
    centre = Statistics.of(rows).mean
    centre[schema.angles.columns] = schema.statistics.mean[schema.angles.columns]
    for column in schema.levels:
        codes = rows[:, column]
        centre[column] = np.bincount(codes[~np.isnan(codes)].astype(int), minlength=1).argmax()
    return centre


def score(
    predictor: Predictor, rows: np.ndarray, holdout: Holdout, schema: Schema
) -> Validation | None:
    """Validate a fit on what `hold_out` returned. None if nothing could be held out."""
    counts = (~np.isnan(holdout.truth)).sum(axis=0)
    if not counts.any():
        return None
    estimates = predictor(rows[holdout.index])
    require_finite(estimates[~np.isnan(holdout.truth)])

    def column_errors(estimates: np.ndarray) -> np.ndarray:
        squares = squared_errors(schema.as_fills(estimates), holdout, schema)
        if is_table(schema):
            return mean_squares(squares, rows, holdout, schema)
        return np.nansum(squares, axis=0) / np.maximum(counts, 1)

    growth = drift.measure(rows, holdout, schema)
    ours = column_errors(estimates) * growth.fit**2
    means = column_errors(baseline(rows, schema)) * growth.mean**2

    # Pixels share a unit. The columns of anything else are only comparable once standardised.
    one_unit = len(schema.fields) == 1 and schema.fields[0].is_spatial
    std = np.ones(schema.width) if one_unit else spreads(schema)
    weights = _weights(counts, rows, schema)

    def overall(errors: np.ndarray) -> float:
        return float(np.sqrt(np.average(errors / std**2, weights=weights)))

    def own_units(errors: np.ndarray, column: int) -> float:
        return float(errors[column] if column in schema.levels else np.sqrt(errors[column]))

    listed = np.flatnonzero(counts).tolist() if is_table(schema) else []
    return Validation(
        cells=int(counts.sum()),
        error=overall(ours),
        mean_error=overall(means),
        unit=unit_name(one_unit),
        columns={column: (own_units(ours, column), own_units(means, column)) for column in listed},
        drift={column: float(growth.fit[column]) for column in listed if growth.fit[column] > 1},
    )


def unit_name(one_unit: bool) -> str:
    return "the data's units" if one_unit else "standard deviations"


def require_finite(estimates: np.ndarray) -> None:
    if not np.isfinite(estimates).all():
        raise JobError("The fit diverged: its estimates are not finite. Try another seed.")


def squared_errors(estimates: np.ndarray, holdout: Holdout, schema: Schema) -> np.ndarray:
    """(k, d) on the held-out cells, and NaN elsewhere. A wrong level counts 1."""
    errors = schema.errors(estimates, holdout.truth)
    categories = list(schema.levels)
    errors[:, categories] = np.sign(np.round(errors[:, categories]))
    return errors**2


def spreads(schema: Schema) -> np.ndarray:
    """Standard deviations: of a column, or about the cells' means for a variable of many cells."""
    std = schema.statistics.std
    for part, columns in schema.spans:
        if part.is_spatial:
            std[columns] = np.sqrt(np.mean(std[columns] ** 2))
    std[list(schema.levels)] = 1.0
    return np.where(std > 0, std, 1.0)


def _weights(counts: np.ndarray, rows: np.ndarray, schema: Schema) -> np.ndarray:
    """Let a table's columns count by their real gaps, however many cells each could spare."""
    real = (np.isnan(rows).sum(axis=0) - counts) * (counts > 0)
    return real if is_table(schema) and real.any() else counts


def mean_squares(
    squares: np.ndarray, rows: np.ndarray, holdout: Holdout, schema: Schema
) -> np.ndarray:
    """(d,) from the (k, d) squared errors on the held-out cells, which are NaN elsewhere.

    Under heavy tails a handful of outliers make most of the error, and whether one of them was held
    out is luck. But all the observed outliers are known. So the held-out cells only say what share
    of an outlier's distance from the mean a fit misses, and that share is applied to all of them.
    """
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
