"""Comparing a region of two arrays, as xarray decodes them."""

import warnings
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from filler_dist.blocks.chunks import ChunkGrid, Index, grow
from filler_dist.io.crosscheck.arrays import ArrayPiece, in_units_of
from filler_dist.io.crosscheck.terms import Discrepancies, Terms, numbers_in, off_the_line

SLAB_CELLS = 2**19  # decoding takes several times the memory of what was read
MARKERS, PACKING = ("_FillValue", "missing_value"), ("scale_factor", "add_offset")
DEFAULT_FILLS = {
    "i1": -(2**7) + 1,
    "i2": -(2**15) + 1,
    "i4": -(2**31) + 1,
    "i8": -(2**63) + 2,
    "u1": 2**8 - 1,
    "u2": 2**16 - 1,
    "u4": 2**32 - 1,
    "u8": 2**64 - 2,
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
}


class DecodedCells(NamedTuple):
    stored: np.ndarray  # with the sign that _Unsigned gives it
    values: np.ndarray  # unpacked
    masked: np.ndarray


def compare(
    name: str, ours: ArrayPiece, theirs: ArrayPiece, index: Index, terms: Terms
) -> Discrepancies:
    """`index` is a region of `ours`, which is the input's piece."""
    spans = zip(index, ours.corner, strict=True)
    there = tuple(slice(span.start + start, span.stop + start) for span, start in spans)
    before, after = ours.read(index), theirs.read(there)

    def slab(inner: Index) -> Discrepancies:
        cells: Any = (*inner, ...)  # a scalar stays an array
        changed = _changed(ours, before[cells], theirs, after[cells], terms)
        corner = (outer.start + part.start for outer, part in zip(there, inner, strict=True))
        return Discrepancies.on_cells(name, np.asarray(changed), corner)

    slabs = ChunkGrid(before.shape, grow(before.shape, (1,) * before.ndim, SLAB_CELLS))
    return reduce(Discrepancies.merge, map(slab, slabs), Discrepancies())


def decode(piece: ArrayPiece, raw: np.ndarray, terms: Terms) -> DecodedCells:
    def by_xarray(values: np.ndarray, attrs: dict[str, Any]) -> np.ndarray:
        with warnings.catch_warnings(action="ignore"):
            dataset = xr.Dataset({"values": ("cell", values.ravel(), attrs)})
            return xr.decode_cf(dataset)["values"].to_numpy().reshape(values.shape)

    attrs, cleared = piece.attrs, numbers_in(terms.not_missing)
    raw = raw.astype(raw.dtype.newbyteorder("="), copy=False)
    markers = [x for x in _declared(piece) if not any(_is_marker(x, y) for y in cleared)]
    sign = {"_Unsigned": str(attrs["_Unsigned"]).lower()} if "_Unsigned" in attrs else {}
    # In float64 on both sides: Zarr's attributes do not keep NetCDF's float32.
    packing = {key: np.float64(np.ravel(attrs[key])[0]) for key in PACKING if key in attrs}
    stored = by_xarray(raw, sign) if sign else raw
    masked = np.isnan(by_xarray(raw, {"missing_value": markers}) if markers else raw)
    return DecodedCells(stored, by_xarray(stored, packing) if packing else stored, masked)


def _changed(
    ours: ArrayPiece, before: np.ndarray, theirs: ArrayPiece, after: np.ndarray, terms: Terms
) -> np.ndarray:
    if before.dtype.kind not in "iuf" or after.dtype.kind not in "iuf":
        return _others_changed(ours, before, after, terms)
    old, new = decode(ours, before, terms), decode(theirs, after, terms)
    observed = ~(old.masked | _may_be_gaps(ours, before, old, terms))
    if terms.scaled_along is not None:
        return off_the_line(old.values, new.values, observed, terms.scaled_along)
    if (times := in_units_of(theirs, ours, old.values)) is not old.values:
        return observed & ~np.isclose(times, new.values, rtol=1e-12, atol=1e-9)
    return observed & (new.masked | (old.values != new.values))


def _may_be_gaps(
    piece: ArrayPiece, raw: np.ndarray, found: DecodedCells, terms: Terms
) -> np.ndarray:
    """The gaps that xarray does not mask."""
    markers = [*_declared(piece), *numbers_in(terms.missing)]
    markers += filter(None, [piece.fill_value, DEFAULT_FILLS.get(raw.dtype.str[1:])])
    cleared = numbers_in(terms.not_missing)
    views = {id(view): view for view in (raw, found.stored)}.values()
    tests = (_is_marker(view, x) for x in markers if x not in cleared for view in views)
    return reduce(np.logical_or, tests, _is_invalid(piece, raw, found))


def _declared(piece: ArrayPiece) -> list[Any]:
    values = (x for key in MARKERS for x in np.ravel(piece.attrs.get(key, [])))
    return [y for x in values for y in (numbers_in([x]) if isinstance(x, str) else [x]) if y == y]


def _is_marker(values: Any, marker: Any) -> np.ndarray:
    """A huge marker differs a little from one writer to the next."""
    values, marker = np.asarray(values), np.asarray(marker).item()
    with np.errstate(over="ignore", invalid="ignore"):
        if values.dtype.kind == "f" and 1e19 < abs(marker) < np.inf:
            return np.isclose(values.astype(np.float64), marker, rtol=1.001e-3)
        return np.asarray(values == marker)


def _is_invalid(piece: ArrayPiece, raw: np.ndarray, found: DecodedCells) -> np.ndarray:
    """Outside the valid range, whose limits are unpacked if they are floats beside integers."""
    attrs = piece.attrs
    ends = attrs.get("valid_range", (attrs.get("valid_min"), attrs.get("valid_max")))
    if np.shape(ends) != (2,):
        ends = None, None
    is_unpacked = raw.dtype.kind != "f" and any(isinstance(x, float | np.floating) for x in ends)
    values = found.values if is_unpacked else found.stored
    limits = [-np.inf, np.inf]
    for side, end in enumerate(ends):
        for limit in numbers_in([] if end is None else [end]):
            wraps = limit < 0 and not is_unpacked and values.dtype.kind == "u" != raw.dtype.kind
            limits[side] = limit + wraps * 2 ** (8 * raw.itemsize)
    with np.errstate(over="ignore"):
        return np.asarray((values < min(limits)) | (values > max(limits)))


def _others_changed(
    piece: ArrayPiece, before: np.ndarray, after: np.ndarray, terms: Terms
) -> np.ndarray:
    """Text, booleans, dates and the like. NetCDF has its own types for the first two."""
    if before.dtype.kind in "OSTU":
        old, new = (np.vectorize(_text, [object])(x) for x in (before, after))
        markers = {"", *terms.missing, *(_text(piece.attrs.get(key)) for key in MARKERS)}
        gaps = np.vectorize(lambda text: text.strip() in markers, [bool])(old)
        return np.asarray(~gaps & (old != new))
    return np.asarray((before == before) & (before != after))  # NaT is not itself


def _text(cell: Any) -> str:
    if isinstance(cell, np.ndarray):  # of a ragged variable
        return str(cell.tolist())
    if cell is None or cell != cell:
        return ""
    return cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)
