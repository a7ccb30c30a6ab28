"""Delimited text with its gaps filled. Every other character is copied, quotes and all."""

import io
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from filler_dist.io.base import suffix_of
from filler_dist.io.tables.delimited import BATCH_CELLS, TextTable
from filler_dist.io.tables.export import FilledTable, write_csv
from filler_dist.io.tables.numerals import SOMETIMES, Style
from filler_dist.io.tables.records import BOM, TextFile, TextRecord, open_bytes

STD_DIGITS = 4


class Edit(NamedTuple):
    """What becomes of one row."""

    kept: bool
    cells: list[tuple[int, str]]  # new text, by column
    added: list[str]
    keys: Sequence[str] = ()  # the cells that the file's folders add


def write_text(filled: FilledTable, path: Path) -> None:
    table, is_tabbed = filled.source.origin, suffix_of(path) in (".tsv", ".tab")
    with open_bytes(path, "wb") as file:
        if isinstance(table, TextTable):
            first = table.files[0]
            leaves_tabs = suffix_of(path) == ".csv" and suffix_of(first.path) in (".tsv", ".tab")
            delimiter = "\t" if is_tabbed else "," if leaves_tabs else first.delimiter
            _write(table, filled, file, delimiter)
        else:
            write_csv(filled, file, "\t" if is_tabbed else ",")


def _write(table: TextTable, filled: FilledTable, target: BinaryIO, delimiter: str) -> None:
    first, edits = table.files[0], _edits(table, filled)
    out = io.TextIOWrapper(target, first.encoding, newline="")
    ending, added = "\n", [*table.keys, *(output.name for output in filled.added)]
    for number, file in enumerate(table.files):
        keys = table.key_cells(number)
        for record in file.records():
            if file.is_data(record):
                edit = next(edits)._replace(keys=keys)
            elif file is not first and record.line < file.first_line:
                continue
            else:
                edit = Edit(True, [], _beside_data(file, record, added))
            if not edit.kept:
                continue
            text = _rewrite(file, record, edit, delimiter, first.quoted_columns)
            own_ending = record.raw[len(record.raw.rstrip("\r\n")) :]
            ending = own_ending or ending
            runs_on = not own_ending and file is not table.files[-1]
            out.write((text if file is first else text.removeprefix(BOM)) + ending * runs_on)
    out.detach()


def _beside_data(file: TextFile, record: TextRecord, added: list[str]) -> list[str]:
    """What the columns that the table gains put in a record that is no data."""
    if record.line == file.header_line:
        return added
    return [""] * len(added) if file.is_units(record) or record.line == file.totals_line else []


def _rewrite(
    file: TextFile, record: TextRecord, edit: Edit, delimiter: str, quoted: set[int]
) -> str:
    if not (edit.cells or edit.added or edit.keys) and delimiter == file.delimiter:
        return record.raw
    mark, fields, end = file.split(record)
    if delimiter != file.delimiter:
        fields = [_field(cell, delimiter) for cell in record.cells]
    fields += [_field(text, delimiter) for text in edit.keys]
    for place, text in edit.cells:
        padding = " " * fields[place].startswith(" ")
        fields[place] = padding + _field(text, delimiter, always=place in quoted)
    return mark + delimiter.join(fields + [_field(text, delimiter) for text in edit.added]) + end


def _field(text: str, delimiter: str, always: bool = False) -> str:
    if always or delimiter in text or '"' in text or "\n" in text or "\r" in text:
        return '"' + text.replace('"', '""') + '"'
    return text


def _edits(table: TextTable, filled: FilledTable) -> Iterator[Edit]:
    layout, step = filled.layout, max(256, BATCH_CELLS // len(table.names))
    places = {name: place for place, name in enumerate(table.names)}
    marks = {x.name: table.styles[x.part.variable.name].mark for x in filled.added}
    for start in range(0, layout.row_count, step):
        rows = slice(start, min(start + step, layout.row_count))
        cells = defaultdict(list)
        for part in layout.parts:
            name = part.variable.name
            values, style = filled.column(name, rows), table.styles[name]
            if layout.is_scaled(part):
                changed, style = np.arange(len(values)), Style(style.mark, exponents=SOMETIMES)
            else:
                changed = np.flatnonzero(filled.imputed(name, rows))
            for row, value in zip(changed.tolist(), values[changed].tolist(), strict=True):
                cells[row].append((places[name], _text(value, style)))
        added = [_added_texts(filled.column(name, rows), mark) for name, mark in marks.items()]
        for row, kept in enumerate(filled.kept(rows).tolist()):
            yield Edit(kept, cells.get(row, []), [column[row] for column in added])


def _added_texts(values: np.ndarray, mark: str) -> list[str]:
    """Floats, such as standard deviations, get their column's decimal mark."""
    if values.dtype.kind != "f":
        return list(map(str, values.tolist()))
    style = Style(mark, exponents=SOMETIMES)
    return [_text(float(f"{x:.{STD_DIGITS}g}"), style) if x else "0" for x in values.tolist()]


def _text(value: str | float, style: Style) -> str:
    if isinstance(value, str):
        return value
    return "" if math.isnan(value) else style.format(value)
