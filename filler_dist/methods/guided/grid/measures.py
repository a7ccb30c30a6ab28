"""The statistics that a first estimate rests on, measured on a few tiles before training."""

import math
from functools import cache
from typing import Any

import numpy as np
import torch

from filler_dist.methods.guided.grid.batches import TILE_HALO, TilePosition, TileSample, TileSampler
from filler_dist.methods.guided.grid.excerpts import ALL, Excerpt
from filler_dist.methods.guided.grid.history import History, Memory
from filler_dist.methods.guided.grid.network import TileNetwork
from filler_dist.methods.guided.grid.scenes import cut
from filler_dist.methods.guided.grid.squares import SQUARE

MEASURED_CELLS = 2**17
LAG = 4  # fields are compared by their changes over this many cells
SMOOTHEST, DEFAULT_ROUGHNESS = 1e-4, 0.1  # in standard deviations
FEW_PAIRS = 30  # on which a covariance counts half
RIDGE = 0.02
HISTORIES, GUIDED_TILES = 384, 64  # in all variables
CHOICES: dict[str, tuple[Any, ...]] = {
    "stiffness": (0.02, 0.1, 1.0, 1000.0),
    "nugget": (0.0, 0.3, 1.0, 3.0),
    "fading": (0.01, 0.1, 0.3, 1.0, 10.0),
    "clarity": (0.0, 1.0, 2.0, 3.0),
    "lean": (-1.0, -0.5, 0.0, 0.5, 1.0),
    "sharpness": (1, 2, 3),
}
POWER = 0.25  # of a square's squared errors, so that a few hazy or snowy dates do not decide
CAUTION = 0.015  # of the error: the price of each move away from interpolation in time
CHANCE = 0.001  # of the error: a smaller gain changes nothing
# Whether the composites are compared, and the ridge.
REGRESSIONS = (False, 0.1), (False, 3.0), (True, 0.03), (True, 0.3)
DOUBT = 0.1  # a ridge, in tiles
LEAST_GAIN = 0.02  # of the squared error, for which comparing is worth its time


def choose_memories(sample: TileSample, rng: np.random.Generator) -> list[Memory]:
    """For each variable, the one by which a cell's other steps predict it best."""
    count = min(max(32, HISTORIES // sample.variables), sample.cells // 64)
    positions = sample.spread(count, SQUARE, rng)
    return [_choose_memory(sample, positions, variable) for variable in range(sample.variables)]


def _choose_memory(sample: TileSample, positions: list[TilePosition], variable: int) -> Memory:
    tiling, references = sample.tiling, np.empty((1, 1, 3, ALL), np.float32)
    reach = tiling.halo.steps

    @cache
    def histories(stiffness: float) -> list[History]:
        memory = Memory(stiffness=stiffness)
        return [
            Excerpt(sample.windows[window], tiling, variable, memory, [step]).history(box, ALL)
            for window, step, box in positions
        ]

    @cache
    def error(memory: Memory) -> float:
        total = 0.0
        for own in histories(memory.stiffness):
            found = own.recall(reach, reach, memory, references)
            misses = (found.expected - own.values[..., reach, :]) * own.seen[..., reach, :]
            total += float(np.square(misses * found.is_known).sum()) ** POWER
        usual = Memory()
        boldness = (memory.fading > usual.fading) + (memory.nugget > usual.nugget)
        return total * (1 + CAUTION * boldness)

    memory = Memory()
    for name, values in [*CHOICES.items()] * 2:
        best = min((memory._replace(**{name: x}) for x in values), key=error)
        memory = best if error(best) < (1 - CHANCE) * error(memory) else memory
    return memory


def choose_regressions(network: TileNetwork, sampler: TileSampler) -> np.ndarray:
    """Settle the sampler's memories, and return the (v, 2) reliance that they give."""
    seed, memories, trials = int(sampler.rng.integers(2**32)), sampler.memories, []
    for compares, ridge in REGRESSIONS:
        tried = [memory._replace(compares=compares, ridge=ridge) for memory in memories]
        reliance, errors = _reliance(network, sampler.with_memories(tried, seed))
        trials.append((errors + LEAST_GAIN * compares, tried, reliance))
    best = np.argmin([errors for errors, *_ in trials], axis=0)
    sampler.memories = [trials[n][1][variable] for variable, n in enumerate(best)]
    return np.stack([trials[n][2][variable] for variable, n in enumerate(best)])


@torch.no_grad()
def _reliance(network: TileNetwork, sampler: TileSampler) -> tuple[np.ndarray, np.ndarray]:
    """The regression of the guide's errors on the way to interpolation, and what it leaves."""
    sample = sampler.sample
    tiles = [np.zeros((sample.variables, 3, 3))]
    for _ in range(min(max(16, GUIDED_TILES // sample.variables), sample.cells // SQUARE**2)):
        scene, truth = sampler.training_tile(sample.draw(sampler.rng), outages=0)
        found = network.features(scene, (0, TILE_HALO))
        fields = np.concatenate([found.advice.numpy(), truth - found.start.numpy()], axis=1)
        fields = np.where(np.isnan(truth), 0, fields).reshape(len(truth), 3, -1).astype(np.float64)
        tiles.append(fields @ fields.swapaxes(1, 2))
    # Each tile counts about alike, or a hazy one would decide.
    products = np.array(tiles)
    squares = products[..., 2:, 2:]
    total = (products / (squares + squares.mean(axis=0) / 10 + 1e-30)).sum(axis=0)
    slopes = np.linalg.solve(total[:, :2, :2] + DOUBT * np.eye(2), total[:, :2, 2:])
    signs = np.concatenate([slopes, -np.ones_like(slopes[:, :1])], axis=1)
    left = (signs * (products @ signs)).sum(axis=(2, 3))
    return slopes[..., 0], np.log(left + 1e-12).mean(axis=0)


def measure(sampler: TileSampler) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each variable's roughness, persistence and partners, as a `TileNetwork` has them."""
    anomalies = _anomalies(sampler)
    own = _changes(anomalies[:, 0], LAG)
    between = _changes(anomalies[:, 1:3].mean(axis=1), LAG)
    steps = np.ma.masked_invalid(np.abs(_changes(anomalies[:, 0], 1)))
    roughness = steps.mean(axis=1).filled(DEFAULT_ROUGHNESS).clip(SMOOTHEST)

    # Without evidence, half of what the steps on either side share is taken to last.
    prior = FEW_PAIRS * roughness**2
    shared, power = np.nansum(own * between, 1), np.nansum(between**2 * np.isfinite(own), 1)
    persistence = ((shared + prior / 2) / (power + prior)).clip(0, 1)
    return roughness, persistence, _regress(own)


def _anomalies(sampler: TileSampler) -> np.ndarray:
    """(v, offsets, tiles, h, w). Those of a single scene are its values."""
    sample = sampler.sample
    if not sample.cells:
        return np.full((sample.variables, 3, 1, LAG + 1, LAG + 1), np.nan)
    tiles = []
    for _ in range(np.clip(MEASURED_CELLS // (sample.variables * math.prod(sample.size)), 8, 32)):
        window, step, box = sample.draw(sampler.rng)
        scene = cut(sample.windows[window], sample.tiling, step, box)
        is_alone = ~scene.counts.any(axis=(2, 3), keepdims=True)
        climatology = np.where(scene.counts > 0, scene.climatology, np.where(is_alone, 0, np.nan))
        tiles.append(scene.values[:, :3] - climatology)
    return np.stack(tiles, axis=2)


def _changes(fields: np.ndarray, lag: int) -> np.ndarray:
    """(v, n), along both axes."""
    both = fields[..., lag:] - fields[..., :-lag], fields[..., lag:, :] - fields[..., :-lag, :]
    return np.hstack([changes.reshape(len(fields), -1) for changes in both])


def _regress(changes: np.ndarray) -> np.ndarray:
    """Each variable on the others."""
    known, changes = np.isfinite(changes).astype(float), np.nan_to_num(changes)
    covariance = changes @ changes.T / (known @ known.T + FEW_PAIRS)
    std = np.sqrt(covariance.diagonal()).clip(SMOOTHEST)
    # Variables need not share their gaps, so these correlations may be of no joint distribution.
    powers, axes = np.linalg.eigh(covariance / np.outer(std, std))
    precision = axes / (powers.clip(0) + RIDGE) @ axes.T
    slopes = np.eye(len(std)) - precision / precision.diagonal()[:, None]
    return slopes * std[:, None] / std
