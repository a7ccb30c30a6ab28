"""Numbers that people write for "no value" without declaring them: finding and judging them."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from shlex import quote
from typing import Any, NamedTuple

import numpy as np

from filler_dist.encoding.numeric import HUGE, HUGE_TOLERANCE, NumericEncoding, cast_or_none
from filler_dist.errors import listing
from filler_dist.layouts.base import Layout
from filler_dist.stats.kernels import column_range

# Of instruments and file formats. The codes of surveys follow a pattern: see `_runs`.
CONVENTIONAL = (
    *("-9999", "-999", "-999.25", "-200", "-9.99e8"),
    *("1e20", "9.999e20", "1e30", "-1e30", "-9.99e33", "9.97e36", "-3.4e38"),
)
MOST_DIGITS, MOST_DECIMALS = 15, 4
SIEVE = 2**10  # below this, the whole part of a value rules most out before they are looked up
LEADING = re.compile(r"7+|8+|9+[78]?")  # the digits of a code that is enough to raise a doubt
Counts = Counter[tuple[str, int]]  # by what was counted, and column

GLANCES = 4, 256, 16384  # rows
# By chance, fewer than one in this many columns end on a long code, or repeat a short one.
ONCE_BY_CHANCE, TWICE_BY_CHANCE = 20, 200


class Code(NamedTuple):
    text: str  # as --missing takes it
    value: float  # as stored
    leads: bool  # 66 and 995 are round numbers too, and count only beside another code

    @property
    def is_telling(self) -> bool:
        """Whether it is too long to turn up by chance, as 77 does."""
        return not -99 < self.value <= 99.9


@dataclass(frozen=True)
class Codes:
    """All that a variable's type can hold, in the order of their physical values."""

    codes: tuple[Code, ...]
    by_text: dict[str, Code]
    stored: np.ndarray
    spans: np.ndarray  # (2, codes) the least and the greatest physical value that match each
    sieve: np.ndarray  # (SIEVE + 1,) by `_mesh`: whether any code is there
    scale: float
    offset: float

    @staticmethod
    @lru_cache(maxsize=64)
    def of(dtype: np.dtype, scale: float, offset: float) -> "Codes":
        codes = _held(dtype)[:: 1 if scale > 0 else -1]
        stored = np.array([code.value for code in codes])
        slack = np.where(np.abs(stored) > HUGE, np.abs(stored) * HUGE_TOLERANCE, 0)
        spans = np.sort(np.stack([stored - slack, stored + slack]) * scale + offset, axis=0)
        sieve = np.bincount(_mesh(spans).ravel(), minlength=SIEVE + 1) > 0
        by_text = {code.text: code for code in codes}
        return Codes(codes, by_text, stored, spans, sieve, scale, offset)

    def find(self, values: np.ndarray) -> np.ndarray:
        """The number of the code that each physical value is, or -1."""
        found = np.full(values.shape, -1, np.int16)
        places = np.flatnonzero(self.sieve.take(_mesh(values)))
        likely = values.take(places)
        numbers = self.spans[0].searchsorted(likely, "right") - 1
        found.put(places, np.where(likely <= self.spans[1][numbers], numbers, -1))
        return found

    def as_stored(self, low: Any, high: Any) -> tuple[Any, Any]:
        """A range of physical values."""
        ends = (low - self.offset) / self.scale, (high - self.offset) / self.scale
        return ends if self.scale > 0 else ends[::-1]


def is_far(code: Any, low: Any, high: Any) -> Any:
    """Whether codes stand out from the range of the other values. It may be empty."""
    # Tails are long, and get capped, on the positive side.
    usual = np.where(code < 0, 0.5, 1) * (high - low)
    # However narrow the range, 99 is at home beside 100, and 999 beside 1013.
    is_distant = np.maximum(low - code, code - high) > np.maximum(usual, np.abs(code) / 3)
    return is_distant | ((code < 0) & (low >= 0))


def standing_out(found: list[Code], low: float, high: float) -> list[Code]:
    """Which of a column's codes are far from its other values, and from the codes that are not."""
    far = found
    while True:
        if low > high:  # it holds nothing else
            near = [code for code in far if not code.is_telling]
        else:
            near = [code for code in far if not is_far(code.value, low, high)]
        if not near:
            return far
        far, values = [code for code in far if code not in near], [code.value for code in near]
        low, high = min(low, *values), max(high, *values)


def _mesh(values: np.ndarray) -> np.ndarray:
    """The whole part of each magnitude, up to SIEVE. That of NaN is 0."""
    return np.minimum(np.fmax(np.abs(values), 0), SIEVE).astype(np.int16)


def _take(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """A copy of some columns. `take` is quicker, but first copies all that is not in C order."""
    return values.take(columns, axis=1) if values.flags.c_contiguous else values[:, columns]


@lru_cache
def _held(dtype: np.dtype) -> tuple[Code, ...]:
    """In ascending order."""
    found: dict[float, Code] = {}
    for text, leads in itertools.chain(((text, True) for text in CONVENTIONAL), _runs()):
        if (held := cast_or_none(text, dtype)) is None:
            continue
        # In float32, 99999999 is the round number 1e8. Only its negative is still a code.
        if float(str(held)) == float(text) or text in CONVENTIONAL or re.fullmatch(r"-9+", text):
            found.setdefault(float(held), Code(text, float(held), leads))
        if dtype == np.float64 and "." in text and float(str(np.float32(text))) == float(text):
            widened = float(np.float32(text))  # the column was float32 once
            found.setdefault(widened, Code(repr(widened), widened, leads))
    return tuple(found[value] for value in sorted(found))


def _runs() -> Iterator[tuple[str, bool]]:
    """Codes such as 77, 999.9, -99.99 and 9998, shortest first, and whether each leads."""
    yield from ((text, True) for text in ("-7", "-8", "-9", "-9.9"))
    for length in range(2, MOST_DIGITS + 1):
        runs = [digit * length for digit in "5678"]
        for digits in runs + [f"{'9' * (length - 1)}{last}" for last in range(10)]:
            for decimals in range(min(length, MOST_DECIMALS + 1) if length > 2 else 1):
                text = f"{digits[:-decimals]}.{digits[-decimals:]}" if decimals else digits
                yield from ((sign + text, bool(LEADING.fullmatch(digits))) for sign in ("", "-"))


class Sighting(NamedTuple):
    """A code that stands out in one column, or in one grid."""

    code: Code
    place: int  # the column, or the grid's first
    counts: dict[int, int]  # by column


def set_aside(layout: Layout, values: np.ndarray, low: np.ndarray, high: np.ndarray) -> Counts:
    """Count the codes that may stand out, and take them out of the columns' ranges, in place."""
    counts = Counts()
    for suspects in _Suspects.all(layout):
        counts.update(suspects.set_aside(values, low, high))
    return counts


def doubts(layout: Layout, counts: Counts, low: np.ndarray, high: np.ndarray) -> Iterator[str]:
    """Name each code that repeats far outside the other values, and any that stand beside it."""
    variables = list(_Suspects.all(layout))
    seen = [
        one
        for suspects in variables
        for one in suspects.sightings(counts, low, high)
        if one.code.text in CONVENTIONAL or not layout.categorical[one.place]
    ]
    judged = sum(1 if own.is_grid else len(own.columns) for own in variables)
    spread = Counter(one.code for one in seen)
    texts, places = set(), set()
    for code, place, by_column in seen:
        if code.leads and _is_no_chance(code, sum(by_column.values()), spread[code], judged):
            texts.add(code.text)
            places.add(place)
    found: dict[str, dict[int, int]] = defaultdict(dict)
    for code, place, by_column in seen:
        if code.text in texts or place in places:
            found[code.text] |= by_column
    if found:
        yield _message(layout, found)


def _is_no_chance(code: Code, count: int, places: int, judged: int) -> bool:
    """It stands out `count` times here, and in so many `places` of all that were `judged`."""
    if not code.is_telling:
        return count > 1 and places > judged // TWICE_BY_CHANCE
    return count > 1 or places > 1 + (0 if code.text in CONVENTIONAL else judged // ONCE_BY_CHANCE)


def _message(layout: Layout, found: dict[str, dict[int, int]]) -> str:
    totals = Counter({text: sum(counts.values()) for text, counts in found.items()})
    texts = [text for text, _ in totals.most_common()]
    lines = [
        f"{text} occurs {f'{totals[text]:,} times' if totals[text] > 1 else 'once'}, far outside "
        f"the other values, in {listing(layout.titles(sorted(found[text])), most=5)}."
        for text in texts
    ]
    gaps, data = (" ".join(f"--{x}={text}" for text in texts) for x in ("missing", "not-missing"))
    marks, are = ("they mark", "they are") if texts[1:] else ("it marks", "it is")
    example = quote(f"{layout.titles([min(found[texts[0]])])[0]}={texts[0]}")
    return (
        f"{' '.join(lines)} Pass {gaps} if {marks} gaps, or {data} if {are} data. Either holds "
        f"for all columns, unless it names one: {example}."
    )


@dataclass(frozen=True)
class _Suspects:
    """The codes of one variable, or of a stack of them.

    A column is judged by its own values, and a grid as a whole.
    """

    encoding: NumericEncoding
    codes: Codes
    columns: np.ndarray  # of the rows, ascending
    is_grid: bool

    @classmethod
    def all(cls, layout: Layout) -> Iterator["_Suspects"]:
        stacked = ((stack.like, stack.columns) for stack in layout.stacking.stacks)
        others = ((x, np.arange(x.span.start, x.span.stop)) for x in layout.stacking.others)
        for part, columns in itertools.chain(stacked, others):
            if isinstance(rule := part.encoding, NumericEncoding):
                codes = Codes.of(rule.dtype, rule.scale, rule.offset)
                yield cls(rule, codes, columns, len(part.columns.shape) > 1)

    def set_aside(self, values: np.ndarray, low: np.ndarray, high: np.ndarray) -> Counts:
        own = self._unsettled(values, self._ends(low[self.columns], high[self.columns]))
        if not own.size:
            return Counts()
        columns = self.columns[own]
        others = _take(values, columns)
        numbers = self._uncleared(self.codes.find(others), own)
        is_code = numbers >= 0
        others[is_code] = np.nan
        low[columns], high[columns] = column_range(others)
        pairs = numbers[is_code].astype(int) * len(columns) + is_code.nonzero()[1]
        distinct, counts = np.unique(pairs, return_counts=True)
        found = zip(*np.divmod(distinct, len(columns)), counts.tolist(), strict=True)
        return Counts({(self.codes.codes[n].text, int(columns[c])): k for n, c, k in found})

    def sightings(self, counts: Counts, low: np.ndarray, high: np.ndarray) -> Iterator[Sighting]:
        columns = self.columns
        is_own = np.isin([column for _, column in counts], columns)
        places: dict[int, dict[Code, dict[int, int]]] = defaultdict(lambda: defaultdict(dict))
        for (text, column), count in itertools.compress(counts.items(), is_own):
            if code := self.codes.by_text.get(text):
                places[int(columns[0]) if self.is_grid else column][code][column] = count
        if not places:
            return
        ends = np.array(self.codes.as_stored(*self._ends(low[columns], high[columns])))
        for place, found in sorted(places.items()):
            for code in standing_out(sorted(found), *ends[:, columns.searchsorted(place)]):
                yield Sighting(code, place, found[code])

    def _ends(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """(2, columns), or (2, 1) for a grid."""
        return np.array([[low.min()], [high.max()]] if self.is_grid else [low, high])

    def _unsettled(self, values: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Which of its columns end on a code that is not near this block's other values.

        What is near some of a column's values is near them all, so blocks make no difference,
        and a glance at a few rows clears most columns.
        """
        numbers = self.codes.find(ends)
        if not (numbers >= 0).any():
            return np.empty(0, int)
        numbers = np.broadcast_to(numbers, (2, len(self.columns)))
        columns = np.flatnonzero((numbers >= 0).any(axis=0))
        numbers = self._uncleared(numbers[:, columns], columns)
        for rows in (*GLANCES, len(values)):
            some = _take(values[:: -(-len(values) // rows)], self.columns[columns])
            some[self._uncleared(self.codes.find(some), columns) >= 0] = np.nan
            known = self.codes.as_stored(*self._ends(*column_range(some)))
            is_open = ((numbers >= 0) & is_far(self.codes.stored[numbers], *known)).any(axis=0)
            columns, numbers = columns[is_open], numbers[:, is_open]
            if not columns.size or len(some) == len(values):
                break
        return columns

    def _uncleared(self, numbers: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The numbers of codes in these columns, with -1 for those that the user says are data."""
        rule = self.encoding
        for value, _, where in rule.cleared:
            cleared = self.codes.find(np.array([float(value) * rule.scale + rule.offset]))
            is_cleared = (numbers == cleared) & (True if where is None else where[columns])
            numbers = np.where(is_cleared, -1, numbers)
        return numbers
