"""A Zarr store at a path, whose reads and writes outlast passing errors."""

import asyncio
import builtins
import os
from collections.abc import AsyncIterator, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

from zarr.abc.store import (
    ByteRequest,
    OffsetByteRequest,
    RangeByteRequest,
    Store,
    SuffixByteRequest,
)
from zarr.core.buffer import Buffer, BufferPrototype, default_buffer_prototype
from zarr.storage import FsspecStore, LocalStore

from filler_dist.storage import objects, s3, web
from filler_dist.storage.files import Files
from filler_dist.storage.lease import Lease
from filler_dist.storage.paths import AnyPath
from filler_dist.storage.retry import retried_async

T = TypeVar("T")

JOB_FOLDER = ".filler"
JOB_MODEL = f"{JOB_FOLDER}/model.safetensors"
ROOT_FILES = ("zarr.json", ".zarray", ".zgroup")
METADATA_FILES = (*ROOT_FILES, ".zattrs", ".zmetadata")


def can_list(path: AnyPath) -> bool:
    return not web.is_web(path)


class PathStore(Store):
    """Writes need `writable`, and go through the lease if there is one.

    It is no WrapperStore, which would hand each method that Zarr gains to the inner store, past
    the retries and the lease.
    """

    supports_writes = supports_deletes = supports_listing = True

    def __init__(
        self, path: AnyPath, *, writable: bool = False, lease: Lease | None = None
    ) -> None:
        super().__init__(read_only=not writable)
        self.path, self.lease = path, lease
        self._get = partial(_get_from_s3, path) if s3.is_s3(path) else _reader_of(path).get

    def __str__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"PathStore({str(self.path)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PathStore) and self.path == other.path

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        fetch = partial(self._get, key, prototype, byte_range)
        return await retried_async("read", f"{self.path}/{key}", fetch)

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> builtins.list[Buffer | None]:
        return await asyncio.gather(*(self.get(key, prototype, part) for key, part in key_ranges))

    async def exists(self, key: str) -> bool:
        if await _waited(objects.describe, self.path / key) is not None:
            return True
        # Only a read tells a key that a web server denies from one that it lacks.
        prototype = default_buffer_prototype()
        return web.is_web(self.path) and await self.get(key, prototype) is not None

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        folder = prefix[: prefix.rfind("/") + 1]
        for entry in await _waited(lambda: [*objects.walk(self.path / folder)]):
            if (key := folder + entry.name).startswith(prefix):
                yield key

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for name in await _waited(objects.children, self.path / prefix):
            yield name

    async def set(self, key: str, value: Buffer) -> None:
        await _waited(self.write, self.path / key, value.as_numpy_array().data)

    def write(self, path: AnyPath, data: bytes | memoryview) -> None:
        self._check_writable()
        (self.lease.write if self.lease else objects.write)(path, data)

    def write_all(self, files: Files) -> None:
        """On a disk."""
        self._check_writable()
        (self.lease.write_all if self.lease else objects.write_all)(files)

    async def delete(self, key: str) -> None:
        self._check_writable()
        checks = [self.lease.check_lately] if self.lease else []
        await _waited(objects.remove, self.path, [key], *checks)


def _reader_of(path: AnyPath) -> Store:
    if isinstance(path, Path):
        reader: Store = LocalStore(path, read_only=True)
    else:
        kind = web.WebStore if web.is_web(path) else FsspecStore
        reader = kind.from_url(str(path), dict(path.storage_options), read_only=True)
    reader._is_open = True  # opening a local store would need its folder to exist
    return reader


async def _get_from_s3(
    path: Any, key: str, prototype: BufferPrototype, part: ByteRequest | None
) -> Buffer | None:
    match part:
        case RangeByteRequest(start, end):
            span = f"bytes={start}-{end - 1}"
        case OffsetByteRequest(start):
            span = f"bytes={start}-"
        case SuffixByteRequest(size):
            span = f"bytes=-{size}"
        case _:
            span = ""
    with suppress(FileNotFoundError):
        return prototype.buffer.from_bytes(await asyncio.wrap_future(s3.fetch(path / key, span)))
    return None


async def _waited(request: Callable[..., T], *args: Any) -> T:
    """Not on Zarr's own few threads, where a slow store would hold up the codecs."""
    return await asyncio.get_running_loop().run_in_executor(_threads(os.getpid()), request, *args)


@cache
def _threads(process: int) -> ThreadPoolExecutor:
    """A process that is forked has none of its parent's."""
    return ThreadPoolExecutor(s3.CONNECTIONS, "filler-store")


def is_store(path: AnyPath) -> bool:
    return any(objects.describe(path / name) for name in ROOT_FILES)
