"""Adam without torch's `Optimizer`, whose first use imports its compiler, which takes a second."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

EPSILON = 1e-8


class Adam:
    def __init__(
        self, weights: Iterable[Tensor], betas: tuple[float, float], fused: bool = False
    ) -> None:
        self.weights, self.betas, self.fused = list(weights), betas, fused
        self.moments = [[torch.zeros_like(part) for part in self.weights] for _ in betas]
        self.counts = [part.new_zeros(()) for part in self.weights]

    @torch.no_grad()
    def update(self, rate: float | Tensor) -> None:
        """Step the weights along their gradients, and clear those."""
        gradients: list[Any] = [part.grad for part in self.weights]
        adam(
            self.weights,
            gradients,
            exp_avgs=self.moments[0],
            exp_avg_sqs=self.moments[1],
            max_exp_avg_sqs=[],
            state_steps=self.counts,
            fused=self.fused,
            amsgrad=False,
            beta1=self.betas[0],
            beta2=self.betas[1],
            lr=rate,
            weight_decay=0.0,
            eps=EPSILON,
            maximize=False,
        )
        for part in self.weights:
            part.grad = None
