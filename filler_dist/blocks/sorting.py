"""Sorting more records than fit in memory, by passes: sort each block, then merge the runs.

A record is a row of float64, whose first fields are its key. No two keys are equal. The client
holds only the first and last key of each zone, and from those knows which zones a block needs.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from filler_dist.blocks.executor import Executor
from filler_dist.blocks.passes import ArraySpec, Block, Blocks, Pass, Ready, Written, spans_of
from filler_dist.blocks.records import Fields, Record
from filler_dist.source import Region, Values, Variable

RECORDS, FIELD = ".records", ".field"
RUNS = 16  # that one pass merges
ZONES = 32  # in a block, so that a merge reads about twice what it writes


@dataclass(frozen=True)
class Listing(Record):
    """Rows that blocks report, in the blocks' order."""

    kind = "listing"

    rows: np.ndarray

    def merge(self, other: Self) -> Self:
        return type(self)(np.concatenate([self.rows, other.rows])) if len(other.rows) else self

    def to_record(self) -> tuple[Fields, Fields]:
        return {}, {"rows": self.rows}

    @classmethod
    def from_record(cls, header: Fields, arrays: Fields) -> Self:
        return cls(arrays["rows"])


class Zones(NamedTuple):
    """Consecutive stretches of rows, and the keys at their ends."""

    starts: np.ndarray
    stops: np.ndarray
    firsts: np.ndarray  # (zones, fields of a key)
    lasts: np.ndarray

    @staticmethod
    def report(rows: range, keys: np.ndarray, size: int) -> Listing:
        """Of one block."""
        starts = np.arange(0, len(rows), size)
        stops = np.append(starts[1:], len(rows))
        ends = starts + rows.start, stops + rows.start, keys[starts], keys[stops - 1]
        return Listing(np.column_stack(ends))

    @classmethod
    def of(cls, listing: Listing) -> Self:
        starts, stops = listing.rows[:, :2].T.astype(np.int64)
        firsts, lasts = np.hsplit(listing.rows[:, 2:], 2)
        return cls(starts, stops, firsts, lasts)

    def ranks(self, span: int) -> tuple[np.ndarray, np.ndarray]:
        """Where each zone's records may lie once every `span` rows are sorted: from, and to."""
        ends = np.concatenate([self.firsts, self.lasts])
        keys = np.column_stack([np.tile(self.starts // span, 2), ends])
        order, sizes = _order(keys), self.stops - self.starts
        opened, closed = np.empty((2, len(keys)), np.int64)
        opened[order] = np.append(sizes, 0 * sizes)[order].cumsum()
        closed[order] = np.append(0 * sizes, sizes)[order].cumsum()
        return closed[: len(sizes)], opened[len(sizes) :]

    @property
    def are_in_order(self) -> bool:
        return bool((self.ranks(self.stops[-1])[0] == self.starts).all())


def sort(executor: Executor, task: Pass, fields: int, key_fields: int) -> tuple[Blocks, Zones]:
    """Sort the records that a pass's work gives for its blocks, and store them in scratch.

    The blocks cut one dimension, into a power of two rows unless there is only one.
    """
    plan = task.blocks.plan
    ((dim, size),), (count,) = plan.chunks.items(), plan.grid.shape
    variable = Variable(RECORDS, (dim, FIELD), (count, fields), np.dtype(np.float64))
    zone, at = max(1, size // ZONES), partial(Block.at, {dim: count})
    spec = ArraySpec(RECORDS, variable, RECORDS, (zone if size < count else count, fields))
    label, run = f"{task.kind}-{task.label}", size
    work = task.work.then(partial(partial, _sort_block, key_fields, zone))
    task = replace(task, work=work, is_eager=True)
    while True:
        stored, listing = executor.write(task, [spec], executor.scratch(f"{label}-{run}"))
        blocks, zones = Blocks(plan, [variable], stored, at), Zones.of(listing.result())
        if run >= count or zones.are_in_order:
            return blocks, zones
        run *= RUNS
        merging = replace(blocks, at=partial(_Merge.of, {dim: count}, zones, *zones.ranks(run)))
        work = Ready(partial(_merge_block, key_fields, zone))
        task = Pass("sort", f"{label}-{run}", merging, work, is_eager=True)


@dataclass(frozen=True)
class _Merge(Block):
    pieces: list[slice]  # the zones that may hold its records
    passed: int  # the records of the other zones that come before them

    @classmethod
    def of(
        cls, sizes: dict[str, int], zones: Zones, low: np.ndarray, high: np.ndarray, region: Region
    ) -> Self:
        (rows,) = (inner := spans_of(sizes, region)).values()
        is_read = (low < rows.stop) & (high > rows.start)
        starts, stops = zones.starts[is_read], zones.stops[is_read]
        ends = np.setdiff1d(starts, stops).tolist(), np.setdiff1d(stops, starts).tolist()
        passed = (zones.stops - zones.starts)[high <= rows.start].sum()
        return cls(sizes, inner, {}, list(map(slice, *ends)), int(passed))

    def runs(self, dim: str) -> list[slice]:
        return self.pieces


def _sort_block(
    key_fields: int, zone: int, work: Callable[..., np.ndarray], block: Block, gathered: Values
) -> Written:
    records = work(block, gathered)
    return _written(block, records[_order(records[:, :key_fields])], key_fields, zone)


def _merge_block(key_fields: int, zone: int, block: Any, gathered: Values) -> Written:
    records, (rows,) = gathered[RECORDS], block.inner.values()
    order = _order(records[:, :key_fields])[rows.start - block.passed : rows.stop - block.passed]
    return _written(block, records[order], key_fields, zone)


def _written(block: Block, records: np.ndarray, key_fields: int, zone: int) -> Written:
    (rows,) = block.inner.values()
    return Written({RECORDS: records}, Zones.report(rows, records[:, :key_fields], zone))


def _order(keys: np.ndarray) -> np.ndarray:
    return np.lexsort(keys.T[::-1])
