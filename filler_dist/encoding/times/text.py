"""Dates and times of day in text.

Cells that differ only in their digits have one shape. A pattern is matched once for each shape, and
says where the digits of each part are in all of its cells. pandas would guess one format from the
first cell, or else take each cell in turn, slowly and with an order of its own.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from filler_dist.encoding.categorical import NULL
from filler_dist.encoding.times import calendar

ORDERS = ("dmy", "mdy")
WIDEST = 64  # no date is longer
BLANKS = {"", "none", "nan", "nat", "<na>", "null", "na", "n/a"}
ZERO_DATES = ("0000-00-00", "0000-00-00 00:00:00")  # MySQL's null
# Hours ahead of UTC. Where a name has several meanings, the wall clock is right under any.
ZONES = {"z": 0, "utc": 0, "gmt": 0, "bst": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3}
ZONES |= {"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}

# In a shape, every digit is 0 and every letter is small.
YEAR, SHORT_YEAR, MONTH = "(?P<year>0000)", "(?P<year>0000|00)", "(?P<month>00?)"
DAY, NAME = "(?P<day>00?)(?:st|nd|rd|th)?", r"(?P<name>[a-z]{3,9})\.?"
WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
DAYS = (
    f"{YEAR}[-/. ]{MONTH}[-/. ]{DAY}",
    f"{YEAR}(?P<month>00)(?P<day>00)",
    f"(?P<first>00?)[-/. ](?P<next>00?)[-/. ]{SHORT_YEAR}",
    f"{DAY}[-/. ]? ?{NAME},?[-/ ]?{SHORT_YEAR}",
    f"{NAME}[-/ ]{DAY},?[-/ ]{SHORT_YEAR}",
    f"{YEAR}[-/ ]{NAME}[-/ ]{DAY}",
)
PERIODS = (
    f"{YEAR}[-/.m]{MONTH}",
    f"{MONTH}[-/.]{YEAR}",
    f"{NAME},?[-/ ]{YEAR}",
    f"{YEAR}[-/ ]{NAME}",
    f"{YEAR}[- ]?q(?P<quarter>0)",
    f"q(?P<quarter>0)[-/ ]{YEAR}",
    f"{YEAR}-?w(?P<week>00?)",
)
TIME = (
    "(?P<hour>00?)(?:(?:[:.h]|(?=00))(?P<minute>00?)"
    "(?:(?:[:.]|(?=00))(?P<second>00?)(?:[.,](?P<fraction>0+))?)?)?"
    rf"(?: ?(?P<half>[ap])\.?m\.?)? ?(?P<zone>{'|'.join(ZONES)})?"
    "(?:(?P<sign>[-+])(?P<zone_hour>00?)(?::?(?P<zone_minute>00))?)?"
)
DATES = (*(f"{WEEKDAY}{day}(?:(?:,? +|[t_:-]){TIME})?" for day in DAYS), *PERIODS)
TIMES_OF_DAY = (f"(?:(?P<days>0+) days?,? )?{TIME}",)


@dataclass(frozen=True)
class DateEvidence:
    """What some rows show about the order of day and month."""

    orders: frozenset[str] = frozenset(ORDERS)  # under which every date can be read
    differ: str = ""  # the least cell that the two orders read differently
    unreadable: str = ""  # the least cell that is no date under any order

    def merge(self, other: Self) -> Self:
        return type(self)(
            self.orders & other.orders,
            min(filter(None, (self.differ, other.differ)), default=""),
            min(filter(None, (self.unreadable, other.unreadable)), default=""),
        )


class ParsedText(NamedTuple):
    cells: np.ndarray  # (n,)
    wall: np.ndarray  # (2, n) seconds on the local clock, under each of the orders, or NaN
    offsets: np.ndarray  # (n,)
    is_blank: np.ndarray  # (n,)

    @property
    def differ(self) -> np.ndarray:
        return np.abs(self.wall[0] - self.wall[1]) > 0

    @property
    def evidence(self) -> DateEvidence:
        fails = np.isnan(self.wall) & ~self.is_blank
        unreadable = fails.all(axis=0)
        orders = (x for x, own in zip(ORDERS, fails, strict=True) if (own == unreadable).all())
        return DateEvidence(frozenset(orders), self.least(self.differ), self.least(unreadable))

    def least(self, among: np.ndarray) -> str:
        return min((as_text(cell).strip() for cell in self.cells[among].tolist()), default="")


def parse(cells: np.ndarray, patterns: tuple[str, ...], markers: Sequence[str] = ()) -> ParsedText:
    """`cells` are text, or objects that print as such. `markers` spell a gap."""
    text = _ascii(cells)
    is_blank = np.isin(text, _ascii(np.array([NULL, *ZERO_DATES, *markers], object)))
    wall, offsets = np.full((2, len(text)), np.nan), np.zeros(len(text))
    for shape, rows, digits in _by_shape(text):
        if shape in BLANKS:
            is_blank[rows] = True
        elif found := _match(shape, patterns):
            wall[:, rows], offsets[rows] = _read(found, digits)
    wall[:, is_blank] = np.nan
    return ParsedText(cells, wall, offsets, is_blank)


def as_text(cell: Any) -> str:
    return cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)


def _ascii(cells: np.ndarray) -> np.ndarray:
    """As bytes, without padding."""
    try:
        text = np.strings.strip(cells.astype(f"S{WIDEST}"))
    except (ValueError, TypeError):  # such as the narrow space before PM
        plain = (unicodedata.normalize("NFKC", as_text(cell)).strip() for cell in cells.tolist())
        text = np.array([cell.encode("ascii", "replace") for cell in plain], f"S{WIDEST}")
    return text.astype(f"S{np.strings.str_len(text).max(initial=1)}")


def _by_shape(text: np.ndarray) -> Iterator[tuple[str, Any, np.ndarray]]:
    """Each shape, its rows, and their characters as digits."""
    from pandas import factorize  # a slow import, which numbers do without

    characters = text.view(np.uint8).reshape(len(text), text.itemsize)
    digits = characters - np.uint8(ord("0"))
    shapes = (characters - digits * (digits < 10)).view(text.dtype).ravel()
    if len(text) and (shapes == shapes[0]).all():
        yield as_text(shapes[0]).lower(), slice(None), digits
        return
    codes, distinct = factorize(shapes.astype(object))
    groups = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum())
    for shape, rows in zip(distinct, groups, strict=False):
        yield as_text(shape).lower(), rows, digits[rows]


@lru_cache(maxsize=1024)
def _match(shape: str, patterns: tuple[str, ...]) -> re.Match[str] | None:
    matches = (re.fullmatch(pattern, shape) for pattern in patterns)
    return next(filter(None, matches), None)


def _read(found: re.Match[str], digits: np.ndarray) -> tuple[Any, Any]:
    """The wall clock under each order, and the offset."""
    words = {name: word for name, word in found.groupdict().items() if word}
    parts: dict[str, Any] = {
        name: _number(digits[:, slice(*found.span(name))])
        for name, word in words.items()
        if word.isdigit()
    }
    if "name" in words:
        parts["month"] = calendar.month_number(words["name"])
    if words.get("year") == "00":
        parts["year"] = calendar.full_year(parts["year"])
    if "fraction" in words:
        parts["second"] += parts["fraction"] / 10.0 ** len(words["fraction"])
    if "half" in words:
        hour = parts["hour"]
        parts["hour"] = np.where(hour > 12, np.nan, hour % 12 + 12 * (words["half"] == "p"))
    ahead = 3600 * parts.get("zone_hour", 0) + 60 * parts.get("zone_minute", 0)
    offset = 3600 * ZONES[words.get("zone", "z")] + (-ahead if words.get("sign") == "-" else ahead)
    if "year" not in parts:
        return parts.get("days", 0) * calendar.DAY + calendar.time_of_day(parts), offset
    if "first" not in parts:
        return calendar.seconds_of(parts), offset
    pairs = (parts["first"], parts["next"]), (parts["next"], parts["first"])
    return [calendar.seconds_of(parts | {"day": d, "month": m}) for d, m in pairs], offset


def _number(digits: np.ndarray) -> np.ndarray:
    total = np.zeros(len(digits))
    for place in digits.T:
        total = total * 10 + place
    return total
