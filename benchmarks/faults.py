"""Kill the client, the scheduler or a worker in every stage of a job, on a disk and on S3.

    PATH=.tools/seaweedfs/bin:$PATH python -m benchmarks.faults

Every process is real, and dies by SIGKILL. Each job replaces an older output, and is killed once
in each stage. After each kill, the output must be the old one, the new one, or not open at all.
A job fills a Zarr store, or a folder of Parquet or CSV files in partitions.
"""

import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import xarray as xr
import zarr

from benchmarks.common import parser, record
from benchmarks.table_scale.data import piece
from filler_dist.checkpoint.journal import MODEL, Journal
from filler_dist.checkpoint.stages import saved_results, stage_progress
from filler_dist.io.tables import Parquet, is_unfinished_folder
from filler_dist.io.zarr.reader import quiet_zarr
from filler_dist.jobs.sinks.base import Sink
from filler_dist.jobs.sinks.folders import PLACEHOLDER, FolderSink
from filler_dist.jobs.sinks.store import StoreSink
from filler_dist.jobs.state import BEGUN
from filler_dist.storage import objects
from filler_dist.storage.paths import AnyPath, absolute
from filler_dist.tuning import Tuning
from tests.services.processes import free_ports, running, tails
from tests.services.seaweed import seaweed
from tests.support.readers import opened

VICTIMS = ("client", "scheduler", "worker")
GUIDED = "--method", "guided", "--steps", "30", "--sample-size", "200kB"
PATIENCE_SECONDS = 300
# So that some of a folder's files are moved into place, and others joined.
SMALL_PIECES = {"DASK_FILLER__PIECE_CELLS": "40000", "DASK_FILLER__PIECE_BYTES": "300000"}
# So that a short stage shows its progress, and a kill can be aimed into it.
QUICK_CHECKPOINTS = {"DASK_FILLER__CHECKPOINT_SECONDS": "0.05"}

Content = dict[str, bytes] | None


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
class Job(ABC):
    cluster: Cluster
    source: AnyPath
    target: AnyPath
    options: tuple[str, ...]

    stages: ClassVar[tuple[str, ...]]
    suffix: ClassVar[str] = ""

    def start(self) -> None:
        where = "--scheduler", self.cluster.address, "--overwrite"
        command = "impute", self.source, self.target, *self.options, *where
        self.client = self.cluster.launch("filler_dist", *command)

    def finish(self) -> None:
        if self.client.wait(PATIENCE_SECONDS):
            raise RuntimeError(tails(*self.cluster.logs.glob("*.log")))

    def has_lease(self) -> bool:
        leases = self.sink().leases
        claims = (objects.read(leases / n) for n in objects.children(leases) if n.endswith(".json"))
        return any(claim and json.loads(claim)["pid"] == self.client.pid for claim in claims)

    def journal(self) -> Journal | None:
        return next(iter(Journal.all(self.sink().journals)), None)

    def finished_blocks(self, journal: Journal) -> list[int]:
        return saved_results(journal, "fill-0")[0]

    @classmethod
    @abstractmethod
    def make_input(cls, place: AnyPath, blocks: int) -> None: ...

    @abstractmethod
    def sink(self) -> Sink: ...

    @abstractmethod
    def position(self) -> tuple[str, float]:
        """The stage that the job is in, and the share of it that is done."""

    @abstractmethod
    def finished_work(self) -> dict[str, str]:
        """When each part of it was written."""

    def lasting_work(self) -> dict[str, str]:
        """The same, of what can still be told once the job is over."""
        return {}

    @abstractmethod
    def content(self) -> Content: ...

    @abstractmethod
    def misleads(self, content: Content, sound: list[Content]) -> bool:
        """Whether a reader gets something else from it than from a finished output."""


class StoreJob(Job):
    stages = "start", "survey", "fit", "replace", "fill", "copy", "commit"
    suffix = ".zarr"

    @classmethod
    def make_input(cls, place: AnyPath, blocks: int) -> None:
        """Rows on a curve, a few with gaps; and small variables, which lengthen the commit."""
        random_state = np.random.default_rng(0)
        x = np.sin(3 * random_state.random((blocks * Tuning.block_rows, 1)) + np.arange(4)).round(2)
        x[random_state.random(x.shape, np.float32) < 0.002] = np.nan
        small = {f"extra{n}": ("item", np.arange(9) + n) for n in range(blocks)}
        with quiet_zarr():
            xr.Dataset({"x": (("row", "f"), x.astype("f4"))}, small).to_zarr(
                str(place), encoding={"x": {"chunks": (Tuning.block_rows, 4)}}, **_reach(place)
            )

    def sink(self) -> Sink:
        return StoreSink(self.target)

    def position(self) -> tuple[str, float]:
        journal = self.journal()
        if not journal or not (stages := stage_progress(journal)):
            return "start", 0
        title, done, total, _ = stages[-1]
        if title == "Fit" and journal.has(MODEL):
            return "replace", 0
        return ("commit", 0) if (title, done) == ("Copy", total) else (title.lower(), done / total)

    def finished_work(self) -> dict[str, str]:
        """The fit, and the chunk of each finished block."""
        if not (journal := self.journal()):
            return {}
        chunks = [self.target / f"x/c/{n}/0" for n in self.finished_blocks(journal)]
        return _written([journal.folder / "fit-0.safetensors", *chunks])

    def lasting_work(self) -> dict[str, str]:
        return _written([self.target / f"x/c/{n}/0" for n in objects.children(self.target / "x/c")])

    def content(self) -> Content:
        """All that a reader gets, or None if the output does not open."""
        try:
            group = zarr.open_group(str(self.target), mode="r", **_reach(self.target))
        except FileNotFoundError:
            return None
        arrays = {name: array[...].tobytes() for name, array in group.arrays()}
        return arrays | {"": json.dumps(dict(group.attrs)).encode()}

    def misleads(self, content: Content, sound: list[Content]) -> bool:
        return content is not None and content not in sound


class ParquetJob(Job):
    stages = "start", "survey", "fill", "clear", "publish"
    kind, write = "parquet", staticmethod(pyarrow.parquet.write_table)

    @classmethod
    def make_input(cls, place: AnyPath, blocks: int) -> None:
        """A partition for each block, with one large file and three small ones."""
        for number in range(4 * blocks):
            cls.write(piece(number, 500 if number % 4 else 15_000), file := pa.BufferOutputStream())
            name = f"part={number // 4}/{number}.{cls.kind}"
            objects.write(place / name, file.getvalue().to_pybytes())

    def sink(self) -> Sink:
        return FolderSink(self.target, Parquet(), False, False)

    def position(self) -> tuple[str, float]:
        journal = self.journal()
        if not journal or not (stages := stage_progress(journal)):
            return "start", 0
        if journal.has(BEGUN):
            return "publish", 1 - self._share_of_placeholders()
        if is_unfinished_folder(self.target):
            return "clear", self._share_of_placeholders()
        title, done, total, _ = stages[-1]
        return ("survey", 1) if title == "Fit" else (title.lower(), done / total)

    def finished_work(self) -> dict[str, str]:
        """The fragment of each finished piece."""
        if not (journal := self.journal()):
            return {}
        return _written([journal.folder / f"pieces/{n}" for n in self.finished_blocks(journal)])

    def content(self) -> Content:
        names = [entry.name for entry in objects.walk(self.target)]
        files = objects.each(objects.read, (self.target / name for name in names))
        return {name: data for name, data in zip(names, files, strict=True) if data is not None}

    def misleads(self, content: Content, sound: list[Content]) -> bool:
        found = {} if content in sound else self._tables(content)
        finished = list(map(self._tables, sound)) if found else []
        return any(all(table != x[name] for x in finished) for name, table in found.items())

    def _share_of_placeholders(self) -> float:
        files = (entry for entry in objects.walk(self.target) if entry.name.endswith(self.kind))
        return float(np.mean([entry.size == len(PLACEHOLDER) for entry in files]))

    def _tables(self, content: Content) -> dict[str, pa.Table]:
        """What pandas, pyarrow, polars and DuckDB make of a copy on a disk."""
        with tempfile.TemporaryDirectory() as folder:
            for name, data in (content or {}).items():
                objects.write(Path(folder, name), data)
            return opened(Path(folder), self.kind)


class CsvJob(ParquetJob):
    kind, write = "csv", staticmethod(pyarrow.csv.write_csv)


JOBS: dict[str, type[Job]] = {"zarr": StoreJob, "parquet": ParquetJob, "csv": CsvJob}


def kill_through(
    job: Job, plan: dict[str, str], sound: list[Content], dice: random.Random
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
            "unfinished_opened": job.misleads(content, sound),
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
    redone = sum(kept.get(name, when) != when for name, when in job.lasting_work().items())
    yield {"identical": job.content() == sound[1], "redone": redone}


def trial(
    root: AnyPath,
    environ: dict[str, str],
    plans: list[dict[str, str]],
    options: tuple[str, ...],
    blocks: int,
    seed: int = 0,
    kind: type[Job] = StoreJob,
) -> Iterator[dict[str, Any]]:
    """An uninterrupted job, and then one job for each plan."""
    kind.make_input(source := root / f"in{kind.suffix}", blocks)
    with tempfile.TemporaryDirectory() as logs, ExitStack() as processes:
        cluster = Cluster(
            Path(logs), os.environ | environ | SMALL_PIECES | QUICK_CHECKPOINTS, processes
        )
        cluster.start(workers=2)

        def run(name: str, *options: str) -> Job:
            (job := kind(cluster, source, root / f"{name}{kind.suffix}", options)).start()
            job.finish()
            return job

        new = run("whole", *options).content()
        for number, plan in enumerate(plans):
            job = run(str(number), "--method", "mean", "--standardize")
            job.options, dice = options, random.Random(f"{seed} {number}")
            yield from kill_through(job, plan, [job.content(), new], dice)


def _await(job: Job, stage: str, dice: random.Random) -> None:
    """Until a seeded point of the stage, or until it is seen to be over."""
    share = dice.uniform(0.05, 0.6) if stage in ("fill", "copy", "clear", "publish") else 0
    deadline, wanted = time.monotonic() + PATIENCE_SECONDS, (job.stages.index(stage), share)
    while job.client.poll() is None and not job.has_lease():
        time.sleep(0.05)
    while job.client.poll() is None:
        name, done = job.position()
        if (job.stages.index(name), done) >= wanted:
            break
        if time.monotonic() > deadline:
            raise TimeoutError(tails(*job.cluster.logs.glob("*.log")))
        time.sleep(0.002 if stage in ("clear", "publish") else 0.02)  # those are soon over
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
    options.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    options.add_argument("--turns", type=int, default=3, help="in 3, each stage meets each victim")
    options.add_argument("--blocks", type=int, default=24)
    options.add_argument("--seed", type=int, default=0)
    args = options.parse_args()
    for store in args.stores:
        with ExitStack() as stack:
            if store == "s3":
                s3 = stack.enter_context(seaweed())
                root, environ = absolute(s3.url("faults"), s3.storage_options), s3.environ
            else:
                root, environ = Path(stack.enter_context(tempfile.TemporaryDirectory())), {}
            for name in args.jobs:
                kind, method = JOBS[name], GUIDED if name == "zarr" else ("--method", "mean")
                plans = [
                    {stage: VICTIMS[(n + turn) % 3] for n, stage in enumerate(kind.stages)}
                    for turn in range(args.turns)
                ]
                for x in trial(root / name, environ, plans, method, args.blocks, args.seed, kind):
                    record("faults", store=store, job=name, **x)


if __name__ == "__main__":
    main()
