"""The journal of a job that this run has started. It need not ask its store, or wait for it."""

import json
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from filler_dist.checkpoint.journal import Journal

MOST_WAITING = 16  # writes
MOST_BYTES = 2**22  # of one that is not waited for


class Backlog:
    """Writes that are made in order, in the background. None follows one that has failed."""

    def __init__(self) -> None:
        self._waiting: deque[Future[None]] = deque(maxlen=MOST_WAITING)
        self._adding = threading.Lock()

    def add(self, write: Callable[[], None]) -> None:
        def make(before: Future[None] | None, own: Future[None]) -> None:
            try:
                if before:
                    before.result()
                write()
                own.set_result(None)
            except BaseException as error:
                own.set_exception(error)

        with self._adding:
            before = self._waiting[-1] if self._waiting else None
            oldest = self._waiting[0] if len(self._waiting) == MOST_WAITING else None
            self._waiting.append(own := Future[None]())
        # A daemon, since a store that is down must not hold up the exit.
        threading.Thread(target=make, args=(before, own), daemon=True).start()
        for earlier in filter(None, [oldest, before if before and before.done() else None]):
            earlier.result()

    def has_ended(self, seconds: float | None = None) -> bool:
        """Wait for all so far, and raise the error of any."""
        with self._adding:
            last = list(self._waiting)[-1:]
        ended, left = wait(last, seconds)
        for write in ended:
            write.result()
        return not left


@dataclass(frozen=True)
class FreshJournal(Journal):
    """What a kill leaves of it is what an earlier kill could have left."""

    _names: set[str] = field(default_factory=set, compare=False)
    _notes: dict[str, str] = field(default_factory=dict, compare=False)
    _backlog: Backlog = field(default_factory=Backlog, compare=False)

    def write_head(self) -> None:
        self._backlog.add(super().write_head)

    def read(self, name: str) -> bytes | None:
        return super().read(name) if self.has(name) else None

    def has(self, name: str) -> bool:
        return name in self._names and self.flush()

    def write(self, name: str, data: bytes) -> None:
        self._names.add(name)
        self._backlog.add(partial(super().write, name, data))
        if len(data) > MOST_BYTES:
            self.flush()

    def share(self, name: str, data: bytes) -> None:
        super().write(name, data)
        self._names.add(name)

    def recall(self, name: str) -> Any:
        return json.loads(self._notes.get(name, "null"))

    def note(self, name: str, value: Any) -> None:
        self._notes[name] = json.dumps(value)
        super().note(name, value)

    def flush(self, seconds: float | None = None) -> bool:
        return self._backlog.has_ended(seconds)
