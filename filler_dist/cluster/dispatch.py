"""Tasks under way: which worker each goes to, and their results in the order that they end.

Every submission names its one worker. So the client knows where each is without asking, and the
scheduler has no choice to make among a thousand.
"""

import logging
import queue
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from distributed import Future, KilledWorker

from filler_dist.cluster import calls
from filler_dist.cluster.pool import WorkerPool, scheduler_gone
from filler_dist.errors import JobError

TASKS_PER_THREAD = 3
TICK_SECONDS = 0.1  # between looks at all the tasks
MOST_FETCHES = 8  # at once, each from another worker, as a frozen one never answers
MOST_LOSSES = 12  # of a task with its worker, which pre-emption does to any task

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Task:
    number: int  # of its first block
    batch: list[Any]
    submit: Callable[[str], Future | None]  # to a worker, which may turn out to be gone
    submissions: list["Submission"] = field(default_factory=list)
    losses: int = 0


@dataclass(eq=False)
class Submission:
    task: Task
    address: str
    future: Future
    since: float = field(default_factory=time.monotonic)
    is_running: bool = True  # or waiting for a thread
    is_wanted: bool = True


class Dispatcher:
    """For one stage. Of a task's submissions, the first to give a result counts."""

    def __init__(self, pool: WorkerPool, runs_model: bool, each: int | None = None) -> None:
        self.pool, self._runs_model, self._each = pool, runs_model, each
        self.tasks: dict[int, Task] = {}
        self.takers: dict[str, int] = {}  # each one's threads
        self.threads = 1
        self.has_strays = False  # submissions that nobody waits for, and that may still run
        self._running, self._heard = Counter[str](), dict[str, float]()  # by worker
        self._unplaced: list[Task] = []
        self._unfetched: list[Submission] = []
        self._fetching: dict[str, Submission] = {}
        self._events: queue.SimpleQueue[tuple[Submission, Any]] = queue.SimpleQueue()
        self._due = 0.0

    def tick(self) -> bool:
        """Follow the workers' coming and going, if it is time to."""
        if time.monotonic() < self._due:
            return False
        self.takers = self.pool.takers(self._runs_model)
        self.threads = max(1, sum(self.takers.values()))
        for task in self.tasks.values():
            for gone in [x for x in task.submissions if x.address not in self.pool.present]:
                self._lose(gone, "is stranded")
        self._due = time.monotonic() + TICK_SECONDS
        return True

    def free_worker(self, depth: int = 1, avoided: Collection[str] = ()) -> str | None:
        """The least busy of those with fewer than `depth` tasks for each thread."""
        loads = {
            address: self._running[address] / threads
            for address, threads in self.takers.items()
            if self._running[address] < (self._each or depth * threads) and address not in avoided
        }
        return min(loads, key=loads.__getitem__, default=None)

    @property
    def is_backed_up(self) -> bool:
        return bool(self._unplaced) or len(self._unfetched) > self.threads

    def start(self, task: Task, address: str | None = None) -> None:
        """Or start it once more. With no address, it goes to the first worker that has room."""
        self.tasks[task.number] = task
        if address and (future := task.submit(address)):
            task.submissions.append(submission := Submission(task, address, future))
            self._running[address] += 1
            future.add_done_callback(lambda _: self._events.put((submission, None)))
        elif not task.submissions:
            self._unplaced.append(task)

    def waited(self, submission: Submission) -> float:
        """Since its worker last finished a task, for until then it may have stood in line."""
        heard = self._heard.get(submission.address, 0) if submission.is_running else 0
        return time.monotonic() - max(submission.since, heard)

    def is_under_way(self, submission: Submission) -> bool:
        return submission.is_running or self._fetching.get(submission.address) is submission

    def results(self, only: int | None = None) -> Iterator[tuple[Task, Any]]:
        """The next, unless a tick passes first. With `only`, the others stay on their workers."""
        if self._unplaced and (address := self.free_worker(TASKS_PER_THREAD)):
            self.start(self._unplaced.pop(0), address)
            return
        self._fetch(only)
        try:
            submission, fetch = self._events.get(timeout=TICK_SECONDS)
        except queue.Empty:
            return
        if not submission.is_wanted:
            return
        if not fetch:
            self._ended(submission)
            return
        del self._fetching[submission.address]
        if found := fetch.result():
            for one in [*submission.task.submissions]:
                self._drop(one)
            yield self.tasks.pop(submission.task.number), found[0]
        else:
            self._lose(submission, "was lost")

    def last_results(self, seconds: float) -> Iterator[Any]:
        """Of the tasks under way, for a stage that is broken off. Their errors matter no more."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and (+self._running or self._unfetched or self._fetching):
            self._unplaced.clear()
            with suppress(Exception):
                yield from (result for _, result in self.results())

    def cancel(self) -> None:
        for task in self.tasks.values():
            for submission in task.submissions:
                submission.future.release()

    def _fetch(self, only: int | None) -> None:
        def hear(submission: Submission, fetch: Any) -> None:
            self._events.put((submission, fetch))

        for one in [x for x in self._unfetched if only in (None, x.task.number)]:
            if len(self._fetching) >= MOST_FETCHES:
                return
            if self._fetching.setdefault(one.address, one) is one:
                self._unfetched.remove(one)
                one.since = time.monotonic()
                calls.start_fetching(one.future).add_done_callback(partial(hear, one))

    def _ended(self, submission: Submission) -> None:
        self._running[submission.address] -= 1
        submission.is_running, self._heard[submission.address] = False, time.monotonic()
        if submission.future.status not in ("error", "cancelled"):
            self._unfetched.append(submission)
            return
        try:
            submission.future.result()
        except (KilledWorker, CancelledError) as error:
            if getattr(error, "reason", "") == "scheduler-connection-lost":
                raise scheduler_gone() from None
            self._lose(submission, "was lost")

    def _lose(self, submission: Submission, how: str) -> None:
        task, self.has_strays = submission.task, True  # its worker may only be cut off
        self._drop(submission)
        if how == "was lost":
            self.pool.look()
            self._due = 0.0
        if task.submissions:
            return
        task.losses += 1
        if task.losses > MOST_LOSSES:
            raise JobError(
                "A task was lost with its worker again and again, most likely for lack of memory. "
                "Raise --memory-limit, or lower --sample-size."
            )
        log.warning("Resubmitting a task that %s.", how)
        self._unplaced.append(task)

    def _drop(self, submission: Submission) -> None:
        address, is_busy = submission.address, self.is_under_way(submission)
        submission.task.submissions.remove(submission)
        submission.is_wanted = False
        submission.future.release()
        self._running[address] -= submission.is_running
        if self._fetching.get(address) is submission:
            del self._fetching[address]
        with suppress(ValueError):
            self._unfetched.remove(submission)
        if is_busy:  # it may never have that thread back
            self.has_strays |= submission.is_running
            self.takers.pop(address, None)
            self.pool.probe(address)
