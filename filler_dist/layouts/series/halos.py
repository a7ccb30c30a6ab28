"""What a block of rows in time order reads: its windows whole, however the rows are spaced."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from filler_dist.blocks.passes import Block, spans_of
from filler_dist.blocks.sorting import Listing, Zones
from filler_dist.encoding.times import Clock
from filler_dist.methods.series.grid import TimeGrid
from filler_dist.source import Region, Values

MOST_ZONES, ZONE_ROWS = 2**16, range(32, 4097)


@dataclass(frozen=True)
class SeriesBlock(Block):
    reads: Mapping[str, range]

    def outer(self, dim: str) -> range:
        return self.reads[dim]


@dataclass(frozen=True)
class Halos:
    sizes: Mapping[str, int]
    dim: str  # of time
    zones: Zones  # a key is a cohort and a time. They ascend, or all the times descend.
    grid: TimeGrid
    members: int = 1  # a cohort's stations, along the last other dimension

    @classmethod
    def counted(cls, sizes: Mapping[str, int], dim: str, zones: Zones, grid: TimeGrid) -> Self:
        """For rows whose times are their positions."""
        firsts = np.column_stack([zones.firsts[:, 0], zones.starts])
        lasts = np.column_stack([zones.lasts[:, 0], zones.stops - 1])
        return cls(sizes, dim, zones._replace(firsts=firsts, lasts=lasts), grid)

    @cached_property
    def span(self) -> tuple[float, float]:
        """Of a single cohort, its first and last times."""
        first, last = sorted((self.zones.firsts[0, 1], self.zones.lasts[-1, 1]))
        return first, last

    @cached_property
    def _keys(self) -> tuple[int, np.ndarray, np.ndarray]:
        """The sign that makes times ascend. NumPy orders complex numbers as pairs."""
        firsts, lasts = self.zones.firsts, self.zones.lasts
        sign = -1 if tuple(firsts[0, :2]) > tuple(lasts[-1, :2]) else 1
        first_keys, last_keys = (keys[:, 0] + 1j * sign * keys[:, 1] for keys in (firsts, lasts))
        return sign, first_keys, last_keys

    def at(self, region: Region) -> SeriesBlock:
        inner = spans_of(self.sizes, region)
        reads = inner | {self.dim: self.rows_around(inner[self.dim])}
        for dim in [dim for dim in self.sizes if dim != self.dim][-1:]:
            start, stop = inner[dim].start, inner[dim].stop
            reads[dim] = range(start - start % self.members, stop + -stop % self.members)
        return SeriesBlock(self.sizes, inner, {}, reads)

    def rows_around(self, rows: range) -> range:
        """With one more on either side, which shows whether a cohort goes on."""
        (sign, firsts, lasts), starts = self._keys, self.zones.starts
        first, last = starts.searchsorted([rows.start, rows.stop - 1], "right") - 1
        first, last = firsts[first], lasts[last]
        reach = self.grid.reach(*(sign * np.array([first.imag, last.imag]))[::sign])
        early, late = sign * np.array(reach)[::sign]
        start = starts[lasts.searchsorted(first.real + 1j * early)]
        stop = self.zones.stops[firsts.searchsorted(last.real + 1j * late, "right") - 1]
        return range(max(start - 1, 0), min(stop + 1, self.sizes[self.dim]))


def zone_rows(count: int) -> int:
    return int(np.clip(count // MOST_ZONES, ZONE_ROWS[0], ZONE_ROWS[-1]))


def even_zones(count: int) -> Zones:
    """Of rows whose times are their positions."""
    starts = np.arange(0, count, zone_rows(count))
    stops = np.append(starts[1:], count)
    return Zones(starts, stops, *(np.column_stack([0 * x, x]) for x in (starts, stops - 1)))


def report_zones(clock: Clock, block: Block, stored: Values) -> Listing:
    """Times that are missing, or go back and forth, make the keys NaN."""
    rows = block.inner[clock.dim]
    times, _ = clock.read(stored, np.arange(rows.start, rows.stop))
    keys = np.column_stack([np.zeros(len(rows)), times if is_monotonic(times) else times * np.nan])
    return Zones.report(rows, keys, zone_rows(block.sizes[clock.dim]))


def is_monotonic(times: np.ndarray) -> bool:
    steps = np.diff(times)
    return bool(((steps >= 0).all() or (steps <= 0).all()) and not np.isnan(times).any())
