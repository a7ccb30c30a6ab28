"""From segments to weights: fit the guides, then teach the network to correct them."""

from dataclasses import asdict
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from filler_dist.methods.base import Schema, Training, Weights
from filler_dist.methods.guided.series import fitting, rhythm
from filler_dist.methods.guided.series.autoregression import regress
from filler_dist.methods.guided.series.guides import guide
from filler_dist.methods.guided.series.lessons import Lessons
from filler_dist.methods.guided.series.network import (
    Blanks,
    Passage,
    SeriesArchitecture,
    SeriesNetwork,
)
from filler_dist.methods.guided.series.scaling import standardise
from filler_dist.methods.guided.series.sheets import lay_out
from filler_dist.methods.nn import hardware, networks
from filler_dist.methods.nn.training import TrainConfig, quantile_loss, train_loop
from filler_dist.methods.series import Segments, SeriesForm
from filler_dist.methods.validation.calibration import COVERAGE

STEPS = 2000
REFITS, FOLDS = 8, 6
NEIGHBOURS = 6
CHANNELS, HIDDEN, DILATIONS = 64, 96, (1, 2, 4, 8)
CELLS, FEWEST_CROPS, MOST_CROPS = 1536, 4, 24  # in a batch
RATE, DECAY = 3e-3, 0.05
HUBER = 0.25  # in standard deviations
NARROWEST = 1e-3


def train(segments: Segments, form: SeriesForm, schema: Schema, training: Training) -> Weights:
    rng, device = np.random.default_rng([training.seed, 3]), hardware.locate(training.device)
    generator, hands = networks.generator_from(rng), rhythm.choose_hands(segments, form)
    values, clock = standardise(segments.values, schema), rhythm.read_clock(segments.times, hands)
    sheets, observed = list(lay_out(segments, values, clock)), int(values.isfinite().sum())
    steps = training.steps or min(STEPS, 20 + observed // 40)

    period = rhythm.find_period(sheets, form)
    lags = rhythm.choose_lags(period, sheets)
    framing, likeness = fitting.fit_framing(sheets, form, list(schema.levels))
    problems = [framing.pose(sheet).problem for sheet in sheets]
    problems = fitting.complete(problems, lags, min(REFITS, 1 + steps // 10), generator)
    gaussian, crossed = regress(problems, lags), regress(problems, lags, FOLDS)
    del problems

    taps = _choose_taps(likeness, period, form.is_causal)
    levels = schema.levels
    arch = SeriesArchitecture(
        schema.width,
        clock.shape[1],
        len(levels),
        max(levels.values(), default=0),
        form.is_causal,
        list(DILATIONS),
        CHANNELS,
        HIDDEN,
        taps.shape[1],
    )
    network = networks.initialise(networks.blank(SeriesNetwork, arch), generator)
    network.prepare(framing.warp, levels)

    lessons = Lessons(sheets, partial(guide, framing=framing, gaussian=crossed), taps, steps, rng)
    cells = int(np.clip(observed // 4, 64, CELLS))
    crops = int(np.clip(lessons.crops_for(cells), FEWEST_CROPS, MOST_CROPS))
    config, draw = (
        TrainConfig(steps, crops, rate=RATE, decay=DECAY),
        partial(lessons.draw, cells=cells),
    )
    loss = partial(_loss, network.to(device), hardware.has_bfloat16(device))
    # Stopping early on held-out cells did worse, even on 200 rows: their error is too noisy.
    network, _ = train_loop(network, draw, loss, lambda _: 0.0, config, training.progress)

    stored = {"shape": asdict(arch), "steps": steps, "hands": hands, "lags": lags}
    stored["has_cohorts"] = framing.has_cohorts
    tensors = {f"gaussian.{order}": gaussian.weights(order, 0) for order in range(len(lags) + 1)}
    tensors |= {"taps": taps, "spreads": framing.spreads, "groups": framing.groups}
    arrays = {name: tensor.contiguous().numpy() for name, tensor in tensors.items()}
    return Weights(stored, arrays | networks.export(network, "network."))


def _choose_taps(likeness: Tensor, period: int, is_causal: bool) -> Tensor:
    """(d, taps, 2) the steps and columns from a gap to each cell that it reads."""
    width = len(likeness)
    nearest = likeness.abs().fill_diagonal_(-1).topk(min(NEIGHBOURS, width - 1)).indices
    own = [-3, -2, -1, *((-4, -5, -6) if is_causal else (1, 2, 3))]
    if period:
        own += [-period, -2 * period if is_causal else period]
    across = nearest - torch.arange(width)[:, None]
    pairs = [(step, torch.zeros(width, dtype=torch.long)) for step in own]
    pairs += [(0, jump) for jump in across.T]
    pairs += [(step, jump) for jump in across.T[:3] for step in (-1, -2 if is_causal else 1)]
    return torch.stack([torch.stack([step + 0 * jump, jump], 1) for step, jump in pairs], 1)


def _loss(network: SeriesNetwork, bfloat16: bool, *parts: Tensor) -> Tensor:
    rows, gaps, truth = Passage(*parts[:4]), Blanks(*parts[4:7]), parts[7]
    with hardware.autocast(truth.device, bfloat16):
        values, log_widths, logits = network(network.context(rows), rows.codes, gaps)
    is_asked, truth = truth.isfinite(), truth.nan_to_num()
    errors = values - truth
    losses = ((errors / gaps.scale).square() + HUBER**2).sqrt()
    excess = (errors.detach().abs() + NARROWEST * gaps.scale).log() - log_widths
    losses = losses + 0.1 * quantile_loss(excess, COVERAGE)
    if network.categories:
        is_code = network.categories.place[gaps.column] >= 0
        wrong = cross_entropy(logits, (truth * is_code).long(), reduction="none")
        losses = losses.where(~is_code, 0.2 * wrong)
    return (losses * is_asked).mean()
