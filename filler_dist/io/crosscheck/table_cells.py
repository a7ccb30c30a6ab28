"""Comparing the cells of two tables, whatever type each gives a column."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from filler_dist.io.crosscheck import Discrepancies, Terms, numbers_in, off_the_line
from filler_dist.io.crosscheck.tables import FOLDER, ORIGIN, TEXT
from filler_dist.io.crosscheck.text import unpadded

GAP_SPELLINGS = ("na", "n/a", "nan", "null", "?", "#n/a", "<na>")
NUMBER = r"^-?(([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|(?i:inf|infinity))$"


@dataclass(frozen=True)
class CellRules:
    terms: dict[str, Terms]  # by column; those of any other are under ""
    decimal: str | None

    def compare(self, before: pa.RecordBatch, after: pa.RecordBatch, row: int) -> Discrepancies:
        """They begin at this `row` of the output."""
        found, columns = Discrepancies(), dict(zip(after.schema.names, after.columns, strict=True))
        for field, column in zip(before.schema, before.columns, strict=True):
            if field.name in columns:
                changed = self._changed(field, _simple(column), _simple(columns[field.name]))
                found = found.merge(Discrepancies.on_cells(field.name, changed, [row]))
            else:
                found = found.merge(Discrepancies([f"there is no {field.name}"]))
        return found

    def _changed(self, field: pa.Field, before: pa.Array, after: pa.Array) -> np.ndarray:
        """Text does not say which decimal mark it has: one of the two must suit the column."""
        terms, origin = self.terms.get(field.name, self.terms[""]), _origin(field)
        if terms.scaled_along is None and before.equals(after):
            return np.zeros(len(before), bool)
        fewest = np.ones(len(before), bool)
        for mark in (self.decimal or ".,") if origin == TEXT else ".":
            observed = ~_gaps(before, origin, mark, terms)
            if terms.scaled_along is not None:
                values, scores = _numbers(before, mark), _numbers(after, mark)
                changed = off_the_line(values, scores, observed, (0,))
            else:
                changed = observed & ~_same(before, after, origin, mark)
            if not (fewest := min(fewest, changed, key=np.sum)).any():
                break
        return fewest


def _origin(field: pa.Field) -> bytes | None:
    return (field.metadata or {}).get(ORIGIN)


def _simple(column: pa.Array) -> pa.Array:
    """In a type that Arrow's functions take."""
    kind = column.type
    if types.is_dictionary(kind):
        return _simple(column.dictionary).take(column.indices)
    if types.is_string_view(kind) or types.is_large_string(kind) or types.is_null(kind):
        return column.cast(pa.string())
    return column.cast(pa.float32()) if types.is_float16(kind) else column


def _gaps(column: pa.Array, origin: bytes | None, mark: str, terms: Terms) -> np.ndarray:
    gaps = _flags(column.is_null(nan_is_null=True))
    spellings = {text.strip().lower() for text in terms.missing}
    if origin == TEXT:
        cleared = {text.strip().lower() for text in terms.not_missing}
        spellings |= set(GAP_SPELLINGS) - cleared | {""}
    if spellings and not _is_number(column):
        gaps |= _flags(pc.is_in(pc.utf8_lower(unpadded(_text(column))), pa.array(spellings)))
    if markers := numbers_in(terms.missing):
        precision = np.float32 if types.is_float32(column.type) else np.float64
        numbers = _numbers(column, mark)
        for marker in markers:
            tolerance = 1.001e-3 if 1e19 < abs(marker) < np.inf else 0  # huge ones are inexact
            gaps |= np.isclose(numbers, np.float64(precision(marker)), tolerance, 0)
    return gaps


def _same(before: pa.Array, after: pa.Array, origin: bytes | None, mark: str) -> np.ndarray:
    if _is_number(before) and before.type == after.type:
        return _flags(pc.equal(before, after))
    if _is_number(before) or (origin == TEXT and _is_number(after)):
        return _same_numbers(before, after, mark)
    if origin is None and not types.is_string(after.type):
        with suppress(pa.ArrowException):  # the unit of a time may differ
            after = _in_type_of(before, after)
    old, new = _text(before), _text(after)
    if origin == TEXT:
        old, new = unpadded(old), unpadded(new)
    elif origin == FOLDER and types.is_floating(after.type):
        return _same_numbers(before, after, mark)
    elif types.is_boolean(before.type) or types.is_boolean(after.type):
        old, new = pc.utf8_lower(old), pc.utf8_lower(new)
    elif types.is_timestamp(before.type) and before.type != after.type:
        old, new = map(_to_microseconds, (old, new))
    return _flags(pc.equal(old, new))


def _same_numbers(before: pa.Array, after: pa.Array, mark: str) -> np.ndarray:
    old, new = _numbers(before, mark), _numbers(after, mark)
    if types.is_float32(before.type):  # its text has only the digits that tell it apart
        new = new.astype(np.float32)
    same = np.isclose(old, new, 1e-15, 0) if types.is_decimal(before.type) else old == new
    if types.is_integer(before.type) or types.is_integer(after.type):
        is_long = abs(old) >= 2**53  # float64 would hide a change in the last digits
        if is_long.any() and not types.is_floating(after.type):
            digits = (
                pc.replace_substring_regex(_text(x), r"^\W*0+|\D", "") for x in (before, after)
            )
            same &= ~is_long | _flags(pc.equal(*digits))
    return np.asarray(same)


def _in_type_of(model: pa.Array, column: pa.Array) -> pa.Array:
    if types.is_timestamp(column.type) and column.type.unit == "ns" and column.type != model.type:
        column = pc.floor_temporal(column, unit="microsecond")  # as int96 is read
    return column.cast(model.type)


def _to_microseconds(times: pa.Array) -> pa.Array:
    cut = pc.replace_substring_regex(times, r"(\.\d{6})\d+", r"\1")
    return pc.replace_substring_regex(cut, r"(?:\.0+|(\.\d*[1-9])0*)\b|\.0+(Z)", r"\1\2")


def _numbers(column: pa.Array, mark: str) -> np.ndarray:
    """NaN for whatever is no number."""
    if not _is_number(column):
        text = unpadded(_text(column))
        is_bare = pc.match_substring_regex(text, NUMBER if mark == "." else r"^-?[0-9]+$")
        others = pc.invert(is_bare.fill_null(True))  # few, as a rule, and slow to clean
        column = pc.replace_with_mask(text, others, _numerals(text.filter(others), mark))
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _numerals(text: pa.Array, mark: str) -> pa.Array:
    """Without currencies, percent signs and grouping, and with a point and a plain minus."""
    group = "," if mark == "." else "."
    for pattern, replacement in [
        (rf"[{group}'\pZ]([0-9]{{3}})\b", r"\1"),
        (r"[\p{Sc}%\pZ]|^\+", ""),
        (r"^\((.*)\)$|^(.*)-$|^\x{2212}", r"-\1\2"),
        *([(r"\.", "x"), (",", ".")] if mark == "," else []),
    ]:
        text = pc.replace_substring_regex(text, pattern, replacement)
    return pc.if_else(pc.match_substring_regex(text, NUMBER), text, None)


def _text(column: pa.Array) -> pa.Array:
    kind = column.type
    if types.is_string(kind) or types.is_primitive(kind) or types.is_decimal(kind):
        return column.cast(pa.string())
    return pa.array([None if x is None else str(x) for x in column.to_pylist()], pa.string())


def _is_number(column: pa.Array) -> bool:
    kind = column.type
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind))


def _flags(answers: pa.Array) -> np.ndarray:
    return np.array(answers.fill_null(False), bool)
