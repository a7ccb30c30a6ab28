"""Delimited text as pyarrow reads it, a range of bytes at a time."""

import io
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from typing import IO, TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from fsspec.compression import compr
from fsspec.utils import infer_compression

from filler_dist.io.crosscheck.tables import TEXT, Misread, TableStretch, cuts, text_field
from filler_dist.storage import objects

if TYPE_CHECKING:
    from filler_dist.io.tables.text.file import TextFile
    from filler_dist.io.tables.text.table import TextTable

BLOCK_BYTES = 2**21
# In a line that is put after a range. It stays a line by itself only if a record ends there.
END = "\x03filler\x03"


@dataclass(frozen=True)
class TextStretch(TableStretch):
    """pyarrow detects no dialect and no titles, so it is told what the job found."""

    found: "TextFile"  # its names serve for columns that the header pads, or leaves unnamed
    first: int  # byte of the file
    end: int | None  # unless it is the file's

    @classmethod
    def all_of(cls, table: "TextTable", names: Sequence[str]) -> Iterator[TableStretch]:
        """A file that can only be decoded from its start is not cut."""
        for number, group in groupby(cuts(table), lambda cut: cut[0].file):
            file = table.text_files[number]
            ranges = [(range(x.start, x.stop), first, end) for x, first, end in group]
            if file.copy or not file.stream.is_seekable:
                ranges = [(range(ranges[0][0].start, ranges[-1][0].stop), 0, None)]
            yield from (cls(names[number], rows, file, first, end) for rows, first, end in ranges)

    def batches(self) -> Iterator[pa.RecordBatch]:
        schema = pa.schema(text_field(name, TEXT) for name in self.names())
        has_totals = self.found.totals_line is not None and self.end is None
        closing = END + self.found.delimiter * len(schema)  # a cell too many
        misfits, closings = list[str](), list[str]()

        def skip(row: Any) -> str:
            if row.text.replace(self.found.delimiter, "").strip():
                (closings if END in row.text else misfits).append(row.text)
            return "skip" if len(misfits) <= has_totals else "error"

        last = pa.RecordBatch.from_pylist([], schema)
        with self._text(self.first, self.end, 1 if self.first else self.found.first_line) as text:
            file = _Utf8(text, "\n" * (self.end is None) + closing)
            for batch in self._reader(file, schema.names, skip):
                if len(batch := _without_blank_rows(batch)):
                    yield last
                    last = pa.record_batch(batch.columns, schema=schema)
        if self.end is not None and closings != [closing]:
            raise Misread(f"filler cut {self.name} inside a row, at byte {self.end:,}")
        yield last[:-1] if has_totals and not misfits else last

    def names(self) -> list[str]:
        if self.found.header_line is None:
            return list(self.found.names)
        numbers = list(map(str, range(len(self.found.names))))
        with self._text(0, None, self.found.header_line) as text:
            start = pa.BufferReader(f"{text.read(BLOCK_BYTES // 8)}\n".encode())
        header = self._reader(start, numbers, lambda row: "skip").read_next_batch()
        cells = [unpadded(column[:1])[0].as_py() for column in header.columns]
        times, pairs = Counter(cells), zip(cells, self.found.names, strict=True)
        return [x if x and times[x] == 1 and x != y.strip() else y for x, y in pairs]

    @contextmanager
    def _text(self, first: int, end: int | None, line: int) -> Iterator[IO[str]]:
        """A range of bytes, from one of its lines on."""
        raw: Any = objects.opened(path := self.found.path)
        with raw:
            raw.seek(first)
            held = io.BytesIO(raw.read(end - first)) if end else io.BufferedReader(raw, BLOCK_BYTES)
            with compr[infer_compression(path.name)](held, mode="r") as file:
                text = io.TextIOWrapper(file, self.found.encoding, newline="")
                for _ in range(line - 1):
                    text.readline()
                yield text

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


def unpadded(cells: pa.Array) -> pa.Array:
    """pyarrow keeps the quotes of a cell that has spaces before them."""
    if not pc.starts_with(cells, " ").true_count:
        return pc.utf8_trim_whitespace(cells)
    bare = pc.replace_substring_regex(cells, r'(?s)^ +"(.*)"\s*$', r"\1")
    bare = pc.if_else(pc.equal(bare, cells), cells, pc.replace_substring(bare, '""', '"'))
    return pc.utf8_trim_whitespace(bare)


class _Utf8(io.RawIOBase):
    """Some text and then its `tail`, in the only encoding that pyarrow parses."""

    def __init__(self, text: IO[str], tail: str) -> None:
        self.text, self.tail = text, io.StringIO(tail)

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        count = size // 4 or 1  # a character has up to four bytes
        text = self.text.read(count)
        return (text + self.tail.read(count - len(text))).encode()


def _without_blank_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    is_blank = np.ones(len(batch), bool)
    for column in batch.columns:
        is_blank &= np.asarray(pc.equal(unpadded(column), ""))
        if not is_blank.any():
            return batch
    return batch.filter(pa.array(~is_blank))
