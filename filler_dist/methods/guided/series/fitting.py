"""Fitting the guides: the units, the groups of columns, and their Gaussians."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from filler_dist.methods.guided.series.autoregression import Problem, regress
from filler_dist.methods.guided.series.guides import Framing
from filler_dist.methods.guided.series.nearby import delayed
from filler_dist.methods.guided.series.scaling import Warp, panel_spreads
from filler_dist.methods.guided.series.sheets import Sheet
from filler_dist.methods.series import SeriesForm

SMALLEST_GROUP, LARGEST_GROUP, ROWS_PER_COLUMN = 8, 40, 128
NOISE = 1.0


def fit_framing(
    sheets: list[Sheet], form: SeriesForm, categories: list[int]
) -> tuple[Framing, Tensor]:
    """The framing, and the columns' (d, d) likeness."""
    numbers = [sheet.as_numbers(categories) for sheet in sheets]
    warp, has_cohorts = Warp.fit(numbers), any(sheet.members > 1 for sheet in sheets)
    spreads = panel_spreads([warp.apply(values) for values in numbers])
    framing = Framing(form, categories, False, warp, spreads, torch.arange(len(numbers[0]))[None])
    likeness = _likeness([framing.pose(sheet).problem for sheet in sheets])
    rows = sum(int(sheet.live.sum()) for sheet in sheets)
    size = min(max(rows // ROWS_PER_COLUMN, SMALLEST_GROUP), LARGEST_GROUP)
    groups = _group_columns(likeness.square().numpy(), size)
    return replace(framing, has_cohorts=has_cohorts, groups=groups), likeness


def complete(
    problems: list[Problem], lags: list[int], rounds: int, generator: torch.Generator
) -> list[Problem]:
    """Stochastic EM. The gaps get draws, since means would make the series seem too smooth."""
    for _ in range(rounds):
        gaussian = regress(problems, lags)
        for place, problem in enumerate(problems):
            noise = NOISE * torch.randn(problem.values.shape, generator=generator)
            problems[place] = problem._replace(values=gaussian.smooth(problem, noise)[0])
    return problems


def _likeness(problems: list[Problem]) -> Tensor:
    """The columns' correlations, mostly those of their changes."""
    width = problems[0].values.shape[1]
    total = torch.zeros(width, width)
    for values, _, _, live in problems:
        changes = ((values[0] - 0.8 * delayed(values[0])) * live).flatten(1).clamp(-2, 2)
        total.addmm_(changes, changes.T)
    norms = (total.diagonal() + 1e-6).sqrt()
    return total / norms / norms[:, None]


def _group_columns(ties: np.ndarray, most: int) -> Tensor:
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
