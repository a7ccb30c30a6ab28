"""What a fill of series in time order leaves for the next, so that it need not read them again."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from filler_dist.blocks.sorting import Listing, Zones
from filler_dist.layouts.past import Past
from filler_dist.methods.series.grid import TimeGrid


@dataclass(frozen=True)
class SeriesPast:
    zones: Zones
    edges: np.ndarray  # of the blocks that `start` and `size` cut
    start: int  # the row that the last fill began at
    size: int  # of its blocks, in rows
    until: float  # the last time of the first fill

    @classmethod
    def read(cls, past: Past) -> Self:
        return cls(Zones.of(Listing(past.values["zones"])), past.values["edges"], **past.notes)

    def to_past(self) -> Past:
        notes = {"start": self.start, "size": self.size, "until": self.until}
        return Past(notes, {"zones": np.column_stack(self.zones), "edges": self.edges})

    @property
    def count(self) -> int:
        return int(self.zones.stops[-1])

    def refill_start(self, grid: TimeGrid, max_gap: float) -> int:
        """Later rows inform the windows whose halo they are in, and tell how long a gap lasts."""
        if grid.is_causal:
            return self.count
        back = (grid.halo + 1) * grid.step + (max_gap if max_gap < math.inf else 0)
        last = self.zones.lasts[-1, 1]
        early, _ = grid.reach(last - back, last)
        return max(self.start, int(self.zones.starts[self.zones.lasts[:, 1].searchsorted(early)]))

    def cut_before(self, row: int) -> int:
        """Up to where `edges` serve a block that begins at this row: the start of an old block."""
        return max(self.start, min(row, self.count - 1) // self.size * self.size)
