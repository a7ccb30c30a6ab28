"""Running tasks on a cluster's workers, a bounded number at a time, while they come and go."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar, cast

from dask.system import cpu_count
from distributed import Client, Future
from distributed.client import ClosedClientError

from filler_dist.blocks.partials import Partials
from filler_dist.blocks.plan import Budget
from filler_dist.cluster import calls, payloads, preflight
from filler_dist.cluster.batches import Batcher, Done, Many, Needs, Numbered, run_batch
from filler_dist.cluster.calls import new_key, placing
from filler_dist.cluster.dispatch import TASKS_PER_THREAD, Dispatcher, Task
from filler_dist.cluster.pool import WorkerPool, scheduler_gone
from filler_dist.cluster.stragglers import StragglerWatch
from filler_dist.cluster.worker_setup import hear_warnings, prepare
from filler_dist.display.progress import Reporter
from filler_dist.errors import DamagedInput, FillerError, InputError, JobError
from filler_dist.methods.base import Progress
from filler_dist.storage.lease import Lease
from filler_dist.tuning import tuning

T = TypeVar("T")
Send = Callable[[int, Any, str], Future]  # a task with this first block and item, to this worker

CARRIED_BYTES = 2**16  # work this small travels in every task
WAITING_BYTES = 2**27  # of results beyond a block that is late, at which the client takes no more
MOST_TRAINING_THREADS = 16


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
            with placing("start")():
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

    def run(
        self,
        name: str,
        work: Many,
        items: Iterable[Numbered],
        count: int,
        held: Partials,
        needs: Needs,
        lease: Lease | None = None,
    ) -> Generator[None, None, None]:
        """Add the results of `count` items to `held`, and yield after each task's.

        No task writes under the `lease` once this ends, or raises an error about the input. Of
        such errors it raises the earliest block's, whichever came first.
        """
        if lease:
            lease.share_among(len(self.pool.known))
        batcher, faults = Batcher(items, count, needs.first), dict[int, Exception]()
        with (
            self._dispatching(needs) as dispatcher,
            self._sender(name, partial(run_batch, work, held.merges)) as send,
            _with_grace(dispatcher, held),
        ):
            watch = StragglerWatch(dispatcher, name)
            while batcher.left or dispatcher.tasks:
                if dispatcher.tick():
                    watch.rescue(batcher.pace)
                gap, waiting = held.first_gap()
                only = gap if waiting > WAITING_BYTES and not faults else None
                _hand_out(batcher, dispatcher, send, only)
                for task, done in dispatcher.results(only):
                    if isinstance(done, InputError | DamagedInput):
                        faults[task.number] = done
                        batcher.end_at(task.number)
                    else:
                        batcher.learn(task.batch, _unless_error(done))
                        held.update(done.results)
                        yield
        if lease:
            if dispatcher.has_strays:
                lease.recall()
            lease.share_among(0)
        if faults:
            raise _earliest(faults)

    def train(
        self, work: Callable[[Any, Progress], T], sample: Any, threads: int | None = None
    ) -> T:
        """Run `work(sample, progress)` on one worker, with the cores that the others leave idle."""
        client, topic, threads = self.client, new_key("fit"), threads or self.training_threads()
        training = payloads.wrap(partial(payloads.run_fit, work, topic, threads))
        samples: list[Future] = []

        def submit(address: str) -> Future | None:
            scatter = partial(client.scatter, [sample], [address], hash=False, direct=False)
            with suppress(OSError, KeyError):  # these say that its worker has just died
                if self.pool.is_answered(call := calls.start(client, scatter), [address]):
                    samples.extend(call.result())
                    with placing("fit")(address):
                        key = new_key("fit")
                        return client.submit(payloads.entry(), training, samples[-1], key=key)
            self.pool.look()
            return None

        def hear(event: tuple[float, tuple[int, int]]) -> None:
            watch.moved()
            advance(*event[1])

        with (
            self._dispatching(Needs(runs_model=True)) as dispatcher,
            self.reporter.stage("Fit", "steps") as advance,
        ):
            watch = StragglerWatch(dispatcher, "fit")
            client.subscribe_topic(topic, hear)
            try:
                dispatcher.start(Task(0, [sample], submit))
                while True:
                    if dispatcher.tick():
                        watch.rescue()
                    for _, fitted in dispatcher.results():
                        return cast(T, _unless_error(fitted))
            finally:
                for future in samples:
                    future.release()
                with suppress(ClosedClientError):
                    client.unsubscribe_topic(topic)

    @contextmanager
    def _sender(self, name: str, work: Callable[[Any], Any]) -> Iterator[Send]:
        """Large work goes to each worker once, ahead of its tasks."""
        whole, entry, setups = payloads.wrap(work), payloads.entry(), dict[str, Future]()
        placed = placing(name)

        def send(number: int, item: Any, address: str) -> Future:
            with placed(address):
                known = setups.get(address)
                if len(whole) > CARRIED_BYTES and (not known or known.status == "error"):
                    setups[address] = self.client.submit(bytes, whole, key=new_key("setup"))
                given = setups.get(address, whole), payloads.wrap(item)
                return self.client.submit(entry, *given, key=new_key(name), priority=-number)

        try:
            yield send
        finally:  # a traceback may hold them for long
            for future in setups.values():
                future.release()

    @contextmanager
    def _dispatching(self, needs: Needs) -> Iterator[Dispatcher]:
        dispatcher = Dispatcher(self.pool, needs.runs_model, needs.each)
        with self._connected():
            try:
                yield dispatcher
            except Exception as error:
                if self.client.status == "running" and not isinstance(error, FillerError):
                    preflight.check_versions(self.ask, JobError)  # of any that joined since
                raise
            finally:
                dispatcher.cancel()

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ClosedClientError) as error:
            if self.client.status == "running":
                raise
            raise scheduler_gone() from error


@contextmanager
def _with_grace(dispatcher: Dispatcher, held: Partials) -> Iterator[None]:
    """After an error or an interrupt, tasks that end soon still count. The rest lose the lease."""
    try:
        yield
    except BaseException:
        for done in dispatcher.last_results(tuning().grace_seconds):
            held.update(done.results if isinstance(done, Done) else ())
        raise


def _hand_out(batcher: Batcher, dispatcher: Dispatcher, send: Send, only: int | None) -> None:
    """As many tasks as there is room for, or `only` the one that begins at this block."""
    while batcher.left and not (
        dispatcher.is_backed_up if only is None else only in dispatcher.tasks
    ):
        size, threads = batcher.size(dispatcher.threads), dispatcher.threads
        # The last blocks wait for a free thread, so that none stands in line while one is idle.
        depth = TASKS_PER_THREAD if batcher.left >= size * threads else 1
        if not (address := dispatcher.free_worker(depth)):
            return
        number = (batch := batcher.take(size))[0][0]
        submit = partial(send, number, (batch, batcher.seconds(threads)))
        dispatcher.start(Task(number, batch, submit), address)


def _unless_error(result: Any) -> Any:
    if isinstance(result, InputError | JobError):
        raise result
    return result


def _earliest(faults: dict[int, Exception]) -> Exception:
    """All damage is worth knowing."""
    first, *others = (faults[number] for number in sorted(faults))
    for other in others:
        if isinstance(first, DamagedInput) and isinstance(other, DamagedInput):
            first.objects += [x for x in other.objects if x not in first.objects]
    return first
