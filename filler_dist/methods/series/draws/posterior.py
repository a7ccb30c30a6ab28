"""The posterior of an autoregression's weights, given series with gaps."""

import numpy as np
import torch
from torch import Tensor

from filler_dist.methods.guided.series.autoregression import Autoregression, Problem
from filler_dist.methods.guided.series.nearby import latest_step
from filler_dist.methods.guided.series.regression import regress

BLOCKS, LONGEST_BLOCK = 200, 48  # in a bootstrap, and the most steps in one
SPARSE = 0.5  # the share of a column that is gaps
MEMORIES = 1 - 0.6 ** torch.arange(14.0)  # correlations a step apart, from 0 to 0.999


def sample_weights(
    problems: list[Problem], lags: list[int], rounds: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """For each order, the mean weights, and then deviations whose squares sum to their covariance.

    This is data augmentation (Tanner and Wong): draw the weights, then the gaps, and repeat. The
    weights are drawn by a Bayesian bootstrap of blocks, which needs no Gaussian residuals.
    """
    rows = sum(int(problem.live.sum()) for problem in problems)
    _roughen(problems, rows, rng)
    block, history = min(rows // BLOCKS + 1, LONGEST_BLOCK), []
    for left in reversed(range(rounds)):
        weighted = [x._replace(live=x.live * _bootstrap(x.live, block, rng)) for x in problems]
        model = regress(weighted, lags)
        history.append([model.weights(order, 0).numpy() for order in range(len(lags) + 1)])
        for problem in problems if left else ():
            problem.values.copy_(_draw(model, problem, rng))
    orders = []
    for kept in map(np.array, zip(*history[rounds // 3 :], strict=True)):
        mean, count = kept.mean(axis=0, keepdims=True), len(kept)
        # The mean of so few is itself uncertain.
        orders.append(np.vstack([mean, (kept - mean) * ((1 + 2 / count) / (count - 1)) ** 0.5]))
    return orders


def _draw(model: Autoregression, problem: Problem, rng: np.random.Generator) -> Tensor:
    shocks = torch.from_numpy(rng.standard_normal(problem.values.shape, np.float32))
    return model.smooth(problem, shocks)[0]


def _bootstrap(live: Tensor, block: int, rng: np.random.Generator) -> Tensor:
    """The roots of the rows' weights, since a regression multiplies two rows."""
    steps, segments = live.shape
    weights = rng.standard_exponential((steps // block + 1, segments), np.float32)
    return torch.from_numpy(weights).sqrt().repeat_interleave(block, 0)[:steps]


def _roughen(problems: list[Problem], rows: int, rng: np.random.Generator) -> None:
    """Start each sparse column from a draw of a first-order process, in place.

    From smooth lines, its variance would take dozens of rounds to grow.
    """
    is_sparse = sum((x.gaps.sum((2, 3)) for x in problems), torch.zeros(())) > SPARSE * rows
    if not is_sparse.any():
        return
    memories, variances = torch.zeros(is_sparse.shape), torch.ones(is_sparse.shape)
    memories[is_sparse], variances[is_sparse] = _first_order(problems, is_sparse)
    shocks, idle = (variances * (1 - memories**2)).rsqrt(), problems[0].drivers.shape[1]
    taps = [[variances.rsqrt()], [shocks, -memories * shocks]]
    orders = [torch.cat([*map(torch.diag_embed, x)], 2) for x in taps]
    model = Autoregression([1], lambda order, _: torch.nn.functional.pad(orders[order], (idle, 0)))
    for problem in problems:
        problem.values[is_sparse] = _draw(model, problem, rng)[is_sparse]


def _first_order(problems: list[Problem], columns: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's likeliest memory and variance, from successive observations at any distance."""
    squares, logs = torch.zeros(2, len(MEMORIES), int(columns.sum()))
    counts = torch.zeros(squares.shape[1])
    for values, gaps, _, live in problems:
        values, seen = values[columns], (gaps[columns] == 0) & (live > 0)
        column, step, segment = seen.nonzero().T
        before = latest_step(seen)[column, step - 1, segment].where(step > 0, -1)
        ties = MEMORIES[:, None] ** (step - before) * (before >= 0)
        errors = values[column, step, segment] - ties * values[column, before, segment]
        squares.index_add_(1, column, errors**2 / (1 - ties**2))
        logs.index_add_(1, column, (1 - ties**2).log())
        counts += seen.sum((1, 2))
    variances = (squares + 0.1) / (counts + 0.1)
    best = (counts * variances.log() + logs).argmin(0)
    return MEMORIES[best], variances.gather(0, best[None])[0]
