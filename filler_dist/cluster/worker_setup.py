"""What a worker's process needs before its first task, whoever started it."""

import gc
import logging
import signal
import sys
import uuid
from functools import cache, lru_cache
from types import FrameType
from weakref import WeakSet

from distributed import Client, Worker

LOG_TOPIC = "filler-log"
PROCESS = uuid.uuid4().hex


class _Forwarder(logging.Handler):
    """Sends warnings, such as of retries, to the clients. As text, so any scheduler will do."""

    worker: Worker

    def emit(self, record: logging.LogRecord) -> None:
        if not hasattr(record, "worker"):  # or it has come from one
            event = PROCESS, self.worker.address, record.name, record.levelno, record.getMessage()
            self.worker.log_event(LOG_TOPIC, event)


_forwarder, _listeners = _Forwarder(logging.WARNING), WeakSet[Client]()


def hear_warnings(client: Client) -> None:
    """Log here what the workers forward, for as long as the client is open."""
    if client not in _listeners:
        _listeners.add(client)
        client.subscribe_topic(LOG_TOPIC, _hear)


@lru_cache(maxsize=1024)  # each client of this process gets the event, and one logs it
def _hear(event: tuple[float, tuple[str, str, str, int, str]]) -> None:
    process, worker, name, level, text = event[1]
    if process != PROCESS:  # a worker in this process has logged it here already
        logging.getLogger(name).log(level, "%s: %s", worker, text, extra={"worker": worker})


def prepare(dask_worker: Worker) -> None:
    _forwarder.worker = dask_worker
    logging.getLogger("filler_dist").addHandler(_forwarder)
    if sys.version_info < (3, 12):  # CPython issue 106883
        _keep_the_collector_out_of_the_profiler()


def ignore_interrupts() -> None:
    """A terminal's Ctrl-C reaches a local cluster's workers too. Their client stops them."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


@cache
def _keep_the_collector_out_of_the_profiler() -> None:
    """Dask's profiler calls sys._current_frames, in which a collection can deadlock the process."""
    current_frames = sys._current_frames

    def frames() -> dict[int, FrameType]:
        collects = gc.isenabled()
        gc.disable()
        try:
            return current_frames()
        finally:
            if collects:
                gc.enable()

    sys._current_frames = frames
