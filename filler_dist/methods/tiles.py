"""The interface between a method that fills tiles and everything else.

A cube is (steps, variables, y, x), in physical units with NaN for a gap. Data with further
dimensions, such as levels, is one cube for each of their positions: a layer. Layers share a model.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from filler_dist.methods.base import Estimates, Method, Training, Weights
from filler_dist.methods.validation.scoring import Validation
from filler_dist.stats.statistics import Statistics

COARSE = 8  # the side of a coarse field's cell, which divides any stride
HARMONICS = (1.0, 0.3)  # how large each is expected to be


class Halo(NamedTuple):
    """All that a cell's estimate depends on. So any cut of a cube gives the same fill."""

    steps: int  # before and after its own
    cells: int  # in each direction; a multiple of `stride`
    stride: int  # its position matters only modulo this


class Tiling(Protocol):
    """What a method settles before it sees a window."""

    @property
    def tile(self) -> int:
        """The side of a training tile."""

    @property
    def halo(self) -> Halo: ...

    @property
    def training_halo(self) -> Halo:
        """That of the windows that a fit gets."""

    @property
    def feature_halo(self) -> int:
        """How far from a cell its features look."""

    @property
    def feature_count(self) -> int: ...

    @property
    def slots(self) -> int:
        """The most composites that the whole record is summed up in."""

    @property
    def origins(self) -> tuple[float, ...]:
        """For each variable, what the caller takes off its values, lest float32 blur them."""

    def features(self, values: np.ndarray) -> np.ndarray:
        """(t, v, h, w) to (t, f, v, h, w). The first feature is NaN exactly in the gaps."""

    def clarity(self, values: np.ndarray) -> np.ndarray:
        """Each cell's weight in a composite: a whole number, which is zero exactly in the gaps."""


class Slots(NamedTuple):
    """Which steps make up each composite."""

    numbers: np.ndarray  # (t,) each step's slot, or -1 if it is not counted
    times: np.ndarray  # (slots,) the mean of their steps'
    cycle: float  # the length of a year or a day, in those times; zero if the record shows neither
    repeats: bool  # whether a slot holds one season of many cycles, so its time is only a phase

    def waves(self, times: np.ndarray) -> np.ndarray:
        """(times, terms) that a season is made of: one, and the harmonics of any cycle."""
        waves = [np.ones(len(times))]
        for order, size in enumerate(HARMONICS if self.cycle else (), 1):
            waves += [size * f(2 * np.pi * order * times / self.cycle) for f in (np.cos, np.sin)]
        return np.stack(waves, axis=1, dtype=np.float32)


@dataclass(frozen=True)
class Moments:
    """Of the values that are not NaN. Where there are none, all three are zero."""

    count: np.ndarray
    mean: np.ndarray
    std: np.ndarray

    def __getitem__(self, index: Any) -> "Moments":
        return Moments(self.count[index], self.mean[index], self.std[index])


@dataclass(frozen=True)
class Window:
    """A part of one layer, with its `Halo` on every side, in time too.

    Its corner, height and width are multiples of the stride. Where the halo passes the cube's
    end, values and times are NaN and counts are zero; a global grid continues around the globe.
    """

    values: np.ndarray  # (t, v, h, w) float32
    times: np.ndarray  # (t,) in typical spacings of the steps; they may be uneven, or descend
    counted: np.ndarray  # (t,) whether the step is part of `cells`
    cells: Moments  # each (f, v, h, w) float32: of a cell's features, over the cube's counted steps
    layer: Moments  # each (v,): of the first feature, over the whole layer
    # (slots, v, ...) float32: the first feature's means, or NaN. They are many, and so not padded.
    composites: np.ndarray
    corner: tuple[int, int]  # where in the window they begin
    slots: Slots
    statics: np.ndarray  # (s, h, w) float32: fields that never change, such as elevation, or NaN
    trust: np.ndarray  # (t, v): below one where a step shows so little that it may be all haze
    carry: np.ndarray  # (v,) from 0 to 1: how much of a step's departure holds in far places
    # Smooth and without gaps, these are all that is known where nothing in the halo was observed.
    coarse_mean: np.ndarray  # (v, h / COARSE, w / COARSE): the first feature's mean over the steps
    coarse_anomaly: np.ndarray  # (t, v, h / COARSE, w / COARSE): the coarse anomaly from that
    coarse_cover: np.ndarray  # (t, v, h / COARSE, w / COARSE): the observed share, over the usual
    # (t, v, h / COARSE, w / COARSE): how far a step is likely to depart from its season and from
    # the steps within the halo, by what it shows elsewhere and by the steps beyond
    coarse_departure: np.ndarray


class TilePredictor(Protocol):
    """Fitted weights on a device. Several threads may call it at once."""

    def __call__(self, window: Window, wanted: np.ndarray, with_std: bool) -> Estimates:
        """Estimate the window less its halo. `wanted` is the mask of the gaps there that matter.

        Both arrays are float32 in that mask's shape, and finite under it. The standard deviations
        are calibrated, and may be anything unless asked for. The caller keeps fills within bounds.
        """


class TileMethod(Method, ABC):
    fills_tiles = True

    @abstractmethod
    def choose_tiling(self, statistics: Statistics, tile: int | None) -> Tiling:
        """From each variable's statistics, and any side that the user asks for."""

    @abstractmethod
    def tiling_of(self, weights: Weights) -> Tiling: ...

    @abstractmethod
    def train_tiles(
        self, windows: list[Window], tiling: Any, statistics: Statistics, training: Training
    ) -> tuple[Weights, Validation | None]:
        """Fit on the windows' interiors, with a tiling of its own choice."""

    @abstractmethod
    def load_tiles(self, weights: Weights, device: str) -> TilePredictor: ...


def for_tiles(method: Method) -> TileMethod:
    if not isinstance(method, TileMethod):
        raise TypeError(f"{method.name} learns and fills tiles, so it must be a TileMethod.")
    return method
