"""Running tasks on a cluster's workers, a bounded number at a time, while they come and go."""

import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, wait
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from dask.system import cpu_count
from distributed import Client, Future, KilledWorker
from distributed.client import ClosedClientError

from filler_dist.blocks.plan import Budget
from filler_dist.cluster import calls, payloads, preflight
from filler_dist.cluster.calls import new_key, placed
from filler_dist.cluster.payloads import batched, run_batch
from filler_dist.cluster.pool import LOOK_SECONDS, Addresses, WorkerPool, scheduler_gone
from filler_dist.cluster.stragglers import StragglerWatch, Submission, Task
from filler_dist.cluster.worker_setup import hear_warnings, prepare
from filler_dist.display.progress import Reporter
from filler_dist.errors import DamagedInput, InputError, JobError
from filler_dist.methods.base import Progress
from filler_dist.tuning import tuning

T = TypeVar("T")

TASKS_PER_THREAD = 3
CARRIED_BYTES = 2**16  # work this small travels in every task, which Dask may then place freely
MOST_TRAINING_THREADS = 16
# Dask gives a task up once a few workers have died with it, which pre-emption does to any task.
RESUBMISSIONS = 3


class Workers:
    """`device` is --device, or "cpu" for a job that runs no model."""

    def __init__(self, client: Client, reporter: Reporter, device: str = "cpu") -> None:
        self.client, self.reporter, self.pool = client, reporter, WorkerPool(client, reporter)
        with self._connected():
            with suppress(KeyError):  # the scheduler runs without one
                if link := client.dashboard_link:
                    reporter.say(f"Dashboard: {link}")
            hear_warnings(client)
            # An adaptive cluster starts a worker only for a task, and keeps one for its result.
            with placed("start", ()):
                self._anchor = client.submit(bytes, 1, key=new_key("start"))
            self.pool.await_a_worker()
            preflight.check_versions(self.ask)
            self.ask(prepare)
            self.pool.choose(device)

    @property
    def info(self) -> list[dict[str, Any]]:
        """The workers when there last were any."""
        return list(self.pool.known.values())

    def ask(self, function: Callable[..., Any], *args: Any) -> dict[str, Any]:
        """What a quick function gives on each worker that answers."""
        with self._connected():
            return self.pool.ask(function, *args)

    def preflight(self, needs: preflight.Preflight) -> None:
        preflight.check_needs(self.ask, needs)

    def budget(self, with_torch: bool) -> Budget:
        """The memory of a task that any worker may get. Beside GPUs, the others load no torch."""
        if task_bytes := tuning().task_bytes:
            return Budget(task_bytes)
        rooms = list(map(self.pool.room, self.pool.known))
        has_gpus = any(room.on_gpu for room in rooms)
        budgets = (room.budget(room.on_gpu if has_gpus else with_torch) for room in rooms)
        return min(budgets, key=lambda budget: (budget.task_bytes, budget.threads))

    def sample_bytes(self, width: int) -> float:
        """The largest sample of rows this wide that the fit has room for. May be negative."""
        with self._connected():
            trainers = self.pool.for_model() or self.pool.known
        return min(self.pool.room(address).sample_bytes(width) for address in trainers)

    def training_threads(self) -> int:
        """The cores of one worker, not of the cluster: weights depend on their number."""
        with self._connected():
            # Asked anew, as dask-cuda pins a worker once it runs.
            while not (cores := self.pool.ask(cpu_count, workers=self.pool.for_model())):
                self.pool.await_a_worker()
        return min(*cores.values(), MOST_TRAINING_THREADS)

    def map(
        self,
        name: str,
        work: Callable[[Any], T],
        items: Iterable[Any],
        count: int,
        done: int = 0,
        each: int | None = None,
        runs_model: bool = False,
        batch: int = 1,
        later: int = 0,
    ) -> Iterator[T]:
        """Yield `work(item)` for each item, in order. Items are drawn only as tasks finish.

        `done` of the `count` were done before, and `later` are left to other calls. `each` limits
        the tasks for each worker, and `batch` the items for each task.
        """
        client, whole = self.client, payloads.wrap(partial(run_batch, work))
        start = partial(client.submit, payloads.entry())
        window = partial(self._window, each, runs_model)
        running: deque[Task] = deque()
        watch = StragglerWatch(self.pool, name, runs_model)
        setups: dict[Addresses, Future] = {}

        def submit(number: int, item: bytes, avoided: Collection[str]) -> Submission:
            addresses = self.pool.among(self.pool.for_model() if runs_model else (), avoided)
            # A copy carries its work, since a setup may be what holds its task up.
            needs = None if len(whole) <= CARRIED_BYTES or avoided else setup(number, addresses)
            with placed(name, addresses):
                future = start(needs or whole, item, key=new_key(name), priority=-number)
            return Submission(future, addresses, needs)

        def setup(number: int, addresses: Addresses) -> Future:
            # Dask starts a task where its input is, so each worker has a setup.
            homes = addresses or tuple(self.pool.known)
            home = (homes[number % len(homes)],)
            if home not in setups or setups[home].status == "error":
                # Unlike scattered data, a task's result is made again if its worker dies.
                with placed(name, home, or_elsewhere=True):
                    setups[home] = client.submit(bytes, whole, key=new_key("setup"))
            return setups[home]

        def oldest() -> list[T]:
            nonlocal done
            results = self._result(running[0], watch, running)
            running.popleft().release()
            advance(done := done + len(results), count)
            return results

        with self._connected(), self.reporter.stage(name.capitalize(), "blocks", done) as advance:
            try:
                for number, item in enumerate(batched(items, count - done - later, batch, window)):
                    running.append(Task(partial(submit, number, payloads.wrap(item))))
                    while len(running) >= window():
                        yield from oldest()
                while running:
                    yield from oldest()
            except (InputError, DamagedInput) as error:
                self._drain(running, watch, error)
                raise
            except BaseException:
                deadline = time.monotonic() + tuning().grace_seconds  # slower ones lose the lease
                while time.monotonic() < deadline and not all(x.is_done() for x in running):
                    time.sleep(0.02)
                raise
            finally:  # a traceback may hold them for long
                for task in running:
                    task.release()
                for future in setups.values():
                    future.release()

    def train(
        self, work: Callable[[Any, Progress], T], sample: Any, threads: int | None = None
    ) -> T:
        """Run `work(sample, progress)` on one worker, with the cores that the others leave idle."""
        client, topic, threads = self.client, new_key("fit"), threads or self.training_threads()
        training = payloads.wrap(partial(payloads.run_fit, work, topic, threads))
        watch = StragglerWatch(self.pool, "fit", runs_model=True)

        def submit(avoided: Collection[str]) -> Submission:
            data, addresses = self._send(sample, avoided)
            with placed("fit", addresses):
                future = client.submit(payloads.entry(), training, data, key=new_key("fit"))
            return Submission(future, addresses, data)

        def hear(event: tuple[float, tuple[int, int]]) -> None:
            watch.moved()
            advance(*event[1])

        with self._connected(), self.reporter.stage("Fit", "steps") as advance:
            client.subscribe_topic(topic, hear)
            task = None
            try:
                return self._result(task := Task(submit), watch)
            finally:
                if task:
                    task.release()
                with suppress(ClosedClientError):
                    client.unsubscribe_topic(topic)

    def _send(self, sample: Any, avoided: Collection[str]) -> tuple[Future, Addresses]:
        """Put a sample on one of the workers that may train on it."""
        pool = self.pool
        while True:
            pool.await_a_worker()
            pool.check_awake(addresses := pool.among(pool.for_model(), avoided))
            if not (takers := [x for x in addresses or pool.present if x not in pool.silent]):
                time.sleep(LOOK_SECONDS / 10)
                continue
            scatter = partial(self.client.scatter, [sample], takers, hash=False, direct=False)
            with suppress(OSError, KeyError):  # these say that its worker has just died
                if pool.is_answered(call := calls.start(self.client, scatter), takers):
                    return call.result()[0], addresses

    def _result(self, task: Task, watch: StragglerWatch, window: Iterable[Task] = ()) -> Any:
        for attempt in range(RESUBMISSIONS + 1):
            if attempt:
                self.pool.look()
                for lost in [task, *(x for x in window if x is not task and self._is_stranded(x))]:
                    lost.again("is stranded" if self._is_stranded(lost) else "was lost")
            try:
                result = self._wait(task, watch, window)
            except (KilledWorker, CancelledError) as error:
                if getattr(error, "reason", "") == "scheduler-connection-lost":
                    raise scheduler_gone() from None
                continue
            except Exception:
                if self.client.status == "running":
                    preflight.check_versions(self.ask, JobError)  # of any that joined since
                raise
            if isinstance(result, InputError | JobError):
                raise result
            return result
        raise JobError(
            "A task was lost with its worker again and again, most likely for lack of memory. "
            "Raise --memory-limit, or lower --sample-size."
        )

    def _wait(self, task: Task, watch: StragglerWatch, window: Iterable[Task]) -> Any:
        """The result of whichever of a task's submissions ends first."""
        watch.restart()
        while not self._is_stranded(task):
            fetches = {fetch: x for x in task.submissions if (fetch := x.fetch())}
            time.sleep(0 if fetches else LOOK_SECONDS)
            for fetch in wait(fetches, LOOK_SECONDS, FIRST_COMPLETED).done:
                try:
                    result = fetch.result()
                except (KilledWorker, CancelledError):
                    if len(task.submissions) == 1:
                        raise
                    task.submissions.remove(fetches[fetch])
                else:
                    watch.ended(task, fetches[fetch])
                    return result
            self.pool.look()
            self.pool.check_awake(task.submissions[-1].addresses)
            watch.rescue(task, window)
        raise CancelledError

    def _is_stranded(self, task: Task) -> bool:
        """Dask would hold it until a worker came back at one of those very addresses."""
        wanted = (x.addresses for x in task.submissions)
        have_left = all(x and not any(one in self.pool.present for one in x) for x in wanted)
        return have_left and not task.is_done()

    def _drain(self, running: Iterable[Task], watch: StragglerWatch, error: Exception) -> None:
        """Nothing may still write when the caller cleans up, and all damage is worth knowing."""
        for task in running:
            with suppress(Exception, CancelledError):
                other = self._wait(task, watch, running)
                if isinstance(error, DamagedInput) and isinstance(other, DamagedInput):
                    error.objects += [x for x in other.objects if x not in error.objects]

    def _window(self, each: int | None, runs_model: bool) -> int:
        pool = self.pool
        pool.refresh()
        takers = (runs_model and pool.with_gpu) or pool.known
        working = set(takers) - pool.shunned or takers
        return sum(each or TASKS_PER_THREAD * pool.room(address).threads for address in working)

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ClosedClientError) as error:
            if self.client.status == "running":
                raise
            raise scheduler_gone() from error
