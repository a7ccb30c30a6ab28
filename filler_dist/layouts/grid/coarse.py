"""A coarse picture of a whole cube, for gaps that are wider or longer than a tile can see."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

LEAST_PATCH = 32  # cells along a side; a finer picture would give the holdout away
MOST_ACROSS, MOST_PATCHES = 64, 2**20
BLURS = (16, 8, 4, 2, 1, 0)  # in patches
TRUST = 0.05  # the observed share at which a patch counts as much as its surroundings
FULLNESS = 7  # a power
CLEAR = 0.1  # the weight from which a patch speaks for other steps


def patch_side(shape: tuple[int, ...], variables: int) -> int:
    """For a cube of (layers, steps, y, x)."""
    layers, steps, *sides = shape
    side = max(LEAST_PATCH, math.ceil(max(sides) / MOST_ACROSS))
    planes = layers * steps * variables
    while side < max(sides) and planes * math.prod(-(-n // side) for n in sides) > MOST_PATCHES:
        side *= 2
    return side


@dataclass(frozen=True)
class CoarseField:
    level: np.ndarray  # (layers, v, y, x) each patch's mean over the counted steps
    anomalies: np.ndarray  # (layers, steps, v, y, x) from it
    centres: tuple[np.ndarray, np.ndarray]  # of the patches, in cells
    period: int | None

    @classmethod
    def of(
        cls,
        sums: np.ndarray,
        counts: np.ndarray,
        times: np.ndarray,
        counted: np.ndarray,
        edges: tuple[np.ndarray, np.ndarray],
        period: int | None,
    ) -> Self:
        """From each patch's observed cells, (layers, steps, v, y, x)."""
        seen, most = counts[:, counted].sum(axis=1), counts.max(axis=1)
        means = sums[:, counted].sum(axis=1) / seen.clip(1)
        areas = np.outer(*map(np.diff, edges))
        level = _spread(means, np.where(seen > 0, most / areas, 0), bool(period))

        shares = counts / most.clip(1)[:, None] * (seen > 0)[:, None]
        # Where a field has a slope, a part of a patch is unlike the whole. So the fullest decide.
        fullness = shares / shares.max(axis=(-2, -1), keepdims=True).clip(1e-9)
        weights = shares * fullness**FULLNESS
        found = sums / counts.clip(1) - means[:, None]
        anomalies = _spread(found, weights, bool(period))
        for layer, variable in np.ndindex(seen.shape[:2]):
            known = shares[layer, :, variable].any(axis=(1, 2))
            _bridge(anomalies[layer, :, variable], known, times)
        # Under a wide cloud, the place's own past and future say more than places far away.
        expected = _from_other_steps(anomalies, weights > CLEAR, times)
        anomalies = expected + _spread(found - expected, weights, bool(period))
        y, x = ((ends[:-1] + ends[1:] - 1) / 2 for ends in edges)
        return cls(level.astype(np.float32), anomalies.astype(np.float32), (y, x), period)

    def at(
        self, layer: int, steps: np.ndarray, y: np.ndarray, x: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The means and some steps' anomalies, interpolated to these places."""
        down, across = _weights(y, self.centres[0]), _weights(x, self.centres[1], self.period)
        return down @ self.level[layer] @ across.T, down @ self.anomalies[layer, steps] @ across.T


def _spread(values: np.ndarray, weights: np.ndarray, wraps: bool) -> np.ndarray:
    """Averages over ever smaller neighbourhoods. Where one is empty, the wider one stands."""
    from scipy.ndimage import gaussian_filter  # a slow import

    both, plane = np.stack([values * weights, weights]), (-2, -1)
    total, weight = both.sum(axis=plane, keepdims=True)
    smooth = total / np.where(weight > 0, weight, 1)
    for blur in BLURS:
        modes = "constant", "wrap" if wraps else "constant"
        total, weight = gaussian_filter(both, blur, mode=modes, axes=plane)
        smooth = (total + TRUST * smooth) / (weight + TRUST)
    return smooth


def _bridge(planes: np.ndarray, known: np.ndarray, times: np.ndarray) -> None:
    """Interpolate the steps with nothing observed in time, in place."""
    if known.all() or not known.any():
        return
    order = np.flatnonzero(known)[times[known].argsort()]
    place = np.interp(times[~known], times[order], np.arange(len(order)))
    before, after = (planes[order[end(place).astype(int)]] for end in (np.floor, np.ceil))
    planes[~known] = before + (place % 1)[:, None, None] * (after - before)


def _from_other_steps(values: np.ndarray, known: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Each patch between the nearest other steps that know it. With none, it keeps its value."""
    order, count = times.argsort(), len(times)
    values, known, times = values[:, order], known[:, order], times[order]
    steps = np.broadcast_to(np.arange(count)[:, None, None, None], known.shape)
    before, after = np.full(known.shape, -1), np.full(known.shape, count)
    before[:, 1:] = np.maximum.accumulate(np.where(known, steps, -1), axis=1)[:, :-1]
    after[:, -2::-1] = np.minimum.accumulate(np.where(known, steps, count)[:, :0:-1], axis=1)

    total, weight = 1e-9 * values, np.full(values.shape, 1e-9)
    for other in (before, after):
        nearest = other.clip(0, count - 1)
        nearness = (nearest == other) / np.abs(times[nearest] - times[steps]).clip(1e-3)
        total += nearness * np.take_along_axis(values, nearest, axis=1)
        weight += nearness
    return (total / weight)[:, order.argsort()]


def _weights(places: np.ndarray, centres: np.ndarray, period: int | None = None) -> np.ndarray:
    """(places, centres) of linear interpolation."""
    columns = [np.interp(places, centres, one, period=period) for one in np.eye(len(centres))]
    return np.stack(columns, axis=1, dtype=np.float32)
