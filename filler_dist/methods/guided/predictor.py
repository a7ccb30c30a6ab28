"""From weights to a predictor."""

from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor, nn

from filler_dist.methods.base import Estimates, Predictor, Schema, Weights
from filler_dist.methods.guided.config import Architecture, find_picture
from filler_dist.methods.guided.images import ImageNetwork
from filler_dist.methods.guided.quantile_head import QuantileHead
from filler_dist.methods.guided.scaling import FARTHEST
from filler_dist.methods.guided.search import Network
from filler_dist.methods.guided.tables import TableNetwork
from filler_dist.methods.nn import hardware, networks
from filler_dist.methods.nn.merging import Merger
from filler_dist.methods.validation.calibration import Z

# A batch keeps a GPU busy for longer than its kernels take to launch.
GPU_BATCH_CELLS, GPU_BATCH_ROWS = 2**22, 2**15


def load(weights: Weights, schema: Schema, device: str) -> Predictor:
    """Put fitted weights on a device."""
    return _Guided(weights, schema, hardware.locate(device))


def build(schema: Schema, shape: Architecture) -> ImageNetwork | TableNetwork:
    picture = find_picture(schema)
    with torch.device("meta"):
        if picture is not None:
            return ImageNetwork(picture, shape)
        return TableNetwork(schema.width, schema.levels, shape)


def build_spread(network: Network, width: int) -> QuantileHead:
    with torch.device("meta"):
        return QuantileHead(width, *network.reading_sizes)


class _Guided:
    def __init__(self, weights: Weights, schema: Schema, device: torch.device) -> None:
        config, self.tensors, self.device = weights.config, weights.tensors, device
        self.network = build(schema, Architecture(**config["shape"]))
        networks.restore(self.network, self.tensors, "network.").to(device)
        self.bfloat16 = config["bfloat16"] and hardware.has_bfloat16(device)
        self.centre, self.scale, self.means = (
            torch.tensor(self.tensors[name], device=device) for name in ("centre", "scale", "means")
        )
        self.ranges = torch.tensor(np.ptp(schema.bounds, axis=0), device=device)
        self.mean_columns = torch.tensor(config["mean_columns"], dtype=torch.long, device=device)
        self.merge = Merger(schema, device)
        on_gpu = min(GPU_BATCH_ROWS, GPU_BATCH_CELLS // 2 ** (schema.width - 1).bit_length())
        self.batches = hardware.Batches(
            device, on_gpu if hardware.is_gpu(device) else config["batch_rows"]
        )

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        filled = np.empty(rows.shape, rows.dtype)
        self.batches.run(self._fill, [rows], [filled])
        return filled

    def with_std(self, rows: np.ndarray) -> Estimates:
        both = Estimates(np.empty(rows.shape, rows.dtype), np.empty(rows.shape, rows.dtype))
        self.batches.run(partial(self._fill_with_std, self.spread), [rows], both)
        return both

    @cached_property
    def spread(self) -> nn.Module:
        blank = build_spread(self.network, len(self.ranges))
        return networks.restore(blank, self.tensors, "spread.").to(self.device)

    def _fill(self, rows: Tensor, filled: Tensor) -> None:
        with hardware.products(self.device, self.bfloat16):
            scaled = self.network(self._scaled(rows))
        self._finish(scaled * self.scale + self.centre, rows, filled)

    def _fill_with_std(self, spread: nn.Module, rows: Tensor, filled: Tensor, std: Tensor) -> None:
        with hardware.products(self.device, self.bfloat16):
            reading = self.network.read(self._scaled(rows))
        with hardware.products(self.device, bfloat16=False):
            widths = (spread(reading, rows.isnan()) * self.scale).minimum(self.ranges) / Z
        estimates = reading.estimates * self.scale + self.centre
        # The widths are about the network's estimates, and the mean lies apart from those.
        columns = self.mean_columns
        apart = estimates[:, columns] - self.means[columns]
        std.copy_(widths.index_copy_(1, columns, widths[:, columns].hypot(apart)))
        self._finish(estimates, rows, filled)

    def _scaled(self, rows: Tensor) -> Tensor:
        """`Scaling.apply`, on the device."""
        return (rows - self.centre).div_(self.scale).clamp_(-FARTHEST, FARTHEST).float()

    def _finish(self, estimates: Tensor, rows: Tensor, filled: Tensor) -> None:
        means = self.means[self.mean_columns].expand(len(rows), -1)
        self.merge(filled.copy_(estimates.index_copy_(1, self.mean_columns, means)), rows)
