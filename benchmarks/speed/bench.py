"""Stores, clusters and a stopwatch for jobs from store to store."""

import os
import shutil
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import zarr
from distributed import Client

from benchmarks.speed.data import SIDE
from filler_dist.cluster.local import local_cluster, share_out

CHUNK_ROWS = 5000  # 16 MB, which is also a job's block
CHUNK_BYTES = CHUNK_ROWS * SIDE * SIDE * 4
CAN_PIN = hasattr(os, "sched_setaffinity")

Job = Callable[[Client, Path, Path], object]  # from a source to an output


class Trial(NamedTuple):
    job: Job
    client: Client
    source: Path


class Cost(NamedTuple):
    seconds: float
    own_seconds: float  # of this process's CPU time: the client and the scheduler


def write_store(path: Path, images: np.ndarray, chunks: int) -> Path:
    """The images over and over, in Zarr's default codec. No chunk's cost depends on another."""
    shape = chunks * CHUNK_ROWS, SIDE, SIDE
    array = zarr.create_array(path, shape=shape, chunks=(CHUNK_ROWS, SIDE, SIDE), dtype="f4")
    distinct = min(chunks, len(images) // CHUNK_ROWS)
    array[: distinct * CHUNK_ROWS] = images[: distinct * CHUNK_ROWS]
    for number in range(distinct, chunks):
        shutil.copytree(path / f"c/{number % distinct}", path / f"c/{number}")
    return path


@contextmanager
def pinned_cluster(workers: int) -> Iterator[Client]:
    """A local cluster as a job starts it, but each worker has one thread and one core."""
    options = share_out(workers, None, gpus=[], cores=workers)
    with local_cluster(options) as cluster, Client(cluster, set_as_default=False) as client:
        if CAN_PIN:
            for address, core in zip(client.nthreads(), _separate_cores(), strict=False):
                client.run(_pin, core, workers=[address])
        yield client


def race(trials: Mapping[object, Trial], out: Path, rounds: int) -> dict[object, Cost]:
    """Median costs."""
    costs = in_turns(trials, out, rounds)
    return {name: Cost(*map(statistics.median, zip(*costs[name], strict=True))) for name in trials}


def in_turns(trials: Mapping[object, Trial], out: Path, rounds: int) -> dict[object, list[Cost]]:
    """The trials take turns, so that a busy spell of the machine hits them all."""
    costs = [{name: cost(trial, out) for name, trial in trials.items()} for _ in range(rounds)]
    return {name: [one[name] for one in costs] for name in trials}


def cost(trial: Trial, out: Path) -> Cost:
    shutil.rmtree(out, ignore_errors=True)
    if hasattr(os, "sync"):
        os.sync()  # or this trial would pay for the last one's writes
    start, own = time.perf_counter(), time.process_time()
    trial.job(trial.client, trial.source, out)
    return Cost(time.perf_counter() - start, time.process_time() - own)


def _separate_cores() -> list[int]:
    """One processor of each core, and then their twins."""

    def is_twin(number: int) -> bool:
        topology = Path(f"/sys/devices/system/cpu/cpu{number}/topology/thread_siblings_list")
        with suppress(OSError):
            return int(topology.read_text().replace("-", ",").split(",")[0]) != number
        return False

    return sorted(sorted(os.sched_getaffinity(0)), key=is_twin)


def _pin(core: int) -> None:
    for thread in psutil.Process().threads():  # those that start later inherit it
        with suppress(ProcessLookupError):
            os.sched_setaffinity(thread.id, {core})
