"""Keeping a fit's threads from starving each other when another program wants a core.

GNU OpenMP's threads spin for milliseconds while they wait for each other. That is quickest with a
core for each, and else they burn the time that the awaited thread needs. Its settings are read
once, when torch is imported. But it all but stops spinning while it has more threads than cores,
so idle ones are added for as long as cores are short. No result depends on this.
"""

import ctypes
import os
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

LOOK_SECONDS, CROWDED_SECONDS = 0.1, 0.5  # between looks, before and after cores run short
# Threads that wait for a core, on average. It is under 0.15 alone, and over 0.4 beside a program.
MOST_WAITING = 0.25


@contextmanager
def sharing_cores() -> Iterator[None]:
    import torch

    threads = torch.get_num_threads()
    if threads == 1 or sys.platform != "linux" or not torch.backends.openmp.is_available():
        yield
        return
    openmp, ended = ctypes.CDLL(torch._C.__file__), threading.Event()
    # The thread that starts a team is not counted.
    team = max(2, len(os.sched_getaffinity(0)) - threads + 2)
    watcher = threading.Thread(target=_watch, args=(openmp, team, ended), daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()


def _watch(openmp: ctypes.CDLL, team: int, ended: threading.Event) -> None:
    while not ended.is_set():
        if _is_crowded(LOOK_SECONDS, ended):
            # A team sleeps once its work is done, and ends with the thread that started it.
            with ThreadPoolExecutor(1) as owner:
                owner.submit(openmp.GOMP_parallel, openmp.omp_get_thread_num, None, team, 0)
                while _is_crowded(CROWDED_SECONDS, ended):
                    pass


def _is_crowded(seconds: float, ended: threading.Event) -> bool:
    """Over the next seconds. Where the kernel does not tell, it is safer to say so."""
    before, started = _waits(), time.monotonic()
    if ended.wait(seconds):
        return False
    waited = sum(total - before.get(thread, 0) for thread, total in _waits().items())
    return not before or waited > MOST_WAITING * (time.monotonic() - started)


def _waits() -> dict[Path, float]:
    """The seconds that each thread of this process has waited for a core."""
    found = {}
    for file in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError):  # the thread has ended
            found[file] = int(file.read_bytes().split()[1]) / 1e9
    return found
