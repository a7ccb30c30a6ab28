"""Cutting the data into blocks, from shapes, storage units and a memory budget. No I/O."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

from dask.utils import format_bytes

from filler_dist.blocks.chunks import ChunkGrid, Shape, grow
from filler_dist.errors import InputError
from filler_dist.layouts.base import Layout
from filler_dist.source import Region, Variable

# Blocks are large enough to hide the scheduler's overhead, and small enough to share out.
# Their size follows neither the data's, so memory stays level, nor the number of workers, so
# sums are added in the same order on any.
BLOCK_CELLS, BLOCK_ROWS = 2**22, 2**17
FILL_COPIES = 8  # of a block as rows, that a task may hold at once
COPY_COPIES = 4  # of a region, while it is decoded and encoded again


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
    grid: ChunkGrid  # over the sample dimensions; a block has every feature
    block_bytes: int
    # Where whole storage units make too large a block, the job works on copies in these chunks.
    staged_chunks: dict[str, Shape] | None = None

    @property
    def task_bytes(self) -> int:
        return self.block_bytes * FILL_COPIES

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        grid = ChunkGrid(tuple(saved["grid"]["shape"]), tuple(saved["grid"]["steps"]))
        staged = {name: tuple(steps) for name, steps in (saved["staged_chunks"] or {}).items()}
        return cls(tuple(saved["dims"]), grid, saved["block_bytes"], staged or None)

    def regions(self) -> Iterator[Region]:
        return (dict(zip(self.dims, index, strict=True)) for index in self.grid)


def plan_blocks(
    layout: Layout, units: Mapping[str, Shape] | None = None, budget: Budget | None = None
) -> Plan:
    """Blocks of whole storage units of every filled variable, so that each unit has one writer."""
    budget = budget or Budget()
    dims, shape = tuple(layout.sizes), tuple(layout.sizes.values())
    row_bytes = layout.width * layout.precision.itemsize
    most_rows = budget.task_bytes / (FILL_COPIES * row_bytes)
    wanted_rows = min(BLOCK_CELLS / layout.width, BLOCK_ROWS, most_rows)

    # Whether a place is ever observed shows only in a block that spans all its times.
    least = tuple(n if dim == layout.time_dim else 1 for dim, n in layout.sizes.items())
    if math.prod(least) > most_rows:
        raise budget.refusal("The smallest block", math.prod(least) * FILL_COPIES * row_bytes)

    aligned = list(least)
    variables = [part.variable for part in layout.parts] if units else []
    for variable, (axis, dim) in itertools.product(variables, enumerate(dims)):
        unit = (units or {})[variable.name][variable.dims.index(dim)]
        aligned[axis] = min(math.lcm(aligned[axis], unit), shape[axis])

    fits = math.prod(aligned) <= most_rows
    steps = grow(shape, aligned if fits else least, wanted_rows)
    partial = {dim: step for dim, step, n in zip(dims, steps, shape, strict=True) if step < n}
    staged = {
        v.name: _staged_chunks(v, (units or {})[v.name], partial, budget)
        for v in variables
        if not fits
    }
    return Plan(dims, ChunkGrid(shape, steps), math.prod(steps) * row_bytes, staged or None)


def plan_copy(variable: Variable, read: Shape, written: Shape, budget: Budget) -> ChunkGrid:
    """Regions of whole written units that cover a read unit, so that few are decoded twice."""
    least = tuple(-(-r // w) * w for r, w in zip(read, written, strict=True))
    least = tuple(max(1, min(unit, n)) for unit, n in zip(least, variable.shape, strict=True))
    cell_bytes = COPY_COPIES * variable.dtype.itemsize
    if math.prod(least) * cell_bytes > budget.task_bytes:
        raise budget.refusal(f"A chunk of {variable.name}", math.prod(least) * cell_bytes)
    cells = min(BLOCK_CELLS, budget.task_bytes / cell_bytes)
    if not variable.is_numeric:
        cells /= 32  # text is larger than its pointers
    return ChunkGrid(variable.shape, grow(variable.shape, least, cells))


def _staged_chunks(variable: Variable, unit: Shape, steps: dict[str, int], budget: Budget) -> Shape:
    """Chunks where the regions of a copy and the blocks cross: each is whole chunks."""
    written = tuple(steps.get(dim, length) for dim, length in zip(variable.dims, unit, strict=True))
    tile = plan_copy(variable, unit, written, budget).steps
    return tuple(steps.get(dim, length) for dim, length in zip(variable.dims, tile, strict=True))
