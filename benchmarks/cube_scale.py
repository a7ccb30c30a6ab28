"""A cube of 24 x 4,000 x 4,000 cells, and one a tenth its size, through two workers."""

import argparse
import multiprocessing
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from scipy.ndimage import gaussian_filter, zoom

from benchmarks.common import peak_megabytes, record
from filler_dist import impute, inspect
from filler_dist.cluster.clients import Cluster

STEPS, SIDES = 24, (1265, 4000)
WORKERS = 2
CLOUDS, CLOUD_SIGMA, LAND = 0.3, 4, 0.1
BORDER = 2  # cells on each side of a block's edge


def scenes(side: int) -> Iterator[np.ndarray]:
    """Eddies of three sizes that drift apart, over a fixed relief and a seasonal cycle."""
    rng = np.random.default_rng(0)

    def field(size: int) -> np.ndarray:
        coarse = gaussian_filter(rng.normal(size=(side // size + 1,) * 2), 2, mode="wrap")
        return zoom((coarse / coarse.std()).astype("f4"), size, order=1)[:side, :side]

    base = 285 + 4 * field(100) + 0.5 * field(1)
    coast = field(60)
    base[coast < np.quantile(coast[::8, ::8], LAND)] = np.nan
    eddies = [(field(2), 0.3, (2, 5)), (field(6), 0.8, (-7, 3)), (field(30), 1.5, (20, -30))]
    for step in range(STEPS):
        moved = (size * np.roll(x, np.multiply(speed, step), (0, 1)) for x, size, speed in eddies)
        yield base + sum(moved) + np.float32(3 * np.sin(step / 2))


def write(path: Path, side: int, chunks: list[int]) -> None:
    rng, shape = np.random.default_rng(1), (STEPS, side, side)
    values = np.empty(shape, "f4")
    for step, scene in enumerate(scenes(side)):
        noise = gaussian_filter(rng.standard_normal(scene.shape, "f4"), CLOUD_SIGMA)
        values[step] = np.where(noise < np.quantile(noise[::4, ::4], CLOUDS), np.nan, scene)
    unit = tuple(map(min, chunks, shape))
    zarr.create_array(path, data=values, chunks=unit, dimension_names=("time", "y", "x"))


def errors(path: Path, side: int, block: list[int]) -> dict[str, float]:
    """The RMSE of the fills along the borders between blocks, and elsewhere."""
    output, places = zarr.open_group(path, mode="r"), np.arange(side)
    # The grid's own edge is no seam, though less is known there.
    inland = np.minimum(places, places[::-1]) >= BORDER
    border = np.logical_or.outer(
        *(inland & ((places + BORDER) % n < 2 * BORDER) for n in block[1:])
    )
    sums, counts = np.zeros((2, 2))
    for step, truth in enumerate(scenes(side)):
        filled = output["data_imputed"][step]
        sums += np.bincount(border[filled], (output["data"][step] - truth)[filled] ** 2, 2)
        counts += np.bincount(border[filled], minlength=2)
    return dict(zip(("rmse", "rmse_at_borders"), np.sqrt(sums / counts).tolist(), strict=True))


def run(source: Path, target: Path, method: str, limit: str) -> dict[str, Any]:
    with Cluster(workers=WORKERS, memory_limit=limit).connect() as client:
        before = client.nthreads().keys()
        summary = impute(source, target, method=method, client=client, overwrite=True)
        peaks = client.run(peak_megabytes)
        (plan,) = inspect(source, method=method, client=client).plans
    if peaks.keys() != before:
        raise RuntimeError("A worker was restarted, so its peak is unknown.")
    return {
        "block": plan["block_shape"],
        "seconds": summary.seconds,
        "cells_per_second": round(summary.cells / summary.seconds),
        "worker_peaks_mb": sorted(map(round, peaks.values())),
        "client_peak_mb": round(peak_megabytes()),
        "model_kb": (target / ".filler/model.safetensors").stat().st_size // 1000,
    }


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--methods", nargs="+", default=["mean", "guided"])
    options.add_argument("--sides", nargs="+", type=int, default=SIDES)
    options.add_argument("--chunks", nargs=3, type=int, default=[1, 1000, 1000])
    options.add_argument("--memory-limit", default="3GB", help="of each worker")
    given = options.parse_args()
    for side in given.sides:
        with tempfile.TemporaryDirectory() as folder:
            source, target = Path(folder, "in.zarr"), Path(folder, "out.zarr")
            write(source, side, given.chunks)
            for method in given.methods:
                # A process of its own, so that the client's peak is the job's.
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    job = process.submit(run, source, target, method, given.memory_limit)
                    figures = job.result() | {"memory_limit": given.memory_limit}
                figures |= errors(target, side, figures["block"])
                record("cube_scale", method=method, side=side, chunks=given.chunks, **figures)


if __name__ == "__main__":
    main()
