"""From segments to weights: fit the guides, then train the network to correct them."""

from dataclasses import asdict
from functools import partial

import numpy as np

from filler_dist.methods.base import Schema, Training, Weights
from filler_dist.methods.guided.series import rhythm
from filler_dist.methods.guided.series.framing import Framing
from filler_dist.methods.guided.series.guides import guide
from filler_dist.methods.guided.series.losses import batch_loss, temper
from filler_dist.methods.guided.series.network import SeriesArchitecture, SeriesNetwork
from filler_dist.methods.guided.series.regression import complete, regress
from filler_dist.methods.guided.series.sampler import CropSampler
from filler_dist.methods.guided.series.scaling import standardise
from filler_dist.methods.guided.series.stacks import in_windows, lay_out
from filler_dist.methods.guided.series.taps import choose_taps
from filler_dist.methods.nn import hardware, networks
from filler_dist.methods.nn.training import TrainConfig, train_loop
from filler_dist.methods.series import Segments, SeriesForm

FEWEST_STEPS, MOST_STEPS, CELLS_PER_STEP = 20, 2400, 40  # the last: observed cells that earn one
WIDE = 1024  # beyond so many columns, steps grow dearer and so fewer
MOST_REFITS, FOLDS = 8, 6
RATE, DECAY = 3e-3, 0.6


def train(segments: Segments, form: SeriesForm, schema: Schema, training: Training) -> Weights:
    if form.is_causal and not form.is_panel:
        # A filter takes its steps in turn, but its segments at once.
        segments = in_windows(segments)
    rng, device = np.random.default_rng([training.seed, 3]), hardware.locate(training.device)
    generator, harmonics = networks.generator_from(rng), rhythm.choose_harmonics(segments, form)
    values, clock = (
        standardise(segments.values, schema),
        rhythm.read_clock(segments.times, harmonics),
    )
    stacks, observed = list(lay_out(segments, values, clock)), int(values.isfinite().sum())
    affordable = MOST_STEPS * WIDE // max(WIDE, schema.width)
    steps = training.steps or min(affordable, FEWEST_STEPS + observed // CELLS_PER_STEP)

    period = rhythm.find_period(stacks, form)
    lags = rhythm.choose_lags(period, stacks)
    framing, likeness = Framing.fit(stacks, form, list(schema.levels))
    taps = choose_taps(likeness, period, form.is_causal)
    problems = [framing.pose(stack).problem for stack in stacks]
    complete(problems, lags, min(MOST_REFITS, 1 + steps // 10), generator)
    gaussian = regress(problems, lags)
    # On the steps that it was fitted on, a Gaussian would seem better than it is.
    guide_unseen = partial(guide, framing=framing, gaussian=regress(problems, lags, FOLDS))
    sampler = CropSampler(stacks, guide_unseen, taps, steps, rng)

    arch = SeriesArchitecture.choose(schema, form, clock.shape[1], taps.shape[1])
    network = networks.initialise(networks.blank(SeriesNetwork, arch), generator)
    network.prepare(framing.warp, schema.levels)
    loss = partial(batch_loss, network.to(device), hardware.has_bfloat16(device))
    config = TrainConfig(steps, sampler.crops, rate=RATE, decay=DECAY)
    # With no error to go by, the loop ends with the last average of the weights.
    network, _ = train_loop(network, sampler.draw, loss, lambda _: 0.0, config, training.progress)
    temper(network, sampler.reserved_batches())

    stored = {"shape": asdict(arch), "steps": steps, "harmonics": harmonics, "lags": lags}
    stored["has_cohorts"] = framing.has_cohorts
    tensors = {f"gaussian.{order}": gaussian.weights(order, 0) for order in range(len(lags) + 1)}
    tensors |= {name: getattr(framing, name) for name in ("spreads", "paces", "groups")}
    arrays = {name: x.contiguous().numpy() for name, x in (tensors | {"taps": taps}).items()}
    return Weights(stored, arrays | networks.export(network, "network."))
