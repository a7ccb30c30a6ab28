"""Jobs from store to store. A time is that of one call, on a cluster that has done such a job."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import zarr
from distributed import Client

from benchmarks.speed import data, rivals
from benchmarks.speed.bench import (
    CHUNK_BYTES,
    CHUNK_ROWS,
    Job,
    filler_job,
    pinned_cluster,
    seconds_of,
    write_store,
)
from benchmarks.speed.in_memory import fit_models
from benchmarks.speed.rounds import Spread, in_turns
from benchmarks.speed.table import Line
from filler_dist import Imputer

CHUNKS, DISTINCT = 64, 4  # of the store, and of the small one that it repeats
CHECKED_ROWS = 500
FLOOR, PEER = "the floor", "dask-ml"
OVER_FLOOR, OVER_PEER = 1.1, 1.3  # `mean`'s time at most, and its speed at least


@dataclass(frozen=True)
class Stores:
    folder: Path
    images: np.ndarray
    models: dict[str, Imputer]

    @classmethod
    def write(cls, folder: Path, models: dict[str, Imputer]) -> Self:
        for method, imputer in models.items():
            imputer.save(folder / f"{method}.safetensors")
        return cls(folder, data.gappy_images(DISTINCT * CHUNK_ROWS, seed=3), models)

    def times(
        self, clients: dict[str, Client], chunks: int, device: str, rounds: int
    ) -> dict[str, list[float]]:
        """Every run's seconds, for jobs that take turns, each on a cluster of its own."""
        trials = {name: self.trial(name, x, chunks, device) for name, x in clients.items()}
        return {name: [*spread.figures] for name, spread in in_turns(trials, rounds).items()}

    def trial(
        self, name: str, client: Client, chunks: int, device: str = "cpu"
    ) -> Callable[[], float]:
        """What times a job, once each worker has done a chunk of one."""
        self._seconds(name, client, sum(client.nthreads().values()), device)
        return partial(self._seconds, name, client, chunks, device)

    def _seconds(self, name: str, client: Client, chunks: int, device: str) -> float:
        out = self.folder / "out.zarr"
        seconds = seconds_of(self._job(name, device), client, self._source(chunks), out)
        self._check(name, out if name in (FLOOR, PEER) else out / "data", chunks)
        return seconds

    def _source(self, chunks: int) -> Path:
        path = self.folder / f"{chunks}.zarr"
        return path if path.exists() else write_store(path, self.images, chunks)

    def _job(self, name: str, device: str) -> Job:
        if name in self.models:
            return partial(filler_job, model=self.folder / f"{name}.safetensors", device=device)
        floor = partial(rivals.floor, filled_from=self._source(1))
        return {FLOOR: floor, PEER: rivals.dask_ml, "mean": partial(filler_job, method="mean")}[
            name
        ]

    def _check(self, name: str, path: Path, chunks: int) -> None:
        """What is timed must have done the work, up to its last chunk."""
        array, stack = zarr.open_array(path, mode="r"), np.split(self.images, DISTINCT)
        stack = stack[: 1 if name == FLOOR else chunks]
        given = stack[(chunks - 1) % len(stack)][:CHECKED_ROWS]
        gaps, found = np.isnan(given), array.blocks[chunks - 1][:CHECKED_ROWS]
        if name in self.models:
            expected = self.models[name].transform(given)
        else:
            expected = np.where(gaps, np.nanmean(np.concatenate(stack), axis=0), given)
        np.testing.assert_array_equal(found[~gaps], given[~gaps], err_msg=name)
        if (share := np.isclose(found, expected, atol=0.02).mean()) < 0.995:
            raise RuntimeError(f"Only {share:.1%} of the cells that {name} wrote are right.")
        if array.nchunks_initialized != chunks:
            raise RuntimeError(f"{name} wrote {array.nchunks_initialized} of {chunks} chunks.")


def lines(folder: Path, size: float, rounds: int) -> Iterator[Line]:
    """`guided` takes too long for the large store, so it meets `mean` on the small one."""
    stores, large = Stores.write(folder, fit_models()), max(DISTINCT, round(CHUNKS * size))
    cases = [(name, large) for name in (FLOOR, "mean", PEER, "filler")]
    cases += [("mean", DISTINCT), ("guided", DISTINCT)]
    with pinned_cluster(2) as client:
        times = in_turns({(name, n): stores.trial(name, client, n) for name, n in cases}, rounds)

    def line(title: str, case: tuple[str, int], beside: str = "") -> Line:
        where = f"{case[1] * CHUNK_BYTES / 1e9:.2g} GB, 2 workers"
        return Line(f"{title}, {where}", f"{times[case]:.2f} s", beside)

    def ratio(name: str, other: str, chunks: int = large) -> Spread:
        return times[name, chunks] / times[other, chunks]

    cost, gain = ratio("mean", FLOOR), ratio(PEER, "mean")
    yield line("Plain Zarr: two reads, and a write of filled values", (FLOOR, large))
    yield line("`mean`", ("mean", large), f"{cost:.2f} times that floor")._replace(
        target=f"at most {OVER_FLOOR}", met=cost.median <= OVER_FLOOR
    )
    yield line("dask-ml", (PEER, large), f"`mean` is {gain:.2f} times as fast")._replace(
        target=f"{OVER_PEER}", met=gain.median >= OVER_PEER
    )
    yield line("`mean`", ("mean", DISTINCT))
    for name, chunks in (("filler", large), ("guided", DISTINCT)):
        beside = f"{ratio(name, 'mean', chunks):.2f} times `mean`'s time"
        yield line(f"saved `{name}`", (name, chunks), beside)
