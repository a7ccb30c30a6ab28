"""The interface between a method and everything else.

Rows are (n, d) float32 or float64 arrays in physical units, with NaN for a gap.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, ClassVar, NamedTuple, Protocol, runtime_checkable

import numpy as np

from filler_dist.stats.angles import Angles
from filler_dist.stats.one_hot import OneHot
from filler_dist.stats.statistics import Statistics
from filler_dist.stats.support import Support

Progress = Callable[[int, int], None]  # steps done, steps planned


@dataclass(frozen=True)
class Field:
    """One variable's share of a row: `size` consecutive columns, in C order."""

    name: str
    shape: tuple[int, ...]  # () for a table's column, (d,) for a flat row, (h, w) for an image

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_spatial(self) -> bool:
        return sum(length > 1 for length in self.shape) > 1


@dataclass(frozen=True)
class Schema:
    """What a method knows about the columns, from all the rows that the fit may see."""

    fields: tuple[Field, ...]
    statistics: Statistics
    # Column number -> how many levels it has. Such a column holds codes, 0 the most frequent.
    levels: dict[int, int] = field(default_factory=dict)
    whole: tuple[int, ...] = ()  # the columns whose fills are rounded
    support: Support = field(default_factory=Support)
    angles: Angles = field(default_factory=Angles)  # their statistics are circular
    covariates: tuple[int, ...] = ()  # columns that inform the others, and are never asked for
    one_hot: tuple[OneHot, ...] = ()

    @property
    def width(self) -> int:
        return len(self.statistics.count)

    @cached_property
    def spans(self) -> list[tuple[Field, slice]]:
        """Each field with its columns."""
        stops = accumulate(part.size for part in self.fields)
        return [(x, slice(stop - x.size, stop)) for x, stop in zip(self.fields, stops, strict=True)]

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Each column's observed range; in an image or grid, that of the whole variable."""
        low, high = self.statistics.minimum.copy(), self.statistics.maximum.copy()
        for part, columns in self.spans:
            if part.is_spatial:
                low[columns], high[columns] = low[columns].min(), high[columns].max()
        known = low <= high
        return np.where(known, low, 0.0), np.where(known, high, 0.0)

    def with_covariates(self, added: Statistics, levels: dict[int, int] | None = None) -> "Schema":
        """For rows with more columns at their end. `levels` counts from the first of those."""
        pairs = zip(vars(self.statistics).values(), vars(added).values(), strict=True)
        return replace(
            self,
            fields=(*self.fields, Field("covariates", added.count.shape)),
            statistics=Statistics(*map(np.concatenate, pairs)),
            levels=self.levels | {self.width + c: count for c, count in (levels or {}).items()},
            covariates=(*self.covariates, *range(self.width, self.width + len(added.count))),
        )

    def as_fills(self, estimates: np.ndarray) -> np.ndarray:
        """Estimates as they would be written: within bounds, and rounded where they must be."""
        fills, whole = self.support.nearest(estimates).clip(*self.bounds), list(self.whole)
        fills[..., whole] = np.rint(fills[..., whole])
        return fills

    def errors(self, estimates: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """How far off each estimate is. For an angle, that is the shorter way round."""
        return np.abs(np.subtract(self.angles.near(estimates, truth), truth, dtype=np.float64))


@dataclass(frozen=True)
class Holdout:
    """Observed cells that were blanked in the training rows, to validate a fit on."""

    index: np.ndarray  # (k,) which training rows lost cells
    truth: np.ndarray  # (k, d) the lost values, NaN elsewhere
    runs: tuple[int, ...] = ()  # the columns that lost whole runs of rows


class OwnDecoder(NamedTuple):
    """A user's generative model, for a method that has a latent plane."""

    decoder: Any
    embedding: Any


@dataclass(frozen=True)
class Training:
    """How to train. `steps` of None lets the size of the data decide."""

    seed: int = 0
    steps: int | None = None
    device: str = "cpu"
    progress: Progress = lambda done, total: None
    own: OwnDecoder | None = None
    donors: bool = False  # the fit may keep rows, to lend their values
    draws: bool = False  # it also learns to draw


class Loading(NamedTuple):
    """How to put weights to work."""

    device: str = "cpu"
    search: str = "atlas"
    decoder: Any = None  # gives the architecture of an `OwnDecoder`


@dataclass(frozen=True)
class Weights:
    """All that a fit learned, as plain data that a model file can hold."""

    config: dict[str, Any] = field(default_factory=dict)  # JSON values only
    tensors: dict[str, np.ndarray] = field(default_factory=dict)


class Predictor(Protocol):
    """Fitted weights on a device. Several threads may call it at once."""

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """A copy of any number of rows, with an estimate within bounds in every gap."""


class Estimates(NamedTuple):
    values: np.ndarray
    std: np.ndarray


@runtime_checkable
class StdPredictor(Predictor, Protocol):
    """A predictor that can also say how far off it is."""

    def with_std(self, rows: np.ndarray) -> Estimates:
        """The very same rows, and the estimates' standard deviations before calibration."""


class Method:
    """A way to fill rows. The rest of the package asks what it can do, and never for its name."""

    name: ClassVar[str]
    max_width: ClassVar[int] = 2**16  # features in a row
    training_rows: ClassVar[int] = 2**20  # the most that it can use
    uses_torch: ClassVar[bool] = False  # and so a GPU. Import it only in `train` and `load`.
    has_std: ClassVar[bool] = False  # its predictor is a `StdPredictor`
    has_donors: ClassVar[bool] = False  # it keeps some rows, where allowed and where they help
    has_draws: ClassVar[bool] = False  # its fits of rows and series can also draw completions
    has_latent_plane: ClassVar[bool] = False  # it searches one, which may be a user's own
    takes_covariates: ClassVar[bool] = False  # more columns that only inform, such as a date's
    fills_rows: ClassVar[bool] = True  # each on its own, with no time
    fills_tiles: ClassVar[bool] = False  # if it learns, it is a `TileMethod`
    fills_series: ClassVar[bool] = False  # if it learns, it is a `SeriesMethod`

    @property
    def learns(self) -> bool:
        return self.training_rows > 0

    def train(
        self, rows: np.ndarray, holdout: Holdout, schema: Schema, training: Training
    ) -> Weights:
        """Fit on `rows`, from which the cells of `holdout` have been blanked."""
        raise NotImplementedError

    def load(self, weights: Weights, schema: Schema, loading: Loading) -> Predictor:
        raise NotImplementedError
