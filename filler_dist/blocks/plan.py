"""Cutting data into regions and blocks, from shapes, storage units and a memory budget. No I/O."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from dask.utils import format_bytes

from filler_dist.errors import InputError
from filler_dist.source import Region, Variable
from filler_dist.tuning import tuning

Shape = tuple[int, ...]
Index = tuple[slice, ...]
FILL_COPIES = 8  # of a block as rows, that a task may hold at once
COPY_COPIES = 4  # of a region, while it is decoded and encoded again


@dataclass(frozen=True)
class ChunkGrid:
    """An array cut into regions of `chunks`, in C order."""

    shape: Shape
    chunks: Shape
    part: Index | None = None  # only these cells are covered, so its outer regions are cut short

    @property
    def counts(self) -> Shape:
        return tuple(-(-n // step) for n, step in zip(self.shape, self.chunks, strict=True))

    def __len__(self) -> int:
        return math.prod(map(len, self._cuts(self.part)) if self.part else self.counts)

    def __iter__(self) -> Iterator[Index]:
        """One region at a time: itertools.product would first list those along each axis."""
        if self.part:
            yield from itertools.product(*self._cuts(self.part))
            return
        if not self.shape:
            yield ()
            return
        (*shape, length), (*chunks, step) = self.shape, self.chunks
        for outer in ChunkGrid(tuple(shape), tuple(chunks)) if length else ():
            for start in range(0, length, step):
                yield *outer, slice(start, min(start + step, length))

    def _cuts(self, part: Index) -> Iterator[list[slice]]:
        for span, length, step in zip(part, self.shape, self.chunks, strict=True):
            first, stop, _ = span.indices(length)
            starts = range(first - first % step, stop, step) if first < stop else ()
            yield [slice(max(start, first), min(start + step, stop)) for start in starts]

    def evened(self) -> "ChunkGrid":
        """As many regions, of nearly one size, so that threads that take one each end together."""
        counts = (max(1, count) for count in self.counts)
        chunks = (max(1, -(-n // count)) for n, count in zip(self.shape, counts, strict=True))
        return ChunkGrid(self.shape, tuple(chunks))


class Overlap(NamedTuple):
    """The cells that a chunk and a region share."""

    numbers: Shape  # the chunk's place in the grid
    in_chunk: Index
    in_region: Index


def overlaps(region: Sequence[slice], chunks: Shape) -> Iterator[Overlap]:
    """With each chunk that a region touches, in C order. Its slices name both of their ends.

    Threads may share the iterator, as they could not a generator.
    """

    def along(span: slice, step: int) -> Iterator[tuple[int, slice, slice]]:
        for edge in range(span.start - span.start % step, span.stop, step):
            start, stop = max(edge, span.start), min(edge + step, span.stop)
            in_region = slice(start - span.start, stop - span.start)
            yield edge // step, slice(start - edge, stop - edge), in_region

    def joined(axes: tuple[Any, ...]) -> Overlap:
        return Overlap(*zip(*axes, strict=True))

    return map(joined, itertools.product(*map(along, region, chunks)))


def grow(shape: Shape, unit: Sequence[int], cells: float) -> Shape:
    """The largest multiple of `unit` within `cells`, filling the last axes first."""
    chunks = [max(1, min(step, n)) for step, n in zip(unit, shape, strict=True)]
    for axis in reversed(range(len(shape))):
        times = max(1, int(cells // math.prod(chunks)))
        chunks[axis] = max(1, min(chunks[axis] * times, shape[axis]))
        if chunks[axis] < shape[axis]:
            break
    return tuple(chunks)


@dataclass(frozen=True)
class Budget:
    """The memory that one task may use."""

    task_bytes: float = math.inf
    threads: int = 1  # tasks that share a worker

    def refusal(
        self, what: str, needed: float, instead: str = "store the input in smaller chunks"
    ) -> InputError:
        more = format_bytes(int((needed - self.task_bytes) * self.threads * 1.5))
        return InputError(
            f"{what} needs {format_bytes(int(needed))} in one task, and the workers allow "
            f"{format_bytes(int(max(self.task_bytes, 0)))}. Raise --memory-limit by {more}, "
            f"or {instead}."
        )


@dataclass(frozen=True)
class Plan:
    dims: tuple[str, ...]
    grid: ChunkGrid  # a block has all of any other dimension
    block_bytes: int
    # Where whole storage units make too large a block, the job works on copies in these chunks.
    staged_chunks: dict[str, Shape] | None = None
    part: Region = field(default_factory=dict)  # the regions cover only this. It is never stored.

    @property
    def task_bytes(self) -> int:
        return self.block_bytes * FILL_COPIES

    @property
    def chunks(self) -> dict[str, int]:
        return dict(zip(self.dims, self.grid.chunks, strict=True))

    def to_json(self) -> dict[str, Any]:
        grid = {"shape": self.grid.shape, "steps": self.grid.chunks}
        sizes = {"block_bytes": self.block_bytes, "staged_chunks": self.staged_chunks}
        return {"dims": self.dims, "grid": grid} | sizes

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        grid = ChunkGrid(tuple(saved["grid"]["shape"]), tuple(saved["grid"]["steps"]))
        staged = {name: tuple(steps) for name, steps in (saved["staged_chunks"] or {}).items()}
        return cls(tuple(saved["dims"]), grid, saved["block_bytes"], staged or None)

    def between(self, dim: str, start: int, stop: int | None = None) -> Self:
        return replace(self, part={dim: slice(start, stop)})

    @property
    def rows(self) -> int:
        """That its regions cover."""
        axes = zip(self.dims, self.grid.shape, strict=True)
        return math.prod(len(range(n)[self.part.get(dim, slice(None))]) for dim, n in axes)

    @property
    def covered(self) -> ChunkGrid:
        index = tuple(self.part.get(dim, slice(None)) for dim in self.dims)
        return replace(self.grid, part=index) if self.part else self.grid

    def regions(self) -> Iterator[Region]:
        return (dict(zip(self.dims, index, strict=True)) for index in self.covered)


def plan_copy(variable: Variable, read: Shape, written: Shape, budget: Budget) -> ChunkGrid:
    """Regions of whole written units that cover a read unit, so that few are decoded twice."""
    least = tuple(-(-r // w) * w for r, w in zip(read, written, strict=True))
    least = tuple(max(1, min(unit, n)) for unit, n in zip(least, variable.shape, strict=True))
    cell_bytes = COPY_COPIES * variable.dtype.itemsize
    if math.prod(least) * cell_bytes > budget.task_bytes:
        raise budget.refusal(f"A chunk of {variable.name}", math.prod(least) * cell_bytes)
    cells = min(tuning().block_cells, budget.task_bytes / cell_bytes)
    if not variable.is_numeric:
        cells /= 32  # text is larger than its pointers
    return ChunkGrid(variable.shape, grow(variable.shape, least, cells))
