"""Training rows, and which of their cells to hide and ask for.

As in chained equations, a row's own gaps hold draws. Hiding them instead would tell the network
which cells were missing, and that can depend on the very value that it is asked for.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from filler_dist.methods.draws.network import DensityNetwork, Forecast

MOST_CELLS, FEWEST_ROWS = 2**22, 256
REAL_PATTERNS, SPARSE_BATCHES = 0.6, 0.25
LIKE_SHARES = 0.1  # columns whose shares of gaps differ by more do not stand in for each other


def shuffled(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As many as a sampler learns from. Rarely observed columns get their share of them."""
    order, most = rng.permutation(len(rows)), max(FEWEST_ROWS, MOST_CELLS // rows.shape[1])
    if len(rows) > most:
        share, is_reserved = max(2, most // (4 * rows.shape[1])), np.zeros(len(rows), bool)
        for observed in ~np.isnan(rows).T:
            is_reserved[np.flatnonzero(observed[order])[:share]] = True
        order = rng.permutation(order[np.argsort(~is_reserved, kind="stable")[:most]])
    return np.asarray(rows[order])


@dataclass(frozen=True)
class Examples:
    scores: Tensor  # redrawn in place as the network learns
    gaps: np.ndarray
    lower: Tensor  # the interval of scores that each observed number stands for
    upper: Tensor

    def masks(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Real gaps, of which the first may be drawn already; or gaps that new data may have."""
        width = self.gaps.shape[1]
        # The gappiest row sets a batch's cost, so few batches have nearly empty ones.
        rates = rng.random((count, 1)) * (1 if rng.random() < SPARSE_BATCHES else 0.4)
        hidden = rng.random((count, width), np.float32) < rates
        hidden[np.arange(count), rng.integers(width, size=count)] = True
        if len(self._patterns):
            real = int(REAL_PATTERNS * count)
            patterns = self._patterns[rng.integers(len(self._patterns), size=real)]
            done = rng.uniform(-1, 1, (real, 1)) * patterns.sum(axis=1, keepdims=True)
            hidden[:real] = patterns & (patterns.cumsum(axis=1) > done)
        return hidden

    def masks_at(self, column: int, count: int, rng: np.random.Generator) -> np.ndarray:
        """As they are when this column's turn has come."""
        patterns = self._patterns[self._patterns[:, column]]
        if len(patterns):
            hidden = patterns[rng.integers(len(patterns), size=count)]
        else:
            hidden = self.masks(count, rng)
        hidden[:, : column + 1] = np.arange(column + 1) == column
        return hidden

    def targets(self, index: np.ndarray, hidden: np.ndarray) -> np.ndarray:
        """A cell is no fair sample without better observed columns, on which gaps may depend."""
        first = self._shares[hidden.argmax(axis=1), None]
        return np.asarray(hidden & ~self.gaps[index] & (self._shares <= first + LIKE_SHARES))

    def forecast(self, network: DensityNetwork, index: Tensor, hidden: Tensor) -> Forecast:
        scores = self.scores[index]
        forecast: Forecast = network(scores, hidden, network.linear(scores, hidden))
        return forecast

    def loss(
        self, network: DensityNetwork, index: Tensor, hidden: Tensor, targets: Tensor
    ) -> Tensor:
        """The negative log likelihood of all the targets."""
        forecast = self.forecast(network, index, hidden)
        rows, columns = torch.where(targets & (network.linear.levels[network.first_terms] < 0))
        ends = (end[index[rows], columns] for end in (self.lower, self.upper))
        total = network.mixtures(forecast, rows, columns).log_likelihood(*ends).sum()
        if len(network.owners):
            levels = network.level_likelihoods(forecast.logits, self.scores[index])
            total = total + (levels * targets).sum()
        return -total

    @cached_property
    def _patterns(self) -> np.ndarray:
        return self.gaps[self.gaps.any(axis=1)]

    @cached_property
    def _shares(self) -> np.ndarray:
        return np.asarray(self.gaps.mean(axis=0))
