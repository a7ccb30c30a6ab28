"""The bytes of a text file, through its compression and its encoding."""

import codecs
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO, Any

from fsspec.compression import compr
from fsspec.utils import infer_compression

from filler_dist.errors import InputError
from filler_dist.storage import objects
from filler_dist.storage.paths import AnyPath

UTF8, BOM = "utf-8", "\ufeff"
BUFFER_BYTES = 2**18
GZIP_LEVEL = 6  # as the command has it; Python's 9 takes several times as long


def compression_of(path: AnyPath) -> str | None:
    return infer_compression(path.name)


@contextmanager
def reading(path: AnyPath, encoding: str) -> Iterator[None]:
    """Name the file in what goes wrong."""
    try:
        yield
    except UnicodeError as error:
        raise _undecodable(path, encoding) from error
    except (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is truncated or cannot be read ({error}).") from error


def _undecodable(path: AnyPath, encoding: str) -> InputError:
    return InputError(
        f"{path} cannot be read as {encoding} text. Pass its --encoding, such as cp1252 or utf-16."
    )


@contextmanager
def _decompressed(path: AnyPath) -> Iterator[Any]:
    raw: Any = objects.opened(path)
    with (
        io.BufferedReader(raw, BUFFER_BYTES) as buffered,
        compr[compression_of(path)](buffered, mode="r") as file,
    ):
        yield file


@contextmanager
def decoded(path: AnyPath, encoding: str) -> Iterator[IO[str]]:
    """From the start, with the line endings as they are."""
    with reading(path, encoding), _decompressed(path) as file:
        yield io.TextIOWrapper(file, encoding, newline="")


def exact_encoding(path: AnyPath, encoding: str) -> str:
    """The codec that takes a byte-order mark as a character, and so writes none of its own."""
    try:
        "".encode(encoding)
    except LookupError as error:
        raise _undecodable(path, encoding) from error
    name = codecs.lookup(encoding).name
    if name in ("utf-16", "utf-32"):
        with reading(path, encoding), _decompressed(path) as file:
            start = file.read(4)
        orders = (f"{name}-le", f"{name}-be")
        return next((order for order in orders if start.startswith(BOM.encode(order))), encoding)
    return UTF8 if name in (UTF8, "utf-8-sig") else encoding


@cache
def _is_single_byte(encoding: str) -> bool:
    """Whether each byte is a character by itself, and ASCII is ASCII."""
    decoder = codecs.getincrementaldecoder(encoding)
    characters = [decoder("replace").decode(bytes([byte])) for byte in range(256)]
    return all(characters) and characters[:128] == list(map(chr, range(128)))


@dataclass(frozen=True)
class Stream:
    """A file's text, read as UTF-8.

    An offset counts the file's own bytes if it `is_seekable`. Otherwise it counts those of the
    text in UTF-8, so it also holds in a decoded copy.
    """

    path: AnyPath
    encoding: str = UTF8

    @property
    def is_seekable(self) -> bool:
        is_plain = compression_of(self.path) is None
        return is_plain and (self.encoding == UTF8 or _is_single_byte(self.encoding))

    @property
    def _counts_characters(self) -> bool:
        return self.encoding != UTF8 and self.is_seekable

    def offset(self, data: bytes) -> int:
        """How far the file advances over some text that was read from it."""
        return len(data.decode()) if self._counts_characters else len(data)

    def index(self, data: bytes, offset: int) -> int:
        """The inverse: where an offset from its start lies in some text."""
        return len(data.decode()[:offset].encode()) if self._counts_characters else offset

    def size(self, most: int) -> int | None:
        """None if it is not seekable, and longer than `most`."""
        if self.is_seekable:
            with objects.opened(self.path) as file:
                return file.seek(0, io.SEEK_END)
        with decoded(self.path, self.encoding) as text:
            size = len(text.read(most + 1).encode())
        return size if size <= most else None

    @contextmanager
    def opened(self, start: int) -> Iterator[Callable[[int], bytes]]:
        """Gives a `read` that is short only at the end. What is not seekable is held whole."""
        if not self.is_seekable:
            with decoded(self.path, self.encoding) as text:
                whole = io.BytesIO(text.read().encode())
            whole.seek(start)
            yield whole.read
            return
        with reading(self.path, self.encoding), objects.opened(self.path) as file:
            file.seek(start)
            if self.encoding == UTF8:
                yield file.read
            else:
                yield lambda size: file.read(size).decode(self.encoding).encode()

    def text(self, span: range) -> str:
        if self.is_seekable:
            with self.opened(span.start) as read:
                return read(len(span)).decode()
        with decoded(self.path, self.encoding) as text:
            return text.read(span.stop).encode()[span.start : span.stop].decode()

    def copy_to(self, path: AnyPath) -> int:
        """Write it as plain UTF-8, and return the size of that."""

        def blocks() -> Iterator[bytes]:  # apart, so that a full disk is no fault of the input
            with decoded(self.path, self.encoding) as text:
                while block := text.read(BUFFER_BYTES):
                    yield block.encode()

        if isinstance(path, Path):
            path.parent.mkdir(exist_ok=True)
        return objects.stream(
            path, lambda to: sum(map(to.write, blocks())), path.parent, lambda: None
        )


def compressing(to: IO[bytes], path: AnyPath) -> AbstractContextManager[Any]:
    """As the suffix says, in a stream that others can follow."""
    kind = compression_of(path)
    if kind == "gzip":
        return gzip.GzipFile("", "wb", GZIP_LEVEL, to, mtime=0)
    return compr[kind](to, mode="w") if kind else nullcontext(to)
