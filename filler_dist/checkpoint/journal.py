"""A job's journal: its request, its decisions, and its fits. Its stages are in `stages.py`."""

import json
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from filler_dist.errors import InputError, JobError, check_format
from filler_dist.storage import objects
from filler_dist.storage.lease import Lease
from filler_dist.storage.paths import AnyPath

FORMAT = 2
FORMAT_KEY = "filler_dist_journal"
MODEL = "model.safetensors"

Request = dict[str, Any]  # what a job was asked to do, as JSON values
APPEND = "append"  # among a request's options, if its job adds to a finished output


@dataclass(frozen=True)
class Journal:
    """The folder counts only while the object `FOLDER.json`, with the request, stands beside it."""

    folder: AnyPath
    request: Request
    lease: Lease | None = None  # without one, it is only read
    format: int = FORMAT  # as it was found

    @classmethod
    def start(cls, parent: AnyPath, request: Request, lease: Lease) -> Self:
        journal = cls(parent / uuid.uuid4().hex, request, lease)
        journal.write_head()
        return journal

    @classmethod
    def all(cls, parent: AnyPath, lease: Lease | None = None, but: str = "") -> list[Self]:
        journals = []
        for name in objects.children(parent):
            is_wanted = name.endswith(".json") and name != f"{but}.json"
            if is_wanted and (data := objects.read(parent / name)):
                head = read_versioned(parent / name, data, FORMAT_KEY, FORMAT)
                folder = parent / name.removesuffix(".json")
                journals.append(cls(folder, head["request"], lease, head[FORMAT_KEY]))
        return journals

    def write_head(self) -> None:
        """From now on, it counts as a journal of today's format."""
        assert self.lease
        head = json.dumps({FORMAT_KEY: FORMAT, "request": self.request}, indent=2)
        self.lease.write(self.folder.with_name(f"{self.folder.name}.json"), head.encode())

    def read(self, name: str) -> bytes | None:
        return objects.read(self.folder / name)

    def has(self, name: str) -> bool:
        return objects.describe(self.folder / name) is not None

    def write(self, name: str, data: bytes) -> None:
        assert self.lease
        self.lease.write(self.folder / name, data)

    def share(self, name: str, data: bytes) -> None:
        """For the workers, who can read it once this returns. It may overtake other writes."""
        self.write(name, data)

    def flush(self, seconds: float | None = None) -> bool:
        """Wait until all that has been written is in the store. False if time runs out."""
        return True

    def recall(self, name: str) -> Any:
        return json.loads(self.read(f"{name}.json") or "null")

    def note(self, name: str, value: Any) -> None:
        self.write(f"{name}.json", json.dumps(value).encode())

    def decide(self, name: str, choose: Callable[[], Any]) -> Any:
        """What an earlier run chose, so that this one ends the same, whatever its cluster."""
        if (known := self.recall(name)) is None:
            self.note(name, known := json.loads(json.dumps(choose())))
        return known

    def remove(self) -> None:
        with suppress(JobError):  # what could not be written need not be removed
            self.flush()
        objects.remove_tree(self.folder, before=self.remove_head)

    def remove_head(self) -> None:
        assert self.lease
        objects.remove(self.folder.parent, [f"{self.folder.name}.json"], self.lease.check)


def fit_name(number: int) -> str:
    return f"fit-{number}.safetensors"


def read_versioned(path: AnyPath, data: bytes, key: str, known: int) -> dict[str, Any]:
    """A JSON object whose `key` gives its format."""
    try:
        fields = dict(json.loads(data))
        found = int(fields[key])
    except (ValueError, TypeError, KeyError):
        raise InputError(f"{path} is damaged. Restore it, or choose another output.") from None
    check_format(path, found, known)
    return fields
