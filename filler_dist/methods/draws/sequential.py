"""Draw a row's first gap, treat it as observed, and go on to the next."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from filler_dist.methods.base import Weights
from filler_dist.methods.draws.calibration import Correction
from filler_dist.methods.draws.distributions import draw_level, rounded
from filler_dist.methods.draws.network import DensityNetwork, Forecast, Shape
from filler_dist.methods.nn import networks
from filler_dist.stats import noise
from filler_dist.stats.margins import Margins

BATCH_CELLS, BATCH_ROWS = 2**15, 1024
CORRECTION = [field.name for field in fields(Correction)]


@dataclass(frozen=True)
class SequentialSampler:
    """Inside, columns are in the order in which they are drawn: those with fewer gaps first.

    So where rows drop out over time, each column is drawn given all that its gaps can depend on.
    """

    order: np.ndarray  # of the columns that were ever observed
    margins: Margins
    network: DensityNetwork
    correction: Correction

    def to_weights(self) -> Weights:
        tensors = {name: getattr(self.correction, name) for name in CORRECTION}
        tensors |= self.margins.to_arrays("margins") | networks.export(self.network, "network.")
        return Weights({"shape": self.network.shape._asdict()}, tensors | {"order": self.order})

    @classmethod
    def load(cls, weights: Weights) -> Self:
        tensors, shape = weights.tensors, Shape(**weights.config["shape"])
        network = networks.restore(networks.blank(DensityNetwork, shape), tensors, "network.")
        correction = Correction(*(tensors[name] for name in CORRECTION))
        margins = Margins.from_arrays("margins", tensors)
        return cls(tensors["order"], margins, network.double(), correction)

    def __call__(self, rows: np.ndarray, row_keys: np.ndarray, draw_key: np.ndarray) -> np.ndarray:
        drawn = rows.copy()
        drawn[:, self.order] = self.complete(rows[:, self.order], row_keys, draw_key)
        return drawn

    def complete(self, rows: np.ndarray, keys: np.ndarray, draw_key: np.ndarray) -> np.ndarray:
        """The same, of rows in the inner order."""
        step = self.correction.of_draw(draw_key).to(self.network.edges.dtype)
        counts = np.isnan(rows)[:, self.network.linear.columns.numpy()].sum(axis=1)
        # A batch takes a pass for each gap of its gappiest row, so like rows go together.
        order, drawn = counts.argsort()[np.count_nonzero(counts == 0) :], rows.astype(np.float64)
        size = min(BATCH_ROWS, BATCH_CELLS // rows.shape[1])
        for start in range(0, len(order), size):
            index = order[start : start + size]
            drawn[index] = self._batch(drawn[index], keys[index], step)
        return drawn

    def scores(self, rows: np.ndarray) -> Tensor:
        """With the codes of categories as they are, and NaN in the gaps."""
        scores = np.where(self._is_number, self.margins.scores(rows).middle, rows)
        return torch.from_numpy(scores).to(self.network.edges.dtype).contiguous()

    @cached_property
    def _is_number(self) -> np.ndarray:
        return np.array(self.network.shape.sizes) == 0

    @torch.no_grad()
    def _batch(self, rows: np.ndarray, keys: np.ndarray, step: Tensor) -> np.ndarray:
        network, hidden = self.network, torch.from_numpy(np.isnan(rows))
        scores = self.scores(rows).nan_to_num_()
        given = network.linear(scores, hidden)
        for place in range(given.order.shape[1]):
            columns = network.linear.columns[given.order[:, place]]
            is_open = hidden.gather(1, columns[:, None])[:, 0].numpy()
            if is_open.any():  # a category is drawn at the first of its terms
                found = self._draw(network(scores, hidden, given), columns, keys, step)
                at = np.flatnonzero(is_open), columns.numpy()[is_open]
                (numbers, codes), is_number = (x[is_open] for x in found), self._is_number[at[1]]
                rows[at] = np.where(is_number, self.margins.quantiles(numbers, at[1]), codes)
                middles = np.where(is_number, self.margins.middles(numbers, at[1]), codes)
                scores.numpy()[at], hidden.numpy()[at] = middles, False
            given.observe(place, network.linear.terms(scores))
        return rows

    def _draw(
        self, forecast: Forecast, columns: Tensor, keys: np.ndarray, step: Tensor
    ) -> tuple[np.ndarray, np.ndarray]:
        """For one cell of each row: a score, and a code if it is a category's."""
        network, rows, width = self.network, torch.arange(len(columns)), len(self.order)
        shifts, stretches, logits = (forecast.features @ step).tensor_split([width, 2 * width], 1)
        keys = noise.keys(keys, columns.numpy())
        uniform, normal = map(torch.from_numpy, (noise.uniform(keys, 0), noise.normal(keys, 1)))
        mixtures = network.mixtures(forecast, rows, columns)
        scores = mixtures.moved(shifts[rows, columns], stretches[rows, columns]).draw(
            uniform, normal
        )
        codes = draw_level(forecast.logits + logits, network.owners == columns[:, None], uniform)
        return self.correction.mapped(rounded(scores.numpy()), columns.numpy()), codes.numpy()
