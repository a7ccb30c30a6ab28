"""A job's right to write an output. Every write goes through it, and fails once it is lost."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO

from filler_dist.errors import JobError, StorageError
from filler_dist.storage import objects
from filler_dist.storage.paths import AnyPath

TRUST_SECONDS = 1.0  # how long one look at the lease serves


@dataclass
class Lease:
    """It stands while the object `FOLDER.json` does.

    On a disk, files are drafted in `folder`. Removing it stops even a write that has begun.
    """

    folder: AnyPath
    _seen: float = field(default=0.0, compare=False)

    @property
    def path(self) -> AnyPath:
        return self.folder.with_name(f"{self.folder.name}.json")

    def check(self) -> None:
        now = time.time()
        if objects.read(self.path) is None:
            raise JobError(
                f"This job's lease in {self.folder.parent} is gone. Another job has taken the "
                "output over, or this process sees another disk or bucket than the client."
            )
        self._seen = now

    def write(self, path: AnyPath, data: bytes | memoryview) -> None:
        with self._blamed():
            objects.write(path, data, self.folder, self.check_lately)

    def stream(self, path: AnyPath, produce: Callable[[IO[bytes]], object], size: int = 0) -> None:
        with self._blamed():
            objects.stream(path, produce, self.folder, self.check_lately, size)

    def move(self, source: AnyPath, path: AnyPath) -> None:
        with self._blamed():
            objects.move(source, path, self.folder, self.check)

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        """A write may fail because the lease's folder has gone with it."""
        try:
            yield
        except StorageError:
            self.check()
            raise

    def check_lately(self) -> None:
        if not 0 <= time.time() - self._seen < TRUST_SECONDS:
            self.check()
