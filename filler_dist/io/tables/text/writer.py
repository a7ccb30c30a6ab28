"""Writing delimited text: from text, with all but the gaps kept, or from typed columns."""

import io
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any

import pyarrow as pa
import pyarrow.csv

from filler_dist.errors import InputError
from filler_dist.io.base import suffix_of
from filler_dist.io.tables.arrow import as_text, is_opaque, is_string, merged
from filler_dist.io.tables.table import Changes, Fragment, TableBatch, TableWriter
from filler_dist.io.tables.text.edits import Editor
from filler_dist.io.tables.text.file import TABBED, TextFile, TextRecord
from filler_dist.io.tables.text.streams import BOM, UTF8, compressing
from filler_dist.io.tables.text.table import TextBatch, TextTable

COPY_BYTES = 2**22


class TextWriter(TableWriter):
    def write(
        self, number: int, batches: Iterable[tuple[TableBatch, Changes]], to: IO[bytes]
    ) -> None:
        own = self.table.files[self.table.pieces[number].file]
        with compressing(to, own if self.is_folder else self.path) as file:
            if isinstance(self.table, TextTable):
                PieceCopy.of(self, self.table, number).write(batches, file)
            else:
                self._write_typed(number, batches, file)

    def join(
        self, fragments: Iterable[Fragment], provenance: dict[str, Any], to: IO[bytes]
    ) -> None:
        """Text has no room for the provenance."""
        for fragment in fragments:
            with fragment() as part:
                shutil.copyfileobj(part, to, COPY_BYTES)

    def _write_typed(
        self, number: int, batches: Iterable[tuple[TableBatch, Changes]], to: IO[bytes]
    ) -> None:
        delimiter = "\t" if suffix_of(self.path) in TABBED else ","

        def write(columns: list[pa.Array], is_header: bool = False) -> None:
            options = pyarrow.csv.WriteOptions(include_header=is_header, delimiter=delimiter)
            pyarrow.csv.write_csv(
                pa.table(columns, names), text := pa.BufferOutputStream(), options
            )
            to.write(text.getvalue())

        names = [*self.table.variables, *self.added]
        if not (number or self.turn.number):
            write([pa.array([], pa.string())] * len(names), is_header=True)
        for batch, changes in batches:
            columns = merged(batch.to_arrow(), changes).columns
            write([as_text(x) if is_opaque(x.type) or is_string(x.type) else x for x in columns])


@dataclass(frozen=True)
class PieceCopy:
    """A piece's rows, and whatever else stands between them and those of the next piece."""

    file: TextFile
    model: TextFile  # whose header and encoding the output has
    editor: Editor
    added: list[str]  # the names of the columns that the output gains
    span: range
    line: int
    ending: str  # for a last line without one, if another file or draw follows

    @classmethod
    def of(cls, writer: TextWriter, table: TextTable, number: int) -> "PieceCopy":
        piece, following = table.pieces[number], table.pieces[number + 1 : number + 2]
        file = table.text_files[piece.file]
        model = file if writer.is_folder else table.text_files[0]
        is_first = not number or table.pieces[number - 1].file != piece.file
        is_last = not following or following[0].file != piece.file
        # What stands above a file's rows comes before the first draw, and totals after the last.
        (start, stop, line, _), turn = piece.place, writer.turn
        if is_first:
            has_head = file is model and not turn.number
            start, line = (0, 1) if has_head else (file.start, file.first_line)
        end = file.size if turn.is_last else max(stop, file.start)
        span = range(start, end if is_last else following[0].place[0])
        runs_on = is_last and (not turn.is_last or (following and not writer.is_folder))

        delimiter = (
            file.delimiter if writer.is_folder else _delimiter(model, suffix_of(writer.path))
        )
        marks = {name: table.columns[x.beside].style.mark for name, x in writer.added.items()}
        editor = Editor(delimiter, set(model.quoted_columns), marks, not writer.is_folder)
        added = [*(() if writer.is_folder else table.added_keys), *writer.added]
        ending = file.ending or model.ending or "\n" if runs_on else ""
        return cls(file, model, editor, added, span, line, ending)

    def write(self, batches: Iterable[tuple[TableBatch, Changes]], to: IO[bytes]) -> None:
        is_open = False
        for text in filter(len, self._texts(batches)):
            to.write(self._encoded(text))
            is_open = bytes(text[-1:]) not in b"\r\n"
        if is_open:
            to.write(self._encoded(self.ending.encode()))

    def _texts(self, batches: Iterable[tuple[TableBatch, Changes]]) -> Iterator[bytes | memoryview]:
        offset, line = self.span.start, self.line
        for batch, changes in batches:
            assert isinstance(batch, TextBatch)
            yield from self._other_records(range(offset, batch.rows.span.start), line)
            yield self.editor.edited(batch, changes)
            offset, line = batch.rows.span.stop, batch.rows.next_line
        yield from self._other_records(range(offset, self.span.stop), line)

    def _other_records(self, span: range, line: int) -> Iterator[bytes]:
        """Titles, the header, blank lines and totals."""
        if not span:
            return
        text = io.StringIO(self.file.stream.text(span), newline="")
        for record in self.file.records(text, line):
            yield self._rewritten(record).encode()

    def _rewritten(self, record: TextRecord) -> str:
        file, cells = self.file, []
        if record.line == file.header_line:
            cells = self.added
        elif file.is_units(record) or record.line == file.totals_line:
            cells = [""] * len(self.added)
        if self.editor.delimiter != file.delimiter:
            mark = BOM * (record.line == 1 and record.raw.startswith(BOM))
            return mark + self.editor.line(record.cells + cells) + record.ending
        if not cells:
            return record.raw
        text = record.raw.removesuffix(record.ending)
        return text + file.delimiter + self.editor.line(cells) + record.ending

    def _encoded(self, text: bytes | memoryview) -> bytes | memoryview:
        if (encoding := self.model.encoding) == UTF8:
            return text
        try:
            return str(text, UTF8).encode(encoding)
        except UnicodeEncodeError as error:
            raise InputError(
                f"The output needs {error.object[error.start : error.end]!r}, which {encoding} "
                f"cannot spell. Convert {self.file.path.name} to UTF-8, or write Parquet."
            ) from None


def _delimiter(file: TextFile, suffix: str) -> str:
    """Of an output with this suffix."""
    if suffix in TABBED:
        return "\t"
    return "," if suffix == ".csv" and suffix_of(file.path) in TABBED else file.delimiter
