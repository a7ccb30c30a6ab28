"""How far each stage of a job has come. Only the client writes that, from a thread of its own.

Every few seconds it saves the nodes that it holds of a stage's tree of results, as one object.
"""

import io
import re
import threading
import time
import zipfile
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import Any, NamedTuple

from filler_dist.blocks import records
from filler_dist.blocks.partials import Node, Partials
from filler_dist.blocks.passes import ONLY_TURN, Turn
from filler_dist.checkpoint.journal import Journal
from filler_dist.display.progress import log_stage
from filler_dist.errors import JobError, StorageError
from filler_dist.storage import objects
from filler_dist.tuning import tuning

FOLDER = "stages"
NODES = "nodes"  # a stage's object, and the key of its state which says that it keeps one
CHECKPOINT_SHARE = 0.05  # of a core, at most, since a scan's sample is large
LEAST_PAUSE_SECONDS = 0.01

State = dict[str, Any]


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
        fresh: State = {"title": title, "total": total, "done": 0, "started": time.time()}
        fresh |= {NODES: True}
        fresh |= {} if turn == ONLY_TURN else {"before": self.before, "total": self.whole}
        self._state = journal.decide(self.name, fresh.copy) if journal else fresh
        self.held = Partials(_saved(journal, self.name, self._state) if journal else ())

    @property
    def done(self) -> int:
        return self.held.count

    def forget(self) -> None:
        """Start over."""
        self.held = Partials()
        self._save([])

    def finish(self) -> None:
        """For a stage of one step, which keeps its result elsewhere."""
        if not self.done:
            self.held.add(0, None)
            self._save([*self.held])
            log_stage(self.title, self.done, self.whole)

    @contextmanager
    def saving(self) -> Iterator[Callable[[], None]]:
        """Gives a function to call whenever `held` has grown. What it holds is saved at the end."""
        latest: deque[list[Node]] = deque(maxlen=1)
        is_over, saved, limits = threading.Event(), Future[None](), tuning()

        def keep_saving() -> None:
            pause = limits.checkpoint_seconds
            try:
                while not is_over.wait(max(pause, LEAST_PAUSE_SECONDS)):
                    start, spent = time.monotonic(), time.thread_time()
                    if latest:
                        self._save(latest.pop())
                    took, spent = time.monotonic() - start, time.thread_time() - spent
                    pause = max(limits.checkpoint_seconds, took, spent / CHECKPOINT_SHARE)
                if latest:
                    self._save(latest.pop())
                saved.set_result(None)
            except Exception as error:
                saved.set_exception(error)

        def moved() -> None:
            if saved.done():
                saved.result()
            if self.done == self.total:
                self.held.close()
            latest.append([*self.held])
            log_stage(self.title, self.before + self.done, self.whole)

        threading.Thread(target=keep_saving, name="filler-journal", daemon=True).start()
        try:
            yield moved
        except BaseException as error:
            latest.append([*self.held])
            is_over.set()
            # Neither Ctrl-C nor a store that is down may hold up the exit.
            is_patient = isinstance(error, Exception) and not isinstance(error, StorageError)
            wait([saved], None if is_patient else limits.grace_seconds / 2)
            raise
        is_over.set()
        saved.result()

    def _save(self, nodes: Sequence[Node]) -> None:
        if not (journal := self.journal):
            return
        with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
            for node in nodes:
                name = f"{node.blocks.start}-{node.blocks.stop}"
                archive.writestr(name, records.dumps(node.result))
        journal.write(f"{self.name}/{NODES}", data.getvalue())
        done = sum(len(node.blocks) for node in nodes)
        journal.note(self.name, self._state | {"done": done, NODES: True})


def saved_results(journal: Journal, name: str) -> tuple[list[int], list[Any]]:
    """The numbers of a stage's finished blocks, and results that together cover just those."""
    state = journal.recall(name := f"{FOLDER}/{name}")
    nodes = _saved(journal, name, state) if state else []
    return [n for node in nodes for n in node.blocks], [node.result for node in nodes]


def stage_progress(journal: Journal) -> list[StageProgress]:
    """Every stage that has begun, in order. Of one that runs for each draw, the latest."""
    names = objects.children(journal.folder / FOLDER)
    found: list[tuple[StageProgress, str]] = []
    for name in (f"{FOLDER}/{n.removesuffix('.json')}" for n in names if n.endswith(".json")):
        if state := journal.recall(name):
            done = state.get("before", 0) + state["done"] + len(_marks(journal, name, state))
            found.append(
                (StageProgress(state["title"], done, state["total"], state["started"]), name)
            )
    found.sort(key=lambda pair: pair[0].started)
    latest = {re.sub(r"-draw-\d+", "", name): stage for stage, name in found}
    return sorted(latest.values(), key=lambda stage: stage.started)


def _saved(journal: Journal, name: str, state: State) -> list[Node]:
    def read(entry: str) -> bytes:
        if (data := journal.read(f"{name}/{entry}")) is None:
            raise JobError(f"Part of the journal in {journal.folder} is gone. Remove the rest.")
        return data

    if (
        NODES not in state
    ):  # journal format 1 has a total of the first blocks, and later ones' marks
        entries = {f"total-{done}": range(done)} if (done := state["done"]) else {}
        entries |= {str(n): range(n, n + 1) for n in _marks(journal, name, state)}
        return [Node(blocks, records.loads(read(entry))) for entry, blocks in entries.items()]
    if not state["done"]:
        return []
    with zipfile.ZipFile(io.BytesIO(read(NODES))) as archive:
        return [
            Node(range(*map(int, entry.split("-"))), records.loads(archive.read(entry)))
            for entry in archive.namelist()
        ]


def _marks(journal: Journal, name: str, state: State) -> list[int]:
    names = [] if NODES in state else objects.children(journal.folder / name)
    return [int(mark) for mark in names if mark.isdigit() and int(mark) >= state["done"]]
