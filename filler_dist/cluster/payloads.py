"""Work travels to a worker as bytes that only this package opens.

So the scheduler needs no filler-dist. And Dask, which logs any pickle that it fails to load,
never loads one with a store's credentials in it.
"""

import pickle
import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import cloudpickle
from distributed import get_worker

from filler_dist import __version__
from filler_dist.cluster.preflight import check_own_version
from filler_dist.cluster.worker_setup import prepare
from filler_dist.errors import InputError, JobError
from filler_dist.methods.base import Progress
from filler_dist.methods.nn.devices import torch_threads

REPORT_SECONDS = 0.5  # between a fit's reports of progress

wrap = cloudpickle.dumps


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


def watch_for_cancel() -> Callable[[], bool]:
    """Dask cannot stop a running task, so a long one asks whether it is still wanted."""
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    return lambda: task.state == "cancelled" or worker.status.name in ("closing", "closed")


def run_fit(work: Callable[[Any, Progress], Any], topic: str, threads: int, sample: Any) -> Any:
    """The client listens for progress on `topic`."""
    worker, last = get_worker(), 0.0
    is_cancelled = watch_for_cancel()

    def progress(done: int, total: int) -> None:
        nonlocal last
        if is_cancelled():
            raise JobError("Nobody waits for this fit any more.")
        if done == total or time.monotonic() - last > REPORT_SECONDS:
            last = time.monotonic()
            worker.log_event(topic, (done, total))

    with torch_threads(threads):
        return work(sample, progress)
