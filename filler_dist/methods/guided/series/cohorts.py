"""What the other members of a cohort say about each one, with no parameter for any of them."""

import torch
from torch import Tensor

from filler_dist.methods.guided.series.nearby import Anchors

SHARPNESS = 3  # how much more the likest members count
RIDGE = 0.02


def from_the_others(values: Tensor, members: int, is_causal: bool) -> Tensor:
    """Estimates of every cell of a (d, steps, segments) stack, whose segments are centred."""
    if members == 1:
        return torch.zeros_like(values)
    cohorts = values.unflatten(2, (-1, members)).transpose(1, 2).flatten(0, 1)
    seen, known = cohorts.isfinite().float(), cohorts.nan_to_num()  # (d x cohorts, steps, members)
    if is_causal:
        others = (known.sum(2, keepdim=True) - known) / (seen.sum(2, keepdim=True) - seen + 0.1)
    else:
        others = _weighted_mean(known, seen)
        filled = others + Anchors.of(cohorts - others, is_causal).line()
        others = _regression(filled * seen.amax(2, keepdim=True), seen)
    return others.unflatten(0, (len(values), -1)).transpose(1, 2).flatten(2)


def _weighted_mean(known: Tensor, seen: Tensor) -> Tensor:
    """The mean of those who were observed at the step, weighted by their likeness."""
    squares = known.square().mT @ seen
    likeness = (known.mT @ known / ((squares + 1) * (squares.mT + 1)).sqrt()).clamp(0, 0.999)
    weights = (likeness / (1 - likeness)) ** SHARPNESS
    weights.diagonal(dim1=1, dim2=2).zero_()
    return known @ weights / (seen @ weights + 0.01)


def _regression(filled: Tensor, seen: Tensor) -> Tensor:
    """The mean of each given all the others, under their shrunk covariance."""
    steps = seen.amax(2).sum(1).clamp(min=1)[:, None, None]
    covariance = (filled.mT @ filled / steps).double()
    ridge = RIDGE + 4 * filled.shape[2] / steps
    precision = (covariance + ridge * torch.eye(filled.shape[2])).inverse().float()
    return filled - filled @ precision / precision.diagonal(dim1=1, dim2=2)[:, None]
