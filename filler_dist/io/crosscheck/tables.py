"""Tables as pyarrow reads them, a batch of rows at a time."""

import io
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Protocol
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from fsspec.compression import compr
from fsspec.utils import infer_compression

from filler_dist.io.crosscheck import Terms
from filler_dist.io.crosscheck.arrays import ArrayPiece, decode
from filler_dist.io.tables.parquet import int96
from filler_dist.io.tables.text.file import TextFile
from filler_dist.storage.paths import AnyPath

BATCH_CELLS, BLOCK_BYTES = 2**20, 2**21
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
# A field's metadata says where its text came from.
ORIGIN, TEXT, FOLDER = b"filler_origin", b"text", b"folder"


class TablePart(Protocol):
    """One file of a table."""

    @property
    def path(self) -> AnyPath: ...

    def batches(self) -> Iterator[pa.RecordBatch]: ...


@dataclass(frozen=True)
class Partition:
    """A file, with a column for each folder above it that is named key=value."""

    path: AnyPath
    part: TablePart
    folders: tuple[str, ...]
    typed: frozenset[str]  # keys that other files have as columns, in whose type 02 may be 2

    def batches(self) -> Iterator[pa.RecordBatch]:
        pairs = (folder.split("=", 1) for folder in self.folders if "=" in folder)
        keys = {unquote(key): None if x == HIVE_NULL else unquote(x) for key, x in pairs}
        for batch in self.part.batches():
            added = {key: x for key, x in keys.items() if key not in batch.schema.names}
            fields = [_text_field(x, TEXT if x in self.typed else FOLDER) for x in added]
            texts = [pa.repeat(pa.scalar(x, pa.string()), len(batch)) for x in added.values()]
            yield pa.record_batch(batch.columns + texts, schema=pa.schema([*batch.schema, *fields]))


@dataclass(frozen=True)
class ParquetPart:
    path: AnyPath

    def names(self) -> list[str]:
        with _opened(self.path) as file:
            return list(pq.read_schema(file).names)

    def batches(self, unit: str = "us") -> Iterator[pa.RecordBatch]:
        """In nanoseconds, which are pyarrow's default, int96 overflows outside 1677 to 2262."""
        with _opened(self.path) as handle:
            file = pq.ParquetFile(
                handle, coerce_int96_timestamp_unit=unit, buffer_size=2**16, pre_buffer=False
            )
            rows = max(256, BATCH_CELLS // file.metadata.num_columns)
            batches = file.iter_batches(rows, use_threads=False)
            if unit == "us" and int96.may_misplace(file.metadata):
                batches = map(int96.put_back, batches, self.batches("ns"))
            yield from batches


@dataclass(frozen=True)
class TextPart:
    """pyarrow detects no dialect and no titles, so it is told what the job found."""

    path: AnyPath
    found: TextFile  # its names serve for columns that the header pads, or leaves without their own

    def batches(self) -> Iterator[pa.RecordBatch]:
        schema = pa.schema(_text_field(name, TEXT) for name in self._names())
        has_totals = self.found.totals_line is not None
        misfits: list[str] = []

        def skip(row: Any) -> str:
            if row.text.replace(self.found.delimiter, "").strip():
                misfits.append(row.text)
            return "skip" if len(misfits) <= has_totals else "error"

        last = pa.RecordBatch.from_pylist([], schema)
        with self._from_line(self.found.first_line) as file:
            for batch in self._reader(file, schema.names, skip):
                if len(batch := _without_blank_rows(batch)):
                    yield last
                    last = pa.record_batch(batch.columns, schema=schema)
        yield last[:-1] if has_totals and not misfits else last

    def _names(self) -> list[str]:
        if self.found.header_line is None:
            return list(self.found.names)
        numbers = list(map(str, range(len(self.found.names))))
        with self._from_line(self.found.header_line) as file:
            start = io.BytesIO(file.read(BLOCK_BYTES // 2).decode(errors="ignore").encode())
        header = self._reader(start, numbers, lambda row: "skip").read_next_batch()
        cells = [unpadded(column[:1])[0].as_py() for column in header.columns]
        times, pairs = Counter(cells), zip(cells, self.found.names, strict=True)
        return [x if x and times[x] == 1 and x != y.strip() else y for x, y in pairs]

    @contextmanager
    def _from_line(self, line: int) -> Iterator[Any]:
        """In UTF-8, which is all that pyarrow parses."""
        with (
            _opened(self.path) as raw,
            compr[infer_compression(self.path.name)](raw, mode="r") as file,
        ):
            text = io.TextIOWrapper(file, self.found.encoding, newline="")
            for _ in range(line - 1):
                text.readline()
            yield _Utf8(text)

    def _reader(self, file: Any, names: list[str], on_misfit: Any) -> Any:
        return pyarrow.csv.open_csv(
            file,
            pyarrow.csv.ReadOptions(use_threads=False, block_size=BLOCK_BYTES, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=self.found.delimiter,
                newlines_in_values=True,
                invalid_row_handler=on_misfit,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )


@dataclass(frozen=True)
class StoredPart:
    """A table that was written as Zarr or NetCDF, with a variable for each column."""

    path: AnyPath
    columns: dict[str, ArrayPiece]
    terms: dict[str, Terms]

    def batches(self) -> Iterator[pa.RecordBatch]:
        lead = next(iter(self.columns.values()))
        step = lead.chunks[0] * max(1, BATCH_CELLS // len(self.columns) // lead.chunks[0])
        for start in range(0, lead.shape[0], step):
            rows = slice(start, start + step)
            yield pa.record_batch({name: self._column(name, rows) for name in self.columns})

    def _column(self, name: str, rows: slice) -> pa.Array:
        raw = self.columns[name].read((rows,))
        if raw.dtype.kind in "iuf":
            found = decode(self.columns[name], raw, self.terms.get(name, Terms()))
            return pa.array(found.values, mask=found.masked)
        return pa.array(raw.astype(object) if raw.dtype.kind in "STU" else raw)


def parquet_parts(files: list[AnyPath], given: AnyPath) -> list[TablePart]:
    """The job's files in its order, then any that only pyarrow finds in the folder."""
    if given in files[0].parents:
        system, top = (None, str(given)) if isinstance(given, Path) else (given.fs, given.path)
        found = ds.dataset(top, pa.schema([]), "parquet", system).files
        others = {given / name.removeprefix(top).lstrip("/") for name in found} - set(files)
        files = files + sorted(filter(_is_parquet, others), key=str)
    return list(map(ParquetPart, files))


def partitioned(parts: list[TablePart], given: AnyPath) -> list[TablePart]:
    """Only folders below the one that was given count, or from a pattern's first wildcard on."""
    top = next(x for x in [given, *given.parents] if x in parts[0].path.parents)
    folders = [tuple(part.path.parts[len(top.parts) : -1]) for part in parts]
    keyed = (x for x, own in zip(parts, folders, strict=True) if "=" in "".join(own))
    typed = frozenset(name for x in keyed if isinstance(x, ParquetPart) for name in x.names())
    return [Partition(x.path, x, own, typed) for x, own in zip(parts, folders, strict=True)]


def unpadded(cells: pa.Array) -> pa.Array:
    """pyarrow keeps the quotes of a cell that has spaces before them."""
    if not pc.starts_with(cells, " ").true_count:
        return pc.utf8_trim_whitespace(cells)
    bare = pc.replace_substring_regex(cells, r'(?s)^ +"(.*)"\s*$', r"\1")
    bare = pc.if_else(pc.equal(bare, cells), cells, pc.replace_substring(bare, '""', '"'))
    return pc.utf8_trim_whitespace(bare)


class _Utf8(io.RawIOBase):
    def __init__(self, text: IO[str]) -> None:
        self.text = text

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        return self.text.read(size // 4 or 1).encode()  # a character has up to four bytes


def _opened(path: AnyPath) -> IO[bytes]:
    return path.open("rb") if isinstance(path, Path) else path.fs.open(path.path, "rb")


def _is_parquet(path: AnyPath) -> bool:
    with _opened(path) as file:
        return file.read(4) == b"PAR1"


def _text_field(name: str, origin: bytes) -> pa.Field:
    return pa.field(name, pa.string(), metadata={ORIGIN: origin})


def _without_blank_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    is_blank = np.ones(len(batch), bool)
    for column in batch.columns:
        is_blank &= np.asarray(pc.equal(pc.utf8_trim_whitespace(column), ""))
        if not is_blank.any():
            return batch
    return batch.filter(pa.array(~is_blank))
