"""One column of an Arrow table: its type, its values as a NumPy array, and fills put into it."""

from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from filler_dist.io.containers import pandas_columns
from filler_dist.io.containers.base import FLOAT, LEVELS, TEXT, ColumnFills, ColumnType, as_integers
from filler_dist.source import NUMBER

Column = Any  # an array, or a chunked one
OTHER = ColumnType("other", np.dtype(object))


@lru_cache(maxsize=256)
def type_of(kind: pa.DataType) -> ColumnType:
    """As `to_pandas` would give it."""
    if types.is_floating(kind):
        return ColumnType(NUMBER, np.dtype(kind.to_pandas_dtype()))
    if types.is_integer(kind) or types.is_decimal(kind):
        return FLOAT
    if types.is_dictionary(kind):
        own = type_of(kind.value_type)
        return own if own.kind in ("date", "other") else LEVELS
    if types.is_boolean(kind):
        return LEVELS
    if types.is_timestamp(kind) or types.is_date(kind):
        return ColumnType("date", np.dtype("M8[us]"), getattr(kind, "tz", None))
    if types.is_duration(kind) or types.is_time(kind):
        return ColumnType("date", np.dtype("m8[us]" if types.is_duration(kind) else object))
    return TEXT if _is_text(kind) or types.is_null(kind) else OTHER


def values_of(column: pa.ChunkedArray, dtype: np.dtype) -> np.ndarray:
    if _numpy_dtype(column.type) is not None:
        return column.to_numpy().astype(dtype, copy=False)
    if dtype.kind in "mM":  # NumPy's times are in UTC, as Arrow's are
        return np.asarray(decoded(column)).astype(dtype, copy=False)
    return pandas_columns.values_of(_objects(column), dtype)


def gaps_of(column: pa.ChunkedArray) -> np.ndarray:
    if column.null_count == len(column):
        return np.ones(len(column), bool)
    if types.is_floating(column.type):
        return np.isnan(column.to_numpy())
    return np.asarray(column.is_null()) if column.null_count else np.zeros(len(column), bool)


def put(column: pa.ChunkedArray, fills: ColumnFills) -> Column:
    """The column with the fills, in its own type unless it has no values to say what that is."""
    values, cells, are_levels = fills
    if cells is None:
        return floats(values)
    kind, chosen = column.type, values[cells]
    if types.is_dictionary(kind) and are_levels:
        return _put_levels(column.combine_chunks(), cells, chosen)
    if (held := (_as_levels if are_levels else _as_numbers)(chosen, kind)) is None:
        if not are_levels:
            return floats(values)
        if not gaps_of(column).all():
            raise pa.ArrowInvalid(f"{kind} holds no text")
        held = pa.array(chosen.tolist())
        column = pa.nulls(len(column), kind := held.type)
    if len(held) == len(column):
        return held
    return pc.replace_with_mask(_searchable(column), cells, _searchable(held)).cast(kind)


def floats(values: np.ndarray) -> pa.Array:
    """With null for NaN."""
    return pa.array(values, from_pandas=True)


def decoded(column: Column) -> Column:
    """A dictionary's values, and any other column itself."""
    if not types.is_dictionary(column.type):
        return column
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    return _searchable(column.dictionary).take(column.indices)


def placeholder(gaps: np.ndarray) -> pa.Array:
    """Stands for a column whose values tell nothing, such as lists."""
    return pc.if_else(gaps, pa.scalar(None, pa.binary()), pa.scalar(b""))


def readable(column: pa.ChunkedArray) -> Column:
    """In a type that pandas can convert, and that it takes for the same kind."""
    kind = column.type
    if type_of(kind) is OTHER:
        return placeholder(gaps_of(column))
    if types.is_dictionary(kind):
        plain = decoded(column)
        return pc.dictionary_encode(plain) if type_of(kind) is LEVELS else readable(plain)
    if types.is_time64(kind):  # Python's times have no nanoseconds
        return column.cast(pa.time64("us"), safe=False)
    return _searchable(column)


def to_pandas(table: pa.Table) -> pd.DataFrame:
    """Integers and booleans stay what they are, nulls and all."""

    def nullable(kind: pa.DataType) -> Any:
        return pd.ArrowDtype(kind) if types.is_integer(kind) or types.is_boolean(kind) else None

    return table.to_pandas(types_mapper=nullable, date_as_object=False, split_blocks=True)


@lru_cache(maxsize=256)
def _numpy_dtype(kind: pa.DataType) -> np.dtype | None:
    is_number = types.is_integer(kind) or types.is_floating(kind)
    return np.dtype(kind.to_pandas_dtype()) if is_number else None


def _is_text(kind: pa.DataType) -> bool:
    return types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind)


def _searchable(column: Column) -> Column:
    """Few of Arrow's functions take views."""
    return column.cast(pa.large_string()) if types.is_string_view(column.type) else column


def _objects(column: pa.ChunkedArray) -> np.ndarray:
    """With None for null."""
    if _is_text(column.type) or types.is_boolean(column.type):
        return column.to_numpy().astype(object, copy=False)
    plain = readable(decoded(column))
    if _numpy_dtype(plain.type) is None:
        return plain.to_numpy(zero_copy_only=False).astype(object, copy=False)
    return np.array(plain.to_pylist(), object)  # the level 3 is not 3.0


def _as_levels(fills: np.ndarray, kind: pa.DataType) -> pa.Array | None:
    if _is_text(kind):
        return pa.array([str(fill) for fill in fills], kind)
    if types.is_boolean(kind):
        return pa.array([str(fill).lower() == "true" for fill in fills], kind)
    return None


def _as_numbers(fills: np.ndarray, kind: pa.DataType) -> pa.Array | None:
    if (dtype := _numpy_dtype(kind)) is not None:
        is_float = dtype.kind == "f"
        return pa.array(fills.astype(dtype) if is_float else as_integers(fills, dtype), kind)
    if types.is_decimal(kind):
        return pa.array(pandas_columns.decimals(fills, kind.scale), kind)
    return None


def _put_levels(column: pa.DictionaryArray, cells: np.ndarray, fills: np.ndarray) -> Column:
    """The dictionary keeps its order, and gains at its end any level that it lacks."""
    kind, levels = column.type, _searchable(column.dictionary)
    wanted = pa.array([str(fill) for fill in fills]).cast(levels.type)
    if (codes := pc.index_in(wanted, levels)).null_count:
        levels = pa.concat_arrays([levels, wanted.filter(codes.is_null()).unique()])
        codes = pc.index_in(wanted, levels)
    indices = pc.replace_with_mask(column.indices, cells, codes.cast(kind.index_type))
    levels = levels.cast(kind.value_type)
    return pa.DictionaryArray.from_arrays(indices, levels, ordered=kind.ordered)
