"""The first reading of text, which cuts the files into pieces and gathers the columns' evidence.

A quote can hide a line break, so only all that precedes a line shows whether a record starts there.
Each task guesses its start. The guess was right if the task before it stopped there, and otherwise
the task is run again.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise
from typing import NamedTuple

from filler_dist.blocks.executor import Executor
from filler_dist.io.tables.table import Piece
from filler_dist.io.tables.text.evidence import Cell, Census, Evidence, Known, Question, merge_all
from filler_dist.io.tables.text.file import TextFile
from filler_dist.io.tables.text.rows import BadRecord, guess_start, read_rows


class RangeTask(NamedTuple):
    """To read the records that start in a range of a file."""

    number: int
    file_number: int
    file: TextFile
    keys: Sequence[str]
    span: range
    is_exact: bool  # a record is known to start where the range does
    known: Known


class Total(NamedTuple):
    """A row that calls itself one, counted from the start of its task."""

    row: int
    line: int
    offset: int


@dataclass
class Found:
    task: RangeTask
    start: int
    stop: int
    rows: int = 0
    lines: int = 0
    is_simple: bool = True
    columns: list[Evidence] = field(default_factory=list)
    totals: list[Total] = field(default_factory=list)  # the first two
    fault: BadRecord | None = None  # which a wrong guess may have caused


@dataclass(frozen=True)
class RangeReader:
    questions: Sequence[Question]

    def __call__(self, task: RangeTask) -> Found:
        file, start = task.file, task.span.start
        dialect = file.stream, file.delimiter, len(file.names)
        start = start if task.is_exact else guess_start(*dialect, start)
        found, quoted = Found(task, start, start), set(file.quoted_columns)
        spellings = frozenset().union(*{question.spellings for question in self.questions})
        try:
            for rows in read_rows(*dialect, range(start, task.span.stop)):
                if len(rows):
                    census = Census(rows, task.keys, spellings, task.number)
                    known = task.known.after(found.columns)
                    questions = enumerate(self.questions)
                    columns = [census.evidence(n, x, known, n in quoted) for n, x in questions]
                    found.columns = merge_all(found.columns, columns)
                    for row in census.totals()[: 2 - len(found.totals)].tolist():
                        above = rows.records.data[: rows.records.starts[rows.numbers[row]]]
                        offset = rows.span.start + file.stream.offset(above)
                        found.totals.append(Total(found.rows + row, int(rows.lines[row]), offset))
                found.stop, found.lines = rows.span.stop, rows.next_line
                found.rows += len(rows)
                found.is_simple = found.is_simple and rows.is_simple
        except BadRecord as fault:
            found.fault = fault.with_traceback(None)
        return found


class Reading:
    """One pass over all files.

    A piece's place is its start, its stop, its first line, and whether all its rows are simple.
    """

    def __init__(
        self,
        files: Sequence[TextFile],
        keys: Sequence[Sequence[str]],
        questions: Sequence[Question],
        executor: Executor,
        piece_bytes: int,
        may_have_totals: bool,
    ) -> None:
        self.files, self.rows = list(files), 0
        self.pieces: list[Piece] = []
        self.columns: list[Evidence] = []
        self._executor, self._reader, self._known = executor, RangeReader(questions), Known()
        self._origins: dict[int, tuple[int, int]] = {}  # each task's file and first line

        spans = [(n, span) for n, file in enumerate(files) for span in _cut(file, piece_bytes)]
        tasks = (
            RangeTask(number, n, files[n], keys[n], span, span.start == files[n].start, self._known)
            for number, (n, span) in enumerate(spans)
        )
        results = executor.map("read", self._reader, tasks, len(spans), is_brief=True)
        for number, own in groupby(results, lambda found: found.task.file_number):
            self._add_file(number, own, may_have_totals)

    def where(self, cell: Cell) -> str:
        file, line = self._origins[cell.piece]
        return f"{self.files[file].path.name}, line {line + cell.line:,}"

    def _add_file(self, number: int, results: Iterator[Found], may_have_totals: bool) -> None:
        """A last row that alone is labelled as a total is, like a title, no part of the table."""
        file, last, totals = self.files[number], None, 0
        for found in self._chained(file, results):
            if found.rows:
                if last:
                    self._add(last)
                last, totals = found, totals + len(found.totals)
        if last and may_have_totals and totals == 1:
            for total in (x for x in last.totals if x.row == last.rows - 1):
                line = self._origins[last.task.number][1] + total.line
                self.files[number] = replace(file, totals_line=line)
                last = self._again(last.task, range(last.start, total.offset))
                break
        if last and last.rows:
            self._add(last)
        if not self.pieces or self.pieces[-1].file != number:
            place = file.start, file.start, file.first_line, True
            self.pieces.append(Piece(number, self.rows, self.rows, place))

    def _chained(self, file: TextFile, results: Iterator[Found]) -> Iterator[Found]:
        """Each starts where the one before it stopped."""
        offset, line = file.start, file.first_line
        for found in results:
            task = found.task
            if offset >= task.span.stop:  # one record spans it
                continue
            if found.start != offset:
                found = self._again(task, range(offset, task.span.stop))
            if found.fault:
                raise found.fault.error(file.path, line)
            self._origins[task.number] = task.file_number, line
            offset, line = found.stop, line + found.lines
            yield found

    def _again(self, task: RangeTask, span: range) -> Found:
        task = task._replace(span=span, is_exact=True, known=self._known)
        (found,) = self._executor.map("read", self._reader, [task], 1)
        return found

    def _add(self, found: Found) -> None:
        file, line = self._origins[found.task.number]
        start, self.rows = self.rows, self.rows + found.rows
        place = found.start, found.stop, line, found.is_simple
        self.pieces.append(Piece(file, start, self.rows, place))
        self.columns = merge_all(self.columns, found.columns)
        self._known = self._known.after(self.columns)


def _cut(file: TextFile, piece_bytes: int) -> list[range]:
    """Into ranges of one size. A file that must be decoded from its start is small."""
    size = file.size - file.start
    count = max(1, -(-size // piece_bytes)) if file.stream.is_seekable else 1
    cuts = (file.start + size * n // count for n in range(count + 1))
    return [range(start, stop) for start, stop in pairwise(cuts)]
