"""Fitting a network to the lessons of a cube."""

import itertools

import numpy as np
import torch
from torch import Tensor, nn

from filler_dist.methods.base import Training
from filler_dist.methods.guided.config import TrainConfig
from filler_dist.methods.guided.grid import covariates
from filler_dist.methods.guided.grid.batches import HELD_MARGIN, MARGIN, TileSampler
from filler_dist.methods.guided.grid.features import TileFeatures, by_scene
from filler_dist.methods.guided.grid.network import NARROWEST, TileArchitecture, TileNetwork
from filler_dist.methods.guided.grid.pyramid import trim
from filler_dist.methods.guided.grid.scenes import Scene
from filler_dist.methods.guided.training import train_loop
from filler_dist.methods.nn import hardware, networks
from filler_dist.methods.validation.calibration import LEVEL

WATCHED_CELLS = 2**17  # in the held-back tiles by which weights are compared
LENIENCE = 0.99  # those tiles are few, so later weights win unless they are clearly worse
SPREAD_WEIGHT = 0.3


def fit(
    teacher: TileSampler, shape: TileArchitecture, recipe: TrainConfig, training: Training
) -> tuple[TileNetwork, int]:
    """The best network, and the steps that it had taken."""
    device = hardware.locate(training.device)
    network, bfloat16 = _start(teacher, shape).to(device), hardware.has_bfloat16(device)
    watched = [
        (read(network, scene), hardware.upload(truth, device)) for scene, truth in _watched(teacher)
    ]

    def draw(tiles: int) -> list[np.ndarray]:
        scene, truth, turns = teacher.lesson(tiles)
        return [truth, turns, *scene]

    def loss(truth: Tensor, turns: Tensor, *scene: Tensor) -> Tensor:
        clues = network.gather(scene, (0, MARGIN))
        with hardware.products(device, bfloat16):
            estimates, widths = network(clues, turns)
        return _loss(estimates, widths, truth, by_scene(network.roughness, truth))

    checks = itertools.count()

    @torch.no_grad()
    def held_error(average: TileNetwork) -> float:
        """Absolute, since a few tiles would decide a sum of squares."""
        total = torch.zeros((), device=device)
        for clues, truth in watched:
            misses = trim(average(clues)[0], HELD_MARGIN - MARGIN) - truth
            total += (misses.abs() / by_scene(average.roughness, truth)).nansum()
        return total.item() * LENIENCE ** next(checks)

    return train_loop(network, draw, loss, held_error, recipe, training)


def read(network: TileNetwork, scene: Scene[np.ndarray]) -> TileFeatures:
    device = network.roughness.device
    return network.gather([hardware.upload(part, device) for part in scene], (0, MARGIN))


def _loss(estimates: Tensor, widths: Tensor, truth: Tensor, roughness: Tensor) -> Tensor:
    """Squared errors over their foreseen size, so that the hardest gaps do not drown the rest.

    The widths learn by quantile regression of the errors' logarithm.
    """
    asked = ~truth.isnan()
    misses = (estimates - truth.nan_to_num()) * asked
    size = widths.detach() + 0.3 * roughness
    squares = nn.functional.huber_loss(misses / size, torch.zeros_like(size), "none", delta=1.0)
    excess = (misses.detach().abs() + NARROWEST * roughness).log() - widths.log()
    spread = torch.maximum(LEVEL * excess, (LEVEL - 1) * excess) * asked
    weights = size / roughness / asked.sum().clamp(min=1)
    return (weights * squares).sum() + SPREAD_WEIGHT * spread.sum() / asked.sum().clamp(min=1)


def _watched(teacher: TileSampler) -> list[tuple[Scene[np.ndarray], np.ndarray]]:
    cells = np.cumsum([holdout.cells.size for holdout in teacher.holdout])
    return [
        teacher.test(holdout)
        for holdout in teacher.holdout[: cells.searchsorted(WATCHED_CELLS) + 1]
    ]


def _start(teacher: TileSampler, shape: TileArchitecture) -> TileNetwork:
    """A network that leaves the first estimate as it is."""
    with torch.device("meta"):
        network = TileNetwork(shape)
    networks.initialise(network, torch.Generator().manual_seed(int(teacher.rng.integers(2**63))))
    for layer in (network.decoder, network.spread, network.read_kind):
        for parameter in layer.parameters():
            nn.init.zeros_(parameter)
    for name, trait in covariates.measure(teacher)._asdict().items():
        setattr(network, name, torch.from_numpy(trait).float())
    return network
