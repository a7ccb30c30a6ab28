"""A predictor whose network's estimates are corrected by donors."""

import numpy as np
import torch
from torch import Tensor

from filler_dist.methods.base import Estimates, Schema, Weights
from filler_dist.methods.donors import DONORS, ROWS
from filler_dist.methods.guided.lending.gate import Gate, Queries
from filler_dist.methods.guided.lending.model import GATE, GUESSES, METRIC
from filler_dist.methods.guided.lending.pool import DonorPool, Metric
from filler_dist.methods.guided.predictor import GuidedPredictor, Scaling
from filler_dist.methods.nn import hardware, networks
from filler_dist.methods.validation.calibration import Z

BATCH_CELLS, MOST_ROWS = 2**12, 256  # each row's donors stay in cache


class LendingPredictor:
    def __init__(self, weights: Weights, schema: Schema, device_name: str) -> None:
        tensors, width = weights.tensors, schema.width
        self.network = GuidedPredictor(weights, schema, device_name)
        self.scaling, self.bounds = Scaling(tensors["centre"], tensors["scale"]), schema.bounds
        self.means, self.mean_columns = tensors["means"], weights.config[DONORS]["mean_columns"]
        self.candidates = weights.config[DONORS]["candidates"]
        self.pool = DonorPool.of(self.scaling.apply(tensors[ROWS]), tensors[GUESSES], schema.levels)
        self.metric = networks.restore(networks.blank(Metric, width), tensors, METRIC)
        self.gate = networks.restore(networks.blank(Gate, width), tensors, GATE)
        size = min(MOST_ROWS, BATCH_CELLS >> (width - 1).bit_length())
        self.batches = hardware.Batches(torch.device("cpu"), max(hardware.FEWEST_ROWS, size))

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return self.with_std(rows).values

    def with_std(self, rows: np.ndarray) -> Estimates:
        scaled, scale = self.scaling.apply(rows), self.scaling.scale
        lent, widths = np.empty_like(scaled), np.empty_like(scaled)
        self.batches.run(self._lend, [scaled, *self.network.guess(rows)], [lent, widths])
        estimates, columns = lent * scale + self.scaling.centre, self.mean_columns
        std = np.minimum(widths * scale, np.ptp(self.bounds, axis=0)) / Z
        std[:, columns] = np.hypot(std[:, columns], estimates[:, columns] - self.means[columns])
        estimates[:, columns] = self.means[columns]
        filled = np.where(np.isnan(rows), estimates.clip(*self.bounds).astype(rows.dtype), rows)
        return Estimates(filled, std.astype(rows.dtype))

    def _lend(
        self, rows: Tensor, estimates: Tensor, widths: Tensor, lent: Tensor, lent_widths: Tensor
    ) -> None:
        nearest = self.pool.nearest(self.pool.coefficients(rows, self.metric), self.candidates)
        loan = self.gate(Queries(rows, estimates, widths), self.pool, nearest, self.metric.weights)
        lent.copy_(loan.estimates)
        lent_widths.copy_(loan.widths)
