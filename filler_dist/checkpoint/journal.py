"""A job's journal: its request, its decisions, its fits, and how far each stage has come.

A stage's results are merged in the blocks' order, and the running total is saved now and then.
Beyond that checkpoint, each block that a worker has written has a mark of its own, with its result.
"""

import json
import re
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from filler_dist.blocks import records
from filler_dist.blocks.passes import ONLY_TURN, Turn
from filler_dist.display.progress import log_stage
from filler_dist.errors import InputError, JobError, check_format
from filler_dist.storage import objects
from filler_dist.storage.lease import Lease
from filler_dist.storage.paths import AnyPath
from filler_dist.tuning import tuning

FORMAT = 2
FORMAT_KEY = "filler_dist_journal"
MODEL = "model.safetensors"

Request = dict[str, Any]  # what a job was asked to do, as JSON values
APPEND = "append"  # among a request's options, if its job adds to a finished output
FOLDER = "stages"
CHECKPOINT_SHARE = 0.05  # of the time, at most, since a scan's sample is large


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
    def all(cls, parent: AnyPath, lease: Lease | None = None) -> list[Self]:
        journals = []
        for name in objects.children(parent):
            if name.endswith(".json") and (data := objects.read(parent / name)):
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
        assert self.lease
        objects.remove(self.folder.parent, [f"{self.folder.name}.json"], self.lease.check)
        objects.remove_tree(self.folder)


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


class StageProgress(NamedTuple):
    title: str
    done: int
    total: int
    started: float


class Stage:
    """Without a journal, it only merges."""

    def __init__(
        self, journal: Journal | None, kind: str, label: object, total: int, turn: Turn = ONLY_TURN
    ) -> None:
        name, title = f"{kind}-{label}", kind.capitalize()
        self.journal, self.name, self.title, self.total = journal, f"{FOLDER}/{name}", title, total
        self.before, self.whole = turn.number * total, turn.total * total  # with the other turns
        self._interval = tuning().checkpoint_seconds
        self._due = time.monotonic() + self._interval
        fresh: dict[str, Any] = {"title": title, "total": total, "done": 0, "started": time.time()}
        fresh |= {} if turn == ONLY_TURN else {"before": self.before, "total": self.whole}
        self._state = journal.decide(self.name, fresh.copy) if journal else fresh
        self.done: int = self._state["done"]
        self.result: Any = self._saved_total(journal) if journal and self.done else None

    def forget(self) -> None:
        """Start over."""
        self.done, self.result, self._state["done"] = 0, None, 0
        if self.journal:
            self.journal.note(self.name, self._state)
            objects.remove_tree(self.journal.folder / self.name)

    def add(self, result: Any) -> None:
        """Take the next block's result, if it has one."""
        if result is not None:
            self.result = result if self.result is None else self.result.merge(result)
        self.done += 1
        if self.done == self.total or time.monotonic() > self._due:
            self._checkpoint()
        log_stage(self.title, self.before + self.done, self.whole)

    def marked(self, work: Callable[[Any], Any]) -> "Marked":
        return Marked(work, self.journal, self.name)

    def _saved_total(self, journal: Journal) -> Any:
        if (data := journal.read(f"{self.name}/total-{self.done}")) is None:
            raise JobError(f"Part of the journal in {journal.folder} is gone. Remove the rest.")
        return records.loads(data)

    def _checkpoint(self) -> None:
        if not (journal := self.journal):
            return
        start, before = time.monotonic(), self._state["done"]
        journal.write(f"{self.name}/total-{self.done}", records.dumps(self.result))
        journal.note(self.name, self._state | {"done": self.done})
        self._state["done"] = self.done
        folder = journal.folder / self.name
        passed = [name for name in objects.children(folder) if _number(name) in range(self.done)]
        objects.remove(folder, [*passed, f"total-{before}"])
        took = time.monotonic() - start
        self._due = start + (self._interval and max(self._interval, took / CHECKPOINT_SHARE))


@dataclass(frozen=True)
class Marked:
    """Does a numbered block's work, unless an earlier task has."""

    work: Callable[[Any], Any]
    journal: Journal | None
    stage: str

    def __call__(self, numbered: tuple[int, Any]) -> Any:
        number, item = numbered
        if not self.journal:
            return self.work(item)
        if (mark := self.journal.read(f"{self.stage}/{number}")) is not None:
            return records.loads(mark)
        result = self.work(item)
        self.journal.write(f"{self.stage}/{number}", records.dumps(result))
        return result


def saved_results(journal: Journal, name: str) -> tuple[list[int], list[Any]]:
    """The numbers of a stage's finished blocks, and results that together cover just those."""
    folder = f"{FOLDER}/{name}"
    done = (journal.recall(folder) or {"done": 0})["done"]
    marks = [n for n in map(_number, objects.children(journal.folder / folder)) if n >= done]
    names = [f"total-{done}"] * bool(done) + [*map(str, marks)]
    results = [records.loads(journal.read(f"{folder}/{name}") or b"") for name in names]
    return [*range(done), *marks], results


def stage_progress(journal: Journal) -> list[StageProgress]:
    """Every stage that has begun, in order. Of one that runs for each draw, the latest."""
    names = objects.children(journal.folder / FOLDER)
    found: list[tuple[StageProgress, str]] = []
    for name in (f"{FOLDER}/{n.removesuffix('.json')}" for n in names if n.endswith(".json")):
        # Marks first: a checkpoint that removes them is then seen, and the count never falls.
        marks = [_number(mark) for mark in objects.children(journal.folder / name)]
        if state := journal.recall(name):
            done = state["done"] + sum(number >= state["done"] for number in marks)
            counts = state.get("before", 0) + done, state["total"]
            found.append((StageProgress(state["title"], *counts, state["started"]), name))
    found.sort(key=lambda pair: pair[0].started)
    latest = {re.sub(r"-draw-\d+", "", name): stage for stage, name in found}
    return sorted(latest.values(), key=lambda stage: stage.started)


def _number(name: str) -> int:
    return int(name) if name.isdigit() else -1
