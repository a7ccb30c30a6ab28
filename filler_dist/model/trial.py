"""Trying a GPU before it fills: it and the CPU estimate a few gaps, and must agree."""

from collections.abc import Callable
from typing import Any

import numpy as np

from filler_dist.errors import FillerError, JobError
from filler_dist.methods.base import Predictor, Schema
from filler_dist.methods.circular import expand_schema
from filler_dist.methods.nn.devices import cause_of, warn_of_cpu
from filler_dist.methods.series.estimator import SeriesEstimator
from filler_dist.methods.series.neighbours import Neighbours
from filler_dist.methods.series.readings import Readings
from filler_dist.methods.tiles import TilePredictor, Window
from filler_dist.model.fit import Fit

Trial = Callable[[Any], np.ndarray]  # a predictor's estimates of a few gaps, `in_std`

ROWS, GAPS = 64, 1024  # in a trial of rows, and in any other
MORE_GAPS = 0.2
# Of the mean difference, in standard deviations. Rounding to bfloat16 stays well below it, and so
# does a tie that goes the other way.
TOLERANCE = 0.02


def load_tried(load: Callable[[str], Any], trial: Trial, choice: str) -> tuple[Any, str]:
    """The GPU's predictor, or else the CPU's and why. `choice` is --device."""
    on_cpu = load("cpu")
    expected = trial(on_cpu)
    try:
        on_gpu = load("cuda")
        share = difference(trial(on_gpu), expected)
    except FillerError:
        raise
    except RuntimeError as error:
        fault = f"it cannot run the model ({cause_of(error)})"
    else:
        if share <= TOLERANCE:
            return on_gpu, ""
        fault = f"its fills differ from the CPU's by {share:.2g} standard deviations"
    if choice == "cuda":
        raise JobError(
            f"The GPU cannot be used, since {fault}. Check it, its driver and the build of torch, "
            "or use --device auto or cpu."
        )
    warn_of_cpu(fault)
    return on_cpu, fault


def difference(found: np.ndarray, expected: np.ndarray) -> float:
    """The mean, in which no gap counts for more than one. Infinite if a number was lost."""
    known = np.isfinite(expected)
    gaps = np.abs(found[known] - expected[known])
    return float(gaps.clip(max=1).sum() / max(1, gaps.size)) if np.isfinite(gaps).all() else np.inf


def in_std(estimates: np.ndarray, columns: np.ndarray, schema: Schema) -> np.ndarray:
    """In their columns' standard deviations. In an image, that is the greatest of its variable."""
    std = schema.statistics.std.copy()
    for part, span in schema.spans:
        if part.is_spatial:
            std[span] = std[span].max()
    return estimates / np.where(std > 0, std, np.inf)[columns]


def on_rows(fit: Fit, values: np.ndarray, wanted: np.ndarray, predictor: Predictor) -> np.ndarray:
    """The rows lose more cells, so that even one makes many, and no single tie decides."""
    rows = fit.to_codes(values[np.resize(np.flatnonzero(wanted), ROWS)])
    rows[np.random.default_rng(0).random(rows.shape) < MORE_GAPS] = np.nan
    gaps, estimates = np.isnan(rows), predictor(fit.widened(rows))[:, : rows.shape[1]]
    return in_std(estimates[gaps], gaps.nonzero()[1], fit.schema)


def on_window(fit: Fit, window: Window, wanted: np.ndarray, predictor: TilePredictor) -> np.ndarray:
    some = np.zeros(wanted.shape, bool)
    some.flat[np.flatnonzero(wanted)[:GAPS]] = True
    estimates = predictor(window, some, False).values[some]
    return in_std(estimates, some.nonzero()[1], expand_schema(fit.schema))


def on_series(
    fit: Fit, points: Readings, is_near: np.ndarray, gaps: Neighbours, estimator: SeriesEstimator
) -> np.ndarray:
    """Of the earliest gaps, which share a window."""
    some = gaps.select(gaps.rows <= np.sort(gaps.rows)[:GAPS].max(initial=0))
    estimates = estimator(points, is_near, some, False).values
    return in_std(estimates, some.columns, expand_schema(fit.schema))
