"""Undeclared markers: counting the codes that stand out in a block, and judging the totals."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from shlex import quote
from typing import NamedTuple

import numpy as np

from filler_dist.encoding.numeric import NumericEncoding
from filler_dist.errors import listing
from filler_dist.layouts.base import Layout
from filler_dist.layouts.parts import Part
from filler_dist.layouts.screening.codes import CONVENTIONAL, Code, Codes, is_far, standing_out
from filler_dist.stats.kernels import column_range

Counts = Counter[tuple[str, int]]  # by what was counted, and column

GLANCES = 4, 256, 16384  # rows
# By chance, fewer than one in this many columns end on a long code, or repeat a short one.
ONCE_BY_CHANCE, TWICE_BY_CHANCE = 20, 200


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
    judged = sum(1 if own.is_grid else own.part.columns.size for own in variables)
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
    """One variable's codes. A column is judged by its own values, and a grid as a whole."""

    part: Part
    encoding: NumericEncoding
    codes: Codes

    @classmethod
    def all(cls, layout: Layout) -> Iterator["_Suspects"]:
        for part in layout.parts:
            if isinstance(rule := part.encoding, NumericEncoding):
                yield cls(part, rule, Codes.of(rule.dtype, rule.scale, rule.offset))

    @property
    def is_grid(self) -> bool:
        return len(self.part.columns.shape) > 1

    def set_aside(self, values: np.ndarray, low: np.ndarray, high: np.ndarray) -> Counts:
        span = self.part.span
        own = self._unsettled(values[:, span], self._ends(low[span], high[span]))
        if not own.size:
            return Counts()
        columns = own + span.start
        others = values.take(columns, axis=1)
        numbers = self._uncleared(self.codes.find(others), own)
        is_code = numbers >= 0
        others[is_code] = np.nan
        low[columns], high[columns] = column_range(others)
        pairs = numbers[is_code].astype(int) * len(columns) + is_code.nonzero()[1]
        distinct, counts = np.unique(pairs, return_counts=True)
        found = zip(*np.divmod(distinct, len(columns)), counts.tolist(), strict=True)
        return Counts({(self.codes.codes[n].text, int(columns[c])): k for n, c, k in found})

    def sightings(self, counts: Counts, low: np.ndarray, high: np.ndarray) -> Iterator[Sighting]:
        span = self.part.span
        places: dict[int, dict[Code, dict[int, int]]] = defaultdict(lambda: defaultdict(dict))
        for (text, column), count in counts.items():
            if span.start <= column < span.stop and (code := self.codes.by_text.get(text)):
                places[span.start if self.is_grid else column][code][column] = count
        if not places:
            return
        ends = np.array(self.codes.as_stored(*self._ends(low[span], high[span])))
        for place, found in sorted(places.items()):
            for code in standing_out(sorted(found), *ends[:, place - span.start]):
                yield Sighting(code, place, found[code])

    def _ends(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """(2, columns), or (2, 1) for a grid."""
        return np.array([[low.min()], [high.max()]] if self.is_grid else [low, high])

    def _unsettled(self, values: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """The columns that end on a code which is not near this block's other values.

        What is near some of a column's values is near them all, so blocks make no difference,
        and a glance at a few rows clears most columns.
        """
        numbers = self.codes.find(ends)
        if not (numbers >= 0).any():
            return np.empty(0, int)
        numbers = np.broadcast_to(numbers, (2, values.shape[1]))
        columns = np.flatnonzero((numbers >= 0).any(axis=0))
        numbers = self._uncleared(numbers[:, columns], columns)
        for rows in (*GLANCES, len(values)):
            some = values[:: -(-len(values) // rows)].take(columns, axis=1)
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
