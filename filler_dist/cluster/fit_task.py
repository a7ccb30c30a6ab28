"""A fit, as its worker runs it."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from distributed import get_worker

from filler_dist.errors import JobError
from filler_dist.methods.base import Progress
from filler_dist.methods.nn.devices import torch_threads

REPORT_SECONDS = 0.5


@dataclass(frozen=True)
class FitTask:
    work: Callable[[Any, Progress], Any]
    topic: str  # where the client listens for progress
    threads: int

    def __call__(self, sample: Any) -> Any:
        worker, last = get_worker(), 0.0
        task = worker.state.tasks[worker.get_current_task()]

        def progress(done: int, total: int) -> None:
            nonlocal last
            # Dask cannot stop a running task, and this one would hold the cores for minutes.
            if task.state == "cancelled" or worker.status.name in ("closing", "closed"):
                raise JobError("Nobody waits for this fit any more.")
            if done == total or time.monotonic() - last > REPORT_SECONDS:
                last = time.monotonic()
                worker.log_event(self.topic, (done, total))

        with torch_threads(self.threads):
            return self.work(sample, progress)
