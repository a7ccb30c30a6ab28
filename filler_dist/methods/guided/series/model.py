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
from filler_dist.methods.guided.series.guides import CORE, DETAILS, guide
from filler_dist.methods.guided.series.lessons import CROP, Tutor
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
REFITS, FOLDS = 4, 6
NEIGHBOURS = 6
CHANNELS, HIDDEN, DILATIONS = 64, 96, (1, 2, 4, 8)
CELLS, MOST_ROWS = 1536, 2048  # in a batch
RATE, DECAY = 3e-3, 0.05
HUBER = 0.5  # in standard deviations
NARROWEST = 1e-3
DEBUG = False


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

    cells = min(CELLS, max(64, observed // 4))
    crops = (
        int(np.clip(cells / (0.14 * max(1, observed) / len(values)), 2 * CROP, MOST_ROWS)) // CROP
    )
    tutor = Tutor(
        sheets,
        partial(guide, framing=framing, gaussian=crossed),
        taps,
        steps * crops * CROP * schema.width,
        rng,
    )
    exam = tutor.lesson(True)
    count = max(1, min(2**14, int(exam.truth.isfinite().sum())))
    paper = [
        hardware.upload(x, device)
        for x in exam.batch(torch.arange(min(2**15, len(exam.truth)))[None], taps, count, rng)
    ]
    bfloat16 = hardware.has_bfloat16(device)

    def loss(*parts: Tensor) -> Tensor:
        with hardware.autocast(device, bfloat16):
            return sum(_losses(network, *parts))

    @torch.no_grad()
    def error(candidate: SeriesNetwork) -> float:
        found = _losses(candidate, *paper)[0].item()
        if DEBUG:
            print(f"{found:.4f}", end=" ")
        return found

    config = TrainConfig(steps, crops, rate=RATE, decay=DECAY)
    draw = partial(tutor.draw, cells=cells)
    best, steps = train_loop(network.to(device), draw, loss, error, config, training.progress)

    stored = {"shape": asdict(arch), "steps": steps, "hands": hands, "lags": lags}
    stored["has_cohorts"] = framing.has_cohorts
    tensors = {f"gaussian.{order}": gaussian.weights(order, 0) for order in range(len(lags) + 1)}
    tensors |= {"taps": taps, "spreads": framing.spreads, "groups": framing.groups}
    arrays = {name: tensor.contiguous().numpy() for name, tensor in tensors.items()}
    return Weights(stored, arrays | networks.export(best, "network."))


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


def _losses(network: SeriesNetwork, *parts: Tensor) -> tuple[Tensor, Tensor]:
    """That of the estimates, and that of their intervals."""
    rows, gaps, truth = Passage(*parts[:4]), Blanks(*parts[4:7]), parts[7]
    values, log_widths, logits = network(network.context(rows), rows.codes, gaps)
    is_asked, truth = truth.isfinite(), truth.nan_to_num()
    errors, scale = values - truth, gaps.cells[:, CORE + DETAILS - 1]
    misses = ((errors / scale).square() + HUBER**2).sqrt() - HUBER
    excess = (errors.detach().abs() + NARROWEST * scale).log() - log_widths
    if network.categories:
        is_code = network.categories.place[gaps.column] >= 0
        wrong = cross_entropy(logits, (truth * is_code).long(), reduction="none")
        misses = misses.where(~is_code, 0.2 * wrong)
    return (misses * is_asked).mean(), 0.1 * (quantile_loss(excess, COVERAGE) * is_asked).mean()
