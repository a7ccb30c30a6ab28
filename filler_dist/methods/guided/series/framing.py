"""How stacks are put to the Gaussian: in which units, and in which groups of columns."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from filler_dist.methods.guided.series.autoregression import Problem
from filler_dist.methods.guided.series.cohorts import from_the_others
from filler_dist.methods.guided.series.nearby import Anchors, delayed
from filler_dist.methods.guided.series.scaling import Warp, own_units, paces_of, panel_spreads
from filler_dist.methods.guided.series.stacks import Stack
from filler_dist.methods.series import SeriesForm

SMALLEST_GROUP, LARGEST_GROUP, ROWS_PER_COLUMN = 8, 40, 128
COHORT_LAGS = 3
MEMORY = 48  # the depth in a gap, in steps, at which the mean is a better start than the line


class Posed(NamedTuple):
    """A stack in its segments' own units: a warped value is `level + scale x value`."""

    problem: Problem
    anchors: Anchors
    others: Tensor  # what its cohort says of each cell
    level: Tensor
    scale: Tensor


@dataclass(frozen=True)
class Framing:
    form: SeriesForm
    categories: list[int]
    has_cohorts: bool
    warp: Warp
    spreads: Tensor  # of a panel's columns
    paces: Tensor  # (d,)
    groups: Tensor  # (groups, size) the columns of each Gaussian, padded with d

    @classmethod
    def fit(
        cls, stacks: list[Stack], form: SeriesForm, categories: list[int]
    ) -> tuple[Self, Tensor]:
        """The framing, and the columns' (d, d) likeness."""
        numbers = [stack.as_numbers(categories) for stack in stacks]
        warp, width = Warp.fit(numbers), len(numbers[0])
        spreads = panel_spreads([warp.apply(values) for values in numbers])
        plain = cls(form, categories, False, warp, spreads, torch.ones(width), torch.arange(width))
        anchors = [Anchors.of(plain._own(stack)[0], is_causal=False) for stack in stacks]
        paces, likeness = paces_of(anchors), likeness_of(anchors)
        rows = sum(int(stack.live.sum()) for stack in stacks)
        size = min(max(rows // ROWS_PER_COLUMN, SMALLEST_GROUP), LARGEST_GROUP)
        groups = group_columns(likeness.square().numpy(), size)
        has_cohorts = any(stack.members > 1 for stack in stacks)
        return replace(plain, has_cohorts=has_cohorts, paces=paces, groups=groups), likeness

    def pose(self, stack: Stack) -> Posed:
        (values, level, scale), paces = self._own(stack), self.paces[:, None, None]
        others, drivers = torch.zeros(()), [stack.clock.expand(len(self.groups), -1, -1, -1)]
        if self.has_cohorts:
            others = from_the_others(values, stack.members, self.form.is_causal) / paces
            drivers += [self.group(delayed(others, lag)) for lag in range(COHORT_LAGS)]
        anchors, live = Anchors.of(values / paces, self.form.is_causal), stack.live.float()
        guess, gaps = (
            self.group(x * live) for x in (first_guess(anchors, paces), anchors.since > 0)
        )
        problem = Problem(guess, gaps, torch.cat(drivers, 1), live)
        return Posed(problem, anchors, others, level, scale * paces)

    def group(self, values: Tensor) -> Tensor:
        return pad(values, (0, 0, 0, 0, 0, 1))[self.groups]

    def ungroup(self, grouped: Tensor) -> Tensor:
        return grouped.flatten(0, 1)[self.groups.flatten().argsort()[: len(self.paces)]]

    def _own(self, stack: Stack) -> tuple[Tensor, Tensor, Tensor]:
        values = self.warp.apply(stack.as_numbers(self.categories))
        if not self.form.is_panel:
            return values, torch.zeros(()), torch.ones(())
        level, scale = own_units(values, self.spreads, self.form.is_causal)
        return (values - level) / scale, level, scale


def first_guess(anchors: Anchors, paces: Tensor) -> Tensor:
    """The line, which fades to the mean deep in a gap."""
    return anchors.line() * (anchors.since.minimum(anchors.until) * paces**2 / -MEMORY).exp()


def likeness_of(stacks: list[Anchors]) -> Tensor:
    """The columns' correlations, mostly those of their changes."""
    width = len(stacks[0].last)
    total = torch.zeros(width, width)
    for anchors in stacks:
        line = anchors.line()
        changes = ((line - 0.8 * delayed(line)) * (anchors.since == 0)).flatten(1).clamp(-2, 2)
        total.addmm_(changes, changes.T)
    norms = (total.diagonal() + 1e-6).sqrt()
    return total.div_(norms).div_(norms[:, None])


def group_columns(ties: np.ndarray, most: int) -> Tensor:
    """Groups of one size. Each grows from the best-connected column that is left."""
    width, connections = len(ties), ties.sum(axis=1)
    count = -(-width // most)
    groups, is_free = np.full((count, -(-width // count)), width), np.ones(width, bool)
    for group in groups:
        pull = 1e-6 * connections
        for place in range(min(len(group), is_free.sum())):
            group[place] = column = np.where(is_free, pull, -1).argmax()
            is_free[column], pull = False, pull + ties[column]
    return torch.from_numpy(np.sort(groups))
