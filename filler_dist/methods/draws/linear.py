"""A Gaussian over normal scores and indicators of levels: each gap's first distribution."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from filler_dist.methods.guided import gaussian

MOST_INDICATORS, MOST_TERMS = 8, 320  # of one category, and of a row
LEAST_VARIANCE = 1e-6


class Conditional(NamedTuple):
    """Of the terms of some rows, given those that are shown."""

    mean: Tensor  # (n, t) a shown term is its own mean
    variance: Tensor  # (n, t)
    order: Tensor  # (n, g) each row's hidden terms, ascending, and then others as padding
    factor: Tensor  # (n, g, g) of their covariance, lower triangular, and zero in the padding

    def observe(self, place: int, terms: Tensor) -> None:
        """Show each row's term at this place in its order. All earlier ones must be shown."""
        own, column = self.order[:, place, None], self.factor[:, :, place]
        surprise = (terms - self.mean).gather(1, own) / column[:, place, None].clamp(min=1e-12)
        self.mean.scatter_add_(1, self.order, column * surprise)
        self.variance.scatter_add_(1, self.order, -column.square()).clamp_(min=LEAST_VARIANCE)


class LinearStart(nn.Module):
    """A number is one term. A category has one for each of its most frequent levels."""

    columns: Tensor  # (t,) ascending
    levels: Tensor  # (t,) -1 for a number
    centre: Tensor
    scale: Tensor
    precision: Tensor

    def __init__(self, sizes: list[int]) -> None:
        """`sizes` has each column's number of levels, and 0 for a number."""
        super().__init__()
        self.layout = terms_of(sizes)
        count = len(self.layout)
        for name in ("columns", "levels"):
            self.register_buffer(name, torch.empty(count, dtype=torch.long))
        for name in ("centre", "scale"):
            self.register_buffer(name, torch.empty(count))
        self.register_buffer("precision", torch.empty(count, count))

    def prepare(self, cells: Tensor, generator: torch.Generator) -> None:
        self.columns[:], self.levels[:] = torch.tensor(self.layout).T
        self.centre.zero_()
        self.scale.fill_(1)
        shown = ~cells.isnan()[:, self.columns]
        terms = self.terms(cells).where(shown, torch.nan)
        self.centre[:] = terms.nanmean(0).nan_to_num()
        self.scale[:] = (
            (terms - self.centre).square().nanmean(0).nan_to_num().sqrt().clamp(min=0.05)
        )
        terms = self.terms(cells).where(shown, 0)
        mean, self.precision[:] = gaussian.fit(terms, shown.float(), generator)
        self.centre += mean * self.scale

    def terms(self, cells: Tensor) -> Tensor:
        own = cells[:, self.columns]
        return (own.where(self.levels < 0, own == self.levels) - self.centre) / self.scale

    def forward(self, cells: Tensor, hidden: Tensor) -> Conditional:
        hidden = hidden[:, self.columns]
        known, most = self.terms(cells) * ~hidden, int(hidden.sum(1).max())
        order = (~hidden).byte().argsort(dim=1, stable=True)[:, :most]
        is_real, identity = hidden.gather(1, order), torch.eye(most, dtype=known.dtype)
        are_real = is_real[:, :, None] & is_real[:, None]
        block = self.precision[order].gather(2, order[:, None].expand(-1, most, -1))
        block = block.where(are_real, identity)
        # Factored from its far end, a precision inverts to the covariance's Cholesky factor.
        inverse = torch.linalg.cholesky(block.flip(1, 2)).flip(1, 2).mT
        factor = torch.linalg.solve_triangular(inverse, identity, upper=False) * are_real
        pull = (known @ self.precision).gather(1, order)
        moves = (factor * (factor * pull[:, :, None]).sum(1, keepdim=True)).sum(2)
        variance = torch.zeros_like(known).scatter_(1, order, factor.square().sum(2))
        mean = known.scatter_add(1, order, -moves)
        return Conditional(mean, variance.clamp_(min=LEAST_VARIANCE), order, factor)


def terms_of(sizes: list[int]) -> list[tuple[int, int]]:
    """Each term's column and level. A category's last level follows from its others."""
    categories = sum(size > 0 for size in sizes)
    each = min(MOST_INDICATORS, 1 + (MOST_TERMS - len(sizes)) // max(categories, 1))
    return [
        (column, level)
        for column, size in enumerate(sizes)
        for level in (range(max(1, min(size - 1, each))) if size else [-1])
    ]
