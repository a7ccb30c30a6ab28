"""The one rule for what counts as a gap, and the way between stored values and numbers.

An encoding works on (rows, columns) matrices of one variable's values, as they are stored.
"""

import math
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import reduce
from shlex import quote
from typing import Any, NamedTuple

import numpy as np

from filler_dist.encoding.ranges import UNLIMITED, Range, declared_limits
from filler_dist.errors import InputError
from filler_dist.source import Variable
from filler_dist.stats.kernels import blend, clamp

# Markers this large are matched loosely: 1e20 and 9.97e36 differ from one writer to the next.
HUGE, HUGE_TOLERANCE = 1e19, 1e-3
VALID_RANGE = "valid_range"  # the word with which --missing and --not-missing settle a range
# The origins of markers that no attribute declares. xarray stores NaT as the least int64.
DEFAULT_FILL, NAT = "NetCDF's default fill", "NaT"
# Bytes have too few values to spare one, so readers take all of theirs for data.
DEFAULT_FILLS: dict[str, float] = {
    "i2": -(2**15) + 1,
    "i4": -(2**31) + 1,
    "i8": -(2**63) + 2,
    "u2": 2**16 - 1,
    "u4": 2**32 - 1,
    "u8": 2**64 - 2,
    "f4": 15 * 2.0**119,
    "f8": 15 * 2.0**119,
}
TIME_UNITS = re.compile(r"(day|hour|minute|(milli|micro|nano)?second)s?( since .*)?")


class MissingValueSpec(NamedTuple):
    """A value from --missing or --not-missing, and the columns that it is meant for."""

    text: str
    columns: np.ndarray | None = None  # a mask; None is all


class Marker(NamedTuple):
    value: np.generic
    origin: str
    columns: np.ndarray | None = None


def matches(values: np.ndarray, marker: Any) -> np.ndarray:
    if values.dtype.kind == "f" and HUGE < abs(float(marker)) < math.inf:
        with np.errstate(over="ignore"):
            distance = np.asarray(values - marker)
            return np.abs(distance, out=distance) <= HUGE_TOLERANCE * abs(marker)
    return values == marker


def cast_or_none(value: Any, dtype: np.dtype) -> np.generic | None:
    """`value` in `dtype`, or None if it does not fit: cast anyway, it would eat real data."""
    try:
        number = float(value)
        if dtype.kind == "f":
            fits = not math.isfinite(number) or abs(number) <= float(np.finfo(dtype).max) * 1.000001
            limit = float(np.finfo(dtype).max) if math.isfinite(number) else math.inf
            return dtype.type(np.clip(number, -limit, limit)) if fits else None
        if not number.is_integer():
            return None
        return dtype.type(int(value) if str(value).lstrip("-").isdigit() else int(number))
    except (TypeError, ValueError, OverflowError):
        return None


def default_fill(dtype: np.dtype) -> float | None:
    """What NetCDF puts in a cell that was never written."""
    return DEFAULT_FILLS.get(f"{dtype.kind}{dtype.itemsize}")


def packing_of(attrs: dict[Any, Any]) -> tuple[float, float]:
    scale, offset = attrs.get("scale_factor", 1), attrs.get("add_offset", 0)
    return float(np.ravel(scale)[0]), float(np.ravel(offset)[0])


def meant_dtype(variable: Variable) -> np.dtype:
    """The type that the stored bits stand for: `_Unsigned` may give integers the other sign."""
    stored = variable.dtype.newbyteorder("=")
    kind = {"true": "u", "false": "i"}.get(str(variable.attrs.get("_Unsigned")).lower())
    return np.dtype(f"{kind}{stored.itemsize}") if kind and stored.kind in "iu" else stored


def cast_marker(value: Any, variable: Variable) -> np.generic | None:
    """`value` in the meant type. Under `_Unsigned`, writers declare it with either sign."""
    dtype = meant_dtype(variable)
    if (held := cast_or_none(value, dtype)) is not None:
        return held
    stored = cast_or_none(value, variable.dtype.newbyteorder("="))
    return None if stored is None else stored.view(dtype)


@dataclass(frozen=True)
class NumericEncoding:
    """Floats or integers, perhaps packed."""

    name: str
    stored: np.dtype
    dtype: np.dtype  # differs where `_Unsigned` reinterprets the stored bits
    markers: tuple[Marker, ...]
    cleared: tuple[Marker, ...]  # values that the user says are data
    range: Range
    scale: float
    offset: float
    doubts_zero: bool
    range_is_settled: bool = False  # the user has confirmed it, or set it aside

    @classmethod
    def of(
        cls,
        variable: Variable,
        missing: Sequence[MissingValueSpec] = (),
        not_missing: Sequence[MissingValueSpec] = (),
    ) -> "NumericEncoding":
        attrs, stored = variable.attrs, variable.dtype.newbyteorder("=")
        is_marked = variable.fill_value or variable.default_fill is not None or variable.masks_zero
        if not (attrs or missing or not_missing or is_marked):  # as thousands of columns may be
            return cls(variable.name, stored, stored, (), (), Range(), 1.0, 0.0, doubts_zero=False)
        dtype = meant_dtype(variable)
        cleared = _given(variable, not_missing, "--not-missing")
        found = _markers(variable, missing)
        for exception in cleared:
            found = [rest for marker in found for rest in _without(marker, exception)]

        scale, offset = packing_of(attrs)
        is_confirmed, is_set_aside = (_names_range(variable, x) for x in (missing, not_missing))
        valid = Range() if is_set_aside else Range.of(attrs, stored, dtype, (scale, offset))
        if not (valid.admits(dtype) or is_confirmed):
            limits = "{:g} to {:g}".format(*declared_limits(attrs))
            raise doubted_range(variable.name, f"is {limits}, which no {dtype} value can meet")
        zero_is_settled = any(marker.value == 0 for marker in (*found, *cleared))
        return cls(
            variable.name,
            stored,
            dtype,
            tuple(found),
            tuple(cleared),
            valid,
            scale,
            offset,
            doubts_zero=variable.masks_zero and not zero_is_settled,
            range_is_settled=is_confirmed or is_set_aside,
        )

    @property
    def valid(self) -> tuple[float, float]:
        """The valid range, in stored units."""
        return self.range.low, self.range.high

    @property
    def range_is_set_aside(self) -> bool:
        return self.range_is_settled and self.valid == UNLIMITED

    @property
    def is_packed(self) -> bool:
        return (self.scale, self.offset) != (1, 0)

    @property
    def precision(self) -> np.dtype:
        """The float type that holds every value."""
        return np.result_type(self.dtype, np.float64 if self.is_packed else np.float32)

    @property
    def likeness(self) -> Hashable | None:
        """Equal for encodings that can stand in for each other.

        None for one that treats its columns differently, or may have to name its variable.
        """
        markers = (*self.markers, *self.cleared)
        if self.doubts_zero or self.range != Range() or any(x.columns is not None for x in markers):
            return None
        values = tuple((x.value.tobytes(), x.origin) for x in markers)  # NaN equals nothing
        return self.stored, self.dtype, values, self.scale, self.offset

    @property
    def blank(self) -> np.generic | None:
        """What a gap that stays is written as, so that one declaration covers them all."""
        everywhere = [marker for marker in self.markers if marker.columns is None]
        if self.dtype.kind == "f":
            undeclared = ("--missing", DEFAULT_FILL)
            declared = (marker.value for marker in everywhere if marker.origin not in undeclared)
            return next(declared, self.dtype.type(np.nan))
        info = np.iinfo(self.dtype)
        invalid = [end for end in (info.min, info.max) if not self.valid[0] <= end <= self.valid[1]]
        choices = [marker.value for marker in everywhere] + list(map(self.dtype.type, invalid))
        return choices[0].view(self.stored) if choices else None

    def describe(self, blanks: Sequence[str]) -> list[str]:
        rules = {"nan": ", ".join(blanks) or "NaN"} if self.dtype.kind == "f" or blanks else {}
        for value, origin, columns in self.markers:
            where = "" if columns is None else f", in {columns.sum():,} of the columns"
            text = f"{value:g}" if self.dtype.kind == "f" else str(value)
            rules.setdefault(f"{text}{where}", f"{text} ({origin}{where})")
        limits = zip(("below", "above"), self.valid, strict=True)
        outside = [f"{side} {end:g} (valid range)" for side, end in limits if math.isfinite(end)]
        return [*rules.values(), *outside]

    def decode(self, raw: np.ndarray, precision: np.dtype) -> tuple[np.ndarray, np.ndarray]:
        """Physical values with NaN in the gaps, and the gaps. The values may be `raw` itself."""
        raw = raw.astype(self.stored, copy=False).view(self.dtype)
        if self.doubts_zero and (raw == 0).any():
            raise InputError(
                f"{self.name} has zeros, and its fill_value is 0, which is Zarr's default but "
                "which xarray reads as a gap. Pass --missing 0 if the zeros are gaps, or "
                "--not-missing 0 if they are data."
            )
        self._check_range(raw)
        values = raw.astype(precision, copy=False)
        if self.is_packed:
            values = values * self.scale + self.offset
        if (marked := self._marked(raw)) is not None and marked.any():
            values = blend(marked, np.nan, values)
        return values, np.isnan(values)

    def rejected(self, raw: np.ndarray) -> np.ndarray:
        """The cells that only the valid range makes gaps: neither a marker nor NaN."""
        raw = raw.astype(self.stored, copy=False).view(self.dtype)
        outside = self._outside(raw)
        if outside.any():
            for cells in self._matching(raw):
                outside &= ~cells
        return outside

    def _check_range(self, raw: np.ndarray) -> None:
        if self.range_is_settled or not self.range.doubted_below:
            return
        values = raw[self.rejected(raw.view(self.stored))]
        if self.dtype.kind == "f":  # a whole number is more likely a code for a gap
            is_small = np.abs(values) < self.range.doubted_below
            values = values[is_small & (values != values.round())]
        if values.size:
            limits = "{:g} to {:g}".format(*self.valid)
            raise doubted_range(self.name, f"is {limits}, and rejects values such as {values[0]:g}")

    def _outside(self, raw: np.ndarray) -> np.ndarray:
        return np.asarray((raw < self.range.low) | (raw > self.range.high))

    def _matching(self, raw: np.ndarray) -> list[np.ndarray]:
        return [
            matches(raw, value) if columns is None else matches(raw, value) & columns
            for value, _, columns in self.markers
            if not np.isnan(value)
        ]

    def _marked(self, raw: np.ndarray) -> np.ndarray | None:
        tests = self._matching(raw) + ([] if self.valid == UNLIMITED else [self._outside(raw)])
        return reduce(np.logical_or, tests) if tests else None

    def encode(
        self, values: np.ndarray, low: np.ndarray, high: np.ndarray, whole: bool = False
    ) -> np.ndarray:
        """Store estimates: within each column's bounds, within the dtype, and on no marker."""
        if self.is_packed:
            values, *ends = ((part - self.offset) / self.scale for part in (values, low, high))
            low, high = np.minimum(*ends), np.maximum(*ends)
        whole = whole or self.dtype.kind != "f"
        if whole:
            low, high = np.ceil(low - 1e-6), np.floor(high + 1e-6)
        if self.dtype.kind != "f":
            values = values.astype(np.result_type(values, self.precision), copy=False)
        low, high = (np.clip(end, *self._limits()).astype(values.dtype) for end in (low, high))
        exact = clamp(values, low, high)
        raw = (np.rint(exact) if whole else exact).astype(self.dtype, copy=False)

        inside = [m for m in self.markers if low.min() <= m.value <= high.max()]
        if inside and np.any(self._marked(raw)):
            upward = np.where(raw == exact, raw < high, raw < exact)
            for _ in inside:  # one step may land on the next marker
                raw = np.where(self._marked(raw), _step(raw, upward, whole), raw)  # type: ignore[arg-type]
        return raw.view(self.stored)

    def _limits(self) -> tuple[float, float]:
        """The least and greatest values that can be stored and are not gaps."""
        if self.dtype.kind == "f":
            most = float(np.finfo(self.dtype).max)
            return max(-most, self.valid[0]), min(most, self.valid[1])
        info = np.iinfo(self.dtype)
        # float64 rounds the largest 64-bit integers up, out of range.
        least = np.ceil(max(info.min, self.valid[0]))
        most = np.floor(min(info.max - (info.max >> 53), self.valid[1]))
        taken = {float(marker.value) for marker in self.markers}
        for _ in taken:
            least, most = least + (least in taken), most - (most in taken)
        return float(least), float(most)


def doubted_range(name: str, reason: str) -> InputError:
    """`reason` goes on from "The valid range of NAME"."""
    option = quote(f"{name}={VALID_RANGE}")
    return InputError(
        f"The valid range of {name} {reason}. It may be in other units than the values. Pass "
        f"--not-missing {option} to set it aside, or --missing {option} if it is right."
    )


def _names_range(variable: Variable, specs: Sequence[MissingValueSpec]) -> bool:
    named = [spec for spec in specs if spec.text == VALID_RANGE]
    if any(spec.columns is not None for spec in named):
        raise InputError(
            f"A valid range holds for all columns. Name them all: {variable.name}={VALID_RANGE}."
        )
    return bool(named)


def _markers(variable: Variable, missing: Sequence[MissingValueSpec]) -> list[Marker]:
    """In the order in which they serve to mark a gap that stays."""

    def marked(origin: str, *values: Any) -> list[Marker]:
        held = (cast_marker(value, variable) for value in values if value is not None)
        return [Marker(value, origin) for value in held if value is not None]

    attrs = variable.attrs
    declared = marked("_FillValue", attrs.get("_FillValue"))
    # Read with a sign, the default fill of an unsigned type is -1 or -2: too likely to be data.
    has_default = not declared and (variable.dtype.kind, meant_dtype(variable).kind) != ("u", "i")
    is_time = variable.dtype.kind == "i" and TIME_UNITS.fullmatch(str(attrs.get("units")))
    return [
        *declared,
        *marked("fill_value", variable.fill_value or None),
        *marked("missing_value", *np.atleast_1d(attrs.get("missing_value", []))),
        *_given(variable, missing, "--missing"),
        *marked(NAT, np.iinfo(np.int64).min if is_time else None),
        *marked(DEFAULT_FILL, variable.default_fill if has_default else None),
    ]


def _given(variable: Variable, specs: Sequence[MissingValueSpec], option: str) -> list[Marker]:
    held = ((cast_marker(spec.text, variable), spec.columns) for spec in specs)
    return [Marker(value, option, columns) for value, columns in held if value is not None]


def _without(marker: Marker, exception: Marker) -> list[Marker]:
    """What is left of a marker where the user says that its value is data."""
    if not matches(np.asarray(marker.value), exception.value):
        return [marker]
    if exception.columns is None:
        return []
    columns = ~exception.columns if marker.columns is None else marker.columns & ~exception.columns
    return [marker._replace(columns=columns)]


def _step(raw: np.ndarray, upward: np.ndarray, whole: bool) -> np.ndarray:
    if whole:
        return np.where(upward, raw + 1, raw - 1)
    return np.nextafter(raw, np.where(upward, np.inf, -np.inf).astype(raw.dtype))
