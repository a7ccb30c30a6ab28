"""How the fit would differ on other data, by a one-step bootstrap.

Each column's distribution gets a correction that is linear in the row. Newton's method fits it to
the data, which removes what bias the network has in means and covariances. One more step under
random weights of the rows gives a replicate, at no further cost. All columns share those weights,
so their errors go together as real ones would.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from filler_dist.methods.draws.distributions import Mixtures
from filler_dist.methods.draws.examples import Examples
from filler_dist.methods.draws.network import DensityNetwork

REPLICATES, FEWEST_REPLICATES, MOST_WEIGHTS = 32, 12, 2**20
ROUNDS = 3
ENOUGH_EXAMPLES, MOST_REPEATS = 4096, 6  # few rows are each taken under several masks
ROWS_PER_FEATURE = 25  # with fewer, plain values are left out
SLAB_CELLS = 2**15

Likelihood = Callable[[Tensor], Tensor]  # of (n, outputs) corrections


def steps(
    network: DensityNetwork, examples: Examples, optimism: float, rng: np.random.Generator
) -> np.ndarray:
    """(1 + replicates, features, 2 d + all levels): the fitted correction, and then deviations.

    The outputs are each column's shift, each one's stretch, and the logits. `optimism` is how much
    likelier a cell is for having been trained on.
    """
    count, width = examples.gaps.shape
    shape = network.feature_count, 2 * width + len(network.owners)
    replicates = int(np.clip(MOST_WEIGHTS // np.prod(shape), FEWEST_REPLICATES, REPLICATES))
    weights = torch.from_numpy(rng.standard_normal((count, replicates), np.float32))
    found = np.zeros((1 + replicates, *shape), np.float32)
    for column, levels in enumerate(network.shape.sizes):
        observed = np.flatnonzero(~examples.gaps[:, column])
        if len(observed) == count:  # only new data can have gaps here
            observed = observed[:ENOUGH_EXAMPLES]
        repeats = int(np.clip(ENOUGH_EXAMPLES // len(observed), 1, MOST_REPEATS))
        index = torch.from_numpy(np.tile(observed, repeats))
        hidden = torch.from_numpy(examples.masks_at(column, len(index), rng))
        features, likelihood = _problem(network, examples, column, index, hidden)
        if len(observed) < ROWS_PER_FEATURE * shape[0]:
            features[:, -width:] = 0
        basis = _whitening(features)
        own = _newton(features @ basis, likelihood, weights[index], len(observed), levels)
        if not levels:  # a fit's residuals are smaller than new ones
            spent = min(len(network.linear.columns) / len(observed), 0.75)
            own[0, 0, 1] += optimism - np.log1p(-spent) / 2
        start = 2 * width + int(network.first_levels[column])
        outputs = [*range(start, start + levels)] if levels else [column, width + column]
        found[:, :, outputs] = (basis @ own).numpy()
    return found


@torch.no_grad()
def _problem(
    network: DensityNetwork, examples: Examples, column: int, index: Tensor, hidden: Tensor
) -> tuple[Tensor, Likelihood]:
    features, logits, parts = [], [], []
    size = max(1, SLAB_CELLS // hidden.shape[1])
    for rows, mask in zip(index.split(size), hidden.split(size), strict=True):
        forecast, own = examples.forecast(network, rows, mask), torch.arange(len(rows))
        features.append(forecast.features)
        logits.append(forecast.logits[:, network.owners == column])
        parts.append(network.mixtures(forecast, own, torch.full_like(own, column)))
    start, codes = torch.cat(logits), examples.cells.scores[index, column].long()
    mixtures = Mixtures(*(torch.cat(part, dim=1) for part in zip(*parts, strict=True)))
    ends = examples.lower[index, column], examples.upper[index, column]

    def likelihood(change: Tensor) -> Tensor:
        if start.shape[1]:
            return -functional.cross_entropy(start + change, codes, reduction="sum")
        return mixtures.moved(*change.T).log_likelihood(*ends).sum()

    return torch.cat(features), likelihood


def _whitening(features: Tensor) -> Tensor:
    """A basis in which the first feature is still the constant, and the others are uncorrelated."""
    mean = features.mean(0)
    centred = (features - mean)[:, 1:].double()
    variances, axes = torch.linalg.eigh(centred.T @ centred / len(centred))
    scaled = (axes * (variances > 1e-3) / variances.clamp(min=1e-3).sqrt()).float()
    basis = torch.block_diag(torch.ones(1, 1), scaled)
    basis[0, 1:] = -mean[1:] @ scaled
    return basis


def _newton(
    features: Tensor, likelihood: Likelihood, weights: Tensor, rows: int, levels: int
) -> Tensor:
    """(1 + replicates, features, outputs). The gradients' covariance stands in for the Hessian."""
    count, outputs = features.shape[1], levels or 2
    # As under a prior that expects the whole correction to be about one.
    ridge = torch.full((count, 1, 1), count / rows) * torch.eye(outputs)
    ridge[0] /= count
    if not levels:
        ridge[1:, 1, 1] = 1e9  # a number has one stretch for all rows

    fitted, best = torch.zeros(count, outputs), -torch.inf
    for _ in range(ROUNDS + 1):
        with torch.enable_grad():
            change = (features @ fitted).requires_grad_()
            (gradients,) = torch.autograd.grad(total := likelihood(change), change)
        if total < best:
            break
        best, kept, slopes = total.item(), fitted, gradients
        inverse = torch.linalg.inv(gradients.T @ gradients / len(features) + ridge)
        pull = features.T @ gradients / len(features) - (ridge @ fitted[:, :, None])[:, :, 0]
        fitted = fitted + (inverse @ pull[:, :, None])[:, :, 0]
    pulls = torch.stack([features.T @ (slopes * own[:, None]) for own in weights.T])
    deviations = (inverse @ pulls[..., None])[..., 0] / len(features)
    return torch.cat([kept[None], deviations])
