"""Polars frames and Arrow tables, filled as pandas frames, so that columns go by their names."""

from typing import Any

import narwhals.stable.v2 as nw
import pandas as pd


def is_frame(X: Any) -> bool:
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
