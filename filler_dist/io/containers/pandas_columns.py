"""One column of a pandas frame: its type, its values as a NumPy array, and fills put into it.

A column is the array behind a Series, which would take longer to make than a row takes to fill.
"""

from decimal import Decimal
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from filler_dist.encoding.roles import kind_of
from filler_dist.io.containers.base import LEVELS, TEXT, ColumnFills, ColumnType, as_integers
from filler_dist.source import NUMBER

Column = Any  # a NumPy array, or an extension array


def type_of(column: Column) -> ColumnType:
    if isinstance(column, np.ndarray) and column.dtype.kind in "iuf":
        return _number_type(column.dtype)
    if column.dtype.kind == "b":
        return LEVELS
    if isinstance(column.dtype, pd.StringDtype):
        return TEXT
    return type_as(column, kind_of(dense(column)))


def type_as(column: Column, kind: str) -> ColumnType:
    """Nullable and sparse numbers are worked on as float64. Only the fills are taken from there."""
    dtype = column.dtype if isinstance(column.dtype, pd.SparseDtype) else dense(column).dtype
    if kind == NUMBER:
        is_plain = isinstance(dtype, np.dtype) and dtype.kind in "iuf"
        return _number_type(dtype if is_plain else np.dtype(float))
    if isinstance(dtype, pd.PeriodDtype):
        return ColumnType(kind, np.dtype("M8[us]"))
    if dtype.kind in "mM":
        # Not its own unit, which the partitions of a Dask frame need not share.
        return ColumnType(kind, np.dtype(f"{dtype.kind}8[us]"), _zone(dtype))
    return ColumnType(kind, np.dtype(object))


def values_of(column: Column, dtype: np.dtype) -> np.ndarray:
    if isinstance(column := dense(column), np.ndarray):
        if dtype.kind == "f" and column.dtype.kind == "O":
            column = np.where(pd.isna(column), np.nan, column)
        return column.astype(dtype, copy=False)
    if dtype.kind in "mM":
        return _times(pd.Series(column)).to_numpy().astype(dtype, copy=False)
    if isinstance(column.dtype, pd.StringDtype) and dtype.kind == "O":
        return column.to_numpy(object)
    if isinstance(column, pd.Categorical) and len(column) < len(column.categories):
        cells, is_seen = np.full(len(column), np.nan, object), column.codes >= 0
        cells[is_seen] = column.categories[column.codes[is_seen]].astype(object)  # not all levels
        return values_of(cells, dtype)
    if dtype.kind != "f":
        return np.asarray(column.astype(dtype))
    if column.dtype.kind in "iuf":
        return column.to_numpy(dtype, na_value=np.nan)
    return values_of(np.asarray(column.astype(object)), dtype)


def put(column: Column, fills: ColumnFills) -> Column:
    """A copy with the fills, in the column's own dtype where that can hold them."""
    values, cells, are_levels = fills
    if cells is None:
        return values
    if isinstance(column, np.ndarray) and column.dtype == values.dtype:
        return np.where(cells, values, column)
    filled = _put_dense(plain := dense(column), cells, values, are_levels)
    if plain is column or filled.dtype != plain.dtype:
        return filled
    if isinstance(column.dtype, pd.ArrowDtype):
        return _arrow_cast(filled, column.dtype.pyarrow_dtype)
    # Sparse integers with gaps are dense as floats.
    return pd.array(np.rint(filled) if column.dtype.kind in "iu" else filled, column.dtype)


def dense(column: Column) -> Column:
    """Sparse columns, and Arrow's views and dictionaries, can be neither searched nor set."""
    if isinstance(column, np.ndarray):
        return column
    if isinstance(column.dtype, pd.SparseDtype):
        return np.asarray(column)
    if isinstance(column.dtype, pd.ArrowDtype):
        import pyarrow as pa  # optional, but such a column shows that it is there

        if pa.types.is_dictionary(kind := column.dtype.pyarrow_dtype):
            return _arrow_cast(column, kind.value_type)
        if pa.types.is_string_view(kind):
            return _arrow_cast(column, pa.large_string())
    return column


def decimals(fills: np.ndarray, scale: int | None) -> np.ndarray:
    """Python's decimals do no arithmetic with floats, and Arrow's have a fixed scale."""
    form = "" if scale is None else f".{max(scale, 0)}f"
    return np.array([Decimal(format(fill, form)) for fill in fills.tolist()], dtype=object)


@lru_cache
def _number_type(dtype: np.dtype) -> ColumnType:
    return ColumnType(NUMBER, dtype)


def _put_dense(column: Column, cells: np.ndarray, values: np.ndarray, are_levels: bool) -> Column:
    fills = values[cells]
    if isinstance(column, pd.Categorical):
        return _put_levels(column, cells, fills)
    if (held := (_as_levels if are_levels else _as_numbers)(fills, column)) is not None:
        items, fills = column.copy(), held
    elif are_levels:  # the column has no values, and its type was a guess
        items = np.array(column, object)
    else:
        return values
    if len(fills):
        items[cells] = fills
    return items


def _as_levels(fills: np.ndarray, column: Column) -> np.ndarray | None:
    if column.dtype.kind == "b":
        return np.array([str(fill).lower() == "true" for fill in fills], dtype=bool)
    if pd.api.types.is_object_dtype(column.dtype):
        return fills
    if pd.api.types.is_string_dtype(column.dtype):
        return np.array([str(fill) for fill in fills], dtype=object)
    return None


def _as_numbers(fills: np.ndarray, column: Column) -> np.ndarray | None:
    dtype = column.dtype
    if dtype.kind in "iu":
        return as_integers(fills, getattr(dtype, "numpy_dtype", dtype))
    if dtype.kind == "O" and pd.api.types.infer_dtype(column) == "decimal":
        return decimals(fills, getattr(getattr(dtype, "pyarrow_dtype", None), "scale", None))
    return fills if dtype.kind == "f" or pd.api.types.is_object_dtype(dtype) else None


def _put_levels(column: pd.Categorical, cells: np.ndarray, fills: np.ndarray) -> pd.Categorical:
    """A level is also matched by its text, since a saved model holds no Python objects."""
    numbers, distinct = pd.factorize(fills)
    levels, dtype = column.categories, column.dtype
    is_text = isinstance(levels.dtype, pd.StringDtype)  # which a look-up of objects would convert
    found = levels.get_indexer(pd.Index(distinct, dtype=levels.dtype if is_text else object))
    if (found < 0).any():
        own = {str(level): code for code, level in enumerate(levels)}
        new = [fill for fill in distinct[found < 0] if str(fill) not in own]
        own |= {str(fill): code for code, fill in enumerate(new, len(levels))}
        found[found < 0] = [own[str(fill)] for fill in distinct[found < 0]]
        dtype = column[:0].add_categories(new).dtype
    codes = column.codes.astype(int)
    codes[cells] = found[numbers]
    return pd.Categorical.from_codes(codes, dtype=dtype, validate=False)


def _arrow_cast(column: Column, kind: Any) -> Column:
    import pyarrow as pa

    return pd.arrays.ArrowExtensionArray(pa.array(column).cast(kind))


def _zone(dtype: Any) -> Any:
    return getattr(getattr(dtype, "pyarrow_dtype", dtype), "tz", None)


def _times(column: pd.Series) -> pd.Series:
    """In a type of NumPy's, and in UTC. A period is its start."""
    if isinstance(column.dtype, pd.ArrowDtype):
        import pyarrow as pa

        column = pa.array(column.array).to_pandas(date_as_object=False)
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.start_time
    return column.dt.tz_convert(None) if _zone(column.dtype) else column
