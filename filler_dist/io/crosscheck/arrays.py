"""Zarr stores and NetCDF files, as xarray opens them."""

import base64
import itertools
import posixpath
import warnings
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import zarr
from zarr.core.sync import sync
from zarr.storage import LocalStore, StorePath, ZipStore

from filler_dist.blocks.chunks import Index, Shape
from filler_dist.storage.paths import AnyPath
from filler_dist.storage.zarr_store import PathStore

# Values are decoded a block at a time, once the job's options have been applied to the attributes.
AS_STORED: dict[str, Any] = dict.fromkeys(
    ("mask_and_scale", "decode_times", "decode_timedelta", "decode_coords", "concat_characters"),
    False,
) | {"create_default_indexes": False, "cache": False}


@dataclass(frozen=True)
class ArrayPiece:
    """A variable of one file or store. It holds no values, so it can travel to a worker."""

    array: Any
    dims: tuple[str, ...]
    attrs: dict[str, Any]
    chunks: Shape
    fill_value: Any  # Zarr's
    corner: Shape  # where it begins, among the pieces of several files

    @property
    def shape(self) -> Shape:
        return tuple(self.array.shape)

    def read(self, index: Index) -> np.ndarray:
        return np.asarray(self.array[index])


ArrayPieces = dict[str, ArrayPiece]  # by their paths


def open_netcdf(path: Path) -> ArrayPieces:
    from filler_dist.io.netcdf.handles import open_groups  # netCDF4 comes with an extra

    with warnings.catch_warnings(action="ignore"):
        return _pieces({n: xr.open_dataset(x, **AS_STORED) for n, x in open_groups(path).items()})


def open_zarr(path: AnyPath, can_list: bool) -> ArrayPieces:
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


def _store(path: AnyPath) -> StorePath:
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
