"""The filled variable itself: in its own encoding, or as z-scores."""

from dataclasses import replace
from typing import Any

import numpy as np

from filler_dist.blocks.passes import ArraySpec
from filler_dist.blocks.plan import Plan
from filler_dist.encoding.categorical import round_trip
from filler_dist.encoding.numeric import NumericEncoding
from filler_dist.encoding.ranges import RANGE_ATTRIBUTES
from filler_dist.layouts.base import Part
from filler_dist.outputs.base import FilledBlock, OutputVar, differing
from filler_dist.source import Variable
from filler_dist.stats.kernels import blend, clamp
from filler_dist.stats.support import Resolution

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

    def write(self, filled: FilledBlock) -> tuple[np.ndarray, np.ndarray | None]:
        matrix, is_verbatim = self._compute(filled)
        changed = self.to_array(filled.todo[:, self.part.span], filled) if is_verbatim else None
        return self.to_array(matrix, filled), changed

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
        """The matrix, and whether only its filled cells differ from the input's."""
        part, span = self.part, self.part.span
        if self.layout.is_scaled(part):
            return self._z_scores(filled), False
        is_complete = filled.estimates.is_merged and filled.todo is filled.rows.gaps
        if is_complete and self._is_plain(filled):
            return filled.estimates.values[:, span], True
        matrix = self._merged(filled)
        if not filled.left or (blank := part.encoding.blank) is None:
            return matrix, True
        # The gaps that stay are written as the output declares them.
        left = filled.rows.gaps[:, span] & ~filled.todo[:, span]
        odd = left & (matrix != blank) & ~np.isnan(matrix)
        return (blend(odd, blank, matrix), False) if odd.any() else (matrix, True)

    def _stored(self, filled: FilledBlock) -> np.ndarray:
        return filled.rows.stored[self.part.variable.name]

    def _is_plain(self, filled: FilledBlock) -> bool:
        """Whether a model's rows need no encoding."""
        part, rule = self.part, self.part.encoding
        return (
            isinstance(rule, NumericEncoding)
            and not (part.written_as or rule.is_packed or filled.imputer.fit.whole[part.span].all())
            and self._stored(filled).dtype == filled.rows.values.dtype
            and rule.valid == (-np.inf, np.inf)
            and all(np.isnan(marker.value) for marker in rule.markers)
        )

    def _merged(self, filled: FilledBlock) -> np.ndarray:
        """The stored values with fills put in. Observed cells never pass through a float."""
        part, fit, stored = self.part, filled.imputer.fit, self._stored(filled)
        estimates, todo = filled.estimates.values[:, part.span], filled.todo[:, part.span]
        if not todo.any():
            return stored
        low, high = (end[part.span] for end in fit.bounds)
        if resolution := fit.support.resolutions.get(part.span.start):
            estimates = _off_markers(part, estimates, resolution, high[0])
        whole = bool(fit.whole[part.span].all())
        if part.written_as:
            whole |= part.variable.is_integer  # the export rounds them
            fills = round_trip(part.written_as, estimates, low, high, whole).astype(stored.dtype)
        else:
            fills = part.encoding.encode(estimates, low, high, whole)
        return blend(todo, fills, stored.astype(fills.dtype, copy=False))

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


def _off_markers(part: Part, fills: np.ndarray, resolution: Resolution, high: float) -> np.ndarray:
    """Encoding would move a float off a marker by its last bit, and so off its resolution."""
    rule = part.written_as or part.encoding
    markers = rule.markers if isinstance(rule, NumericEncoding) and not part.columns.shape else ()
    for marker in markers:
        if (is_on := fills == marker.value).any():
            fills = np.where(is_on, resolution.beside(float(marker.value), high), fills)
    return fills


def _gaps(part: Part, found: np.ndarray, precision: np.dtype) -> np.ndarray:
    if not isinstance(part.encoding, NumericEncoding):
        return part.encoding.decode(found, precision)[1]
    with np.errstate(invalid="ignore"):
        rule = replace(part.encoding, doubts_zero=False)
        return rule.decode(found, precision)[1] | np.isnan(found)
