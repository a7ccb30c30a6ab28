"""Plain web servers, which may show folders as pages, ignore ranges, and say 403 for 404."""

import uuid
from typing import Any

from upath import UPath
from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import FsspecStore

from filler_dist.storage.paths import AnyPath
from filler_dist.storage.retry import status_of

FORBIDDEN, NOT_FOUND = 403, 404
SENTINELS = ("zarr.json", ".zgroup", ".zarray")  # every store has one


def is_web(path: AnyPath) -> bool:
    return isinstance(path, UPath) and path.protocol in ("http", "https")


def info(path: UPath) -> dict[str, Any]:
    """fsspec reports any failure of this request as a file that is not found."""
    try:
        found = path.fs.info(path.path)
    except FileNotFoundError as error:
        if error.__cause__ is None or status_of(error.__cause__) == NOT_FOUND:
            raise
        raise error.__cause__ from None
    return found | {"type": "directory"} if found.get("url", "").endswith("/") else found


def may_be_absent(path: AnyPath, error: Exception) -> bool:
    """A bucket that may not be listed, served over HTTP, answers 403 for what it lacks."""
    return is_web(path) and status_of(error) == FORBIDDEN


def is_forbidden(path: AnyPath) -> bool:
    try:
        if isinstance(path, UPath) and is_web(path):
            info(path)
    except Exception as error:
        return status_of(error) == FORBIDDEN
    return False


class WebStore(FsspecStore):
    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        # From an offset, a part cannot be told from the whole by its length.
        asked = None if isinstance(byte_range, OffsetByteRequest) else byte_range
        try:
            found = await super().get(key, prototype, asked)
        except Exception as error:
            if status_of(error) == FORBIDDEN and await self._hides_absence():
                return None
            raise
        return found if found is None or byte_range is None else _part(found, byte_range)

    async def _hides_absence(self) -> bool:
        """Whether a made-up key is forbidden too, while the store itself is still open to us.

        A chunk that is really denied must not be read as one that was never written.
        """
        if await self._answers(uuid.uuid4().hex):
            return False
        return any([await self._answers(name) for name in SENTINELS])

    async def _answers(self, key: str) -> bool:
        try:
            await self.fs._cat_file(f"{self.path}/{key}", start=0, end=1)
        except Exception as error:
            if status_of(error) == FORBIDDEN:
                return False
            if not isinstance(error, FileNotFoundError):
                raise
        return True


def _part(found: Buffer, byte_range: ByteRequest) -> Buffer:
    """A server that does not know ranges sends the whole object."""
    if isinstance(byte_range, RangeByteRequest):
        is_whole = len(found) > byte_range.end - byte_range.start
        return found[byte_range.start : byte_range.end] if is_whole else found
    if isinstance(byte_range, OffsetByteRequest):
        return found[byte_range.offset :]
    return found[max(0, len(found) - byte_range.suffix) :]
