"""What is settled before a tiled fit: its halo, and the features that cells are summarised by."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from filler_dist.methods.guided.grid.squares import REACH, SQUARE
from filler_dist.methods.tiles import COARSE, Halo
from filler_dist.stats.statistics import Statistics

# The halo is what the stages look at, one after another: the guides' regression, an interpolation
# of the step, and the network. Beside the first, and within its reach, lie the square that a cell's
# detail departs from and an interpolation of the covariates.
NEAR, INTERPOLATION, NETWORK = 8, 16, 24
STRIDE = COARSE
GUIDED = -(-(INTERPOLATION + NETWORK) // SQUARE) * SQUARE  # how far around a box guides are needed
HALO = Halo(steps=8, cells=REACH + GUIDED, stride=SQUARE)
TRAINING_HALO = 64  # a fit looks less far, so that its sample holds more
SLOTS = 24
CLEAREST, CLARITY = 4096, 6  # a weight under a clear sky, and the power of the clear share
FEATURE_HALO = 32  # the radius of the square that is averaged where nothing near was observed
FAR = 0.004  # the weight of that square's cells, beside the near ones'
TILE = 48

VALUE, DETAIL, LOCAL_MEAN, RAW = range(4)  # the features
SKEWED = 1.0  # a standard deviation, in means, from which a positive field is compressed
ASINH_SCALE = 2.0  # in means
DISTANT = 1e4  # from zero, in standard deviations


@dataclass(frozen=True)
class GuidedTiling:
    """A model file holds this, so that the defaults may change."""

    tile: int  # the side of a training tile
    halo: Halo
    feature_halo: int  # how far from a cell its features look; within the halo
    # For each variable, the value above which its scale turns logarithmic. 0 leaves it linear.
    asinh_scales: tuple[float, ...]
    # For each variable, what the caller takes off its values, where float32 would blur them.
    origins: tuple[float, ...] = ()
    slots: int = 0  # a model without any has no guides

    @classmethod
    def choose(cls, statistics: Statistics, tile: int | None) -> Self:
        """From each variable's statistics, and any --tile."""
        is_skewed = (statistics.minimum >= 0) & (statistics.std > SKEWED * statistics.mean)
        scales = np.where(is_skewed, ASINH_SCALE * statistics.mean, 0.0).tolist()
        is_distant = np.abs(statistics.mean) > DISTANT * statistics.std
        origins = np.where(is_distant, statistics.mean, 0.0).tolist()
        return cls(tile or TILE, HALO, FEATURE_HALO, tuple(scales), tuple(origins), SLOTS)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        scales, origins = tuple(saved["knees"]), tuple(saved["origins"])
        halo, slots = Halo(*saved["reach"]), saved.get("slots", 0)
        return cls(saved["tile"], halo, saved["rim"], scales, origins, slots)

    def to_json(self) -> dict[str, Any]:
        """The keys are those that model files hold."""
        stored = {"tile": self.tile, "reach": self.halo, "rim": self.feature_halo}
        return stored | {"knees": self.asinh_scales, "origins": self.origins, "slots": self.slots}

    @property
    def training_halo(self) -> Halo:
        return self.halo._replace(cells=TRAINING_HALO)

    @property
    def feature_count(self) -> int:
        return RAW + any(self.asinh_scales)

    def features(self, values: np.ndarray) -> np.ndarray:
        """(t, v, h, w) to (t, f, v, h, w), step by step. The first is NaN exactly in the gaps.

        A cell's plain mean is biased by the seasons that it missed. The mean of its detail is not,
        nor is its local mean, which is known under all but the widest clouds.
        The caller drops the outer `feature_halo` cells.
        """
        features = np.empty((len(values), self.feature_count, *values.shape[1:]), np.float32)
        for step, own in zip(values, features, strict=True):
            own[VALUE] = self.compress(step)
            own[DETAIL], own[LOCAL_MEAN] = detail(own[VALUE]), local_mean(own[VALUE])
            own[RAW:] = step
        return features

    def clarity(self, values: np.ndarray) -> np.ndarray:
        """Cells near clouds are often hazy, and the edges of clouds would show in a composite."""
        observed = ~np.isnan(values)
        near = _box_sum(observed.astype(np.int16), FEATURE_HALO)
        shares = np.linspace(0, 1, (2 * FEATURE_HALO + 1) ** 2 + 1)
        return np.ceil(CLEAREST * shares**CLARITY).astype(np.float32)[near * observed]

    def compress(self, values: np.ndarray) -> np.ndarray:
        """(..., v, h, w) values on the scale that the method works in."""
        if not any(self.asinh_scales):
            return values
        compressed = values.copy()
        for variable in range(len(self.asinh_scales)):
            self.compress_one(compressed[..., variable, :, :], variable)
        return compressed

    def compress_one(self, values: np.ndarray, variable: int) -> None:
        """The same for one variable, in place."""
        if scale := self.asinh_scales[variable]:
            np.arcsinh(values / scale, out=values)

    def expand(self, values: np.ndarray, widths: np.ndarray) -> None:
        """Undo `compress` in place, for estimates and for distances from them."""
        for variable, scale in enumerate(self.asinh_scales):
            if scale:
                value, width = values[..., variable, :, :], widths[..., variable, :, :]
                np.clip(value, -30, 30, out=value)  # far past any bound, and short of overflow
                width[:] = scale * np.cosh(value) * np.sinh(np.minimum(width, 10))
                value[:] = scale * np.sinh(value)


def detail(values: np.ndarray) -> np.ndarray:
    """Each observed cell's departure from the mean of those near it."""
    filled, observed = _split(values)
    return values - _box_sum(filled, NEAR) / np.maximum(_box_sum(observed, NEAR), 1)


def local_mean(values: np.ndarray) -> np.ndarray:
    """The mean of the observed cells around each cell, or NaN."""
    total, count = (
        _box_sum(part, NEAR) + np.float32(FAR) * _box_sum(part, FEATURE_HALO)
        for part in _split(values)
    )
    with np.errstate(invalid="ignore"):
        return total / count


def _split(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    observed = ~np.isnan(values)
    return np.where(observed, values, np.float32(0)), observed.astype(np.int16)


def _box_sum(values: np.ndarray, radius: int) -> np.ndarray:
    """By doubling, as a running sum would round differently in each cut of the cube.

    The radius is a power of two.
    """
    for _ in range(2):
        size = values.shape[-1]
        padded = np.zeros_like(values, shape=(*values.shape[:-1], size + 2 * radius))
        padded[..., radius:-radius] = values
        sums = padded
        for power in range(radius.bit_length()):
            sums = sums[..., : -(2**power)] + sums[..., 2**power :]
        values = (sums[..., :size] + padded[..., 2 * radius :]).swapaxes(-1, -2)
    return values
