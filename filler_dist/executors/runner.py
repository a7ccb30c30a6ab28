"""Running a stage's tasks, from where its journal says that it stopped."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

from filler_dist.blocks.plan import Budget
from filler_dist.checkpoint.journal import Journal
from filler_dist.checkpoint.stages import Stage
from filler_dist.cluster.batches import most_blocks
from filler_dist.cluster.preflight import Preflight
from filler_dist.cluster.workers import Workers
from filler_dist.errors import JobError, listing
from filler_dist.executors.tasks import Arrays
from filler_dist.io.zarr.writer import lost_chunks

Work = Callable[[Any], Any]


@dataclass(frozen=True)
class Runner:
    workers: Workers
    needs: Preflight
    budget: Budget
    journal: Journal | None
    runs_model: bool = False
    bundle: int = 1  # the most blocks to a task

    def for_model(self) -> Self:
        """A runner for stages that run the model: they go to the workers that have a GPU."""
        return replace(self, runs_model=True)

    def for_summaries(self, columns: int) -> Self:
        """A runner for stages whose results are small: a few numbers for each column."""
        return replace(self, bundle=most_blocks(columns))

    def stage(self, kind: str, label: object, total: int) -> Stage:
        return Stage(self.journal, f"{kind}-{label}", kind.capitalize(), total)

    def map(
        self, kind: str, work: Work, items: Iterable[Any], count: int, done: int = 0, size: int = 0
    ) -> Iterator[Any]:
        """`size` is a task's memory. An earlier run may have planned it for larger workers."""
        each = None
        if size > self.budget.task_bytes:
            whole = Budget(self.budget.task_bytes * self.budget.threads)
            if not (each := int(max(0, whole.task_bytes) // size)):
                raise whole.refusal("A block of this unfinished job", size, "start over")
        work = _Sighted(work, self.needs)
        return self.workers.map(kind, work, items, count, done, each, self.runs_model, self.bundle)

    def reduce(self, stage: Stage, work: Work, items: Iterable[Any], size: int) -> Any:
        """Merge the results in order, so that the sums are always the same."""
        if stage.done < stage.total:
            left = itertools.islice(items, stage.done, None)
            for result in self.map(stage.title.lower(), work, left, stage.total, stage.done, size):
                stage.add(result)
        return stage.result

    def write(
        self, stage: Stage, work: Work, items: Callable[[], Iterable[Any]], size: int, into: Arrays
    ) -> Any:
        """Mark each finished block. At the end, see that every chunk is really there."""
        for _ in range(2):
            result = self.reduce(stage, stage.marked(work), enumerate(items()), size)
            if not (lost := lost_chunks(into)):
                return result
            self.workers.reporter.say(f"Finished chunks of {listing(lost)} are gone: redoing them.")
            stage.forget()
        raise JobError(f"Something removes the chunks of {listing(lost)} as they are written.")


@dataclass(frozen=True)
class _Sighted:
    work: Work
    needs: Preflight

    def __call__(self, item: Any) -> Any:
        self.needs.check_sight()
        return self.work(item)
