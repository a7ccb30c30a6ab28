"""One step of a window, with what the other steps say about it and nothing of itself."""

import math
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from filler_dist.methods.guided.grid.tiling import (
    DETAIL,
    LOCAL_MEAN,
    NEAR,
    STRIDE,
    GuidedTiling,
    detail,
    local_mean,
)
from filler_dist.methods.tiles import Halo, Window

OFFSETS = (0, -1, 1, -2, 2)  # the step itself, then its neighbours

Array = TypeVar("Array")


class Box(NamedTuple):
    """A rectangle of a window's cells."""

    top: int
    left: int
    height: int
    width: int

    def grown(self, halo: int) -> "Box":
        top, left, height, width = self
        return Box(top - halo, left - halo, height + 2 * halo, width + 2 * halo)

    def within(self, outer: "Box") -> "Box":
        """The same cells, counted from the corner of `outer`."""
        return self._replace(top=self.top - outer.top, left=self.left - outer.left)

    def overlap(self, other: "Box") -> "Box | None":
        top, left = max(self.top, other.top), max(self.left, other.left)
        height = min(self.top + self.height, other.top + other.height) - top
        width = min(self.left + self.width, other.left + other.width) - left
        return Box(top, left, height, width) if min(height, width) > 0 else None

    def split(self, side: int, stride: int = STRIDE) -> list["Box"]:
        """Parts of like sizes, in whole strides, that are at most about this large."""
        return [
            Box(self.top + top, self.left + left, rows, columns)
            for top, rows in _parts(self.height, side, stride)
            for left, columns in _parts(self.width, side, stride)
        ]

    def of(self, array: np.ndarray, stride: int = 1) -> np.ndarray:
        top, left, height, width = (length // stride for length in self)
        return array[..., top : top + height, left : left + width]


def _parts(extent: int, longest: int, stride: int) -> list[tuple[int, int]]:
    length = math.ceil(extent / math.ceil(extent / longest) / stride) * stride
    return [(start, min(length, extent - start)) for start in range(0, extent, length)]


class Guide(NamedTuple, Generic[Array]):
    """The planes of a scene's `guides`. A model without guides has zeros."""

    estimate: Array  # from the cell's history, and the regression on the record
    change: Array  # the regression's part in that
    terrain: Array  # the step as the static fields alone explain it
    known: Array  # whether the cell has a history
    nearness: Array  # in time, of its observations
    share: Array  # of the cells that the step shows, in the regression's region
    misfit: Array  # what the regression leaves of them


GUIDES = len(Guide._fields)
SIGNED = 3  # the first of them are values, and the others sizes


class Scene(NamedTuple, Generic[Array]):
    """Fields are compressed, less the layer's mean, and in its standard deviations.

    Scenes are joined along the first axis, which is otherwise that of the variables.
    """

    values: Array  # (v, offsets, h, w); NaN in the gaps
    climatology: Array  # (v, 1, h, w) what the steps have in common
    detail: Array  # (v, 1, h, w) its fine part, which no cloud or season distorts
    counts: Array  # (v, 1, h, w) how many other steps observed each cell
    coarse_mean: Array  # (v, 1, h / stride, w / stride) the climatology, coarsely
    coarse_anomaly: Array  # (v, offsets, h / stride, w / stride) each step's, from that
    lags: Array  # (v, offsets, 1, 1) each step's distance in time; infinite if there is none
    guides: Array  # (v, guides, h, w)


def interior(window: Window, halo: Halo) -> Box:
    return Box(0, 0, *window.values.shape[2:]).grown(-halo.cells)


def units(window: Window) -> tuple[np.ndarray, np.ndarray]:
    """Each variable's origin and unit in scenes, as (v, 1, 1). A constant's unit is zero."""
    mean, std = window.layer.mean, window.layer.std
    return mean.astype(np.float32)[:, None, None], std.astype(np.float32)[:, None, None]


def gains(window: Window) -> np.ndarray:
    """The inverse of each unit, or zero."""
    _, unit = units(window)
    return np.divide(1, unit, out=np.zeros_like(unit), where=unit > np.finfo(unit.dtype).tiny)


def cut(
    window: Window,
    tiling: GuidedTiling,
    step: int,
    box: Box,
    guides: np.ndarray | None = None,
    hidden: np.ndarray | None = None,
) -> Scene[np.ndarray]:
    """With a (v, h, w) mask, the climatology is as if those cells had never been observed."""
    own = detail(tiling.compress(box.grown(NEAR).of(window.values[step])))
    fine, counts = mean_of_others(window, step, box, DETAIL, own[:, NEAR:-NEAR, NEAR:-NEAR])
    local = box.of(window.cells.mean[LOCAL_MEAN])
    if hidden is not None:
        local = _local_mean_without(window, tiling, step, box, hidden)

    (origin, unit), gain = units(window), gains(window)
    if guides is None:
        guides = np.zeros((len(unit), GUIDES, *box[2:]), np.float32)
    steps = step + np.array(OFFSETS)
    values = tiling.compress(box.of(window.values)[steps])
    values -= origin
    values *= gain
    mean = box.of(window.coarse_mean, STRIDE)
    anomalies = box.of(window.coarse_anomaly, STRIDE)[steps]
    lags = np.abs(window.times[steps] - window.times[step]).astype(np.float32)
    return Scene(
        values=values.swapaxes(0, 1),
        climatology=((local - origin + fine) * gain)[:, None],
        detail=(fine * gain)[:, None],
        counts=counts[:, None],
        coarse_mean=((mean - origin) * gain).astype(np.float32)[:, None],
        coarse_anomaly=np.nan_to_num(anomalies * gain).swapaxes(0, 1),
        lags=np.tile(np.where(np.isnan(lags), np.inf, lags)[:, None, None], (len(unit), 1, 1, 1)),
        guides=guides,
    )


def mean_of_others(
    window: Window, step: int, box: Box, feature: int, own: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A feature's mean without the step's `own` values, or zero, and how many values it is of."""
    count = box.of(window.cells.count[feature]).astype(np.float32)
    mean = box.of(window.cells.mean[feature])
    if window.counted[step]:
        excess = own - mean
        is_in = ~np.isnan(excess)
        count -= is_in
        mean = mean - np.where(is_in, excess, np.float32(0)) / np.maximum(count, 1)
    return mean * (count > 0), np.maximum(count, 0, out=count)


def _local_mean_without(
    window: Window, tiling: GuidedTiling, step: int, box: Box, hidden: np.ndarray
) -> np.ndarray:
    around = box.grown(tiling.feature_halo)
    inner = box.within(around)
    both = np.stack([tiling.compress(around.of(window.values[step]))] * 2)
    inner.of(both[1])[hidden] = np.nan
    both[1, hidden.all(axis=(1, 2))] = np.nan  # a missing step is missing all around
    before, after = inner.of(local_mean(both))
    mean, count = mean_of_others(window, step, box, LOCAL_MEAN, before)
    return np.where(np.isnan(after), mean, mean + (after - mean) / (count + 1))


def restore(
    window: Window, tiling: GuidedTiling, estimates: np.ndarray, widths: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(v, h, w) estimates, and distances from them, from a scene's units to the data's."""
    origin, unit = units(window)
    estimates, widths = estimates * unit + origin, widths * unit
    tiling.expand(estimates, widths)
    return estimates, widths
