"""A last, linear correction of each column, and how it would differ on other data.

Likelihood favours the bulk of a column, and an analysis weighs its tails. So the correction makes
a column's residuals uncorrelated with all the others, as least squares would. One more Newton step
under random weights of the rows is a bootstrap replicate, at no further cost. All columns share
those weights, so their errors go together as real ones do.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from filler_dist.methods.draws.distributions import Mixtures

ROUNDS = 3
LEAST_VARIANCE = 1e-3  # of a combination of features that gets a slope


class Equations(NamedTuple):
    """What a correction must solve: these have no covariance with the features."""

    residuals: Tensor  # (n, outputs)
    slopes: Tensor  # (outputs, outputs) by which a correction lowers them, on average


class Replicates(NamedTuple):
    weights: Tensor  # (n, replicates) standard normal, and the same wherever a row recurs
    rows: int  # distinct ones


def for_number(
    features: Tensor, mixtures: Mixtures, lower: Tensor, upper: Tensor, replicates: Replicates
) -> Tensor:
    """(1 + replicates, features, 2): a shift that follows the features, and one stretch for all."""
    std, has_masses = mixtures.std, (lower < upper).any()

    def equations(change: Tensor) -> Equations:
        moved = mixtures.moved(*change.T)
        (distances, squares), variances = moved.residuals(lower, upper), moved.std.square()
        # Of a score in a point mass only a part shows, and so a correction changes less.
        shown = (distances.square().sum() / squares.sum()).clamp(0.05, 1).where(has_masses, 1)
        excess = 2 * (squares - variances) / (squares + variances).mean()
        residuals = torch.stack([distances / std.mean(), excess], dim=1)
        return Equations(residuals, shown * torch.tensor([1.0, 2.0]).diag())

    return _solve(features, std / std.mean(), equations, replicates, outputs=2, sloped=1)


def for_category(features: Tensor, logits: Tensor, codes: Tensor, replicates: Replicates) -> Tensor:
    """(1 + replicates, features, levels)."""
    count = logits.shape[1]

    def equations(change: Tensor) -> Equations:
        residuals = torch.eye(count)[codes.long()] - (chances := (logits + change).softmax(1))
        variances = chances.mean(0).diag() - chances.T @ chances / len(chances)
        return Equations(residuals, (variances + residuals.T @ residuals / len(chances)) / 2)

    return _solve(features, torch.ones(len(codes)), equations, replicates, count, count)


def _solve(
    features: Tensor,
    units: Tensor,
    equations: Callable[[Tensor], Equations],
    replicates: Replicates,
    outputs: int,
    sloped: int,
) -> Tensor:
    """The solution, and each replicate's deviation. Only the first outputs are `sloped`."""
    basis = _whitening(features, units)
    features, count = features @ basis, features.shape[1]
    # As under a prior that expects a whole correction to be about one.
    ridge = torch.full((count, 1), count / replicates.rows)
    ridge[0] /= count
    is_free = torch.ones(count, outputs)
    is_free[1:, sloped:] = 0

    def step(pulls: Tensor, slopes: Tensor) -> Tensor:
        values, axes = torch.linalg.eigh(slopes)
        return ((pulls * is_free) @ axes / (values + ridge)) @ axes.T

    fitted, least = torch.zeros(count, outputs), torch.inf
    for _ in range(ROUNDS + 1):
        found = equations(features @ fitted)
        pull = features.T @ found.residuals / len(features) - ridge * fitted
        if (miss := (pull * is_free).norm().item()) > least:
            break
        least, kept, (residuals, slopes) = miss, fitted, found
        fitted = fitted + step(pull, slopes).clamp(-1, 1)
    pulls = [features.T @ (residuals * own[:, None]) for own in replicates.weights.T]
    return basis @ torch.cat([kept[None], step(torch.stack(pulls) / len(features), slopes)])


def _whitening(features: Tensor, weights: Tensor) -> Tensor:
    """A basis in which the first feature is still the constant, and the others are uncorrelated."""
    mean = weights @ features / len(features)
    centred = (features - mean)[:, 1:].double()
    variances, axes = torch.linalg.eigh(centred.T * weights @ centred / len(centred))
    scales = (variances > LEAST_VARIANCE) / variances.clamp(min=LEAST_VARIANCE).sqrt()
    basis = torch.block_diag(torch.ones(1, 1), (axes * scales).float())
    basis[0, 1:] = -mean[1:] @ basis[1:, 1:]
    return basis
