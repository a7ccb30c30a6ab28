"""Matching the rows of an input with those of its output, in pairs of stretches."""

from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, groupby, product

import numpy as np
import pyarrow as pa

from filler_dist.io.crosscheck import Discrepancies
from filler_dist.io.crosscheck.table_cells import CellRules
from filler_dist.io.crosscheck.tables import Misread, Numbered, TableStretch


class DroppedRows:
    """Those that --drop-discarded left out: for each block, its length and a bit for each row."""

    def __init__(self, blocks: Sequence[tuple[int, bytes]], first: int = 0) -> None:
        self.blocks = blocks
        self._starts = list(accumulate((length for length, _ in blocks), initial=first))
        counts = (int.from_bytes(bits).bit_count() for _, bits in blocks)
        self._before = list(accumulate(counts, initial=0))

    def moved(self, rows: range) -> range:
        """Where those that are kept lie in the output."""
        return range(self._kept_before(rows.start), self._kept_before(rows.stop))

    def around(self, rows: range) -> "DroppedRows":
        """As much as a task needs for the `flags` of its rows."""
        first, stop = self._numbers(rows.start, rows.stop)
        return DroppedRows(self.blocks[first:stop], self._starts[first])

    def flags(self, start: int, stop: int) -> np.ndarray:
        first, end = self._numbers(start, stop)
        blocks = self.blocks[first:end] or [(0, b"")]
        bits = [np.unpackbits(np.frombuffer(x, np.uint8), count=length) for length, x in blocks]
        flags = np.concatenate(bits).view(bool)
        return flags[start - self._starts[first] :][: stop - start]

    def _kept_before(self, row: int) -> int:
        number = bisect_right(self._starts, row) - 1
        return row - self._before[number] - int(self.flags(self._starts[number], row).sum())

    def _numbers(self, start: int, stop: int) -> tuple[int, int]:
        return bisect_right(self._starts, start) - 1, bisect_left(self._starts, stop)


@dataclass(frozen=True)
class Pair:
    """What one task compares."""

    source: list[TableStretch]
    target: list[TableStretch]
    rows: range  # of the output. Its stretches may hold others too.
    dropped: DroppedRows

    def compare(self, rules: CellRules) -> Discrepancies:
        wanted = (x.between(self.rows.start, self.rows.stop) for x in self.target)
        ours, theirs = _Cursor(self._kept()), _Cursor(chain.from_iterable(wanted))
        found, row = Discrepancies(), self.rows.start
        try:
            while count := min(ours.ready(), theirs.ready()):
                found = found.merge(rules.compare(ours.take(count), theirs.take(count), row))
                row += count
        except Misread as error:  # then cells differ only because rows have moved
            return Discrepancies([str(error)])
        return found

    def _kept(self) -> Iterator[pa.RecordBatch]:
        row = self.source[0].rows.start
        for batch in (x for own in self.source for x in own.between(0, own.rows.stop)):
            dropped = self.dropped.flags(row, row := row + len(batch))
            yield batch.filter(~dropped) if dropped.any() else batch


def pairs(
    source: list[TableStretch], target: list[TableStretch], dropped: DroppedRows
) -> Iterator[Pair]:
    """Stretches that begin in one of the output's go together, so none is read more than twice."""
    starts, left = [x.rows.start for x in target], deque(target)
    for _, group in groupby(source, lambda x: bisect_right(starts, dropped.moved(x.rows).start)):
        ours, theirs = list(group), []
        given = range(ours[0].rows.start, ours[-1].rows.stop)
        rows = dropped.moved(given)
        while left and left[0].rows.stop <= rows.stop:
            theirs.append(left.popleft())
        if left and left[0].rows.start < rows.stop:
            theirs.append(left[0])
        yield Pair(ours, theirs, rows, dropped.around(given))


def stacked(
    files: list[list[TableStretch]], dropped: DroppedRows, column: str, draws: int
) -> tuple[list[TableStretch], DroppedRows]:
    """The input as an output with draws should repeat it. `files` has the stretches of each."""
    stretches, blocks, row = list[TableStretch](), [], 0
    for file in files:
        for draw, own in product(range(draws), file):
            rows = range(row, row := row + len(own.rows))
            stretches.append(Numbered(own.name, rows, own, column, draw))
        if dropped.blocks:
            flags = (dropped.flags(own.rows.start, own.rows.stop) for own in file if own.rows)
            blocks += [(len(x), np.packbits(x).tobytes()) for x in flags] * draws
    return stretches, DroppedRows(blocks)


class _Cursor:
    """Batches that can be cut where another table's are."""

    def __init__(self, batches: Iterator[pa.RecordBatch]) -> None:
        self._batches, self._held = filter(len, batches), pa.record_batch([])

    def ready(self) -> int:
        if not len(self._held):
            self._held = next(self._batches, self._held)
        return len(self._held)

    def take(self, count: int) -> pa.RecordBatch:
        taken, self._held = self._held[:count], self._held[count:]
        return taken
