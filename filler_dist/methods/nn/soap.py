"""SOAP (Vyas et al., arXiv 2409.11321): Adam in the eigenbasis of each layer's gradients.

Its extra work per step is small beside a batch's, and a fit on a laptop has few steps to spend.
"""

from collections.abc import Iterable, Mapping

import numpy as np
import torch
from torch import Tensor

from filler_dist.errors import JobError
from filler_dist.methods.nn import hardware

BETA1, BETA2 = 0.9, 0.99
LONGEST_SIDE, MOST_WEIGHTS = 400, 2**19  # rotating a larger matrix costs more than it saves
OBSERVE_EVERY, REFRESH_EVERY = 4, 100


class Soap:
    """Steps parameters along their gradients, and clears those.

    `update` is the part of a step that a GPU can capture, and `advance` is the rest. The steps of a
    parameter in `factors` are so many times as long.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        decay: float,
        factors: Mapping[Tensor, float] | None = None,
    ) -> None:
        self.layers = [_Layer(parameter) for parameter in parameters]
        self.decay, self.factors = decay, factors or {}
        self.steps = 0

    def rates(self, rate: float) -> np.ndarray:
        """The share of the weights that the next step keeps, and its length."""
        steps = self.steps + 1
        unbias = (1 - BETA2**steps) ** 0.5 / (1 - BETA1**steps)
        return np.array([1 - rate * self.decay, rate * unbias], np.float32)

    @torch.no_grad()
    def update(self, rates: Tensor) -> None:
        kept, length = rates
        for layer in self.layers:
            weights = layer.parameter
            if weights.grad is None:
                continue
            direction = layer.direction(weights.grad.reshape(len(weights), -1))
            factor = self.factors.get(weights, 1.0)
            if weights.ndim > 1:
                weights.mul_(kept)
            weights.addcmul_(direction.view(weights.shape), length, value=-factor)
            weights.grad = None

    @torch.no_grad()
    def advance(self) -> None:
        """Count the step, and now and then turn the bases. Only that waits for the device."""
        self.steps += 1
        if self.steps % OBSERVE_EVERY == 0:
            for layer in self.layers:
                layer.observe()
        if self.steps % REFRESH_EVERY == 0 or self.steps in (4, 16, 48):  # they move most at first
            self.require_finite()
            for layer in self.layers:
                layer.refresh()

    def require_finite(self) -> None:
        """Refuse to go on if any gradient so far was not finite. The moments remember it."""
        if not torch.stack([layer.second.sum() for layer in self.layers]).isfinite().all():
            raise JobError(f"The fit diverged by step {self.steps:,}. Try another seed.")


class _Layer:
    """One parameter as a matrix, with Adam's two moments kept in the rotated basis."""

    def __init__(self, parameter: Tensor) -> None:
        self.parameter = parameter
        self.first = parameter.new_zeros(len(parameter), parameter[0].numel())
        self.second = torch.zeros_like(self.first)
        sides = enumerate(self.first.shape if parameter.ndim > 1 else ())
        self.bases = {
            side: torch.eye(length, device=parameter.device).T  # column-major, as from eigh
            for side, length in sides
            if 1 < length <= LONGEST_SIDE and self.first.numel() < MOST_WEIGHTS
        }
        self.covariances = {
            side: basis.new_zeros(basis.shape) for side, basis in self.bases.items()
        }
        self.latest = torch.zeros_like(self.first if self.bases else self.first[:0])  # gradient

    def observe(self) -> None:
        for side, covariance in self.covariances.items():
            along = self.latest.T if side else self.latest
            covariance.addmm_(along, along.T, beta=BETA2**OBSERVE_EVERY)

    def direction(self, gradient: Tensor) -> Tensor:
        if self.bases:
            self.latest.copy_(gradient)
        for side, basis in self.bases.items():
            gradient = _rotate(gradient, basis, side)
        self.first.lerp_(gradient, 1 - BETA1)
        self.second.mul_(BETA2).addcmul_(gradient, gradient, value=1 - BETA2)
        direction = self.first / self.second.sqrt().add_(1e-8)
        for side, basis in self.bases.items():
            direction = _rotate(direction, basis.T, side)
        return direction

    def refresh(self) -> None:
        for side, covariance in self.covariances.items():
            basis = _eigenvectors(covariance)
            turn = self.bases[side].T @ basis
            self.first.copy_(_rotate(self.first, turn, side))
            self.second.copy_(_rotate(self.second, turn.square(), side))
            self.bases[side].copy_(basis)


def _eigenvectors(covariance: Tensor) -> Tensor:
    # The jitter keeps the solver clear of denormal numbers and repeated zeros.
    jitter = torch.linspace(1e-6, 2e-6, len(covariance), device=covariance.device).diag()
    scaled = covariance / (covariance.trace() + 1e-30) + jitter
    if hardware.is_gpu(scaled.device):  # in float32, CUDA's solver can fail on a low rank
        scaled = scaled.double()
    return torch.linalg.eigh(scaled)[1].to(covariance.dtype)


def _rotate(matrix: Tensor, basis: Tensor, side: int) -> Tensor:
    return matrix @ basis if side else basis.T @ matrix
