"""Standing in for a cluster, where starting one would take longer than the work."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from filler_dist.blocks.plan import Budget
from filler_dist.cluster.local import DEFAULT_WORKER_BYTES
from filler_dist.cluster.pool import WorkerMemory
from filler_dist.cluster.preflight import Preflight
from filler_dist.display.progress import Reporter
from filler_dist.methods.base import Progress
from filler_dist.tuning import tuning

T = TypeVar("T")
ROOM = WorkerMemory(DEFAULT_WORKER_BYTES)


class InProcess:
    """As `Workers`, with this process for the one worker."""

    info: tuple[dict[str, Any]] = ({},)

    def __init__(self, reporter: Reporter) -> None:
        self.reporter = reporter

    def ask(self, function: Callable[..., Any], *args: Any) -> dict[str, Any]:
        return {"": function(*args)}

    def preflight(self, needs: Preflight) -> None:
        """It reaches all that the client does."""

    def budget(self, with_torch: bool) -> Budget:
        return Budget(size) if (size := tuning().task_bytes) else ROOM.budget(with_torch)

    def sample_bytes(self, width: int) -> float:
        return ROOM.sample_bytes(width)

    def training_threads(self) -> int:
        return 1

    def map(
        self,
        name: str,
        work: Callable[[Any], T],
        items: Iterable[Any],
        count: int,
        done: int = 0,
        *placement: Any,
    ) -> Iterator[T]:
        with self.reporter.stage(name.capitalize(), "blocks", done) as advance:
            for number, item in enumerate(items, start=done + 1):
                result = work(item)
                advance(number, count)
                yield result

    def train(self, work: Callable[[Any, Progress], T], sample: Any, threads: int = 1) -> T:
        with self.reporter.stage("Fit", "steps") as advance:
            return work(sample, advance)
