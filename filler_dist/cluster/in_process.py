"""Standing in for a cluster, where starting one would take longer than the work."""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import tee
from typing import Any, TypeVar

import numpy as np
from dask.system import cpu_count
from threadpoolctl import threadpool_limits

from filler_dist.blocks.partials import Partials
from filler_dist.blocks.plan import Budget
from filler_dist.cluster.batches import Many, Numbered
from filler_dist.cluster.local import share_out
from filler_dist.cluster.pool import WorkerMemory
from filler_dist.cluster.preflight import Preflight
from filler_dist.cluster.workers import MOST_TRAINING_THREADS
from filler_dist.display.progress import Reporter
from filler_dist.methods.base import Progress
from filler_dist.methods.nn import devices
from filler_dist.source import Source
from filler_dist.tuning import tuning

T = TypeVar("T")


def fits_one_block(source: Source, with_torch: bool) -> bool:
    """Rows count only for a model, which takes long enough over them to gain from workers."""
    variables, most = source.variables.values(), tuning()
    rows = max((length for variable in variables for length in variable.shape), default=0)
    cells = sum(variable.size for variable in variables)
    return cells <= most.block_cells and not (with_torch and rows > most.block_rows)


class InProcess:
    """As `Workers`, with this process for the one worker.

    It has the memory, the threads and the GPU of a local cluster's first, and so its results.
    """

    info: tuple[dict[str, Any]] = ({},)

    def __init__(self, reporter: Reporter, device: str = "cpu") -> None:
        self.reporter = reporter
        gpus = [] if device == "cpu" else devices.visible_gpus()
        on_gpu = bool(gpus) and devices.resolve_device(device) == "cuda"  # or refuse before work
        first = share_out(None, None, gpus)[0]
        self.room = WorkerMemory(first["memory_limit"], first["nthreads"], on_gpu)

    def ask(self, function: Callable[..., Any], *args: Any) -> dict[str, Any]:
        return {"": function(*args)}

    def preflight(self, needs: Preflight) -> None:
        """It reaches all that the client does."""

    def budget(self, with_torch: bool) -> Budget:
        return Budget(size) if (size := tuning().task_bytes) else self.room.budget(with_torch)

    def sample_bytes(self, width: int) -> float:
        return self.room.sample_bytes(width)

    def training_threads(self) -> int:
        return min(cpu_count(), MOST_TRAINING_THREADS)

    def run(
        self, name: str, work: Many, items: Iterable[Numbered], count: int, held: Partials, *_: Any
    ) -> Generator[None, None, None]:
        """As one task, so that reads and writes overlap, and all damage is named."""
        numbers, given = tee(items)
        results = zip(work(item for _, item in given), numbers, strict=False)
        while True:
            with _as_on_a_worker():  # but not while the caller has its turn
                if not (found := next(results, None)):
                    return
                result, (number, _) = found
                held.add(number, result)
            yield

    def train(self, work: Callable[[Any, Progress], T], sample: Any, threads: int = 1) -> T:
        with (
            devices.torch_threads(threads),
            _as_on_a_worker(),
            self.reporter.stage("Fit", "steps") as advance,
        ):
            return work(sample, advance)


class _OneBlasThread:
    """NumPy's sums depend on its threads. The limit holds until the last of several jobs ends."""

    def __init__(self) -> None:
        self._lock, self._users, self._limit = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limit.enter_context(threadpool_limits(1, "blas"))
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limit.close()


_one_blas_thread = _OneBlasThread()


@contextmanager
def _as_on_a_worker() -> Iterator[None]:
    with _one_blas_thread, np.errstate(all="warn", under="ignore"), devices.torch_defaults():
        yield
