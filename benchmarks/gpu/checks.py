"""The checks, each in a process of its own: a GPU's error can outlast the call that caused it."""

import multiprocessing
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import zarr
from dask.system import CPU_COUNT

from benchmarks.common import peak_megabytes
from benchmarks.gpu import agreement
from benchmarks.gpu.cases import CASES
from benchmarks.speed import data
from benchmarks.speed.bench import CHUNK_ROWS, write_store
from benchmarks.speed.table import Line
from filler_dist import Imputer, impute, verify
from filler_dist.cluster import pool
from filler_dist.cluster.clients import Cluster
from filler_dist.methods.nn.devices import kind_of, torch_threads

PROCESS_BYTES = 4e9
WORKERS, CHUNKS, STEPS = 2, 8, 120


def lines(folder: Path, device: str = "cuda") -> Iterator[Line]:
    checks = {f"a job on {WORKERS} workers of 4 GB": partial(job, folder, device)}
    checks |= {name: partial(_agreement, name, device) for name in CASES}
    checks["host memory"] = partial(host_memory, device)
    count = max(1, min(CPU_COUNT, int(psutil.virtual_memory().available / PROCESS_BYTES)))
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(count, spawn, max_tasks_per_child=1) as processes:
        yield from processes.map(_line, checks, checks.values())


def job(folder: Path, device: str) -> Line:
    """Fit and fill from store to store, with the least memory that a GPU worker may have."""
    images = data.gappy_images(CHUNK_ROWS)
    source, out = write_store(folder / "job.zarr", images, CHUNKS), folder / "filled.zarr"
    cluster = Cluster(workers=WORKERS, memory_limit=pool.LEAST_GPU_WORKER_BYTES)
    with cluster.connect(device=device) as client:
        shared, started = {"client": client, "progress": False}, client.nthreads().keys()
        summary = impute(source, out, steps=STEPS, device=device, **shared)
        peaks, is_sound = client.run(peak_megabytes), verify(source, out, **shared).ok
    found = zarr.open_array(out / "data", mode="r")[-CHUNK_ROWS:]
    expected = Imputer.load(out).set_params(device="cpu").transform(images)
    error = np.abs(expected - data.images(CHUNK_ROWS)).mean()
    difference = np.abs(found - expected).mean() / error
    kinds = sorted(set(map(kind_of, summary.devices)))
    passed = {
        "verify fails": is_sound,
        "a worker was lost": peaks.keys() == started,
        f"it ran on {', '.join(summary.devices)}": ("cpu" in kinds) == (device == "cpu"),
        "fills differ": difference <= agreement.MOST_DIFFERENCE,
    }
    beside = f"peaks of {' and '.join(f'{x:,.0f}' for x in sorted(peaks.values()))} MB"
    return _verdict(difference, beside, [fault for fault, is_fine in passed.items() if not is_fine])


def host_memory(device: str) -> Line:
    """What a process holds after fits and fills, beyond what a worker without a GPU may."""
    images = data.gappy_images(2000)
    for method in ("filler", "guided"):
        imputer = Imputer(method, steps=10, device=device, progress=False).fit(images)
        for _ in range(agreement.CALLS):
            imputer.transform(images)
    held = psutil.Process().memory_info()
    added = held.rss - pool.TORCH_BASE_BYTES
    measured, allowed = f"CUDA takes {added / 1e6:,.0f} MB", f"{pool.CUDA_BYTES / 1e6:,.0f} MB"
    return Line("", measured, f"{held.rss / 1e6:,.0f} MB in all", allowed, added <= pool.CUDA_BYTES)


def _agreement(name: str, device: str) -> Line:
    found = agreement.compare(CASES[name], device)
    beside = (
        f"error {found.error:.4f}; the CPU's fit {found.cpu_error:.4f}; trial {found.trial:.1e}"
    )
    return _verdict(found.difference, beside, found.faults)


def _verdict(difference: float, beside: str, faults: list[str]) -> Line:
    measured = f"fills differ by {difference:.2%} of the error"
    target = f"{agreement.MOST_DIFFERENCE:.0%}"
    return Line("", measured, "; ".join([beside, *faults]), target, not faults)


def _line(name: str, check: Callable[[], Line]) -> Line:
    try:
        with torch_threads(1):
            return check()._replace(what=name)
    except Exception as error:
        traceback.print_exc()
        return Line(name, "failed", repr(error).partition("\n")[0], "no error", False)
