"""The training loop: hide cells, ask for them, and keep the weights that do best on held ones."""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from filler_dist.methods.base import Training
from filler_dist.methods.guided.config import Architecture, TrainConfig, gains_from_bfloat16
from filler_dist.methods.guided.masks import MaskGenerator
from filler_dist.methods.guided.search import Batch, Network
from filler_dist.methods.nn import hardware
from filler_dist.methods.nn.soap import Soap

CHECKS = 16
PATIENCE = 5  # checks in a row without a better score
WARM_UP = 0.03
AVERAGE_EVERY = 4
RECENCY = 10  # the running average of the weights spans about a tenth of the steps so far
CHECK_CELLS = 2**16

Learner = TypeVar("Learner", bound=nn.Module)
Draw = Callable[[int], Sequence[hardware.Array]]  # all that varies in a step, for a batch's size
Loss = Callable[..., Tensor]  # of those arrays, on the device


def optimise(
    network: Network,
    shape: Architecture,
    rows: np.ndarray,
    holdout: tuple[np.ndarray, np.ndarray],
    hider: MaskGenerator,
    recipe: TrainConfig,
    training: Training,
    rng: np.random.Generator,
) -> tuple[Network, int]:
    """Return the best network and the steps that it had taken.

    `held` is the scaled rows that lost cells, and the lost values.
    """
    device = hardware.locate(training.device)
    bfloat16 = gains_from_bfloat16(rows.shape[1]) and hardware.has_bfloat16(device)
    draw_rows, draw_dropout = drawing(rows, hider, rng), _dropout(recipe.dropout, shape, rng)

    def draw(size: int) -> list[hardware.Array]:
        batch, dropout = draw_rows(size), draw_dropout(size)
        return [*batch, network.draw_window(rng), *dropout]

    def loss(*parts: Tensor) -> Tensor:
        with hardware.products(device, bfloat16):
            return network.loss(Batch.of(*parts))

    def held_error(average: Network) -> float:
        return _held_error(average, *holdout, device)

    return train_loop(network.to(device), draw, loss, held_error, recipe, training)


def train_loop(
    network: Learner,
    draw: Draw,
    loss: Loss,
    held_error: Callable[[Learner], float],
    recipe: TrainConfig,
    training: Training,
) -> tuple[Learner, int]:
    """Lower `loss`. Return the average of the weights with the least error, and its steps."""
    average = copy.deepcopy(network).requires_grad_(False)
    best, best_step, best_error = copy.deepcopy(average), 0, held_error(average)
    interval = max(10, recipe.steps // CHECKS)

    for step in take_steps(network, draw, loss, recipe, clip=True):
        if step % AVERAGE_EVERY == 0 or step < AVERAGE_EVERY:
            _follow(average, network, min(1.0, RECENCY * AVERAGE_EVERY / step))
        training.progress(step, recipe.steps)

        if step % interval == 0 or step == recipe.steps:
            error = held_error(average)
            if error <= best_error:
                best, best_step, best_error = copy.deepcopy(average), step, error
            elif step - best_step >= PATIENCE * interval:
                training.progress(step, step)
                break
    return best, best_step


def take_steps(
    network: nn.Module, draw: Draw, loss: Loss, recipe: TrainConfig, clip: bool
) -> Iterator[int]:
    """Take the recipe's steps, and count them. `loss` must keep to the rules of `hardware`."""
    weights = list(network.parameters())
    optimiser = Soap(weights, recipe.decay)

    @torch.enable_grad()
    def work(pace: Tensor, *parts: Tensor) -> None:
        network.zero_grad()
        loss(*parts).backward()
        if clip:
            nn.utils.clip_grad_norm_(weights, 1.0)
        optimiser.descend(pace)

    take_step, size = hardware.Step(work, weights[0].device), recipe.batch
    while (step := optimiser.steps + 1) <= recipe.steps:
        try:
            take_step(optimiser.pace(recipe.rate * schedule(step, recipe.steps)), *draw(size))
        except torch.OutOfMemoryError as error:
            size = hardware.halved(size, error)
            continue
        optimiser.advance()
        if step == recipe.steps or step % max(10, recipe.steps // CHECKS) == 0:
            optimiser.check()
        yield step


def schedule(step: int, steps: int) -> float:
    """Warm up, hold, and fall in a straight line."""
    return min(step / max(10, WARM_UP * steps), 1.0, 0.02 + 1.4 * (1 - step / steps))


def drawing(rows: np.ndarray, hider: MaskGenerator, rng: np.random.Generator) -> Draw:
    """What `Batch.of` needs, epoch after epoch. A batch may span several."""
    waiting = np.empty(0, int)

    def draw(size: int) -> list[np.ndarray]:
        nonlocal waiting
        while len(waiting) < size:
            waiting = np.concatenate([waiting, rng.permutation(len(rows))])
        index, waiting = waiting[:size], waiting[size:]
        return [rows[index], hider(size), index]

    return draw


def _dropout(share: float, shape: Architecture, rng: np.random.Generator) -> Draw:
    """Dropout from slices of one long draw: quick, and clear of torch's global generator."""
    if not share:
        return lambda size: []
    pool = (rng.random(2**19, np.float32) >= share) / np.float32(1 - share)

    def draw(size: int) -> list[np.ndarray]:
        cells = size * shape.hidden
        starts = (rng.integers(len(pool) - cells) for _ in range(shape.rounds))
        return [pool[start : start + cells].reshape(size, -1) for start in starts]

    return draw


@torch.no_grad()
def _follow(average: nn.Module, network: nn.Module, share: float) -> None:
    for slow, fast in zip(average.parameters(), network.parameters(), strict=True):
        slow.lerp_(fast, share)


@torch.no_grad()
def _held_error(
    network: Network, rows: np.ndarray, truth: np.ndarray, device: torch.device
) -> float:
    """With nothing held back this is always zero, and so the last weights win."""
    size = max(1, CHECK_CELLS // rows.shape[1])
    total = torch.zeros((), dtype=torch.float64, device=device)
    for start in range(0, len(rows), size):
        shown, lost = (hardware.upload(x[start : start + size], device) for x in (rows, truth))
        total += network.misses(shown, lost)
    return total.item()
