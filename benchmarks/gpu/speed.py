"""Default fits, fills from host array to host array, and jobs from store to store."""

import statistics
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import datasets
from benchmarks.common import timed
from benchmarks.gpu import cases
from benchmarks.speed import data
from benchmarks.speed.bench import CHUNK_BYTES
from benchmarks.speed.stores import Stores
from benchmarks.speed.table import Line
from filler_dist import Imputer
from filler_dist.cluster.clients import Cluster
from filler_dist.evaluation.patterns import hide
from filler_dist.methods.nn.devices import resolve_device

FIT_ROWS, TEST_ROWS, FILL_ROWS = 60_000, 10_000, 1_000_000
FIT_SECONDS, ROWS_PER_SECOND = 30, {"filler": 3_000_000, "guided": 1_500_000}  # on an H100
CHUNKS, REPEATS = 128, 5


def lines(folder: Path, local: Path | None, device: str = "cuda") -> Iterator[Line]:
    """With a `local` copy of MNIST, the fits and the fills in memory are of that."""
    if local:
        name, (train, test) = "MNIST", (x.astype("f4") / 255 for x in datasets.mnist(local))
    else:
        name, train, test = "curves", data.images(FIT_ROWS), data.images(TEST_ROWS, seed=1)
    train, gappy = hide(train, "random", data.GAP_RATE, 1), hide(test, "random", data.GAP_RATE, 2)
    resolve_device(device)
    models = {method: Imputer(method, device=device, progress=False) for method in ROWS_PER_SECOND}
    for method, imputer in models.items():
        _, seconds = timed(imputer.fit, train)
        error = np.sqrt(np.mean((imputer.transform(gappy) - test)[np.isnan(gappy)] ** 2))
        what, target = f"`{method}`, fit on {len(train):,} of {name}", f"{FIT_SECONDS} s"
        yield Line(what, f"{seconds:.1f} s", f"RMSE {error:.4f}", target, seconds <= FIT_SECONDS)

    rows = np.resize(gappy, (FILL_ROWS, *gappy.shape[1:]))
    for method, wanted in ROWS_PER_SECOND.items():
        what = f"`{method}`, fill of {len(rows):,} of {name}"
        yield _rate(what, partial(models[method].transform, rows), len(rows), wanted)
    del rows
    yield from _table(device)
    yield from _jobs(Stores.write(folder, models), device)


def _table(device: str) -> Iterator[Line]:
    gappy = hide(cases.rows(FILL_ROWS, 16, np.float64), "random", cases.GAPS)
    # Draws are learned on the CPU, whatever the device.
    imputer, seconds = timed(Imputer(device=device, draws=False, progress=False).fit, gappy)
    yield Line(f"`guided`, fit on {FILL_ROWS:,} x 16 without draws", f"{seconds:.1f} s")
    yield _rate("`guided`, fill of the same", partial(imputer.transform, gappy), FILL_ROWS)


def _rate(what: str, fill: Callable[[], object], count: int, wanted: int = 0) -> Line:
    fill()
    rates = sorted(count / timed(fill)[1] for _ in range(REPEATS))
    rate, spread = statistics.median(rates), f"{rates[0]:,.0f} to {rates[-1]:,.0f}"
    target = (f"{wanted:,}", rate >= wanted) if wanted else ()
    return Line(what, f"{rate:,.0f} rows/s", spread, *target)


def _jobs(stores: Stores, device: str) -> Iterator[Line]:
    """Each on the cluster that it would start, once that has done such a job."""
    with Cluster().connect() as plain, Cluster().connect(device=device) as with_gpu:
        clients = {"mean": plain} | dict.fromkeys(stores.models, with_gpu)
        times = stores.times(clients, CHUNKS, device, REPEATS)
        workers = {name: len(client.nthreads()) for name, client in clients.items()}
    mean = statistics.median(times["mean"])
    for name, seconds in times.items():
        what = f"`{name}`, {CHUNKS * CHUNK_BYTES / 1e9:.1f} GB of curves, store to store"
        median, is_saved = statistics.median(seconds), name in stores.models
        beside = f"{min(seconds):.2f} to {max(seconds):.2f}; workers: {workers[name]}"
        target = ("`mean`'s time", median <= mean) if is_saved else ()
        yield Line(f"saved {what}" if is_saved else what, f"{median:.2f} s", beside, *target)
