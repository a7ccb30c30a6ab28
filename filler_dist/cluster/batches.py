"""Several blocks to a task. One client and scheduler serve only a few hundred tasks a second."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from filler_dist.errors import DamagedInput

T = TypeVar("T")

MOST_BLOCKS = 8  # more would hold up the progress bar, and the end of a job that has failed
MOST_COLUMNS = 2**14  # in a task's results together, which wait in memory for their turn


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
