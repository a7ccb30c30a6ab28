"""Writing Parquet as the input was written, so that every reader takes the one like the other."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import types

from filler_dist.io.tables.arrow import is_opaque, is_string, merged, writable
from filler_dist.io.tables.parquet import joining, schemas
from filler_dist.io.tables.parquet.int96_writer import Units, int96_columns, writing
from filler_dist.io.tables.parquet.table import ParquetTable
from filler_dist.io.tables.table import Changes, Fragment, TableBatch, TableWriter

# pyarrow's names for reading differ from those for writing. It knows none for Hadoop's LZ4.
CODECS = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4", "UNKNOWN": "LZ4"}
DEFAULT_CODEC = "SNAPPY"
# Readers trust these over the file's own schema, so they would hide a new column or type.
OTHER_SCHEMAS = (b"org.apache.spark.sql.parquet.row.metadata", b"parquet.avro.schema")
PROBE, MOST_SINGLE = 1024, 0.9  # a dictionary of numbers that seldom repeat only costs time


class ParquetWriter(TableWriter):
    def write(
        self, number: int, batches: Iterable[tuple[TableBatch, Changes]], to: IO[bytes]
    ) -> None:
        table, file = self.table, self.table.pieces[number].file
        like, own = None, None
        if isinstance(table, ParquetTable):
            like = table.file(file).footer
            own = self._schema_of(table, file) if self.is_folder else table.schema
        filled = self._merged(batches, own)
        first: Any = next(filled, None)
        if first is None and not self.is_folder:
            return
        schema = self._output_schema(first.schema if own is None else own)
        options = self._options(schema, like, first)
        with writing(to, schema, self._int96_columns(file), options) as write:
            for batch in filter(len, chain([first] if first else [], filled)):
                write(batch)

    def join(
        self, fragments: Iterable[Fragment], provenance: dict[str, Any], to: IO[bytes]
    ) -> None:
        joining.join(fragments, {k.encode(): str(x).encode() for k, x in provenance.items()}, to)

    @staticmethod
    def _merged(batches: Iterable[tuple[Any, Changes]], own: Any) -> Iterator[pa.RecordBatch]:
        for batch, changes in batches:
            yield merged(batch.to_arrow(), changes) if own is None else batch.merged(own, changes)

    def _schema_of(self, table: ParquetTable, number: int) -> pa.Schema:
        """A file's own. Where the files' types differ, only the joint one may hold a fill."""
        file = table.file(number)
        own = file.schema()
        own = schemas.with_far_times(own, file.schema("us"), table.far) if table.far else own
        fields = [
            f.with_type(table.schema.field(f.name).type) if f.name in self.filled else writable(f)
            for f in own
        ]
        return pa.schema(fields, own.metadata)

    def _int96_columns(self, number: int) -> dict[str, Units]:
        """One file goes by the first, and spares its readers the dates that overflow in them."""
        if not isinstance(table := self.table, ParquetTable):
            return {}
        if self.is_folder:
            return int96_columns(table.file(number), but=())
        return int96_columns(table.file(0), but=table.far)

    def _output_schema(self, given: pa.Schema) -> pa.Schema:
        dtypes = {**self.scaled, **{name: x.dtype for name, x in self.added.items()}}
        new = {name: pa.field(name, pa.from_numpy_dtype(x)) for name, x in dtypes.items()}
        metadata = dict(given.metadata or {})
        if self.scaled:
            metadata.pop(b"pandas", None)  # it would cast the z-scores back to the old types
        if new or (not self.is_folder and self.table.keys):
            metadata = {key: x for key, x in metadata.items() if key not in OTHER_SCHEMAS}
        return pa.schema(({field.name: field for field in given} | new).values(), metadata or None)

    def _options(self, schema: pa.Schema, like: Any, first: Any) -> dict[str, Any]:
        """`like` is the input's footer, if it has one."""
        options: dict[str, Any] = {"store_schema": True, "write_page_index": False}
        if self.is_folder:
            options |= _encodings(like)
        leaves = _leaves(schema)
        fields = schema if first else ()
        flat = {f.name for f in fields if not (is_opaque(f.type) or types.is_dictionary(f.type))}
        repeating = [x for x in leaves if x not in flat or _repeats(first[x])]
        return options | {"use_dictionary": repeating, "compression": _codecs(like, leaves)}


def _encodings(like: pq.FileMetaData) -> dict[str, bool]:
    kinds = Counter((x.logical_type.type, x.physical_type) for x in like.schema)
    return {
        "store_schema": joining.ARROW_SCHEMA in (like.metadata or {}),
        "store_decimal_as_integer": bool(kinds["DECIMAL", "INT32"] + kinds["DECIMAL", "INT64"]),
    }


def _leaves(schema: pa.Schema) -> list[str]:
    """The paths by which a writer's options name the columns."""
    if not any(
        types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType) for kind in schema.types
    ):
        return list(schema.names)
    pq.ParquetWriter(empty := pa.BufferOutputStream(), schema).close()
    return [leaf.path for leaf in pq.read_metadata(pa.BufferReader(empty.getvalue())).schema]


def _repeats(column: pa.Array) -> bool:
    """By the values seen once, since one fill in many gaps is no reason for a dictionary."""
    share = 1 if is_string(column.type) else MOST_SINGLE
    with suppress(pa.ArrowNotImplementedError):
        counts = column[:PROBE].drop_null().value_counts().field("counts").to_numpy()
        return bool((counts == 1).sum() < share * len(counts))
    return True


def _codecs(like: pq.FileMetaData | None, leaves: list[str]) -> dict[str, str]:
    """Each column's own, and for a new one the most common."""
    found = {}
    if like and like.num_row_groups:
        chunks = map(like.row_group(0).column, range(like.num_columns))
        found = {x.path_in_schema: CODECS.get(x.compression, x.compression) for x in chunks}
    ((common, _),) = Counter(found.values() or [DEFAULT_CODEC]).most_common(1)
    return {leaf: found.get(leaf, common) for leaf in leaves}
