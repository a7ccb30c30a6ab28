"""Reading the label as numbers. It informs draws, and nothing else."""

from dataclasses import dataclass
from functools import cached_property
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
        return bool(self.part and self.part.columns.categories is not None)

    def read(self, stored: Values, index: np.ndarray) -> np.ndarray:
        """(k, width) for the rows at `index`. Text becomes a hash, the same in any input."""
        if not (part := self.part):
            return np.empty((len(index), 0))
        matrix = part.flatten(stored[part.variable.name])[index]
        cells = part.encoding.decode(matrix, np.dtype(np.float64))[0][:, self._chosen]
        return self._hashes[np.nan_to_num(cells, nan=-1).astype(int)] if self.is_text else cells

    @cached_property
    def _chosen(self) -> np.ndarray:
        return np.flatnonzero(self.columns if self.part else [])[:MOST_COLUMNS]

    @cached_property
    def _hashes(self) -> np.ndarray:
        assert self.part
        names = (spelling(level).encode() for level in self.part.columns.categories or ())
        return np.array([*(crc32(name) % HALF for name in names), np.nan])
