"""A task that is held up gets a copy on another worker, and the first result counts.

The original is never cancelled, as it may only be slow. A copy that ends late does no harm: it
writes the same objects, each whole, and an output takes none once the job's lease is gone.
"""

import concurrent.futures
import logging
import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any

from distributed import Future

from filler_dist.cluster import calls
from filler_dist.cluster.pool import Addresses, WorkerPool
from filler_dist.errors import listing

STALL_SECONDS = 60.0  # the least wait for a task, before it is taken for stuck
FIT_STALL_SECONDS = 600.0  # the same for a fit's next step; its checks report no steps
STALL_FACTOR = 10  # times the longest wait that has ended well
MOST_COPIES = 2  # of a task that takes too long, which may do so anywhere

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Submission:
    future: Future
    addresses: Addresses
    needs: Future | None = None  # its input, where that is on a worker
    workers: frozenset[str] = frozenset()  # those that it last depended on
    is_held_up: bool = False
    _fetch: concurrent.futures.Future[Any] | None = None

    def fetch(self) -> concurrent.futures.Future[Any] | None:
        """None while it is held up: a client has room for only five fetches that hang."""
        if self._fetch is None and not self.is_held_up:
            self._fetch = calls.start(self.future.client, lambda: self.future)
        return self._fetch


class Task:
    """Its submissions, and the way to make another that avoids some workers."""

    def __init__(self, submit: Callable[[Collection[str]], Submission]) -> None:
        self._submit, self.delays = submit, 0  # how often it was found overdue
        self.submissions = [submit(())]

    @property
    def workers(self) -> set[str]:
        return {address for submission in self.submissions for address in submission.workers}

    def is_done(self) -> bool:
        return any(submission.future.done() for submission in self.submissions)

    def again(self, why: str) -> None:
        log.warning("Resubmitting a task that %s.", why)
        self.release()
        self.submissions = [self._submit(())]

    def copy(self) -> None:
        log.warning("Copying a task that is held up on %s.", listing(sorted(self.workers), 5))
        self.submissions.append(self._submit(self.workers))

    def release(self) -> None:
        for submission in self.submissions:
            submission.future.release()


class StragglerWatch:
    """Over one stage's tasks. It learns how long they take from those that end by themselves."""

    def __init__(self, pool: WorkerPool, stage: str, runs_model: bool) -> None:
        self.pool, self.stage, self.runs_model = pool, stage, runs_model
        self._patience = FIT_STALL_SECONDS if stage == "fit" else STALL_SECONDS
        self._since = time.monotonic()

    def restart(self) -> None:
        self._since = time.monotonic()

    def moved(self) -> None:
        self._patience = max(self._patience, STALL_FACTOR * (time.monotonic() - self._since))
        self.restart()

    def ended(self, task: Task, winner: Submission) -> None:
        """A worker whose task was overtaken may never have that thread back."""
        if winner is task.submissions[0]:
            self.moved()
        for overtaken in task.submissions[: task.submissions.index(winner)]:
            if not overtaken.future.done():
                overtaken.future.release()
                self.pool.probe(overtaken.workers)

    def rescue(self, awaited: Task, window: Iterable[Task]) -> None:
        tasks = [awaited, *(x for x in window if x is not awaited)]
        submissions = [submission for task in tasks for submission in task.submissions]
        if not self.pool.shunned and not self._is_overdue(awaited):
            for submission in submissions:
                submission.is_held_up = False
            return
        self._locate(submissions)
        for task in tasks:
            if all(x.is_held_up for x in task.submissions) and self._has_room(task):
                task.copy()
        if not awaited.workers or awaited.workers <= self.pool.silent:
            self.restart()  # it is not running
        elif self._is_overdue(awaited):
            self._race(awaited)

    def _is_overdue(self, task: Task) -> bool:
        return bool(time.monotonic() - self._since > self._patience * (3**task.delays))

    def _race(self, task: Task) -> None:
        task.delays += 1
        # With nowhere else to go, another thread of the same worker may be free.
        has_thread = any(self.pool.room(x).threads > len(task.submissions) for x in task.workers)
        is_copied = task.delays <= MOST_COPIES and (self._has_room(task) or has_thread)
        self.pool.reporter.say(
            f"The {self.stage} has waited {time.monotonic() - self._since:.0f} s for a task on "
            f"{listing(sorted(task.workers), 5)}. "
            + ("Starting a copy of it." if is_copied else "Still waiting.")
        )
        if is_copied:
            task.copy()

    def _has_room(self, task: Task) -> bool:
        takers = (self.runs_model and self.pool.with_gpu) or self.pool.present
        return bool(set(takers) - self.pool.shunned - task.workers)

    def _locate(self, submissions: list[Submission]) -> None:
        client, pool = self.pool.client, self.pool
        futures = [x for one in submissions for x in (one.future, one.needs) if x is not None]
        where = {key: set(holders) for key, holders in client.who_has(futures).items()}
        for address, keys in client.processing().items():
            for key in where.keys() & keys:
                where[key].add(address)
        for one in submissions:
            own, is_done = where.get(one.future.key, set()), one.future.done()
            needed = where.get(one.needs.key, set()) if one.needs and not is_done else set()
            lacks_input = bool(needed) and needed <= pool.silent
            one.workers = frozenset((needed if lacks_input else own) & set(pool.present))
            # A worker with no thread to spare still hands out results.
            stopped = pool.silent if is_done else pool.shunned
            one.is_held_up = bool(one.workers) and one.workers <= stopped
