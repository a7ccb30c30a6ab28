"""States as Markov chains, whose transitions lean on the rest of the row."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from filler_dist.methods.series.draws.coding import choose
from filler_dist.methods.series.readings import changes, lengths_of
from filler_dist.stats import noise

MOST_PAIRS, MOST_CELLS = 2**16, 2**19  # of steps in a fit, and of those times the levels
FEW_PAIRS = 10
DEVIATIONS = 12
RIDGE, STAYING_RIDGE = 0.5, 0.02
FARTHEST = 30.0  # log-odds


class StateGaps(NamedTuple):
    """The runs of one state's gaps. Each ends with the observed step after it, if there is one."""

    rows: np.ndarray
    depths: list[np.ndarray]  # the places among `rows` of all runs' first steps, second steps, ...
    before: np.ndarray  # (runs,) the level before each, or -1

    @classmethod
    def of(cls, levels: np.ndarray, is_first: np.ndarray) -> Self:
        """`levels` is -1 in a gap. `is_first` marks the start of each segment."""
        before = np.where(is_first, -1, np.roll(levels, 1))
        follows_gap = (before < 0) & ~is_first
        rows = np.flatnonzero((levels < 0) | follows_gap)
        firsts = np.flatnonzero(~follows_gap[rows])
        depth = np.arange(len(rows)) - firsts.repeat(lengths_of(firsts, len(rows)))
        order = depth.argsort(kind="stable")
        depths = np.split(order, np.flatnonzero(changes(depth[order]))[1:])
        return cls(rows, depths, before[rows[firsts]])


class Chain(NamedTuple):
    """A multinomial regression of a step's level on the level before it, and on features."""

    reads: np.ndarray  # the Gaussian's columns among the features
    shares: np.ndarray  # (levels,) before a segment begins
    weights: np.ndarray  # (levels + features, levels)
    deviations: np.ndarray  # (levels, levels + features, k) a root of each level's covariance

    @classmethod
    def fit(
        cls,
        reads: np.ndarray,
        shares: np.ndarray,
        pairs: np.ndarray,
        features: np.ndarray,
        iterations: int,
        rng: np.random.Generator,
    ) -> Self:
        """From (2, n) levels before and after, and the features of the later steps."""
        count = len(shares)
        inputs = np.hstack([np.eye(count)[pairs[0]], features], dtype=np.float32)
        weights, chances = _regress(
            torch.from_numpy(inputs), torch.from_numpy(pairs[1]), count, iterations
        )
        # Laplace's approximation, a level at a time. The ridge keeps a rare level from growing.
        deviations, ridge = [], np.eye(inputs.shape[1]) * (1 + features.shape[1] / 2)
        for own in chances.T * (1 - chances.T) * count / (count - 1):
            factor = np.linalg.cholesky((inputs.T * own).astype(np.float64) @ inputs + ridge)
            normal = rng.normal(size=(inputs.shape[1], DEVIATIONS)) / np.sqrt(DEVIATIONS)
            deviations.append(np.linalg.solve(factor.T, normal))
        return cls(reads, shares, weights, np.array(deviations, np.float32))

    def perturbed(self, key: np.ndarray) -> Self:
        count, _, size = self.deviations.shape
        normal = noise.normal(key, np.arange(count)[:, None], np.arange(size))
        return self._replace(
            weights=self.weights + np.einsum("lik,lk->il", self.deviations, normal)
        )

    def draw(
        self,
        gaps: StateGaps,
        features: np.ndarray,
        possible: np.ndarray,
        uniform: np.ndarray,
        is_causal: bool,
    ) -> np.ndarray:
        """A level for each of `gaps.rows`: filter backwards, then sample forwards."""
        count = len(self.shares)
        moves, leanings = _exp(self.weights[:count]), _exp(features @ self.weights[count:])
        totals, weights = leanings @ moves.T, leanings * possible
        for some in () if is_causal else reversed(gaps.depths[1:]):
            ahead = weights[some] @ moves.T / totals[some]
            weights[some - 1] *= ahead / ahead.max(axis=1, keepdims=True)
        drawn = np.empty(len(features), int)
        for depth, some in enumerate(gaps.depths):
            odds = moves[drawn[some - 1] if depth else gaps.before]
            if not depth:
                odds[gaps.before < 0] = self.shares / totals[some[gaps.before < 0]] @ moves
            drawn[some] = choose(odds * weights[some], uniform[some])
        return drawn


def choose_pairs(
    levels: np.ndarray, is_first: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The steps to learn from, and their (2, n) levels before and after.

    Where neighbouring steps are seldom both observed, a level is taken to last until the next.
    """
    steps, is_seen = np.arange(len(levels)), levels >= 0
    held = levels[np.maximum.accumulate(np.where(is_seen | is_first, steps, 0))]
    is_pair = ~is_first & (np.roll(held, 1) >= 0)
    is_true = is_pair & is_seen & np.roll(is_seen, 1)
    is_pair = is_true if is_true.sum() >= max(FEW_PAIRS, is_seen.sum() / 10) else is_pair
    rows = rng.permutation(np.flatnonzero(is_pair))[: min(MOST_PAIRS, MOST_CELLS // count)]
    return rows, held[[rows - 1, rows]]


def _exp(logits: np.ndarray) -> np.ndarray:
    own = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
    return np.asarray(np.exp(own.clip(min=-FARTHEST)))


@torch.enable_grad()
def _regress(
    inputs: Tensor, levels: Tensor, count: int, iterations: int
) -> tuple[np.ndarray, np.ndarray]:
    """The weights, and the fitted chances. All levels share a tendency to stay."""
    # These units even out the curvature.
    units = (0.1 * inputs.square().sum(0)[:, None] + RIDGE).rsqrt()
    unit, diagonal = (0.1 * len(inputs) + 1) ** -0.5, torch.eye(inputs.shape[1], count)
    free, stay = (torch.zeros(shape, requires_grad=True) for shape in (diagonal.shape, ()))
    optimiser = torch.optim.LBFGS([free, stay], max_iter=iterations, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        own, shared = free * units, stay * unit
        logits = inputs @ (own + shared * diagonal)
        total = torch.nn.functional.cross_entropy(logits, levels, reduction="sum")
        total = total + (RIDGE * own.square().sum() + STAYING_RIDGE * shared**2) / 2
        total.backward()
        return total.detach()

    optimiser.step(loss)
    weights = (free * units + stay * unit * diagonal).detach()
    return weights.numpy(), (inputs @ weights).softmax(1).numpy()
