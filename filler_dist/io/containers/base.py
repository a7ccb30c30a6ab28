"""What the frames of all libraries share: a schema, columns as arrays, and fills put back."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from filler_dist.encoding.categorical import NULL_ATTRS
from filler_dist.encoding.roles import Profile, table_variables
from filler_dist.errors import InputError, listing
from filler_dist.source import INDEX, NUMBER, TIME_ZONE, Arrays, Source, Values, Variable


class ColumnType(NamedTuple):
    kind: str  # as in `Profile`
    dtype: np.dtype  # that its values are worked on in
    zone: Any = None
    time_form: str | None = None  # as in `Variable`


FLOAT = ColumnType(NUMBER, np.dtype(float))
INTEGER = ColumnType(NUMBER, np.dtype(np.int64))
LEVELS = ColumnType("levels", np.dtype(object))
TEXT = ColumnType("text", np.dtype(object))


class FrameSchema(NamedTuple):
    """A frame without its values. It can be hashed, so what follows from it can be cached."""

    names: tuple[str, ...]  # of the columns, and then of any levels of an index
    types: tuple[ColumnType, ...]
    width: int  # without those levels
    rows: int

    def source(self, arrays: Arrays, profiles: Mapping[str, Profile] | None = None) -> Source:
        """In a frame only a null is a gap, and empty text is a value."""
        types = dict(zip(self.names, self.types, strict=True))
        profiles = profiles or {name: Profile(x.kind, self.rows, 0) for name, x in types.items()}
        attrs = {name: NULL_ATTRS for name, x in types.items() if x.dtype.kind == "O"}
        attrs |= {name: {TIME_ZONE: x.zone} for name, x in types.items() if x.zone}
        variables = table_variables(profiles, {name: x.dtype for name, x in types.items()}, attrs)
        for name, known in types.items():
            if known.time_form is not None:
                variables[name] = replace(variables[name], time_form=known.time_form)
        index = self.names[self.width :]
        variables |= {name: replace(variables[name], role=INDEX) for name in index}
        return Source(variables, arrays, is_table=True, index=index)

    def with_time_form(self, name: str, form: str) -> Self:
        types, place = list(self.types), self.names.index(name)
        types[place] = types[place]._replace(time_form=form)
        return self._replace(types=tuple(types))


class ColumnFills(NamedTuple):
    """For one column."""

    values: np.ndarray
    cells: np.ndarray | None  # which of the values are fills. None replaces the whole column.
    are_levels: bool = False

    @property
    def changes(self) -> bool:
        return self.cells is None or bool(np.count_nonzero(self.cells))


class Frame(ABC):
    """A table of the caller's. A column is converted only when its values are asked for."""

    def __init__(self, native: Any, names: list[str]) -> None:
        self.native, self.names = native, names
        self.places = {name: place for place, name in enumerate(names)}
        if len(self.places) < len(names):
            repeated = listing(name for name, times in Counter(names).items() if times > 1)
            raise InputError(f"Several columns are named {repeated}. Give each its own name.")
        if not names:
            raise InputError("The table has no columns.")

    def __len__(self) -> int:
        return len(self.native)

    @abstractmethod
    def types(self) -> list[ColumnType]: ...

    @abstractmethod
    def values(self, name: str, dtype: np.dtype) -> np.ndarray: ...

    @abstractmethod
    def gaps(self, name: str) -> np.ndarray:
        """Where a column is null or NaN."""

    @abstractmethod
    def filled(self, fills: Mapping[str, ColumnFills], added: Values) -> Any:
        """A copy with the fills in it, and further columns at its end."""

    @abstractmethod
    def like(self, columns: Values) -> Any:
        """A frame of the same library and rows, with these values for some of its columns."""

    @abstractmethod
    def select(self, names: Iterable[str]) -> Any: ...

    def index_types(self) -> dict[str, ColumnType]:
        return {}

    def arrays(self, variables: Iterable[Variable]) -> Arrays:
        return ColumnArrays(self, variables)

    def schema(self, is_text: Mapping[str, bool], has_markers: bool = True) -> FrameSchema:
        """As a model reads it, which knows whether each of its columns `is_text`.

        Single rows get their types from their values, so types that are read alike are made one.
        An empty frame is described as having a row.
        """
        types = self.types()
        for place, (name, own) in enumerate(zip(self.names, types, strict=True)):
            if (wants_text := is_text.get(name)) is None:
                continue
            # A column with no values says nothing of its kind, so the model decides.
            if (own.kind == NUMBER) == wants_text and self.gaps(name).all():
                types[place] = TEXT if wants_text else FLOAT
            elif own.kind != NUMBER:
                types[place] = TEXT
            elif own == INTEGER and not has_markers:  # it has no gaps, so it is only read
                types[place] = FLOAT
        # An index cannot take the model's fills.
        index = {name: own for name, own in self.index_types().items() if name not in is_text}
        names, rows = (*self.names, *index), max(1, len(self))
        return FrameSchema(names, (*types, *index.values()), len(self.names), rows)


class ColumnArrays(dict[str, np.ndarray]):
    """A frame's columns and the levels of its index, each converted when it is asked for."""

    def __init__(self, frame: Frame, variables: Iterable[Variable]) -> None:
        self.frame = frame
        self.dtypes = {variable.name: variable.dtype for variable in variables}

    def __missing__(self, name: str) -> np.ndarray:
        return self.frame.values(name, self.dtypes[name])


def as_integers(fills: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The nearest that the type holds: the model may have been fitted to a wider one."""
    if fills.dtype == dtype:
        return fills
    info = np.iinfo(dtype)
    # float64 rounds the largest 64-bit integers up, out of range.
    return np.rint(fills).clip(info.min, info.max - (info.max >> 53)).astype(dtype)
