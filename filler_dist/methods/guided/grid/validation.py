"""Validating a tiled fit on its holdout, and calibrating its standard deviations."""

import numpy as np
import torch

from filler_dist.methods.guided.grid.batches import (
    HOLDOUT_HALO,
    TILE_HALO,
    TileHoldout,
    TileSampler,
)
from filler_dist.methods.guided.grid.features import trim
from filler_dist.methods.guided.grid.network import TileNetwork
from filler_dist.methods.guided.grid.scenes import mean_of_others, restore, units
from filler_dist.methods.guided.grid.tiling import RAW, VALUE
from filler_dist.methods.validation.calibration import cross_calibrate
from filler_dist.methods.validation.scoring import Validation, require_finite, unit_name
from filler_dist.stats.statistics import Statistics


def validate(
    network: TileNetwork, sampler: TileSampler, statistics: Statistics
) -> tuple[np.ndarray, Validation | None]:
    """Each variable's factor for the network's widths, and the validation if there is a holdout."""
    count = sampler.sample.variables
    if not sampler.holdout:
        return np.ones(count), None
    tiles = [_measure(network, sampler, tile, statistics) for tile in sampler.holdout]
    variable, errors, mean_errors, widths = map(np.concatenate, zip(*tiles, strict=True))
    require_finite(errors)
    by_tile = np.array([tile.cells.sum() for tile in sampler.holdout])
    factors, coverage = cross_calibrate(errors, widths, widths > 0, by_tile, variable, count)

    std = np.where((statistics.std > 0) & (count > 1), statistics.std, 1.0)[variable]
    return factors, Validation(
        cells=len(errors),
        error=_rms(errors / std),
        mean_error=_rms(mean_errors / std),
        unit=unit_name(count == 1),
        columns={
            number: (_rms(errors[own]), _rms(mean_errors[own]))
            for number in range(count)
            if (own := variable == number).any()
        },
        coverage=coverage,
    )


def _rms(errors: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(errors, dtype=np.float64))))


@torch.no_grad()
def _measure(
    network: TileNetwork, sampler: TileSampler, holdout: TileHoldout, statistics: Statistics
) -> tuple[np.ndarray, ...]:
    """Each held-out cell's variable, error, mean's error and width, in the data's units."""
    position, cells, _ = holdout
    window, tiling = sampler.sample.windows[position.window], sampler.sample.tiling
    outputs = network(network.features(sampler.holdout_tile(holdout)[0], (0, TILE_HALO)))
    scaled = (trim(part, HOLDOUT_HALO - TILE_HALO)[:, 0].cpu().numpy() for part in outputs)
    estimates, widths = restore(window, tiling, *scaled)
    estimates = estimates.clip(statistics.minimum[:, None, None], statistics.maximum[:, None, None])

    truth = position.box.of(window.values[position.step])
    feature = RAW if any(tiling.asinh_scales) else VALUE
    means, counts = mean_of_others(window, position.step, position.box, feature, truth)
    overall = np.where(tiling.asinh_scales, statistics.mean, units(window)[0].ravel())
    means = np.where(counts > 0, means, overall[:, None, None])
    errors, mean_errors = (np.abs(guess - truth)[cells] for guess in (estimates, means))
    return np.nonzero(cells)[0], errors, mean_errors, widths[cells]
