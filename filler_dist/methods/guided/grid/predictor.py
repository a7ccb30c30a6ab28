"""From weights to a predictor."""

import math

import numpy as np
from torch import Tensor

from filler_dist.methods.base import Estimates, Weights
from filler_dist.methods.guided.grid.features import trim
from filler_dist.methods.guided.grid.network import TileArchitecture, TileNetwork
from filler_dist.methods.guided.grid.scenes import Box, cut, interior, restore
from filler_dist.methods.guided.grid.tiling import INTERPOLATION, NETWORK, GuidedTiling
from filler_dist.methods.nn import hardware, networks
from filler_dist.methods.tiles import Window
from filler_dist.methods.validation.calibration import Z

PIECE_CELLS = 2**18  # in all variables, halos included
GPU_PIECES = 16  # at once


class GridPredictor:
    def __init__(self, weights: Weights, tiling: GuidedTiling, device_name: str) -> None:
        device = hardware.locate(device_name)
        blank = networks.blank(TileNetwork, TileArchitecture(**weights.config["shape"]))
        self.network = networks.restore(blank, weights.tensors, "network.").to(device)
        self.tiling, self.together = tiling, GPU_PIECES if hardware.is_gpu(device) else 1
        self.batches = hardware.Batches(device, self.together, padded=False)
        self.factors = (weights.tensors["factors"] / Z).astype(np.float32)[:, None, None]

    def __call__(self, window: Window, wanted: np.ndarray, with_std: bool) -> Estimates:
        values, std = np.zeros((2, *wanted.shape), np.float32)
        inside = interior(window, self.tiling)
        side = max(48, math.isqrt(PIECE_CELLS // wanted.shape[1]) - 2 * self.tiling.halo.cells)
        for box in inside.split(side):
            piece = box.within(inside)
            steps = np.flatnonzero(piece.of(wanted).any(axis=(1, 2, 3)))
            for start in range(0, len(steps), self.together):
                group = steps[start : start + self.together]
                estimates, widths = self._estimate(window, group + self.tiling.halo.steps, box)
                piece.of(values)[group] = estimates
                if with_std:
                    piece.of(std)[group] = widths * self.factors
        return Estimates(values, std)

    def _estimate(
        self, window: Window, steps: np.ndarray, box: Box
    ) -> tuple[np.ndarray, np.ndarray]:
        around = box.grown(2 * INTERPOLATION + NETWORK)
        scenes = [cut(window, self.tiling, step, around) for step in steps]
        found = np.empty((2, len(steps), window.values.shape[1], *box[2:]), np.float32)
        self.batches.run(self._work, [*map(np.stack, zip(*scenes, strict=True))], [*found])
        return restore(window, self.tiling, *found)

    def _work(self, *parts: Tensor) -> None:
        scenes = [part.flatten(0, 1) for part in parts[:-2]]
        found = self.network(self.network.features(scenes, (INTERPOLATION, INTERPOLATION)))
        for target, result in zip(parts[-2:], found, strict=True):
            target.copy_(trim(result, NETWORK).reshape(target.shape))
