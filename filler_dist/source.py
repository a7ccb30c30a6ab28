"""What every input becomes: named arrays with named dimensions, and what each is for."""

import math
import posixpath
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from filler_dist.errors import InputError, listing

Region = dict[str, slice]  # a dimension that is left out is taken whole
Values = dict[str, np.ndarray]  # a region of some variables, as stored
Arrays = dict[str, Any]  # whole variables: Zarr, NetCDF, NumPy or Dask arrays

MOST_KEPT = 2**16  # values of a coordinate that stays in memory
MOST_CELLS = 10**13  # in a variable; metadata can declare any number at no cost
UNNAMED = "data"  # a bare array's variable
NUMBER, CATEGORY, CODE = "number", "category", "code"  # a code is a number that names a level
FILLED_ROLES = NUMBER, CATEGORY, CODE  # any other is a reason not to fill
FLAGS = "flags"  # the role of flags and masks, which are no measurements
INDEX = "index"  # the role of what labels a table's rows
TIME_ZONE = "time_zone"  # the attribute of datetime64 values, which are then in UTC


class UserType(NamedTuple):
    """A type that a NetCDF-4 file defines."""

    kind: str  # enum, ragged or compound
    name: str  # its path
    dtype: np.dtype  # of a level, of a ragged cell's items, or of a record
    members: tuple[tuple[str, int], ...] = ()  # an enum's

    @property
    def fits_zarr(self) -> bool:
        """Zarr has no ragged cells, and no records that hold arrays or other records."""
        fields = (self.dtype[name] for name in self.dtype.names or ())
        return self.kind != "ragged" and all(field.kind != "V" for field in fields)


@dataclass(frozen=True)
class Variable:
    """An array's description, without its values."""

    name: str  # its path, in a nested group
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype
    attrs: dict[str, Any] = field(default_factory=dict)
    role: str = NUMBER
    fill_value: Any = None  # Zarr's
    masks_zero: bool = False  # xarray would read this array's zeros as gaps
    categories: tuple[Any, ...] | None = None  # the levels of text or booleans
    blanks: tuple[str, ...] = ()  # how its table spells a gap
    gaps_where: str = ""  # the condition of --missing-where, where that applies to it
    default_fill: Any = None  # NetCDF's: what a cell holds that was never written
    user_type: UserType | None = None
    is_integer: bool = False  # in its table's file, though nulls make it floats here
    time_form: str | None = None  # how a table's column could spell a time; None is not yet known
    names_folders: bool = False  # a partition key that the output keeps, so it cannot change

    @property
    def group(self) -> str:
        return posixpath.dirname(self.name)

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.dims, self.shape, strict=True))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_numeric(self) -> bool:
        return self.dtype.kind in "iuf"

    @property
    def is_time(self) -> bool:
        return self.dtype.kind in "mM" or " since " in str(self.attrs.get("units", ""))

    @property
    def is_enum(self) -> bool:
        return self.user_type is not None and self.user_type.kind == "enum"

    @property
    def declares_levels(self) -> bool:
        """Whether its numbers are the codes of an enum, or of CF's flags."""
        return self.is_enum or "flag_values" in self.attrs

    def index(self, region: Region) -> tuple[slice, ...]:
        """Where a region is in this variable. A dimension of length 1 serves every region."""
        whole = slice(None)
        axes = zip(self.dims, self.shape, strict=True)
        return tuple(region.get(dim, whole) if length > 1 else whole for dim, length in axes)


@dataclass(frozen=True)
class Source:
    """Variables, and the Zarr, NumPy or Dask arrays that hold them."""

    variables: dict[str, Variable]
    arrays: Arrays
    groups: dict[str, dict[str, Any]] = field(default_factory=lambda: {"": {}})  # attributes
    is_table: bool = False
    # Zarr arrays whose format, chunks and codecs an output takes, where `arrays` are not Zarr.
    templates: dict[str, Any] = field(default_factory=dict)
    masks: dict[str, Any] = field(default_factory=dict)  # conditions on other files, by their text
    # Of each variable that --sel has cut: where it lies in the whole.
    selection: dict[str, tuple[range, ...]] = field(default_factory=dict)
    origin: Any = None  # what an export to the input's own format needs
    sentinels: tuple[Any, ...] = ()  # files or objects that a worker must see to read it
    index: tuple[str, ...] = ()  # the levels of a frame's index: variables, but not columns
    _coordinates: Values = field(default_factory=dict, init=False, compare=False, repr=False)

    @property
    def table_columns(self) -> tuple[str, ...]:
        return tuple(x for x in self.variables if x not in self.index) if self.is_table else ()

    def values(self, name: str) -> np.ndarray:
        """All of a coordinate. Many variables share one, so a store is asked for it only once."""
        if (found := self._coordinates.get(name)) is None:
            found = np.asarray(self.arrays[name][:])
            if found.size <= MOST_KEPT:
                self._coordinates[name] = found
        return found

    def template(self, name: str) -> Any:
        return self.templates.get(name, self.arrays[name])

    def key(self, name: str) -> str:
        """A variable's path in a store. A column's name may be anything, such as `../m/s`."""
        if not self.is_table:
            return name
        key = re.sub(r"[/\\%\x00-\x1f]|^\.|^_(?=_)|^z(?=arr\.json$)", _escape, name) or "%"
        return key if len(key.encode()) <= 200 else f"{key[:40]}-{zlib.crc32(key.encode()):08x}"

    def find(self, name: str) -> list[Variable]:
        """The variable with this path or, in nested groups, all that have this name."""
        if name in self.variables:
            return [self.variables[name]]
        if self.is_table:
            return []
        tail = f"/{name.lstrip('/')}"
        return [v for path, v in self.variables.items() if f"/{path}".endswith(tail)]

    def coordinate(self, variable: Variable, dim: str) -> Variable | None:
        """The coordinate of one of a variable's dimensions, in its group or one above."""
        for group in enclosing(variable.group):
            found = self.variables.get(posixpath.join(group, dim))
            if found and found.sizes == {dim: variable.sizes[dim]}:
                return found
        return None

    def unknown(self, name: str, option: str) -> InputError:
        fault = f"there is no such {'column' if self.is_table else 'variable'}"
        choices = listing(self.variables, most=40)
        return InputError(f"{option} names {name!r}, but {fault}. Choose from: {choices}.")


def enclosing(group: str) -> Iterator[str]:
    """A group, and then each that it lies in."""
    yield group
    while group.strip("/"):
        yield (group := posixpath.dirname(group))


def _escape(match: re.Match[str]) -> str:
    return f"%{ord(match[0]):02X}"
