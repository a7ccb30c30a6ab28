"""Writing a filled table through Arrow, in the input's own types where it has any.

The input is read again, and only its gaps are replaced.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from filler_dist.encoding.categorical import null_of
from filler_dist.io.base import Export
from filler_dist.io.tables.parquet import BATCH_CELLS, ParquetTable, as_text, is_opaque, is_string
from filler_dist.methods.base import Progress
from filler_dist.outputs.extras import Discarded, Imputed
from filler_dist.source import Variable


class FilledTable:
    """A filled table's store, read from top to bottom."""

    def __init__(self, export: Export, progress: Progress) -> None:
        self.export, self.source, self.progress = export, export.source, progress
        self.layout = export.outputs[0].layout  # a table is one group
        self.added = [  # the columns that the file gains
            output
            for output in export.outputs
            if output.suffix
            and (output.in_tables or export.indicator)
            and not (export.drop_discarded and isinstance(output, Discarded))
        ]
        # Of each array, the last chunks read and where they start: requests do not align with them.
        self._held: dict[str, tuple[int, np.ndarray]] = {}

    def imputed(self, name: str, rows: slice) -> np.ndarray:
        return self.column(Imputed.name_for(name), rows)

    def column(self, name: str, rows: slice) -> np.ndarray:
        start, held = self._held.get(name, (0, np.empty(0)))
        if rows.start < start or rows.stop > start + len(held):
            array = self.export.filled.arrays[self.source.key(name)]
            (step,) = array.chunks
            start = rows.start // step * step
            held = array[start : -(-rows.stop // step) * step]
            self._held[name] = start, held
        return held[rows.start - start : rows.stop - start]

    def kept(self, rows: slice) -> np.ndarray:
        """Which of these rows are written. Asked once for each stretch, so it shows progress."""
        self.progress(rows.stop, self.layout.row_count)
        if self.export.drop_discarded and self.layout.discards:
            return ~self.column("discarded", rows)
        return np.ones(rows.stop - rows.start, bool)


def write_parquet(filled: FilledTable, path: Path) -> None:
    batches = _batches(filled)
    first = next(batches)
    metadata = dict(first.schema.metadata or {})
    if filled.layout.standardize:
        metadata.pop(b"pandas", None)  # it would cast the z-scores back to the old types
    metadata |= {name.encode(): str(x).encode() for name, x in filled.export.provenance.items()}
    with pq.ParquetWriter(path, first.schema.with_metadata(metadata)) as writer:
        writer.write_batch(first)
        for batch in batches:
            writer.write_batch(batch)


def write_csv(filled: FilledTable, file: BinaryIO, delimiter: str) -> None:
    for number, batch in enumerate(_batches(filled)):
        columns = [
            as_text(x) if is_opaque(x.type) or is_string(x.type) else x for x in batch.columns
        ]
        options = pyarrow.csv.WriteOptions(include_header=not number, delimiter=delimiter)
        pyarrow.csv.write_csv(pa.table(columns, batch.schema.names), file, options)


def _batches(filled: FilledTable) -> Iterator[pa.RecordBatch]:
    start = 0
    for batch in _originals(filled):
        rows = slice(start, start := start + len(batch))
        for part in filled.layout.parts:
            name = part.variable.name
            place, values = batch.schema.get_field_index(name), filled.column(name, rows)
            if filled.layout.is_scaled(part):
                batch = batch.set_column(place, name, pa.array(values, from_pandas=True))
            elif (cells := filled.imputed(name, rows)).any():
                merged = _merge(batch[name], cells, _from_store(values[cells], part.variable))
                batch = batch.set_column(place, batch.schema.field(place), merged)
        for name in (output.name for output in filled.added):
            batch = batch.append_column(name, pa.array(filled.column(name, rows), from_pandas=True))
        yield _only(batch, filled.kept(rows))


def _originals(filled: FilledTable) -> Iterator[pa.RecordBatch]:
    table, total = filled.source.origin, filled.layout.row_count
    if isinstance(table, ParquetTable):
        yield from (batch for batch in table.batches() if len(batch))
        return
    variables = filled.source.variables.values()
    step = BATCH_CELLS // len(variables)
    for start in range(0, total, step):
        rows = slice(start, min(start + step, total))
        columns = [_from_store(filled.column(v.name, rows), v) for v in variables]
        fields = (_field(v, column.type) for v, column in zip(variables, columns, strict=True))
        yield pa.RecordBatch.from_arrays(columns, schema=pa.schema(fields))


def _field(variable: Variable, kind: pa.DataType) -> pa.Field:
    """It keeps what the header rows say of the column."""
    comment = variable.attrs.get("comment")
    return pa.field(variable.name, kind, metadata={"comment": comment} if comment else None)


def _from_store(values: np.ndarray, variable: Variable) -> pa.Array:
    if values.dtype.kind in "iuf":
        return pa.array(values, from_pandas=True)
    texts = values.astype(object)
    return pa.array(texts, pa.string(), mask=texts == null_of(variable.attrs))


def _merge(column: pa.Array, cells: np.ndarray, fills: pa.Array) -> pa.Array:
    kind = column.type
    if pa.types.is_string_view(kind):  # few of Arrow's functions take one
        return _merge(column.cast(pa.large_string()), cells, fills).cast(kind)
    if pa.types.is_dictionary(kind):
        fills = fills.cast(kind.value_type)
        new = pc.unique(fills.filter(pc.invert(pc.is_in(fills, column.dictionary))))
        levels = pa.concat_arrays([column.dictionary, new])
        codes = _merge(column.indices, cells, pc.index_in(fills, levels))
        return pa.DictionaryArray.from_arrays(codes, levels, ordered=kind.ordered)
    if pa.types.is_integer(kind):
        fills = pc.round(fills)
    places = np.where(cells, len(column) + np.cumsum(cells) - 1, np.arange(len(column)))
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
