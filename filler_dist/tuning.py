"""Sizes and intervals that users need not choose. Dask's configuration can change each."""

from dataclasses import dataclass

import dask


@dataclass(frozen=True)
class Tuning:
    # Blocks are large enough to hide the scheduler's overhead, and small enough to share out.
    # Their size follows neither the data's, so memory stays level, nor the number of workers, so
    # sums are added in the same order on any.
    block_rows: int = 2**17
    block_cells: int = 2**22
    grid_block_cells: int = 2**23
    grid_block_side: int = 256  # at least, so that a halo costs little
    span_cells: int = 2**28  # the most that one task on a cluster folds
    chunk_rows: int = 2**16  # where a table is written as a store
    # A task reads this much of a table's file, or a few times less if it also runs a model.
    piece_cells: int = 2**23  # of Parquet
    piece_bytes: int = 2**24  # of text
    upload_bytes: int = 2**26  # that a task puts into an Icechunk repository
    task_bytes: float | None = None  # in place of what the workers' memory allows
    checkpoint_seconds: float = 2.0  # a task takes about twice that; with 0, it has one block
    grace_seconds: float = 2.0  # for the tasks under way when a job is interrupted, or fails


def tuning() -> Tuning:
    """As under `dask.config.set({"filler.block_rows": 100})`, or DASK_FILLER__BLOCK_ROWS=100."""
    given = dask.config.get("filler", {})
    return Tuning(**{name.replace("-", "_"): value for name, value in given.items()})
