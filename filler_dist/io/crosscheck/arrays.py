"""Zarr stores and NetCDF files, opened and compared as xarray decodes them."""

import base64
import itertools
import posixpath
import warnings
import zipfile
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
import zarr
from zarr.core.sync import sync
from zarr.storage import LocalStore, StorePath, ZipStore

from filler_dist.blocks.plan import ChunkGrid, Index, Shape, grow
from filler_dist.io.crosscheck import Discrepancies, Terms, numbers_in, off_the_line
from filler_dist.io.selecting import Selected
from filler_dist.storage.paths import AnyPath
from filler_dist.storage.zarr_store import PathStore

# Values are decoded a block at a time, once the job's options have been applied to the attributes.
AS_STORED: dict[str, Any] = dict.fromkeys(
    ("mask_and_scale", "decode_times", "decode_timedelta", "decode_coords", "concat_characters"),
    False,
) | {"create_default_indexes": False, "cache": False}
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


@dataclass(frozen=True)
class ArrayPiece:
    """A variable of one file or store. It holds no values, so it can travel to a worker."""

    array: Any
    dims: tuple[str, ...]
    attrs: dict[str, Any]
    chunks: Shape
    fill_value: Any  # Zarr's
    corner: Shape  # where it begins, among the pieces of several files
    lead: tuple[int, ...] = ()  # which draw of the array it is

    @property
    def shape(self) -> Shape:
        return tuple(self.array.shape[len(self.lead) :])

    def read(self, index: Index) -> np.ndarray:
        return np.asarray(self.array[*self.lead, *index])

    def in_draw(self, draw: int | None, ndim: int) -> "ArrayPiece":
        """One that has only the input's `ndim` dimensions serves every draw."""
        if draw is None or len(self.shape) <= ndim:
            return self
        dims, chunks, corner = self.dims[1:], self.chunks[1:], self.corner[1:]
        return replace(self, dims=dims, chunks=chunks, corner=corner, lead=(draw,))


ArrayPieces = dict[str, ArrayPiece]  # by their paths


def open_netcdf(path: Path) -> ArrayPieces:
    from filler_dist.io.netcdf.handles import open_groups  # netCDF4 comes with an extra

    with warnings.catch_warnings(action="ignore"):
        return _pieces({n: xr.open_dataset(x, **AS_STORED) for n, x in open_groups(path).items()})


def open_zarr(path: AnyPath | StorePath, can_list: bool) -> ArrayPieces:
    """xarray refuses a bare array, and one without dimension names. zarr opens those."""
    store, consolidated = _store(path), False if can_list else None
    with warnings.catch_warnings(action="ignore"):
        root = zarr.open(store, mode="r", use_consolidated=consolidated)
        if isinstance(root, zarr.Array):
            return {"data": _unlabelled(root)}
        members = dict(root.members(max_depth=None))
        groups = ["", *(name for name, x in members.items() if isinstance(x, zarr.Group))]
        try:
            options = AS_STORED | {"engine": "zarr", "consolidated": consolidated}
            return _pieces({name: xr.open_dataset(store / name, **options) for name in groups})  # type: ignore[arg-type]
        except (KeyError, ValueError, TypeError):
            return {n: _unlabelled(x) for n, x in members.items() if isinstance(x, zarr.Array)}


def joined(files: list[ArrayPieces]) -> dict[str, list[ArrayPiece]]:
    """Each variable's pieces. Files lie end to end along any coordinate that differs among them."""
    offsets: list[dict[str, int]] = [{} for _ in files]
    for name, lead in files[0].items() if len(files) > 1 else ():
        if lead.dims == (posixpath.basename(name),) and all(name in file for file in files):
            for own, offset in zip(offsets, _offsets([f[name] for f in files]), strict=True):
                own[lead.dims[0]] = offset
    found: dict[str, dict[Shape, ArrayPiece]] = {}
    for file, own in zip(files, offsets, strict=True):
        for name, piece in file.items():
            corner = tuple(own.get(dim, 0) for dim in piece.dims) or piece.corner
            found.setdefault(name, {}).setdefault(corner, replace(piece, corner=corner))
    return {name: list(pieces.values()) for name, pieces in found.items()}


def within(name: str, pieces: list[ArrayPiece], spans: tuple[range, ...]) -> list[ArrayPiece]:
    """What a variable's pieces have of the cells that --sel names."""
    found = []
    for piece in pieces:
        axes = list(zip(spans, piece.corner, piece.shape, strict=True))
        own = tuple(range(max(x.start - at, 0), min(x.stop - at, n)) for x, at, n in axes)
        if all(own):
            corner = tuple(max(at - x.start, 0) for x, at, _ in axes)
            found.append(replace(piece, array=Selected(name, piece.array, own), corner=corner))
    return found


def whole_shape(pieces: list[ArrayPiece]) -> Shape:
    ends = (np.add(piece.corner, piece.shape).tolist() for piece in pieces)
    return tuple(map(max, zip(*ends, strict=True)))


def in_units_of(other: ArrayPiece, piece: ArrayPiece, values: np.ndarray) -> np.ndarray:
    """A piece's times, counted from another's start. Any other values come back as they are."""
    own, wanted = (str(x.attrs.get("units")) for x in (piece, other))
    if own == wanted or " since " not in own or " since " not in wanted:
        return values
    import cftime  # it comes with netCDF4, and only NetCDF files are joined

    calendar = piece.attrs.get("calendar", "standard")
    dates = cftime.num2date(values, own, calendar)
    return np.asarray(cftime.date2num(dates, wanted, calendar), np.float64)


def _offsets(coordinates: list[ArrayPiece]) -> list[int]:
    starts = [
        tuple(in_units_of(coordinates[0], x, x.read((slice(1),))).tolist()) for x in coordinates
    ]
    lengths = dict(sorted(zip(starts, (x.shape[0] for x in coordinates), strict=True)))
    offsets = dict(zip(lengths, itertools.accumulate(lengths.values(), initial=0), strict=False))
    return [offsets[start] for start in starts]


def _store(path: AnyPath | StorePath) -> StorePath:
    if isinstance(path, StorePath):
        return path
    if not isinstance(path, Path):
        return StorePath(PathStore(path))  # it only fetches bytes
    if path.is_dir():
        return StorePath(LocalStore(path, read_only=True))
    if not zipfile.is_zipfile(path):
        raise ValueError(f"it has no reader of its own for {path.name}")
    with zipfile.ZipFile(path) as archive:
        top = posixpath.commonpath([posixpath.dirname(name) for name in archive.namelist()])
    return StorePath(sync(ZipStore.open(path, mode="r")), top)


def _pieces(groups: dict[str, xr.Dataset]) -> ArrayPieces:
    found = {}
    for group, dataset in groups.items():
        inherited = {  # bounds have the units of their coordinate
            str(x.attrs["bounds"]): {k: x.attrs[k] for k in ("units", "calendar") if k in x.attrs}
            for x in dataset.variables.values()
            if "bounds" in x.attrs
        }
        for name, variable in dataset.variables.items():
            attrs = inherited.get(str(name), {}) | variable.attrs
            found[posixpath.join(group.strip("/"), str(name))] = _labelled(variable, attrs)
    return found


def _labelled(variable: xr.Variable, attrs: dict[str, Any]) -> ArrayPiece:
    encoding, dims = variable.encoding, tuple(map(str, variable.dims))
    chunks = encoding.get("chunks") or encoding.get("chunksizes") or (1,) * len(dims)
    fill_value = encoding.get("fill_value")
    return ArrayPiece(variable, dims, attrs, tuple(chunks), fill_value, (0,) * len(dims))


def _unlabelled(array: zarr.Array) -> ArrayPiece:
    attrs: dict[str, Any] = dict(array.attrs)
    marker = attrs.get("_FillValue")
    if isinstance(marker, str) and marker.endswith("=") and array.dtype.kind == "f":
        attrs["_FillValue"] = np.frombuffer(base64.b64decode(marker), "<f8")[0]
    if "_ARRAY_DIMENSIONS" in attrs and array.fill_value is not None:
        attrs["_FillValue"] = array.fill_value  # as xarray has it in format 2
    return ArrayPiece(array, (), attrs, array.chunks, array.fill_value, (0,) * array.ndim)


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
    blanked = terms.blanked(there) if terms.blanked else np.broadcast_to(False, before.shape)

    def slab(inner: Index) -> Discrepancies:
        cells: Any = (*inner, ...)  # a scalar stays an array
        changed = _changed(ours, before[cells], theirs, after[cells], terms, blanked[cells])
        corner = (outer.start + part.start for outer, part in zip(there, inner, strict=True))
        return Discrepancies.on_cells(name, np.asarray(changed), corner, theirs.lead)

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
    ours: ArrayPiece,
    before: np.ndarray,
    theirs: ArrayPiece,
    after: np.ndarray,
    terms: Terms,
    blanked: np.ndarray,
) -> np.ndarray:
    if before.dtype.kind not in "iuf" or after.dtype.kind not in "iuf":
        return _others_changed(ours, before, after, terms)
    old, new = decode(ours, before, terms), decode(theirs, after, terms)
    observed = ~(old.masked | blanked | _may_be_gaps(ours, before, old, terms))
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
