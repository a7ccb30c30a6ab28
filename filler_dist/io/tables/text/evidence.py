"""What the cells of each column say about it, gathered a block at a time and merged in order."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from filler_dist.encoding import roles
from filler_dist.io.tables.text.gaps import AMBIGUOUS, find_gaps
from filler_dist.io.tables.text.numerals import EXACT_DIGITS, MAYBE_NUMERAL, is_numeral, shapes_of
from filler_dist.io.tables.text.rows import TextRows

FEW_WORDS = 3  # enough to tell a stray word from a column of codes
EMPTY, MAYBE_GAP, WORD, NUMERAL = range(4)  # the kinds of cell; numerals go on, one for each shape
CODE = re.compile(rf"09+|[-+]?[09]{{{EXACT_DIGITS + 2},}}")  # shapes that a number would not keep
TOTAL = r"(?i)^((grand )?totals?|sum):?$"


class Cell(NamedTuple):
    """An example, for a message. Examples sort in the table's order."""

    piece: int
    line: int  # from the start of the piece
    text: str


@dataclass
class Evidence:
    present: int = 0
    shapes: Counter[str] = field(default_factory=Counter)  # of its numerals, trimmed
    examples: dict[str, Cell] = field(default_factory=dict)  # the first of each shape
    words: dict[str, Cell] = field(default_factory=dict)  # the first few cells that are no numerals
    is_padded: bool = False
    has_marker: bool = False
    gaps: set[str] = field(default_factory=set)  # as they are written
    ambiguous: dict[str, Cell] = field(default_factory=dict)  # gaps that may be values
    head: pa.Array | None = None  # its first values, if it has numerals
    distinct: pa.Array | None = None  # in the order of their first rows, to just past the limit
    is_skimmed: bool = False  # `distinct` leaves out rows in which it looked like numbers

    def merge(self, later: Self) -> None:
        if later.head is not None and self.present < roles.PROBE:
            self.head = _joined(self.head, later.head)[: roles.PROBE]
        if later.distinct is not None and not self.is_past_limit:
            self.distinct = _within_limit(_joined(self.distinct, later.distinct).unique())
        self.is_skimmed |= later.is_skimmed
        self.present += later.present
        self.shapes.update(later.shapes)
        self.examples = later.examples | self.examples
        if len(self.words) < FEW_WORDS:
            self.words = later.words | self.words
        self.is_padded |= later.is_padded
        self.has_marker |= later.has_marker
        self.gaps |= later.gaps
        self.ambiguous = later.ambiguous | self.ambiguous

    @property
    def looks_like_text(self) -> bool:
        return bool(self.words) or any(map(CODE.fullmatch, self.shapes))

    @property
    def is_past_limit(self) -> bool:
        return self.distinct is not None and len(self.distinct) > roles.MAX_CATEGORIES


def _joined(first: pa.Array | None, second: pa.Array) -> pa.Array:
    return second if first is None else pa.concat_arrays([first, second])


def _within_limit(distinct: pa.Array) -> pa.Array:
    """A copy, since a slice would travel with all of its buffer."""
    most = roles.MAX_CATEGORIES + 1
    return distinct if len(distinct) <= most else pa.concat_arrays([distinct[:most]])


def merge_all(earlier: list[Evidence], later: list[Evidence]) -> list[Evidence]:
    for ours, theirs in zip(earlier, later, strict=False):
        ours.merge(theirs)
    return earlier or later


class Question(NamedTuple):
    """What is asked of a column."""

    spellings: frozenset[str]  # of a gap, in lower case
    markers: tuple[str, ...]  # integers that stand for a gap
    wants_distinct: bool = False  # even where it looks like numbers


class Known(NamedTuple):
    """What earlier rows have told, as sets of columns."""

    head: frozenset[int] = frozenset()  # it is complete
    distinct: frozenset[int] = frozenset()  # they are past the limit
    text: frozenset[int] = frozenset()  # it does not look like numbers

    def after(self, evidence: Sequence[Evidence]) -> "Known":
        return Known(
            self.head | {place for place, x in enumerate(evidence) if x.present >= roles.PROBE},
            self.distinct | {place for place, x in enumerate(evidence) if x.is_past_limit},
            self.text | {place for place, x in enumerate(evidence) if x.looks_like_text},
        )


class Census:
    """The kind of every cell of a block. All columns are judged at once, by their shapes."""

    def __init__(self, rows: TextRows, keys: Sequence[str], spellings: Collection[str], piece: int):
        """`keys` are the cells that the file's folders add. `spellings` are those of any column."""
        self.rows, self.piece, self.columns = rows, piece, rows.with_keys(keys)
        encoded = shapes_of(pa.concat_arrays(self.columns)).dictionary_encode()
        self._codes = encoded.indices.to_numpy().reshape(len(self.columns), len(rows))
        padded = encoded.dictionary
        self._trimmed = trimmed = pc.utf8_trim_whitespace(padded)

        gap_shapes = shapes_of(pa.array([*spellings, ""], pa.string()))
        kinds = np.where(pc.is_in(pc.utf8_lower(trimmed), gap_shapes), MAYBE_GAP, WORD)
        kinds[np.asarray(pc.equal(padded, ""))] = EMPTY
        likely = np.flatnonzero(pc.match_substring_regex(trimmed, MAYBE_NUMERAL))
        self._shapes: list[tuple[str, bool]] = []  # of the numerals, and whether each is padded
        for code, shape in zip(likely, padded.take(likely).to_pylist(), strict=True):
            if is_numeral(shape.strip()):
                kinds[code] = NUMERAL + len(self._shapes)
                self._shapes.append((shape.strip(), shape != shape.strip()))
        self._kinds = kinds

    def totals(self) -> np.ndarray:
        """The rows whose first cell, blank ones aside, calls them a total."""
        says_total = np.asarray(pc.match_substring_regex(self._trimmed, TOTAL))
        if not says_total.any():
            return np.empty(0, int)
        firsts = np.asarray(pc.not_equal(self._trimmed, ""))[self._codes].argmax(axis=0)
        return np.flatnonzero(says_total[self._codes[firsts, np.arange(len(self.rows))]])

    def evidence(self, place: int, question: Question, known: Known, is_quoted: bool) -> Evidence:
        """`is_quoted` if the file quotes the column's values as a habit."""
        cells, kinds = self.columns[place], self._kinds.take(self._codes[place])
        counts, found = np.bincount(kinds, minlength=NUMERAL), Evidence()
        if counts[EMPTY]:
            found.gaps.add("")
        if counts[MAYBE_GAP]:
            texts = cells.filter(kinds == MAYBE_GAP).unique().to_pylist()
            found.gaps.update(x for x in texts if x.strip().lower() in {"", *question.spellings})
        gaps = find_gaps(self.rows, place, cells, found.gaps, "" not in question.spellings)
        found.present = len(cells) - int(np.count_nonzero(gaps))
        self._add_numerals(found, cells, kinds, counts)
        if found.present > counts[NUMERAL:].sum():
            self._add_words(found, cells, np.flatnonzero((kinds < NUMERAL) & ~gaps))
        if question.markers:
            found.has_marker = _has_any(cells, question.markers, found.is_padded)
        if found.shapes and place not in known.head:
            found.head = cells.take(np.flatnonzero(~gaps)[: roles.PROBE])

        is_wanted = question.wants_distinct or place in known.text or found.looks_like_text
        found.is_skimmed = bool(found.shapes) and not is_wanted
        if not found.is_skimmed:
            self._add_ambiguous(found, place, is_quoted)
            if place not in known.distinct:
                found.distinct = _within_limit(cells.filter(~gaps).unique())
        return found

    def _add_numerals(
        self, found: Evidence, cells: pa.Array, kinds: np.ndarray, counts: np.ndarray
    ) -> None:
        firsts = np.full(len(counts), len(kinds))
        np.minimum.at(firsts, kinds, np.arange(len(kinds)))
        present = np.flatnonzero(counts[NUMERAL:]) + NUMERAL
        rows = np.sort(firsts[present])
        for kind, example in zip(kinds[rows].tolist(), self._cells(cells, rows), strict=True):
            shape, is_padded = self._shapes[kind - NUMERAL]
            found.shapes[shape] += int(counts[kind])
            found.examples.setdefault(shape, example)
            found.is_padded |= is_padded

    def _add_words(self, found: Evidence, cells: pa.Array, rows: np.ndarray) -> None:
        words = pc.utf8_trim_whitespace(cells.take(rows))
        for _ in range(FEW_WORDS):
            (example,) = self._cells(cells, rows[:1])
            found.words[example.text] = example
            if not (others := np.asarray(pc.not_equal(words, words[0]))).any():
                break
            words, rows = words.filter(others), rows[others]

    def _add_ambiguous(self, found: Evidence, place: int, is_quoted: bool) -> None:
        """R quotes its text, so a bare NA among it is plainly a gap."""
        cells = self.columns[place]
        for word in AMBIGUOUS.intersection(map(str.strip, found.gaps)):
            matches = np.asarray(pc.equal(pc.utf8_trim_whitespace(cells), word))
            rows = np.flatnonzero(matches & self.rows.is_quoted(place) if is_quoted else matches)
            if len(rows):
                (found.ambiguous[word],) = self._cells(cells, rows[:1])

    def _cells(self, cells: pa.Array, rows: np.ndarray) -> list[Cell]:
        pairs = zip(self.rows.lines[rows].tolist(), cells.take(rows).to_pylist(), strict=True)
        return [Cell(self.piece, line, text.strip()) for line, text in pairs]


def _has_any(cells: pa.Array, texts: Sequence[str], is_padded: bool) -> bool:
    cells = pc.utf8_trim_whitespace(cells) if is_padded else cells
    return bool(pc.is_in(cells, pa.array(texts, pa.string())).true_count)
