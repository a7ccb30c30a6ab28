"""Writing some timestamps as INT96, and others not. pyarrow does it for all or none.

Spark reads nanoseconds only as INT96, and a time without a zone only as INT64. So the latter are
written as integers, and get their type back in the footer.
"""

import io
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import types

from filler_dist.io.tables.parquet import int96, joining, thrift
from filler_dist.io.tables.parquet.files import ParquetFile

SCHEMA, PHYSICAL_TYPE, INT96 = 2, 1, 3  # as parquet.thrift numbers them

Units = tuple[pa.DataType, pa.DataType]  # a column's types, with INT96 read in two units


def int96_columns(file: ParquetFile, but: Collection[str]) -> dict[str, Units]:
    if not int96.has_any(file.footer):
        return {}
    fields = zip(file.schema("ns"), file.schema("us"), strict=True)
    return {a.name: (a.type, b.type) for a, b in fields if a.type != b.type and a.name not in but}


@contextmanager
def writing(
    to: IO[bytes], schema: pa.Schema, kept: Mapping[str, Units], options: dict[str, Any]
) -> Iterator[Callable[[pa.RecordBatch], None]]:
    """Gives the function that writes a row group. The columns that are `kept` stay INT96."""
    stand_in = schema
    if kept:
        fields = [f.with_type(_stand_in(f.type, *kept.get(f.name, [f.type] * 2))) for f in schema]
        stand_in = pa.schema(fields, schema.metadata)
    if stand_in == schema:
        with _writer(to, schema, options, bool(kept)) as writer:
            yield lambda batch: writer.write_batch(batch, len(batch))
        return

    with _writer(draft := io.BytesIO(), stand_in, options, True) as writer:
        yield lambda batch: writer.write_batch(batch.cast(stand_in), len(batch))
    with _writer(empty := io.BytesIO(), schema, options, False):
        pass
    (footer, size), (typed, _) = joining.footer_of(draft), joining.footer_of(empty)
    nodes = zip(footer[SCHEMA].content[1], typed[SCHEMA].content[1], strict=True)
    chosen = [own if _is_int96(own) else other for own, other in nodes]
    footer[SCHEMA] = thrift.Value(thrift.LIST, (thrift.STRUCT, chosen))
    if joining.METADATA in typed:  # it may hold Arrow's schema
        footer[joining.METADATA] = typed[joining.METADATA]
    to.write(draft.getbuffer()[: len(joining.MAGIC) + size])
    joining.finish(footer, to)


@contextmanager
def _writer(
    to: IO[bytes], schema: pa.Schema, options: dict[str, Any], as_int96: bool
) -> Iterator[pq.ParquetWriter]:
    with pq.ParquetWriter(
        to, schema, use_deprecated_int96_timestamps=as_int96, **options
    ) as writer:
        yield writer
        if not options["store_schema"] and schema.metadata:
            writer.add_key_value_metadata(schema.metadata)


def _stand_in(kind: pa.DataType, fine: pa.DataType, coarse: pa.DataType) -> pa.DataType:
    """With integers for the timestamps that were not INT96, and so read alike in both units."""
    if types.is_timestamp(kind):
        return pa.int64() if fine == coarse else kind
    if kind.num_fields != fine.num_fields:  # another file has added to it
        fine = coarse = kind
    children = [
        kind.field(n).with_type(_stand_in(*(x.field(n).type for x in (kind, fine, coarse))))
        for n in range(kind.num_fields)
    ]
    if types.is_struct(kind):
        return pa.struct(children)
    if types.is_map(kind):
        return pa.map_(*children[0].type, keys_sorted=kind.keys_sorted)
    if types.is_list(kind) or types.is_large_list(kind):
        return (pa.list_ if types.is_list(kind) else pa.large_list)(*children)
    return kind


def _is_int96(node: thrift.Struct) -> bool:
    return PHYSICAL_TYPE in node and node[PHYSICAL_TYPE].content == INT96
