"""What each of Arrow's types is to a table: a number, text, or something that is only copied."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

EXTENSION = b"ARROW:extension:name"  # of a type that no library has registered in this process


def is_number(kind: pa.DataType) -> bool:
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind))


def is_string(kind: pa.DataType) -> bool:
    return bool(types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind))


def fixed_role(field: pa.Field) -> str | None:
    """The role of a column whose type rules out filling it."""
    if EXTENSION in (field.metadata or {}):
        return "other"
    if types.is_temporal(field.type):
        return "date"
    return None if _is_plain(field.type) else "other"


def is_opaque(kind: pa.DataType) -> bool:
    """Whether Arrow has no text for it, as for lists and bytes."""
    return not (types.is_temporal(kind) or _is_plain(kind))


def _is_plain(kind: pa.DataType) -> bool:
    kind = kind.value_type if types.is_dictionary(kind) else kind
    return is_string(kind) or is_number(kind) or types.is_boolean(kind) or types.is_null(kind)


def writable(field: pa.Field, in_struct: bool = False) -> pa.Field:
    """pyarrow reads views inside a struct from Parquet, but cannot write them back."""
    kind = field.type
    if in_struct and (types.is_string_view(kind) or types.is_binary_view(kind)):
        kind = pa.large_string() if is_string(kind) else pa.large_binary()
    elif types.is_struct(kind):
        kind = pa.struct([writable(child, in_struct=True) for child in kind])
    elif types.is_list(kind) or types.is_large_list(kind):
        list_of = pa.list_ if types.is_list(kind) else pa.large_list
        kind = list_of(writable(kind.value_field, in_struct))
    return field.with_type(kind)


def as_numbers(column: pa.Array, dtype: np.dtype) -> np.ndarray:
    """With NaN for null."""
    if types.is_decimal(column.type):  # Arrow's own cast makes 0.35 into 0.35000000000000003
        column = column.cast(pa.string())
    return column.cast(pa.from_numpy_dtype(dtype), safe=False).to_numpy(zero_copy_only=False)


def as_text(column: pa.Array) -> pa.Array:
    if types.is_boolean(column.type):
        return pc.if_else(column, "True", "False")  # as a model fitted in pandas spells them
    if not is_opaque(column.type):
        return column.cast(pa.string())
    try:
        return pa.array([None if x is None else str(x) for x in column.to_pylist()], pa.string())
    except (OverflowError, ValueError):  # a date inside it that Python cannot hold
        if len(column) > 1:
            return pa.concat_arrays([as_text(column[row : row + 1]) for row in range(len(column))])
        whole = {"window": 2**30, "container_window": 2**30, "skip_new_lines": True}
        return pa.array([column.to_string(**whole)])
