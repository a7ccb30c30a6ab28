"""The Gaussian that draws gaps: a vector autoregression whose weights are themselves drawn.

A draw solves the same least squares as the conditional mean, with noise added to the residuals.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from filler_dist.methods.guided.series.autoregression import Autoregression, Problem
from filler_dist.methods.guided.series.cohorts import from_the_others
from filler_dist.methods.guided.series.framing import (
    COHORT_LAGS,
    first_guess,
    group_columns,
    likeness_of,
)
from filler_dist.methods.guided.series.nearby import Anchors, delayed
from filler_dist.methods.guided.series.scaling import own_units, paces_of, panel_spreads
from filler_dist.methods.guided.series.stacks import Stack
from filler_dist.methods.series import SeriesForm
from filler_dist.methods.series.draws.dice import Dice, Use
from filler_dist.methods.series.draws.offsets import Offsets
from filler_dist.methods.series.draws.posterior import sample_weights
from filler_dist.stats import noise

SMALLEST_GROUP, LARGEST_GROUP, ROWS_PER_COLUMN = 12, 48, 16
SOLVING_ROUNDS = 100  # a solve that stops early leaves the slow part of a long gap undrawn


class Completed(NamedTuple):
    """Both are (d, steps, segments)."""

    values: Tensor
    others: Tensor  # what each segment's cohort says of it


@dataclass(frozen=True)
class GaussianField:
    """`own` and `common` hold, for each order, the mean weights and then their deviations."""

    lags: list[int]
    form: SeriesForm
    constants: np.ndarray  # columns that `offsets` explains in full
    groups: np.ndarray  # (groups, size) as in `Framing`. The label is in all of them.
    paces: np.ndarray
    offsets: Offsets | None  # of a panel
    own: list[np.ndarray]
    common: list[np.ndarray]  # of the mean of a cohort, if the fit had cohorts

    @classmethod
    def fit(
        cls,
        stacks: list[Stack],
        lags: list[int],
        form: SeriesForm,
        constants: np.ndarray,
        labels: np.ndarray,
        rounds: int,
        rng: np.random.Generator,
    ) -> Self:
        width = len(stacks[0].values)
        offsets = _fit_offsets(stacks, constants, rng) if form.is_panel else None
        field = cls(lags, form, constants, np.empty(0), np.ones(width), offsets, [], [])
        casts = [Dice.random(stack.rows.shape[1], rng) for stack in stacks]
        stacks = [field._in_own_units(x, dice)[0] for x, dice in zip(stacks, casts, strict=True)]
        anchors = [Anchors.of(stack.values, is_causal=False) for stack in stacks]
        rows = sum(int(stack.live.sum()) for stack in stacks)
        groups = _groups(likeness_of(anchors).square().numpy(), labels, rows)
        field = replace(field, groups=groups, paces=paces_of(anchors).numpy())
        if any(stack.members > 1 for stack in stacks):
            problems = [field._pose(_cohort_means(stack)) for stack in stacks]
            field = replace(field, common=sample_weights(problems, lags, rounds, rng))
        problems = [
            field._pose(stack, field._others(stack, dice))
            for stack, dice in zip(stacks, casts, strict=True)
        ]
        return replace(field, own=sample_weights(problems, lags, rounds, rng))

    def perturbed(self, key: np.ndarray) -> Self:
        """With weights from a Gaussian that has the posterior's mean and covariance."""

        def drawn(orders: list[np.ndarray], number: int) -> Iterator[np.ndarray]:
            for weights in orders:
                normal = noise.normal(key, number, np.arange(len(weights) - 1))
                yield weights[:1] + np.tensordot(normal.astype(np.float32), weights[1:], 1)

        offsets = self.offsets and self.offsets.perturbed(noise.keys(key, 0))
        own, common = list(drawn(self.own, 1)), list(drawn(self.common, 2))
        return replace(self, offsets=offsets, own=own, common=common)

    def complete(self, stack: Stack, dice: Dice | None) -> Completed:
        """A draw, or without `dice` the conditional mean."""
        own, level, scale = self._in_own_units(stack, dice)
        others = self._others(own, dice)
        if others is not None and stack.members == 1 and not self.form.is_causal:
            filled = others
        else:
            filled = self._solve(self.own, self._pose(own, others), dice)
        others = torch.zeros_like(filled) if others is None else others
        return Completed(
            stack.values.where(stack.values.isfinite(), level + scale * filled), others
        )

    def _in_own_units(self, stack: Stack, dice: Dice | None) -> tuple[Stack, Tensor, Tensor]:
        """A segment's level is drawn too, which matters where it has few observations."""
        if not (offsets := self.offsets):
            return stack, torch.zeros(()), torch.ones(())
        values, width = stack.values, len(stack.values)
        spreads = torch.tensor(np.array([offsets.within, np.square(offsets.root).sum(axis=1)]))
        level, scale = own_units(values, spreads, self.form.is_causal)
        normal = None if dice is None else dice.of(Use.LEVELS).for_series(2 * width)
        if not self.form.is_causal:
            level = torch.from_numpy(offsets.given(*_means(stack), normal).T[:, None]).float()
        elif normal is not None:
            within, between = spreads[..., None, None]
            doubt = (values.isfinite().cumsum(1) / within + 1 / between).rsqrt()
            level = level + (doubt * torch.from_numpy(normal.T[:width, None])).float()
        own = (values - level) / scale
        own[self.constants] = torch.where(stack.live, 0, torch.nan)
        return replace(stack, values=own), level, scale

    def _others(self, stack: Stack, dice: Dice | None) -> Tensor | None:
        """Where all the others lack a cell too, they share one draw of the cohort's mean."""
        if not self.common:
            return None
        values, members = stack.values, stack.members
        if dice is not None:
            dice = dice.of(Use.COHORT).select(slice(None, None, members))
            dice = dice._replace(series=dice.cohorts)
        shared = self._solve(self.common, self._pose(_cohort_means(stack)), dice)
        seen = values.isfinite().unflatten(2, (-1, members))
        has_company = (seen.sum(3, keepdim=True) > seen).flatten(2)
        others = from_the_others(values, members, self.form.is_causal)
        return others.where(has_company, shared.repeat_interleave(members, 2))

    def _pose(self, stack: Stack, others: Tensor | None = None) -> Problem:
        paces, live = torch.tensor(self.paces)[:, None, None].float(), stack.live.float()
        drivers = [stack.clock.expand(len(self.groups), -1, -1, -1)]
        if others is not None:
            drivers += [self._group(delayed(others / paces, lag)) for lag in range(COHORT_LAGS)]
        anchors = Anchors.of(stack.values / paces, self.form.is_causal)
        guess, gaps = (
            self._group(x * live) for x in (first_guess(anchors, paces), anchors.since > 0)
        )
        return Problem(guess, gaps, torch.cat(drivers, 1), live)

    def _solve(self, weights: list[np.ndarray], problem: Problem, dice: Dice | None) -> Tensor:
        model = Autoregression(self.lags, lambda order, _: torch.tensor(weights[order][0]))
        shape, shocks = problem.values.shape, None
        if dice is not None:
            shocks = (
                torch.from_numpy(dice.for_stack(self.groups.size, shape[2])).float().view(shape)
            )
        if self.form.is_causal:
            filled = model.filter(problem, shocks)[0]
        else:
            filled = model.smooth(problem, shocks, SOLVING_ROUNDS)[0]
        places = np.unique(self.groups, return_index=True)[1][: len(self.paces)]
        return filled.flatten(0, 1)[places] * torch.tensor(self.paces)[:, None, None].float()

    def _group(self, values: Tensor) -> Tensor:
        return pad(values, (0, 0, 0, 0, 0, 1))[torch.tensor(self.groups)]


def _groups(ties: np.ndarray, labels: np.ndarray, rows: int) -> np.ndarray:
    width, size = len(ties), min(max(rows // ROWS_PER_COLUMN, SMALLEST_GROUP), LARGEST_GROUP)
    own = np.setdiff1d(range(width), labels)
    groups = np.append(own, width)[group_columns(ties[np.ix_(own, own)], size).numpy()]
    return np.hstack([groups, np.tile(labels, (len(groups), 1))])


def _cohort_means(stack: Stack) -> Stack:
    values, members = stack.values.unflatten(2, (-1, stack.members)).nanmean(3), stack.members
    return Stack(values, stack.clock[..., ::members], stack.rows[:, ::members], 1)


def _means(stack: Stack) -> tuple[np.ndarray, np.ndarray]:
    """(segments, d) and the counts of their cells."""
    return stack.values.double().nanmean(1).T.numpy(), stack.values.isfinite().sum(1).T.numpy()


def _fit_offsets(stacks: list[Stack], constants: np.ndarray, rng: np.random.Generator) -> Offsets:
    spreads = panel_spreads([stack.values for stack in stacks]).double().numpy()
    spreads[0, constants] = 1e-8
    means, counts = map(np.concatenate, zip(*map(_means, stacks), strict=True))
    return Offsets.fit(means, counts, spreads, rng)
