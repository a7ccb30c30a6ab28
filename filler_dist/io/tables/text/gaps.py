"""How text spells a gap, and when such a word may be a value."""

from collections.abc import Collection, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from filler_dist.encoding.numeric import cast_or_none
from filler_dist.io.tables.table import GAP_SPELLINGS
from filler_dist.io.tables.text.numerals import is_numeral
from filler_dist.io.tables.text.rows import TextRows, is_empty
from filler_dist.settings import Settings, named_values

# Written just so, these are also a country, a language, an element, a province and a surname.
AMBIGUOUS = {"NA", "na", "Na", "Nan", "Null"}


def named_spellings(options: Iterable[str], column: str) -> set[str]:
    """The words that --missing or --not-missing gives for a column, in lower case.

    Markers that are numbers are left to the rule that all inputs share.
    """
    texts = (text.strip().lower() for name, text in named_values(options) if name in ("", column))
    return {text for text in texts if not is_numeral(text)}


def spellings_in(column: str, settings: Settings) -> frozenset[str]:
    added = GAP_SPELLINGS | named_spellings(settings.missing, column)
    return frozenset(added - named_spellings(settings.not_missing, column))


def spellings_anywhere(settings: Settings) -> frozenset[str]:
    """For the time before the columns have names."""
    named = named_spellings((text for _, text in named_values(settings.missing)), "")
    return frozenset(GAP_SPELLINGS - named_spellings(settings.not_missing, "") | {""} | named)


def whole_markers(options: Iterable[str], column: str) -> tuple[str, ...]:
    """The whole numbers that --missing gives for a column, as integers are written."""
    texts = (text for name, text in named_values(options) if name in ("", column))
    numbers = (cast_or_none(text, np.dtype(np.int64)) for text in texts)
    return tuple(str(number) for number in numbers if number is not None)


def find_gaps(
    rows: TextRows, place: int, cells: pa.Array, written: Collection[str], has_empty_text: bool
) -> np.ndarray:
    """The cells that are one of `written`. Empty text that is a value stands in quotes."""
    if any(written):
        gaps = np.asarray(pc.is_in(cells, pa.array(list(written), pa.string())))
    else:
        gaps = is_empty(cells)
    if has_empty_text:
        return gaps & ~(is_empty(pc.utf8_trim_whitespace(cells)) & rows.is_quoted(place))
    return gaps


def doubt(word: str, gaps: set[str], levels: set[str], among_numbers: set[str]) -> str | None:
    """Why one of a column's `gaps` may be none. `among_numbers` are those of the file's numbers."""
    if not levels:
        return None
    if others := sorted(gaps - {word}):
        return f"the column also has gaps written as {describe(others[0])}"
    cased = sorted(level for level in levels if _case(level) == _case(word))
    alike = [level for level in cased if len(level) == len(word)]
    # Where the word is the file's own spelling, a level or two like it mean nothing.
    if len(alike) > (len(levels) / 2 if word in among_numbers else 0):
        return f"it looks like the level {alike[0]}"
    if among_numbers and word not in among_numbers and len(cased) == len(levels):
        return f"other columns have gaps written as {describe(min(among_numbers))}"
    return None


def describe(spelling: str) -> str:
    return spelling or "an empty cell"


def _case(word: str) -> tuple[bool, ...]:
    return word.isalpha(), word.isupper(), word.islower()
