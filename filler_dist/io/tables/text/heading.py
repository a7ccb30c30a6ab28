"""Which of a file's first rows are titles, names and units."""

import re
from collections.abc import Callable
from itertools import dropwhile, islice, takewhile

from filler_dist.encoding.roles import DATE
from filler_dist.io.tables.text.numerals import is_numeral

Row = list[str]  # trimmed cells, with the gaps empty

# A logger's first line, or a comment. Either may happen to be as wide as the table.
PREAMBLE = re.compile(r"TO[AB]\d|#.+")
DASHES = re.compile(r"[-\u2013\u2014.*_]*")
# What people write in place of a number.
NO_UNIT = re.compile(r"(?i)[<>#].+|\d.*|n\.?[ad]\.?|missing|unknown|none|nil|err(or)?")
SYMBOL = re.compile(r"\w{1,3}|(?i:deg).*|.*([a-z][A-Z]|[^\w ]|\d).*")  # mm, degC, mmHg, m/s


class Heading:
    """Judges the first rows of a file by the columns of those further down."""

    def __init__(self, records: list[list[str]], is_gap: Callable[[str], bool]) -> None:
        """`records` are as wide as the table, and start after any plain titles."""
        self.rows = [["" if is_gap(x) else x for x in map(str.strip, cells)] for cells in records]
        lower = zip(*self.rows[max(1, len(self.rows) // 2) :], strict=True)
        self.columns = {
            place: cells for place, column in enumerate(lower) if (cells := [*filter(None, column)])
        }
        self.numeric = {place for place, cells in self.columns.items() if _most(is_numeral, cells)}

    def titles(self) -> int:
        """How many rows of a few cells, such as `Station:,Tharandt,,`, stand above the names."""
        count = len(list(takewhile(self._is_preamble, self.rows)))
        if not 0 < count < len(self.rows) or not self.numeric:
            return 0
        names = (self.rows[count][place] for place in self.columns if place)
        return count if all(name and not is_numeral(name) for name in names) else 0

    def units(self, top: int) -> int:
        """How many rows under the one at `top` describe the columns too."""
        below = self.rows[top + 1 :]
        if not below or self._numbers(below[0]) - {"1"}:
            return 0
        data = list(dropwhile(lambda row: not self._numbers(row) - {"1"}, below))
        cells = {row[place] for row in data for place in self.numeric}
        return len(list(takewhile(lambda row: self._is_units(row, cells), below)))

    def has_names(self, top: int) -> bool | None:
        """Whether the row at `top` holds names. None if it could be either, as years could."""
        words, numbers, repeats = 0, [], []
        body = self.rows[top + 1 + self.units(top) :]
        for first, *below in zip(self.rows[top], *body, strict=True):
            if not first or not (present := [*filter(None, below)]):
                continue
            if not _most(is_numeral, present):
                repeats.append(first in present)
            elif is_numeral(first):
                numbers.append(first)
            else:
                words += 1
        if not numbers:  # only in a table of text does a name that recurs below tell anything
            return bool(words) or not any(repeats)
        if words >= len(numbers):
            return True
        return None if words or _are_labels(numbers) else False

    def _numbers(self, row: Row) -> set[str]:
        return {row[place] for place in self.numeric if is_numeral(row[place])}

    def _is_preamble(self, row: Row) -> bool:
        count, width = sum(map(bool, row)), len(self.columns)
        is_padded = count <= width / 2 or (row[0].endswith(":") and count < width)
        return bool(PREAMBLE.fullmatch(row[0]) or (row[0] and is_padded))

    def _is_units(self, row: Row, data: set[str]) -> bool:
        """A record with words for its numbers is no header row: it must be reported, not lost.

        `data` has the cells of the columns of numbers. A unit may be 1, but no other number.
        """
        said = {place: row[place] for place in self.columns if not DASHES.fullmatch(row[place])}
        if not said:  # a rule, or the units of columns that have none
            return any(row) and data.isdisjoint(filter(None, row))
        texts = {place: cell for place, cell in said.items() if place not in self.numeric}
        numbers = self._numbers(row)
        words = {cell for place, cell in said.items() if place in self.numeric} - numbers
        units = {word for word in words if not NO_UNIT.fullmatch(word)}
        if not units or numbers - {"1"} or words & data:
            return False
        if any(_belongs(cell, self.columns[place]) for place, cell in texts.items()):
            return False
        lacks_its_date = any(_most(DATE.fullmatch, cells) for cells in self.columns.values())
        is_plain_unit = not (texts or numbers) and all(map(SYMBOL.fullmatch, units))
        return len(units) > 1 or lacks_its_date or is_plain_unit


def _most(test: Callable[[str], object], cells: list[str]) -> bool:
    needed = len(cells) // 2 + 1
    return len(list(islice(filter(test, cells), needed))) == needed


def _belongs(cell: str, column: list[str]) -> bool:
    """Whether it is one of a text column's levels, or like its dates and codes has digits."""
    has_digits = re.compile(r"^[^{]*\d").search  # a survey's export heads columns with JSON
    return cell in column or bool(has_digits(cell) and _most(has_digits, column))


def _are_labels(numbers: list[str]) -> bool:
    """Whether they count up or are years, as names that are numbers do."""
    if len(numbers) < 2 or not all(number.isdigit() for number in numbers):
        return False
    whole = list(map(int, numbers))
    counts_up = whole == list(range(whole[0], whole[0] + len(whole)))
    return counts_up or all(1800 <= number <= 2200 for number in whole)
