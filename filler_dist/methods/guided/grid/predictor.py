"""From weights to a predictor."""

import math
from collections.abc import Iterator
from itertools import compress, islice

import numpy as np
from torch import Tensor

from filler_dist.methods.base import Estimates, Weights
from filler_dist.methods.guided.grid.earlier import with_guides
from filler_dist.methods.guided.grid.excerpts import Excerpt
from filler_dist.methods.guided.grid.features import trim
from filler_dist.methods.guided.grid.guides import RegionalGuides
from filler_dist.methods.guided.grid.history import Memory
from filler_dist.methods.guided.grid.network import TileArchitecture, TileNetwork
from filler_dist.methods.guided.grid.scenes import GUIDES, Box, Scene, cut, interior, restore
from filler_dist.methods.guided.grid.tiling import GUIDED, INTERPOLATION, NETWORK, GuidedTiling
from filler_dist.methods.nn import hardware, networks
from filler_dist.methods.tiles import Window
from filler_dist.methods.validation.calibration import Z

PIECE_CELLS = 2**18  # in all variables, without halos
AROUND = 2 * INTERPOLATION + NETWORK  # the halo of a scene
GROUP_STEPS = 8  # that share the work on their history
GPU_PIECES = GROUP_STEPS  # at once


class GridPredictor:
    def __init__(self, weights: Weights, tiling: GuidedTiling, device_name: str) -> None:
        device = hardware.locate(device_name)
        blank = networks.blank(TileNetwork, TileArchitecture(**weights.config["shape"]))
        tensors = weights.tensors if tiling.slots else with_guides(weights.tensors)
        self.network = networks.restore(blank, tensors, "network.").to(device)
        self.tiling, self.together = tiling, GPU_PIECES if hardware.is_gpu(device) else 1
        self.batches = hardware.Batches(device, self.together, padded=False)
        self.memories = [Memory(*row) for row in weights.config.get("memories", ())]
        self.factors = (tensors["factors"] / Z).astype(np.float32)[:, None, None]

    def __call__(self, window: Window, wanted: np.ndarray, with_std: bool) -> Estimates:
        values, std = np.zeros((2, *wanted.shape), np.float32)
        inside, first = interior(window, self.tiling.halo), self.tiling.halo.steps
        side = max(48, math.isqrt(PIECE_CELLS // wanted.shape[1]))
        steps = np.flatnonzero(wanted.any(axis=(1, 2, 3)))
        for group in np.split(steps, np.flatnonzero(np.diff(steps // GROUP_STEPS)) + 1):
            guides = self._guides(window, group + first)
            for box in inside.split(side, self.tiling.halo.stride):
                piece = box.within(inside)
                is_wanted = [piece.of(wanted[step]).any() for step in group]
                if not any(is_wanted):
                    continue
                scenes = compress(self._scenes(window, group + first, box, guides), is_wanted)
                own = group[is_wanted]
                for some in np.split(own, range(self.together, len(own), self.together)):
                    estimates, widths = self._estimate(window, [*islice(scenes, len(some))], box)
                    piece.of(values)[some] = estimates
                    if with_std:
                        piece.of(std)[some] = widths * self.factors
        return Estimates(values, std)

    def _guides(self, window: Window, steps: np.ndarray) -> list[RegionalGuides]:
        whole = Box(0, 0, *window.values.shape[2:])
        return [
            RegionalGuides(Excerpt(window, self.tiling, variable, memory, steps.tolist()), whole)
            for variable, memory in enumerate(self.memories if len(steps) else ())
        ]

    def _scenes(
        self, window: Window, steps: np.ndarray, box: Box, guides: list[RegionalGuides]
    ) -> Iterator[Scene[np.ndarray]]:
        around, guided = box.grown(AROUND), box.grown(GUIDED)
        found = np.zeros((len(steps), window.values.shape[1], GUIDES, *around[2:]), np.float32)
        for variable, own in enumerate(guides):
            own.write(guided, guided.within(around).of(found[:, variable]))
        for step, planes in zip(steps, found, strict=True):
            yield cut(window, self.tiling, step, around, planes)

    def _estimate(
        self, window: Window, scenes: list[Scene[np.ndarray]], box: Box
    ) -> tuple[np.ndarray, np.ndarray]:
        found = np.empty((2, len(scenes), window.values.shape[1], *box[2:]), np.float32)
        self.batches.run(self._work, [*map(np.stack, zip(*scenes, strict=True))], [*found])
        return restore(window, self.tiling, *found)

    def _work(self, *parts: Tensor) -> None:
        scenes = [part.flatten(0, 1) for part in parts[:-2]]
        found = self.network(self.network.features(scenes, (INTERPOLATION, INTERPOLATION)))
        for target, result in zip(parts[-2:], found, strict=True):
            target.copy_(trim(result, NETWORK).reshape(target.shape))
