"""How delimited text spells a gap, and when such a spelling may be a value, as NA is Namibia."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from filler_dist.encoding.numeric import cast_or_none
from filler_dist.encoding.roles import MAX_CATEGORIES
from filler_dist.io.tables.numerals import is_numeral
from filler_dist.settings import named_values

GAP_SPELLINGS = {"", "na", "n/a", "nan", "null", "?", "#n/a", "<na>"}  # in any case
# Written just so, these are also a country, a language, an element, a province and a surname.
AMBIGUOUS = {"NA", "na", "Na", "Nan", "Null"}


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
