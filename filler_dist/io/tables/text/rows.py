"""The rows of a range of a file, parsed by Arrow's reader a block at a time."""

import csv
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from filler_dist.errors import InputError
from filler_dist.io.tables.text.records import QUOTE, Records
from filler_dist.io.tables.text.streams import BOM, Stream
from filler_dist.storage.paths import AnyPath

# A block fits the processor's cache, unless its columns would be too short to be worth a call.
BLOCK_BYTES, COLUMN_BYTES = 2**22, 2**12
OVERRUN_BYTES = 2**12  # read past the end of a range, for the record that spans it
GUESS_BYTES = 2**16
NOT_UTF8 = 0xFF
LONGEST_RECORD = 2**26  # or an open quote would draw the rest of the file into memory


class BadRecord(Exception):
    """A task counts lines from the start of its range, so the message is finished later."""

    def __init__(self, line: int, fault: str) -> None:
        super().__init__(line, fault)
        self.line, self.fault = line, fault

    def error(self, path: AnyPath, first_line: int = 0) -> InputError:
        return InputError(f"{path}, line {first_line + self.line:,}{self.fault}")


def ragged(line: int, cells: int, width: int, delimiter: str) -> BadRecord:
    return BadRecord(
        line,
        f" has {cells} cells, but the table has {width} columns. The file is truncated or ragged: "
        f"mend that line, or pass --delimiter if it is not {delimiter!r}.",
    )


def unclosed(line: int, cause: object = "the file ends inside a quote") -> BadRecord:
    return BadRecord(line, f": {cause}. The file is truncated, or a quote is not closed.")


def cells_of(record: str, delimiter: str) -> list[str]:
    """For the odd record that is no row."""
    return next(csv.reader([record], delimiter=delimiter, skipinitialspace=True), [])


class TextRows:
    """The records of a block that are not blank, as columns of text."""

    def __init__(self, records: Records, width: int, span: range, line: int) -> None:
        self.records, self.span, self.line = records, span, line
        self.numbers = np.flatnonzero(records.past_spaces(records.starts) < records.stops)
        starts, stops = records.padding()
        try:
            self.columns = self._parse(width, starts, stops)
        except pa.ArrowInvalid:
            misfits = self._blank_misfits(width)
            self.numbers = np.setdiff1d(self.numbers, misfits)
            starts = np.append(starts, records.starts[misfits])
            self.columns = self._parse(width, starts, np.append(stops, records.stops[misfits]))
        if len(blank := self._blank_rows()):
            kept = np.delete(np.arange(len(self)), blank)
            self.numbers, self.columns = self.numbers[kept], [x.take(kept) for x in self.columns]
        self.lines = line + records.lines[self.numbers]
        self.next_line = line + int(records.lines[-1])

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def is_simple(self) -> bool:
        """Whether every line break and every delimiter separates cells."""
        records = self.records
        delimiters = np.count_nonzero(records.bytes == records.stand_in[0])
        return not records.spans_lines and int(delimiters) == len(self) * (len(self.columns) - 1)

    def with_keys(self, keys: Sequence[str]) -> list[pa.Array]:
        """The columns, and one for each cell that the file's folders add."""
        return [*self.columns, *(pa.repeat(key, len(self)) for key in keys)]

    def is_quoted(self, place: int) -> np.ndarray:
        if place >= len(self.columns) or QUOTE not in self.records.data:
            return np.zeros(len(self), bool)
        starts, _ = self.records.fields(self.numbers, np.array(place))
        return self.records.bytes[self.records.past_spaces(starts)] == QUOTE

    def _parse(self, width: int, starts: np.ndarray, stops: np.ndarray) -> list[pa.Array]:
        """Without the bytes from each start to its stop."""
        records, text = self.records, self.records.bytes
        if not len(self):
            return [pa.array([], pa.string())] * width
        if len(starts):
            depths = np.zeros(len(text), np.int8)
            np.add.at(depths, starts, np.int8(1))
            np.add.at(depths, stops, np.int8(-1))
            text = text[np.cumsum(depths, dtype=np.int8) == 0]
        if text[:3].tobytes() == BOM.encode():  # Arrow would drop it, but here it is in a cell
            text = np.append(np.frombuffer(b"\n", np.uint8), text)
        if has_nul := 0 in records.data:  # after one, pyarrow 23 overlooks delimiters
            text = np.where(text, text, np.uint8(NOT_UTF8))
        names, as_text = _columns_of_text(width)
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(text)),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(text), column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=chr(records.stand_in[0]), newlines_in_values=records.spans_lines
            ),
            as_text,
        )
        columns = [x.chunk(0) if x.num_chunks == 1 else x.combine_chunks() for x in table.columns]
        if has_nul:
            columns = [pc.replace_substring(x, bytes([NOT_UTF8]), "\0") for x in columns]
        if records.stand_in != records.delimiter:
            return [pc.replace_substring(x, records.stand_in, records.delimiter) for x in columns]
        return columns

    def _blank_misfits(self, width: int) -> np.ndarray:
        """A record of another width is refused, unless it is blank."""
        records, widths = self.records, self.records.widths
        misfits, delimiter = self.numbers[widths[self.numbers] != width], records.delimiter.decode()
        for number in misfits:
            record = records.data[records.starts[number] : records.stops[number]].decode()
            has_text = record.replace(delimiter, "").replace('"', "").strip()
            if has_text or "".join(cells_of(record, delimiter)).strip():
                line = self.line + int(records.lines[number])
                raise ragged(line, int(widths[number]), width, delimiter)
        return misfits

    def _blank_rows(self) -> np.ndarray:
        first = self.records.bytes[self.records.starts[self.numbers]]
        is_visible = (first > QUOTE) & (first < 128) & (first != self.records.stand_in[0])
        rows = np.flatnonzero(~is_visible)
        for column in self.columns:
            if not len(rows):
                break
            rows = rows[is_empty(pc.utf8_trim_whitespace(column.take(rows)))]
        return rows


@cache
def _columns_of_text(width: int) -> tuple[list[str], pyarrow.csv.ConvertOptions]:
    names = list(map(str, range(width)))
    types = dict.fromkeys(names, pa.string())
    return names, pyarrow.csv.ConvertOptions(column_types=types, check_utf8=False)


def offsets_of(cells: pa.Array) -> np.ndarray:
    return np.frombuffer(cells.buffers()[1], np.int32, len(cells) + 1, 4 * cells.offset)


def is_empty(cells: pa.Array) -> np.ndarray:
    offsets = offsets_of(cells)
    return offsets[1:] == offsets[:-1]


def read_rows(
    stream: Stream, delimiter: str, width: int, span: range, line: int = 0, is_simple: bool = False
) -> Iterator[TextRows]:
    """The records that start in a range of offsets, at whose start one does."""
    start, size, data = span.start, max(BLOCK_BYTES, COLUMN_BYTES * width), b""
    with stream.opened(start) as read:
        while start < span.stop:
            wanted = max(min(size, span.stop - start) + OVERRUN_BYTES - len(data), len(data))
            more = read(wanted)
            data, is_last = data + more, len(more) < wanted
            limit = stream.index(data, span.stop - start)
            records = Records(data, delimiter, is_last, limit, is_simple)
            if len(records):
                if not records.data.isascii():
                    records.data.decode()  # only to check it
                taken = range(start, start := start + stream.offset(records.data))
                yield (rows := TextRows(records, width, taken, line))
                data, line = data[len(records.data) :], rows.next_line
            elif is_last:
                raise unclosed(line)
            elif len(data) > LONGEST_RECORD:
                raise unclosed(line, f"the record is longer than {LONGEST_RECORD >> 20} MB")


def guess_start(stream: Stream, delimiter: str, width: int, offset: int) -> int:
    """Where the first record from an offset on is likely to start.

    The next line may start inside quotes or not. The likelier has more records of the right width.
    """
    size = max(GUESS_BYTES, 64 * width)
    with stream.opened(offset - 1) as read:
        data = read(size)
        while b"\n" not in data and b"\r" not in data[:-1] and len(data) < LONGEST_RECORD:
            if not (more := read(len(data) or 1)):
                break
            data += more
        skipped = b"".join(data.splitlines(keepends=True)[:1])
        data = data[len(skipped) :] + read(size if QUOTE in data else 0)
    if QUOTE in data:
        outside, inside = (Records(x + data, delimiter, False, len(data)) for x in (b"", b'"'))
        if (inside.widths[1:] == width).sum() >= (outside.widths == width).sum() and len(inside):
            is_plausible = len(outside) and (outside.widths[:2] == width).all()
            skipped += b"" if is_plausible else data[: inside.ends[0] - 1]
    return offset - 1 + stream.offset(skipped)
