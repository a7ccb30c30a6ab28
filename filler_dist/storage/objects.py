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
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeVar, cast
from urllib.parse import unquote

from fsspec import AbstractFileSystem
from fsspec.spec import AbstractBufferedFile
from upath import UPath
from upath.implementations.cloud import CloudPath

from filler_dist.errors import InputError, StorageError
from filler_dist.storage import access, files, listings, s3, web
from filler_dist.storage.listings import Entry as Entry
from filler_dist.storage.listings import FolderListing, Listed
from filler_dist.storage.paths import AnyPath, check_literal
from filler_dist.storage.retry import retried

T = TypeVar("T")

FIRST_CONTACT_SECONDS = 5  # a mistyped endpoint is not worth a minute's wait
ABSENT = (FileNotFoundError, NotADirectoryError, IsADirectoryError)
BATCH = 1000
PART_BYTES, MOST_PARTS = 2**25, 9000  # of an upload; S3 takes 10,000 parts
THREADS = 32  # a table has thousands of arrays, and a store takes milliseconds for each
# What each kind of store calls the thing that changes with an object's content.
VERSIONS = ("ETag", "etag", "generation", "mtime", "Last-Modified", "last_modified", "modify")


def each(work: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    """Make many small requests at once."""
    if len(items := list(items)) < 2:
        return list(map(work, items))
    listings.forget()
    pool = ThreadPoolExecutor(THREADS)
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def at_once(own: Callable[[], Any], *others: Callable[[], Any]) -> list[Any]:
    """The answers, of which this thread gets the first. Only an interrupt leaves any under way."""
    listings.forget()
    pool = ThreadPoolExecutor(THREADS)
    started = [pool.submit(request) for request in others]
    pool.shutdown(wait=False)
    try:
        first = own()
    except Exception:
        wait(started)
        raise
    wait(started)
    return [first, *(one.result() for one in started)]


@contextmanager
def listed(*folders: AnyPath, is_deep: bool = False, is_first: bool = False) -> Iterator[None]:
    """Take one look at each folder on S3, for all that this thread asks until it next writes.

    Only a look that `is_deep` goes into the folders within. If it `is_first`, see `check_reach`.
    """

    def page(folder: UPath) -> s3.KeyPage | None:
        with suppress(Exception):  # each question then meets the trouble by itself, and names it
            return s3.page(folder, is_deep)[0]
        return None

    remote = [cast(UPath, folder) for folder in folders if s3.is_s3(folder)]
    asks = (check_reach if is_first else describe), page
    answers = at_once(*(partial(ask, x) for x in remote for ask in asks)) if remote else []
    with listings.serving(
        FolderListing(folder, Listed(entry, [Entry(*x) for x in found.objects], found.folders))
        for folder, entry, found in zip(remote, answers[::2], answers[1::2], strict=True)
        if found and found.is_last
    ):
        yield


def _look(verb: str, path: AnyPath, ask: Callable[[], T], patience: float | None) -> T | None:
    """The answer to a request, or None if nothing is there."""

    def attempt() -> T | None:
        try:
            return ask()
        except Exception as error:
            if isinstance(error, ABSENT) or web.may_be_absent(path, error):
                return None
            raise

    check_literal(path)
    return retried(verb, path, attempt, patience)


def _change(verb: str, path: AnyPath, attempt: Callable[[], T]) -> T:
    listings.forget()
    return retried(verb, path, attempt)


def read(path: AnyPath) -> bytes | None:
    def get() -> bytes:
        if isinstance(path, Path):
            return path.read_bytes()
        return s3.fetch(path).result() if s3.is_s3(path) else path.fs.cat_file(path.path)

    if (known := listings.at(path)) and not known.entry:
        return None
    return _look("read", path, get, None)


def opened(path: AnyPath) -> IO[bytes]:
    """To read parts of an object. A store is asked for just those, so read much at a time."""
    check_literal(path)
    if isinstance(path, Path):
        return retried("read", path, lambda: path.open("rb"))
    return cast(IO[bytes], _Ranges(path, retried("reach", path, partial(path.fs.size, path.path))))


class _Ranges(AbstractBufferedFile):
    """Each request is tried again by itself, so that no reader takes a failure for damage."""

    def __init__(self, path: UPath, size: int) -> None:
        self.url = path
        super().__init__(path.fs, path.path, cache_type="none", size=size)

    def _fetch_range(self, start: int, end: int) -> bytes:
        fetch = partial(self.fs.cat_file, self.path, start=start, end=end)
        return retried("read", self.url, fetch)


def write(
    path: AnyPath,
    data: bytes | memoryview,
    drafts: AnyPath | None = None,
    check: Callable[[], None] = lambda: None,
) -> None:
    """Write an object whole or not at all. Where there are folders, it is drafted in `drafts`."""

    def attempt() -> None:
        check()
        if isinstance(path, Path):
            _write_file(path, lambda x: x.write(data), drafts if isinstance(drafts, Path) else None)
        else:
            _put(path, lambda key: path.fs.pipe_file(key, bytes(data)), drafts)

    _change("write", path, attempt)


def write_all(
    contents: files.Files, drafts: AnyPath | None = None, check: Callable[[], None] = lambda: None
) -> None:
    """As `write` for each of many files on a disk, but sooner."""

    def attempt() -> None:
        check()
        files.write_all(contents, drafts if isinstance(drafts, Path) else None)

    _change("write", Path(os.path.commonpath([*contents])), attempt)


def stream(
    path: AnyPath,
    produce: Callable[[IO[bytes]], T],
    drafts: AnyPath | None = None,
    check: Callable[[], None] = lambda: None,
    size: int = 0,
) -> T:
    """As `write`, for what memory need not hold. `produce` may be called again."""

    def attempt() -> T:
        check()
        if isinstance(path, Path):
            return _write_file(path, produce, drafts if isinstance(drafts, Path) else None)
        results = []
        part = max(PART_BYTES, size // MOST_PARTS)
        _put(path, lambda key: results.append(_upload(path.fs, key, part, produce, check)), drafts)
        return results[0]

    return _change("write", path, attempt)


def _upload(
    fs: Any, key: str, part: int, produce: Callable[[IO[bytes]], T], check: Callable[[], None]
) -> T:
    file = fs.open(key, "wb", block_size=part)
    try:
        result = produce(file)
        check()
        file.close()
    except BaseException:
        # Closing would complete the upload, and so would the garbage collector.
        with suppress(Exception):
            file.discard()
        with suppress(AttributeError):
            file.closed = True
        raise
    return result


def _write_file(path: Path, produce: Callable[[IO[bytes]], T], drafts: Path | None) -> T:
    if drafts is None:
        (drafts := path.parent).mkdir(parents=True, exist_ok=True)
    draft = drafts / f".{uuid.uuid4().hex}.draft"
    try:
        with draft.open("wb") as file:
            access.inherit(draft, path)
            result = produce(file)
            file.flush()
            os.fsync(file.fileno())  # or a power cut could keep a block's mark, and lose its data
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.replace(path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    return result


def _put(path: UPath, send: Callable[[str], object], drafts: Any = None) -> None:
    check_literal(path)
    if isinstance(path, CloudPath):  # it has no folders, and an upload is atomic
        send(path.path)
        return
    draft = (drafts or path.parent) / f".{uuid.uuid4().hex}.draft"
    for folder in {draft.parent.path, path.parent.path}:
        path.fs.makedirs(folder, exist_ok=True)
    send(draft.path)
    if type(path.fs).mv is AbstractFileSystem.mv:  # it has no rename of its own
        path.fs.cp_file(draft.path, path.path)
        path.fs.rm_file(draft.path)
    else:
        path.fs.mv(draft.path, path.path)


def publish(file: Path, path: AnyPath) -> None:
    """Move a finished local file to its path, in one step."""

    def attempt() -> None:
        if not isinstance(path, Path):
            _put(path, partial(path.fs.put_file, str(file)))
            return
        with file.open("rb") as finished:
            access.inherit(file, path)
            os.fsync(finished.fileno())
        file.replace(path)

    _change("write", path, attempt)


def move(source: AnyPath, path: AnyPath, drafts: AnyPath, check: Callable[[], None]) -> None:
    """In one step, within a disk or a store. A store copies by itself, and keeps the source."""

    def attempt() -> None:
        check()
        if isinstance(path, Path):
            access.inherit(Path(str(source)), path)
            Path(str(source)).replace(path)
        else:
            _put(path, partial(path.fs.cp_file, cast(UPath, source).path), drafts)

    _change("write", path, attempt)


def copy(source: AnyPath, path: AnyPath) -> AnyPath:
    def produce(file: IO[bytes]) -> None:
        with opened(source) as original:
            shutil.copyfileobj(original, file, PART_BYTES)

    stream(path, produce, size=found.size if (found := describe(source)) else 0)
    return path


def fetch(path: AnyPath, folder: Path) -> Path:
    """A local file with the object's content: itself, or a copy in `folder`."""
    if isinstance(path, Path):
        return path
    folder.mkdir(parents=True, exist_ok=True)
    retried("read", path, partial(path.fs.get_file, path.path, str(folder / path.name)))
    return folder / path.name


@contextmanager
def local_copy(path: AnyPath) -> Iterator[Path]:
    if isinstance(path, Path):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="filler-") as folder:
        yield fetch(path, Path(folder))


def describe(path: AnyPath, patience: float | None = None) -> Entry | None:
    """The object at a path. A folder is none."""

    def ask() -> Entry | None:
        if isinstance(path, Path):
            return _file_entry(path.name, path.stat()) if path.is_file() else None
        if s3.is_s3(path):
            return Entry(path.name, *found) if (found := s3.describe(path)) else None
        info = web.info(path) if web.is_web(path) else path.fs.info(path.path)
        return _object_entry(path.name, info) if info["type"] == "file" else None

    return known.entry if (known := listings.at(path)) else _look("reach", path, ask, patience)


def check_reach(path: AnyPath) -> Entry | None:
    """The first contact with a store. What fails here is the user's to fix."""
    try:
        return describe(path, FIRST_CONTACT_SECONDS)
    except StorageError as error:
        hint = "" if isinstance(path, Path) else " Check the URL, endpoint and credentials."
        raise InputError(f"{error.for_command}{hint}") from None


def children(folder: AnyPath) -> list[str]:
    def ask() -> list[str]:
        if isinstance(folder, Path):
            return sorted(entry.name for entry in folder.iterdir())
        if s3.is_s3(folder):
            pages = s3.pages(folder, is_deep=False)
            return sorted({x for p in pages for x in (*p.folders, *(y[0] for y in p.objects))})
        paths = {path.rstrip("/") for path in folder.fs.ls(folder.path, detail=False)}
        names = (path.rpartition("/")[2] for path in paths - {folder.path.rstrip("/")})
        return sorted(map(unquote, names) if web.is_web(folder) else names)

    if known := listings.at(folder):
        return known.children
    return _look("list", folder, ask, None) or []


def exists(path: AnyPath) -> bool:
    """Whether there is an object, or a folder. In a store, a folder is nothing but its objects."""
    if isinstance(path, Path):
        return os.path.lexists(path)
    return describe(path) is not None or any(walk(path))


def walk(folder: AnyPath) -> Iterator[Entry]:
    """Every object below a folder, a few at a time, in no fixed order."""
    if isinstance(folder, Path):
        return _walk_disk(str(folder), "")
    check_literal(folder)
    if (known := listings.at(folder)) and not known.closed:
        return iter(known.below)
    if s3.is_s3(folder):
        return (Entry(*x) for page in s3.pages(folder, is_deep=True) for x in page.objects)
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
        _change("remove from", folder, partial(attempt, batch))


def remove_tree(
    folder: AnyPath,
    check: Callable[[], None] = lambda: None,
    before: Callable[[], None] | None = None,
) -> None:
    """What has to come `before` any removal is done while a store lists the folder."""

    def attempt() -> None:
        if not isinstance(folder, Path):
            names, first = (entry.name for entry in walk(folder)), []
            if before:
                _, first = at_once(before, lambda: list(itertools.islice(names, 1)))
            remove(folder, itertools.chain(first, names), check)
        elif before:
            before()
        if isinstance(folder, CloudPath):  # it has no folders to remove
            return
        check()
        if isinstance(folder, Path):
            while exists(folder):  # something may vanish midway, or be added
                with suppress(FileNotFoundError):
                    shutil.rmtree(folder)
        else:
            for path, _, _ in folder.fs.walk(folder.path, topdown=False):
                with suppress(FileNotFoundError):
                    folder.fs.rmdir(path)

    retried("remove", folder, attempt)


def remove_if_empty(*folders: AnyPath) -> None:
    for folder in folders:
        if isinstance(folder, Path):
            with suppress(OSError):
                folder.rmdir()
