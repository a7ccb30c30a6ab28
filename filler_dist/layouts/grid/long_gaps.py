"""--max-gap in a cube: a pass that marks the cells whose gaps last too long.

A gap may begin and end far outside a block. So a region looks as far along the steps as the limit
reaches, a block at a time, and keeps one bit for each cell.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from filler_dist.blocks.passes import ArraySpec, Fold, Pass, Ready, Written, within
from filler_dist.blocks.plan import Shape
from filler_dist.blocks.records import Fields, Record
from filler_dist.encoding.durations import MaxGap
from filler_dist.layouts.base import Layout
from filler_dist.layouts.grid.cube import Cube, GridBlock, deepened, depth
from filler_dist.layouts.planned import PlannedGroup
from filler_dist.source import Arrays, Region, Values, Variable

LONG = ".long"  # no variable has this name
BLOCKS = 4  # along the steps, to a region; their marks take the memory of one block's values
STRIP_CELLS = 2**18


def usual_spacing(times: np.ndarray) -> float | None:
    spacings = np.abs(np.diff(times))
    return float(np.median(spacings[spacings > 0])) if spacings.any() else None


@dataclass(frozen=True)
class GapLimit:
    """As if every cell were observed one step before the record, and one step after it."""

    times: np.ndarray  # (steps + 2,) ascending, with those two
    most: float  # from one observation to the next
    reach: int  # the most steps within that time
    step: float

    @classmethod
    def of(
        cls, max_gap: MaxGap, times: np.ndarray, has_calendar: bool, step: float | None = None
    ) -> Self:
        step = step or usual_spacing(times) or 1.0
        times = np.concatenate([[times[0] - step], times, [times[-1] + step]])
        most = max_gap.limit(step, has_calendar) + step
        reach = times.searchsorted(times + most, "right") - np.arange(len(times))
        return cls(times, most, int(reach.max()), step)

    def first_open(self, steps: int) -> int:
        """Of a record's first `steps`, the earliest whose mark later steps can change."""
        return max(0, int(self.times.searchsorted(self.times[steps] - self.most)) - 1)

    def task_bytes(self, cube: Cube, block: Shape, width: int) -> int:
        """What marking takes beyond reading a block. Its bits are copied once as they merge."""
        own = BLOCKS * block[-3]
        steps = min(own + 2 * (self.reach + block[-3]), len(cube.times))
        return math.prod(block) // block[-3] * width * (own + steps // 4)

    def exceeded(self, observed: np.ndarray, steps: range) -> np.ndarray:
        """Of (steps, cells). A gap that passes their ends is taken to end there."""
        places = np.arange(steps.start + 1, steps.stop + 1, dtype=np.int32)[:, None]
        before = np.maximum.accumulate(np.where(observed, places, steps.start))
        after = np.minimum.accumulate(np.where(observed, places, steps.stop + 1)[::-1])[::-1]
        return self.times[after] - self.times[before] > self.most


@dataclass(frozen=True)
class _Sightings:
    first: int  # step
    bits: tuple[np.ndarray, ...]  # each (steps, cells / 8), set where a cell is observed

    def merge(self, other: Self) -> Self:
        return replace(self, bits=self.bits + other.bits)


class _MarksWritten(Record):
    kind = "long gaps"

    def merge(self, other: Self) -> Self:
        return self

    def to_record(self) -> tuple[Fields, Fields]:
        return {}, {}

    @classmethod
    def from_record(cls, header: Fields, arrays: Fields) -> Self:
        return cls()


class _ReachingFold(Fold):
    """Its parts pass the region's ends by whole blocks."""

    reach: int
    length: int

    def parts(self, region: Region) -> Iterator[Region]:
        assert self.dim
        span, extra = region[self.dim], -(-self.reach // self.step) * self.step
        wider = slice(max(span.start - extra, 0), min(span.stop + extra, self.length))
        return super().parts(region | {self.dim: wider})


def marks_of(layout: Layout, cube: Cube) -> Variable:
    """Its last dimension is the variables."""
    sizes = cube.sizes | {LONG: layout.width}
    return Variable(LONG, tuple(sizes), tuple(sizes.values()), np.dtype(np.uint8))


def mark(limit: GapLimit, cube: Cube, group: PlannedGroup, chunks: Shape) -> Arrays:
    layout, executor, plan = group.layout, group.executor, group.plan
    fold = _ReachingFold(cube.step_dim, depth(cube, plan), partial(_marked, limit, layout.width))
    fold.reach, fold.length = limit.reach, len(cube.times)
    blocks = replace(group.blocks, plan=deepened(cube, plan, BLOCKS * math.prod(plan.grid.chunks)))
    task = Pass("gaps", group.number, blocks, Ready(partial(_sight, layout)), fold)
    spec = ArraySpec(LONG, marks_of(layout, cube), LONG, chunks)
    return executor.write(task, [spec], executor.scratch(f"gaps-{group.number}"))[0]


def _sight(layout: Layout, block: GridBlock, gathered: Values) -> _Sightings:
    steps = block.axes[0]
    gaps = layout.to_rows(gathered).gaps.reshape(len(block.layers), len(steps), -1)
    return _Sightings(steps.start, (np.packbits(~gaps.swapaxes(0, 1).reshape(len(steps), -1), 1),))


def _marked(limit: GapLimit, width: int, block: GridBlock, seen: _Sightings) -> Written:
    bits, (own, y, x) = np.concatenate(seen.bits), block.axes
    steps, cells = range(seen.first, seen.first + len(bits)), len(y) * len(x) * width
    marks = np.empty((len(own), 8 * bits.shape[1]), np.uint8)
    strip = math.ceil(STRIP_CELLS / 8 / len(steps))
    for start in range(0, bits.shape[1], strip):
        exceeded = limit.exceeded(np.unpackbits(bits[:, start : start + strip], 1), steps)
        marks[:, 8 * start : 8 * (start + strip)] = exceeded[within(own, steps)]
    by_layer = marks[:, : len(block.layers) * cells].reshape(len(own), -1, cells).swapaxes(0, 1)
    shape = *map(len, block.inner.values()), width
    return Written({LONG: by_layer.reshape(shape)}, _MarksWritten())
