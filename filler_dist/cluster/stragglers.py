"""A task that is late gets a copy on a worker with nothing to do, and the first result counts.

Until then, the other goes on, as it may only be slow. Both write the same objects, each whole, and
the lease that they write under is recalled before the next stage.
"""

import logging
import time

from filler_dist.cluster.dispatch import Dispatcher, Task
from filler_dist.errors import listing

LATE_SECONDS, LATE_FACTOR = 2.0, 1.5  # a task is late after these, and this much of its usual time
STALL_SECONDS = 60.0  # or after these, while no task of its stage has ended
FIT_STALL_SECONDS = 600.0  # the same for a fit's next step; its checks report no steps
STALL_FACTOR = 10  # times the longest wait for a step
BACKOFF = 3  # times longer, until the next copy or message
MOST_COPIES = 2  # of a task that takes too long, which may do so anywhere

log = logging.getLogger(__name__)


class StragglerWatch:
    """Over one stage's tasks."""

    def __init__(self, dispatcher: Dispatcher, stage: str) -> None:
        self.dispatcher, self.pool, self.stage = dispatcher, dispatcher.pool, stage
        self._stall = FIT_STALL_SECONDS if stage == "fit" else STALL_SECONDS
        self._moved, self._told = time.monotonic(), 0.0
        self._named: set[str] = set()

    def moved(self) -> None:
        """A fit has made a step."""
        self._stall = max(self._stall, STALL_FACTOR * (time.monotonic() - self._moved))
        self._moved = time.monotonic()

    def rescue(self, pace: float | None = None) -> None:
        """`pace` is the usual time of a block. The earliest tasks come first."""
        dispatcher, silent = self.dispatcher, self.pool.silent
        has_room = dispatcher.free_worker() is not None
        for place, (_, task) in enumerate(sorted(dispatcher.tasks.items())):
            if place and not has_room:  # the earliest is still worth a message
                return
            if not task.submissions or not all(map(dispatcher.is_under_way, task.submissions)):
                continue
            waits = [dispatcher.waited(x) for x in task.submissions if x.address not in silent]
            waited = min([*waits, time.monotonic() - self._moved])
            usual = (
                self._stall if pace is None else LATE_SECONDS + LATE_FACTOR * pace * len(task.batch)
            )
            if waits and waited < usual * BACKOFF ** (len(waits) - 1):
                continue
            is_stuck = bool(waits) and waited > self._stall
            if has_room and len(waits) <= MOST_COPIES and self._copy(task, is_stuck):
                has_room = dispatcher.free_worker() is not None
                if waits and not self._named.issuperset(held_up := _workers(task)[:-1]):
                    self._named.update(held_up)
                    self._say(waited, held_up, "Starting a copy of it.")
            elif is_stuck and waited > BACKOFF * self._told:
                self._told = waited
                self._say(waited, _workers(task), "Still waiting.")

    def _copy(self, task: Task, is_stuck: bool) -> bool:
        """With nowhere else to go, one that is stuck may take another thread of its worker."""
        dispatcher, held_up = self.dispatcher, _workers(task)
        if address := dispatcher.free_worker(1, held_up) or (is_stuck and dispatcher.free_worker()):
            log.warning("Copying a task that is held up on %s.", listing(held_up, 5))
            dispatcher.start(task, address)
        return bool(address)

    def _say(self, waited: float, workers: list[str], then: str) -> None:
        what = f"The {self.stage} has waited {waited:.0f} s for a task on {listing(workers, 5)}"
        self.pool.reporter.say(f"{what}. {then}")


def _workers(task: Task) -> list[str]:
    return [submission.address for submission in task.submissions]
