"""A layout turns a block of variables that are filled together into rows, and back."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from filler_dist.encoding.categorical import Encoding
from filler_dist.encoding.columns import Columns
from filler_dist.encoding.directions import Component, Directions
from filler_dist.encoding.masks import Mask
from filler_dist.layouts.grid.cube import Cube
from filler_dist.source import Region, Values, Variable
from filler_dist.stats.angles import Angles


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

    stored: list[np.ndarray]  # each part's matrix
    values: np.ndarray  # (n, d) physical values; NaN in gaps and in columns that are not used
    gaps: np.ndarray  # (n, d)
    kept: np.ndarray | None  # (n, d) cells under --keep-missing
    discarded: np.ndarray  # (n,)
    sizes: dict[str, int]  # the block's extent along each sample dimension


@dataclass(frozen=True)
class Layout:
    parts: tuple[Part, ...]
    used: np.ndarray  # (d,) false for a label and for ignored columns
    categorical: np.ndarray  # (d,)
    is_table: bool = False
    label: Part | None = None
    label_columns: np.ndarray | None = None  # which of the label's columns count
    max_missing: float | None = None
    fit_rows: range | Mask | None = None
    keeps_empty_rows: bool = False
    # With several sample dimensions, a variable stays missing wherever it is never observed.
    keeps_empty_places: bool = False
    time_dim: str | None = None  # the sample dimension that "never" runs along
    standardize: bool = False
    uncertainty: bool = False
    cube: Cube | None = None  # where it is filled in tiles
    fills_empty_rows: bool = False  # the user has asked for that
    is_screened: bool = False  # its values were screened before, so nothing in them is doubted
    directions: Directions = field(default_factory=Directions)

    @cached_property
    def sizes(self) -> dict[str, int]:
        lead = self.parts[0]
        return {dim: lead.variable.sizes[dim] for dim in lead.sample_dims}

    @property
    def row_count(self) -> int:
        return math.prod(self.sizes.values())

    @property
    def width(self) -> int:
        return len(self.used)

    @property
    def precision(self) -> np.dtype:
        # A z-score is exactly zero only if the mean reaches it unrounded.
        least = np.float64 if self.standardize else np.float32
        return np.result_type(least, *{part.encoding.precision for part in self.parts})

    @property
    def discards(self) -> bool:
        return self.label is not None or self.max_missing is not None

    @property
    def inputs(self) -> list[Variable]:
        """Every variable that a block needs."""
        readers = [*self.parts, self.label, self.fit_rows, *(part.keep for part in self.parts)]
        found = {r.variable.name: r.variable for r in readers if isinstance(r, Part | Mask)}
        return list(found.values())

    def is_scaled(self, part: Part) -> bool:
        """Whether a variable is written as z-scores."""
        return self.standardize and not self.categorical[part.span].all()

    def output_dtype(self, part: Part) -> np.dtype:
        dtype = part.variable.dtype
        return np.result_type(dtype, np.float32) if self.is_scaled(part) else dtype

    def has_std(self, part: Part) -> bool:
        """Whether a variable gets standard deviations. Categories have none."""
        return self.uncertainty and not self.categorical[part.span].all()

    def std_dtype(self, part: Part) -> np.dtype:
        dtype = part.variable.dtype
        return np.dtype(np.float64 if dtype.kind == "f" and dtype.itemsize > 4 else np.float32)

    def titles(self, columns: Iterable[int]) -> list[str]:
        starts = [part.span.start for part in self.parts]
        places = ((self.parts[np.searchsorted(starts, c, "right") - 1], c) for c in columns)
        return [part.columns.title(column - part.span.start) for part, column in places]

    def names(self, chosen: np.ndarray) -> list[str]:
        """Name a mask of columns briefly: a variable stands for all of its own."""
        names = []
        for part in self.parts:
            columns, own = part.columns, chosen[part.span]
            is_labelled = len(columns.shape) == 1 and columns.labels[0] and columns.size <= 256
            if own.all() and not is_labelled:
                names.append(columns.name)
            elif own.sum() > 256:
                names.append(f"{columns.name} ({own.sum():,} of {columns.size:,} columns)")
            else:
                names += map(columns.title, np.flatnonzero(own).tolist())
        return names

    def expanded(self, angles: Angles) -> "Layout":
        """A cube's layout that reads each angle as its two components, as `Angles.expand` does."""
        if not angles:
            return self
        parts: list[Any] = list(self.parts)
        for column, turn in angles.turns.items():
            angle, span = self.parts[column], slice(len(parts), len(parts) + 1)
            cosine, sine = (Component(angle.encoding, turn, f) for f in (np.cos, np.sin))
            parts.append(replace(parts[column], encoding=sine, span=span))
            parts[column] = replace(parts[column], encoding=cosine)
        used, categorical = map(angles.expand_mask, (self.used, self.categorical))
        return replace(
            self, parts=tuple(parts), used=used, categorical=categorical, directions=Directions()
        )

    def positions(self, region: Region) -> np.ndarray:
        """The numbers of a region's rows in the whole data."""
        axes = [
            np.arange(*region.get(dim, slice(None)).indices(n)) for dim, n in self.sizes.items()
        ]
        return np.ravel_multi_index(np.ix_(*axes), tuple(self.sizes.values())).ravel()

    def to_rows(self, block: Values) -> Rows:
        lead = self.parts[0].variable
        extent = dict(zip(lead.dims, block[lead.name].shape, strict=True))
        sizes = {dim: extent[dim] for dim in self.sizes}
        stored = [part.flatten(block[part.variable.name]) for part in self.parts]
        precision = self.precision
        decoded = [p.encoding.decode(m, precision) for p, m in zip(self.parts, stored, strict=True)]
        values, gaps = (_join(matrices) for matrices in zip(*decoded, strict=True))
        if not self.used.all():
            values = np.where(self.used, values, np.nan)
        kept = self._kept(block)
        return Rows(stored, values, gaps, kept, self._discarded(block, gaps, kept), sizes)

    def may_fit(self, block: Values, rows: Rows, positions: np.ndarray) -> np.ndarray:
        """Which rows statistics and training may see."""
        allowed = ~rows.discarded
        if isinstance(self.fit_rows, range):
            allowed &= (self.fit_rows.start <= positions) & (positions < self.fit_rows.stop)
        elif self.fit_rows is not None:
            allowed &= self.fit_rows.spread(block, rows.sizes).ravel()
        return allowed

    def empty_places(self, rows: Rows) -> np.ndarray:
        """(n, d) the cells of variables that are never observed at their row's place."""
        blank = np.zeros(rows.gaps.shape, bool)
        for part in self.parts:
            never = np.reshape(rows.gaps[:, part.span].all(axis=1), [*rows.sizes.values()])
            if self.time_dim is not None:
                always = never.all(axis=part.sample_dims.index(self.time_dim), keepdims=True)
                never = np.broadcast_to(always, never.shape)
            blank[:, part.span] = never.reshape(-1, 1)
        return blank

    def _kept(self, block: Values) -> np.ndarray | None:
        if not any(part.keep for part in self.parts):
            return None
        matrices = []
        for part in self.parts:
            sizes = dict(zip(part.variable.dims, block[part.variable.name].shape, strict=True))
            cells = (
                part.keep.spread(block, sizes) if part.keep else np.zeros([*sizes.values()], bool)
            )
            matrices.append(part.flatten(cells))
        return _join(matrices)

    def _discarded(self, block: Values, gaps: np.ndarray, kept: np.ndarray | None) -> np.ndarray:
        discarded = np.zeros(len(gaps), bool)
        if self.max_missing is not None:
            counted = self.used if kept is None else self.used & ~kept
            share = (gaps & counted).sum(axis=1) / np.maximum(counted.sum(axis=-1), 1)
            discarded |= share > self.max_missing
        if label := self.label:
            matrix = label.flatten(block[label.variable.name])
            _, absent = label.encoding.decode(matrix, label.encoding.precision)
            discarded |= absent[:, self.label_columns].any(axis=1)
        return discarded


def _join(matrices: "list[np.ndarray] | tuple[np.ndarray, ...]") -> np.ndarray:
    return matrices[0] if len(matrices) == 1 else np.concatenate(matrices, axis=1)
