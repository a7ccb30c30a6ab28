"""One file of delimited text: its records, its dialect, and where its data starts."""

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
from itertools import islice, takewhile
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

import clevercsv
from fsspec.compression import compr
from fsspec.utils import infer_compression

from filler_dist.errors import InputError
from filler_dist.io.base import TextOptions, Verbatim, suffix_of
from filler_dist.io.tables.heading import Heading
from filler_dist.io.tables.numerals import is_numeral

BOM = "\ufeff"
DELIMITERS = [",", ";", "\t", "|"]
SAMPLE_RECORDS, SNIFFED_CHARACTERS = 200, 8000
TOTAL = re.compile(r"((grand )?totals?|sum):?", re.IGNORECASE)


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
