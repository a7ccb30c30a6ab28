"""`mean` on a store of very many small chunks, beside Zarr's own reading and writing of it."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import zarr

from benchmarks.speed import rivals
from benchmarks.speed.bench import filler_job, pinned_cluster, seconds_of, write_copies
from benchmarks.speed.rounds import in_turns
from benchmarks.speed.table import Line

CHUNKS, CHUNK = 100_000, (25, 16)
TASK_CHUNKS = 1000  # of the floor
WARMING_CHUNKS, CHECKED_CHUNKS = 2 * TASK_CHUNKS, 50
OVER_FLOOR = 1.5


def lines(folder: Path, size: float, rounds: int) -> Iterator[Line]:
    count, out = max(1, round(CHUNKS * size)), folder / "out.zarr"
    for name, chunks in (("warming", min(count, WARMING_CHUNKS)), ("timed", count)):
        gappy = write_copies(folder / name, (chunks * CHUNK[0], CHUNK[1]), CHUNK)
    jobs = {
        "floor": partial(rivals.floor, task_chunks=TASK_CHUNKS),
        "mean": partial(filler_job, method="mean"),
    }
    filled = np.where(np.isnan(gappy), np.nanmean(gappy, axis=0), gappy)
    outputs = {"floor": {"": gappy}, "mean": {"data": filled, "data_imputed": np.isnan(gappy)}}

    def trial(name: str, source: str) -> float:
        seconds = seconds_of(jobs[name], client, folder / source, out)
        for array, chunk in outputs[name].items():
            _check(zarr.open_array(out / array, mode="r"), chunk)
        return seconds

    with pinned_cluster(2) as client:
        in_turns({name: partial(trial, name, "warming") for name in jobs}, 1)
        times = in_turns({name: partial(trial, name, "timed") for name in jobs}, rounds)
    where, cost = f"{count:,} chunks, 2 workers", times["mean"] / times["floor"]
    yield Line(f"Plain Zarr: two reads and a write, {where}", f"{times['floor']:.1f} s")
    verdict = f"at most {OVER_FLOOR}", cost.median <= OVER_FLOOR
    yield Line(
        f"`mean`, {where}", f"{times['mean']:.1f} s", f"{cost:.2f} times that floor", *verdict
    )


def _check(array: zarr.Array, chunk: np.ndarray) -> None:
    for number in np.linspace(0, array.cdata_shape[0] - 1, CHECKED_CHUNKS, dtype=int).tolist():
        np.testing.assert_allclose(array.blocks[number], chunk, rtol=1e-6)
