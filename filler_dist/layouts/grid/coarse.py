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
SPARSE = 0.15  # of the usual cover: a step that shows this much is as likely haze as not
COVER_BLUR = 2  # in patches
STIFFNESS = 0.1  # the ridge of a patch's season
RING = 3, 11  # the sides, in patches, between which others count as far from a patch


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
    centres: tuple[np.ndarray, np.ndarray]  # of the patches, in cells
    period: int | None
    level: np.ndarray  # (layers, v, y, x) each patch's mean over the counted steps
    anomalies: np.ndarray  # (layers, steps, v, y, x) from it
    cover: np.ndarray  # these two in the same shape, and as a `Window` has them
    departures: np.ndarray
    trust: np.ndarray  # (layers, steps, v)
    carry: np.ndarray  # (v,)

    @classmethod
    def of(
        cls,
        sums: np.ndarray,
        counts: np.ndarray,
        times: np.ndarray,
        counted: np.ndarray,
        edges: tuple[np.ndarray, np.ndarray],
        period: int | None,
        waves: np.ndarray,
        reach: float = math.inf,
    ) -> Self:
        """From each patch's observed cells, (layers, steps, v, y, x), and the season's terms.

        `reach` is how many steps away a method finds a cell's nearest observations by itself.
        """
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

        cover, trust = _cover(shares, most, counted)
        unusual = found - _seasons(found[:, counted], weights[:, counted], waves, counted)
        unusual *= weights > 0
        line = _from_other_steps(unusual, weights > CLEAR, times)
        beyond = line - _from_other_steps(unusual, weights > CLEAR, times, reach)
        unusual -= line
        departures = _spread(unusual, weights, bool(period)) * trust[..., None, None]
        # Squared, since interpolation in time is the safer guess.
        carry = _carry(unusual[:, counted], weights[:, counted]) ** 2
        departures *= carry[:, None, None]
        if beyond.any():
            departures += _spread(beyond, (seen > 0)[:, None] * np.ones_like(beyond), bool(period))
        fields = (x.astype(np.float32) for x in (level, anomalies, cover, departures, trust, carry))
        return cls((y, x), period, *fields)

    def at(
        self, layer: int, steps: np.ndarray, y: np.ndarray, x: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """The means, and some steps' anomalies, cover and departures, at these places."""
        down, across = _weights(y, self.centres[0]), _weights(x, self.centres[1], self.period)
        by_step = (x[layer, steps] for x in (self.anomalies, self.cover, self.departures))
        return tuple(down @ field @ across.T for field in (self.level[layer], *by_step))


def _cover(shares: np.ndarray, most: np.ndarray, counted: np.ndarray) -> tuple[np.ndarray, ...]:
    """Around each patch, and the trust in each step."""
    from scipy.ndimage import gaussian_filter  # a slow import

    areas = most[:, None]
    whole = (shares * areas).sum(axis=(-2, -1)) / areas.sum(axis=(-2, -1)).clip(1)
    shown = np.ma.masked_equal(whole[:, counted], 0)
    usual = np.ma.median(shown, axis=1, keepdims=True).filled(1)
    near, room = (
        gaussian_filter(x * 1.0, COVER_BLUR, mode="constant", axes=(-2, -1))
        for x in (shares * areas, areas)
    )
    cover = (near + whole[..., None, None]) / (room + 1) / usual[..., None, None]
    odds = (whole / usual / SPARSE) ** 4
    return cover, odds / (1 + odds)


def _seasons(
    values: np.ndarray, weights: np.ndarray, waves: np.ndarray, counted: np.ndarray
) -> np.ndarray:
    """Each patch's at every step, from the counted ones."""
    own = waves[counted].astype(np.float64)
    gram = np.tensordot(weights, own[:, :, None] * own[:, None], (1, 0))
    sums = np.tensordot(weights * values, own, (1, 0))
    terms = np.linalg.solve(gram + STIFFNESS * np.eye(waves.shape[1]), sums[..., None])[..., 0]
    return np.moveaxis(terms @ waves.T, -1, 1)


def _carry(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each variable's regression of a patch on the far ones of its step. One, if none is far."""
    from scipy.ndimage import uniform_filter  # a slow import

    both = np.stack([values * weights, weights])
    inner, outer = (n**2 * uniform_filter(both, n, mode="constant", axes=(-2, -1)) for n in RING)
    total, weight = outer - inner
    far, axes = total / (weight + CLEAR) * (weight > CLEAR), (0, 1, 3, 4)
    shared, power = (weights * far * values).sum(axes), (weights * far**2).sum(axes)
    return np.divide(shared, power, out=np.ones_like(power), where=power > 0).clip(0, 1)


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


def _from_other_steps(
    values: np.ndarray, known: np.ndarray, times: np.ndarray, reach: float = math.inf
) -> np.ndarray:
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
        nearness *= abs(nearest - steps) <= reach
        total += nearness * np.take_along_axis(values, nearest, axis=1)
        weight += nearness
    return (total / weight)[:, order.argsort()]


def _weights(places: np.ndarray, centres: np.ndarray, period: int | None = None) -> np.ndarray:
    """(places, centres) of linear interpolation."""
    columns = [np.interp(places, centres, one, period=period) for one in np.eye(len(centres))]
    return np.stack(columns, axis=1, dtype=np.float32)
