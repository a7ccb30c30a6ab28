"""From windows to weights, which are validated and calibrated on the holdout."""

import itertools
import math
from dataclasses import asdict, replace

import numpy as np
import torch
from torch import Tensor, nn

from filler_dist.methods.base import Training, Weights
from filler_dist.methods.guided.grid.batches import (
    HOLDOUT_HALO,
    TILE_HALO,
    TileHoldout,
    TileSample,
    TileSampler,
)
from filler_dist.methods.guided.grid.features import by_scene, trim
from filler_dist.methods.guided.grid.measures import choose_memories, choose_regressions, measure
from filler_dist.methods.guided.grid.network import NARROWEST, TileArchitecture, TileNetwork
from filler_dist.methods.guided.grid.scenes import mean_of_others, restore, units
from filler_dist.methods.guided.grid.tiling import RAW, VALUE, GuidedTiling
from filler_dist.methods.nn import hardware, networks
from filler_dist.methods.nn.training import TrainConfig, quantile_loss, train_loop
from filler_dist.methods.tiles import Window
from filler_dist.methods.validation.calibration import COVERAGE, cross_calibrate
from filler_dist.methods.validation.scoring import Validation, require_finite, unit_name
from filler_dist.stats.statistics import Statistics

CHANNELS = (24, 32, 48)  # wider networks were no more accurate, and fill more slowly
BATCH_CELLS, MOST_STEPS, RATE = 2**13, 1400, 3.5e-3
VALIDATION_CELLS = 2**17  # in the held-out tiles by which weights are compared
LENIENCE = 0.99  # those tiles are few, so later weights win unless they are clearly worse
QUANTILE_WEIGHT = 0.5
DEEP = 0.005  # the share of shown cells around, below which a cell is deep in its gap
LEAST_NEAR = 0.05  # of the holdout, for the other cells to calibrate it alone
FEW = 64  # hidden cells, with which a tile counts half


def train(
    windows: list[Window], tiling: GuidedTiling, statistics: Statistics, training: Training
) -> tuple[Weights, Validation | None]:
    """Fit on the windows' interiors. `statistics` are each variable's, over all the data."""
    sample = TileSample(windows, tiling)
    rng = np.random.default_rng([training.seed, 3])
    sampler = TileSampler(sample, choose_memories(sample, rng), rng)
    arch, config = _choose(sample)
    if training.steps is not None and sample.cells:
        config = replace(config, steps=training.steps)
    device = hardware.locate(training.device)
    network, bfloat16 = _start(sampler, arch).to(device), hardware.has_bfloat16(device)
    cells = np.cumsum([tile.cells.size for tile in sampler.holdout])
    first_tiles = sampler.holdout[: cells.searchsorted(VALIDATION_CELLS) + 1]
    holdout = [
        (network.features(scene, (0, TILE_HALO)), hardware.upload(truth, device))
        for scene, truth in map(sampler.holdout_tile, first_tiles)
    ]

    def loss(truth: Tensor, flips: Tensor, *scene: Tensor) -> Tensor:
        features = network.features(scene, (0, TILE_HALO))
        with hardware.autocast(device, bfloat16):
            estimates, widths = network(features, flips)
        return _loss(estimates, widths, truth, by_scene(network.roughness, truth))

    validations = itertools.count()

    @torch.no_grad()
    def holdout_error(average: TileNetwork) -> float:
        """Absolute, since a few tiles would decide a sum of squares."""
        total = torch.zeros((), device=device)
        for features, truth in holdout:
            errors = trim(average(features)[0], HOLDOUT_HALO - TILE_HALO) - truth
            total += (errors.abs() / by_scene(average.roughness, truth)).nansum()
        return total.item() * LENIENCE ** next(validations)

    best, steps = train_loop(network, sampler.batch, loss, holdout_error, config, training.progress)
    factors, validation = validate(best, sampler, statistics)
    stored = {"shape": asdict(arch), "steps": steps, "tiling": tiling.to_json()}
    stored["memories"] = sampler.memories
    return Weights(stored, networks.export(best, "network.") | {"factors": factors}), validation


def _choose(sample: TileSample) -> tuple[TileArchitecture, TrainConfig]:
    """The defaults, from the size of the sample."""
    batches = sample.variables * math.prod(sample.size) / BATCH_CELLS  # in one tile
    # Less data is learned sooner, and a step that reads more cells learns more.
    steps = math.ceil(min(MOST_STEPS, 5 * math.sqrt(sample.cells)) / max(1, batches) ** 0.75)
    config = TrainConfig(steps, batch=max(1, round(1 / batches)), rate=RATE, decay=0.02)
    return TileArchitecture(sample.variables, CHANNELS), config


def _loss(estimates: Tensor, widths: Tensor, truth: Tensor, roughness: Tensor) -> Tensor:
    """Squared errors over their predicted size, so that the hardest gaps do not drown the rest.

    The widths learn by quantile regression of the errors' logarithm.
    """
    asked = ~truth.isnan()
    errors = (estimates - truth.nan_to_num()) * asked
    size = widths.detach() + 0.3 * roughness
    squares = nn.functional.huber_loss(errors / size, torch.zeros_like(size), "none", delta=1.0)
    excess = (errors.detach().abs() + NARROWEST * roughness).log() - widths.log()
    # Each tile counts alike, or those that hide a whole step would set the widths.
    pinball = quantile_loss(excess, COVERAGE) * asked / (asked.sum((2, 3), keepdim=True) + FEW)
    weights = size / roughness / asked.sum().clamp(min=1)
    return (weights * squares).sum() + QUANTILE_WEIGHT * pinball.sum() / len(pinball)


def _start(sampler: TileSampler, arch: TileArchitecture) -> TileNetwork:
    """A network that leaves the first estimate as it is."""
    network = networks.blank(TileNetwork, arch)
    networks.initialise(network, networks.generator_from(sampler.rng))
    networks.zero(network.decoder, network.spread, network.read_kind)
    statistics = (torch.from_numpy(x).float() for x in measure(sampler))
    network.roughness, network.persistence, network.partners = statistics
    network.reliance.zero_()
    network.reliance.copy_(torch.from_numpy(choose_regressions(network, sampler)))
    return network


def validate(
    network: TileNetwork, sampler: TileSampler, statistics: Statistics
) -> tuple[np.ndarray, Validation | None]:
    """Each variable's factor for the network's widths, and the validation if there is a holdout."""
    count = sampler.sample.variables
    if not sampler.holdout:
        return np.ones(count), None
    tiles = [_score_tile(network, sampler, tile, statistics) for tile in sampler.holdout]
    variable, errors, mean_errors, widths, shares = map(np.concatenate, zip(*tiles, strict=True))
    require_finite(errors)
    by_tile = np.array([tile.cells.sum() for tile in sampler.holdout])
    # Errors deep in a gap come in a few large patches, which would set the widths by chance.
    is_near = shares > DEEP
    counted = (widths > 0) & (is_near | (is_near.mean() < LEAST_NEAR))
    factors, coverage = cross_calibrate(errors, widths, counted, by_tile, variable, count)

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
def _score_tile(
    network: TileNetwork, sampler: TileSampler, holdout: TileHoldout, statistics: Statistics
) -> tuple[np.ndarray, ...]:
    """Each held-out cell's variable, error, mean's error and width, in the data's units."""
    position, cells, _ = holdout
    window, tiling = sampler.sample.windows[position.window], sampler.sample.tiling
    features = network.features(sampler.holdout_tile(holdout)[0], (0, TILE_HALO))
    outputs = *network(features), features.share
    *scaled, shares = (trim(part, HOLDOUT_HALO - TILE_HALO)[:, 0].cpu().numpy() for part in outputs)
    estimates, widths = restore(window, tiling, *scaled)
    estimates = estimates.clip(statistics.minimum[:, None, None], statistics.maximum[:, None, None])

    truth = position.box.of(window.values[position.step])
    feature = RAW if any(tiling.asinh_scales) else VALUE
    means, counts = mean_of_others(window, position.step, position.box, feature, truth)
    overall = np.where(tiling.asinh_scales, statistics.mean, units(window)[0].ravel())
    means = np.where(counts > 0, means, overall[:, None, None])
    errors, mean_errors = (np.abs(guess - truth)[cells] for guess in (estimates, means))
    return np.nonzero(cells)[0], errors, mean_errors, widths[cells], shares[cells]
