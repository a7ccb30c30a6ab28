"""The interface between a method that fills series and everything else.

A method sees series on an even grid of steps, in physical units with NaN for a gap. Categories are
codes, and an angle is its cosine and its sine. A step that has no row is all gaps.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from filler_dist.methods.base import Estimates, Method, Schema, Training, Weights

# A series is filled a window at a time. Windows lie at fixed times, so chunks cannot move them.
WINDOW, HALO = 2048, 256  # in steps: those that are filled, and those read on either side


class SeriesForm(NamedTuple):
    """What all the series of a fit have in common."""

    step: float  # in the unit of the times
    has_calendar: bool  # the times are seconds since 1970, on the local clock
    is_panel: bool  # there are several series, which share one model
    is_causal: bool  # an estimate may rest on no later step


@dataclass(frozen=True)
class Segments:
    """Pieces of series, one after another. None continues another."""

    values: np.ndarray  # (n, d)
    has_row: np.ndarray  # (n,) false for a step that the data lacks
    times: np.ndarray  # (n,) NaN where a row's time is missing, or is only its position
    bounds: np.ndarray  # (k + 1,) where each segment starts, and the last ends
    # (k,) ascending. Segments of one number are different series over the very same steps, such as
    # stations, and may inform each other. Under `is_causal`, later rows may add empty ones.
    cohorts: np.ndarray


class SeriesPredictor(Protocol):
    """Fitted weights on a device. Several threads may call it at once."""

    def __call__(self, segments: Segments, wanted: np.ndarray, with_std: bool) -> Estimates:
        """Two (n, d) arrays that are finite in the `wanted` gaps, and may be anything elsewhere.

        An estimate depends only on its own cohort, beyond rounding. The caller keeps it within
        bounds, and calibrates the standard deviations, which may be anything unless asked for.
        """


class SeriesMethod(Method, ABC):
    fills_series = True

    @abstractmethod
    def train_series(
        self, segments: Segments, form: SeriesForm, schema: Schema, training: Training
    ) -> Weights:
        """The caller has held cells out, and validates the fit on them."""

    @abstractmethod
    def load_series(
        self, weights: Weights, form: SeriesForm, schema: Schema, device: str
    ) -> SeriesPredictor: ...
