"""A network that corrects the Gaussian's distribution of each gap, given any other cells."""

from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from filler_dist.methods.draws.distributions import Mixtures
from filler_dist.methods.draws.linear import Conditional, LinearStart

LEAST_CHANCE = 0.05  # of a level under the Gaussian, as a share of its frequency
DAMPING = 0.3  # on the last layer, so that the first steps do not undo a good start


class Shape(NamedTuple):
    sizes: list[int]  # each column's number of levels, or 0 for a number
    hidden: int
    components: int
    bins: int


class Forecast(NamedTuple):
    outputs: Tensor  # (3, components, n, d) what `DensityNetwork.mixtures` reads
    logits: Tensor  # (n, all levels)
    given: Conditional
    features: Tensor  # (n, f) the inputs in which the bootstrap is linear


class DensityNetwork(nn.Module):
    first_terms: Tensor  # (d,) each column's
    first_levels: Tensor  # (d,) each category's, among all levels
    owners: Tensor  # (all levels,) their columns
    codes: Tensor
    frequencies: Tensor
    to_chances: Tensor  # (t + 1, all levels) from indicators and a constant
    edges: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape, self.linear = shape, LinearStart(shape.sizes)
        width, terms, levels = len(shape.sizes), len(self.linear.layout), sum(shape.sizes)
        self.feature_count = 1 + terms
        self.read = nn.Linear(terms + (1 + shape.bins) * width + levels, shape.hidden)
        self.layers = nn.ModuleList(nn.Linear(shape.hidden, shape.hidden) for _ in range(2))
        self.finish = nn.Linear(shape.hidden, 3 * shape.components * width + levels)
        for name in ("first_terms", "first_levels"):
            self.register_buffer(name, torch.empty(width, dtype=torch.long))
        for name in ("owners", "codes"):
            self.register_buffer(name, torch.empty(levels, dtype=torch.long))
        self.register_buffer("frequencies", torch.empty(levels))
        self.register_buffer("to_chances", torch.empty(terms + 1, levels))
        self.register_buffer("edges", torch.empty(shape.bins, 1))

    @torch.no_grad()
    def prepare(self, scores: Tensor, generator: torch.Generator) -> None:
        """Start as the Gaussian of these rows, which have NaN in their gaps."""
        sizes, linear, bins = self.shape.sizes, self.linear, self.shape.bins
        linear.prepare(scores, generator)
        self.first_terms[:] = torch.searchsorted(linear.columns, torch.arange(len(sizes)))
        self.first_levels[:] = torch.tensor([0, *accumulate(sizes[:-1])])
        self.owners[:] = torch.repeat_interleave(torch.tensor(sizes))
        self.codes[:] = torch.arange(len(self.owners)) - self.first_levels[self.owners]
        self.edges[:, 0] = torch.special.ndtri((torch.arange(bins) + 0.5) / bins)
        self.to_chances.zero_()
        for column in self.owners.unique().tolist():
            self._prepare_category(column, scores[:, column])

        self.finish.weight.zero_()
        self.finish.bias.zero_()
        # Components that were all alike would stay so.
        offsets = self._split(self.finish.bias[None])[0][1]
        offsets += torch.linspace(-0.2, 0.2, len(offsets))[:, None, None] / DAMPING

    def _prepare_category(self, column: int, codes: Tensor) -> None:
        """Levels without an indicator share what the others leave, by their frequencies."""
        is_own, (terms,) = self.owners == column, torch.where(self.linear.columns == column)
        counts = torch.bincount(codes[~codes.isnan()].long(), minlength=int(is_own.sum())) + 0.01
        self.frequencies[is_own] = counts / counts.sum()
        rest = counts * (torch.arange(len(counts)) >= len(terms))
        rest /= rest.sum().clamp(min=0.01)
        chances = torch.zeros(len(self.to_chances), len(counts))
        chances[terms], chances[-1] = torch.eye(len(terms), len(counts)) - rest, rest
        self.to_chances[:, is_own] = chances

    def forward(self, scores: Tensor, hidden: Tensor, given: Conditional) -> Forecast:
        """`scores` has the codes of categories. What a hidden cell holds does not matter."""
        shown, linear = (~hidden).to(scores.dtype), self.linear
        ramps = ((scores[:, None] - self.edges) * self.shape.bins).clamp_(-1, 1)
        flags = (scores[:, self.owners] == self.codes) * shown[:, self.owners]
        inputs = [given.mean, shown - 0.5, (ramps * shown[:, None]).flatten(1), 2 * flags]
        latent = self.read(torch.cat(inputs, dim=1))
        for layer in self.layers:
            latent = latent + layer(functional.silu(latent))
        outputs, logits = self._split(DAMPING * self.finish(functional.silu(latent)))

        ones = shown.new_ones(len(shown), 1)
        if len(self.owners):
            chances = torch.cat([given.mean * linear.scale + linear.centre, ones], 1)
            chances = (chances @ self.to_chances).maximum(LEAST_CHANCE * self.frequencies)
            logits = logits.clamp(-20, 20) + chances.log()
        return Forecast(outputs, logits, given, torch.cat([ones, given.mean], dim=1))

    def mixtures(self, forecast: Forecast, rows: Tensor, columns: Tensor) -> Mixtures:
        """Of these cells."""
        logits, offsets, stretches = forecast.outputs[:, :, rows, columns]
        terms, given, linear = self.first_terms[columns], forecast.given, self.linear
        mean = given.mean[rows, terms] * linear.scale[terms] + linear.centre[terms]
        std = given.variance[rows, terms].sqrt() * linear.scale[terms]
        scales = std * stretches.clamp(-6, 4).exp()
        return Mixtures(logits.log_softmax(0), mean + std * offsets, scales)

    def level_likelihoods(self, logits: Tensor, scores: Tensor) -> Tensor:
        """(n, d) the logarithms, for the codes among `scores`. Zero for a number."""
        shares, zeros = logits.exp(), torch.zeros_like(scores)
        totals = zeros.index_add(1, self.owners, shares)[:, self.owners]
        is_true = scores[:, self.owners] == self.codes
        return zeros.index_add(1, self.owners, (logits - totals.log()) * is_true)

    def _split(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        count, width = 3 * self.shape.components, len(self.shape.sizes)
        numbers = outputs[:, : count * width].unflatten(1, (3, -1, width))
        return numbers.permute(1, 2, 0, 3), outputs[:, count * width :]
