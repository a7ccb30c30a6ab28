"""The distribution of a gap: a mixture of Gaussians on its normal score, or a level's chance."""

import math
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

NARROWEST = 0.004  # half of the interval of scores that a value stands for, at least
GRID = 2.0**18  # steps in a unit of score
FAR = 12.0  # in standard deviations


class Mixtures(NamedTuple):
    """Each field is (components, ...)."""

    log_weights: Tensor
    means: Tensor
    scales: Tensor

    def log_likelihood(self, lower: Tensor, upper: Tensor) -> Tensor:
        """Of intervals of scores, so that a point mass and a plain value count alike."""
        half = ((upper - lower) / 2).clamp(min=NARROWEST) / self.scales
        # An interval is mirrored into the lower tail, where a float has digits for it.
        centre = -(((lower + upper) / 2 - self.means) / self.scales).abs()
        beyond = (-FAR - centre - half).clamp(min=0)
        ends = (torch.erfc(-(centre + beyond + x) * 0.5**0.5) for x in (half, -half))
        mass = torch.sub(*ends).clamp(min=1e-37).log() - FAR * beyond
        return (self.log_weights + mass).logsumexp(0) - math.log(2)

    @property
    def mean(self) -> Tensor:
        return (self.log_weights.exp() * self.means).sum(0)

    @property
    def std(self) -> Tensor:
        squares = (self.means - self.mean).square() + self.scales.square()
        return (self.log_weights.exp() * squares).sum(0).sqrt()

    def residuals(self, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        """The expected distance from the mean, and its square, of a score in each interval."""
        parts = [part.detach().requires_grad_() for part in self]
        with torch.enable_grad():
            total = Mixtures(*parts).log_likelihood(lower, upper).sum()
        # A truncated Gaussian's moments follow from the slopes of its log likelihood.
        shares, by_mean, by_scale = torch.autograd.grad(total, parts)
        apart, variances = self.means - self.mean, self.scales.square()
        first, second = variances * by_mean, variances * (shares + self.scales * by_scale)
        squares = (second + 2 * apart * first + shares * apart.square()).sum(0)
        distances = (first + shares * apart).sum(0).clamp(lower - self.mean, upper - self.mean)
        return distances, squares.maximum(distances.square())

    def moved(self, shift: Tensor, stretch: Tensor) -> Self:
        """`shift` is in standard deviations of the whole mixture, and `stretch` a logarithm."""
        factor, mean = stretch.exp(), self.mean
        means = mean + shift * self.std + (self.means - mean) * factor
        return self._replace(means=means, scales=self.scales * factor)

    def draw(self, uniform: Tensor, normal: Tensor) -> Tensor:
        chosen = (self.log_weights.exp().cumsum(0)[:-1] < uniform).sum(0, keepdim=True)
        return self.means.gather(0, chosen)[0] + self.scales.gather(0, chosen)[0] * normal


def rounded(scores: np.ndarray) -> np.ndarray:
    """How a product rounds follows the block's shape. In float64, that is far below this grid."""
    return np.asarray(np.rint(scores * GRID) / GRID)


def draw_level(logits: Tensor, is_own: Tensor, uniform: Tensor) -> Tensor:
    """Codes, from (n, all levels) logits and a mask of each row's own category among them."""
    shares = logits.masked_fill(~is_own, -1e9).softmax(1).cumsum(1)
    return ((shares < uniform[:, None] * shares[:, -1:]) & is_own).sum(1)
