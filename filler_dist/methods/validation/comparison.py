"""Whether one way to fill beats another on held-out cells, by more than chance."""

import numpy as np

from filler_dist.methods.base import Holdout, Schema
from filler_dist.methods.validation.scoring import spreads, squared_errors

ERRORS = 1.5  # standard ones
FAR = 1.0  # in standard deviations. Errors beyond it count linearly, or an outlier would decide.


def losses(estimates: np.ndarray, holdout: Holdout, schema: Schema) -> np.ndarray:
    """(k, d) Huber's loss on the held-out cells, and zero elsewhere."""
    squares = np.nan_to_num(squared_errors(estimates, holdout, schema)) / spreads(schema) ** 2
    return np.where(squares <= FAR**2, squares, 2 * FAR * np.sqrt(squares) - FAR**2)


def is_lower(ours: np.ndarray, theirs: np.ndarray, share: float = 0.0) -> np.ndarray:
    """Of paired losses along the first axis. The gain must also be this `share` of theirs."""
    gains = theirs - ours
    by_chance = ERRORS * np.sqrt(np.square(gains).sum(axis=0))
    return np.asarray(gains.sum(axis=0) > np.maximum(by_chance, share * theirs.sum(axis=0)))
