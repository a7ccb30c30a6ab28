"""A cluster on this machine: a worker for each GPU, or else for each core."""

import asyncio
import logging
import os
import threading
import warnings
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager
from typing import Any

import dask
from dask.system import CPU_COUNT
from dask.utils import format_bytes
from distributed import Client, LocalCluster, Nanny, Status
from distributed.system import MEMORY_LIMIT

from filler_dist.blocks.plan import FILL_COPIES
from filler_dist.cluster import preflight
from filler_dist.cluster.pool import LEAST_GPU_WORKER_BYTES, WorkerMemory
from filler_dist.errors import InputError
from filler_dist.methods.nn.devices import VISIBLE
from filler_dist.tuning import Tuning

LEAST_WORKER_BYTES = 500_000_000
DEFAULT_WORKER_BYTES = 2_000_000_000  # with less for each core, fewer workers are started
THREAD_BYTES = Tuning.block_cells * 4 * FILL_COPIES  # a task on a whole block of float32
LEAST_GPU_THREADS = 2  # so that one block is read or written while another is on the GPU
STOP_SECONDS = 1.0  # before the workers of a job that has failed are killed
POLL_SECONDS = 0.005  # while a process is spawned

WORKER_ENVIRONMENT = {
    # Dask's own setting hands every freed array back to the system, to be paged in again for
    # the next. These keep arrays of up to 32 MB in the process.
    "MALLOC_TRIM_THRESHOLD_": 2**27,
    "MALLOC_MMAP_THRESHOLD_": 2**25,
}
SET_BY_DASK = ("__DASK_PARENT_PID", "DASK_PARENT")  # the latter by older releases

Options = dict[str, Any]  # of one worker's Nanny

_spawning = threading.Lock()  # all clusters of a process share its environment


def share_out(
    count: int | None,
    limit: int | None,
    gpus: Sequence[str],
    cores: int = CPU_COUNT,
    memory: int = MEMORY_LIMIT,
) -> list[Options]:
    """Each worker's threads, memory and GPU. More workers than GPUs take them in turn."""
    if limit and limit < LEAST_WORKER_BYTES:
        raise InputError(
            f"--memory-limit is {format_bytes(limit)} for each worker, and Python with its "
            "libraries needs more. Give at least 500MB, or 2GB for a method that trains."
        )
    wanted = limit or (LEAST_GPU_WORKER_BYTES if gpus else DEFAULT_WORKER_BYTES)
    count = count or max(1, min(len(gpus) or cores, memory // wanted))
    limit = limit or memory // count
    # More threads than this would make every block smaller.
    room = WorkerMemory(limit, on_gpu=bool(gpus)).budget(with_torch=True).task_bytes // THREAD_BYTES

    def options(number: int) -> Options:
        own_cores = len(range(number, cores, count))
        threads = min(max(own_cores, LEAST_GPU_THREADS if gpus else 1), int(room))
        env = {VISIBLE: gpus[number % len(gpus)]} if gpus else {}
        return {"nthreads": max(1, threads), "memory_limit": limit, "env": env}

    return list(map(options, range(count)))


@contextmanager
def local_cluster(workers: Sequence[Options]) -> Iterator[LocalCluster]:
    key = "distributed.nanny.pre-spawn-environ"
    settings = {key: dask.config.get(key) | WORKER_ENVIRONMENT}
    settings["distributed.worker.profile.enabled"] = False  # the cluster ends with its job
    with ExitStack() as stack:
        with warnings.catch_warnings(), dask.config.set(settings):
            warnings.filterwarnings("ignore", message=r"Port \d+ is already in use")
            cluster = LocalCluster(
                n_workers=0,
                host="127.0.0.1",
                # `host` does not bind the dashboards, which would listen on every interface.
                dashboard_address="127.0.0.1:8787",
                worker_dashboard_address="127.0.0.1:0",
                # A task's error reaches the client. The rest is the noise of shutting down.
                silence_logs=logging.CRITICAL,
            )
            stack.enter_context(cluster)
            # For pages of its own, each worker would import Bokeh and pandas as it starts.
            unwatched = cluster.new_spec["options"] | {"dashboard": False}
            for number, own in enumerate(workers):
                cluster.worker_spec[number] = {"cls": _Nanny, "options": unwatched | own}
            cluster.sync(asyncio.wait_for, cluster, None)  # awaiting it starts them
        try:
            _check_gpus_differ(cluster)
            yield cluster
        except BaseException:
            cluster.sync(_stop_soon, cluster)
            raise


async def _stop_soon(cluster: LocalCluster) -> None:
    """Dask would wait for tasks that nobody wants, and use up the time to tidy after Ctrl-C."""
    nannies = cluster.workers.values()
    await asyncio.gather(*(nanny.close(STOP_SECONDS) for nanny in nannies), return_exceptions=True)


def _check_gpus_differ(cluster: LocalCluster) -> None:
    """A script can still choose a GPU for every worker, since each imports it."""
    given = {nanny.worker_address: nanny.env.get(VISIBLE) for nanny in cluster.workers.values()}
    # The MIG instances of one GPU may all report its UUID.
    given = {address: gpu for address, gpu in given.items() if gpu and not gpu.startswith("MIG-")}
    if len(set(given.values())) < 2:
        return
    with Client(cluster, set_as_default=False) as client:
        # A GPU that fails is named later, in the job's preflight.
        found = client.run(preflight.own_gpu, preflight.CHECK_SECONDS, on_error="ignore")
    names: dict[str, str] = {}
    for address, name in given.items():
        if (gpu := found.get(address)) and names.setdefault(gpu, name) != name:
            raise InputError(
                f"The workers for GPUs {names[gpu]} and {name} are both on {gpu}. Each imports "
                f"your script, which sets {VISIBLE} and starts CUDA. Do that under "
                '`if __name__ == "__main__":`, or use --workers 1.'
            )


class _Nanny(Nanny):
    """Spawns its worker with its environment in place, the first time and at each restart.

    Dask sets `env` only once the new process has imported the user's script. If that starts CUDA,
    it is too late to choose a GPU.
    """

    async def instantiate(self) -> Status:
        async with _inherited(self.env):
            starting = asyncio.ensure_future(super().instantiate())
            try:
                # Only until there is a process, so that all workers import side by side.
                while not (self.pid or starting.done()):
                    await asyncio.sleep(POLL_SECONDS)
            except asyncio.CancelledError:
                starting.cancel()
                raise
        return await starting


@asynccontextmanager
async def _inherited(variables: dict[str, str]) -> AsyncIterator[None]:
    """Set variables in this process while it spawns one other, and put them back."""
    while not _spawning.acquire(blocking=False):
        await asyncio.sleep(POLL_SECONDS)
    before = {name: os.environ.get(name) for name in (*variables, *SET_BY_DASK)}
    try:
        os.environ.update(variables)
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})
        _spawning.release()
