"""Drawing the gaps of rows from their joint distribution, for multiple imputation.

Rows are in physical units, with NaN for a gap and categories as codes. All of it runs on a CPU, so
draws do not depend on the device.
"""

from typing import Protocol

import numpy as np

from filler_dist.methods.base import Training, Weights

WIDEST = 320  # up to here, a network draws each gap in turn


class RowSampler(Protocol):
    """Several threads may call it at once."""

    def __call__(self, rows: np.ndarray, row_keys: np.ndarray, draw_key: np.ndarray) -> np.ndarray:
        """A copy of the rows with a draw in each gap of a column that the fit observed.

        `draw_key` chooses the model among those that the data might have given. A row's result
        depends on nothing else but itself and its key.
        """


def train(rows: np.ndarray, levels: dict[int, int], training: Training) -> Weights:
    from filler_dist.methods.draws import factors, learning

    return (learning.train if rows.shape[1] <= WIDEST else factors.train)(rows, levels, training)


def load(weights: Weights) -> RowSampler:
    from filler_dist.methods.draws.factors import FactorSampler
    from filler_dist.methods.draws.sequential import SequentialSampler

    return (FactorSampler if "factors" in weights.config else SequentialSampler).load(weights)
