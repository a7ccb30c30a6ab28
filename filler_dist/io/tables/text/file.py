"""What the head of one file tells: its dialect, its titles and header, and where its rows start."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice, takewhile
from typing import NamedTuple, Self

from filler_dist.errors import InputError
from filler_dist.io.base import TextOptions, Verbatim, suffix_of
from filler_dist.io.tables.table import check_has_rows, check_width
from filler_dist.io.tables.text.heading import Heading
from filler_dist.io.tables.text.numerals import is_numeral
from filler_dist.io.tables.text.records import Records
from filler_dist.io.tables.text.rows import TextRows, is_empty, ragged, unclosed
from filler_dist.io.tables.text.streams import BOM, Stream, decoded, exact_encoding
from filler_dist.storage.paths import AnyPath

DELIMITERS = [",", ";", "\t", "|"]
TABBED = (".tsv", ".tab")
SAMPLE_RECORDS, SNIFFED_CHARACTERS = 200, 8000
WIDE_SAMPLE = 4 * SNIFFED_CHARACTERS
QUOTED = re.compile(r'"[^"]*"')


class TextRecord(NamedTuple):
    line: int
    raw: str  # as in the file, with its line ending
    cells: list[str]

    @property
    def is_blank(self) -> bool:
        return not any(map(str.strip, self.cells))

    @property
    def ending(self) -> str:
        return self.raw[len(self.raw.rstrip("\r\n")) :]


@dataclass(frozen=True)
class TextFile:
    path: AnyPath
    encoding: str
    delimiter: str
    names: tuple[str, ...] = ()
    units: tuple[tuple[str, ...], ...] = ()  # the header rows under the names
    header_line: int | None = None  # of the names
    first_line: int = 1  # of the data
    totals_line: int | None = None
    ending: str = ""  # of its lines
    quoted_columns: tuple[int, ...] = ()  # whose values it quotes as a habit
    start: int = 0  # the offset of the first line of data
    size: int = 0  # the offset of its end
    copy: AnyPath | None = None  # in plain UTF-8, if it is large and cannot be read by the range

    @property
    def stream(self) -> Stream:
        return Stream(self.copy) if self.copy else Stream(self.path, self.encoding)

    @classmethod
    def sniff(cls, path: AnyPath, options: TextOptions, gaps: frozenset[str]) -> Self:
        """`gaps` are the spellings of one, in lower case."""
        encoding = exact_encoding(path, options.encoding)
        file = cls(path, encoding, _delimiter(path, encoding, options))
        head, sample = [], []
        with decoded(path, encoding) as text:
            for record in file.records(text):
                head.append(record)
                sample += [] if record.is_blank else [record]
                if len(sample) == SAMPLE_RECORDS:
                    break
        check_has_rows(len(sample), path)
        if isinstance(options, Verbatim):
            file = file._headed(head[0], [], is_verbatim=True)
        else:
            file = file._judged(sample, options.header, lambda cell: cell.lower() in gaps)

        above = "".join(record.raw for record in head if record.line < file.first_line)
        above = above or BOM * head[0].raw.startswith(BOM)
        rows = (x for x in sample if x.line >= file.first_line and len(x.cells) == len(file.names))
        data = "".join(x.raw if x.line > 1 else x.raw.removeprefix(BOM) for x in rows).encode()
        return replace(
            file,
            ending=next((record.ending for record in reversed(head) if record.ending), ""),
            quoted_columns=file._quoted_columns(data),
            start=file.stream.offset(above.encode()),
        )

    def records(self, text: Iterable[str], line: int = 1) -> Iterator[TextRecord]:
        """Of any width, and one at a time: for what stands above and below the rows."""
        taken: list[str] = []
        ended = False

        def lines() -> Iterator[str]:
            nonlocal ended
            for own in text:
                taken.append(own)
                yield own.removeprefix(BOM) if line == len(taken) == 1 else own
            ended = True

        try:
            for cells in csv.reader(lines(), delimiter=self.delimiter, skipinitialspace=True):
                if ended:
                    raise unclosed(line).error(self.path)
                yield TextRecord(line, "".join(taken), cells)
                line += len(taken)
                taken.clear()
        except csv.Error as error:
            raise unclosed(line, error).error(self.path) from error

    def is_units(self, record: TextRecord) -> bool:
        is_under_names = self.header_line is not None and self.header_line < record.line
        return is_under_names and record.line < self.first_line and not record.is_blank

    def _judged(
        self, sample: list[TextRecord], header: bool | None, is_gap: Callable[[str], bool]
    ) -> Self:
        # Where as many records have one width as another, the wider are the table.
        widths = Counter(len(record.cells) for record in sample)
        width = max(widths, key=lambda n: (widths[n] if n > 1 else 0, n))
        check_width([""] * width, self.path)
        start = next((i for i, r in enumerate(sample) if not _is_title(r, width, is_gap)), 0)
        rows = [record for record in sample[start:] if len(record.cells) == width] or sample[:1]
        heading = Heading([record.cells for record in rows], is_gap)
        place = 0 if header is False else heading.titles()
        top = rows[place]

        has_header = heading.has_names(place) if header is None else header
        if has_header:
            adjoining = takewhile(lambda r: len(r.cells) == width, sample[sample.index(top) + 1 :])
            return self._headed(top, list(islice(adjoining, heading.units(place))))
        for record in sample[:start]:  # with no header to stand above, these are data
            if sum(bool(cell.strip()) for cell in record.cells) > 1:
                raise ragged(record.line, len(record.cells), width, self.delimiter).error(self.path)
        if has_header is None:
            raise InputError(
                f"{self.path}, line {top.line} could be column names or data. "
                "Pass --header or --no-header."
            )
        return replace(self, names=_names([""] * width), first_line=top.line)

    def _headed(
        self, names: TextRecord, units: list[TextRecord], is_verbatim: bool = False
    ) -> Self:
        last = [names, *units][-1]
        return replace(
            self,
            names=_names(names.cells, is_verbatim),
            units=tuple(tuple(map(str.strip, record.cells)) for record in units),
            header_line=names.line,
            first_line=last.line + len(last.raw.encode().splitlines()),
        )

    def _quoted_columns(self, data: bytes) -> tuple[int, ...]:
        if b'"' not in data:
            return ()
        rows = TextRows(
            Records(data, self.delimiter, True, len(data)), len(self.names), range(0), 0
        )
        marks = ((rows.is_quoted(place), ~is_empty(x)) for place, x in enumerate(rows.columns))
        habits = (quoted.sum() > (quoted | present).sum() / 2 for quoted, present in marks)
        return tuple(place for place, is_habit in enumerate(habits) if is_habit)


def _delimiter(path: AnyPath, encoding: str, options: TextOptions) -> str:
    if options.delimiter is not None:
        delimiter = {"tab": "\t", "\\t": "\t"}.get(options.delimiter, options.delimiter)
        if len(delimiter) != 1 or delimiter in '"\r\n':
            raise InputError(f"--delimiter takes one character, or tab; not {delimiter!r}.")
        return delimiter
    sample = ""
    with decoded(path, encoding) as text:
        for number, line in enumerate(islice(text, SAMPLE_RECORDS)):
            sample += line.replace("\0", "")  # CleverCSV fails on one
            if len(sample) > SNIFFED_CHARACTERS and number > 5:
                break
    default = "\t" if suffix_of(path) in TABBED else ","
    present = [delimiter for delimiter in DELIMITERS if delimiter in sample]
    if len(present) < 2:
        return present[0] if present else default
    if len(sample) > WIDE_SAMPLE:  # CleverCSV takes seconds, and so many columns leave no doubt
        regular = [x for x in present if _is_regular(sample, x)]
        if len(regular) == 1:
            return regular[0]
    from clevercsv import Detector  # a slow import, which most files do without

    dialect = Detector().detect(sample[: 10**6], present, method="consistency")
    return (dialect and dialect.delimiter) or default


def _is_regular(sample: str, delimiter: str) -> bool:
    """Whether most lines have one number of cells, and more than one."""
    lines = (QUOTED.sub("", line) for line in sample.splitlines())
    counts = Counter(line.count(delimiter) for line in lines)
    ((count, times),) = counts.most_common(1)
    return count > 0 and times > counts.total() / 2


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
