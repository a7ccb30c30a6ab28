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

    def __init__(self, width: int, context: int, shape: Architecture) -> None:
        super().__init__()
        self.read_context = nn.Linear(context, shape.hidden)
        self.read_residual = nn.Linear(width, shape.hidden, bias=False)
        self.read_latent = nn.ModuleList(
            nn.Linear(shape.latent, shape.hidden) for _ in range(shape.rounds - 1)
        )
        self.steps = nn.ModuleList(
            nn.Linear(shape.hidden, shape.latent) for _ in range(shape.rounds)
        )
        self.decode = nn.Linear(shape.latent, width)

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

        guide = self.read_context(context)
        # A row that shows little must not look like a row that is nearly explained.
        gain = (shown.mean(1, keepdim=True) + 0.05) ** -0.75
        latent = step(0, guide + gain * self.read_residual(values)).float()
        for number, read_latent in enumerate(self.read_latent, start=1):
            decoded = self.decode(latent).float()
            residual = values - shown * (decoded.clamp(*bounds) if bounds else decoded)
            signal = guide + gain * self.read_residual(residual) + read_latent(latent)
            latent = latent + step(number, signal)
        return latent


@dataclass(frozen=True)
class Batch:
    """One training step's rows."""

    rows: Tensor  # NaN in the real gaps and in the hidden cells
    truth: Tensor  # NaN except in the hidden cells
    index: Tensor  # which training rows they are
    window: Tensor | None = None  # from `Network.draw_window`
    dropout: Sequence[Tensor] = ()

    @classmethod
    def of(
        cls,
        whole: Tensor,
        hidden: Tensor,
        index: Tensor,
        window: Tensor | None = None,
        *dropout: Tensor,
    ) -> Self:
        shown, truth = whole.masked_fill(hidden, torch.nan), whole.masked_fill(~hidden, torch.nan)
        return cls(shown, truth, index, window, dropout)


class Activations(NamedTuple):
    """A network's estimates, with what it saw on the way that hints at their errors."""

    estimates: Tensor  # (n, d), exactly those of `forward`
    summary: Tensor  # (n, k), of each row
    clues: Tensor  # (n, d, c), of each cell
    is_number: Tensor  # (d,)


class Network(nn.Module, ABC):
    """Estimates the gaps of scaled (n, d) rows, in which NaN is a gap."""

    reading_sizes: tuple[int, int]  # k and c

    def draw_window(self, rng: np.random.Generator) -> np.ndarray:
        """Where the part of the rows starts that a training step looks at closely, if any."""
        return np.zeros(2, int)

    @abstractmethod
    def prepare(self, rows: np.ndarray, bounds: np.ndarray, generator: torch.Generator) -> None:
        """Measure the training rows, and start from a sound estimate. `bounds` is (2, d)."""

    @abstractmethod
    def forward(self, rows: Tensor) -> Tensor:
        """An estimate of every cell."""

    @abstractmethod
    def read(self, rows: Tensor, batch: Batch | None = None) -> Activations:
        """`forward`, with its clues. Training rows come with their batch."""

    @abstractmethod
    def loss(self, batch: Batch) -> Tensor:
        """What training lowers."""

    @abstractmethod
    def misses(self, rows: Tensor, truth: Tensor) -> Tensor:
        """The summed error on the cells of `truth`, by which weights are compared."""


def split(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Values with zero in the gaps, and a mask with 1 elsewhere."""
    return rows.nan_to_num(), torch.eq(rows, rows, out=torch.empty_like(rows))


def magnitude(values: Tensor) -> Tensor:
    """A logarithm of size, near 0 for a usual error in scaled units."""
    return (values.abs() + 0.003).log() / 2 + 1


def forgive(estimate: Tensor, truth: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """The error, but none for overshooting a bound that the truth sits on: fills are clipped."""
    error = estimate - truth
    return error * (((error > 0) | (truth > low)) & ((error < 0) | (truth < high)))
