"""The local start: a gap's conditional mean under a mixture of many small, diagonal Gaussians.

It does what nearest neighbours do, but from averages of rows, so that a model holds no rows.
A mixture is one (k, 4 d + 1) matrix: the centres, then the weights that take `_moments` of a row
to each component's log density on the row's shown cells.
"""

import torch
from torch import Tensor
from torch.nn import functional

from filler_dist.methods.nn import hardware

ROUNDS = 12
FEWEST_ROWS = 2.5  # a component with less weight would be a copy of a row, and is dropped
NARROWEST = 0.005  # added to each variance
GUESS = 0.02  # what a guessed cell counts for, beside an observed one
SLAB_ROWS = 1024  # their scores against every component stay in cache


def complete(values: Tensor, shown: Tensor, mixtures: Tensor) -> tuple[Tensor, Tensor]:
    """Each cell's conditional mean, and (n, 1) how well the best component fits a shown cell.

    Both are averages over a stack of mixtures.
    """
    return _averaged(_by_mixture(_moments(values, shown), mixtures), shown)


def complete_by_fold(
    values: Tensor, shown: Tensor, folds: Tensor, fold: Tensor
) -> tuple[Tensor, Tensor]:
    """`complete`, with each row under the one of a stack of `folds` that `fold` gives it."""
    moments = _moments(values, shown)
    if hardware.is_gpu(values.device):  # picking the rows out would make the host wait
        each = torch.stack([_by_mixture(moments, mixtures) for mixtures in folds])
        return _averaged(each.take_along_dim(fold[None, None, :, None], dim=0)[0], shown)
    order, counts = fold.argsort(stable=True), fold.bincount(minlength=len(folds)).tolist()
    found = torch.cat([*map(_by_mixture, moments[order].split(counts), folds)], dim=1)
    return _averaged(found[:, order.argsort()], shown)


def _by_mixture(moments: Tensor, mixtures: Tensor) -> Tensor:
    """(mixtures, n, d + 1): the conditional means, and the best component's score."""
    centres, scorers = mixtures.tensor_split([-moments.shape[1]], dim=2)
    step = len(moments) if hardware.is_gpu(moments.device) else SLAB_ROWS // len(mixtures)
    found = []
    for slab in moments.split(step):
        scores = slab.expand(len(mixtures), -1, -1) @ scorers.mT
        found.append(torch.cat([_shares(scores) @ centres, scores.amax(2, keepdim=True)], dim=2))
    return torch.cat(found, dim=1)


def _averaged(found: Tensor, shown: Tensor) -> tuple[Tensor, Tensor]:
    fit = found[..., -1:] / (shown.sum(1, keepdim=True) + 1)
    return found[..., :-1].contiguous().mean(0), fit.clamp(min=-4).mean(0)


def fit(filled: Tensor, shown: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Expectation-maximisation from random rows, with variances that narrow round by round.

    The gaps of `filled` hold a first guess, for components that have seen little of a column.
    """
    rows, width = filled.shape
    centres = filled[torch.randperm(rows, generator=generator)[:count]]
    scorer = _scorer(centres, torch.full_like(centres, 0.5), torch.zeros(count, 1))
    observed, evidence = _moments(filled, shown), _moments(filled, shown.clamp(min=GUESS))
    for done in range(ROUNDS):
        totals = torch.zeros_like(scorer)
        for seen, slab in zip(observed.split(SLAB_ROWS), evidence.split(SLAB_ROWS), strict=True):
            totals.addmm_(_shares(seen @ scorer.T).T, slab)
        cells, sums, squares, weight = totals.split([width, width, width, 1], dim=1)
        centres = (sums + 0.05 * centres) / (cells + 0.05)
        scatter = (squares - 2 * centres * sums + cells * centres**2).clamp(min=0)
        typical = scatter.sum(0) / cells.sum(0).clamp(min=1)
        variances = (scatter + 2 * typical) / (cells + 2) + max(NARROWEST, 0.4 * 0.72**done)
        log_weight = weight.log1p()
        if done >= ROUNDS - 3:
            small = weight[:, 0] < FEWEST_ROWS
            centres[small], variances[small], log_weight[small] = 0.0, 1.0, -1e9
        scorer = _scorer(centres, variances, log_weight)
    return torch.cat([centres, scorer], dim=1)


def _moments(values: Tensor, weight: Tensor) -> Tensor:
    weighted = weight * values
    return torch.cat([weight, weighted, weighted * values, values.new_ones(len(values), 1)], dim=1)


def _scorer(centres: Tensor, variances: Tensor, log_weight: Tensor) -> Tensor:
    constant = -(centres**2 / variances + variances.log()) / 2
    return torch.cat([constant, centres / variances, -0.5 / variances, log_weight], dim=1)


def _shares(scores: Tensor) -> Tensor:
    # Denormal numbers slow the next product badly on some processors.
    return functional.threshold(scores.softmax(-1), 1e-12, 0.0, inplace=True)
