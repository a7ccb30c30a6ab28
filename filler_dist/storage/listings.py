"""Answering many questions about a folder on S3 from one listing of it.

A listing serves only the thread that took it, and only until that thread changes anything.
"""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from upath import UPath

from filler_dist.storage.paths import AnyPath


class Entry(NamedTuple):
    name: str  # relative to the folder that was listed
    size: int
    version: str


class Listed(NamedTuple):
    """What a listing has at a path."""

    entry: Entry | None
    below: list[Entry]
    closed: list[str]  # the folders below it that were not looked into

    @property
    def children(self) -> list[str]:
        names = (*(entry.name for entry in self.below), *self.closed)
        return sorted({name.partition("/")[0] for name in names})


@dataclass(frozen=True)
class FolderListing:
    folder: UPath
    known: Listed

    def at(self, path: UPath) -> Listed | None:
        """None if it cannot tell."""
        top, own = (x.path.rstrip("/") + "/" for x in (self.folder, path))
        if not own.startswith(top) or path.fs is not self.folder.fs:
            return None
        if not (prefix := own.removeprefix(top)):
            return self.known
        _, entries, closed = self.known
        if any(prefix.startswith(f"{name}/") for name in closed):
            return None
        return Listed(
            next((x._replace(name=path.name) for x in entries if f"{x.name}/" == prefix), None),
            [x._replace(name=x.name[len(prefix) :]) for x in entries if x.name.startswith(prefix)],
            [name[len(prefix) :] for name in closed if name.startswith(prefix)],
        )


class _Own(threading.local):
    listings: tuple[FolderListing, ...] = ()


_own = _Own()


@contextmanager
def serving(listings: Iterable[FolderListing]) -> Iterator[None]:
    _own.listings = tuple(listings)
    try:
        yield
    finally:
        forget()


def forget() -> None:
    _own.listings = ()


def at(path: AnyPath) -> Listed | None:
    if isinstance(path, Path):
        return None
    return next(filter(None, (listing.at(path) for listing in _own.listings)), None)
