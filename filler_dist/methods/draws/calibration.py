"""Calibrating a trained network, column by column, on the cells that were observed."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from filler_dist.methods.draws import bootstrap
from filler_dist.methods.draws.distributions import Mixtures
from filler_dist.methods.draws.examples import Examples
from filler_dist.methods.draws.network import DensityNetwork
from filler_dist.stats import noise
from filler_dist.stats.margins import FAR, Margins

REPLICATES, FEWEST_REPLICATES, MOST_WEIGHTS = 32, 12, 2**20
ENOUGH_CELLS, MOST_REPEATS = 2**14, 6  # few rows are each taken under several masks
MOST_WORK, ROWS_PER_FEATURE = 2**22, 8
COMPLETE_ROWS = 1024  # for a column in which only new data can have gaps
TRIAL_DRAWS = 2**16
SLAB_CELLS = 2**15


@dataclass(frozen=True)
class Correction:
    # (1 + replicates, features, outputs): a correction, and the bootstrap's deviations from it.
    # The outputs are each column's shift, then each one's stretch, and then the logits.
    steps: np.ndarray
    # (d, points) quantiles of drawn scores, and the observed ones to which they are mapped
    drawn: np.ndarray
    observed: np.ndarray

    @classmethod
    def none(cls, network: DensityNetwork, margins: Margins, replicates: int = 0) -> Self:
        width = len(margins.lower)
        shape = 1 + replicates, network.feature_count, 2 * width + len(network.owners)
        ends = np.sort(np.hstack([margins.lower, margins.upper]), axis=1)
        ends = np.pad(ends, ((0, 0), (1, 1)), constant_values=(-FAR, FAR))
        return cls(np.zeros(shape, np.float32), ends.copy(), ends)

    def without_replicates(self) -> Self:
        return replace(self, steps=self.steps[:1])

    def of_draw(self, key: np.ndarray) -> Tensor:
        """(features, outputs). A Gaussian mix of the deviations serves any number of draws."""
        count = len(self.steps) - 1
        weights = np.append(1, noise.normal(key, np.arange(count)) / np.sqrt(max(count, 1)))
        return torch.from_numpy(np.einsum("k,kfo->fo", weights, self.steps))

    def mapped(self, scores: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return np.asarray(np.interp(scores.clip(-FAR, FAR) + 4 * FAR * columns, *self._line))

    @cached_property
    def _line(self) -> tuple[np.ndarray, np.ndarray]:
        """All columns end to end."""
        offsets = 4 * FAR * np.arange(len(self.drawn))[:, None]
        return (self.drawn + offsets).ravel(), self.observed.astype(np.float64).ravel()


def calibrate(
    network: DensityNetwork,
    examples: Examples,
    margins: Margins,
    rng: np.random.Generator,
) -> Correction:
    count, width = examples.gaps.shape
    room = MOST_WEIGHTS // (network.feature_count * (2 * width + len(network.owners)))
    found = Correction.none(network, margins, min(REPLICATES, max(FEWEST_REPLICATES, room)))
    weights = torch.from_numpy(rng.standard_normal((count, len(found.steps) - 1), np.float32))
    # Every column takes a pass over its rows, and a wide row's Gaussian is dear to condition.
    affordable = int(MOST_WORK / (width * (1 + (width / 48) ** 2)))
    for column, levels in enumerate(network.shape.sizes):
        rows = np.flatnonzero(~examples.gaps[:, column])
        most = COMPLETE_ROWS if len(rows) == count else affordable
        rows = rows[: max(most, ROWS_PER_FEATURE * network.feature_count)]
        repeats = int(np.clip(ENOUGH_CELLS // (width * len(rows)), 1, MOST_REPEATS))
        index = torch.from_numpy(np.tile(rows, repeats))
        hidden = torch.from_numpy(examples.masks_at(column, len(index), rng))
        features, logits, mixtures = _forecasts(network, examples, column, index, hidden)
        truth = examples.scores[index, column]
        replicates = bootstrap.Replicates(weights[index], len(rows))
        if levels:
            start = 2 * width + int(network.first_levels[column])
            own = bootstrap.for_category(features, logits, truth, replicates)
            found.steps[:, :, start : start + levels] = own.numpy()
            continue
        ends = examples.lower[index, column], examples.upper[index, column]
        own = bootstrap.for_number(features, mixtures, *ends, replicates)
        # A fit's own residuals are smaller than new ones.
        own[0, 0, 1] -= np.log1p(-min(features.shape[1] / len(rows), 0.75)) / 2
        found.steps[:, :, [column, width + column]] = own.numpy()
        trials = _trial_draws(features, mixtures, own, rng)
        found.drawn[column, 1:-1] = _matching(found.observed[column, 1:-1], truth.numpy(), trials)
    return found


@torch.no_grad()
def _forecasts(
    network: DensityNetwork, examples: Examples, column: int, index: Tensor, hidden: Tensor
) -> tuple[Tensor, Tensor, Mixtures]:
    """The features, and the column's logits or mixtures."""
    features, logits, parts = [], [], []
    size = max(1, SLAB_CELLS // hidden.shape[1])
    for rows, mask in zip(index.split(size), hidden.split(size), strict=True):
        forecast, own = examples.forecast(network, rows, mask), torch.arange(len(rows))
        features.append(forecast.features)
        logits.append(forecast.logits[:, network.owners == column])
        parts.append(network.mixtures(forecast, own, torch.full_like(own, column)))
    mixtures = Mixtures(*(torch.cat(part, dim=1) for part in zip(*parts, strict=True)))
    return torch.cat(features), torch.cat(logits), mixtures


def _trial_draws(
    features: Tensor, mixtures: Mixtures, steps: Tensor, rng: np.random.Generator
) -> np.ndarray:
    count, scores = len(features), []
    for deviation in steps[1 : 1 + max(2, TRIAL_DRAWS // count)]:
        luck = (torch.from_numpy(x(count, np.float32)) for x in (rng.random, rng.standard_normal))
        scores.append(mixtures.moved(*(features @ (steps[0] + deviation)).T).draw(*luck))
    return np.asarray(torch.cat(scores).numpy().clip(-FAR, FAR))


def _matching(points: np.ndarray, observed: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """The quantiles of `drawn`, at the ranks that the points have among `observed`."""
    observed = np.sort(observed)
    ranks = observed.searchsorted(points, "left") + observed.searchsorted(points, "right")
    return np.sort(drawn).take(ranks * len(drawn) // (2 * len(observed)), mode="clip")
