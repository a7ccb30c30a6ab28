"""A stationary Gaussian over steps and columns, and the gaps' mean under it.

Each step is regressed on earlier ones and on drivers that have no gaps, such as the clock. The
whitened residuals are linear in the cells, so the likeliest fills solve a banded least squares.
Columns come in groups, each with a Gaussian of its own: arrays are (groups, size, steps, segments).
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from filler_dist.methods.guided.series.unknowns import Unknowns

FREQUENCIES = 256
MOST_ROUNDS = 24  # of conjugate gradients
FARTHEST = 1e3  # a forecast deep in a gap may grow without limit


class Problem(NamedTuple):
    values: Tensor  # with a first guess in the gaps, and zero in padding
    gaps: Tensor  # ones and zeros
    drivers: Tensor  # (groups, drivers, steps, segments)
    live: Tensor  # (steps, segments) zero in padding


class Stretch(NamedTuple):
    """Steps that share their weights."""

    start: int
    stop: int
    order: int  # how many of the lags lie within the segment
    fold: int


def stretches(steps: int, lags: list[int], folds: int) -> Iterator[Stretch]:
    edges = [steps * fold // folds for fold in range(folds)]
    for start, stop in pairwise(sorted({*edges, *(x for x in lags if x < steps), steps})):
        yield Stretch(start, stop, bisect_right(lags, start), bisect_right(edges, start) - 1)


@dataclass(frozen=True)
class Autoregression:
    lags: list[int]
    # By order and fold: (groups, size, inputs), from the drivers, the step itself and its lags.
    weights: Callable[[int, int], Tensor]
    folds: int = 1

    def smooth(
        self, problem: Problem, noise: Tensor | None = None, rounds: int = MOST_ROUNDS
    ) -> tuple[Tensor, Tensor]:
        """The mean given all observations, and each cell's departure from what the rest imply.

        With standard normal `noise`, it is a draw instead of the mean.
        """
        band, filled = Band(self, problem), problem.values.flatten(2).clone()
        offset = band.driven if noise is None else band.driven + noise.flatten(2)
        if problem.gaps.any():
            unknowns = Unknowns(problem.gaps, *self._persistence(problem))
            pull = band.back(band.whiten(filled, offset))
            filled -= unknowns.solve(lambda cells: band.back(band.whiten(cells)), pull, rounds)
        innovations = band.back(band.whiten(filled, offset)) / band.diagonal()
        return filled.view_as(problem.values), innovations.view_as(problem.values)

    def within_rows(self, values: Tensor) -> Tensor:
        """The way from each cell to what the rest of its row implies, with no regard to time."""
        whitening = self.weights(0, 0)[..., -values.shape[1] :]
        precision = whitening.mT @ whitening
        slopes = precision / -precision.diagonal(dim1=1, dim2=2)[..., None]
        return (slopes @ values.flatten(2)).view(values.shape)

    def _persistence(self, problem: Problem) -> tuple[Tensor, Tensor]:
        """Each column's variance and its covariance a step apart, given all other columns."""
        weights = self.weights(len(self.lags), 0)[..., problem.drivers.shape[1] :]
        taps = weights.unflatten(2, (len(self.lags) + 1, -1))
        angles = torch.linspace(0, torch.pi, 2 * FREQUENCIES + 1)[1::2]
        phases = torch.tensor([0, *self.lags])[:, None] * angles
        products = torch.einsum("gikc,gilc->gckl", taps, taps).flatten(2)
        spectrum = 1 / (products @ (phases[:, None] - phases).cos().flatten(0, 1)).clamp(min=1e-3)
        return spectrum.mean(2), (spectrum * angles.cos()).mean(2)

    def filter(self, problem: Problem, noise: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The same from the past and the present alone, step by step."""
        size, steps = problem.values.shape[1:3]
        filled, gaps, drivers = (x.permute(2, 0, 3, 1).contiguous() for x in problem[:3])
        innovations, age = torch.zeros_like(filled), torch.zeros_like(filled[0])
        count = drivers.shape[3]
        for start, stop, order, fold in stretches(steps, self.lags, self.folds):
            driving, whitening, lagged = self.weights(order, fold).tensor_split(
                [count, count + size], dim=2
            )
            root = whitening.inverse()
            slopes, covariance = -(root @ torch.cat([driving, lagged], 2)).mT, root @ root.mT
            variances = covariance.diagonal(dim1=1, dim2=2)[:, None]
            for step in range(start, stop):
                past = [filled[step - lag] for lag in self.lags[:order]]
                forecast, gap = torch.cat([drivers[step], *past], 2) @ slopes, gaps[step]
                if noise is not None:
                    forecast += (root @ noise[:, :, step]).mT
                innovation = (filled[step] - forecast) * (1 - gap)
                # After a gap, an innovation is mostly the column's drift, and tells others little.
                doubt = torch.diag_embed(variances * (age + 1e9 * gap))
                pull = torch.linalg.solve(covariance[:, None] + doubt, innovation)
                filled[step].lerp_((forecast + pull @ covariance).clamp_(-FARTHEST, FARTHEST), gap)
                innovations[step], age = innovation, (age + 1) * gap
        return filled.permute(1, 3, 0, 2), innovations.permute(1, 3, 0, 2)


class Band:
    """The map from one stack's cells to its residuals, with steps and segments as one axis."""

    def __init__(self, model: Autoregression, problem: Problem) -> None:
        _, size, self.steps, self.segments = problem.values.shape
        self.live, drivers = problem.live.flatten(), problem.drivers.flatten(2)
        self.driven = torch.empty_like(problem.values).flatten(2)
        self.terms: list[tuple[Tensor, slice, slice]] = []  # weights, the cells, their residuals
        for start, stop, order, fold in stretches(self.steps, model.lags, model.folds):
            weights, here = model.weights(order, fold), self._span(start, stop)
            self.driven[..., here] = weights[..., : drivers.shape[1]] @ drivers[..., here]
            parts = weights[..., drivers.shape[1] :].split(size, dim=2)
            for lag, part in zip([0, *model.lags[:order]], parts, strict=True):
                self.terms.append((part.contiguous(), self._span(start - lag, stop - lag), here))

    def whiten(self, cells: Tensor, offset: Tensor | None = None) -> Tensor:
        residuals = torch.zeros_like(cells) if offset is None else offset.clone()
        for weights, source, target in self.terms:
            residuals[..., target].baddbmm_(weights, cells[..., source])
        return residuals.mul_(self.live)

    def back(self, residuals: Tensor) -> Tensor:
        cells = torch.zeros_like(residuals)
        for weights, source, target in self.terms:
            cells[..., source].baddbmm_(weights.mT, residuals[..., target])
        return cells

    def diagonal(self) -> Tensor:
        total = torch.full_like(self.driven, 1e-6)
        for weights, source, target in self.terms:
            total[..., source].addcmul_(weights.square().sum(1)[..., None], self.live[target])
        return total

    def _span(self, start: int, stop: int) -> slice:
        return slice(start * self.segments, stop * self.segments)
