"""Writing a filled table as a file. The input is read again, and only its gaps are replaced."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from filler_dist.errors import InputError
from filler_dist.io.file_sink import Destination
from filler_dist.io.formats import PARQUET, suffix_of
from filler_dist.io.tables import to_arrow, to_text
from filler_dist.io.tables.arrow_types import as_text, is_opaque, is_string
from filler_dist.io.tables.delimited import TextTable
from filler_dist.io.tables.filled import FilledTable
from filler_dist.io.tables.records import open_bytes
from filler_dist.layouts.base import Layout
from filler_dist.methods.base import Progress
from filler_dist.source import Source


def check_for_export(source: Source) -> None:
    """Delimited text has no way to mark a value as text, short of changing it."""
    if formula := getattr(source.origin, "formula", None):
        raise InputError(
            f"The table holds the text {formula[:60]!r}, which a spreadsheet would run as a "
            "formula if it came from a CSV file. Write Parquet or Zarr."
        )


def export(
    filled: Source,
    source: Source,
    layout: Layout,
    destination: Destination,
    path: Path,
    provenance: dict[str, Any],
    progress: Progress,
) -> None:
    table = source.origin
    outcome = FilledTable(
        filled, source, layout, destination.indicator, destination.drop_discarded, progress
    )
    if destination.kind == PARQUET:
        _write_parquet(outcome, path, provenance)
        return

    is_tabbed = suffix_of(path) in (".tsv", ".tab")
    with open_bytes(path, "wb") as file:
        if isinstance(table, TextTable):
            first = table.files[0]
            leaves_tabs = suffix_of(path) == ".csv" and suffix_of(first.path) in (".tsv", ".tab")
            delimiter = "\t" if is_tabbed else "," if leaves_tabs else first.delimiter
            to_text.write(table, outcome, file, delimiter)
        else:
            _write_csv(outcome, file, "\t" if is_tabbed else ",")


def _write_parquet(outcome: FilledTable, path: Path, provenance: dict[str, Any]) -> None:
    batches = to_arrow.batches(outcome)
    first = next(batches)
    metadata = dict(first.schema.metadata or {})
    if outcome.layout.standardize:
        metadata.pop(b"pandas", None)  # it would cast the z-scores back to the old types
    metadata |= {name.encode(): str(value).encode() for name, value in provenance.items()}
    with pq.ParquetWriter(path, first.schema.with_metadata(metadata)) as writer:
        writer.write_batch(first)
        for batch in batches:
            writer.write_batch(batch)


def _write_csv(outcome: FilledTable, file: Any, delimiter: str) -> None:
    for number, batch in enumerate(to_arrow.batches(outcome)):
        columns = [
            as_text(x) if is_opaque(x.type) or is_string(x.type) else x for x in batch.columns
        ]
        options = pyarrow.csv.WriteOptions(include_header=not number, delimiter=delimiter)
        pyarrow.csv.write_csv(pa.table(columns, batch.schema.names), file, options)
