"""NetCDF files as a source. Workers read them in place, with no staged copy."""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import netCDF4
import numpy as np
import xarray as xr

from filler_dist.blocks.plan import Index
from filler_dist.encoding.conventions import assign_roles, resolve
from filler_dist.encoding.numeric import (
    VALID_RANGE,
    MissingValueSpec,
    NumericEncoding,
    default_fill,
)
from filler_dist.encoding.ranges import RANGE_ATTRIBUTES, declared_limits
from filler_dist.errors import InputError, listing
from filler_dist.io.netcdf.classic import check_length
from filler_dist.io.netcdf.handles import UnreadableType, open_groups
from filler_dist.io.netcdf.user_types import Carried, carried_dtype, types_of
from filler_dist.io.zarr.reader import template
from filler_dist.outputs.values import STORAGE_ATTRIBUTES
from filler_dist.source import Source, UserType, Variable

UNDECODED: dict[str, Any] = {"decode_cf": False, "cache": False, "create_default_indexes": False}
CALENDAR_ALIASES = {"gregorian": "standard", "365_day": "noleap", "366_day": "all_leap"}
GREGORIAN = {"standard", "proleptic_gregorian"}  # which agree from the reform of 1582 on
PACKING = STORAGE_ATTRIBUTES - {"actual_range", "standard_name"}


class Origin(NamedTuple):
    unlimited: frozenset[str]
    types: tuple[UserType, ...]


class File(NamedTuple):
    path: Path
    groups: dict[str, dict[str, Any]]
    variables: dict[str, xr.Variable]  # lazy, and as stored
    unlimited: frozenset[str]
    types: tuple[UserType, ...]


@dataclass(frozen=True)
class Joined:
    """One variable of several files, end to end along an axis."""

    pieces: Sequence[xr.Variable]
    axis: int
    # Where the files pack it differently, each is unpacked in its own way.
    encodings: Sequence[NumericEncoding] | None = None

    def __getitem__(self, index: Index | slice) -> np.ndarray:
        index = index if isinstance(index, tuple) else (index,)
        lengths = [piece.shape[self.axis] for piece in self.pieces]
        start, stop, _ = index[self.axis].indices(sum(lengths))
        parts = []
        for number, (piece, length) in enumerate(zip(self.pieces, lengths, strict=True)):
            if start < length and stop > 0:
                own = (*index[: self.axis], slice(max(start, 0), stop), *index[self.axis + 1 :])
                values = piece[own].to_numpy()
                if self.encodings:
                    values, _ = self.encodings[number].decode(values, np.dtype(np.float64))
                parts.append(values)
            start, stop = start - length, stop - length
        return np.concatenate(parts, axis=self.axis)


def open_files(paths: list[Path]) -> Source:
    files = [_open(path) for path in paths]
    if not (found := list(_join(files))):
        raise InputError(f"{paths[0]} holds no variables. Check that it was written in full.")
    groups = {name: attrs for file in reversed(files) for name, attrs in file.groups.items()}
    units = {
        name: x.encoding.get("chunksizes")
        for file in reversed(files)
        for name, x in file.variables.items()
    }
    types = {user_type.name: user_type for file in files for user_type in file.types}
    return Source(
        assign_roles((variable for variable, _ in found), groups),
        {variable.name: _carried(variable, array) for variable, array in found},
        groups,
        templates={
            variable.name: template(variable, units[variable.name]) for variable, _ in found
        },
        origin=Origin(files[0].unlimited, tuple(types.values())),
        sentinels=(paths[0],),
    )


def _open(path: Path) -> File:
    try:
        check_length(path)
        stores = open_groups(path)
        datasets = {name: xr.open_dataset(store, **UNDECODED) for name, store in stores.items()}
    except (OSError, ValueError, TypeError, LookupError) as error:
        raise _unreadable(path, error) from error

    types = {x._nc_type: ours for store in stores.values() for x, ours in types_of(store.ds)}
    variables = {}
    for group, dataset in datasets.items():
        for name, array in dataset.variables.items():
            number = getattr(stores[group].ds[name].datatype, "_nc_type", None)
            array.encoding["user_type"] = types.get(number)
            variables[posixpath.join(group, str(name))] = array
    unlimited = (dim for ds in datasets.values() for dim in ds.encoding.get("unlimited_dims", ()))
    attrs = {name: dataset.attrs for name, dataset in datasets.items()}
    return File(path, attrs, variables, frozenset(unlimited), tuple(types.values()))


def _unreadable(path: Path, error: Exception) -> InputError:
    if isinstance(error, UnreadableType) or "unsupported datatype" in str(error):
        what = str(error.args[0]).partition(" has unsupported")[0]
        return InputError(
            f"The netCDF4 library cannot read the type of {what} in {path}, so the output would "
            "lack it. Make a copy without it, as `ncks -x -v NAME` or `ncatted` does."
        )
    return InputError(
        f"{path} is truncated, or is not NetCDF ({error}). Copy or download it again."
    )


def _describe(name: str, array: xr.Variable) -> Variable:
    dtype = np.dtypes.StringDType() if array.dtype.kind in "OU" else array.dtype.newbyteorder("=")
    if user_type := array.encoding.get("user_type"):
        dtype = carried_dtype(user_type)
    dims, attrs = tuple(map(str, array.dims)), dict(array.attrs)
    return Variable(
        name, dims, array.shape, dtype, attrs, default_fill=default_fill(dtype), user_type=user_type
    )


def _carried(variable: Variable, array: Any) -> Any:
    if variable.user_type and not variable.is_enum:
        return Carried(array, variable.user_type, len(variable.dims))
    return array


def _join(files: list[File]) -> Iterator[tuple[Variable, Any]]:
    """Files hold periods of time, or different variables, or both."""
    time = _time_name(files) if len(files) > 1 else None
    periods: dict[bytes, list[File]] = {}
    if time:
        files = [_in_units_of(files[0], file, time) for file in files]
        files.sort(key=lambda file: file.variables[time].to_numpy()[:1].tolist())
    for file in files:
        key = file.variables[time].to_numpy().astype(float).tobytes() if time else b""
        periods.setdefault(key, []).append(file)
    if time and (np.diff(np.frombuffer(b"".join(periods))) <= 0).any():
        raise InputError(f"The files overlap in {time}. Choose files that follow one another.")

    for name in dict.fromkeys(name for file in files for name in file.variables):
        holders = [file for file in files if name in file.variables]
        first, dim = holders[0].variables[name], posixpath.basename(time or "")
        if dim not in first.dims:
            _check_same(name, holders)
            yield _describe(name, first), first
            continue
        pieces = []
        for period in periods.values():
            if not (own := [file for file in period if name in file.variables]):
                raise InputError(f"No file has {name} for the times of {period[0].path.name}.")
            _check_same(name, own)
            pieces.append(own[0].variables[name])
        yield _concatenate(name, pieces, first.dims.index(dim))


def _time_name(files: list[File]) -> str | None:
    for name, array in files[0].variables.items():
        is_axis = array.dims == (posixpath.basename(name),)
        runs_on = name == "time" or name in files[0].unlimited or _describe(name, array).is_time
        if is_axis and runs_on:
            if lacking := [file.path.name for file in files if name not in file.variables]:
                raise InputError(f"{listing(lacking)} cannot join the others: {name} is missing.")
            return name
    return None


def _in_units_of(first: File, file: File, time: str) -> File:
    """Files often count time from a start of their own."""
    ours, theirs = file.variables[time].attrs, first.variables[time].attrs
    calendar, wanted = _calendar(ours), _calendar(theirs)
    if calendar != wanted and not (
        {calendar, wanted} == GREGORIAN
        and all(_is_reformed(x.variables[time]) for x in (first, file))
    ):
        raise InputError(
            f"{file.path.name} and {first.path.name} have different calendars: {calendar} and "
            f"{wanted}. Fill them one at a time."
        )
    if ours.get("units") == theirs.get("units"):
        return file
    variables = dict(file.variables)
    named = (str(ours.get(attribute, "")) for attribute in ("bounds", "climatology"))
    bounds = (resolve(name, posixpath.dirname(time), variables) for name in named)
    for name in {time, *filter(None, bounds)}:
        array = variables[name]
        try:
            dates = netCDF4.num2date(array.to_numpy(), ours["units"], calendar)
            numbers = np.asarray(netCDF4.date2num(dates, theirs["units"], calendar), np.float64)
        except (ValueError, KeyError) as error:
            raise InputError(f"{file.path.name} has other units of {time}: {error}") from error
        units = {"units": theirs["units"]} if "units" in array.attrs else {}
        variables[name] = xr.Variable(array.dims, numbers, array.attrs | units)
    return file._replace(variables=variables)


def _calendar(attrs: dict[str, Any]) -> str:
    name = str(attrs.get("calendar", "standard")).strip().lower()
    return CALENDAR_ALIASES.get(name, name)


def _is_reformed(time: xr.Variable) -> bool:
    """Whether the times, and the start that they count from, all follow the Gregorian reform."""
    try:
        earliest: Any = netCDF4.num2date(time.to_numpy().min(initial=0), time.attrs["units"])
    except (ValueError, KeyError):
        return False
    return (earliest.year, earliest.month, earliest.day) >= (1582, 10, 15)


def _check_same(name: str, holders: list[File]) -> None:
    def values(file: File) -> xr.Variable:
        array = file.variables[name]
        return xr.Variable(array.dims, _carried(_describe(name, array), array)[...])

    first = holders[0]
    for other in holders[1:]:
        if not values(first).equals(values(other)):
            raise InputError(
                f"{name} differs between {first.path.name} and {other.path.name}, so they are not "
                "parts of one data set along time. Fill them one at a time."
            )


def _concatenate(name: str, pieces: list[xr.Variable], axis: int) -> tuple[Variable, Joined]:
    described = [_describe(name, piece) for piece in pieces]
    first, shape = described[0], list(pieces[0].shape)
    if len({(v.dims, v.shape[:axis], v.shape[axis + 1 :]) for v in described}) > 1:
        raise InputError(f"{name} has other dimensions in some files. Fill them one at a time.")
    if len({variable.user_type for variable in described}) > 1:
        raise InputError(f"{name} has another type in some files. Fill them one at a time.")
    if len(units := {str(variable.attrs.get("units")) for variable in described}) > 1:
        raise InputError(f"The files give {name} in different units: {listing(sorted(units))}.")
    shape[axis] = sum(piece.shape[axis] for piece in pieces)
    whole = replace(first, shape=tuple(shape))
    packings = {str([v.dtype, *(v.attrs.get(key) for key in PACKING)]) for v in described}
    if len(packings) == 1 or not first.is_numeric:
        return whole, Joined(pieces, axis)
    return _unpacked(whole, described, pieces, axis)


def _unpacked(
    whole: Variable, described: list[Variable], pieces: list[xr.Variable], axis: int
) -> tuple[Variable, Joined]:
    """A valid range stays with the whole if it means the same there. Else each file applies it."""
    is_shared = len({declared_limits(v.attrs) for v in described}) == 1 and not any(
        v.attrs.keys() & {"scale_factor", "add_offset", "_Unsigned"} for v in described
    )
    spent = PACKING - set(RANGE_ATTRIBUTES) if is_shared else PACKING
    attrs = {key: value for key, value in whole.attrs.items() if key not in spent}
    specs = {"not_missing" if is_shared else "missing": [MissingValueSpec(VALID_RANGE)]}
    dtype = np.dtype(np.float64)
    unpacked = replace(whole, dtype=dtype, attrs=attrs, default_fill=None, user_type=None)
    return unpacked, Joined(pieces, axis, [NumericEncoding.of(v, **specs) for v in described])
