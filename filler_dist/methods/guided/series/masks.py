"""Cells to hide in training: gaps like the data's own, scattered cells, and outages."""

import numpy as np
import torch
from torch import Tensor

from filler_dist.methods.guided.series.nearby import latest_step
from filler_dist.methods.guided.series.stacks import Stack

OWN, SCATTERED, OUTAGES, WHOLE_ROWS = 0.08, 0.04, 0.03, 0.01  # the shares that each hides
RESERVED = 0.04
LONGEST_OUTAGE = 96
# Data with a smaller share of gaps than this gets spells of scattered ones, up to the densest.
ENOUGH_GAPS, DENSEST, SPELL = 0.2, 0.6, 64


def hide(stack: Stack, rng: np.random.Generator) -> Tensor:
    """Few enough that the gaps stay near their real share, unless the data has next to none."""
    gaps = stack.values.isnan() & stack.live
    width, steps, segments = shape = gaps.shape
    share = float(gaps.sum() / (stack.live.sum() * width))

    def uniform(*size: int) -> Tensor:
        return torch.from_numpy(rng.random(size, np.float32))

    own = gaps.roll([int(rng.integers(steps)), int(rng.integers(segments))], [1, 2])
    # A run is kept or dropped whole. Some lots are a row's, so that columns also fail together.
    lots = (uniform(*shape) / 0.75).minimum(uniform(1, steps, segments) / 0.25)
    hidden = own & (lots.gather(1, latest_step(~own).clamp_(min=0)) * share < OWN)

    lack = max(0.0, 1 - share / ENOUGH_GAPS)
    spells = uniform(1, steps // SPELL + 1, segments) ** 2 * DENSEST * lack
    hidden |= uniform(*shape) < SCATTERED + spells.repeat_interleave(SPELL, 1)[:, :steps]
    hidden |= _outages(shape, OUTAGES * (1 + lack), rng)
    hidden |= _outages((1, steps, segments), WHOLE_ROWS / 2, rng)
    hidden |= uniform(1, steps, segments) < WHOLE_ROWS / 2
    return hidden & stack.values.isfinite()


def reserve(stack: Stack, rng: np.random.Generator) -> Tensor:
    """Cells that training may read, but never asks for."""
    scattered = torch.from_numpy(rng.random(stack.values.shape, np.float32) < RESERVED * 3 / 4)
    return scattered | _outages(scattered.shape, RESERVED / 4, rng)


def _outages(shape: tuple[int, ...], share: float, rng: np.random.Generator) -> Tensor:
    """Runs whose lengths are spread evenly in their logarithm."""
    width, steps, segments = shape
    longest = max(2, min(LONGEST_OUTAGE, steps * 3 // 4))
    count = rng.poisson(share * width * steps * segments * np.log(longest) / (longest - 1))
    lengths = np.rint(longest ** rng.random(count)).astype(int)
    starts = rng.integers(1 - lengths, steps)
    column, segment = rng.integers(width, size=count), rng.integers(segments, size=count)
    edges = np.zeros((width, steps + 1, segments), np.int16)
    np.add.at(edges, (column, starts.clip(min=0), segment), 1)
    np.add.at(edges, (column, (starts + lengths).clip(max=steps), segment), -1)
    return torch.from_numpy(edges)[:, :steps].cumsum(1) > 0
