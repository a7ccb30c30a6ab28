"""A job's right to write an output. Every write goes through it, and fails once it is lost."""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, Any

from filler_dist.errors import JobError, StorageError
from filler_dist.storage import objects
from filler_dist.storage.files import Files
from filler_dist.storage.paths import AnyPath

TRUST_SECONDS = 1.0  # how long one look at the lease serves
MOST_LOOKS = 100  # in a second, by all workers together: the more there are, the longer one serves
TRUST = "trust"  # the object that tells a later job of such a longer time


@dataclass
class Lease:
    """It stands while the object `FOLDER.json` does.

    On a disk, files are drafted in `folder`. Removing it stops even a write that has begun.
    A task gets the `lent` lease in its place, which lies in that folder and can be recalled.
    """

    folder: AnyPath
    trust: float = field(default=TRUST_SECONDS, compare=False)
    lent: "Lease | None" = field(default=None, compare=False)
    _seen: float = field(default=0.0, compare=False)
    _looking: threading.Lock = field(default_factory=threading.Lock, compare=False, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        given = self.lent or self
        return Lease, (given.folder, given.trust)

    @property
    def path(self) -> AnyPath:
        return self.folder.with_name(f"{self.folder.name}.json")

    def lend(self) -> None:
        """See afterwards that this lease still stands, or its workers could outlive it."""
        self.lent = Lease(self.folder / f"tasks-{uuid.uuid4().hex}")
        if isinstance(self.lent.folder, Path):
            with suppress(FileNotFoundError):  # it has been taken over
                self.lent.folder.mkdir()
                self.lent.path.touch()
        else:
            objects.write(self.lent.path, b"")

    def share_among(self, workers: int) -> None:
        if self.lent:
            self.lent.trust = max(TRUST_SECONDS, workers / MOST_LOOKS)
            if self.lent.trust > TRUST_SECONDS:
                self.write(self.folder / TRUST, str(self.lent.trust).encode())

    def recall(self) -> None:
        """Once this returns, no task that has been sent so far begins a write."""
        if recalled := self.lent:
            recalled.remove()
            self.lend()
            self.check()
            time.sleep(0 if isinstance(self.folder, Path) else recalled.trust)

    def remove(self) -> None:
        objects.remove(self.folder.parent, [self.path.name])
        objects.remove_tree(self.folder)

    def give_up(self) -> None:
        """As `remove`, for its holder, who lends no more."""
        head = partial(objects.remove, self.folder.parent, [self.path.name])
        objects.remove_tree(self.folder, before=head)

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

    def write_all(self, files: Files) -> None:
        with self._blamed():
            objects.write_all(files, self.folder, self.check_lately)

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
        with self._looking:  # a block's writes share one look
            if not 0 <= time.time() - self._seen < self.trust:
                self.check()
