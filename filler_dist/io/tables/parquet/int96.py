"""The 96-bit timestamps of Spark, Hive and Impala, which no single unit of Arrow's can hold.

Nanoseconds reach only from 1677 to 2262 and wrap around silently, as at 9999-12-31. So a column
that goes further is read in microseconds.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import types

from filler_dist.errors import InputError

FURTHEST = (2**63 - 1) // 1000  # in microseconds


def extremes(fine: pa.RecordBatch, coarse: pa.RecordBatch) -> tuple[set[str], set[str]]:
    """Of rows read in both units: the columns that need microseconds, and nanoseconds."""
    far, exact = set(), set()
    for name in fine.schema.names:
        for nanos, micros in _counts(fine[name], coarse[name]):
            if ((np.abs(micros) >= FURTHEST) & (nanos // 1000 != micros)).any():
                far.add(name)
            if (nanos != micros * 1000).any():  # both sides wrap around alike
                exact.add(name)
    return far, exact


def far_columns(found: Iterable[tuple[set[str], set[str]]]) -> list[str]:
    """From the `extremes` of all rows."""
    far, exact = set[str](), set[str]()
    for own_far, own_exact in found:
        far, exact = far | own_far, exact | own_exact
    for name in sorted(far & exact):
        raise InputError(
            f"{name} has INT96 timestamps outside the years 1677 to 2262, and also nanoseconds. "
            "No type that can be written holds both. Write the input with microseconds."
        )
    return sorted(far)


def has_any(footer: pq.FileMetaData) -> bool:
    return any(column.physical_type == "INT96" for column in footer.schema)


def may_misplace(footer: pq.FileMetaData) -> bool:
    """Before release 23, Arrow wrote a time before 1970 so that only nanoseconds read it right."""
    return has_any(footer) and footer.created_by.startswith("parquet-cpp")


def put_back(coarse: pa.RecordBatch, fine: pa.RecordBatch) -> pa.RecordBatch:
    """In microseconds, such a time comes 2**64 ns late, and so with a fraction that is cut off."""
    for number, field in enumerate(coarse.schema):
        if types.is_timestamp(field.type) and field.type != fine[number].type:
            micros, nanos = (
                x[number].cast(pa.int64()).fill_null(0).to_numpy() for x in (coarse, fine)
            )
            is_late = (nanos != micros * 1000) & (micros > FURTHEST) & (micros <= 2 * FURTHEST + 1)
            column = pc.if_else(is_late, pa.array(nanos // 1000, field.type), coarse[number])
            coarse = coarse.set_column(number, field, column)
    return coarse


def _counts(fine: pa.Array, coarse: pa.Array) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The timestamps of a column that was read in both units, however deep they are nested."""
    if fine.type == coarse.type:
        return
    if types.is_timestamp(fine.type):
        nanos, micros = (x.drop_null().cast(pa.int64()).to_numpy() for x in (fine, coarse))
        yield nanos, micros
        return
    for children in zip(_children(fine), _children(coarse), strict=True):
        yield from _counts(*children)


def _children(nested: pa.Array) -> list[pa.Array]:
    return nested.flatten() if types.is_struct(nested.type) else [nested.values]
