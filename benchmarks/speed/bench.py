"""Stores, clusters and a stopwatch for jobs from store to store."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import zarr
from distributed import Client

from benchmarks.common import timed
from benchmarks.speed.data import SIDE
from filler_dist import impute
from filler_dist.cluster.local import local_cluster, share_out

CHUNK_ROWS = 5000  # 16 MB, which is also a job's block
CHUNK_BYTES = CHUNK_ROWS * SIDE * SIDE * 4
CAN_PIN = hasattr(os, "sched_setaffinity")

Job = Callable[[Client, Path, Path], object]  # from a source to an output


def write_store(path: Path, images: np.ndarray, chunks: int) -> Path:
    """The images over and over, in Zarr's default codec. No chunk's cost depends on another."""
    shape = chunks * CHUNK_ROWS, SIDE, SIDE
    array = zarr.create_array(path, shape=shape, chunks=(CHUNK_ROWS, SIDE, SIDE), dtype="f4")
    distinct = min(chunks, len(images) // CHUNK_ROWS)
    array[: distinct * CHUNK_ROWS] = images[: distinct * CHUNK_ROWS]
    for number in range(distinct, chunks):
        shutil.copytree(path / f"c/{number % distinct}", path / f"c/{number}")
    return path


def write_copies(path: Path, shape: tuple[int, int], chunks: tuple[int, int]) -> np.ndarray:
    """A store whose chunks are all the one that is returned: digits, a tenth of them gaps."""
    array = zarr.create_array(path, shape=shape, chunks=chunks, dtype="f4")
    values = np.random.default_rng(0).integers(0, 10, chunks, np.uint8).astype("f4")
    values[values == 0] = np.nan
    array.blocks[0, 0] = values
    encoded = (path / "c/0/0").read_bytes()
    for row, column in np.ndindex(array.cdata_shape):
        (path / f"c/{row}").mkdir(exist_ok=True)
        (path / f"c/{row}/{column}").write_bytes(encoded)
    return values


@contextmanager
def pinned_cluster(workers: int) -> Iterator[Client]:
    """A local cluster as a job starts it, but each worker has one thread and one core."""
    options = share_out(workers, None, gpus=[], cores=workers)
    with local_cluster(options) as cluster, Client(cluster, set_as_default=False) as client:
        if CAN_PIN:
            for address, core in zip(client.nthreads(), _separate_cores(), strict=False):
                client.run(_pin, core, workers=[address])
        yield client


def filler_job(client: Client, source: Path, out: Path, **options: object) -> None:
    impute(source, out, client=client, progress=False, **options)


def seconds_of(job: Job, client: Client, source: Path, out: Path) -> float:
    shutil.rmtree(out, ignore_errors=True)
    if hasattr(os, "sync"):
        os.sync()  # or this job would pay for the last one's writes
    return timed(job, client, source, out)[1]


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
