"""The interface of what runs the pipeline's passes and fits."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from filler_dist.blocks.passes import ArraySpec, Blocks, Later, Pass, Work
from filler_dist.blocks.plan import Budget, Plan
from filler_dist.display.progress import Reporter
from filler_dist.methods.base import Progress
from filler_dist.source import Arrays, Region
from filler_dist.storage.paths import AnyPath

T = TypeVar("T")
Create = Callable[[ArraySpec], Any]  # makes an array to write to


class Executor(ABC):
    """The defaults suit data that is in no store, and a run that is never resumed."""

    budget = Budget()
    span_cells = math.inf  # the most that one block may fold
    remembers = False  # whether a pass that is asked for twice runs only once

    def __init__(self, reporter: Reporter) -> None:
        self.reporter = reporter

    @abstractmethod
    def reduce(self, task: Pass) -> Later[Any]:
        """The blocks' results, merged in order."""

    @abstractmethod
    def write(
        self, task: Pass, specs: Sequence[ArraySpec], create: Create | None = None
    ) -> tuple[dict[Any, Any], Later[Any]]:
        """The arrays by their keys, and the merged summaries. The work gives a `Written`."""

    @abstractmethod
    def sample(self, blocks: Blocks, work: Work, regions: Sequence[Region]) -> Later[list[Any]]:
        """The work's result for each of some regions, which need not be the plan's."""

    @abstractmethod
    def train(self, number: int, work: Callable[[Any, Progress], T], sample: Later[Any]) -> T:
        """Run a group's fit."""

    def map(
        self,
        kind: str,
        work: Callable[[Any], T],
        items: Iterable[Any],
        count: int,
        is_brief: bool = False,
    ) -> Iterator[T]:
        """For work that reads what it needs by itself. If it `is_brief`, a task takes several."""
        return map(work, items)

    def share(self, files: Sequence[AnyPath]) -> Sequence[AnyPath]:
        """The files, or copies of them that the work can reach."""
        return files

    def plan(self, layouts: Mapping[int, Any]) -> dict[int, Plan]:
        return {number: layout.plan(None, self.budget) for number, layout in layouts.items()}

    def suited_to(self, arrays: Iterable[Any]) -> "Executor":
        """The one for a group of variables with these arrays."""
        return self

    def staged(self, label: str, plan: Plan, specs: Sequence[ArraySpec], arrays: Arrays) -> Arrays:
        """The arrays, or copies that are cheap to read by the block."""
        return arrays

    def scratch(self, label: str) -> Create | None:
        """For an array that only later passes read."""
        return None

    def sample_room(self, width: int) -> float:
        """The bytes of rows this wide that a fit has memory for. May be negative."""
        return math.inf

    def decide(self, name: str, choose: Callable[[], T]) -> T:
        """A JSON value, as an earlier run of the job chose it."""
        return choose()

    def keep(self, number: int, fit: Callable[[], Any]) -> Any:
        """The model of one group, as an earlier run of the job fitted it."""
        return fit()
