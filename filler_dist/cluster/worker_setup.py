"""What a worker's process needs before its first task, whoever started it."""

import gc
import os
import signal
import sys
from functools import cache
from types import FrameType


@cache
def prepare() -> None:
    # Training threads that spin for long starve each other when another program wants a core.
    if "OMP_WAIT_POLICY" not in os.environ:  # which this would override
        os.environ.setdefault("GOMP_SPINCOUNT", "5000")
    if sys.version_info < (3, 12):  # CPython issue 106883
        _keep_the_collector_out_of_the_profiler()


def ignore_interrupts() -> None:
    """A terminal's Ctrl-C reaches a local cluster's workers too. Their client stops them."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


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
