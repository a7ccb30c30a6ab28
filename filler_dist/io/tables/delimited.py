"""Files of delimited text as one table: which cells are gaps, and which columns are numbers."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from shlex import quote
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from filler_dist.display.progress import Reporter
from filler_dist.encoding.categorical import NULL_ATTRS
from filler_dist.encoding.numeric import cast_or_none
from filler_dist.encoding.roles import MAX_CATEGORIES
from filler_dist.errors import InputError, listing
from filler_dist.io.base import Opening, Verbatim
from filler_dist.io.tables.numerals import EXACT_DIGITS, MARKS, Evidence, Style, is_numeral
from filler_dist.io.tables.records import TextFile, TextRecord, unnamed
from filler_dist.settings import named_values

GAP_SPELLINGS = {"", "na", "n/a", "nan", "null", "?", "#n/a", "<na>"}  # in any case
# Written just so, these are also a country, a language, an element, a province and a surname.
AMBIGUOUS = {"NA", "na", "Na", "Nan", "Null"}
BATCH_CELLS = 2**16
TEXT = np.dtype(object)


def named_spellings(options: Iterable[str], column: str) -> set[str]:
    """The words that --missing or --not-missing gives for a column, in lower case.

    Markers that are numbers are left to the rule that all inputs share.
    """
    texts = (text.strip().lower() for name, text in named_values(options) if name in ("", column))
    return {text for text in texts if not is_numeral(text)}


def whole_markers(options: Iterable[str], column: str) -> list[str]:
    """The whole numbers that --missing gives for a column, as integers are written."""
    texts = (text for name, text in named_values(options) if name in ("", column))
    numbers = (cast_or_none(text, np.dtype(np.int64)) for text in texts)
    return [str(number) for number in numbers if number is not None]


@dataclass
class Vocabulary:
    """A column's spellings of a gap, and its first values, gathered a batch at a time."""

    gaps: set[str] = field(default_factory=set)
    levels: set[str] = field(default_factory=set)
    ambiguous: dict[str, str] = field(default_factory=dict)  # gaps that may be values, and where

    def add(self, gaps: pa.Array, values: pa.Array) -> None:
        self.gaps.update(gaps.unique().to_pylist())
        if len(self.levels) < MAX_CATEGORIES:
            self.levels.update(values.drop_null().unique()[:MAX_CATEGORIES].to_pylist())

    def doubt(self, word: str, among_numbers: set[str]) -> str | None:
        """Why a word may be no gap. `among_numbers` spell the gaps of the file's numbers."""
        if not self.levels:
            return None
        if others := sorted(self.gaps - {word}):
            return f"the column also has gaps written as {describe(others[0])}"
        cased = sorted(level for level in self.levels if _case(level) == _case(word))
        alike = [level for level in cased if len(level) == len(word)]
        # Where the word is the file's own spelling, a level or two like it mean nothing.
        if len(alike) > (len(self.levels) / 2 if word in among_numbers else 0):
            return f"it looks like the level {alike[0]}"
        if among_numbers and word not in among_numbers and len(cased) == len(self.levels):
            return f"other columns have gaps written as {describe(min(among_numbers))}"
        return None


def describe(spelling: str) -> str:
    return spelling or "an empty cell"


def _case(word: str) -> tuple[bool, ...]:
    return word.isalpha(), word.isupper(), word.islower()


class TextTable:
    def __init__(self, paths: list[Path], opening: Opening) -> None:
        settings, options = opening.settings, opening.text
        if options.decimal not in (None, *MARKS):
            raise InputError(f"--decimal takes . or , and not {options.decimal!r}.")
        self.settings, self.decimal, self.is_text = settings, options.decimal, opening.is_text
        self.may_have_totals = not isinstance(options, Verbatim)
        anywhere = GAP_SPELLINGS - named_spellings(settings.not_missing, "") | {""}
        anywhere |= named_spellings((text for _, text in named_values(settings.missing)), "")
        self.files = [
            TextFile.open(path, options, lambda cell: cell.strip().lower() in anywhere)
            for path in paths
        ]
        _check_alike(self.files)
        first, keys = self.files[0], opening.partition_keys()
        self.keys = {key: texts for key, texts in keys.items() if key not in first.names}
        self.names = [*first.names, *self.keys]
        self.spellings = {
            name: (GAP_SPELLINGS | named_spellings(settings.missing, name))
            - named_spellings(settings.not_missing, name)
            for name in self.names
        }
        self.blanks: tuple[str, ...] = ()
        self.roles: dict[str, str] = {}
        self.attrs: dict[str, dict[str, Any]] = {name: {} for name in self.names}
        self.doubts: dict[str, str] = {}
        self.levels: set[str] = set()
        self.integers: set[str] = set()
        self.time_forms: dict[str, str] = {}
        self.styles: dict[str, Style] = {}
        self.dtypes: dict[str, np.dtype] = {}
        self.assumed_mark: str | None = None  # where nothing shows the decimal mark

    def scan(self, reporter: Reporter) -> tuple[int, dict[str, np.dtype]]:
        missing, rows = self.settings.missing, 0
        evidence = {name: Evidence(whole_markers(missing, name)) for name in self.names}
        vocabularies = {name: Vocabulary() for name in self.names}
        with reporter.stage("Read", "rows") as advance:
            for file, records in self._batches():
                places = [_place(file, record) for record in records]
                for place, (name, cells, gaps) in enumerate(self._columns(file, records)):
                    cells = pc.utf8_trim_whitespace(cells)
                    evidence[name].add(values := pc.if_else(gaps, None, cells), places)
                    vocabularies[name].add(cells.filter(gaps), values)
                    _note_ambiguous(vocabularies[name], file, records, place)
                advance(rows := rows + len(records), 0)
        self._settle_types(evidence, rows)
        self._settle_gaps(vocabularies)
        for name, *units in zip(self.files[0].names, *self.files[0].units, strict=True):
            if any(units):
                self.attrs[name]["comment"] = ", ".join(filter(None, units))
        return rows, self.dtypes

    def _settle_types(self, evidence: dict[str, Evidence], rows: int) -> None:
        numeric = [e for e in evidence.values() if e.numerals > e.present / 2]
        votes = Counter(column.mark for column in numeric if column.mark)
        prevailing = self.decimal or max(votes, key=votes.__getitem__, default=None)
        self.assumed_mark = None if prevailing else "."
        for place, (name, column) in enumerate(evidence.items(), start=1):
            if not column.present and name == unnamed(place):  # lines that end in delimiters
                self.roles[name] = "empty"
            mark = self.decimal or column.mark or prevailing or "."
            self.styles[name] = column.style(mark)
            self.dtypes[name] = self._dtype(name, column, mark, rows)
            if self.dtypes[name] != TEXT and not (column.mark or prevailing):
                self._check_mark(name, column)

    def _settle_gaps(self, vocabularies: dict[str, Vocabulary]) -> None:
        """A word that may be a value is kept as one, so that a column that is copied keeps it."""
        texts = {name: v for name, v in vocabularies.items() if self.dtypes[name] == TEXT}
        among_numbers = {gap for n, v in vocabularies.items() if n not in texts for gap in v.gaps}
        for name, vocabulary in texts.items():
            if "" not in self.spellings[name]:
                self.attrs[name] |= NULL_ATTRS
            settled = named_spellings(self.settings.missing, name)
            for word, place in vocabulary.ambiguous.items():
                if word.lower() not in settled and (why := vocabulary.doubt(word, among_numbers)):
                    self.spellings[name].discard(word.lower())
                    vocabulary.gaps.discard(word)
                    spec = quote(f"{name}={word}")
                    self.doubts[name] = (
                        f"{place}: {word} in {name} could be a gap or a value, since {why}. Pass "
                        f"--missing {spec} if it is a gap, or --not-missing {spec} if a value."
                    )
        blanks = {""}.union(*(vocabulary.gaps for vocabulary in vocabularies.values()))
        self.blanks = tuple(map(describe, sorted(blanks)))

    def key_cells(self, number: int) -> list[str]:
        """What a file's folders add to each of its records."""
        return [texts[number] or "" for texts in self.keys.values()]

    def frames(self) -> Iterator[pd.DataFrame]:
        for file, records in self._batches():
            columns = {}
            for name, cells, gaps in self._columns(file, records):
                cells, dtype = pc.if_else(gaps, None, cells), self.dtypes[name]
                if dtype == TEXT:
                    columns[name] = pd.Series(cells.to_numpy(zero_copy_only=False), dtype=object)
                else:
                    numbers = self.styles[name].parse(pc.utf8_trim_whitespace(cells), dtype)
                    columns[name] = pd.Series(numbers)
            yield pd.DataFrame(columns)

    def _batches(self) -> Iterator[tuple[TextFile, list[TextRecord]]]:
        size = max(256, BATCH_CELLS // len(self.names))
        for number, file in enumerate(self.files):
            data = self._data(number)
            if keys := self.key_cells(number):
                data = (TextRecord(line, raw, cells + keys) for line, raw, cells in data)
            while records := list(islice(data, size)):
                yield file, records

    def _data(self, number: int) -> Iterator[TextRecord]:
        """A last row that alone is labelled as a total is, like a title, no part of the table."""
        file = self.files[number]
        records = filter(file.is_data, file.records())
        for record in records:
            if self.may_have_totals and record.says_total and file.totals_line is None:
                if (following := next(records, None)) is None:
                    self.files[number] = replace(file, totals_line=record.line)
                else:
                    yield from chain([record, following], records)
                return
            yield record

    def _columns(
        self, file: TextFile, records: list[TextRecord]
    ) -> Iterator[tuple[str, pa.Array, pa.Array]]:
        """Each column's name, cells and gaps."""
        columns = zip(*(record.cells for record in records), strict=True)
        for place, (name, texts) in enumerate(zip(self.names, columns, strict=True)):
            cells, spellings = pa.array(texts, pa.string()), self.spellings[name]
            plain = pc.utf8_lower(pc.utf8_trim_whitespace(cells))
            gaps = pc.is_in(plain, pa.array(spellings | {""}, pa.string()))
            if "" not in spellings:  # empty text is a value, and is written in quotes
                pairs = zip(records, texts, strict=True)
                values = [not text.strip() and file.is_quoted(r, place) for r, text in pairs]
                gaps = pc.and_not(gaps, pa.array(values))
            yield name, cells, gaps

    def _dtype(self, name: str, column: Evidence, mark: str, rows: int) -> np.dtype:
        settings, known = self.settings, self.is_text.get(name)
        if known:
            return TEXT
        if strays := column.strays[mark]:
            unused = settings.variables and name not in settings.variables
            named = (*settings.categorical, *settings.ignore, settings.label)
            may_be_text = unused or name in named
            # A ticket or a postcode is often all digits, but has many other forms besides.
            may_be_codes = len(strays) > 2 and not column.has_fractions
            share = column.numerals / column.present
            if known is None and (may_be_text or share < (0.9 if may_be_codes else 0.5)):
                return TEXT
            text, place = next(iter(strays.items()))
            raise InputError(
                f"{place}: {text!r} is no number, but the rest of {name} mostly is. Mend the "
                f"cell, or pass --missing {quote(f'{name}={text}')} if it marks a gap, or "
                f"--categorical={quote(name)} or --ignore={quote(name)} if the column is text."
            )
        is_integer = column.integers == column.present
        # Such a column holds codes, which a number would not spell the same.
        if known is None and is_integer and column.leading_zeros and name not in settings.variables:
            return TEXT
        # In place of a marker such as -200 comes a mean, which is seldom whole.
        takes_means = column.has_marker and not settings.abilities.learns
        is_exact = column.longest <= EXACT_DIGITS
        is_complete = column.present == rows and not (takes_means and is_exact)
        if is_integer and is_complete and column.longest <= 18 and known is None:
            return np.dtype(np.int64)
        if is_integer and column.longest > EXACT_DIGITS + 1 and known is None:
            return TEXT
        return np.dtype(np.float64)

    def _check_mark(self, name: str, column: Evidence) -> None:
        """Nothing in the file shows the decimal mark. Only a point among commas is taken as one."""
        if column.marked and ("," in column.marked[0] or self.files[0].delimiter == ";"):
            text, place = column.marked
            raise InputError(
                f"{place}: {text!r} in {name} could have a decimal mark or grouped thousands. "
                "Pass --decimal . or --decimal , to name the decimal mark."
            )


def _place(file: TextFile, record: TextRecord) -> str:
    return f"{file.path.name}, line {record.line:,}"


def _note_ambiguous(
    vocabulary: Vocabulary, file: TextFile, records: list[TextRecord], place: int
) -> None:
    """Find the gaps that may be values. R quotes its text, so a bare NA among it is none."""
    for word in sorted((vocabulary.gaps & AMBIGUOUS) - vocabulary.ambiguous.keys()):
        for record in records:
            if record.cells[place].strip() == word and (
                place not in file.quoted_columns or file.is_quoted(record, place)
            ):
                vocabulary.ambiguous[word] = _place(file, record)
                break


def _check_alike(files: list[TextFile]) -> None:
    first = files[0]
    for file in files:
        if (file.names, file.delimiter) != (first.names, first.delimiter):
            raise InputError(
                f"{file.path.name} has other columns or another delimiter than "
                f"{first.path.name}: {listing(file.names)}. Fill them one at a time."
            )
        if file.units and first.units and file.units != first.units:
            raise InputError(
                f"{file.path.name} has other units under its names than {first.path.name}. "
                "Fill them one at a time."
            )
