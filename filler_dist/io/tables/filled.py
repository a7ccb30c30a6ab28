"""A filled table's store, read from top to bottom for an export."""

from dataclasses import dataclass, field

import numpy as np

from filler_dist.io.zarr.metadata import mask_name, std_name
from filler_dist.layouts.base import Layout
from filler_dist.methods.base import Progress
from filler_dist.source import Source


@dataclass
class FilledTable:
    filled: Source
    source: Source
    layout: Layout
    indicator: bool
    drop_discarded: bool
    progress: Progress
    # Of each array, the last chunks read and where they start: requests do not align with them.
    _held: dict[str, tuple[int, np.ndarray]] = field(default_factory=dict)

    @property
    def deviations(self) -> dict[str, str]:
        """The columns of standard deviations that the file gains, each with its own column."""
        names = (p.variable.name for p in self.layout.parts if self.layout.has_std(p))
        return {std_name(name): name for name in names}

    @property
    def added(self) -> list[str]:
        """All the columns that the file gains: the deviations, then the boolean ones."""
        masks = [mask_name(p.variable.name) for p in self.layout.parts if self.indicator]
        flag = ["discarded"] * (self.layout.discards and not self.drop_discarded)
        return [*self.deviations, *masks, *flag]

    def column(self, name: str, rows: slice) -> np.ndarray:
        start, held = self._held.get(name, (0, np.empty(0)))
        if rows.start < start or rows.stop > start + len(held):
            array = self.filled.arrays[self.source.key(name)]
            (step,) = array.chunks
            start = rows.start // step * step
            held = array[start : -(-rows.stop // step) * step]
            self._held[name] = start, held
        return held[rows.start - start : rows.stop - start]

    def kept(self, rows: slice) -> np.ndarray:
        """Which of these rows are written. Asked once for each stretch, so it shows progress."""
        self.progress(rows.stop, self.layout.row_count)
        if self.drop_discarded and self.layout.discards:
            return ~self.column("discarded", rows)
        return np.ones(rows.stop - rows.start, bool)
