"""Jobs from store to store. A time is that of one call, on a cluster that has done such a job."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import dask.array as da
import numpy as np
import zarr
from distributed import Client

from benchmarks.common import filler, summary_of, timed
from benchmarks.speed import data, rivals
from benchmarks.speed.bench import (
    CHUNK_BYTES,
    CHUNK_ROWS,
    Cost,
    Job,
    Trial,
    cost,
    in_turns,
    pinned_cluster,
    race,
    write_store,
)
from benchmarks.speed.projection import projection
from benchmarks.speed.table import Line
from filler_dist import Imputer, impute

CHUNKS, GROWTH = 4, 10  # the small store, and how many times larger the other is
ROUNDS = 3
CHECKED_ROWS = 500
TITLES = {
    "floor": "the floor",
    "filled floor": "the floor, writing filled values",
    "dask-ml": "dask-ml's SimpleImputer",
    "mean": "`mean`",
}

Costs = dict[tuple[str, int], Cost]  # by job, and by the chunks in its store


@dataclass(frozen=True)
class Stores:
    folder: Path
    images: np.ndarray
    models: dict[str, Imputer]

    @classmethod
    def write(cls, folder: Path, models: dict[str, Imputer]) -> Self:
        for method, imputer in models.items():
            imputer.save(folder / f"{method}.safetensors")
        return cls(folder, data.gappy_images(CHUNKS * CHUNK_ROWS, seed=3), models)

    @property
    def out(self) -> Path:
        return self.folder / "out.zarr"

    def source(self, chunks: int) -> Path:
        path = self.folder / f"{chunks}.zarr"
        return path if path.exists() else write_store(path, self.images, chunks)

    def job(self, name: str, device: str) -> Job:
        if name in rivals.JOBS:
            return rivals.JOBS[name]
        if name == "mean":
            return partial(_impute, method="mean")
        return partial(_impute, model=self.folder / f"{name}.safetensors", device=device)

    def race(self, client: Client, sizes: dict[str, tuple[int, ...]]) -> Costs:
        """Each job on stores of its sizes."""
        trials = {}
        for name in sizes:
            job = self._warmed(name, client, "cpu")
            trials |= {(name, size): Trial(job, client, self.source(size)) for size in sizes[name]}
        return race(trials, self.out, ROUNDS)

    def times(
        self, clients: dict[str, Client], chunks: int, device: str, rounds: int
    ) -> dict[str, list[float]]:
        """Every run's seconds, for jobs that take turns, each on a cluster of its own."""
        trials = {
            name: Trial(self._warmed(name, client, device), client, self.source(chunks))
            for name, client in clients.items()
        }
        costs = in_turns(trials, self.out, rounds)
        return {name: [x.seconds for x in costs[name]] for name in clients}

    def _warmed(self, name: str, client: Client, device: str) -> Job:
        """The job, after a run that warms each worker and is checked."""
        job, chunks = self.job(name, device), sum(client.nthreads().values())
        cost(Trial(job, client, self.source(chunks)), self.out)
        self._check(name, chunks)
        return job

    def _check(self, name: str, chunks: int) -> None:
        """What is timed must have done the work."""
        given = self.images[:CHECKED_ROWS]
        gaps, path = np.isnan(given), self.out if name in rivals.JOBS else self.out / "data"
        if name in self.models:
            expected = self.models[name].transform(given)
        elif name == "floor":
            expected = given
        else:
            rows = da.from_zarr(self.source(chunks))
            means = da.nanmean(rows[:CHUNK_ROWS] if name == "filled floor" else rows, 0, "f8")
            expected = np.where(gaps, means.compute(scheduler="threads"), given)
        found = zarr.open_array(path, mode="r")[:CHECKED_ROWS]
        np.testing.assert_array_equal(found[~gaps], given[~gaps], err_msg=name)
        if (share := np.isclose(found, expected, atol=0.02, equal_nan=True).mean()) < 0.995:
            raise RuntimeError(f"Only {share:.1%} of the cells that {name} wrote are right.")


def on_cpu(stores: Stores) -> Iterator[Line]:
    """At one and two workers, and at one and ten times the size."""
    small, large = both = CHUNKS, GROWTH * CHUNKS
    sizes = dict.fromkeys(("floor", "dask-ml", "mean", "filler"), both)
    costs: dict[int, Costs] = {}
    for workers in (1, 2):
        with pinned_cluster(workers) as client:
            extra = {"filled floor": (large,), "guided": (small,)} if workers == 2 else {}
            costs[workers] = stores.race(client, sizes | extra)
            if workers == 2:
                intact = _without_gaps(stores, client, large)
        for chunks in both:
            seconds = {
                name: x.seconds for (name, size), x in costs[workers].items() if size == chunks
            }
            where = f"{_size(chunks)}, {workers} worker{'s' * (workers > 1)}"
            yield from _beside_rivals(seconds, where, is_judged=chunks == large)
    for name in ("floor", "mean", "filler"):
        gain = costs[1][name, large].seconds / costs[2][name, large].seconds
        what = f"{_title(name)}, {_size(large)}, 2 workers against 1"
        yield Line(
            what, f"{gain:.2f} times", "", *(() if name == "floor" else ("1.7", gain >= 1.7))
        )
    share = intact / costs[2]["floor", large].seconds
    what = f"`mean`, {_size(large)} without gaps, 2 workers"
    yield Line(what, f"{intact:.2f} s", f"{share:.2f} times the floor of the store with gaps")
    yield _from_cold(stores, small)
    for name, passes in (("mean", 2), ("filler", 1)):
        yield projection(_title(name), {size: costs[2][name, size] for size in both}, passes)


def _beside_rivals(seconds: dict[str, float], where: str, is_judged: bool) -> Iterator[Line]:
    mean, floor, peer = (seconds[name] for name in ("mean", "floor", "dask-ml"))

    def line(name: str, beside: str, target: str = "", met: bool | None = None) -> Line:
        verdict = (target, met) if is_judged else ()
        return Line(f"{_title(name)}, {where}", f"{seconds[name]:.2f} s", beside, *verdict)

    beside = f"{mean / floor:.2f} times the floor ({floor:.2f} s)"
    yield line("mean", beside, "at most 1.15", mean <= 1.15 * floor)
    if filled := seconds.get("filled floor"):
        yield line("filled floor", f"`mean` takes {mean / filled:.2f} times as long")
    yield line("dask-ml", f"`mean` is {peer / mean:.2f} times as fast", "1.2", peer >= 1.2 * mean)
    ratio = seconds["filler"] / mean
    yield line("filler", f"{ratio:.2f} times `mean`'s time", "at most 1.5", ratio <= 1.5)
    if "guided" in seconds:
        yield line("guided", f"{seconds['guided'] / mean:.2f} times `mean`'s time")


def _without_gaps(stores: Stores, client: Client, chunks: int) -> float:
    source = write_store(stores.folder / "whole.zarr", data.images(CHUNK_ROWS), chunks)
    trial = Trial(stores.job("mean", "cpu"), client, source)
    return race({"mean": trial}, stores.out, ROUNDS)["mean"].seconds


def _from_cold(stores: Stores, chunks: int) -> Line:
    shutil.rmtree(stores.out)
    options = "--method", "mean", "--workers", 2
    run, seconds = timed(filler, "impute", stores.source(chunks), stores.out, *options)
    summary_of(run)  # which raises if it failed
    what = f"`filler impute --method mean`, {_size(chunks)}, 2 workers"
    return Line(what, f"{seconds:.1f} s", "with the start and end of Python and of the cluster")


def _impute(client: Client, source: Path, out: Path, **options: object) -> None:
    impute(source, out, client=client, progress=False, **options)


def _title(name: str) -> str:
    return TITLES.get(name, f"saved `{name}`")


def _size(chunks: int) -> str:
    return f"{chunks * CHUNK_BYTES / 1e9:.2g} GB"
