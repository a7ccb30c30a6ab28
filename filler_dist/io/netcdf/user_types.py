"""NetCDF-4's enum, ragged and compound types, on their way through a Zarr store."""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import netCDF4
import numpy as np
from numpy.lib.recfunctions import repack_fields

from filler_dist.source import UserType

TEXT = np.dtypes.StringDType()


def types_of(group: netCDF4.Dataset) -> Iterator[tuple[Any, UserType]]:
    """The types that a group defines, as the library has them and as we do."""

    def path(name: str) -> str:
        return posixpath.join(group.path, name).lstrip("/")

    for name, enum in group.enumtypes.items():
        members = tuple((member, int(level)) for member, level in enum.enum_dict.items())
        yield enum, UserType("enum", path(name), enum.dtype, members)
    for name, ragged in group.vltypes.items():
        yield ragged, UserType("ragged", path(name), ragged.dtype)
    for name, compound in group.cmptypes.items():
        yield compound, UserType("compound", path(name), compound.dtype)


def define(root: netCDF4.Dataset, user_type: UserType) -> Any:
    kind, path, dtype, members = user_type
    folder, name = posixpath.split(path)
    group = root[folder] if folder else root
    if kind == "enum":
        return group.createEnumType(dtype, name, dict(members))
    return (group.createVLType if kind == "ragged" else group.createCompoundType)(dtype, name)


def carried_dtype(user_type: UserType) -> np.dtype:
    """What holds the type's cells in a store. Where Zarr has nothing like it, text does."""
    return repack_fields(user_type.dtype) if user_type.fits_zarr else TEXT


@dataclass(frozen=True)
class Carried:
    """A ragged or compound variable, read as its carried dtype. Text spells the bytes in hex."""

    array: Any
    user_type: UserType
    ndim: int

    def __getitem__(self, index: Any) -> np.ndarray:
        values = np.asarray(self.array[index])
        if self.user_type.kind == "compound":  # the padding between fields is arbitrary
            values = values.astype(repack_fields(self.user_type.dtype, recurse=True))
        if self.user_type.fits_zarr:
            return values
        if not self.ndim:
            return np.array(values.tobytes().hex(), TEXT)
        return np.array([cell.tobytes().hex() for cell in values.flat], TEXT).reshape(values.shape)


def write(target: netCDF4.Variable, index: Any, values: np.ndarray, user_type: UserType) -> None:
    """Put carried values back."""
    if user_type.kind == "enum":
        # The library refuses a value that is no member, such as the fill of an unwritten cell.
        # This list is its own copy: the file's type stays as it is.
        target.datatype.enum_dict |= {level: level for level in np.unique(values).tolist()}
    elif not user_type.fits_zarr:
        values = _from_hex(values, user_type)
    target[index] = values.astype(user_type.dtype) if user_type.kind == "compound" else values


def _from_hex(texts: np.ndarray, user_type: UserType) -> np.ndarray:
    if user_type.kind == "compound":
        packed = repack_fields(user_type.dtype, recurse=True)
        return np.frombuffer(bytes.fromhex("".join(texts.flat)), packed).reshape(texts.shape)
    cells = np.empty(texts.shape, object)
    for place, text in np.ndenumerate(texts):
        cells[place] = np.frombuffer(bytes.fromhex(text), user_type.dtype)
    return cells if cells.ndim else cells[()]
