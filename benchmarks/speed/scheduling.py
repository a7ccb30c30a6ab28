"""What a job costs its client and scheduler, and what a worker that falls behind costs a job.

Every job is `mean`, from store to store, on worker processes of one thread. The client and the
scheduler are this process, so its CPU time is theirs.
"""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import dask
import numpy as np
import zarr
from distributed import Client

from benchmarks.speed import data
from benchmarks.speed.bench import CHUNK_ROWS
from benchmarks.speed.rounds import Spread, in_turns
from benchmarks.speed.table import Line
from filler_dist import impute
from filler_dist.cluster.local import WORKER_ENVIRONMENT, local_cluster
from filler_dist.layouts.rows import RowLayout

MANY_WORKERS, BLOCKS, SMALL_ROWS = 16, 20_000, 2
PACED_BLOCKS, PACE = 1280, 0.1  # in seconds, about what a block of the default size takes
FEW_WORKERS, LARGE_BLOCKS = 8, 32
DISTINCT = 4  # chunks, which a store repeats
ONSET, PERIOD = 1.0, 0.2  # seconds until a worker falls behind, and between its turns to run
FAULTS = {"frozen": 0.0, "ten times slower": 0.1}  # the share of the time that the worker runs
START_SECONDS = 300
WORKER_OPTIONS = (
    "--no-nanny --nthreads 1 --memory-limit 2GB "
    "--host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0"
)
ENVIRONMENT = WORKER_ENVIRONMENT | {
    "OMP_NUM_THREADS": 1,
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": False,
}


@dataclass(frozen=True)
class Store:
    """Images, with 784 columns of statistics, and a chunk to a block."""

    path: Path
    images: np.ndarray
    blocks: int

    @classmethod
    def write(cls, path: Path, rows: int, blocks: int) -> Self:
        images, blocks = data.gappy_images(DISTINCT * rows, seed=3), blocks + -blocks % DISTINCT
        shape = images.shape[1:]
        array = zarr.create_array(
            path, shape=(blocks * rows, *shape), chunks=(rows, *shape), dtype="f4"
        )
        array[: len(images)] = images
        for number in range(DISTINCT, blocks):
            shutil.copytree(path / f"c/{number % DISTINCT}", path / f"c/{number}")
        return cls(path, images, blocks)

    def fill(self, client: Client) -> tuple[float, float]:
        """The job's seconds, and those of this process's CPU."""
        shutil.rmtree(out := self.path.with_name("out.zarr"), ignore_errors=True)
        rows = len(self.images) // DISTINCT
        start, own = time.perf_counter(), time.process_time()
        with dask.config.set({"filler.block_rows": rows} if rows < CHUNK_ROWS else {}):
            summary = impute(self.path, out, method="mean", client=client, progress=False)
        cost = time.perf_counter() - start, time.process_time() - own

        gaps = np.isnan(self.images)
        seen = np.maximum((~gaps).sum(axis=0), 1)
        means = np.where(gaps.all(axis=0), np.nan, np.nansum(self.images, 0, "f8") / seen)
        last = zarr.open_array(out / "data", mode="r")[-len(gaps) :]
        np.testing.assert_allclose(last, np.where(gaps, means, self.images), atol=1e-5)
        if summary.filled != (gaps & ~gaps.all(axis=0)).sum() * self.blocks // DISTINCT:
            raise RuntimeError("The job has not counted each block once.")
        return cost


def lines(folder: Path, size: float, rounds: int) -> Iterator[Line]:
    warm = Store.write(folder / "warm.zarr", SMALL_ROWS, 4 * MANY_WORKERS)
    with _cluster(MANY_WORKERS) as client:
        warm.fill(client)
        yield from _overhead(client, folder, size, rounds)
    with _cluster(FEW_WORKERS) as client:
        warm.fill(client)
        yield from _faults(client, folder, size, rounds)


def _overhead(client: Client, folder: Path, size: float, rounds: int) -> Iterator[Line]:
    stores = {
        pace: Store.write(folder / f"{blocks}.zarr", SMALL_ROWS, max(1, round(blocks * size)))
        for pace, blocks in [(0, BLOCKS), (PACE, PACED_BLOCKS)]
    }
    tasks = defaultdict[float, list[float]](list)

    def milliseconds(pace: float) -> float:
        client.run(_hold_blocks_for, pace)
        before = _tasks_so_far(client)
        seconds, own = stores[pace].fill(client)
        if seconds < 2 * stores[pace].blocks * pace / MANY_WORKERS:
            raise RuntimeError("The blocks were not held up.")
        tasks[pace].append(_tasks_so_far(client) - before)
        return own * 1e3

    for pace, spent in in_turns({x: partial(milliseconds, x) for x in stores}, rounds).items():
        blocks, counted = stores[pace].blocks, Spread(tuple(tasks[pace]))
        block, task = spent / Spread((blocks,) * rounds), spent / counted
        kind = f"blocks held to {pace * 1e3:.0f} ms" if pace else "small blocks"
        yield Line(
            f"client and scheduler CPU, {blocks:,} {kind}, {MANY_WORKERS} workers",
            f"{block:.2f} ms a block, for its scan and its fill together",
            f"{task:.1f} ms a task, in {counted.median:,.0f} tasks",
            "at most 1 ms",
            block.median <= 1,
        )


def _faults(client: Client, folder: Path, size: float, rounds: int) -> Iterator[Line]:
    store = Store.write(folder / "large.zarr", CHUNK_ROWS, max(1, round(LARGE_BLOCKS * size)))
    process = min(client.run(os.getpid).values())

    def seconds(share: float) -> float:
        with _running_only(share, process):
            taken, _ = store.fill(client)
        client.run(int)  # until it answers again
        return taken

    shares = {"": 1.0} | FAULTS
    found = in_turns({name: partial(seconds, share) for name, share in shares.items()}, rounds)
    allowed = 1.5 * found[""].median + 30
    for fault in FAULTS:
        yield Line(
            f"one of {FEW_WORKERS} workers {fault}, {store.blocks} blocks of the default size",
            f"{found[fault]:.1f} s",
            f"{found['']:.1f} s without",
            "at most 1.5 times that, plus 30 s",
            found[fault].median <= allowed,
        )


@contextmanager
def _cluster(workers: int) -> Iterator[Client]:
    """A scheduler as a job starts it, and workers as on other machines, with no nanny here."""
    command = [sys.executable, "-m", "distributed.cli.dask_worker", *WORKER_OPTIONS.split()]
    environment = os.environ | {name: str(value) for name, value in ENVIRONMENT.items()}
    with ExitStack() as stack:
        cluster = stack.enter_context(local_cluster([]))
        for _ in range(workers):
            given = [*command, cluster.scheduler_address]
            process = subprocess.Popen(given, env=environment, stderr=subprocess.DEVNULL)
            stack.enter_context(process)
            stack.callback(process.kill)
        client = stack.enter_context(Client(cluster, set_as_default=False))
        client.wait_for_workers(workers, START_SECONDS)
        yield client


def _tasks_so_far(client: Client) -> int:
    prefixes = client.cluster.scheduler.task_prefixes.values()
    return sum(prefix.state_counts["processing"] for prefix in prefixes)


def _hold_blocks_for(seconds: float, to_rows: Callable[..., Any] = RowLayout.to_rows) -> None:
    """On a worker. Two cores cannot give 16 workers blocks of real weight, so these wait."""

    def held(*given: Any) -> Any:
        time.sleep(seconds)
        return to_rows(*given)

    RowLayout.to_rows = held if seconds else to_rows  # type: ignore[method-assign]


@contextmanager
def _running_only(share: float, process: int) -> Iterator[None]:
    """Soon after it begins, a process is stopped for all but this share of the time."""
    is_over = threading.Event()

    def throttle() -> None:
        is_over.wait(ONSET)
        while share < 1 and not is_over.is_set():
            os.kill(process, signal.SIGSTOP)
            is_over.wait(PERIOD * (1 - share) if share else None)
            os.kill(process, signal.SIGCONT)
            is_over.wait(PERIOD * share)

    (thread := threading.Thread(target=throttle, daemon=True)).start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
