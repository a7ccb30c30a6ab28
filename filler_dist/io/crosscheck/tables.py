"""Parquet files and stores as pyarrow and xarray read them, a stretch of rows at a time.

The job's table only says where to cut. The stretches of a file reach from its start to its end,
whatever the job made of it, and their rows are counted anew.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby, zip_longest
from operator import attrgetter
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from filler_dist.io.crosscheck import Terms
from filler_dist.io.crosscheck.arrays import ArrayPiece, decode
from filler_dist.io.tables.parquet import int96
from filler_dist.io.tables.table import Piece, Table
from filler_dist.storage import objects
from filler_dist.storage.paths import AnyPath
from filler_dist.tuning import tuning

BATCH_CELLS = 2**20
DISK_BUFFER, STORE_BUFFER = 2**16, 2**22  # for each column
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
# A field's metadata says where its text came from.
ORIGIN, TEXT, FOLDER = b"filler_origin", b"text", b"folder"


class Misread(Exception):
    """A file's rows are not where the job has them."""


@dataclass(frozen=True)
class TableStretch(ABC):
    """Consecutive rows of one file."""

    name: str  # of the file, as the user knows it
    rows: range  # in the whole table, as the job counted them

    @abstractmethod
    def batches(self) -> Iterator[pa.RecordBatch]: ...

    def between(self, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        """Those of its rows that lie in a range of the table. All are counted."""
        row, stop = self.rows.start, min(stop, self.rows.stop)
        for batch in self.batches():
            yield batch[max(0, start - row) : max(0, stop - row)]
            row += len(batch)
        if row != self.rows.stop:
            found = row - self.rows.start
            raise Misread(f"{self.name} has {found:,} rows where filler read {len(self.rows):,}")


@dataclass(frozen=True)
class ParquetStretch(TableStretch):
    path: AnyPath
    first: int  # row of the file
    end: int | None  # unless it is the file's

    @classmethod
    def all_of(cls, table: Table, names: Sequence[str]) -> Iterator[TableStretch]:
        for piece, first, end in cuts(table):
            rows = range(piece.start, piece.stop)
            yield cls(names[piece.file], rows, table.files[piece.file], first, end)

    def batches(self, unit: str = "us") -> Iterator[pa.RecordBatch]:
        """In nanoseconds, which are pyarrow's default, int96 overflows outside 1677 to 2262."""
        with parquet_file(self.path, unit) as file:
            batches = self._read(file)
            if unit == "us" and int96.may_misplace(file.metadata):
                batches = map(int96.put_back, batches, self.batches("ns"))
            yield from batches

    def _read(self, file: pq.ParquetFile) -> Iterator[pa.RecordBatch]:
        row, end = 0, file.metadata.num_rows if self.end is None else self.end
        size = max(256, BATCH_CELLS // file.metadata.num_columns)
        for number in range(file.num_row_groups):
            rows = file.metadata.row_group(number).num_rows
            if row + rows <= self.first:
                row += rows
                continue
            for batch in file.iter_batches(size, [number], use_threads=False):
                yield batch[max(0, self.first - row) : end - row]
                if (row := row + len(batch)) >= end:
                    return


@dataclass(frozen=True)
class StoredStretch(TableStretch):
    """Of a table that was written as Zarr or NetCDF, with a variable for each column."""

    columns: dict[str, ArrayPiece]
    terms: dict[str, Terms]

    @classmethod
    def all_of(
        cls, name: str, columns: dict[str, ArrayPiece], terms: dict[str, Terms]
    ) -> Iterator[TableStretch]:
        rows = range(next(iter(columns.values())).shape[0])
        step = _whole_chunks(columns, tuning().piece_cells)
        return (cls(name, rows[start : start + step], columns, terms) for start in rows[::step])

    def batches(self) -> Iterator[pa.RecordBatch]:
        step = _whole_chunks(self.columns, BATCH_CELLS)
        for start in self.rows[::step]:
            rows = slice(start, min(start + step, self.rows.stop))
            yield pa.record_batch({name: self._column(name, rows) for name in self.columns})

    def _column(self, name: str, rows: slice) -> pa.Array:
        raw = self.columns[name].read((rows,))
        if raw.dtype.kind in "iuf":
            found = decode(self.columns[name], raw, self.terms.get(name, Terms()))
            return pa.array(found.values, mask=found.masked)
        return pa.array(raw.astype(object) if raw.dtype.kind in "STU" else raw)


@dataclass(frozen=True)
class WithKeys(TableStretch):
    """With a column for each folder in the file's name that is called key=value."""

    stretch: TableStretch
    typed: frozenset[str]  # columns of any file, in whose type a key of 02 may be 2

    def batches(self) -> Iterator[pa.RecordBatch]:
        keys = keys_in(self.name)
        for batch in self.stretch.batches():
            added = {key: x for key, x in keys.items() if key not in batch.schema.names}
            fields = [text_field(x, TEXT if x in self.typed else FOLDER) for x in added]
            texts = [pa.repeat(pa.scalar(x, pa.string()), len(batch)) for x in added.values()]
            yield pa.record_batch(batch.columns + texts, schema=pa.schema([*batch.schema, *fields]))


@dataclass(frozen=True)
class Numbered(TableStretch):
    """One of an input's, at its place in a stack of draws, and with the column that they add."""

    stretch: TableStretch
    column: str
    draw: int

    def batches(self) -> Iterator[pa.RecordBatch]:
        for batch in self.stretch.batches():
            yield batch.append_column(self.column, pa.array(np.full(len(batch), self.draw)))


def cuts(table: Table) -> Iterator[tuple[Piece, int, int | None]]:
    """Each piece, with its place in its file and the next one's, so that nothing lies between."""
    for _, group in groupby(table.pieces, attrgetter("file")):
        pieces = list(group)
        places = [piece.place[0] for piece in pieces[1:]]
        yield from zip_longest(pieces, [0, *places], places)


def names_of(files: Sequence[AnyPath], given: AnyPath) -> list[str]:
    """From the folder that was given, or from a pattern's first wildcard on."""
    top = next(x for x in [given, *given.parents] if x in files[0].parents)
    return ["/".join(file.parts[len(top.parts) :]) for file in files]


def keys_in(name: str) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in name.split("/")[:-1] if folder.find("=") > 0)
    return {unquote(key): None if x == HIVE_NULL else unquote(x) for key, x in pairs}


def overlooked_rows(files: Sequence[AnyPath], given: AnyPath) -> int:
    """Those of the Parquet files that only pyarrow finds in the folder."""
    if given not in files[0].parents:
        return 0
    system, top = (None, str(given)) if isinstance(given, Path) else (given.fs, given.path)
    found = ds.dataset(top, pa.schema([]), "parquet", system).files
    others = {given / name.removeprefix(top).lstrip("/") for name in found} - set(files)
    return sum(objects.each(_rows_if_parquet, others))


def column_names(path: AnyPath) -> list[str]:
    with parquet_file(path) as file:
        return list(file.schema_arrow.names)


@contextmanager
def parquet_file(path: AnyPath, unit: str = "us") -> Iterator[pq.ParquetFile]:
    size = DISK_BUFFER if isinstance(path, Path) else STORE_BUFFER
    with objects.opened(path) as file:
        yield pq.ParquetFile(
            file, coerce_int96_timestamp_unit=unit, buffer_size=size, pre_buffer=False
        )


def text_field(name: str, origin: bytes) -> pa.Field:
    return pa.field(name, pa.string(), metadata={ORIGIN: origin})


def _whole_chunks(columns: dict[str, ArrayPiece], cells: int) -> int:
    """The rows that come nearest to so many cells."""
    (chunk,) = next(iter(columns.values())).chunks
    return chunk * max(1, cells // len(columns) // chunk)


def _rows_if_parquet(path: AnyPath) -> int:
    with objects.opened(path) as file:
        return pq.read_metadata(file).num_rows if file.read(4) == b"PAR1" else 0
