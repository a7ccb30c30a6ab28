"""What each of Arrow's types is to a table, and how a column of that type takes its fills."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from filler_dist.io.tables.table import Changes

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
    if column.type != (kind := pa.from_numpy_dtype(dtype)):
        column = column.cast(kind, safe=False)
    if not column.null_count or dtype.kind != "f":
        return column.to_numpy(zero_copy_only=False)
    return _filled_in(column, dtype, np.nan)


def _filled_in(column: pa.Array, dtype: np.dtype, null: float) -> np.ndarray:
    """With NaN, or with -1: which stay so whatever bits lie under a null.

    Arrow's own conversion branches on each cell, which is slow where nulls are scattered.
    """
    (validity, data), rows = column.buffers(), slice(column.offset, column.offset + len(column))
    is_null = np.unpackbits(~np.frombuffer(validity, np.uint8), count=rows.stop, bitorder="little")
    bits = is_null[rows].astype(f"u{dtype.itemsize}")
    bits *= np.array(null, dtype).view(bits.dtype)
    bits |= np.frombuffer(data, bits.dtype, rows.stop)[rows]
    return bits.view(dtype)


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


def as_objects(column: pa.Array, null: str) -> np.ndarray:
    """Its text in Python's strings, each of which is made once."""
    if not types.is_dictionary(column.type):
        column = as_text(column).dictionary_encode()
    levels = as_text(column.dictionary).fill_null(null).to_numpy(zero_copy_only=False)
    codes = column.indices.cast(pa.int32())
    codes = _filled_in(codes, np.dtype(np.int32), -1) if codes.null_count else codes.to_numpy()
    return np.append(levels, np.array(null, object)).take(codes)


def merged(batch: pa.RecordBatch, changes: Changes) -> pa.RecordBatch:
    """Only the gaps are replaced, in the column's own type. Other columns are not touched."""
    fields, columns = list(batch.schema), batch.columns
    for place, name in enumerate(batch.schema.names):
        if name in changes.scaled:
            columns[place] = pa.array(changes.scaled[name], from_pandas=True)
            fields[place] = pa.field(name, columns[place].type)
        elif name in changes.fills and changes.fills[name][1].any():
            columns[place] = _with_fills(columns[place], *changes.fills[name])
    for name, values in changes.added.items():
        columns.append(pa.array(values, from_pandas=True))
        fields.append(pa.field(name, columns[-1].type))
    batch = pa.RecordBatch.from_arrays(columns, schema=pa.schema(fields, batch.schema.metadata))
    return batch if changes.kept is None else _only(batch, changes.kept)


def _with_fills(column: pa.Array, values: np.ndarray, cells: np.ndarray) -> pa.Array:
    if values.dtype.kind == "O" or column.type != pa.from_numpy_dtype(values.dtype):
        rows = np.flatnonzero(cells)
        return _put(column, rows, pa.array(values.take(rows), from_pandas=True))
    # The values hold the observed cells too, bit for bit. A gap that stays keeps its form.
    bits = pa.py_buffer(np.packbits(cells, bitorder="little"))
    is_filled = pa.Array.from_buffers(pa.bool_(), len(column), [None, bits])
    is_present = pc.or_(column.is_valid(), is_filled)
    validity = is_present.buffers()[1] if is_present.false_count else None
    data = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(column.type, len(column), [validity, data])


def _put(column: pa.Array, rows: np.ndarray, fills: pa.Array) -> pa.Array:
    kind = column.type
    if types.is_string_view(kind):  # few of Arrow's functions take one
        return _put(column.cast(pa.large_string()), rows, fills).cast(kind)
    if types.is_dictionary(kind):
        fills = fills.cast(kind.value_type)
        new = pc.unique(fills.filter(pc.invert(pc.is_in(fills, column.dictionary))))
        levels = pa.concat_arrays([column.dictionary, new])
        codes = _put(column.indices, rows, pc.index_in(fills, levels))
        return pa.DictionaryArray.from_arrays(codes, levels, ordered=kind.ordered)
    if types.is_integer(kind):
        fills = pc.round(fills)
    places = np.arange(len(column), dtype=np.int32)
    places[rows] = np.arange(len(column), len(column) + len(fills))
    return pa.concat_arrays([column, fills.cast(kind, safe=False)]).take(places)


def _only(batch: pa.RecordBatch, kept: np.ndarray) -> pa.RecordBatch:
    if kept.all():
        return batch
    try:
        return batch.filter(pa.array(kept))
    except pa.ArrowNotImplementedError:  # views can be cut and joined, but not filtered
        runs = np.flatnonzero(np.diff(kept, prepend=False, append=False)).reshape(-1, 2)
        columns = [pa.concat_arrays([x[:0], *(x[a:b] for a, b in runs)]) for x in batch.columns]
        return pa.RecordBatch.from_arrays(columns, schema=batch.schema)
