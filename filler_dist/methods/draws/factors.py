"""Wide rows: a few Gaussian factors under the columns' normal scores.

This is a Gaussian copula factor model (Murray, Dunson, Carin and Lucas, 2013). Given the factors,
cells are independent, so all of a row's gaps are drawn at once.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.special import ndtr, ndtri

from filler_dist.methods.base import Training, Weights
from filler_dist.methods.draws.distributions import rounded
from filler_dist.methods.draws.examples import shuffled
from filler_dist.stats import noise
from filler_dist.stats.margins import Margins, Scores

MOST_FACTORS, MOST_LOADINGS = 48, 2**20
ROUNDS, SWEEPS = 10, 8  # of a fit, and of the point masses' scores in a draw
NARROWEST = 0.05
BATCH_CELLS = 2**16
ARRAYS = ("loadings", "spreads", "counts")

Uniform = Callable[[int, int], Tensor]  # for each row, from a stream's number and a length


@dataclass(frozen=True)
class FactorSampler:
    margins: Margins
    ranks: dict[int, list[int]]  # a category counts as ordered: each code's place in that order
    loadings: np.ndarray  # (1 + factors, d) the means first
    spreads: np.ndarray  # (d,) of what the factors leave
    counts: np.ndarray  # (d,) of the cells that these were estimated from

    def to_weights(self) -> Weights:
        config = {"factors": len(self.loadings) - 1, "ranks": [*map(list, self.ranks.items())]}
        tensors = {name: getattr(self, name) for name in ARRAYS}
        return Weights(config, tensors | self.margins.to_arrays("margins"))

    @classmethod
    def load(cls, weights: Weights) -> Self:
        margins = Margins.from_arrays("margins", weights.tensors)
        return cls(margins, dict(weights.config["ranks"]), *(weights.tensors[x] for x in ARRAYS))

    def __call__(self, rows: np.ndarray, row_keys: np.ndarray, draw_key: np.ndarray) -> np.ndarray:
        def uniform(index: np.ndarray, stream: int, length: int) -> Tensor:
            keys = noise.keys(row_keys[index], stream)[:, None]
            return torch.from_numpy(noise.uniform(keys, np.arange(length)))

        scores = self.margins.scores(_recoded(rows, self.ranks))
        start = scores.middle.astype(np.float64)
        latent, _ = self._perturbed(draw_key).latent(scores, start, SWEEPS, uniform)
        drawn = self.margins.quantiles(rounded(latent), np.arange(rows.shape[1]))
        for column, ranks in self.ranks.items():
            drawn[:, column] = np.argsort(ranks)[drawn[:, column].round().astype(int)]
        return np.where(np.isnan(rows) & (self.counts > 0), drawn, rows).astype(rows.dtype)

    def latent(
        self, scores: Scores, start: np.ndarray, sweeps: int, uniform: Callable[..., Tensor]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Every cell's score and each row's factors, from a `start` for the point masses."""
        count, size = len(start), max(1, BATCH_CELLS // start.shape[1])
        cells, factors = (
            np.empty_like(start),
            np.empty((count, len(self.loadings) - 1), start.dtype),
        )
        parts = scores.lower, scores.upper, start
        for index in np.split(np.arange(count), range(size, count, size)):
            lower, upper, own = (torch.from_numpy(x[index].astype(start.dtype)) for x in parts)
            found = self._gibbs(lower, upper, own, sweeps, partial(uniform, index))
            cells[index], factors[index] = (x.numpy() for x in found)
        return cells, factors

    def _gibbs(
        self, lower: Tensor, upper: Tensor, cells: Tensor, sweeps: int, uniform: Uniform
    ) -> tuple[Tensor, Tensor]:
        """Draw the factors given the observed cells, and the point masses' scores given those."""
        table, spreads = cells.new_tensor(self.loadings), cells.new_tensor(self.spreads)
        mean, loadings, gaps, is_mass = table[0], table[1:], lower.isnan(), lower < upper
        weighted = loadings * (~gaps / spreads.square())[:, None]
        root = torch.linalg.cholesky(weighted @ loadings.T + torch.eye(len(loadings)))
        solve, rounds = torch.linalg.solve_triangular, sweeps if is_mass.any() else 1
        for stream in range(2 * (sweeps - rounds), 2 * sweeps, 2):
            pull = weighted @ (cells - mean).nan_to_num()[:, :, None]
            white = (
                solve(root, pull, upper=False) + _normal(uniform(stream, len(loadings)))[..., None]
            )
            factors = solve(root.mT, white, upper=True)[:, :, 0]
            centre, shares = mean + factors @ loadings, uniform(stream + 1, len(mean))
            low, high = (ndtr((end - centre) / spreads) for end in (lower, upper))
            within = centre + spreads * _normal(low.lerp(high, shares))
            cells = within.clamp(lower, upper).where(is_mass, cells)
        return (centre + spreads * _normal(shares)).where(gaps, cells), factors

    def _perturbed(self, key: np.ndarray) -> Self:
        """Each column's regression on the factors, as other data might have given it."""
        places = np.arange(self.loadings.size + len(self.spreads)).reshape(-1, len(self.spreads))
        errors = (noise.normal(key, places) / np.sqrt(self.counts + 1)).astype(np.float32)
        loadings = self.loadings + self.spreads * errors[1:]
        return replace(self, loadings=loadings, spreads=self.spreads * np.exp(errors[0] * 0.5**0.5))


def train(rows: np.ndarray, levels: dict[int, int], training: Training) -> Weights:
    """By stochastic expectation-maximisation, from the principal components."""
    rng, width = np.random.default_rng([training.seed, 7]), rows.shape[1]
    rows = shuffled(rows, rng)
    rank = max(1, min(MOST_FACTORS, MOST_LOADINGS // width, len(rows) // 10))
    ranks = _level_ranks(rows, levels, rng)
    rows = _recoded(rows, ranks)
    margins, observed = Margins.of(rows, knots=48), ~np.isnan(rows)
    scores, counts = margins.scores(rows), observed.sum(axis=0)

    def uniform(index: np.ndarray, stream: int, length: int) -> Tensor:
        return torch.from_numpy(rng.random((len(index), length), np.float32))

    cells = np.nan_to_num(scores.middle)
    factors = _components(cells, rank, rng)
    sampler = FactorSampler(margins, ranks, *_regress(cells, factors, observed), counts)
    for _ in range(min(ROUNDS, training.steps or ROUNDS)):
        cells, factors = sampler.latent(scores, cells, 2, uniform)
        sampler = FactorSampler(margins, ranks, *_regress(cells, factors, observed), counts)
    return sampler.to_weights()


def _regress(
    cells: np.ndarray, factors: np.ndarray, observed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each column's observed cells on the factors, which then become standard again."""
    design = np.column_stack([np.ones(len(cells), np.float32), factors])
    size, counts = design.shape[1], observed.sum(axis=0)
    products = (design[:, :, None] * design[:, None]).reshape(len(design), -1)
    grams = (observed.T.astype(np.float32) @ products).reshape(-1, size, size)
    sums = (cells * observed).T @ design
    loadings = np.linalg.solve(grams + np.eye(size, dtype=np.float32), sums[..., None])[..., 0].T
    squares = (np.square(cells - design @ loadings) * observed).sum(axis=0)
    spreads = np.sqrt((squares + 1) / (np.maximum(counts - size, counts / 4) + 1))
    moments = design.T.astype(np.float64) @ design / len(design) + 1e-6 * np.eye(size)
    loadings = np.linalg.cholesky(moments).T @ loadings
    return loadings.astype(np.float32), spreads.clip(min=NARROWEST).astype(np.float32)


def _components(cells: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """The rows' leading principal components, standardised, by subspace iteration."""
    basis = rng.standard_normal((len(cells), count), np.float32)
    for _ in range(4):
        basis = np.linalg.qr(cells @ (cells.T @ basis))[0]
    return np.asarray(basis * np.float32(len(cells) ** 0.5))


def _level_ranks(
    rows: np.ndarray, levels: dict[int, int], rng: np.random.Generator
) -> dict[int, list[int]]:
    """Levels go by their means along the direction of the rows in which those differ the most."""
    if not levels:
        return {}
    others = np.delete(rows, [column for column, count in levels.items() if count > 2], axis=1)
    scores = np.nan_to_num(Margins.of(others, knots=16).scores(others).middle)
    components, ranks = _components(scores, min(8, len(rows)), rng), {}
    for column, count in levels.items():
        flags = (rows[:, column, None] == np.arange(count)).astype(np.float32)
        roots = np.sqrt(flags.sum(axis=0) + 1)
        leading = np.linalg.svd(flags.T @ components / roots[:, None], full_matrices=False)[0][:, 0]
        ranks[column] = (leading / roots).argsort().argsort().tolist()
    return ranks


def _recoded(rows: np.ndarray, ranks: dict[int, list[int]]) -> np.ndarray:
    recoded = rows.copy()
    for column, places in ranks.items():
        codes = np.nan_to_num(rows[:, column], nan=-1).astype(int)
        recoded[:, column] = np.array([*places, np.nan])[codes]
    return recoded


def _normal(uniform: Tensor) -> Tensor:
    return torch.as_tensor(ndtri(uniform.clamp(1e-7, 1 - 1e-7)))
