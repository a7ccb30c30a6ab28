"""Draw a row's first gap, treat it as observed, and go on to the next."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from filler_dist.methods.base import Weights
from filler_dist.methods.draws.distributions import draw_level, rounded
from filler_dist.methods.draws.network import Cells, DensityNetwork, Forecast, Shape
from filler_dist.methods.nn import networks
from filler_dist.stats import noise
from filler_dist.stats.margins import Margins

ARRAYS = ("order", "centre", "scale", "steps")
BATCH_CELLS, BATCH_ROWS = 2**15, 1024


@dataclass(frozen=True)
class SequentialSampler:
    """Inside, columns are in the order in which they are drawn: those with fewer gaps first.

    So where rows drop out over time, each column is drawn given all that its gaps can depend on.
    """

    order: np.ndarray  # of the columns that were ever observed
    centre: np.ndarray
    scale: np.ndarray
    margins: Margins
    network: DensityNetwork
    # (1 + replicates, features, 2 d + all levels) as `bootstrap.steps` gives them
    steps: np.ndarray

    def to_weights(self) -> Weights:
        tensors = {name: getattr(self, name) for name in ARRAYS} | self.margins.to_arrays("margins")
        config = {"shape": self.network.shape._asdict()}
        return Weights(config, tensors | networks.export(self.network, "network."))

    @classmethod
    def load(cls, weights: Weights) -> Self:
        config, tensors = weights.config, weights.tensors
        network = networks.blank(DensityNetwork, Shape(**config["shape"]))
        return cls(
            **{name: tensors[name] for name in ARRAYS},
            margins=Margins.from_arrays("margins", tensors),
            network=networks.restore(network, tensors, "network.").double(),
        )

    def __call__(self, rows: np.ndarray, row_keys: np.ndarray, draw_key: np.ndarray) -> np.ndarray:
        count = len(self.steps) - 1
        weights = np.append(1, noise.normal(draw_key, np.arange(count)) / np.sqrt(max(count, 1)))
        step = torch.from_numpy(np.einsum("k,kfo->fo", weights, self.steps))
        drawn = rows.copy()
        drawn[:, self.order] = self.complete(rows[:, self.order], row_keys, step)
        return drawn

    def complete(self, rows: np.ndarray, keys: np.ndarray, step: Tensor) -> np.ndarray:
        """Of rows in the inner order, under one correction of the network."""
        counts = np.isnan(rows)[:, self.network.linear.columns.numpy()].sum(axis=1)
        # A batch takes a pass for each gap of its gappiest row, so like rows go together.
        order, drawn = counts.argsort()[np.count_nonzero(counts == 0) :], rows.astype(np.float64)
        size = min(BATCH_ROWS, BATCH_CELLS // rows.shape[1])
        for start in range(0, len(order), size):
            index = order[start : start + size]
            drawn[index] = self._batch(drawn[index], keys[index], step)
        return drawn

    def cells(self, rows: np.ndarray) -> Cells:
        """With NaN in the gaps."""
        scores = np.where(self.is_number, self.margins.scores(rows).middle, rows)
        plain = self._plain(rows, np.arange(rows.shape[1]))
        dtype = self.network.edges.dtype
        return Cells(*(torch.from_numpy(x).to(dtype).contiguous() for x in (scores, plain)))

    @cached_property
    def is_number(self) -> np.ndarray:
        return np.array(self.network.shape.sizes) == 0

    @torch.no_grad()
    def _batch(self, rows: np.ndarray, keys: np.ndarray, step: Tensor) -> np.ndarray:
        network, hidden = self.network, torch.from_numpy(np.isnan(rows))
        cells = Cells(*(part.nan_to_num_() for part in self.cells(rows)))
        given = network.linear(cells.scores, hidden)
        for place in range(given.order.shape[1]):
            columns = network.linear.columns[given.order[:, place]]
            is_open = hidden.gather(1, columns[:, None])[:, 0].numpy()
            if is_open.any():  # a category is drawn at the first of its terms
                scores, codes = self._draw(network(cells, hidden, given), columns, keys, step)
                at = np.flatnonzero(is_open), columns.numpy()[is_open]
                scores, codes, is_number = scores[is_open], codes[is_open], self.is_number[at[1]]
                rows[at] = np.where(is_number, self.margins.quantiles(scores, at[1]), codes)
                middles = np.where(is_number, self.margins.middles(scores, at[1]), codes)
                cells.scores.numpy()[at], hidden.numpy()[at] = middles, False
                cells.plain.numpy()[at] = self._plain(rows[at], at[1])
            given.observe(place, network.linear.terms(cells.scores))
        return rows

    def _draw(
        self, forecast: Forecast, columns: Tensor, keys: np.ndarray, step: Tensor
    ) -> tuple[np.ndarray, np.ndarray]:
        """For one cell of each row: a score, and a code if it is a category's."""
        network, rows, width = self.network, torch.arange(len(columns)), len(self.order)
        shifts, stretches, logits = (forecast.features @ step).tensor_split([width, 2 * width], 1)
        keys = noise.keys(keys, columns.numpy())
        uniform = torch.from_numpy(noise.uniform(keys, 0))
        normal = torch.from_numpy(noise.normal(keys, 1))
        mixtures = network.mixtures(forecast, rows, columns)
        mixtures = mixtures.moved(shifts[rows, columns], stretches[rows, columns])
        codes = draw_level(forecast.logits + logits, network.owners == columns[:, None], uniform)
        return rounded(mixtures.draw(uniform, normal).numpy()), codes.numpy()

    def _plain(self, values: np.ndarray, columns: np.ndarray) -> np.ndarray:
        standard = ((values - self.centre[columns]) / self.scale[columns]).clip(-50, 50)
        return np.asarray(4 * np.arcsinh(standard / 4) * self.is_number[columns])
