"""What only the values can show to be ambiguous. It stops a job until the user decides."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from filler_dist.blocks.records import Fields
from filler_dist.encoding.numeric import NumericEncoding, doubted_range
from filler_dist.encoding.ranges import UNLIMITED
from filler_dist.errors import InputError, listing
from filler_dist.layouts.base import Layout, Rows
from filler_dist.layouts.screening import inversion, markers, versions
from filler_dist.layouts.screening.markers import Counts
from filler_dist.stats.kernels import column_range
from filler_dist.stats.statistics import Statistics

LARGEST = 1e145  # the squares of as many such values as a variable may have still sum in float64
ACCEPTED, REJECTED = "within the valid range", "outside the valid range"
FEWEST_REJECTED, PROBE = 4, 1024


@dataclass(frozen=True)
class Screening:
    """Counts of what is suspect, and the range of each column's other values."""

    counts: Counts  # what concerns a whole variable is counted in its first column
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, layout: Layout, values: np.ndarray, known: Statistics | None = None) -> Self:
        """Statistics that are `known` of these very values spare a pass over them."""
        low, high = (known.minimum.copy(), known.maximum.copy()) if known else column_range(values)
        if layout.is_screened or not len(values):
            return cls(Counts(), low, high)
        _check_size(layout, low, high)
        return cls(markers.set_aside(layout, values, low, high), low, high)

    @classmethod
    def of_rows(cls, layout: Layout, rows: Rows, known: Statistics | None = None) -> Self:
        """The same, with what the gaps show."""
        screen = cls.of(layout, rows.values, known)
        if not layout.is_screened:
            screen.counts.update(_count_rejected(layout, rows) + versions.count_turns(layout, rows))
            screen.counts.update(inversion.count_kept(layout, rows))
        return screen

    def merge(self, other: Self) -> Self:
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return type(self)(self.counts + other.counts, low, high)

    def to_record(self) -> tuple[Fields, Fields]:
        markers = [[*key, count] for key, count in self.counts.items()]
        return {"markers": markers}, {"low": self.low, "high": self.high}

    @classmethod
    def from_record(cls, header: Fields, arrays: Fields) -> Self:
        counts = Counts({(text, column): count for text, column, count in header["markers"]})
        return cls(counts, arrays["low"], arrays["high"])

    def check_beside(self, layout: Layout, known: Statistics) -> None:
        """Judge new data by a fit's values as well as its own."""
        self.merge(type(self)(Counts(), known.minimum, known.maximum)).check(layout)

    def check(self, layout: Layout) -> None:
        """Refuse all that is in doubt, at once."""
        if not self.counts:
            return
        if doubts := [
            *markers.doubts(layout, self.counts, self.low, self.high),
            *_doubted_ranges(layout, self.counts),
            *versions.doubts(layout, self.counts),
        ]:
            rest = [f"And {len(doubts) - 3:,} more such variables."] if doubts[3:] else []
            raise InputError(" ".join(doubts[:3] + rest))


def _check_size(layout: Layout, low: np.ndarray, high: np.ndarray) -> None:
    for value, columns in (("inf", high == np.inf), ("-inf", low == -np.inf)):
        if columns.any():
            raise InputError(
                f"There is infinity ({value}) in {listing(layout.titles(*columns.nonzero()))}. "
                f"Pass --missing={value} to fill it like a gap, or replace it first."
            )
    if (columns := (high > LARGEST) | (low < -LARGEST)).any():
        value = max(high[columns].max(), low[columns].min(), key=abs)
        raise InputError(
            f"{listing(layout.names(columns))} has values beyond {LARGEST:g}, the limit for "
            f"numbers. Pass --missing={value} if that marks gaps. If not, scale the values "
            "down, or leave them out with --ignore."
        )


def _count_rejected(layout: Layout, rows: Rows) -> Counts:
    counts = Counts()
    for part in layout.stacking.others:  # a stack has no valid range
        rule, stored, gaps = part.encoding, rows.stored[part.variable.name], rows.gaps[:, part.span]
        if (
            not isinstance(rule, NumericEncoding)
            or rule.valid == UNLIMITED
            or rule.range_is_settled
        ):
            continue
        counts[ACCEPTED, part.span.start] = gaps.size - int(np.count_nonzero(gaps))
        if gaps.any():
            cells = rule.rejected(stored) & layout.used[part.span]
            counts[REJECTED, part.span.start] = _count_unless_marker(stored[cells])
    return counts


def _count_unless_marker(rejected: np.ndarray) -> int:
    """One value that makes up most of them is a marker, which a range is often there to catch."""
    if not rejected.size:
        return 0
    some = np.sort(rejected[:: -(-rejected.size // PROBE)])
    repeats = int(np.count_nonzero(rejected == some[len(some) // 2]))
    return rejected.size - repeats if 2 * repeats > rejected.size else rejected.size


def _doubted_ranges(layout: Layout, counts: Counts) -> Iterator[str]:
    for part in layout.stacking.others:
        accepted, rejected = (counts[what, part.span.start] for what in (ACCEPTED, REJECTED))
        if rejected > accepted and rejected >= FEWEST_REJECTED:
            why = f"rejects {rejected / (rejected + accepted):.0%} of its values"
            yield doubted_range(part.variable.name, why).for_command
