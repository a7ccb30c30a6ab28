"""Work on many small files of a disk at once."""

import os
import uuid
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from pathlib import Path
from typing import TypeVar

from filler_dist.storage import access

T = TypeVar("T")
Files = Mapping[Path, bytes | memoryview]

THREADS = 8  # a file waits for its sync, or for a disk that is on the network


def in_threads(work: Callable[[T], object], items: Iterable[T], threads: int = THREADS) -> None:
    """With no future for each item, which would cost as much as a small file.

    The threads share the `items`, so those are no generator. None goes on once this ends.
    """
    remaining = iter(items)

    def drain(first: list[T]) -> None:
        try:
            for item in chain(first, remaining):
                work(item)
        finally:
            list(remaining)  # after a failure, the others begin no more

    firsts = list(islice(remaining, threads))
    with ThreadPoolExecutor(threads) as pool:
        others = [pool.submit(drain, [first]) for first in firsts[1:]]
        drain(firsts[:1])
    for other in others:
        other.result()


def write_all(files: Files, folder: Path | None) -> None:
    """Each whole or not at all, through a draft in `folder`, or else beside it.

    All are drafted before any is synced, so that the folder goes to the disk once for them all.
    """
    batch = uuid.uuid4().hex
    drafts = {x: (folder or x.parent) / f".{batch}-{n}.draft" for n, x in enumerate(files)}

    def draft(path: Path) -> None:
        if folder is None:
            path.parent.mkdir(parents=True, exist_ok=True)
        drafts[path].write_bytes(files[path])

    def sync(path: Path) -> None:
        with drafts[path].open("r+b", buffering=0) as file:
            access.inherit(drafts[path], path)
            os.fsync(file.fileno())

    def rename(path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        drafts[path].replace(path)

    try:
        for step in (draft, sync, rename):
            in_threads(step, files)
    except BaseException:
        for left in drafts.values():
            left.unlink(missing_ok=True)
        raise
