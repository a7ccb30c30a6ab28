"""The filled variable itself: in its own encoding, or as z-scores."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from filler_dist.blocks.passes import ArraySpec
from filler_dist.blocks.plan import Plan
from filler_dist.encoding.categorical import round_trip
from filler_dist.encoding.numeric import NumericEncoding
from filler_dist.encoding.ranges import RANGE_ATTRIBUTES
from filler_dist.layouts.base import Part
from filler_dist.layouts.stacks import ColumnStack
from filler_dist.model.fit import Fit
from filler_dist.outputs.base import BlockArray, FilledBlock, OutputVar, differing
from filler_dist.source import Variable
from filler_dist.stats.kernels import blend, clamp, column_counts

Span = slice | np.ndarray  # of the rows' columns: one part's, or a stack's

CHANGED = "observed cells differ from the input"
UNFILLED = "gaps are not filled, and no rule keeps them"
OVERFILLED = "gaps that must stay hold a value"
# Attributes that describe stored values, and would be wrong for z-scores.
STORAGE_ATTRIBUTES = {
    "_FillValue",
    "_Unsigned",
    "actual_range",
    "add_offset",
    "missing_value",
    "scale_factor",
    "standard_name",
    *RANGE_ATTRIBUTES,
}


class Filled(OutputVar):
    suffix = ""
    where_observed = None

    @property
    def variable(self) -> Variable:
        variable = self.part.variable
        if not self.layout.is_scaled(self.part):
            return variable
        dtype = np.result_type(variable.dtype, np.float32)
        return replace(variable, dtype=dtype, attrs=scaled_attrs(variable.attrs), fill_value=np.nan)

    def spec(self, plan: Plan) -> ArraySpec:
        encoding = None if self.layout.is_scaled(self.part) else self.part.encoding
        return super().spec(plan)._replace(encoding=encoding)

    def compute(self, filled: FilledBlock) -> np.ndarray:
        return self._compute(filled)[0]

    def write(self, filled: FilledBlock) -> BlockArray:
        matrix, is_verbatim = self._compute(filled)
        changed = self.to_array(filled.todo[:, self.part.span], filled) if is_verbatim else None
        return self.to_array(matrix, filled), changed

    @classmethod
    def write_stack(
        cls, stack: ColumnStack, filled: FilledBlock
    ) -> Iterator[tuple[str, BlockArray]]:
        if filled.imputer.layout.standardize:
            return
        is_whole = filled.imputer.fit.whole[stack.columns]
        has_fills = column_counts(filled.todo)[stack.columns] > 0
        has_gaps = column_counts(filled.rows.gaps)[stack.columns] > 0
        no_cells = np.zeros(len(filled.todo), bool)
        for name in stack.select(~has_gaps).names:
            yield name, (filled.stored[name], no_cells)
        for chosen in filter(np.any, (has_fills & is_whole, has_fills & ~is_whole)):
            own = stack.select(chosen)
            matrix, is_verbatim = _encoded(own.like, own.columns, own.matrix(filled.stored), filled)
            if is_verbatim:
                arrays = zip(matrix.T, filled.todo.T[own.columns], strict=True)
                yield from zip(own.names, arrays, strict=True)

    def faults(self, found: np.ndarray, filled: FilledBlock) -> dict[str, np.ndarray]:
        part, stored = self.part, self._stored(filled)
        gaps, wanted = filled.rows.gaps[:, part.span], filled.todo[:, part.span]
        if self.layout.is_scaled(part):
            stored, missing = self._z_scores(filled), np.isnan(found)
            if self.layout.rescans:  # its means were taken anew, perhaps in another order
                found = np.where(np.isclose(found, stored, rtol=1e-6, atol=1e-9), stored, found)
        else:
            missing = _gaps(part, found, self.layout.precision)
        return {
            CHANGED: ~gaps & differing(stored, found),
            UNFILLED: wanted & missing,
            OVERFILLED: gaps & ~wanted & ~missing,
        }

    def _compute(self, filled: FilledBlock) -> tuple[np.ndarray, bool]:
        if self.layout.is_scaled(self.part):
            return self._z_scores(filled), False
        return _encoded(self.part, self.part.span, self._stored(filled), filled)

    def _stored(self, filled: FilledBlock) -> np.ndarray:
        return filled.rows.stored[self.part.variable.name]

    def _z_scores(self, filled: FilledBlock) -> np.ndarray:
        span, fit = self.part.span, filled.imputer.fit
        values, _ = self.part.encoding.decode(self._stored(filled), np.dtype(np.float64))
        fills = clamp(filled.estimates.values[:, span], *(end[span] for end in fit.bounds))
        centre, spread = filled.imputer.standard(self.part)
        values = fit.angles.of(span).near(blend(filled.todo[:, span], fills, values), centre)
        return ((values - centre) / spread).astype(self.variable.dtype)


def scaled_attrs(attrs: dict[str, Any]) -> dict[str, Any]:
    kept = {name: value for name, value in attrs.items() if name not in STORAGE_ATTRIBUTES}
    return kept | ({"units": "1"} if "units" in kept else {})


def _encoded(
    part: Part, span: Span, stored: np.ndarray, filled: FilledBlock
) -> tuple[np.ndarray, bool]:
    """Columns that are stored as `part` is, and whether only their filled cells have changed."""
    is_complete = filled.estimates.is_merged and filled.todo is filled.rows.gaps
    if is_complete and _is_plain(part, span, stored, filled):
        return filled.estimates.values[:, span], True
    matrix = _merged(part, span, stored, filled)
    if not filled.left or (blank := part.encoding.blank) is None:
        return matrix, True
    # The gaps that stay are written as the output declares them.
    left = filled.rows.gaps[:, span] & ~filled.todo[:, span]
    odd = left & (matrix != blank) & ~np.isnan(matrix)
    return (blend(odd, blank, matrix), False) if odd.any() else (matrix, True)


def _is_plain(part: Part, span: Span, stored: np.ndarray, filled: FilledBlock) -> bool:
    """Whether a model's rows need no encoding."""
    rule = part.encoding
    return (
        isinstance(rule, NumericEncoding)
        and not (part.written_as or rule.is_packed or filled.imputer.fit.whole[span].all())
        and stored.dtype == filled.rows.values.dtype
        and rule.valid == (-np.inf, np.inf)
        and all(np.isnan(marker.value) for marker in rule.markers)
    )


def _merged(part: Part, span: Span, stored: np.ndarray, filled: FilledBlock) -> np.ndarray:
    """The stored values with fills put in. Observed cells never pass through a float."""
    fit, todo = filled.imputer.fit, filled.todo[:, span]
    if not todo.any():
        return stored
    estimates = _off_markers(part, span, filled.estimates.values[:, span], fit)
    low, high = (end[span] for end in fit.bounds)
    whole = bool(fit.whole[span].all())
    if part.written_as:
        whole |= part.variable.is_integer  # the export rounds them
        fills = round_trip(part.written_as, estimates, low, high, whole).astype(stored.dtype)
    else:
        fills = part.encoding.encode(estimates, low, high, whole)
    return blend(todo, fills, stored.astype(fills.dtype, copy=False))


def _off_markers(part: Part, span: Span, fills: np.ndarray, fit: Fit) -> np.ndarray:
    """Encoding would move a float off a marker by its last bit, and so off its resolution."""
    rule, resolutions = part.written_as or part.encoding, fit.support.resolutions
    if not (resolutions and isinstance(rule, NumericEncoding)) or part.columns.shape:
        return fills
    for value in (marker.value for marker in rule.markers):
        if (is_on := fills == value).any():
            fills, columns = fills.copy(), np.arange(len(fit.whole))[span].tolist()
            for place in np.flatnonzero(is_on.any(axis=0)):
                if resolution := resolutions.get(column := columns[place]):
                    beside = resolution.beside(float(value), fit.bounds[1][column])
                    fills[is_on[:, place], place] = beside
    return fills


def _gaps(part: Part, found: np.ndarray, precision: np.dtype) -> np.ndarray:
    if not isinstance(part.encoding, NumericEncoding):
        return part.encoding.decode(found, precision)[1]
    with np.errstate(invalid="ignore"):
        rule = replace(part.encoding, doubts_zero=False)
        return rule.decode(found, precision)[1] | np.isnan(found)
