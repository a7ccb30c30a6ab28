"""Fitting an `Autoregression` to series that have gaps."""

from functools import cache

import torch
from torch import Tensor

from filler_dist.methods.guided.series.autoregression import Autoregression, Problem, stretches

RIDGE = 8.0  # for each column of a group, in units of the residuals' variance
FLOOR = 1e-4  # on variances


def complete(
    problems: list[Problem], lags: list[int], rounds: int, generator: torch.Generator
) -> None:
    """Stochastic EM, in place. Gaps get draws, since means would make a series seem too smooth."""
    for _ in range(rounds):
        gaussian = regress(problems, lags)
        for problem in problems:
            noise = torch.randn(problem.values.shape, generator=generator)
            problem.values.copy_(gaussian.smooth(problem, noise)[0])


def regress(problems: list[Problem], lags: list[int], folds: int = 1) -> Autoregression:
    """Fit on the problems' values. With several folds, each is fitted on the steps of the rest."""
    groups, size = problems[0].values.shape[:2]
    drivers = problems[0].drivers.shape[1]
    grams: dict[tuple[int, int], Tensor] = {}
    for values, _, driving, live in problems:
        for start, stop, order, fold in stretches(len(live), lags, folds):
            past = [values[:, :, start - lag : stop - lag] for lag in [0, *lags[:order]]]
            inputs = torch.cat([driving[:, :, start:stop], *past], 1).mul_(live[start:stop])
            inputs = inputs.flatten(2).double()
            grams[order, fold] = inputs @ inputs.mT + grams.get((order, fold), 0)

    @cache
    def weights(order: int, fold: int) -> Tensor:
        width = drivers + size * (order + 1)
        inside, outside = torch.zeros(2, groups, width, width, dtype=torch.float64)
        for (its_order, its_fold), gram in grams.items():
            if its_order >= order:
                (inside if its_fold == fold else outside).add_(gram[:, :width, :width])
        # The first driver is a one, so this counts steps. A fold that has most cannot be spared.
        if inside[0, 0, 0] > outside[0, 0, 0]:
            outside += inside
        return _whitened(_residual_weights(outside, drivers, size), outside).float()

    return Autoregression(lags, weights, folds)


def _residual_weights(gram: Tensor, drivers: int, size: int) -> Tensor:
    """A ridge regression, shrunk towards that of each column on its own past alone."""
    count, inputs, columns = gram[:, :1, :1], torch.arange(gram.shape[1]), torch.arange(size)
    driving, now, past = inputs.tensor_split([drivers, drivers + size])
    weights = gram.new_zeros(len(gram), size, len(inputs))
    weights[:, columns, now] = 1

    own = past.view(-1, size).T  # (size, order)
    ridge = (FLOOR * count[..., None] + 1) * torch.eye(own.shape[1])
    alone = gram[:, own[:, :, None], own[:, None]] + ridge
    slopes = torch.linalg.solve(alone, gram[:, own, now[:, None], None])[..., 0]
    weights[:, columns[:, None], own] = -slopes

    # The further back another column's value lies, the less it is likely to matter.
    rest, doubts = (
        torch.cat([driving, past]),
        torch.cat([0 * driving + 1, (past - drivers) // size]),
    )
    variance = ((weights @ gram * weights).sum(2).mean(1)[:, None, None] + 1) / (count + 1)
    ridge = (FLOOR * count + RIDGE * size * variance * doubts**2) * torch.eye(len(rest))
    shared = gram[:, rest[:, None], rest] + ridge
    weights[..., rest] -= torch.linalg.solve(shared, gram[:, rest] @ weights.mT).mT
    return weights


def _whitened(weights: Tensor, gram: Tensor) -> Tensor:
    """Weights whose residuals are uncorrelated, and have a variance of one."""
    count, size = gram[:, :1, :1], weights.shape[1]
    covariance = (weights @ gram @ weights.mT + 0.1 * torch.eye(size)) / (count + 0.1)
    covariance = covariance + (covariance * size / (count + 1) + FLOOR) * torch.eye(size)
    return torch.linalg.solve_triangular(torch.linalg.cholesky(covariance), weights, upper=False)
