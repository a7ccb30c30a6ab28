"""Physical units to the networks' float32, and back."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from filler_dist.methods.base import Schema
from filler_dist.methods.guided.config import Picture
from filler_dist.methods.validation.holdout import is_table
from filler_dist.stats.statistics import Statistics

SLAB_CELLS = 2**18
FARTHEST = 1e6  # in scaled units; keeps float32 finite on rows far outside the fit's range


@dataclass(frozen=True)
class Scaling:
    """A centre and a scale for each column, in float64. Codes of categories pass unchanged."""

    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, schema: Schema, picture: Picture | None) -> Self:
        """Measure the training rows: the schema's statistics have seen the held-back cells."""
        seen = Statistics.of(rows)
        centre = np.where(seen.count > 0, seen.mean, schema.statistics.mean)
        scale = seen.std
        if picture is not None:
            channel = _channel_numbers(picture)
            cells = np.maximum(np.bincount(channel, seen.count), 1)
            overall = (np.bincount(channel, seen.count * seen.mean) / cells)[channel]
            centre = np.where(seen.count > 0, centre, overall)
            scale = np.sqrt(np.bincount(channel, seen.squares) / cells)[channel]
        elif not is_table(schema):
            # Standardised, the rare values of a nearly constant column would drown the others.
            scale = np.maximum(scale, (seen.maximum - seen.minimum) / 4)
        low, high = schema.bounds
        scale = np.where(scale > 0, scale, np.where(high > low, high - low, 1.0))
        categories = list(schema.levels)
        centre[categories], scale[categories] = 0.0, 1.0
        return cls(centre, scale)

    def apply(self, rows: np.ndarray) -> np.ndarray:
        """Scale before the cast, or a large offset would leave float32 no digits for the spread."""
        scaled = np.empty(rows.shape, np.float32)
        step = max(1, SLAB_CELLS // rows.shape[1])
        for start in range(0, len(rows), step):
            slab = rows[start : start + step] - self.centre
            slab /= self.scale
            slab.clip(-FARTHEST, FARTHEST, out=scaled[start : start + step])
        return scaled


def _channel_numbers(picture: Picture) -> np.ndarray:
    spread = np.tile if picture.channels_last else np.repeat
    return spread(np.arange(picture.channels), picture.height * picture.width)
