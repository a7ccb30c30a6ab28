"""What a few tiles say about each variable, which the first estimate rests on."""

import math

import numpy as np

from filler_dist.methods.guided.grid.batches import TileSampler
from filler_dist.methods.guided.grid.features import Covariates
from filler_dist.methods.guided.grid.scenes import cut

CELLS = 2**17
LAG = 4  # fields are compared by their changes over this many cells
SMOOTHEST, USUAL_ROUGHNESS = 1e-4, 0.1  # in standard deviations
FEW_PAIRS = 30  # on which a covariance counts half
RIDGE = 0.02


def measure(teacher: TileSampler) -> Covariates[np.ndarray]:
    anomalies = _anomalies(teacher)
    own = _changes(anomalies[:, 0], LAG)
    between = _changes(anomalies[:, 1:3].mean(axis=1), LAG)
    steps = np.ma.masked_invalid(np.abs(_changes(anomalies[:, 0], 1)))
    roughness = steps.mean(axis=1).filled(USUAL_ROUGHNESS).clip(SMOOTHEST)

    # Without evidence, half of what the steps on either side share is taken to last.
    prior = FEW_PAIRS * roughness**2
    shared, power = np.nansum(own * between, 1), np.nansum(between**2 * np.isfinite(own), 1)
    persistence = ((shared + prior / 2) / (power + prior)).clip(0, 1)
    return Covariates(roughness, persistence, _regress(own))


def _anomalies(teacher: TileSampler) -> np.ndarray:
    """(v, offsets, tiles, h, w). Those of a single scene are its values."""
    sample = teacher.sample
    if not sample.cells:
        return np.full((sample.variables, 3, 1, LAG + 1, LAG + 1), np.nan)
    tiles = []
    for _ in range(np.clip(CELLS // (sample.variables * math.prod(teacher.size)), 8, 32)):
        window, step, box = sample.draw(teacher.size, teacher.rng)
        scene = cut(sample.windows[window], sample.tiling, step, box)
        is_alone = ~scene.support.any(axis=(2, 3), keepdims=True)
        usual = np.where(scene.support > 0, scene.usual, np.where(is_alone, 0, np.nan))
        tiles.append(scene.values[:, :3] - usual)
    return np.stack(tiles, axis=2)


def _changes(fields: np.ndarray, lag: int) -> np.ndarray:
    """(v, n), along both axes."""
    both = fields[..., lag:] - fields[..., :-lag], fields[..., lag:, :] - fields[..., :-lag, :]
    return np.hstack([changes.reshape(len(fields), -1) for changes in both])


def _regress(changes: np.ndarray) -> np.ndarray:
    """Each variable on the others."""
    known, changes = np.isfinite(changes).astype(float), np.nan_to_num(changes)
    covariance = changes @ changes.T / (known @ known.T + FEW_PAIRS)
    spread = np.sqrt(covariance.diagonal()).clip(SMOOTHEST)
    # Variables need not share their gaps, so these correlations may be of no joint distribution.
    powers, axes = np.linalg.eigh(covariance / np.outer(spread, spread))
    precision = axes / (powers.clip(0) + RIDGE) @ axes.T
    slopes = np.eye(len(spread)) - precision / precision.diagonal()[:, None]
    return slopes * spread[:, None] / spread
