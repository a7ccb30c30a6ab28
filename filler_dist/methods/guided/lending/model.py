"""Training a metric and a gate for a finished network, on newly hidden cells.

Like the search for donors, this runs on the CPU, wherever the network does.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from filler_dist.methods.base import Schema, Weights
from filler_dist.methods.donors import DONORS, INDEX, ROWS
from filler_dist.methods.guided.lending.gate import Gate, Loan, Queries, damping
from filler_dist.methods.guided.lending.pool import LEVEL_AXES, DonorPool, Metric
from filler_dist.methods.guided.masks import Masks
from filler_dist.methods.guided.quantile_head import NARROWEST
from filler_dist.methods.nn import networks
from filler_dist.methods.nn.adam import Adam
from filler_dist.methods.nn.training import TrainConfig, quantile_loss, take_steps
from filler_dist.methods.validation.calibration import COVERAGE

GUESSES, METRIC, GATE = (f"{DONORS}.{name}" for name in ("guesses", "metric.", "gate."))

FEWEST_DONORS = 64
LARGE_CELLS = 2**23  # observed ones
# A search costs rows times donors times axes. The last two are bounded for any rows.
SEARCH_WORK, POOL_CELLS = 2**37, (2**17, 2**20)
TRAINING_WORK, TRAINING_CELLS = 2**34, 2**20
BATCH_CELLS = 2**12
FEW_STEPS, PAIRS_PER_STEP = 66, 600
METRIC_STEPS, METRIC_ROWS, METRIC_DONORS = 200, 96, 128
# The metric sees few rows in a step, and an outlier among them would steer it.
METRIC_HUBER, GATE_HUBER = 0.5, 2.0

# The network's estimates for scaled rows. With their numbers, as if it had not trained on them.
Ask = Callable[[np.ndarray, np.ndarray | None], Queries]


class Effort(NamedTuple):
    """What donors may cost, and what they must gain. In a large table, they take minutes."""

    candidates: int  # for each row
    steps: int
    pool_cells: int
    gain: float  # a share of the loss

    @classmethod
    def of(cls, schema: Schema) -> "Effort":
        counts = schema.statistics.count
        if counts.sum() > LARGE_CELLS:
            return cls(candidates=16, steps=300, pool_cells=POOL_CELLS[0], gain=0.04)
        cells = int(np.clip(SEARCH_WORK // counts.max(), *POOL_CELLS))
        return cls(candidates=32, steps=800, pool_cells=cells, gain=0.005)


class _Lessons(NamedTuple):
    queries: Queries
    truth: Tensor  # NaN except in the hidden cells
    own: Tensor  # each row's number among the donors, or beyond them

    def take(self, index: Tensor) -> "_Lessons":
        queries = Queries(*(part[index] for part in self.queries))
        return _Lessons(queries, self.truth[index], self.own[index])


def train(
    rows: np.ndarray,
    scaled: np.ndarray,
    schema: Schema,
    ask: Ask,
    masks: Masks,
    main_steps: int,
    rng: np.random.Generator,
) -> Weights:
    """What is added to the network's weights. There must be `FEWEST_DONORS` rows."""
    width, order = schema.width, rng.permutation(len(rows))
    axes = width + sum(min(count, LEVEL_AXES) - 1 for count in schema.levels.values())
    effort = Effort.of(schema)
    index = order[: max(FEWEST_DONORS, effort.pool_cells // axes)]
    guesses = ask(scaled[index], None).estimates.numpy()
    pool = DonorPool.of(scaled[index], guesses, schema.levels)

    useful = max(FEW_STEPS, len(rows) ** 2 // PAIRS_PER_STEP)  # few pairs of rows are soon learned
    steps, batch = min(effort.steps, main_steps // 2 + 1, useful), min(128, BATCH_CELLS // width)
    affordable = min(TRAINING_CELLS // width, TRAINING_WORK // (len(pool) * axes), 2**16)
    own = np.arange(min(steps * batch, 10 * len(rows), affordable)) % len(rows)
    whole, hidden = scaled[order[own]], masks(len(own))
    truth = torch.from_numpy(np.where(hidden, whole, np.nan))
    lessons = _Lessons(ask(np.where(hidden, np.nan, whole), order[own]), truth, torch.tensor(own))

    metric = _metric(pool, lessons, min(METRIC_STEPS, steps // 2), rng)
    coefficients = pool.coefficients(lessons.queries.rows, metric)
    nearest = pool.nearest(coefficients, effort.candidates, lessons.own)
    gate = _gate(pool, metric, lessons, nearest, TrainConfig(steps, batch, rate=1e-2), rng)
    tensors = networks.export(metric, METRIC) | networks.export(gate, GATE)
    tensors |= {ROWS: rows[index], INDEX: index, GUESSES: guesses}
    return Weights({DONORS: {"candidates": effort.candidates, "mean_columns": []}}, tensors)


@torch.enable_grad()
def _metric(pool: DonorPool, lessons: _Lessons, steps: int, rng: np.random.Generator) -> Metric:
    """The one under which a plain weighted mean of donors best corrects the network.

    This finds that houses are alike where they are near, whatever their size.
    """
    width, categories = lessons.truth.shape[1], [*pool.levels]
    metric, trust = Metric(width), torch.zeros(width, requires_grad=True)
    optimiser = Adam([*metric.parameters(), trust], betas=(0.8, 0.95))
    terms = pool.terms.flatten(1).T.contiguous()
    for step in range(steps):
        index = torch.from_numpy(rng.integers(len(lessons.own), size=METRIC_ROWS))
        (rows, estimates, _), truth, own = lessons.take(index)
        coefficients = pool.coefficients(rows, metric)
        nearest = pool.nearest(coefficients, min(METRIC_DONORS, len(pool) - 1), own)
        distances = (terms[nearest] @ coefficients[:, :, None]).clamp(min=0)
        values, _, observed, _ = pool.take(nearest)
        offers, errors = (x - truth.nan_to_num()[:, None] for x in (values, estimates[:, None]))
        for each in (offers, errors):
            each[..., categories] = each[..., categories].sign().abs()
        weights = (-2 * (distances + 1e-3).log()).softmax(1) * observed
        shift = (weights * (offers - errors)).sum(1) / (weights.sum(1) + 1e-3)
        misses = (errors[:, 0] + trust.sigmoid() * shift) * ~truth.isnan()
        _huber(misses, METRIC_HUBER).backward()
        optimiser.update(0.3 * damping(width) * min(1, 2 - 2 * step / steps))
    return metric.requires_grad_(False)


def _gate(
    pool: DonorPool,
    metric: Metric,
    lessons: _Lessons,
    nearest: Tensor,
    config: TrainConfig,
    rng: np.random.Generator,
) -> Gate:
    gate = networks.blank(Gate, lessons.truth.shape[1])
    networks.initialise(gate, networks.generator_from(rng)).prepare()

    def loss(index: Tensor) -> Tensor:
        queries, truth, _ = lessons.take(index)
        return _loss(gate(queries, pool, nearest[index], metric.weights), truth, [*pool.levels])

    def draw(size: int) -> list[np.ndarray]:
        return [rng.integers(len(nearest), size=size)]

    for _ in take_steps(gate, draw, loss, config, clip=True):
        pass
    return gate


def _loss(loan: Loan, truth: Tensor, categories: list[int]) -> Tensor:
    hidden, truth = ~truth.isnan(), truth.nan_to_num()
    cells, is_number = hidden.sum().clamp(min=1), hidden.clone()
    is_number[:, categories] = False
    errors = (loan.estimates - truth) * is_number
    excess = (errors.detach().abs() + NARROWEST).log() - loan.widths.clamp(min=NARROWEST).log()
    chances = loan.chances.gather(2, truth[:, categories, None].long())[..., 0]
    surprise = -((chances + 1e-3).log() * hidden[:, categories]).sum() / 2
    # The widths have weights of their own, and so need only a small share of the gradient.
    spread = (quantile_loss(excess, COVERAGE) * is_number).sum() / 10
    return (_huber(errors, GATE_HUBER) + surprise + spread) / cells


def _huber(errors: Tensor, bend: float) -> Tensor:
    return functional.huber_loss(errors, torch.zeros_like(errors), "sum", bend)
