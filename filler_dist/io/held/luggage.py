"""What would go to a worker with an array, as pickling it shows."""

import io
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import cloudpickle
import numpy as np
from fsspec.implementations.memory import MemoryFileSystem
from fsspec.spec import AbstractBufferedFile
from zarr.abc.store import Store
from zarr.storage import FsspecStore, LocalStore, ObjectStore, ZipStore

from filler_dist.errors import InputError
from filler_dist.storage.icechunk import is_portable
from filler_dist.storage.paths import AnyPath, absolute, is_url
from filler_dist.storage.repositories import is_icechunk
from filler_dist.storage.zarr_store import ROOT_FILES

# Beside an address, a light array may have a list of chunks or a mask: this share of its values.
LIGHT_SHARE, LIGHT_BYTES = 0.05, (2**16, 2**26)
LONGEST_PATH = 4096
SCHEMES = {"S3Store": "s3", "GCSStore": "gs"}  # obstore's


@dataclass(frozen=True)
class Luggage:
    size: int  # in bytes
    is_bound: bool  # to this process
    has_futures: bool  # results that lie on a cluster
    places: tuple[AnyPath, ...]  # the files and stores that it names
    sentinels: tuple[Path, ...]  # a store that a worker misses would read as its fill value

    @classmethod
    def of(cls, array: Any, *hints: Any) -> Self:
        """`hints` are further names of what it may read."""
        pickler = _Searcher(counter := _Counter())
        try:
            pickler.dump(array)
        except Exception:  # any object's own, such as of an open file
            pickler.is_bound = True
        texts = pickler.texts | {hint for hint in hints if isinstance(hint, str)}
        places = []
        for text in sorted(pickler.stores | set(filter(_names_data, texts))):
            with suppress(InputError):  # no output can have such a URL
                places.append(absolute(text))
        roots = (root / name for root in pickler.roots for name in ROOT_FILES)
        sentinels = tuple(filter(Path.is_file, roots))
        return cls(counter.size, pickler.is_bound, pickler.has_futures, tuple(places), sentinels)

    def is_light(self, array: Any) -> bool:
        """`array` has the `size` and the `dtype` of the values."""
        most = np.clip(LIGHT_SHARE * array.size * array.dtype.itemsize, *LIGHT_BYTES)
        return self.size <= most and not (self.is_bound or self.has_futures)

    def is_here(self, array: Any) -> bool:
        """Whether the values are in this process, or only it can read them."""
        is_data = self.size > max(LIGHT_BYTES[0], array.size * array.dtype.itemsize / 2)
        return (self.is_bound or is_data) and not self.has_futures


class _Counter(io.RawIOBase):
    size = 0

    def write(self, data: Any) -> int:
        self.size += (size := memoryview(data).nbytes)
        return size


class _Searcher(cloudpickle.Pickler):
    """Pickle asks for the persistent id of everything that it meets."""

    def __init__(self, file: _Counter) -> None:
        super().__init__(file, protocol=5)
        self.texts, self.stores, self.roots = set[str](), set[str](), set[Path]()
        self.is_bound = self.has_futures = False

    def persistent_id(self, part: Any) -> str | None:
        if isinstance(part, str | os.PathLike):
            self.texts.add(str(part)[:LONGEST_PATH])
        elif isinstance(part, LocalStore):
            self.roots.add(part.root)
            self.stores.add(str(part.root))
        elif isinstance(part, FsspecStore):
            self.stores.add(part.fs.unstrip_protocol(part.path))
        elif isinstance(part, AbstractBufferedFile):
            self.stores.add(part.full_name)
        elif isinstance(part, ObjectStore) and (scheme := SCHEMES.get(type(part.store).__name__)):
            inner: Any = part.store
            self.stores.add(f"{scheme}://{inner.config['bucket']}/{inner.prefix or ''}")
        # Elsewhere the first would be empty, and the second opened anew, which empties its file.
        elif (
            isinstance(part, MemoryFileSystem)
            or _is_open_archive(part)
            or (isinstance(part, Store) and is_icechunk(part) and not is_portable(part))
        ):
            self.is_bound = True
        elif type(part).__name__ == "Future":
            self.has_futures = True
            return "future"
        return None


def _is_open_archive(part: Any) -> bool:
    return isinstance(part, ZipStore) and not part.read_only


def _names_data(text: str) -> bool:
    """Most text is no path, and a folder or a bucket alone may well hold the output too."""
    if is_url(text):
        return bool(Path(text.partition("://")[2].partition("/")[2]).suffix)
    with suppress(OSError, ValueError):
        path = Path(text.removeprefix("file://"))
        return path.is_file() or any((path / name).is_file() for name in ROOT_FILES)
    return False
