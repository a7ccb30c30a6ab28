"""From weights to a predictor, which works between the data's units and a network's."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from filler_dist.methods.base import Estimates, Schema, Weights
from filler_dist.methods.guided.config import Architecture, ImageShape, find_image
from filler_dist.methods.guided.images import ImageNetwork
from filler_dist.methods.guided.quantile_head import QuantileHead
from filler_dist.methods.guided.search import Network
from filler_dist.methods.guided.tables import TableNetwork
from filler_dist.methods.nn import hardware, networks
from filler_dist.methods.validation.calibration import Z
from filler_dist.methods.validation.holdout import is_table
from filler_dist.stats.statistics import Statistics

# A batch keeps a GPU busy for longer than its kernels take to launch. It holds a whole block of
# wide rows: a second one would be mostly padding.
GPU_BATCH_CELLS, GPU_BATCH_ROWS = 2**22, 2**15
SLAB_CELLS = 2**18
FARTHEST = 1e6  # in scaled units; keeps float32 finite on rows far outside the fit's range
HEAD = "spread."  # the prefix of the quantile head's weights in model files


@dataclass(frozen=True)
class Scaling:
    """A centre and a scale for each column, in float64. Codes of categories pass unchanged."""

    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, schema: Schema, image: ImageShape | None) -> Self:
        """Measure the training rows: the schema's statistics have seen the held-out cells."""
        seen = Statistics.of(rows)
        centre = np.where(seen.count > 0, seen.mean, schema.statistics.mean)
        scale = seen.std
        if image is not None:
            lay_out = np.tile if image.channels_last else np.repeat
            channel = lay_out(np.arange(image.channels), image.pixels)
            cells = np.maximum(np.bincount(channel, seen.count), 1)
            overall = (np.bincount(channel, seen.count * seen.mean) / cells)[channel]
            centre = np.where(seen.count > 0, centre, overall)
            scale = np.sqrt(np.bincount(channel, seen.squares) / cells)[channel]
        elif not is_table(schema):
            # Standardised, the rare values of a nearly constant column would drown the others.
            scale = np.maximum(scale, (seen.maximum - seen.minimum) / 4)
        low, high = schema.bounds
        scale = np.where(scale > 0, scale, np.where(high > low, high - low, 1.0))
        categories = list(schema.levels)
        centre[categories], scale[categories] = 0.0, 1.0
        return cls(centre, scale)

    def apply(self, rows: np.ndarray) -> np.ndarray:
        """Scale before the cast, or a large offset would use up float32's digits."""
        scaled = np.empty(rows.shape, np.float32)
        step = max(1, SLAB_CELLS // rows.shape[1])
        for start in range(0, len(rows), step):
            slab = rows[start : start + step] - self.centre
            slab /= self.scale
            slab.clip(-FARTHEST, FARTHEST, out=scaled[start : start + step])
        return scaled


def build(schema: Schema, arch: Architecture) -> Network:
    if image := find_image(schema):
        return networks.blank(ImageNetwork, image, arch)
    return networks.blank(TableNetwork, schema.width, schema.levels, arch)


class GuidedPredictor:
    def __init__(self, weights: Weights, schema: Schema, device_name: str) -> None:
        config, self.tensors = weights.config, weights.tensors
        self.device = device = hardware.locate(device_name)
        self.network = build(schema, Architecture(**config["shape"]))
        networks.restore(self.network, self.tensors, "network.").to(device)
        self.bfloat16 = config["bfloat16"] and hardware.has_bfloat16(device)
        self.centre, self.scale, self.means = (
            torch.tensor(self.tensors[name], device=device) for name in ("centre", "scale", "means")
        )
        self.ranges = torch.tensor(np.ptp(schema.bounds, axis=0), device=device)
        self.mean_columns = torch.tensor(config["mean_columns"], dtype=torch.long, device=device)
        self.merge = networks.Merger(schema, device)
        on_gpu = min(GPU_BATCH_ROWS, max(1, GPU_BATCH_CELLS // schema.width))
        size = on_gpu if hardware.is_gpu(device) else config["batch_rows"]
        self.batches = hardware.Batches(device, size)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        filled = np.empty(rows.shape, rows.dtype)
        self.batches.run(self._fill, [rows], [filled])
        return filled

    def with_std(self, rows: np.ndarray) -> Estimates:
        both = Estimates(np.empty(rows.shape, rows.dtype), np.empty(rows.shape, rows.dtype))
        self.batches.run(partial(self._fill_with_std, self.head), [rows], both)
        return both

    def guess(self, rows: np.ndarray) -> list[np.ndarray]:
        """The network's own estimates and their widths, in its scaled units."""
        both = [np.empty(rows.shape, np.float32) for _ in range(2)]
        self.batches.run(partial(self._guess, self.head), [rows], both)
        return both

    @cached_property
    def head(self) -> QuantileHead:
        blank = networks.blank(QuantileHead, self.network, len(self.ranges))
        return networks.restore(blank, self.tensors, HEAD).to(self.device)

    def _fill(self, rows: Tensor, filled: Tensor) -> None:
        with hardware.autocast(self.device, self.bfloat16):
            scaled = self.network(self._scaled(rows))
        self._finish(scaled * self.scale + self.centre, rows, filled)

    def _fill_with_std(self, head: nn.Module, rows: Tensor, filled: Tensor, std: Tensor) -> None:
        with hardware.autocast(self.device, self.bfloat16):
            activations = self.network.activations(self._scaled(rows))
        with hardware.autocast(self.device, bfloat16=False):
            widths = (head(activations, rows.isnan()) * self.scale).minimum(self.ranges) / Z
        estimates = activations.estimates * self.scale + self.centre
        # The widths are about the network's estimates, and the mean lies apart from those.
        columns = self.mean_columns
        apart = estimates[:, columns] - self.means[columns]
        std.copy_(widths.index_copy_(1, columns, widths[:, columns].hypot(apart)))
        self._finish(estimates, rows, filled)

    def _guess(self, head: QuantileHead, rows: Tensor, estimates: Tensor, widths: Tensor) -> None:
        activations = self.network.activations(self._scaled(rows))
        estimates.copy_(activations.estimates)
        widths.copy_(head.doubts(activations))

    def _scaled(self, rows: Tensor) -> Tensor:
        """`Scaling.apply`, on the device."""
        return (rows - self.centre).div_(self.scale).clamp_(-FARTHEST, FARTHEST).float()

    def _finish(self, estimates: Tensor, rows: Tensor, filled: Tensor) -> None:
        means = self.means[self.mean_columns].expand(len(rows), -1)
        self.merge(filled.copy_(estimates.index_copy_(1, self.mean_columns, means)), rows)
