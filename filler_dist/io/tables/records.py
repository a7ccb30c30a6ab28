"""One file of delimited text: its dialect, its titles and header, and its records."""

import csv
import io
import lzma
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import dropwhile, islice, takewhile
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

import clevercsv
from fsspec.compression import compr
from fsspec.utils import infer_compression

from filler_dist.encoding.roles import DATE
from filler_dist.errors import InputError
from filler_dist.io.base import TextOptions, Verbatim, suffix_of
from filler_dist.io.tables.numerals import is_numeral

Row = list[str]  # trimmed cells, with the gaps empty

# A logger's first line, or a comment. Either may happen to be as wide as the table.
PREAMBLE = re.compile(r"TO[AB]\d|#.+")
DASHES = re.compile(r"[-\u2013\u2014.*_]*")
# What people write in place of a number.
NO_UNIT = re.compile(r"(?i)[<>#].+|\d.*|n\.?[ad]\.?|missing|unknown|none|nil|err(or)?")
SYMBOL = re.compile(r"\w{1,3}|(?i:deg).*|.*([a-z][A-Z]|[^\w ]|\d).*")  # mm, degC, mmHg, m/s
BOM = "\ufeff"
DELIMITERS = [",", ";", "\t", "|"]
SAMPLE_RECORDS, SNIFFED_CHARACTERS = 200, 8000
TOTAL = re.compile(r"((grand )?totals?|sum):?", re.IGNORECASE)


class Heading:
    """Judges the first rows of a file by the columns of those further down."""

    def __init__(self, records: list[list[str]], is_gap: Callable[[str], bool]) -> None:
        """`records` are as wide as the table, and start after any plain titles."""
        self.rows = [["" if is_gap(cell) else cell.strip() for cell in cells] for cells in records]
        lower = zip(*self.rows[max(1, len(self.rows) // 2) :], strict=True)
        self.columns = {
            place: cells for place, column in enumerate(lower) if (cells := [*filter(None, column)])
        }
        self.numeric = {place for place, cells in self.columns.items() if _most(is_numeral, cells)}

    def titles(self) -> int:
        """How many rows of a few cells, such as `Station:,Tharandt,,`, stand above the names."""
        count = len(list(takewhile(self._is_preamble, self.rows)))
        if not 0 < count < len(self.rows) or not self.numeric:
            return 0
        names = (self.rows[count][place] for place in self.columns if place)
        return count if all(name and not is_numeral(name) for name in names) else 0

    def units(self, top: int) -> int:
        """How many rows under the one at `top` describe the columns too."""
        below = self.rows[top + 1 :]
        data = list(dropwhile(lambda row: not self._numbers(row) - {"1"}, below))
        cells = {row[place] for row in data for place in self.numeric}
        return len(list(takewhile(lambda row: self._is_units(row, cells), below)))

    def has_names(self, top: int) -> bool | None:
        """Whether the row at `top` holds names. None if it could be either, as years could."""
        words, numbers, repeats = 0, [], []
        body = self.rows[top + 1 + self.units(top) :]
        for first, *below in zip(self.rows[top], *body, strict=True):
            if not first or not (present := [*filter(None, below)]):
                continue
            if not _most(is_numeral, present):
                repeats.append(first in present)
            elif is_numeral(first):
                numbers.append(first)
            else:
                words += 1
        if not numbers:  # only in a table of text does a name that recurs below tell anything
            return bool(words) or not any(repeats)
        if words >= len(numbers):
            return True
        return None if words or _are_labels(numbers) else False

    def _numbers(self, row: Row) -> set[str]:
        return {row[place] for place in self.numeric if is_numeral(row[place])}

    def _is_preamble(self, row: Row) -> bool:
        count, width = sum(map(bool, row)), len(self.columns)
        is_padded = count <= width / 2 or (row[0].endswith(":") and count < width)
        return bool(PREAMBLE.fullmatch(row[0]) or (row[0] and is_padded))

    def _is_units(self, row: Row, data: set[str]) -> bool:
        """A record with words for its numbers is no header row: it must be reported, not lost.

        `data` has the cells of the columns of numbers. A unit may be 1, but no other number.
        """
        said = {place: row[place] for place in self.columns if not DASHES.fullmatch(row[place])}
        if not said:  # a rule, or the units of columns that have none
            return any(row) and data.isdisjoint(filter(None, row))
        texts = {place: cell for place, cell in said.items() if place not in self.numeric}
        numbers = self._numbers(row)
        words = {cell for place, cell in said.items() if place in self.numeric} - numbers
        units = {word for word in words if not NO_UNIT.fullmatch(word)}
        if not units or numbers - {"1"} or words & data:
            return False
        if any(_belongs(cell, self.columns[place]) for place, cell in texts.items()):
            return False
        lacks_its_date = any(_most(DATE.fullmatch, cells) for cells in self.columns.values())
        is_plain_unit = not (texts or numbers) and all(map(SYMBOL.fullmatch, units))
        return len(units) > 1 or lacks_its_date or is_plain_unit


def _most(test: Callable[[str], object], cells: list[str]) -> bool:
    return sum(bool(test(cell)) for cell in cells) > len(cells) / 2


def _belongs(cell: str, column: list[str]) -> bool:
    """Whether it is one of a text column's levels, or like its dates and codes has digits."""
    has_digits = re.compile(r"^[^{]*\d").search  # a survey's export heads columns with JSON
    return cell in column or bool(has_digits(cell) and _most(has_digits, column))


def _are_labels(numbers: list[str]) -> bool:
    """Whether they count up or are years, as names that are numbers do."""
    if len(numbers) < 2 or not all(number.isdigit() for number in numbers):
        return False
    whole = list(map(int, numbers))
    counts_up = whole == list(range(whole[0], whole[0] + len(whole)))
    return counts_up or all(1800 <= number <= 2200 for number in whole)


class TextRecord(NamedTuple):
    line: int
    raw: str  # as in the file, with its line ending
    cells: list[str]

    @property
    def is_blank(self) -> bool:
        return not "".join(self.cells).strip()

    @property
    def says_total(self) -> bool:
        return bool(TOTAL.fullmatch(next(filter(None, map(str.strip, self.cells)), "")))


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str
    delimiter: str
    names: tuple[str, ...] = ()
    units: tuple[tuple[str, ...], ...] = ()  # the header rows under the names
    header_line: int | None = None  # of the names
    first_line: int = 1  # of the data
    totals_line: int | None = None

    @classmethod
    def open(cls, path: Path, options: TextOptions, is_gap: Callable[[str], bool]) -> Self:
        file = cls(path, options.encoding, _delimiter(path, options))
        sample = list(islice((r for r in file.records() if not r.is_blank), SAMPLE_RECORDS))
        if not sample:
            raise InputError(f"{path} has no rows. Check that it was written in full.")
        if isinstance(options, Verbatim):
            return file._headed(next(file.records()), [], is_verbatim=True)
        # Where as many records have one width as another, the wider are the table.
        widths = Counter(len(record.cells) for record in sample)
        width = max(widths, key=lambda n: (widths[n] if n > 1 else 0, n))
        start = next((i for i, r in enumerate(sample) if not _is_title(r, width, is_gap)), 0)
        rows = [record for record in sample[start:] if len(record.cells) == width] or sample[:1]
        heading = Heading([record.cells for record in rows], is_gap)
        place = 0 if options.header is False else heading.titles()
        top = rows[place]

        has_header = heading.has_names(place) if options.header is None else options.header
        if has_header:
            adjoining = takewhile(lambda r: len(r.cells) == width, sample[sample.index(top) + 1 :])
            return file._headed(top, list(islice(adjoining, heading.units(place))))
        file = replace(file, names=_names([""] * width), first_line=top.line)
        for record in sample[:start]:  # with no header to stand above, these are data
            if sum(bool(cell.strip()) for cell in record.cells) > 1:
                raise file._ragged(record)
        if has_header is None:
            raise InputError(
                f"{path}, line {top.line} could be column names or data. "
                "Pass --header or --no-header."
            )
        return file

    def _headed(
        self, names: TextRecord, units: list[TextRecord], is_verbatim: bool = False
    ) -> Self:
        return replace(
            self,
            names=_names(names.cells, is_verbatim),
            units=tuple(tuple(map(str.strip, record.cells)) for record in units),
            header_line=names.line,
            first_line=[names, *units][-1].line + 1,
        )

    def records(self) -> Iterator[TextRecord]:
        """Everything in the file: titles, the header and blank lines too."""
        taken: list[str] = []
        ended = False

        def lines() -> Iterator[str]:
            nonlocal ended
            for number, text in enumerate(read_lines(self.path, self.encoding)):
                taken.append(text)
                yield text if number else text.removeprefix(BOM)
            ended = True

        line = 1
        try:
            for cells in csv.reader(lines(), delimiter=self.delimiter, skipinitialspace=True):
                if ended:
                    raise csv.Error("the file ends inside a quote")
                yield TextRecord(line, "".join(taken), cells)
                line += len(taken)
                taken.clear()
        except csv.Error as error:
            raise InputError(
                f"{self.path}, line {line:,}: {error}. The file is truncated, or a quote is not "
                "closed."
            ) from error

    def is_data(self, record: TextRecord) -> bool:
        if record.line < self.first_line or record.line == self.totals_line or record.is_blank:
            return False
        if len(record.cells) != len(self.names):
            raise self._ragged(record)
        return True

    def is_units(self, record: TextRecord) -> bool:
        is_under_names = self.header_line is not None and self.header_line < record.line
        return is_under_names and record.line < self.first_line and not record.is_blank

    def is_quoted(self, record: TextRecord, place: int) -> bool:
        return place < len(self.names) and self.split(record)[1][place].lstrip().startswith('"')

    @cached_property
    def quoted_columns(self) -> set[int]:
        """The columns whose values the file quotes as a habit."""
        records = islice(filter(self.is_data, self.records()), SAMPLE_RECORDS)
        columns = zip(*(self.split(record)[1] for record in records), strict=True)
        starts = ([field.lstrip()[0] for field in fields if field.strip()] for fields in columns)
        return {place for place, marks in enumerate(starts) if marks.count('"') > len(marks) / 2}

    def split(self, record: TextRecord) -> tuple[str, list[str], str]:
        """A record as it is written: any byte-order mark, its fields with their quotes, its end."""
        text = record.raw.rstrip("\r\n")
        mark, end = BOM * (record.line == 1 and text.startswith(BOM)), record.raw[len(text) :]
        text, delimiter = text.removeprefix(mark), re.escape(self.delimiter)
        if '"' not in text and self.delimiter != " ":
            return mark, text.split(self.delimiter), end
        field = rf'( *(?:"(?:[^"]|"")*")?[^{delimiter}]*){delimiter}'
        return mark, re.findall(field, text + self.delimiter), end

    def _ragged(self, record: TextRecord) -> InputError:
        return InputError(
            f"{self.path}, line {record.line:,} has {len(record.cells)} cells, but the table has "
            f"{len(self.names)} columns. The file is truncated or ragged: mend that line, or pass "
            f"--delimiter if it is not {self.delimiter!r}."
        )


@contextmanager
def open_bytes(path: Path, mode: str) -> Iterator[BinaryIO]:
    """Through the compression that the suffix names. fsspec's own files are slow line by line."""
    with path.open(mode) as raw, compr[infer_compression(path.name)](raw, mode=mode[0]) as file:
        yield file


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    try:
        with open_bytes(path, "rb") as file:
            yield from io.TextIOWrapper(file, encoding, newline="")
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path} cannot be read as {encoding} text. Pass its --encoding, such as cp1252 or "
            "utf-16."
        ) from error
    except (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is truncated or cannot be read ({error}).") from error


def _delimiter(path: Path, options: TextOptions) -> str:
    if options.delimiter is not None:
        delimiter = {"tab": "\t", "\\t": "\t"}.get(options.delimiter, options.delimiter)
        if len(delimiter) != 1 or delimiter in '"\r\n':
            raise InputError(f"--delimiter takes one character, or tab; not {delimiter!r}.")
        return delimiter
    sample = ""
    for number, line in enumerate(islice(read_lines(path, options.encoding), SAMPLE_RECORDS)):
        sample += line.replace("\0", "")  # CleverCSV fails on one
        if len(sample) > SNIFFED_CHARACTERS and number > 5:
            break
    default = "\t" if suffix_of(path) in (".tsv", ".tab") else ","
    present = [delimiter for delimiter in DELIMITERS if delimiter in sample]
    if len(present) < 2:
        return present[0] if present else default
    dialect = clevercsv.Detector().detect(sample[: 10**6], present, method="consistency")
    return (dialect and dialect.delimiter) or default


def _is_title(record: TextRecord, width: int, is_gap: Callable[[str], bool]) -> bool:
    """Spreadsheets pad a title with empty cells."""
    first, *rest = (cell.strip() for cell in record.cells)
    alone = width > 1 and not any(rest) and not is_numeral(first) and not is_gap(first)
    return len(record.cells) != width or alone


def unnamed(place: int) -> str:
    return f"column_{place}"


def _names(cells: list[str], is_verbatim: bool = False) -> tuple[str, ...]:
    """A column without a name gets its number, and a name that repeats gets a count."""
    names: dict[str, None] = {}
    for place, cell in enumerate(cells, start=1):
        name = base = cell if is_verbatim else cell.strip() or unnamed(place)
        times = 1
        while name in names:
            name = f"{base} ({(times := times + 1)})"
        names[name] = None
    return tuple(names)
