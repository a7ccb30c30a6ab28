"""Reading, writing, listing and removing the files of a disk, or the objects of a store.

Every name is literal. fsspec's `rm`, `copy`, `cat`, `get`, `put` and its own `mv` read `run[1]` as
a pattern, so none of them is used.
"""

import itertools
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote

from fsspec import AbstractFileSystem
from upath import UPath
from upath.implementations.cloud import CloudPath

from filler_dist.errors import InputError, StorageError
from filler_dist.storage import access, s3, web
from filler_dist.storage.paths import AnyPath, check_literal
from filler_dist.storage.retry import retried

T = TypeVar("T")

FIRST_CONTACT_SECONDS = 5  # a mistyped endpoint is not worth a minute's wait
BATCH = 1000
THREADS = 16  # a table has thousands of arrays, and a store takes milliseconds for each
# What each kind of store calls the thing that changes with an object's content.
VERSIONS = ("ETag", "etag", "generation", "mtime", "Last-Modified", "last_modified", "modify")


class Entry(NamedTuple):
    name: str  # relative to the folder that was listed
    size: int
    version: str


def each(work: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    """Make many small requests at once."""
    pool = ThreadPoolExecutor(THREADS)
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


@contextmanager
def _unless_absent(place: AnyPath) -> Iterator[None]:
    check_literal(place)
    try:
        yield
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        pass
    except Exception as error:
        if not web.may_be_absent(place, error):
            raise


def read(place: AnyPath) -> bytes | None:
    def attempt() -> bytes | None:
        with _unless_absent(place):
            return place.read_bytes() if isinstance(place, Path) else place.fs.cat_file(place.path)
        return None

    return retried("read", place, attempt)


def write(
    place: AnyPath,
    data: bytes | memoryview,
    drafts: AnyPath | None = None,
    check: Callable[[], None] = lambda: None,
) -> None:
    """Write an object whole or not at all. Where there are folders, it is drafted in `drafts`."""

    def attempt() -> None:
        check()
        if isinstance(place, Path):
            _write_file(place, data, drafts if isinstance(drafts, Path) else None)
        else:
            _put(place, lambda path: place.fs.pipe_file(path, bytes(data)), drafts)

    retried("write", place, attempt)


def _write_file(path: Path, data: bytes | memoryview, drafts: Path | None) -> None:
    if drafts is None:
        (drafts := path.parent).mkdir(parents=True, exist_ok=True)
    draft = drafts / f".{uuid.uuid4().hex}.draft"
    try:
        with draft.open("wb") as file:
            access.inherit(draft, path)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())  # or a power cut could keep a block's mark, and lose its data
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.replace(path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise


def _put(place: UPath, send: Callable[[str], object], drafts: Any = None) -> None:
    check_literal(place)
    if isinstance(place, CloudPath):  # it has no folders, and an upload is atomic
        send(place.path)
        return
    draft = (drafts or place.parent) / f".{uuid.uuid4().hex}.draft"
    for folder in {draft.parent.path, place.parent.path}:
        place.fs.makedirs(folder, exist_ok=True)
    send(draft.path)
    if type(place.fs).mv is AbstractFileSystem.mv:  # it has no rename of its own
        place.fs.cp_file(draft.path, place.path)
        place.fs.rm_file(draft.path)
    else:
        place.fs.mv(draft.path, place.path)


def publish(file: Path, place: AnyPath) -> None:
    """Move a finished local file to its place, in one step."""

    def attempt() -> None:
        if not isinstance(place, Path):
            _put(place, partial(place.fs.put_file, str(file)))
            return
        with file.open("rb") as finished:
            access.inherit(file, place)
            os.fsync(finished.fileno())
        file.replace(place)

    retried("write", place, attempt)


def fetch(place: AnyPath, folder: Path) -> Path:
    """A local file with the object's content: itself, or a copy in `folder`."""
    if isinstance(place, Path):
        return place
    folder.mkdir(parents=True, exist_ok=True)
    retried("read", place, partial(place.fs.get_file, place.path, str(folder / place.name)))
    return folder / place.name


@contextmanager
def local_copy(place: AnyPath) -> Iterator[Path]:
    if isinstance(place, Path):
        yield place
        return
    with tempfile.TemporaryDirectory(prefix="filler-") as folder:
        yield fetch(place, Path(folder))


def describe(place: AnyPath, patience: float | None = None) -> Entry | None:
    """The object at a place. A folder is none."""

    def attempt() -> Entry | None:
        with _unless_absent(place):
            if isinstance(place, Path):
                return _file_entry(place.name, place.stat()) if place.is_file() else None
            info = web.info(place) if web.is_web(place) else place.fs.info(place.path)
            return _object_entry(place.name, info) if info["type"] == "file" else None
        return None

    return retried("reach", place, attempt, patience)


def check_reach(place: AnyPath) -> None:
    """The first contact with a store. What fails here is the user's to fix."""
    try:
        describe(place, FIRST_CONTACT_SECONDS)
    except StorageError as error:
        hint = "" if isinstance(place, Path) else " Check the URL, endpoint and credentials."
        raise InputError(f"{error.for_command}{hint}") from None


def children(folder: AnyPath) -> list[str]:
    def attempt() -> list[str]:
        with _unless_absent(folder):
            if isinstance(folder, Path):
                return sorted(entry.name for entry in folder.iterdir())
            paths = {path.rstrip("/") for path in folder.fs.ls(folder.path, detail=False)}
            names = (path.rpartition("/")[2] for path in paths - {folder.path.rstrip("/")})
            return sorted(map(unquote, names) if web.is_web(folder) else names)
        return []

    return retried("list", folder, attempt)


def exists(place: AnyPath) -> bool:
    """Whether there is an object, or a folder. In a store, a folder is nothing but its objects."""
    if isinstance(place, Path):
        return os.path.lexists(place)
    return describe(place) is not None or any(walk(place))


def walk(folder: AnyPath) -> Iterator[Entry]:
    """Every object below a folder, a few at a time, in no fixed order."""
    if isinstance(folder, Path):
        return _walk_disk(str(folder), "")
    check_literal(folder)
    if s3.is_s3(folder):
        return itertools.starmap(Entry, s3.walk(folder))
    prefix = folder.path.rstrip("/") + "/"
    found = retried("list", folder, partial(folder.fs.find, folder.path, detail=True))
    names = ((path.partition(prefix)[2], info) for path, info in found.items())
    return (_object_entry(name, info) for name, info in names if name and name[-1] != "/")


def _walk_disk(folder: str, prefix: str) -> Iterator[Entry]:
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir():
                yield from _walk_disk(entry.path, f"{prefix}{entry.name}/")
            else:
                with suppress(FileNotFoundError):
                    yield _file_entry(prefix + entry.name, entry.stat())


def _file_entry(name: str, status: os.stat_result) -> Entry:
    return Entry(name, status.st_size, str(status.st_mtime_ns))


def _object_entry(name: str, info: dict[str, Any]) -> Entry:
    return Entry(name, info["size"], next((str(info[k]) for k in VERSIONS if k in info), ""))


def remove(folder: AnyPath, names: Iterable[str], check: Callable[[], None] = lambda: None) -> None:
    """Remove objects of one folder. One that is not there is no error."""

    def remove_one(name: str) -> None:
        with suppress(FileNotFoundError):
            if isinstance(folder, Path):
                (folder / name).unlink()
            else:
                folder.fs.rm_file(f"{folder.path.rstrip('/')}/{name}")

    def attempt(batch: list[str]) -> None:
        check()
        if not isinstance(folder, CloudPath) or len(batch) == 1:
            for name in batch:
                remove_one(name)
        elif s3.is_s3(folder):
            with suppress(FileNotFoundError):
                s3.remove(folder, batch)
        else:
            each(remove_one, batch)

    remaining = iter(names)
    while batch := list(itertools.islice(remaining, BATCH)):
        retried("remove from", folder, partial(attempt, batch))


def remove_tree(folder: AnyPath, check: Callable[[], None] = lambda: None) -> None:
    def remove_folders() -> None:
        check()
        if isinstance(folder, Path):
            while exists(folder):  # something may vanish midway, or be added
                with suppress(FileNotFoundError):
                    shutil.rmtree(folder)
        elif not isinstance(folder, CloudPath):
            for path, _, _ in folder.fs.walk(folder.path, topdown=False):
                with suppress(FileNotFoundError):
                    folder.fs.rmdir(path)

    def attempt() -> None:
        if not isinstance(folder, Path):
            remove(folder, (entry.name for entry in walk(folder)), check)
        remove_folders()

    retried("remove", folder, attempt)


def remove_if_empty(*folders: AnyPath) -> None:
    for folder in folders:
        if isinstance(folder, Path):
            with suppress(OSError):
                folder.rmdir()
