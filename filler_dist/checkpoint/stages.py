"""How far one stage of a job has come.

Results are merged in the blocks' order, and the running total is saved now and then. Beyond that
checkpoint, each block that a worker has written has a mark of its own, with its result.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from filler_dist.blocks import records
from filler_dist.checkpoint.journal import Journal
from filler_dist.display.progress import log_stage
from filler_dist.errors import JobError
from filler_dist.storage import objects
from filler_dist.tuning import tuning

FOLDER = "stages"
CHECKPOINT_SHARE = 0.05  # of the time, at most, since a scan's sample is large


class StageProgress(NamedTuple):
    title: str
    done: int
    total: int
    started: float


class Stage:
    """Without a journal, it only merges."""

    def __init__(self, journal: Journal | None, kind: str, label: object, total: int) -> None:
        name, title = f"{kind}-{label}", kind.capitalize()
        self.journal, self.name, self.title, self.total = journal, f"{FOLDER}/{name}", title, total
        self._interval = tuning().checkpoint_seconds
        self._due = time.monotonic() + self._interval
        fresh: dict[str, Any] = {"title": title, "total": total, "done": 0, "started": time.time()}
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
        """Take the next block's result."""
        self.result = result if self.result is None else self.result.merge(result)
        self.done += 1
        if self.done == self.total or time.monotonic() > self._due:
            self._checkpoint()
        log_stage(self.title, self.done, self.total)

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
    """Every stage that has begun, in order."""
    names = objects.children(journal.folder / FOLDER)
    found = []
    for name in (f"{FOLDER}/{n.removesuffix('.json')}" for n in names if n.endswith(".json")):
        # Marks first: a checkpoint that removes them is then seen, and the count never falls.
        marks = [_number(mark) for mark in objects.children(journal.folder / name)]
        if state := journal.recall(name):
            done = state["done"] + sum(number >= state["done"] for number in marks)
            found.append(StageProgress(state["title"], done, state["total"], state["started"]))
    return sorted(found, key=lambda stage: stage.started)


def _number(name: str) -> int:
    return int(name) if name.isdigit() else -1
