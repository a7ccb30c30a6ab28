"""The training loop: take steps, average the weights, and keep those that validate best."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from filler_dist.methods.base import Progress
from filler_dist.methods.nn import hardware
from filler_dist.methods.nn.networks import Net
from filler_dist.methods.nn.soap import Soap

VALIDATIONS = 16
PATIENCE = 5  # validations in a row without a better score
WARM_UP = 0.03
AVERAGE_EVERY = 4
RECENCY = 10  # the running average of the weights spans about a tenth of the steps so far

Draw = Callable[[int], Sequence[hardware.Array]]  # all that varies in a step, for a batch's size
Loss = Callable[..., Tensor]  # of those arrays, on the device


@dataclass(frozen=True)
class TrainConfig:
    steps: int
    batch: int
    dropout: float = 0.0
    rate: float = 2.5e-3
    decay: float = 0.05
    factors: Mapping[str, float] = field(default_factory=dict)  # of the rate, by submodule

    @property
    def validation_interval(self) -> int:
        return max(10, self.steps // VALIDATIONS)

    def rate_at(self, step: int) -> float:
        """Warm up, hold, and fall in a straight line."""
        rising, falling = step / max(10, WARM_UP * self.steps), 0.02 + 1.4 * (1 - step / self.steps)
        return self.rate * min(rising, 1.0, falling)


def train_loop(
    network: Net,
    draw: Draw,
    loss: Loss,
    holdout_error: Callable[[Net], float],
    config: TrainConfig,
    progress: Progress,
) -> tuple[Net, int]:
    """Lower `loss`. Return the average of the weights with the least error, and its steps."""
    average = copy.deepcopy(network).requires_grad_(False)
    best, best_step, best_error = copy.deepcopy(average), 0, holdout_error(average)

    for step in take_steps(network, draw, loss, config, clip=True):
        if step % AVERAGE_EVERY == 0 or step < AVERAGE_EVERY:
            for slow, fast in zip(average.parameters(), network.parameters(), strict=True):
                slow.lerp_(fast.detach(), min(1.0, RECENCY * AVERAGE_EVERY / step))
        progress(step, config.steps)

        if step % config.validation_interval == 0 or step == config.steps:
            error = holdout_error(average)
            if error <= best_error:
                best, best_step, best_error = copy.deepcopy(average), step, error
            elif step - best_step >= PATIENCE * config.validation_interval:
                progress(step, step)
                break
    return best, best_step


def take_steps(
    network: nn.Module, draw: Draw, loss: Loss, config: TrainConfig, clip: bool
) -> Iterator[int]:
    """Take the steps, and count them. `loss` must keep to the rules of `hardware`."""
    weights = list(network.parameters())
    factors: dict[Tensor, float] = {
        parameter: factor
        for name, factor in config.factors.items()
        for parameter in network.get_submodule(name).parameters()
    }
    optimiser = Soap(weights, config.decay, factors)

    @torch.enable_grad()
    def work(rates: Tensor, *parts: Tensor) -> None:
        network.zero_grad()
        loss(*parts).backward()
        if clip:
            nn.utils.clip_grad_norm_(weights, 1.0)
        optimiser.update(rates)

    take_step, size = hardware.Step(work, weights[0].device), config.batch
    while (step := optimiser.steps + 1) <= config.steps:
        try:
            take_step(optimiser.rates(config.rate_at(step)), *draw(size))
        except torch.OutOfMemoryError as error:
            size = hardware.halved(size, error)
            continue
        optimiser.advance()
        if step % config.validation_interval == 0 or step == config.steps:
            optimiser.require_finite()
        yield step


def quantile_loss(excess: Tensor, level: float) -> Tensor:
    """The pinball loss of targets that exceed their estimated quantile by this much."""
    return torch.maximum(level * excess, (level - 1) * excess)
