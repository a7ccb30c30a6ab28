"""A filled table's store, read from top to bottom for an export."""

import numpy as np

from filler_dist.io.base import Export
from filler_dist.methods.base import Progress
from filler_dist.outputs.extras import Discarded, Imputed


class FilledTable:
    def __init__(self, export: Export, progress: Progress) -> None:
        self.export, self.source, self.progress = export, export.source, progress
        self.layout = export.outputs[0].layout  # a table is one group
        self.added = [  # the columns that the file gains
            output
            for output in export.outputs
            if output.suffix
            and (output.in_tables or export.indicator)
            and not (export.drop_discarded and isinstance(output, Discarded))
        ]
        # Of each array, the last chunks read and where they start: requests do not align with them.
        self._held: dict[str, tuple[int, np.ndarray]] = {}

    def imputed(self, name: str, rows: slice) -> np.ndarray:
        return self.column(Imputed.name_for(name), rows)

    def column(self, name: str, rows: slice) -> np.ndarray:
        start, held = self._held.get(name, (0, np.empty(0)))
        if rows.start < start or rows.stop > start + len(held):
            array = self.export.filled.arrays[self.source.key(name)]
            (step,) = array.chunks
            start = rows.start // step * step
            held = array[start : -(-rows.stop // step) * step]
            self._held[name] = start, held
        return held[rows.start - start : rows.stop - start]

    def kept(self, rows: slice) -> np.ndarray:
        """Which of these rows are written. Asked once for each stretch, so it shows progress."""
        self.progress(rows.stop, self.layout.row_count)
        if self.export.drop_discarded and self.layout.discards:
            return ~self.column("discarded", rows)
        return np.ones(rows.stop - rows.start, bool)
