"""Columns that inform the others and are never filled: dates, and keys such as `store_id`.

They travel beside the rows, as whole numbers and fractions that float32 holds. A date is its day
under either order of day and month, and its time of day. A key is the two halves of a hash.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from filler_dist.encoding.roles import MAX_CATEGORIES
from filler_dist.encoding.times.text import ORDERS
from filler_dist.methods.levels.effects import FEWEST_ROWS
from filler_dist.stats.dates import CHANCE, MOST_ROWS, Aspect, tested_scores
from filler_dist.stats.statistics import Statistics

DATE_FIELDS, KEY_FIELDS = 3, 2
HALF = 2**24  # of a hash


class FittedDate(NamedTuple):
    clock: dict[str, Any]  # as `Clock.to_json` gives it, with the order that the fit chose
    aspects: list[Aspect]


class FittedKey(NamedTuple):
    name: str
    hashes: np.ndarray  # ascending, of the labels that repeat


@dataclass(frozen=True)
class Covariates:
    """Those that a fit uses. Their (n, f) cells have the dates' fields, and then the keys'."""

    dates: tuple[FittedDate, ...] = ()
    keys: tuple[FittedKey, ...] = ()
    statistics: Statistics = field(default_factory=lambda: Statistics.empty(0))  # of the features

    @classmethod
    def choose(
        cls, clocks: list[dict[str, Any]], keys: list[str], cells: np.ndarray, rows: np.ndarray
    ) -> tuple[Self, np.ndarray]:
        """Those that tell something about the rows, and their cells."""
        of_dates, of_keys = _fields(cells, len(clocks), len(keys))
        some = slice(None, None, len(rows) // MOST_ROWS + 1)
        scores = tested_scores(rows[some]) if clocks else rows
        dates, kept, first = list[FittedDate](), [cells[:, :0]], None
        for clock, own in zip(clocks, of_dates, strict=True):
            date = _telling(clock, own[some], first, scores)
            # Even a date that tells nothing may be where an interval starts.
            if date.aspects or (first is None and len(clocks) > 1):
                dates, kept = [*dates, date], [*kept, own]
                first = _days(own[some], date.clock["order"]) if first is None else first
        if not any(date.aspects for date in dates):
            dates, kept = [], kept[:1]
        fitted = list[FittedKey]()
        for name, own in zip(keys, of_keys, strict=True):
            if len(hashes := _repeated(_hashes(own))) > 1:
                fitted, kept = [*fitted, FittedKey(name, hashes)], [*kept, own]
        return cls(tuple(dates), tuple(fitted)), np.hstack(kept)

    def __bool__(self) -> bool:
        return bool(self.dates or self.keys)

    @cached_property
    def width(self) -> int:
        """Of the cells."""
        return DATE_FIELDS * len(self.dates) + KEY_FIELDS * len(self.keys)

    @property
    def names(self) -> list[str]:
        dates = (name for date in self.dates for name in date.clock["names"])
        return [*dates, *(key.name for key in self.keys)]

    @property
    def leads(self) -> list[str]:
        """The first column of each."""
        return [date.clock["names"][0] for date in self.dates] + [key.name for key in self.keys]

    @property
    def levels(self) -> dict[int, int]:
        """Of the features that are codes."""
        start = len(self.statistics.count) - len(self.keys)
        return {column: len(key.hashes) for column, key in enumerate(self.keys, start)}

    def features(self, cells: np.ndarray) -> np.ndarray:
        """The dates' features, and then each key's code. NaN for what is missing or unknown."""
        of_dates, of_keys = _fields(cells, len(self.dates), len(self.keys))
        days = [_days(x, date.clock["order"]) for x, date in zip(of_dates, self.dates, strict=True)]
        features = [
            feature
            for own, date in zip(days, self.dates, strict=True)
            for aspect in date.aspects
            for feature in aspect.features(own, days[0])
        ]
        for own, (_, known) in zip(map(_hashes, of_keys), self.keys, strict=True):
            codes = known.searchsorted(own).clip(max=len(known) - 1)
            features.append(np.where(known[codes] == own, codes, np.nan))
        return np.column_stack(features)


def split_fields(cells: np.ndarray, dates: int, keys: int) -> list[np.ndarray]:
    """The cells of each date, and then of each key."""
    ends = np.cumsum([DATE_FIELDS] * dates + [KEY_FIELDS] * keys)
    return np.hsplit(cells.astype(np.float64), ends[:-1])


def _fields(cells: np.ndarray, dates: int, keys: int) -> tuple[list[np.ndarray], list[np.ndarray]]:
    parts = split_fields(cells, dates, keys)
    return parts[:dates], parts[dates:]


def _days(fields: np.ndarray, order: str | None) -> np.ndarray:
    """Without an order, a date that could be read in two ways counts as missing."""
    one, other, time = fields.T
    if order:
        return np.asarray(fields[:, ORDERS.index(order)] + time)
    return np.where(np.abs(one - other) > 0, np.nan, np.fmax(one, other)) + time


def _telling(
    clock: dict[str, Any], fields: np.ndarray, first: np.ndarray | None, scores: np.ndarray
) -> FittedDate:
    """Under the order of day and month that reads more dates, or else that explains more."""
    is_plain = np.array_equal(fields[:, 0], fields[:, 1], equal_nan=True)
    tried = []
    for order in [None] if is_plain else [clock["order"]] if clock["order"] else ORDERS:
        days = _days(fields, order)
        start = days if first is None else first
        tests = [(x, x.evidence(days, start, scores)) for x in Aspect.all_of(days, start)]
        passed = {aspect: evidence for aspect, evidence in tests if evidence > CHANCE}
        merit = np.count_nonzero(~np.isnan(days)), sum(passed.values())
        tried.append((merit, FittedDate(clock | {"order": order}, [*passed])))
    return max(tried, key=lambda pair: pair[0])[1]


def _hashes(fields: np.ndarray) -> np.ndarray:
    return np.asarray(fields[:, 0] * HALF + fields[:, 1])


def _repeated(hashes: np.ndarray) -> np.ndarray:
    """None where most rows have a label of their own."""
    labels, counts = np.unique(hashes[~np.isnan(hashes)], return_counts=True)
    frequent = np.sort(np.argsort(-counts, kind="stable")[:MAX_CATEGORIES])
    repeats = len(labels) <= counts.sum() / 2
    return np.asarray(labels[frequent[(counts[frequent] >= FEWEST_ROWS) & repeats]])
