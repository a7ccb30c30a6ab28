"""From segments to weights: fit the guides, then teach the network to correct them."""

from dataclasses import asdict
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from filler_dist.methods.base import Schema, Training, Weights
from filler_dist.methods.guided.series import rhythm
from filler_dist.methods.guided.series.framing import Framing
from filler_dist.methods.guided.series.guides import guide
from filler_dist.methods.guided.series.lessons import Lessons
from filler_dist.methods.guided.series.network import (
    Blanks,
    Passage,
    SeriesArchitecture,
    SeriesNetwork,
)
from filler_dist.methods.guided.series.regression import complete, regress
from filler_dist.methods.guided.series.scaling import standardise
from filler_dist.methods.guided.series.sheets import lay_out
from filler_dist.methods.guided.series.taps import choose_taps
from filler_dist.methods.nn import hardware, networks
from filler_dist.methods.nn.training import TrainConfig, quantile_loss, train_loop
from filler_dist.methods.series import Segments, SeriesForm
from filler_dist.methods.validation.calibration import COVERAGE

FEWEST_STEPS, MOST_STEPS, CELLS_PER_STEP = 20, 2000, 40  # the last: observed cells that earn one
MOST_REFITS, FOLDS = 8, 6
RATE, DECAY = 3e-3, 0.3
HUBER = 0.25  # the error, in a segment's own units, beyond which the loss is linear
NARROWEST = 1e-3
INTERVAL_WEIGHT, CATEGORY_WEIGHT = 0.1, 0.2
SHARES, PRIOR_CELLS = 11, 40


def train(segments: Segments, form: SeriesForm, schema: Schema, training: Training) -> Weights:
    rng, device = np.random.default_rng([training.seed, 3]), hardware.locate(training.device)
    generator, hands = networks.generator_from(rng), rhythm.choose_hands(segments, form)
    values, clock = standardise(segments.values, schema), rhythm.read_clock(segments.times, hands)
    sheets, observed = list(lay_out(segments, values, clock)), int(values.isfinite().sum())
    steps = training.steps or min(MOST_STEPS, FEWEST_STEPS + observed // CELLS_PER_STEP)

    period = rhythm.find_period(sheets, form)
    lags = rhythm.choose_lags(period, sheets)
    framing, likeness = Framing.fit(sheets, form, list(schema.levels))
    taps = choose_taps(likeness, period, form.is_causal)
    problems = [framing.pose(sheet).problem for sheet in sheets]
    complete(problems, lags, min(MOST_REFITS, 1 + steps // 10), generator)
    gaussian = regress(problems, lags)
    # On the steps that it was fitted on, a Gaussian would seem better than it is.
    guide_unseen = partial(guide, framing=framing, gaussian=regress(problems, lags, FOLDS))
    lessons = Lessons(sheets, guide_unseen, taps, steps, rng)

    arch = SeriesArchitecture.choose(schema, form, clock.shape[1], taps.shape[1])
    network = networks.initialise(networks.blank(SeriesNetwork, arch), generator)
    network.prepare(framing.warp, schema.levels)
    loss = partial(_loss, network.to(device), hardware.has_bfloat16(device))
    config = TrainConfig(steps, lessons.crops, rate=RATE, decay=DECAY)
    network, _ = train_loop(network, lessons.draw, loss, lambda _: 0.0, config, training.progress)
    _temper(network, lessons)

    stored = {"shape": asdict(arch), "steps": steps, "hands": hands, "lags": lags}
    stored["has_cohorts"] = framing.has_cohorts
    tensors = {f"gaussian.{order}": gaussian.weights(order, 0) for order in range(len(lags) + 1)}
    tensors |= {name: getattr(framing, name) for name in ("spreads", "paces", "groups")}
    arrays = {name: x.contiguous().numpy() for name, x in (tensors | {"taps": taps}).items()}
    return Weights(stored, arrays | networks.export(network, "network."))


def _loss(network: SeriesNetwork, bfloat16: bool, *parts: Tensor) -> Tensor:
    rows, gaps, truth = _unpack(*parts)
    with hardware.autocast(truth.device, bfloat16):
        corrections, log_widths, logits = network(network.context(rows), rows.codes, gaps)
    is_asked, truth = truth.isfinite(), truth.nan_to_num()
    errors = (network.corrected(gaps, corrections) - truth) / gaps.scale
    excess = (errors.detach().abs() + NARROWEST).log() - log_widths
    losses = _huber(errors) + INTERVAL_WEIGHT * quantile_loss(excess, COVERAGE)
    if network.categories:
        is_code = network.categories.place[gaps.column] >= 0
        wrong = cross_entropy(logits, (truth * is_code).long(), reduction="none")
        losses = losses.where(~is_code, CATEGORY_WEIGHT * wrong)
    return (losses * is_asked).mean()


@torch.no_grad()
def _temper(network: SeriesNetwork, lessons: Lessons) -> None:
    """Keep the share of each column's corrections that does best on cells never asked for.

    The network learns a noisy column by heart. Stopping early would cure that too, but measured
    worse: it costs the columns that still gain.
    """
    device, width = network.trust.device, len(network.trust)
    shares = torch.linspace(1, 0, SHARES, device=device)[:, None]
    totals, cells = torch.zeros(width, SHARES), 0
    for batch in lessons.exam():
        rows, gaps, truth = _unpack(*(hardware.upload(part, device) for part in batch))
        corrections = network(network.context(rows), rows.codes, gaps).corrections
        losses = _huber((network.corrected(gaps, shares * corrections) - truth) / gaps.scale)
        if network.categories:
            losses *= network.categories.place[gaps.column] < 0
        totals.index_add_(0, gaps.column.cpu(), losses.T.cpu())
        cells += len(truth)
    # A column with few cells goes by the others.
    totals += PRIOR_CELLS * totals.sum(0) / max(1, cells)
    network.trust.copy_(shares[totals.argmin(1), 0])


def _unpack(*parts: Tensor) -> tuple[Passage, Blanks, Tensor]:
    return Passage(*parts[:4]), Blanks(*parts[4:7]), parts[7]


def _huber(errors: Tensor) -> Tensor:
    return (errors.square() + HUBER**2).sqrt()
