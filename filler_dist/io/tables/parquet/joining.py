"""Parquet files of one schema as one, without decoding a page.

The row groups are copied as bytes, and the footer's offsets moved. pyarrow cannot do that.
"""

import os
from collections.abc import Iterable, Mapping
from typing import IO

from filler_dist.io.tables.parquet import thrift
from filler_dist.io.tables.parquet.table import schema_as_text, schema_from_text
from filler_dist.io.tables.parquet.thrift import BINARY, I64, LIST, STRUCT, Struct, Value
from filler_dist.io.tables.table import Fragment

MAGIC, ARROW_SCHEMA = b"PAR1", b"ARROW:schema"
COPY_BYTES = 2**23
# The numbers of fields in parquet.thrift. Fragments have no page index and no Bloom filter.
ROWS, ROW_GROUPS, METADATA = 3, 4, 5  # FileMetaData
COLUMNS, GROUP_OFFSET, ORDINAL = 1, 5, 7  # RowGroup
CHUNK_OFFSET, CHUNK_METADATA = 2, 3  # ColumnChunk
PAGE_OFFSETS = 9, 10, 11  # ColumnMetaData
KEY, TEXT = 1, 2  # KeyValue


def join(fragments: Iterable[Fragment], metadata: Mapping[bytes, bytes], to: IO[bytes]) -> None:
    """An empty fragment is passed over. `metadata` is added to the first one's."""
    first, groups, rows, position = Struct(), [], 0, to.write(MAGIC)
    for fragment in fragments:
        with fragment() as file:
            if not file.seek(0, os.SEEK_END):
                continue
            footer, size = footer_of(file)
            file.seek(len(MAGIC))
            for start in range(0, size, COPY_BYTES):
                to.write(file.read(min(COPY_BYTES, size - start)))
        own = footer.pop(ROW_GROUPS).content[1]
        groups += [thrift.dumps(_moved(group, position - len(MAGIC))) for group in own]
        first, rows, position = first or footer, rows + footer[ROWS].content, position + size

    first |= {ROWS: Value(I64, rows), ROW_GROUPS: Value(LIST, (STRUCT, groups))}
    finish(_with_metadata(first, metadata) if metadata else first, to)


def finish(footer: Struct, to: IO[bytes]) -> None:
    data = thrift.dumps(footer)
    to.write(data + len(data).to_bytes(4, "little") + MAGIC)


def footer_of(file: IO[bytes]) -> tuple[Struct, int]:
    """With the size of the row groups before it."""
    end = file.seek(-4 - len(MAGIC), os.SEEK_END)
    start = file.seek(end - int.from_bytes(file.read(4), "little"))
    return thrift.loads(file.read(end - start)), start - len(MAGIC)


def _moved(group: Struct, shift: int) -> Struct:
    def move(struct: Struct, *numbers: int) -> None:
        for number in numbers:
            if number in struct and struct[number].content:  # zero stands for none
                struct[number] = Value(I64, struct[number].content + shift)

    move(group, GROUP_OFFSET)
    group.pop(ORDINAL, None)
    for chunk in group[COLUMNS].content[1]:
        move(chunk, CHUNK_OFFSET)
        move(chunk[CHUNK_METADATA].content, *PAGE_OFFSETS)
    return group


def _with_metadata(footer: Struct, added: Mapping[bytes, bytes]) -> Struct:
    """Arrow reads it from the schema that it stores among it, and other readers from the footer."""
    found = {x[KEY].content: x[TEXT].content for x in footer[METADATA].content[1]} | dict(added)
    schema = schema_from_text(found[ARROW_SCHEMA])
    schema = schema.with_metadata((schema.metadata or {}) | dict(added))
    found[ARROW_SCHEMA] = schema_as_text(schema).encode()
    pairs = [{KEY: Value(BINARY, key), TEXT: Value(BINARY, text)} for key, text in found.items()]
    return footer | {METADATA: Value(LIST, (STRUCT, pairs))}
