"""A batch's text with its changes spliced in. Every other byte is copied, quotes and all."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from filler_dist.io.tables.table import Changes
from filler_dist.io.tables.text.numerals import SOMETIMES, Style, joined
from filler_dist.io.tables.text.records import SPACE
from filler_dist.io.tables.text.rows import cells_of, is_empty, offsets_of
from filler_dist.io.tables.text.table import TextBatch

STD_DIGITS = 4


class Edits(NamedTuple):
    """Ranges of bytes, and the text that takes the place of each."""

    starts: np.ndarray
    stops: np.ndarray
    texts: pa.Array


class NewCells(NamedTuple):
    """Of one column. Each distinct value is formatted once."""

    rows: np.ndarray
    texts: pa.Array
    codes: np.ndarray  # each row's text


@dataclass(frozen=True)
class Editor:
    delimiter: str  # of the output
    quoted_columns: Collection[int]
    marks: Mapping[str, str]  # each added column's decimal mark
    has_keys: bool  # whether the output gains the partition keys

    def edited(self, batch: TextBatch, changes: Changes) -> bytes | memoryview:
        records, numbers = batch.rows.records, batch.rows.numbers
        kept = np.ones(len(batch), bool) if changes.kept is None else changes.kept
        new = _new_cells(batch, changes, kept)
        # The columns before this one stay in place. The others are written after them.
        is_converted = self.delimiter.encode() != records.delimiter
        width = 0 if is_converted else len(batch.rows.columns)
        edits = self._in_place(batch, {place: x for place, x in new.items() if place < width})

        last = len(batch.cells) if self.has_keys else len(batch.rows.columns)
        fields = [self._whole(batch.cells[n], n, new.get(n)) for n in range(width, last)]
        fields += [self._added(changes.added[name], mark) for name, mark in self.marks.items()]
        if fields:
            texts = pc.binary_join_element_wise(*[""] * bool(width), *fields, self.delimiter)
            stops = records.stops[numbers[kept]]
            starts = stops if width else records.starts[numbers[kept]]
            edits.append(Edits(starts, stops, texts.filter(kept)))
        if len(dropped := numbers[~kept]):
            nothing = pa.repeat("", len(dropped))
            edits.append(Edits(records.starts[dropped], records.ends[dropped], nothing))
        if is_converted:
            edits.append(self._converted_blanks(batch))
        return splice(records.data, edits) if edits else records.data

    def line(self, cells: Sequence[str]) -> str:
        return self.delimiter.join(self._quoted(pa.array(cells, pa.string())).to_pylist())

    def _in_place(self, batch: TextBatch, new: Mapping[int, NewCells]) -> list[Edits]:
        """All columns at once. A field that is padded keeps a space."""
        if not new:
            return []
        rows, texts, codes = zip(*new.values(), strict=True)
        counts, sizes = list(map(len, rows)), list(map(len, texts))
        always = np.repeat([place in self.quoted_columns for place in new], sizes)
        shifts = np.repeat(np.cumsum(sizes) - sizes, counts)
        fields = self._quoted(pa.concat_arrays(texts), always).take(np.concatenate(codes) + shifts)
        records, numbers = batch.rows.records, batch.rows.numbers[np.concatenate(rows)]
        starts, stops = records.fields(numbers, np.repeat(list(new), counts))
        return [Edits(starts + (records.bytes[starts] == SPACE), stops, fields)]

    def _whole(self, cells: pa.Array, place: int, new: NewCells | None) -> pa.Array:
        if new is None:
            return self._quoted(cells)
        is_new = np.zeros(len(cells), bool)
        is_new[new.rows] = True
        cells = pc.replace_with_mask(cells, pa.array(is_new), new.texts.take(new.codes))
        return self._quoted(cells, is_new & (place in self.quoted_columns))

    def _added(self, values: np.ndarray, mark: str) -> pa.Array:
        """Floats, such as standard deviations, get their column's decimal mark."""
        if values.dtype.kind == "b":
            return pc.if_else(values, "True", "False")
        if values.dtype.kind != "f":
            return self._quoted(pa.array(values).cast(pa.string()))
        distinct, codes = np.unique(_significant(values), return_inverse=True)
        style = Style(mark, decimals=1, exponents=SOMETIMES)  # or zeros would pass for integers
        return self._quoted(style.format_all(distinct)).take(codes)

    def _converted_blanks(self, batch: TextBatch) -> Edits:
        records = batch.rows.records
        is_blank = records.starts < records.stops
        is_blank[batch.rows.numbers] = False
        starts, stops = records.starts[is_blank], records.stops[is_blank]
        raws = [
            records.data[start:stop].decode() for start, stop in zip(starts, stops, strict=True)
        ]
        lines = {raw: self.line(cells_of(raw, records.delimiter.decode())) for raw in set(raws)}
        return Edits(starts, stops, pa.array(map(lines.get, raws), pa.string()))

    def _quoted(self, cells: pa.Array, always: np.ndarray | bool = False) -> pa.Array:
        """In quotes where they need them."""
        needs = np.zeros(len(cells), bool) | always
        data = cells.buffers()[2].to_pybytes()
        for special in (self.delimiter, '"', "\n", "\r"):
            if special.encode() in data:
                needs |= np.asarray(pc.match_substring(cells, special))
        if self.delimiter == " ":  # two of them count as one
            needs |= is_empty(cells)
        if not needs.any():
            return cells
        return pc.if_else(needs, joined('"', pc.replace_substring(cells, '"', '""'), '"'), cells)


def _new_cells(batch: TextBatch, changes: Changes, kept: np.ndarray) -> dict[int, NewCells]:
    """By the column's place."""
    table, new = batch.table, {}
    for name in [*changes.fills, *changes.scaled]:
        style = table.columns[name].style
        if name in changes.scaled:
            values, rows = changes.scaled[name], np.flatnonzero(kept)
            style = Style(style.mark, exponents=SOMETIMES)
        else:
            values, are_fills = changes.fills[name]
            rows = np.flatnonzero(are_fills & kept)
        if len(rows):
            new[table.places[name]] = NewCells(rows, *_formatted(values[rows], style))
    return new


def _formatted(values: np.ndarray, style: Style) -> tuple[pa.Array, np.ndarray]:
    if values.dtype.kind not in "iuf":
        return pa.array(values.tolist(), pa.string()), np.arange(len(values))
    encoded = pa.array(values).dictionary_encode()
    return style.format_all(encoded.dictionary.to_numpy()), encoded.indices.to_numpy()


def _significant(values: np.ndarray) -> np.ndarray:
    """Rounded to a few digits. Dividing by a power of ten that is exact leaves no others."""
    values = values.astype(np.float64)
    with np.errstate(all="ignore"):
        decimals = STD_DIGITS - 1 - np.floor(np.log10(np.abs(values)))
        scales = 10.0 ** np.abs(decimals)
        rounded = np.where(
            decimals > 0, np.round(values * scales) / scales, np.round(values / scales) * scales
        )
    is_extreme = np.isfinite(decimals) & (np.abs(decimals) > 22)
    rounded[is_extreme] = [float(f"{x:.{STD_DIGITS}g}") for x in values[is_extreme]]
    return np.where(np.isfinite(decimals), rounded, values)


def splice(data: bytes, edits: Sequence[Edits]) -> memoryview:
    """No ranges overlap. Those that start at one place keep their order."""
    starts, stops = (np.concatenate(x) for x in zip(*(edit[:2] for edit in edits), strict=True))
    order, count = np.argsort(starts, kind="stable"), len(starts)
    # The data as strings, of which every other one stays. The new texts come after them.
    offsets = np.empty(2 * count + 2, np.int32)
    offsets[0], offsets[1:-1:2], offsets[2:-1:2] = 0, starts[order], stops[order]
    offsets[-1] = len(data)
    old = pa.StringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(data))
    picks = np.arange(len(old))
    picks[1::2] = len(old) + order
    result = pa.concat_arrays([old, *(edit.texts for edit in edits)]).take(picks)
    return memoryview(result.buffers()[2])[: offsets_of(result)[-1]]
