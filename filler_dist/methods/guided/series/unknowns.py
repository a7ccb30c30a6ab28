"""Conjugate gradients over a stack's gaps, with one independent system for each segment."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.linalg.lapack import spttrf, spttrs
from torch import Tensor

TOLERANCE = 0.01  # the error of a solution, as a share of the uncertainty that remains anyway


class Unknowns:
    """The gaps of (groups, size, steps, segments), as one vector in which each run is unbroken.

    A first-order process for each column preconditions them. That is tridiagonal, so it carries
    news across a long gap in one round, where a diagonal takes a round for each step.
    """

    def __init__(self, gaps: Tensor, variances: Tensor, covariances: Tensor) -> None:
        _, size, steps, segments = gaps.shape
        by_system = gaps.permute(0, 3, 1, 2) > 0
        group, segment, column, step = by_system.nonzero().T
        column = group * size + column
        self.index = (column * steps + step) * segments + segment
        sizes = by_system.sum((2, 3)).flatten().numpy()
        self.sizes = sizes[sizes > 0]
        self.starts = self.sizes.cumsum() - self.sizes

        slopes = (covariances / variances).clamp(-0.999, 0.999).flatten()
        precisions = 1 / (variances.flatten() * (1 - slopes**2))
        is_run = (self.index.diff() == segments) & (step[1:] > 0)
        diagonal = (precisions * (1 + slopes**2))[column].numpy()
        beside = ((-precisions * slopes)[column[1:]] * is_run).numpy()
        # With one unknown, LAPACK's wrapper still wants an entry beside it.
        self.factors = spttrf(diagonal, np.resize(beside, max(1, len(beside))))[:2]

    def solve(self, multiply: Callable[[Tensor], Tensor], target: Tensor, rounds: int) -> Tensor:
        """The cells, zero outside the gaps, whose product equals `target` in the gaps."""
        cells = torch.zeros_like(target)
        residual = target.flatten().index_select(0, self.index).numpy()
        solution, direction = np.zeros((2, len(residual)), np.float32)
        before = np.ones(len(self.sizes), np.float32)
        is_open = np.ones(len(self.sizes), bool)
        for _ in range(rounds):
            scaled = spttrs(*self.factors, residual)[0]
            progress = self._dot(residual, scaled)
            is_open &= progress > TOLERANCE**2 * self.sizes
            if not is_open.any():
                break
            direction = scaled + direction * np.repeat(is_open * progress / before, self.sizes)
            image = multiply(self._scatter(direction, cells))
            product = image.flatten().index_select(0, self.index).numpy()
            length = np.repeat(is_open * progress / self._dot(direction, product), self.sizes)
            solution += length * direction
            residual -= length * product
            before = progress
        return self._scatter(solution, cells)

    def _dot(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.maximum(np.add.reduceat(left * right, self.starts), 1e-20)

    def _scatter(self, vector: np.ndarray, cells: Tensor) -> Tensor:
        cells.view(-1).scatter_(0, self.index, torch.from_numpy(vector))
        return cells
