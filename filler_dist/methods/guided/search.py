"""The guided search, and what the networks that are built around it share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import hardswish  # shaped like GELU, and much quicker on a CPU

from filler_dist.methods.guided.config import Architecture


class Search(nn.Module):
    """Move a latent point until its decoding matches a row's shown cells.

    Each round decodes the point, reads the residual on those cells, and takes a learned step.
    """

    def __init__(self, width: int, context: int, arch: Architecture) -> None:
        super().__init__()
        self.read_context = nn.Linear(context, arch.hidden)
        self.read_residual = nn.Linear(width, arch.hidden, bias=False)
        self.read_latent = nn.ModuleList(
            nn.Linear(arch.latent, arch.hidden) for _ in range(arch.rounds - 1)
        )
        self.steps = nn.ModuleList(nn.Linear(arch.hidden, arch.latent) for _ in range(arch.rounds))
        self.decode = nn.Linear(arch.latent, width)

    def forward(
        self,
        values: Tensor,
        shown: Tensor,
        context: Tensor,
        dropout: Sequence[Tensor] = (),
        bounds: tuple[Tensor, Tensor] | None = None,
    ) -> Tensor:
        """(n, width) values, zero where `shown` is, to (n, latent) points.

        In training, `dropout` may have (n, hidden) factors for each round.
        """

        def step(number: int, signal: Tensor) -> Tensor:
            hidden = hardswish(signal)
            return self.steps[number](hidden * dropout[number] if dropout else hidden)

        condition = self.read_context(context)
        # A row that shows little must not look like a row that is nearly explained.
        gain = (shown.mean(1, keepdim=True) + 0.05) ** -0.75
        latent = step(0, condition + gain * self.read_residual(values)).float()
        for number, read_latent in enumerate(self.read_latent, start=1):
            decoded = self.decode(latent).float()
            residual = values - shown * (decoded.clamp(*bounds) if bounds else decoded)
            signal = condition + gain * self.read_residual(residual) + read_latent(latent)
            latent = latent + step(number, signal)
        return latent


@dataclass(frozen=True)
class Batch:
    """One training step's rows."""

    rows: Tensor  # NaN in the real gaps and in the hidden cells
    truth: Tensor  # NaN except in the hidden cells
    index: Tensor  # which training rows they are
    crop: Tensor | None = None  # from `Network.draw_crop`
    dropout: Sequence[Tensor] = ()

    @classmethod
    def of(
        cls, rows: Tensor, mask: Tensor, index: Tensor, crop: Tensor | None = None, *dropout: Tensor
    ) -> Self:
        shown, truth = rows.masked_fill(mask, torch.nan), rows.masked_fill(~mask, torch.nan)
        return cls(shown, truth, index, crop, dropout)


class Activations(NamedTuple):
    """A network's estimates, with what it saw on the way that hints at their errors."""

    estimates: Tensor  # (n, d), exactly those of `forward`
    row_features: Tensor  # (n, k)
    cell_features: Tensor  # (n, d, c)
    is_number: Tensor  # (d,)
    doubts: Tensor | None = None  # (n, d) the chance that a category's level is wrong, or zero


class Network(nn.Module, ABC):
    """Estimates the gaps of scaled (n, d) rows, in which NaN is a gap."""

    feature_sizes: tuple[int, int]  # k and c

    def draw_crop(self, rng: np.random.Generator) -> np.ndarray:
        """Where the part of the rows starts that a training step looks at closely, if any."""
        return np.zeros(2, int)

    @abstractmethod
    def prepare(self, rows: np.ndarray, bounds: np.ndarray, generator: torch.Generator) -> None:
        """Measure the training rows, and start from a sound estimate. `bounds` is (2, d)."""

    @abstractmethod
    def forward(self, rows: Tensor) -> Tensor:
        """An estimate of every cell."""

    @abstractmethod
    def activations(self, rows: Tensor, batch: Batch | None = None) -> Activations:
        """`forward`, with its activations. Training rows come with their batch."""

    @abstractmethod
    def loss(self, batch: Batch) -> Tensor:
        """What training lowers."""

    @abstractmethod
    def total_error(self, rows: Tensor, truth: Tensor) -> Tensor:
        """The summed error on the cells of `truth`, by which weights are compared."""


def split(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Values with zero in the gaps, and a mask with 1 elsewhere."""
    return rows.nan_to_num(), torch.eq(rows, rows, out=torch.empty_like(rows))


def magnitude(values: Tensor) -> Tensor:
    """A logarithm of size, near 0 for a typical error in scaled units."""
    return (values.abs() + 0.003).log() / 2 + 1


def clipped_error(estimate: Tensor, truth: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """The error, but none for overshooting a bound that the truth sits on: fills are clipped."""
    error = estimate - truth
    return error * (((error > 0) | (truth > low)) & ((error < 0) | (truth < high)))
