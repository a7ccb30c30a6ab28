"""Writing a filled table as a file. The input is read again, and only its gaps are replaced."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from filler_dist.io.base import suffix_of
from filler_dist.io.tables import to_arrow, to_text
from filler_dist.io.tables.arrow_types import as_text, is_opaque, is_string
from filler_dist.io.tables.delimited import TextTable
from filler_dist.io.tables.filled import FilledTable
from filler_dist.io.tables.records import open_bytes


def write_parquet(filled: FilledTable, path: Path) -> None:
    batches = to_arrow.batches(filled)
    first = next(batches)
    metadata = dict(first.schema.metadata or {})
    if filled.layout.standardize:
        metadata.pop(b"pandas", None)  # it would cast the z-scores back to the old types
    metadata |= {name.encode(): str(x).encode() for name, x in filled.export.provenance.items()}
    with pq.ParquetWriter(path, first.schema.with_metadata(metadata)) as writer:
        writer.write_batch(first)
        for batch in batches:
            writer.write_batch(batch)


def write_text(filled: FilledTable, path: Path) -> None:
    table, is_tabbed = filled.source.origin, suffix_of(path) in (".tsv", ".tab")
    with open_bytes(path, "wb") as file:
        if isinstance(table, TextTable):
            first = table.files[0]
            leaves_tabs = suffix_of(path) == ".csv" and suffix_of(first.path) in (".tsv", ".tab")
            delimiter = "\t" if is_tabbed else "," if leaves_tabs else first.delimiter
            to_text.write(table, filled, file, delimiter)
        else:
            _write_csv(filled, file, "\t" if is_tabbed else ",")


def _write_csv(filled: FilledTable, file: Any, delimiter: str) -> None:
    for number, batch in enumerate(to_arrow.batches(filled)):
        columns = [
            as_text(x) if is_opaque(x.type) or is_string(x.type) else x for x in batch.columns
        ]
        options = pyarrow.csv.WriteOptions(include_header=not number, delimiter=delimiter)
        pyarrow.csv.write_csv(pa.table(columns, batch.schema.names), file, options)
