"""Files of delimited text as one table."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from filler_dist.encoding.categorical import null_of
from filler_dist.errors import InputError, listing
from filler_dist.io.base import Opening, TextOptions, Verbatim
from filler_dist.io.tables.arrow import as_numbers, as_objects
from filler_dist.io.tables.table import Contents, Piece, Table, TableBatch, check_width
from filler_dist.io.tables.text.file import TextFile
from filler_dist.io.tables.text.gaps import find_gaps, spellings_anywhere
from filler_dist.io.tables.text.numerals import MARKS, Style
from filler_dist.io.tables.text.pieces import Reading
from filler_dist.io.tables.text.rows import BadRecord, TextRows, read_rows
from filler_dist.io.tables.text.streams import compression_of
from filler_dist.io.tables.text.variables import TextFindings
from filler_dist.storage import objects
from filler_dist.storage.paths import AnyPath
from filler_dist.tuning import tuning

MODEL_COST = 4  # a piece is this many times smaller if a model fills it
DECODED = "decoded"  # the scratch folder
SHARED = ("path", "names", "units", "copy")  # a file's fields that a journal need not repeat


class TextColumn(NamedTuple):
    """How a column's cells are read."""

    style: Style
    gaps: tuple[str, ...]  # as they are written
    has_empty_text: bool  # as a value, in quotes


class TextTable(Table):
    def __init__(self, files: Sequence[AnyPath], contents: Contents, opening: Opening) -> None:
        super().__init__(files, contents, opening)
        details, shared = contents.details, cache(lambda column: column)  # it pickles once
        names = tuple(self.variables)[: details["width"]]
        self.text_files = [
            _restored(path, names, saved, opening)
            for path, saved in zip(files, details["files"], strict=True)
        ]
        # A job may be resumed with another --scratch, or one that has been purged.
        if lost := [x for x in self.text_files if x.copy and not objects.describe(x.copy)]:
            list(opening.executor().map("decode", _copy, lost, len(lost)))
        self.added_keys = _keys(names, opening)
        self.places = {name: place for place, name in enumerate(self.variables)}
        self.columns = {
            name: shared(TextColumn(Style(**style), tuple(gaps), has_empty_text))
            for name, (style, gaps, has_empty_text) in zip(
                self.variables, details["columns"], strict=True
            )
        }
        self.assumed_mark: str | None = details["assumed_mark"]

    @classmethod
    def read_contents(cls, files: Sequence[AnyPath], opening: Opening) -> Contents:
        if opening.text.decimal not in (None, *MARKS):
            raise InputError(f"--decimal takes . or , and not {opening.text.decimal!r}.")
        cost = MODEL_COST if opening.settings.abilities.learns else 1
        piece_bytes = max(1, tuning().piece_bytes // cost)
        text_files = _open_all(files, piece_bytes, opening)
        keys = _keys(text_files[0].names, opening)
        read = partial(
            Reading,
            text_files,
            [[texts[number] for texts in keys.values()] for number in range(len(files))],
            executor=opening.executor(),
            piece_bytes=piece_bytes,
            may_have_totals=not isinstance(opening.text, Verbatim),
        )
        found = TextFindings([*text_files[0].names, *keys], read, opening)
        details = {
            "width": len(text_files[0].names),
            "files": list(map(_saved, found.reading.files)),
            "columns": [
                [vars(found.types.styles[name]), sorted(x.gaps), "" not in question.spellings]
                for (name, question), x in zip(
                    found.questions.items(), found.reading.columns, strict=True
                )
            ],
            "assumed_mark": found.types.assumed_mark,
        }
        return Contents(found.variables(), found.reading.pieces, details)

    def read(self, piece: Piece, names: Sequence[str] | None = None) -> Iterator["TextBatch"]:
        file, (start, stop, line, is_simple) = self.text_files[piece.file], piece.place
        dialect = file.stream, file.delimiter, len(file.names)
        keys = [texts[piece.file] for texts in self.added_keys.values()]
        try:
            for rows in read_rows(*dialect, range(start, stop), line, bool(is_simple)):
                if len(rows):
                    yield TextBatch(self, rows, keys)
        except BadRecord as fault:
            raise fault.error(file.path) from None

    def last_column(self, name: str) -> str:
        first = self.text_files[0]
        return first.names[-1] if first.header_line is None else name

    def reading_of_output(self, options: TextOptions) -> TextOptions:
        """How to read text that was written from this table, so that nothing is guessed anew."""
        has_header = self.text_files[0].header_line is not None
        return replace(options, header=has_header, decimal=options.decimal or self.assumed_mark)


class TextBatch(TableBatch):
    def __init__(self, table: TextTable, rows: TextRows, keys: Sequence[str]) -> None:
        self.table, self.rows, self.keys = table, rows, keys

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def cells(self) -> list[pa.Array]:
        """Of each column, gaps and all."""
        return self.rows.with_keys(self.keys)

    def column(self, name: str) -> np.ndarray:
        variable, values = self.table.variables[name], self._values(name)
        if variable.is_numeric:
            return as_numbers(values, variable.dtype)
        return as_objects(values, null_of(variable.attrs))

    def to_arrow(self) -> pa.RecordBatch:
        """A field keeps what the header rows say of its column."""
        columns, fields = [], []
        for name, variable in self.table.variables.items():
            comment = variable.attrs.get("comment")
            columns.append(self._values(name))
            fields.append(pa.field(name, columns[-1].type, True, comment and {"comment": comment}))
        return pa.RecordBatch.from_arrays(columns, schema=pa.schema(fields))

    def _values(self, name: str) -> pa.Array:
        column, place = self.table.columns[name], self.table.places[name]
        cells, variable = self.cells[place], self.table.variables[name]
        if column.gaps:
            gaps = find_gaps(self.rows, place, cells, column.gaps, column.has_empty_text)
            validity = pa.py_buffer(np.packbits(~gaps, bitorder="little"))
            cells = pa.Array.from_buffers(cells.type, len(cells), [validity, *cells.buffers()[1:]])
        return column.style.parse(cells, variable.dtype) if variable.is_numeric else cells


def _open_all(paths: Sequence[AnyPath], piece_bytes: int, opening: Opening) -> list[TextFile]:
    """With a decoded copy of each large file that cannot be read by the range."""
    for path in paths if opening.is_folder else ():
        if compression_of(path) == "zip":
            raise InputError(
                f"{path} is a zip archive, which a folder of filled files cannot hold. Unpack it, "
                "or write one file."
            )
    executor, files = opening.executor(), list[TextFile]()
    sniff = partial(_open, opening.text, spellings_anywhere(opening.settings), piece_bytes)
    for file in executor.map("open", sniff, paths, len(paths), is_brief=True):
        _check_alike(first := files[0] if files else file, file)
        files.append(replace(file, names=first.names))
    check_width([*first.names, *_keys(first.names, opening)], first.path)

    if large := [number for number, file in enumerate(files) if not file.size]:
        copies = [replace(files[n], copy=_copy_path(files[n].path, opening)) for n in large]
        for number, file in zip(
            large, executor.map("decode", _copy, copies, len(large)), strict=True
        ):
            files[number] = file
    return files


def _open(options: TextOptions, gaps: frozenset[str], most: int, path: AnyPath) -> TextFile:
    """Its size stays 0 if it needs a copy."""
    file = TextFile.sniff(path, options, gaps)
    return replace(file, size=file.stream.size(most) or 0)


def _copy(file: TextFile) -> TextFile:
    return replace(file, size=replace(file, copy=None).stream.copy_to(file.stream.path))


def _copy_path(path: AnyPath, opening: Opening) -> AnyPath:
    return opening.scratch.folder(DECODED) / hashlib.sha256(str(path).encode()).hexdigest()


def _check_alike(first: TextFile, file: TextFile) -> None:
    if (file.names, file.delimiter) != (first.names, first.delimiter):
        raise InputError(
            f"{file.path} has other columns or another delimiter than "
            f"{first.path}: {listing(file.names)}. Fill them one at a time."
        )
    if file.units and first.units and file.units != first.units:
        raise InputError(
            f"{file.path} has other units under its names than {first.path}. "
            "Fill them one at a time."
        )


def _keys(names: Sequence[str], opening: Opening) -> dict[str, list[str]]:
    """The columns that folders add, with each file's cell."""
    keys = opening.partition_keys().items()
    return {key: [text or "" for text in texts] for key, texts in keys if key not in names}


def _saved(file: TextFile) -> dict[str, Any]:
    fields = {name: value for name, value in vars(file).items() if name not in SHARED}
    return fields | {"copy": file.copy and file.copy.name}


def _restored(
    path: AnyPath, names: tuple[str, ...], saved: dict[str, Any], opening: Opening
) -> TextFile:
    copy = saved["copy"] and opening.scratch.folder(DECODED) / saved["copy"]
    file = TextFile(path, names=names, **saved)
    return replace(file, quoted_columns=tuple(file.quoted_columns), copy=copy)
