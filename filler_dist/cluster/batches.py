"""A task has a batch of blocks, since one client and scheduler serve only so many tasks a second.

The client sizes batches by the time that blocks have taken. Where it is wrong, the worker stops
early, and the rest of the batch is handed out again.
"""

import heapq
import itertools
import math
import statistics
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from filler_dist.blocks.partials import Partials
from filler_dist.cluster.payloads import watch_for_cancel
from filler_dist.tuning import tuning

Numbered = tuple[int, Any]  # a block's number, and the item that the work takes
Many = Callable[[Iterable[Any]], Iterator[Any]]  # a result for each item that it draws

FIRST_BLOCKS = 8  # in a task, before any has been timed
FIRST_COLUMNS = 2**14  # in such a task's results together
MOST_BLOCKS = 2**12
MOST_BYTES = 2**24  # of results, at which a task stops
OVERRUN = 1.5  # times its planned time, at which a task stops
MOST_TASKS = 50  # that end in a second: on a large cluster, tasks grow longer
CHECKPOINTS = 2  # a task takes as long as so many intervals between them
TAIL_PART = 8  # tasks shrink towards a stage's end, down to one part in so many


class Needs(NamedTuple):
    """What a stage's tasks ask of the workers."""

    size: int = 0  # of memory
    runs_model: bool = False  # so it goes to a GPU, where any worker has one
    first: int = 1  # the most blocks to a task, until one has been timed
    each: int | None = None  # the most tasks to a worker


class Done(NamedTuple):
    results: Partials  # of the batch's first blocks, or all of them
    seconds: float


def first_blocks(columns: int) -> int:
    """For blocks whose result has a few numbers for each of so many columns."""
    return max(1, min(FIRST_BLOCKS, FIRST_COLUMNS // max(1, columns)))


class Batcher:
    """The blocks of a stage that no task has. Items are drawn only as each batch is."""

    def __init__(self, items: Iterable[Numbered], count: int, first: int) -> None:
        self.left = self._count = count
        self._items = (item for item, _ in zip(items, range(count), strict=True))
        self._first, self._seconds = first, CHECKPOINTS * tuning().checkpoint_seconds
        self._returned: list[Numbered] = []  # a heap
        self._paces: deque[float] = deque(maxlen=9)
        self._fitting, self._end = math.inf, math.inf

    @property
    def pace(self) -> float | None:
        """The seconds of a block, on a typical worker."""
        return statistics.median(self._paces) if self._paces else None

    def seconds(self, threads: int) -> float:
        return self._seconds and max(self._seconds, threads / MOST_TASKS)

    def size(self, threads: int) -> int:
        """Of the next batch. Guided self-scheduling lets the workers finish together."""
        seconds, share = self.seconds(threads), math.ceil(self._count / (2 * threads))
        if not (pace := self.pace):
            return min(self._first if seconds else 1, share)
        most = min(seconds / pace, self._fitting, MOST_BLOCKS)
        least = max(self._seconds / TAIL_PART, threads / MOST_TASKS) / pace
        tail = max(self.left / (2 * threads), min(least, share))
        return max(1, int(min(most, tail)))

    def take(self, size: int) -> list[Numbered]:
        """The earliest first."""
        size = min(size, self.left)
        batch = [heapq.heappop(self._returned) for _ in range(min(size, len(self._returned)))]
        self.left -= size
        if wanted := size - len(batch):  # the last are drawn to their end, so a wrong count shows
            batch += itertools.islice(self._items, wanted if self.left else None)
        return batch

    def learn(self, batch: list[Numbered], done: Done) -> None:
        """From a task that has ended. What it left undone is taken back."""
        count = done.results.count
        self._paces.append(done.seconds / count)
        self._fitting = count * MOST_BYTES / done.results.size
        for numbered in (x for x in batch[count:] if x[0] < self._end):
            heapq.heappush(self._returned, numbered)
            self.left += 1

    def end_at(self, number: int) -> None:
        """Hand out nothing beyond a block that has been handed out."""
        self._end = min(self._end, number)
        self._returned = sorted(x for x in self._returned if x[0] < self._end)
        self.left = len(self._returned)


def run_batch(work: Many, merges: bool, given: tuple[list[Numbered], float]) -> Done:
    """On a worker. It does at least one block."""
    (batch, seconds), start, is_cancelled = given, time.perf_counter(), watch_for_cancel()
    results, size = Partials(merges=merges), 0

    def items() -> Iterator[Any]:
        for _, item in batch:
            yield item
            is_late = time.perf_counter() - start > OVERRUN * seconds
            if is_late or size > MOST_BYTES or is_cancelled():
                return

    for result, (number, _) in zip(work(items()), batch, strict=False):
        results.add(number, result)
        size = results.size
    return Done(results, time.perf_counter() - start)
