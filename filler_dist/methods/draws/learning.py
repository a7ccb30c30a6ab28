"""From rows with gaps to a `SequentialSampler`."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from filler_dist.methods.base import Progress, Training, Weights
from filler_dist.methods.draws.calibration import Correction, calibrate
from filler_dist.methods.draws.examples import Examples, shuffled
from filler_dist.methods.draws.network import DensityNetwork, Shape
from filler_dist.methods.draws.sequential import SequentialSampler
from filler_dist.methods.nn import networks
from filler_dist.methods.nn.training import TrainConfig, train_loop
from filler_dist.stats import noise
from filler_dist.stats.margins import Margins
from filler_dist.stats.statistics import Statistics

HELD_OUT, JUDGED_CELLS = 0.12, 2**15
# A round draws the rows' own gaps, trains, and calibrates. Another follows only if it raised
# a cell's log likelihood by this much, so nearly Gaussian data costs little.
WORTH_A_ROUND, MOST_ROUNDS, MOST_STEPS = 0.06, 5, 2000
ROUND_COLUMNS = 300  # rounds times columns, at most
# Scores move from normal ones most of the way to plain values, in which straight relations stay so
# in the tails. But outliers would rule the fit: a tail bends, and no score moves far.
STRAIGHT, BEND, LONGEST_MOVE = 0.9, 4.0, 3.5


def train(rows: np.ndarray, levels: dict[int, int], training: Training) -> Weights:
    rng = np.random.default_rng([training.seed, 7])
    rows = shuffled(rows, rng)
    counts = (~np.isnan(rows)).sum(axis=0)
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    rows, generator = rows[:, order].astype(np.float64), networks.generator_from(rng)
    shape, config = _choose([levels.get(column, 0) for column in order.tolist()], len(rows))
    config = replace(config, steps=min(config.steps, training.steps or config.steps))

    network = networks.initialise(networks.blank(DensityNetwork, shape), generator)
    margins = _margins(rows)
    sampler = SequentialSampler(order, margins, network, Correction.none(network, margins))
    scores, ends = sampler.scores(rows), margins.scores(rows)[:2]
    network.prepare(scores, generator)
    examples = Examples(scores, np.isnan(rows), *map(torch.from_numpy, ends))

    rounds = min(MOST_ROUNDS, max(1, ROUND_COLUMNS // len(order)))
    for _ in range(min(rounds, (training.steps or MOST_STEPS) // config.steps)):
        key = noise.keys(int(rng.integers(2**63)))
        plain = replace(sampler, correction=sampler.correction.without_replicates())
        scores[:] = plain.scores(plain.complete(rows, noise.keys(key, np.arange(len(rows))), key))
        network, gain = _learn(network, examples, config, rng, training.progress)
        correction = calibrate(network, examples, margins, rng)
        sampler = SequentialSampler(order, margins, network, correction)
        if gain < WORTH_A_ROUND:
            break
    return sampler.to_weights()


def _choose(sizes: list[int], rows: int) -> tuple[Shape, TrainConfig]:
    """From the shape of the data alone."""
    shape = Shape(sizes, 64 if rows < 2000 else 128, 3, min(4, 128 // len(sizes)))
    batch = int(np.clip(2**12 // len(sizes), 32, 256))
    return shape, TrainConfig(min(MOST_STEPS // 2, 80 + rows // 50), batch, rate=4e-3)


def _margins(rows: np.ndarray) -> Margins:
    known, margins = Statistics.of(rows), Margins.of(rows)
    scale = BEND * np.where(known.std > 0, known.std, 1)
    plain = BEND * np.arcsinh((margins.values - known.mean[:, None]) / scale[:, None])
    moves = np.abs(plain - margins.middle).max(axis=1)
    return margins.straightened(plain, LONGEST_MOVE / moves.clip(min=LONGEST_MOVE / STRAIGHT))


def _learn(
    network: DensityNetwork,
    examples: Examples,
    config: TrainConfig,
    rng: np.random.Generator,
    progress: Progress,
) -> tuple[DensityNetwork, float]:
    """The weights under which held-out rows are likeliest, and what a cell of those has gained."""
    count, width = examples.gaps.shape
    split = count - min(int(HELD_OUT * count), JUDGED_CELLS // width)
    if split == count:
        return network, 0.0

    def draw(start: int, stop: int, size: int) -> list[np.ndarray]:
        index, hidden = rng.integers(start, stop, size), examples.masks(size, rng)
        return [index, hidden, examples.targets(index, hidden)]

    def loss(net: DensityNetwork, *batch: Tensor) -> Tensor:
        return examples.loss(net, *batch) / batch[-1].sum().clamp(min=1)

    @torch.no_grad()
    def error(batch: list[np.ndarray], net: DensityNetwork) -> float:
        return loss(net, *map(torch.from_numpy, batch)).item()

    held_out = partial(error, draw(split, count, min(JUDGED_CELLS // width, 8 * (count - split))))
    batches, own_loss = partial(draw, 0, split), partial(loss, network)
    before = held_out(network.requires_grad_())
    best, _ = train_loop(network, batches, own_loss, held_out, config, progress)
    return best, before - held_out(best)
