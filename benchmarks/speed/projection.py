"""What a far larger job would take, if the costs of a block and of a task stayed as measured."""

from benchmarks.speed.bench import CHUNK_BYTES, Cost
from benchmarks.speed.data import SIDE
from benchmarks.speed.table import Line
from filler_dist.cluster.payloads import batched, most_blocks
from filler_dist.cluster.workers import TASKS_PER_THREAD

BYTES, WORKERS = 1e12, 100
MEASURED_WORKERS = 2


def projection(title: str, costs: dict[int, Cost], passes: int) -> Line:
    """From one job's costs at two numbers of blocks: their difference has no fixed cost in it.

    Workers share the blocks out. The tasks all go through one client and one scheduler.
    """
    (few, small), (many, large) = sorted(costs.items())
    block = (large.seconds - small.seconds) * MEASURED_WORKERS / (many - few)
    tasks = _tasks(many, MEASURED_WORKERS) - _tasks(few, MEASURED_WORKERS)
    task = (large.own_seconds - small.own_seconds) / tasks / passes
    blocks = round(BYTES / CHUNK_BYTES)
    working, scheduling = blocks * block / WORKERS, _tasks(blocks, WORKERS) * passes * task
    return Line(
        f"**projected, not measured:** {title}, 1 TB, {WORKERS} workers",
        f"{max(working, scheduling):,.0f} s",
        f"the longer of {working:,.0f} s on the workers ({block * 1e3:.0f} ms a block) "
        f"and {scheduling:,.0f} s in the client and scheduler ({task * 1e3:.1f} ms a task)",
    )


def _tasks(blocks: int, workers: int) -> int:
    """In one pass, as a job bundles its blocks."""
    bundles = batched(
        range(blocks), blocks, most_blocks(SIDE**2), lambda: TASKS_PER_THREAD * workers
    )
    return sum(1 for _ in bundles)
