"""Cells to hide in training: gaps like the data's own, scattered cells, and outages."""

import numpy as np
import torch
from torch import Tensor

from filler_dist.methods.guided.series.nearby import latest_step
from filler_dist.methods.guided.series.sheets import Sheet

OWN, SCATTERED, OUTAGES, JOINT = 0.08, 0.04, 0.03, 0.01  # the shares that each hides
LONGEST_OUTAGE = 96
DENSE_SHARE, DENSE_STEPS = 0.3, 64


def hide(sheet: Sheet, rng: np.random.Generator) -> Tensor:
    """Few enough that the gaps stay near their real share, unless the data has next to none."""
    gaps = sheet.values.isnan() & sheet.live
    width, steps, segments = shape = gaps.shape
    share = float(gaps.sum() / (sheet.live.sum() * width))

    def uniform(*size: int) -> Tensor:
        return torch.from_numpy(rng.random(size, np.float32))

    own = gaps.roll([int(rng.integers(steps)), int(rng.integers(segments))], [1, 2])
    runs, kept = latest_step(~own).clamp_(min=0), OWN / max(share, OWN)
    # A run is kept or dropped whole. Some lots are a row's, so that columns also fail together.
    lots = (uniform(*shape) / 0.75).minimum(uniform(1, steps, segments) / 0.25)
    hidden = own & (lots.gather(1, runs) < kept)

    lack = max(0.0, 1 - share / 0.2)
    density = uniform(1, -(-steps // DENSE_STEPS), segments) ** 2 * 2 * DENSE_SHARE * lack
    hidden |= uniform(*shape) < SCATTERED + density.repeat_interleave(DENSE_STEPS, 1)[:, :steps]
    hidden |= _outages(shape, OUTAGES * (1 + lack), rng)
    hidden |= _outages((1, steps, segments), JOINT / 2, rng)
    hidden |= uniform(1, steps, segments) < JOINT / 2
    return hidden & sheet.values.isfinite()


def _outages(shape: tuple[int, ...], share: float, rng: np.random.Generator) -> Tensor:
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
