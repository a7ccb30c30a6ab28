"""From rows with gaps to a `SequentialSampler`."""

import copy
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from filler_dist.methods.base import Training, Weights
from filler_dist.methods.draws import bootstrap
from filler_dist.methods.draws.examples import Examples
from filler_dist.methods.draws.network import DensityNetwork, Shape
from filler_dist.methods.draws.sequential import SequentialSampler
from filler_dist.methods.nn import networks
from filler_dist.methods.nn.training import TrainConfig, train_loop
from filler_dist.stats import noise
from filler_dist.stats.margins import Margins
from filler_dist.stats.statistics import Statistics

MOST_CELLS = 2**22
HELD_OUT, JUDGED_CELLS = 0.12, 2**14
REDRAWS = 2  # of the rows' own gaps, while the network learns


def train(rows: np.ndarray, levels: dict[int, int], training: Training) -> Weights:
    rng = np.random.default_rng([training.seed, 7])
    rows = rows[rng.permutation(len(rows))[: MOST_CELLS // rows.shape[1]]]
    known = Statistics.of(rows)
    order = np.argsort(-known.count, kind="stable")[: np.count_nonzero(known.count)]
    rows, generator = rows[:, order].astype(np.float64), networks.generator_from(rng)
    shape, config = _choose([levels.get(column, 0) for column in order.tolist()], len(rows))
    config = replace(config, steps=min(config.steps, training.steps or config.steps))

    network = networks.initialise(networks.blank(DensityNetwork, shape), generator)
    scale, margins = np.where(known.std > 0, known.std, 1)[order], Margins.of(rows)
    unmoved = np.zeros((1, network.feature_count, 2 * len(order) + sum(shape.sizes)), np.float32)
    sampler = SequentialSampler(order, known.mean[order], scale, margins, network, unmoved)
    cells, ends = sampler.cells(rows), margins.scores(rows)[:2]
    network.prepare(cells.scores, generator)
    examples = Examples(cells, np.isnan(rows), *map(torch.from_numpy, ends))

    def redraw() -> None:
        keys = noise.keys(int(rng.integers(2**63)), np.arange(len(rows)))
        drawn = sampler.complete(rows, keys, torch.from_numpy(unmoved[0]))
        for part, new in zip(cells, sampler.cells(drawn), strict=True):
            part.copy_(new)

    def progress(step: int, steps: int) -> None:
        if step < steps and step % max(50, -(-steps // (REDRAWS + 1))) == 0:
            redraw()

    def draw(size: int, start: int, stop: int) -> list[np.ndarray]:
        index, hidden = rng.integers(start, stop, size), examples.masks(size, rng)
        return [index, hidden, examples.targets(index, hidden)]

    def loss(index: Tensor, hidden: Tensor, targets: Tensor) -> Tensor:
        return examples.loss(network, index, hidden, targets) / targets.sum().clamp(min=1)

    redraw()
    judged = JUDGED_CELLS // len(order)
    split = len(rows) - min(int(HELD_OUT * len(rows)), 2 * judged)
    start, optimism = copy.deepcopy(network), 0.0
    if split < len(rows):
        count = min(2 * judged, 8 * (len(rows) - split))
        held_out, trained_on = (
            partial(_mean_loss, examples, draw(count, *span))
            for span in ((split, len(rows)), (0, split))
        )
        training_rows = partial(draw, start=0, stop=split)
        network, used = train_loop(network, training_rows, loss, held_out, config, progress)
        gains = [judge(start) - judge(network) for judge in (trained_on, held_out)]
        optimism = max(0.0, gains[0] - gains[1]) * split / len(rows)
        if DEBUG:
            print("steps", used, config.steps, "gains", np.round(gains, 3))
    sampler = replace(sampler, network=network)
    return replace(sampler, steps=bootstrap.steps(network, examples, optimism, rng)).to_weights()


DEBUG = False


def _choose(sizes: list[int], rows: int) -> tuple[Shape, TrainConfig]:
    """From the shape of the data alone."""
    shape = Shape(sizes, 64 if rows < 2000 else 128, 3, min(4, 128 // len(sizes)))
    batch = int(np.clip(2**13 // len(sizes), 32, 256 if rows < 50_000 else 512))
    return shape, TrainConfig(min(2000, 100 + rows // 20), batch, rate=4e-3)


@torch.no_grad()
def _mean_loss(examples: Examples, batch: list[np.ndarray], network: DensityNetwork) -> float:
    total = examples.loss(network, *map(torch.from_numpy, batch)).item()
    return float(total / max(1, batch[-1].sum()))
