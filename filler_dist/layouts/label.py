"""Reading the label as numbers. It informs draws, and nothing else."""

from dataclasses import dataclass
from functools import cache, cached_property
from zlib import crc32

import numpy as np

from filler_dist.encoding.categorical import spelling
from filler_dist.layouts.base import Part
from filler_dist.model.covariates import HALF
from filler_dist.source import Values

MOST_COLUMNS = 64


@dataclass(frozen=True)
class LabelReader:
    part: Part | None
    columns: np.ndarray | None  # which of the part's

    @cached_property
    def width(self) -> int:
        return len(self._chosen)

    @property
    def is_text(self) -> bool:
        return bool(self.part and not self.part.variable.is_numeric)

    def read(self, stored: Values, index: np.ndarray) -> np.ndarray:
        """(k, width) for the rows at `index`. Text becomes a hash, the same in any input."""
        if not (part := self.part):
            return np.empty((len(index), 0))
        matrix = part.flatten(stored[part.variable.name])[index]
        if self.is_text:
            return np.vectorize(cache(_hash), [float])(matrix[:, self._chosen])
        return part.encoding.decode(matrix, np.dtype(np.float64))[0][:, self._chosen]

    @cached_property
    def _chosen(self) -> np.ndarray:
        if self.part is None or self.columns is None:
            return np.empty(0, int)
        return np.flatnonzero(self.columns)[:MOST_COLUMNS]


def _hash(level: object) -> int:
    """Small enough for float32."""
    return crc32(spelling(level).encode()) % HALF
