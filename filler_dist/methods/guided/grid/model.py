"""From windows to weights, and from weights to a predictor."""

import math
from dataclasses import asdict, replace

import numpy as np
import torch
from torch import Tensor

from filler_dist.methods.base import Estimates, Training, Weights
from filler_dist.methods.guided.config import TrainConfig
from filler_dist.methods.guided.grid.batches import TileSampler
from filler_dist.methods.guided.grid.network import TileArchitecture, TileNetwork
from filler_dist.methods.guided.grid.pyramid import trim
from filler_dist.methods.guided.grid.sample import TileSample
from filler_dist.methods.guided.grid.scenes import Box, cut, interior, restore
from filler_dist.methods.guided.grid.tiling import INTERPOLATION, NETWORK, GuidedTiling
from filler_dist.methods.guided.grid.training import fit
from filler_dist.methods.guided.grid.validation import check
from filler_dist.methods.nn import hardware, networks
from filler_dist.methods.tiles import TilePredictor, Window
from filler_dist.methods.validation.calibration import Z
from filler_dist.methods.validation.scoring import Validation
from filler_dist.stats.statistics import Statistics

CHANNELS = (24, 32, 48)  # wider networks were no more accurate, and fill more slowly
BATCH_CELLS, MOST_STEPS, RATE = 2**13, 1500, 3.5e-3
PIECE_CELLS = 2**18  # in all variables, margins included
GPU_PIECES = 16  # at once


def train(
    windows: list[Window], tiling: GuidedTiling, statistics: Statistics, training: Training
) -> tuple[Weights, Validation | None]:
    """Fit on the windows' interiors. `statistics` are each variable's, over all the data."""
    teacher = TileSampler(TileSample(windows, tiling), np.random.default_rng([training.seed, 3]))
    shape, recipe = choose(teacher)
    if training.steps is not None and teacher.sample.cells:
        recipe = replace(recipe, steps=training.steps)
    network, steps = fit(teacher, shape, recipe, training)
    factors, result = check(network, teacher, statistics)
    tensors = networks.export(network, "network.") | {"factors": factors}
    config = {"shape": asdict(shape), "steps": steps, "tiling": tiling.to_json()}
    return Weights(config, tensors), result


def choose(teacher: TileSampler) -> tuple[TileArchitecture, TrainConfig]:
    """The defaults, from the size of the sample."""
    sample = teacher.sample
    batches = sample.variables * math.prod(teacher.size) / BATCH_CELLS  # in one tile
    # Less data is learned sooner, and a step that reads more cells learns more.
    steps = math.ceil(min(MOST_STEPS, 5 * math.sqrt(sample.cells)) / max(1, batches) ** 0.75)
    tiles = max(1, round(1 / batches))
    return TileArchitecture(sample.variables, CHANNELS), TrainConfig(
        steps, tiles, rate=RATE, decay=0.02
    )


def load(weights: Weights, tiling: GuidedTiling, device: str) -> TilePredictor:
    """Put fitted weights on a device."""
    return _Tiled(weights, tiling, hardware.locate(device))


class _Tiled:
    def __init__(self, weights: Weights, tiling: GuidedTiling, device: torch.device) -> None:
        with torch.device("meta"):
            self.network = TileNetwork(TileArchitecture(**weights.config["shape"]))
        networks.restore(self.network, weights.tensors, "network.").to(device)
        self.tiling, self.together = tiling, GPU_PIECES if hardware.is_gpu(device) else 1
        self.batches = hardware.Batches(device, self.together, padded=False)
        self.factors = (weights.tensors["factors"] / Z).astype(np.float32)[:, None, None]

    def __call__(self, window: Window, wanted: np.ndarray, with_std: bool) -> Estimates:
        values, std = np.zeros((2, *wanted.shape), np.float32)
        inside = interior(window, self.tiling)
        side = max(48, math.isqrt(PIECE_CELLS // wanted.shape[1]) - 2 * self.tiling.halo.cells)
        for box in inside.split(side, side):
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
        found = self.network(self.network.gather(scenes, (INTERPOLATION, INTERPOLATION)))
        for place, result in zip(parts[-2:], found, strict=True):
            place.copy_(trim(result, NETWORK).reshape(place.shape))
