"""Keeping a store's requests under way while a task computes."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import zarr
from zarr.storage import LocalStore, MemoryStore, ZipStore

from filler_dist.io.zarr.chunks import View
from filler_dist.io.zarr.draws import DrawView
from filler_dist.storage.zarr_store import PathStore

T = TypeVar("T")
Call = Callable[[], Any]

MOST_DEPTH = 2  # a scan may compute a block in less time than a store takes to answer


def overlapped(calls: Iterable[tuple[T, Call]], depth: int) -> Generator[tuple[T, Call]]:
    """Each call, with its label, once the next `depth` have been started too.

    Calling it then waits for its result. None is still under way once this ends or is closed.
    """
    if not depth:
        yield from calls
        return
    started: deque[tuple[T, Call]] = deque()
    with ThreadPoolExecutor(depth + 1, "filler-overlap") as pool:
        for label, call in calls:
            started.append((label, pool.submit(call).result))
            del call  # it holds a block
            if len(started) > depth:
                yield started.popleft()
        while started:
            yield started.popleft()


def depth_for(arrays: Iterable[Any], spare_bytes: float, block_bytes: int) -> int:
    """How many blocks may be under way beside the one in hand. A disk gains nothing by any."""
    fitting = min(MOST_DEPTH, max(0, spare_bytes) / max(1, block_bytes))
    return int(fitting) if any(map(_is_remote, arrays)) else 0


def _is_remote(array: Any) -> bool:
    while isinstance(array, View | DrawView):
        array = array.array
    if not isinstance(array, zarr.Array):
        return False
    if isinstance(array.store, PathStore):
        return not isinstance(array.store.path, Path)
    return not isinstance(array.store, LocalStore | MemoryStore | ZipStore)
