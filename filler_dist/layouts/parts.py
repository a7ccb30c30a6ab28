"""A variable's place in the rows that a method sees."""

from bisect import bisect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from filler_dist.encoding.categorical import Encoding
from filler_dist.encoding.columns import Columns
from filler_dist.encoding.masks import Mask
from filler_dist.source import Values, Variable


@dataclass(frozen=True)
class Part:
    """One variable's place in the rows."""

    variable: Variable
    columns: Columns
    encoding: Encoding
    sample_dims: tuple[str, ...]
    span: slice
    order: np.ndarray | None = None  # puts the stored columns in a model's order
    keep: Mask | None = None  # cells that are never filled
    written_as: Encoding | None = None  # of values that are decoded already, their file's

    @property
    def _axes(self) -> list[int]:
        dims = self.variable.dims
        rows = [dims.index(dim) for dim in self.sample_dims]
        return rows + [axis for axis in range(len(dims)) if axis not in rows]

    def flatten(self, values: np.ndarray) -> np.ndarray:
        matrix = values.transpose(self._axes).reshape(-1, self.columns.size)
        return matrix if self.order is None else matrix[:, self.order]

    def unflatten(self, matrix: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        if self.order is not None:
            matrix = matrix[:, np.argsort(self.order)]
        axes = self._axes
        return matrix.reshape([shape[axis] for axis in axes]).transpose(np.argsort(axes))


class Rows(NamedTuple):
    """A block as rows. The arrays may share memory with the block, so none is changed in place."""

    stored: Values  # each part's matrix
    values: np.ndarray  # (n, d) physical values; NaN in gaps and in columns that are not used
    gaps: np.ndarray  # (n, d)
    kept: np.ndarray | None  # (n, d) cells under --keep-missing
    discarded: np.ndarray  # (n,)
    sizes: dict[str, int]  # the block's extent along each sample dimension


def titles_of(parts: Sequence[Part], columns: Iterable[int]) -> list[str]:
    starts = [part.span.start for part in parts]
    places = ((parts[bisect(starts, c) - 1], c) for c in columns)
    return [part.columns.title(column - part.span.start) for part, column in places]
