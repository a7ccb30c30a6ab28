"""The self-check of a tiled fit, and the calibration of its standard deviations."""

from typing import NamedTuple

import numpy as np
import torch

from filler_dist.errors import JobError
from filler_dist.methods.guided.grid.batches import HELD_MARGIN, MARGIN, TileHoldout, TileSampler
from filler_dist.methods.guided.grid.network import TileNetwork
from filler_dist.methods.guided.grid.pyramid import trim
from filler_dist.methods.guided.grid.scenes import mean_of_others, restore, units
from filler_dist.methods.guided.grid.tiling import RAW, VALUE
from filler_dist.methods.guided.grid.training import read
from filler_dist.methods.validation.calibration import FEWEST_CELLS, FOLDS, group_factors
from filler_dist.methods.validation.scoring import Validation
from filler_dist.stats.statistics import Statistics


class Marks(NamedTuple):
    """One entry for each held-back cell, in the data's units."""

    variable: np.ndarray
    fold: np.ndarray
    miss: np.ndarray
    mean_miss: np.ndarray
    width: np.ndarray


def check(
    network: TileNetwork, teacher: TileSampler, statistics: Statistics
) -> tuple[np.ndarray, Validation | None]:
    """Each variable's factor for the network's widths, and the check if any cell was held back."""
    count = teacher.sample.variables
    if not teacher.holdout:
        return np.ones(count), None
    parts = [
        _mark(network, teacher, holdout, number % FOLDS, statistics)
        for number, holdout in enumerate(teacher.holdout)
    ]
    marks = Marks(*map(np.concatenate, zip(*parts, strict=True)))
    if not np.isfinite(marks.miss).all():
        raise JobError("The fit diverged: its estimates are not finite. Try another seed.")

    def factors(chosen: np.ndarray) -> np.ndarray:
        chosen = chosen & (marks.width > 0)
        return group_factors(
            marks.miss[chosen] / marks.width[chosen], marks.variable[chosen], count
        )

    covered = 0
    for fold in range(FOLDS):
        own = marks.fold == fold
        covered += np.sum((marks.miss <= marks.width * factors(~own)[marks.variable])[own])
    is_enough = len(marks.miss) >= FEWEST_CELLS and len(parts) >= FOLDS

    def error(misses: np.ndarray) -> float:
        return float(np.sqrt(np.mean(np.square(misses, dtype=np.float64))))

    spread = np.where((statistics.std > 0) & (count > 1), statistics.std, 1.0)[marks.variable]
    return factors(marks.fold >= 0), Validation(
        cells=len(marks.miss),
        error=error(marks.miss / spread),
        mean_error=error(marks.mean_miss / spread),
        unit="the data's units" if count == 1 else "standard deviations",
        columns={
            variable: (error(marks.miss[own]), error(marks.mean_miss[own]))
            for variable in range(count)
            if (own := marks.variable == variable).any()
        },
        coverage=float(covered / len(marks.miss)) if is_enough else None,
    )


@torch.no_grad()
def _mark(
    network: TileNetwork,
    teacher: TileSampler,
    holdout: TileHoldout,
    fold: int,
    statistics: Statistics,
) -> Marks:
    place, cells, _ = holdout
    window, tiling = teacher.sample.windows[place.window], teacher.sample.tiling
    scaled = network(read(network, teacher.test(holdout)[0]))
    estimates, widths = restore(
        window, tiling, *(trim(part, HELD_MARGIN - MARGIN)[:, 0].cpu().numpy() for part in scaled)
    )
    estimates = estimates.clip(statistics.minimum[:, None, None], statistics.maximum[:, None, None])

    truth = place.box.of(window.values[place.step])
    feature = RAW if any(tiling.knees) else VALUE
    means, support = mean_of_others(window, place.step, place.box, feature, truth)
    overall = np.where(tiling.knees, statistics.mean, units(window)[0].ravel())
    means = np.where(support > 0, means, overall[:, None, None])
    variable = np.nonzero(cells)[0]
    miss, mean_miss = (np.abs(guess - truth)[cells] for guess in (estimates, means))
    return Marks(variable, np.full(len(variable), fold), miss, mean_miss, widths[cells])
