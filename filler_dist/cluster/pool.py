"""The workers: who is there, what their memory has room for, and who gets the model's work.

Workers are asked for their GPUs, and tasks name those that have one. Dask's resources would have
to be declared by whoever starts each worker, and a task waits for ever for one that nobody has.
And Dask takes five minutes to drop a frozen worker, and never notices a task that does not return.
"""

import logging
import math
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future, wait
from typing import Any, NamedTuple

from distributed import Client

from filler_dist.blocks.plan import Budget
from filler_dist.cluster import calls, preflight
from filler_dist.cluster.calls import new_key, placing
from filler_dist.display.progress import Reporter
from filler_dist.errors import InputError, JobError, listing

USABLE_MEMORY = 0.8  # of a worker's limit; above that, Dask pauses it
FATAL_MEMORY = 0.95  # above that, Dask kills it; a fit runs alone, so a pause does it no harm
# What a worker holds before any data: Python and its libraries; then torch and a predictor too.
BASE_BYTES, TORCH_BASE_BYTES = 250_000_000, 600_000_000
CUDA_BYTES = 1_500_000_000  # an allowance, on the host, for CUDA's libraries and pinned buffers
LEAST_GPU_WORKER_BYTES = 4_000_000_000
# A fit holds torch with its optimisers, networks that grow with the width, and the sample.
TRAINING_BYTES, FEATURE_BYTES, MOST_FEATURE_BYTES = 700_000_000, 500_000, 400_000_000
TRAINING_COPIES = 3
Addresses = tuple[str, ...]

LOOK_SECONDS = 2.0  # between looks at who is in the cluster
PATIENCE_SECONDS = 120.0  # for a lost GPU worker to be replaced, or a paused one to go on
SILENCE_SECONDS = 20.0  # with no heartbeat; even thousands of workers send theirs more often
ANSWER_SECONDS = 0.1  # a newcomer that is still importing torch is heard at a later look

log = logging.getLogger(__name__)


class WorkerMemory(NamedTuple):
    """One worker's."""

    limit: float
    threads: int = 1
    on_gpu: bool = False

    def budget(self, with_torch: bool) -> Budget:
        base = (TORCH_BASE_BYTES if with_torch else BASE_BYTES) + self.on_gpu * CUDA_BYTES
        return Budget((self.limit * USABLE_MEMORY - base) / self.threads, self.threads)

    def sample_bytes(self, width: int) -> float:
        """The largest sample of rows this wide that it can train on. May be negative."""
        reserved = TRAINING_BYTES + min(width * FEATURE_BYTES, MOST_FEATURE_BYTES)
        return (self.limit * FATAL_MEMORY - reserved - self.on_gpu * CUDA_BYTES) / TRAINING_COPIES


class WorkerPool:
    def __init__(self, client: Client, reporter: Reporter) -> None:
        self.client, self.reporter = client, reporter
        self.known: dict[str, dict[str, Any]] = {}  # the workers when there last were any
        self.present: Collection[str] = ()
        self.silent: set[str] = set()
        self._probes: dict[str, Any] = {}  # empty tasks, which finish once a thread is free
        self._newest = 0.0, time.monotonic()  # heartbeat, by the scheduler's clock and by ours
        self._device, self._expects_gpu = "cpu", False
        self._gpus: dict[str, str] = {}  # of each worker that has answered; empty for none
        self._asked: dict[str, Future[dict[str, Any]]] = {}  # newcomers, for their GPUs
        self._paused_since: dict[str, float] = {}
        self._looked, self._is_waiting = 0.0, False

    @property
    def with_gpu(self) -> Addresses:
        return tuple(address for address in self.present if self._gpus.get(address))

    @property
    def shunned(self) -> set[str]:
        """The workers that get nothing done."""
        return self.silent | {address for address, x in self._probes.items() if not x.done()}

    def choose(self, device: str) -> None:
        """From now on, place the model's work as --device asks."""
        if device == "cpu":
            return
        while not (found := preflight.check_gpus(self.ask)):
            self.await_a_worker()
        self._device, self._gpus, self._expects_gpu = device, found, any(found.values())
        self.look()
        if device == "cuda" and not self._expects_gpu:
            raise InputError(
                "--device cuda needs a GPU, and torch finds none on any worker. Use --device auto "
                "or cpu, or add a worker that has a GPU and a CUDA build of torch."
            )
        if small := [x for x in self.with_gpu if self.room(x).limit < LEAST_GPU_WORKER_BYTES]:
            raise InputError(
                f"CUDA's libraries would not leave enough memory on {listing(small, 5)}. Raise "
                "--memory-limit to 4GB on each worker that has a GPU, or use --device cpu."
            )

    def room(self, address: str) -> WorkerMemory:
        worker, on_gpu = self.known[address], bool(self._gpus.get(address))
        return WorkerMemory(worker["memory_limit"] or math.inf, worker["nthreads"], on_gpu)

    def for_model(self) -> Addresses:
        """The workers with a GPU. If all have gone, their replacements are awaited for a while."""
        self.refresh()
        if self._expects_gpu and not self.with_gpu:
            self._await_a_gpu()
        self._expects_gpu = bool(self.with_gpu)
        return self.with_gpu

    def takers(self, runs_model: bool) -> dict[str, int]:
        """The threads of each worker that should get tasks. Those with the least to do come first.

        Those that get nothing done are left out, unless that is all who answer.
        """
        self.refresh()
        able = (runs_model and self.for_model()) or tuple(self.present)
        awake, shunned = [x for x in able if x not in self.silent], self.shunned
        self._check_awake(awake)
        best = [x for x in awake if x not in shunned and self.known[x]["status"] == "running"]
        ranked = sorted(best or awake, key=lambda address: _executing(self.known[address]))
        return {address: self.known[address]["nthreads"] for address in ranked}

    def probe(self, address: str) -> None:
        """Shun a worker until it has a thread free."""
        if address in self.present and address not in self.shunned:
            with placing("probe")(address):
                self._probes[address] = self.client.submit(int, key=new_key("probe"), priority=1)

    def ask(
        self, function: Callable[..., Any], *args: Any, workers: Addresses = ()
    ) -> dict[str, Any]:
        """The answers of the workers that are not silent. If one falls so, the rest answer anew."""
        self.look()
        while candidates := [x for x in self.present if x in workers or not workers]:
            if awake := [x for x in candidates if x not in self.silent]:
                call = calls.start_asking(self.client, awake, function, *args)
                if self.is_answered(call, awake):
                    return call.result()
            else:
                time.sleep(LOOK_SECONDS / 10)
                self.look()
        return {}

    def is_answered(self, call: Future[Any], addresses: Collection[str]) -> bool:
        """Wait for a call to end, for as long as all the workers that it needs are heard from."""
        while not wait([call], LOOK_SECONDS).done:
            self.look()
            if any(x in self.silent or x not in self.present for x in addresses):
                return False
        return True

    def _check_awake(self, chosen: list[str]) -> None:
        """A worker that Dask has paused for its memory, with nothing running, may never go on."""
        now = time.monotonic()
        if chosen and all(now - self._paused_since.get(x, now) > PATIENCE_SECONDS for x in chosen):
            raise JobError(
                f"Dask has paused {listing(chosen, 5)} for lack of memory. Raise --memory-limit, "
                "and run the same command again."
            )

    def await_a_worker(self) -> None:
        while not self.look():
            time.sleep(LOOK_SECONDS / 10)

    def refresh(self) -> None:
        if time.monotonic() - self._looked > LOOK_SECONDS:
            self.look()

    def look(self) -> bool:
        """Whether the cluster has workers now."""
        if self.client.status != "running":
            raise scheduler_gone()
        present = self.client.scheduler_info(n_workers=-1)["workers"]
        if not present and not self._is_waiting:
            self.reporter.say("Waiting for a worker to join the cluster.")
        for address in sorted(present.keys() ^ self.present) if self._looked else ():
            log.info("The worker %s has %s.", address, "joined" if address in present else "left")
        self.present, self.known = present.keys(), present or self.known
        self._gpus = {address: gpu for address, gpu in self._gpus.items() if address in self.known}
        self._probes = {x: f for x, f in self._probes.items() if x in present and not f.done()}
        self._find_silent({address: worker["last_seen"] for address, worker in present.items()})
        if self._device != "cpu":
            self._meet_newcomers()
        self._looked, self._is_waiting = time.monotonic(), not present
        self._paused_since = {
            address: self._paused_since.get(address, self._looked)
            for address, worker in present.items()
            if worker["status"] == "paused" and not _executing(worker)
        }
        return bool(present)

    def _find_silent(self, beats: dict[str, float]) -> None:
        if (newest := max(beats.values(), default=0.0)) > self._newest[0]:
            self._newest = newest, time.monotonic()
        now = self._newest[0] + time.monotonic() - self._newest[1]
        silent = {address for address, beat in beats.items() if now - beat > SILENCE_SECONDS}
        if new := sorted(silent - self.silent):
            are_all = silent == beats.keys()
            then = "Waiting for a worker that answers." if are_all else "The others go on."
            self.reporter.say(f"No answer from {listing(new, 5)} for {SILENCE_SECONDS:g} s. {then}")
            log.warning("No heartbeat from %s.", listing(new, 5))
        self.silent = silent

    def _meet_newcomers(self) -> None:
        """A GPU that fails counts as none."""
        new = set(self.present) - self._gpus.keys() - self._asked.keys() - self.silent
        question = preflight.own_gpu, preflight.CHECK_SECONDS
        asked = {x: calls.start_asking(self.client, [x], *question) for x in new}
        wait(asked.values(), ANSWER_SECONDS)
        self._asked |= asked
        for address in [address for address, call in self._asked.items() if call.done()]:
            for found in self._asked.pop(address).result().values():
                self._gpus[address] = "" if isinstance(found, Exception) else found

    def _await_a_gpu(self) -> None:
        self.await_a_worker()  # an empty cluster may be in a queue for hours
        if not self.with_gpu:
            self.reporter.say("Waiting for a worker with a GPU to join the cluster.")
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not self.with_gpu and time.monotonic() < deadline:
            time.sleep(LOOK_SECONDS / 10)
            self.await_a_worker()
        if self.with_gpu:
            return
        if self._device == "cuda":
            raise JobError(
                "Every worker with a GPU has left, and --device cuda needs one. Once one is back, "
                "the same command carries on."
            )
        self.reporter.say("None has come, so the model goes on without a GPU.")


def _executing(worker: dict[str, Any]) -> int:
    """Its tasks of any client, as of its last heartbeat."""
    return int(worker["metrics"].get("task_counts", {}).get("executing", 0))


def scheduler_gone() -> JobError:
    return JobError("The Dask scheduler is gone. Start a cluster again, then the same command.")
