"""The distribution of a gap: a mixture of Gaussians on its normal score, or a level's chance."""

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
        return (self.log_weights + mass).logsumexp(0) - 0.6931472

    def moved(self, shift: Tensor, stretch: Tensor) -> Self:
        """`shift` is in standard deviations of the whole mixture, and `stretch` a logarithm."""
        weights = self.log_weights.exp()
        apart = self.means - (weights * self.means).sum(0)
        std = (weights * (apart.square() + self.scales.square())).sum(0).sqrt()
        return self._replace(means=self.means + shift * std, scales=self.scales * stretch.exp())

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
