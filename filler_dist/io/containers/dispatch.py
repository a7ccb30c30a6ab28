"""Telling the kinds of data in memory apart.

Polars frames and Arrow tables are filled as pandas frames, so that columns go by their names.
"""

from typing import Any

import dask.array as da
import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import xarray as xr
from sklearn.utils.validation import check_array

from filler_dist.errors import InputError
from filler_dist.source import UNNAMED


def validated(X: Any) -> Any:
    """Labelled and lazy data as it is, and anything else as scikit-learn would have it."""
    if is_arrow(X):
        return to_pandas(X)
    if is_series(X):
        return X.to_frame(UNNAMED if X.name is None else X.name)
    if is_frame(X) or isinstance(X, xr.Dataset | xr.DataArray | da.Array):
        return X
    if {"columns", "schema"} & {*dir(X)}:  # as an array, it would lose their names
        raise InputError(
            f"A {type(X).__name__} cannot be filled. Pass a pandas, Polars or Dask DataFrame, or "
            "an Arrow table."
        )
    if hasattr(X, "set_auto_mask"):  # a variable of netCDF4, which masks its gaps when read
        X = X[...]
    elif isinstance(X, list | tuple) and any(map(np.ma.isMA, X)):
        X = np.ma.stack(X)
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(np.result_type(X.dtype, np.float32)), np.nan)
    return check_array(X, allow_nd=True, ensure_all_finite=False, estimator="Imputer")


def is_frame(X: Any) -> bool:
    return isinstance(X, pd.DataFrame) or (hasattr(X, "map_partitions") and X.ndim == 2)


def is_series(X: Any) -> bool:
    return isinstance(X, pd.Series) or (hasattr(X, "map_partitions") and X.ndim == 1)


def is_arrow(X: Any) -> bool:
    return nw.dependencies.is_polars_dataframe(X) or nw.dependencies.is_pyarrow_table(X)


def to_pandas(X: Any) -> pd.DataFrame:
    """Integers and booleans stay what they are, nulls and all."""
    import pyarrow as pa

    def nullable(kind: pa.DataType) -> Any:
        keeps = pa.types.is_integer(kind) or pa.types.is_boolean(kind)
        return pd.ArrowDtype(kind) if keeps else None

    table = nw.from_native(X, eager_only=True).to_arrow()
    return table.to_pandas(types_mapper=nullable, ignore_metadata=True)


def like(X: Any, result: pd.DataFrame, before: pd.DataFrame) -> Any:
    """`result` in the type of `X`. Columns that are as they were `before` are those of `X`."""
    import pyarrow as pa

    given = nw.from_native(X, eager_only=True)
    table, fields, columns = given.to_arrow(), [], []
    for name, column in result.items():
        keeps_type = name in before and column.dtype == before[name].dtype
        is_same = keeps_type and column.equals(before[name])
        columns.append(table[name] if is_same else pa.array(column, from_pandas=True))
        fields.append(table.field(name) if keeps_type else pa.field(name, columns[-1].type))
    filled = pa.table(columns, schema=pa.schema(fields, table.schema.metadata))
    return nw.from_arrow(filled, backend=given.implementation).to_native()
