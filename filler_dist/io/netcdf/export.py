"""Writing a finished store as one NetCDF-4 file, a region at a time."""

import json
import os
import posixpath
import re
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from uuid import uuid4

import netCDF4
import numpy as np

from filler_dist.blocks.plan import ChunkGrid, grow
from filler_dist.encoding.numeric import cast_marker
from filler_dist.errors import InputError, JobError, StorageError
from filler_dist.io.attributes import as_json
from filler_dist.io.netcdf import user_types
from filler_dist.io.zarr.writer import enum_attrs
from filler_dist.methods.base import Progress
from filler_dist.source import Source, Variable

REGION_CELLS = 2**22
NOT_IN_STRINGS = re.compile("[\0\ud800-\udfff]")
LIBRARY_ERRORS = (AttributeError, RuntimeError, TypeError, ValueError, OverflowError)


def check_for_export(source: Source, added: list[Variable]) -> None:
    """Rehearse the file's header in memory, so that the library says now what it cannot hold."""
    with netCDF4.Dataset(uuid4().hex, "w", diskless=True, persist=False) as root:
        header = _Header(root, source, source.groups)
        for name, variable in source.variables.items():
            dtype, key = variable.dtype, source.key(name)
            if not variable.user_type and (dtype.kind not in "biufOSTU" or dtype == np.float16):
                raise InputError(f"NetCDF cannot hold {name}, of type {dtype}. Write Zarr.")
            header.add(replace(variable, name=key))
        for variable in added:
            header.add(Variable(source.key(variable.name), (), (), variable.dtype))
    for variable in source.variables.values():
        if _datatype(variable.dtype) is str and not variable.user_type:
            _check_text(variable, source)


def _check_text(variable: Variable, source: Source) -> None:
    """NetCDF's strings are UTF-8, and end at a NUL."""
    for index in _regions(variable, source.template(variable.name)):
        for cell in set(np.asarray(source.arrays[variable.name][index]).ravel().tolist()):
            text = cell.decode(errors="surrogateescape") if isinstance(cell, bytes) else str(cell)
            if NOT_IN_STRINGS.search(text):
                raise InputError(
                    f"NetCDF cannot hold the text {cell!r:.60} of {variable.name}. Write Zarr."
                )


def _regions(variable: Variable, like: Any) -> ChunkGrid:
    return ChunkGrid(variable.shape, grow(variable.shape, like.chunks, REGION_CELLS))


def write_netcdf(filled: Source, source: Source, path: Path, progress: Progress) -> None:
    total, done = sum(variable.size for variable in filled.variables.values()), 0
    with _naming_the_cause(path), netCDF4.Dataset(path, "w") as root:
        header = _Header(root, source, filled.groups)
        # Outer groups first, so that inner ones can share their dimensions; then as they came.
        rank = {name: number for number, name in enumerate(header.originals)}
        for name in sorted(filled.variables, key=lambda n: (n.count("/"), rank.get(n, len(rank)))):
            variable, array = header.restored(filled.variables[name]), filled.arrays[name]
            target = header.add(variable, array.chunks)
            for index in _regions(variable, array):
                values = np.asarray(array[index])
                if variable.user_type:
                    user_types.write(target, index, values, variable.user_type)
                else:
                    target[index] = values.astype(object if target.dtype is str else target.dtype)
                progress(done := done + values.size, total)


class _Header:
    """A file's groups, types, dimensions and variables, as they are defined."""

    def __init__(
        self, root: netCDF4.Dataset, source: Source, groups: Mapping[str, dict[str, Any]]
    ) -> None:
        self.root, self.unlimited = root, getattr(source.origin, "unlimited", ())
        self.originals = {source.key(name): v for name, v in source.variables.items()}
        for name in filter(None, groups):
            with _holding("the group", name):
                root.createGroup(name)
        types = getattr(source.origin, "types", ())
        self.types = {user_type.name: user_types.define(root, user_type) for user_type in types}
        for name, attrs in groups.items():
            _annotate(self._group(name), name or "the data set", _typed(attrs, source.groups[name]))

    def restored(self, variable: Variable) -> Variable:
        """With the types that the input had, and a store has not."""
        if (original := self.originals.get(variable.name)) is None:
            return variable
        added = enum_attrs(original)
        attrs = _typed({k: v for k, v in variable.attrs.items() if k not in added}, original.attrs)
        if not variable.is_numeric and "_FillValue" in original.attrs:
            attrs["_FillValue"] = original.attrs["_FillValue"]
        user_type = original.user_type if variable.dtype == original.dtype else None
        return replace(variable, attrs=attrs, user_type=user_type)

    def add(self, variable: Variable, chunks: tuple[int, ...] = ()) -> netCDF4.Variable:
        group, dtype = self._group(variable.group), variable.dtype
        for dim, length in variable.sizes.items():
            self._add_dimension(group, dim, length)
        datatype = self.types[variable.user_type.name] if variable.user_type else _datatype(dtype)
        is_compressed = chunks and variable.size and _datatype(dtype) is not str
        with _holding("the variable", variable.name):
            target = group.createVariable(
                posixpath.basename(variable.name),
                datatype,
                variable.dims,
                compression="zlib" if is_compressed else None,
                complevel=1,
                chunksizes=np.minimum(chunks, variable.shape).tolist() if is_compressed else None,
                fill_value=_fill_value(variable),
            )
        target.set_auto_maskandscale(False)
        target.set_auto_chartostring(False)
        attrs = {name: value for name, value in variable.attrs.items() if name != "_FillValue"}
        note = {"dtype": "bool"} if dtype.kind == "b" else {}  # as xarray stores booleans
        _annotate(target, variable.name, attrs | note)
        return target

    def _group(self, name: str) -> Any:
        return self.root[name] if name else self.root

    def _add_dimension(self, group: Any, dim: str, length: int) -> None:
        owner = group
        while owner is not None and dim not in owner.dimensions:
            owner = owner.parent
        if owner is None or len(owner.dimensions[dim]) not in (0, length):
            with _holding("the dimension", dim):
                group.createDimension(dim, None if dim in self.unlimited else length)


def _datatype(dtype: np.dtype) -> Any:
    if dtype.kind in "OTU" or (dtype.kind == "S" and dtype.itemsize > 1):
        return str
    return np.int8 if dtype.kind == "b" else dtype.newbyteorder("=")


def _fill_value(variable: Variable) -> Any:
    marker = variable.attrs.get("_FillValue")
    if not variable.is_numeric:
        is_text = variable.dtype.kind in "OSTU" and not variable.user_type
        return marker if is_text and isinstance(marker, str | bytes) else None
    # A fill_value of 0 marks gaps only where xarray reads it so. An axis has none.
    marks_zero = variable.masks_zero and posixpath.basename(variable.name) not in variable.dims
    if marker is None and (variable.fill_value or marks_zero):
        marker = variable.fill_value
    held = cast_marker(marker, variable)
    return None if held is None else held.view(variable.dtype.newbyteorder("="))


def _annotate(node: Any, owner: str, attrs: dict[str, Any]) -> None:
    for name, value in attrs.items():
        with _holding(f"an attribute of {owner},", name):
            node.setncattr(name, value if _is_native(value) else json.dumps(value))


def _is_native(value: Any) -> bool:
    """An attribute is text or numbers, one or several. Any other is written as its JSON."""
    if isinstance(value, np.ndarray | np.generic | bytes):
        return True
    items = value if isinstance(value, list) else [value]
    if all(isinstance(item, str) for item in items):
        return not any(map(NOT_IN_STRINGS.search, items))
    are_numbers = all(type(item) in (int, float) for item in items)
    return are_numbers and np.array(items).dtype.kind != "O"


def _typed(attrs: dict[str, Any], originals: dict[str, Any]) -> dict[str, Any]:
    """JSON has lost the attributes' types, so an unchanged one is taken from the input."""
    before, after = as_json(originals), as_json(attrs)
    unchanged = {name for name in before.keys() & after.keys() if before[name] == after[name]}
    return {name: originals[name] if name in unchanged else attrs[name] for name in attrs}


@contextmanager
def _holding(what: str, name: str) -> Iterator[None]:
    try:
        if "\0" in name or not unicodedata.is_normalized("NFC", name):
            raise ValueError("it would change the name")
        yield
    except LIBRARY_ERRORS as error:
        raise InputError(
            f"NetCDF cannot hold {what} {name!r} ({error}). Rename or remove it, or write Zarr."
        ) from error


@contextmanager
def _naming_the_cause(path: Path) -> Iterator[None]:
    """HDF5 hides why a write failed. Writing on at the end of the file makes the system say."""
    try:
        yield
    except JobError:
        raise
    except (InputError, RuntimeError, OSError) as error:
        with path.open("ab") as file:
            file.write(bytes(REGION_CELLS * 8))
            os.fsync(file.fileno())
        raise StorageError(f"Cannot write {path}: {error}.") from error
