"""From the data's units to those in which a Gaussian suits them."""

from itertools import product
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from filler_dist.methods.base import Schema
from filler_dist.methods.guided.series.nearby import NEVER, Anchors

FARTHEST = 1e4  # in standard deviations
PIVOTS, BENDS = (0.0, -1.0, 1.0), (0.05, 0.5, 1.0)
PENALTY = 0.03  # in nats a cell, for the sharpest bend
SMALLEST_CHANGE = 0.1
TRIAL_CELLS = 2**19
SCALE_PRIOR = 24  # the observations at which a segment's own scale counts half
SMALLEST_SCALE = 1e-3


def standardise(values: np.ndarray, schema: Schema) -> Tensor:
    """Scale before the cast, or a large offset would use up float32's digits. Codes pass."""
    centre, scale = units(schema)
    return torch.from_numpy(((values - centre) / scale).clip(-FARTHEST, FARTHEST)).float()


def units(schema: Schema) -> tuple[np.ndarray, np.ndarray]:
    std, categories = schema.statistics.std, list(schema.levels)
    centre, scale = schema.statistics.mean.copy(), np.where(std > 0, std, 1.0)
    centre[categories], scale[categories] = 0.0, 1.0
    return centre, scale


class Warp(NamedTuple):
    """An asinh for each column, which draws in a long tail. Each part is (d,)."""

    pivot: Tensor
    bend: Tensor
    centre: Tensor
    scale: Tensor

    @classmethod
    def fit(cls, stacks: list[Tensor]) -> Self:
        """For each column, the warp under which its changes are most alike at all levels."""
        pairs = torch.cat([torch.stack([x.roll(1, 1), x]).flatten(2) for x in stacks], 2)
        pairs = pairs[..., :: 1 + pairs[0].numel() // TRIAL_CELLS]
        # The trials go by the bulk of the values, since one wild value can set the deviation.
        low, high = pairs[1].nanquantile(torch.tensor([0.01, 0.99]), dim=1)[..., None]
        middle = pairs[1].clamp(low, high).nanmean(1, keepdim=True).nan_to_num()
        bulk = ((high - low) / 2).clamp(max=1).where(high > low, 1.0)
        trials, costs = [], []
        for strength, side in product(BENDS, PIVOTS):
            pivot, bend = middle + side * bulk, strength / bulk
            bent = (pairs - pivot) * bend
            before, after = bent.asinh()
            centre = after.nanmean(1, keepdim=True).nan_to_num()
            scale = (after - centre).square().nanmean(1, keepdim=True).sqrt()
            trials.append(torch.cat([pivot, bend, centre, scale.where(scale > 1e-4, bend)], 1))
            # The likelihood of changes that have a Laplace distribution, in the data's units.
            change = (after - before).abs().nanmean(1) / bend[:, 0]
            stretch = bent.square().log1p().mean(0).nanmean(1) / 2
            costs.append((change.log() + stretch + PENALTY * strength).nan_to_num(0, 0, 0))
        best = torch.stack(costs).argmin(0)
        return cls(*torch.stack(trials)[best, range(len(best))].T)

    def apply(self, stack: Tensor) -> Tensor:
        pivot, bend, centre, scale = (part[:, None, None] for part in self)
        return (((stack - pivot) * bend).asinh() - centre) / scale

    def undo(self, warped: Tensor, column: Tensor) -> Tensor:
        pivot, bend, centre, scale = (part[column] for part in self)
        return (warped * scale + centre).clamp(-16, 16).sinh() / bend + pivot


def paces_of(stacks: list[Anchors]) -> Tensor:
    """(d,) a unit in which a smooth column's changes are large enough to learn from. Else one."""
    squares, counts = torch.full((2, len(stacks[0].last)), 1e-2)
    for last, _, since, _ in stacks:
        has_change = (since[:, 1:] == 0) & (since[:, :-1] < NEVER)
        squares += (last.diff(dim=1).square() / (since[:, :-1] + 1) * has_change).sum((1, 2))
        counts += has_change.sum((1, 2))
    return ((squares / counts).sqrt() / SMALLEST_CHANGE).clamp(max=1)


def panel_spreads(stacks: list[Tensor]) -> Tensor:
    """(2, d) each column's variance within segments, and that between their levels."""
    counts, sums, squares = torch.cat([_moments(x, False)[:, :, 0] for x in stacks], dim=2)
    means = sums / counts.clamp(min=1)
    within = ((squares - sums * means).sum(1) + 1e-2) / ((counts - 1).clamp(min=0).sum(1) + 1e-2)
    between = (sums * means - within[:, None] * (counts > 0)).sum(1) / counts.sum(1).clamp(min=1)
    return torch.stack([within.clamp(min=1e-8), between.clamp(min=1e-2)]).float()


def own_units(values: Tensor, spreads: Tensor, is_causal: bool) -> tuple[Tensor, Tensor]:
    """Each segment's level and scale, shrunk to the panel's where it has few observations."""
    within, between = spreads[:, :, None, None]
    counts, sums, squares = _moments(values, is_causal)
    level, freedom = sums / (counts + within / between), (counts - 1).clamp(min=0)
    variance = (squares - sums.square() / counts.clamp(min=1)) / freedom.clamp(min=1)
    # Shrinking the logarithm lets a series be a thousand times quieter than the rest.
    ratio = (variance / within).clamp(min=0).sqrt().where(variance > 1e-12, 0.3)
    scale = within.sqrt() * ratio.clamp(min=SMALLEST_SCALE) ** (freedom / (freedom + SCALE_PRIOR))
    return level.float(), scale.float()


def _moments(values: Tensor, is_causal: bool) -> Tensor:
    known = values.nan_to_num().double()
    powers = torch.stack([values == values, known, known.square()])
    return powers.cumsum(2) if is_causal else powers.sum(2, keepdim=True)
