"""Kill the client, the scheduler or a worker in every stage of a job, on a disk and on S3.

    PATH=.tools/seaweedfs/bin:$PATH python -m benchmarks.faults

Every process is real, and dies by SIGKILL. Each job replaces an older output, and is killed once
in each stage. After each kill, the output must be the old one, the new one, or not open at all.
"""

import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import zarr

from benchmarks.common import parser, record
from filler_dist.checkpoint.journal import MODEL, Journal, stage_progress
from filler_dist.io.zarr.reader import quiet_zarr
from filler_dist.jobs.sinks.store import StoreSink
from filler_dist.storage import objects
from filler_dist.storage.paths import AnyPath, absolute
from filler_dist.tuning import Tuning
from tests.services.processes import free_ports, running, tails
from tests.services.seaweed import seaweed

STAGES = ("start", "survey", "fit", "replace", "fill", "copy", "commit")
VICTIMS = ("client", "scheduler", "worker")
PATIENCE_SECONDS = 300


def make_input(place: AnyPath, blocks: int, extras: int) -> None:
    """Rows on a curve, a few with gaps; and small variables, which give a commit some length."""
    random_state = np.random.default_rng(0)
    x = np.sin(3 * random_state.random((blocks * Tuning.block_rows, 1)) + np.arange(4)).round(2)
    x[random_state.random(x.shape, np.float32) < 0.002] = np.nan
    small = {f"extra{n}": ("item", np.arange(9) + n) for n in range(extras)}
    with quiet_zarr():
        xr.Dataset({"x": (("row", "f"), x.astype("f4"))}, small).to_zarr(
            str(place), encoding={"x": {"chunks": (Tuning.block_rows, 4)}}, **_reach(place)
        )


@dataclass
class Cluster:
    """`dask scheduler` and `dask worker`, with nothing that would restart them."""

    logs: Path
    environ: dict[str, str]
    processes: ExitStack = field(default_factory=ExitStack)

    def start(self, workers: int) -> None:
        self.processes.close()
        self.address = f"tcp://127.0.0.1:{free_ports(1)[0]}"
        quiet = "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
        self.scheduler = self.launch("dask", "scheduler", "--host", self.address, *quiet)
        self.workers: list[subprocess.Popen] = []
        for _ in range(workers):
            self.add_worker()

    def add_worker(self) -> None:
        options = "--no-nanny", "--nthreads", "1", "--memory-limit", "2GB", "--host", "127.0.0.1"
        quiet = "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
        self.workers.append(self.launch("dask", "worker", self.address, *options, *quiet))

    def launch(self, module: str, *args: object) -> subprocess.Popen:
        command, log = [sys.executable, "-m", module, *args], self.logs / f"{module}.log"
        return self.processes.enter_context(running(command, log, env=self.environ))


@dataclass
class Job:
    cluster: Cluster
    source: AnyPath
    target: AnyPath
    options: tuple[str, ...]

    def start(self) -> None:
        where = "--scheduler", self.cluster.address, "--overwrite"
        command = "impute", self.source, self.target, *self.options, *where
        self.client = self.cluster.launch("filler_dist", *command)

    def finish(self) -> None:
        if self.client.wait(PATIENCE_SECONDS):
            raise RuntimeError(tails(*self.cluster.logs.glob("*.log")))

    def has_lease(self) -> bool:
        leases = StoreSink(self.target).leases
        claims = (objects.read(leases / n) for n in objects.children(leases) if n.endswith(".json"))
        return any(claim and json.loads(claim)["pid"] == self.client.pid for claim in claims)

    def journal(self) -> Journal | None:
        return next(iter(Journal.all(StoreSink(self.target).journals)), None)

    def position(self) -> tuple[str, float]:
        """The stage that the job is in, and the share of it that is done."""
        journal = self.journal()
        if not journal or not (stages := stage_progress(journal)):
            return "start", 0
        title, done, total, _ = stages[-1]
        if title == "Fit" and journal.has(MODEL):
            return "replace", 0
        return ("commit", 0) if (title, done) == ("Copy", total) else (title.lower(), done / total)

    def finished_work(self) -> dict[str, str]:
        """When the fit, and the chunk of each finished block, were written."""
        if not (journal := self.journal()):
            return {}
        state, places = journal.recall("stages/fill-0"), [journal.folder / "fit-0.safetensors"]
        if state:
            marks = (n for n in objects.children(journal.folder / "stages/fill-0") if n.isdigit())
            places += [self.target / f"x/c/{n}/0" for n in (*range(state["done"]), *marks)]
        return _written(places)

    def content(self) -> dict[str, bytes] | None:
        """All that a reader gets, or None if the output does not open."""
        try:
            group = zarr.open_group(str(self.target), mode="r", **_reach(self.target))
        except FileNotFoundError:
            return None
        arrays = {name: array[...].tobytes() for name, array in group.arrays()}
        return arrays | {"": json.dumps(dict(group.attrs)).encode()}


def kill_through(
    job: Job, plan: dict[str, str], sound: list[Any], dice: random.Random
) -> Iterator[dict[str, Any]]:
    """Kill each stage's victim, and see the job to its end. `sound` are the old and new content."""
    cluster, kept = job.cluster, dict[str, str]()
    job.start()
    for stage, victim in plan.items():
        _await(job, stage, dice)
        victims = {
            "client": [job.client],
            "scheduler": [cluster.scheduler],
            # In a fit, all of them, to be sure of the one that trains.
            "worker": cluster.workers if stage == "fit" else [dice.choice(cluster.workers)],
        }[victim]
        for process in victims:
            process.kill()
        landed = job.position()[0] if job.journal() or stage == "start" else "end"
        if victim == "worker":
            cluster.workers = [worker for worker in cluster.workers if worker not in victims]
            cluster.add_worker()
        else:
            job.client.wait(PATIENCE_SECONDS)
        job.client.send_signal(signal.SIGSTOP)  # or it would change the output as it is read
        content, now = job.content(), job.finished_work()
        job.client.send_signal(signal.SIGCONT)
        redone = sum(kept.get(name, when) != when for name, when in now.items())
        kept = now | kept
        yield {
            "aimed": stage,
            "landed": landed,
            "victim": victim,
            "unfinished_opened": content is not None and content not in sound,
            "redone": redone,
        }
        if victim == "scheduler":
            cluster.start(workers=dice.randint(1, 3))
        if landed == "end" or (content == sound[1] and not job.journal()):
            break  # the job is over, and --overwrite would start another
        if victim != "worker":
            job.start()
    else:
        job.finish()
    job.client.wait(PATIENCE_SECONDS)
    final = _written([job.target / f"x/c/{n}/0" for n in objects.children(job.target / "x/c")])
    redone = sum(kept.get(name, when) != when for name, when in final.items())
    yield {"identical": job.content() == sound[1], "redone": redone}


def trial(
    root: AnyPath,
    environ: dict[str, str],
    plans: list[dict[str, str]],
    options: tuple[str, ...],
    blocks: int,
    seed: int = 0,
) -> Iterator[dict[str, Any]]:
    """An uninterrupted job, and then one job for each plan."""
    make_input(source := root / "in.zarr", blocks, extras=blocks)
    with tempfile.TemporaryDirectory() as logs, ExitStack() as processes:
        cluster = Cluster(Path(logs), os.environ | environ, processes)
        cluster.start(workers=2)

        def run(name: str, *options: str) -> Job:
            (job := Job(cluster, source, root / name, options)).start()
            job.finish()
            return job

        new = run("whole.zarr", *options).content()
        for number, plan in enumerate(plans):
            job = run(f"{number}.zarr", "--method", "mean", "--standardize")
            job.options, dice = options, random.Random(f"{seed} {number}")
            yield from kill_through(job, plan, [job.content(), new], dice)


def _await(job: Job, stage: str, dice: random.Random) -> None:
    """Until a seeded point of the stage, or until it is seen to be over."""
    share = dice.uniform(0.05, 0.6) if stage in ("fill", "copy") else 0
    deadline, wanted = time.monotonic() + PATIENCE_SECONDS, (STAGES.index(stage), share)
    while job.client.poll() is None and not job.has_lease():
        time.sleep(0.05)
    while job.client.poll() is None:
        name, done = job.position()
        if (STAGES.index(name), done) >= wanted:
            break
        if time.monotonic() > deadline:
            raise TimeoutError(tails(*job.cluster.logs.glob("*.log")))
        time.sleep(0.02)
    if job.client.poll():  # it failed by itself
        job.finish()
    # These two record no progress on the way, and the scan is soon over.
    if stage in ("survey", "fit"):
        deadline = time.monotonic() + dice.uniform(0, 3 if stage == "fit" else 0.1)
        while time.monotonic() < deadline and job.position()[0] == stage:
            time.sleep(0.02)


def _written(places: list[AnyPath]) -> dict[str, str]:
    def when(place: Any) -> str:
        is_local = isinstance(place, Path)
        return str(place.stat().st_mtime_ns if is_local else place.fs.modified(place.path))

    return {str(place): when(place) for place in places if objects.describe(place)}


def _reach(place: AnyPath) -> dict[str, Any]:
    return {} if isinstance(place, Path) else {"storage_options": dict(place.storage_options)}


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--stores", nargs="+", choices=("disk", "s3"), default=("disk", "s3"))
    options.add_argument("--seed", type=int, default=0)
    args = options.parse_args()
    # Three jobs, in which each stage meets each victim once.
    plans = [{s: VICTIMS[(n + turn) % 3] for n, s in enumerate(STAGES)} for turn in range(3)]
    method = "--method", "guided", "--steps", "30", "--sample-size", "200kB"
    for store in args.stores:
        with ExitStack() as stack:
            if store == "s3":
                s3 = stack.enter_context(seaweed())
                root, environ = absolute(s3.url("faults"), s3.storage_options), s3.environ
            else:
                root, environ = Path(stack.enter_context(tempfile.TemporaryDirectory())), {}
            for result in trial(root, environ, plans, method, blocks=24, seed=args.seed):
                record("faults", store=store, **result)


if __name__ == "__main__":
    main()
