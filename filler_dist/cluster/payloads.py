"""Work travels to a worker in batches of blocks, as bytes that only this package opens.

So the scheduler needs no filler-dist. And Dask, which logs any pickle that it fails to load,
never loads one with a store's credentials in it.
"""

import itertools
import pickle
import time
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any, TypeVar

import cloudpickle
from distributed import get_worker

from filler_dist import __version__
from filler_dist.cluster.preflight import check_own_version
from filler_dist.cluster.worker_setup import prepare
from filler_dist.errors import DamagedInput, InputError, JobError
from filler_dist.methods.base import Progress
from filler_dist.methods.nn.devices import torch_threads

REPORT_SECONDS = 0.5  # between a fit's reports of progress

wrap = cloudpickle.dumps
T = TypeVar("T")

MOST_BLOCKS = 8  # more would hold up the progress bar, and the end of a job that has failed
MOST_COLUMNS = 2**14  # in a task's results together, which wait in memory for their turn


def entry() -> Callable[[bytes, Any], Any]:
    """The function of every task. Being local, it is sent whole, and not by its module's name."""
    version = __version__

    def filler(work: bytes, item: Any) -> Any:
        from filler_dist.cluster.payloads import run

        return run(work, item, version)

    return filler


def run(work: bytes, item: Any, version: str) -> Any:
    """Our own errors go back as results: raised, each would put a traceback in the log."""
    try:
        check_own_version(version)
        prepare(get_worker())
        return _opened(work)(pickle.loads(item) if isinstance(item, bytes) else item)
    except (InputError, JobError) as error:
        return error


@lru_cache(maxsize=2)
def _opened(work: bytes) -> Callable[[Any], Any]:
    return pickle.loads(work)


def run_fit(work: Callable[[Any, Progress], Any], topic: str, threads: int, sample: Any) -> Any:
    """The client listens for progress on `topic`."""
    worker, last = get_worker(), 0.0
    task = worker.state.tasks[worker.get_current_task()]

    def progress(done: int, total: int) -> None:
        nonlocal last
        # Dask cannot stop a running task, and this one would hold the cores for minutes.
        if task.state == "cancelled" or worker.status.name in ("closing", "closed"):
            raise JobError("Nobody waits for this fit any more.")
        if done == total or time.monotonic() - last > REPORT_SECONDS:
            last = time.monotonic()
            worker.log_event(topic, (done, total))

    with torch_threads(threads):
        return work(sample, progress)


# One client and scheduler serve only a few hundred tasks a second, so a task has several blocks.
def most_blocks(columns: int) -> int:
    """For blocks whose result has a few numbers for each of so many columns."""
    return max(1, min(MOST_BLOCKS, MOST_COLUMNS // max(1, columns)))


def batched(
    items: Iterable[T], count: int, most: int, window: Callable[[], int]
) -> Iterator[list[T]]:
    """Guided self-scheduling: batches shrink towards the end, so that workers finish together.

    `window()` tasks are under way at once. Items are drawn only as each batch is.
    """
    left = iter(items)
    while batch := list(itertools.islice(left, max(1, min(most, count // max(1, window()))))):
        count -= len(batch)
        yield batch


def run_batch(work: Callable[[Any], T], batch: list[Any]) -> list[T]:
    results, damage = [], []
    for item in batch:
        try:
            results.append(work(item))
        except DamagedInput as error:  # all damage is worth knowing
            damage.append((error.for_command, error.objects))  # its frames would hold a block
    if damage:
        raise DamagedInput(damage[0][0], dict.fromkeys(x for _, names in damage for x in names))
    return results
