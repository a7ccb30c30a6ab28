"""Cutting the data into blocks, from shapes, storage units and a memory budget. No I/O."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, Self

from dask.utils import format_bytes

from filler_dist.blocks.chunks import ChunkGrid, Shape, grow
from filler_dist.errors import InputError
from filler_dist.source import Region, Variable
from filler_dist.tuning import tuning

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
    grid: ChunkGrid  # a block has all of any other dimension
    block_bytes: int
    # Where whole storage units make too large a block, the job works on copies in these chunks.
    staged_chunks: dict[str, Shape] | None = None

    @property
    def task_bytes(self) -> int:
        return self.block_bytes * FILL_COPIES

    @property
    def chunks(self) -> dict[str, int]:
        return dict(zip(self.dims, self.grid.chunks, strict=True))

    def to_json(self) -> dict[str, Any]:
        grid = {"shape": self.grid.shape, "steps": self.grid.chunks}
        return asdict(self) | {"grid": grid}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        grid = ChunkGrid(tuple(saved["grid"]["shape"]), tuple(saved["grid"]["steps"]))
        staged = {name: tuple(steps) for name, steps in (saved["staged_chunks"] or {}).items()}
        return cls(tuple(saved["dims"]), grid, saved["block_bytes"], staged or None)

    def regions(self) -> Iterator[Region]:
        return (dict(zip(self.dims, index, strict=True)) for index in self.grid)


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
