"""The speed of `guided` on series, and its memory at ten times the rows, groups or stations."""

import argparse
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.signal import lfilter

from benchmarks.common import peak_megabytes, record, timed
from filler_dist import Imputer, fit, impute
from filler_dist.cluster.clients import Cluster

COLUMNS, FACTORS, GAPS = 12, 4, 0.3
FIT_ROWS, FILL_ROWS = 20_000, 1_000_000
STAY, NETWORK_STEPS = 100, 256
SHORT_FIT = 50  # steps: a longer one takes no more memory


def signals(steps: int, width: int) -> np.ndarray:
    """Slow shared factors, a daily cycle and noise, with scattered gaps."""
    rng = np.random.default_rng(0)
    factors = lfilter([0.2], [1, -0.98], rng.normal(size=(steps, FACTORS)), axis=0)
    factors[:, 0] += np.sin(np.arange(steps) * np.pi / 12)
    values = factors.astype("f4") @ rng.standard_normal((FACTORS, width), "f4")
    values += 0.2 * rng.standard_normal(values.shape, "f4")
    values[rng.random(values.shape, "f4") < GAPS] = np.nan
    return values


def hours(count: int) -> np.ndarray:
    return (np.datetime64("1700-01-01T00") + np.arange(count)).astype("M8[s]")


def write_array(folder: Path, steps: int, width: int, chunks: tuple[int, int]) -> Path:
    array = xr.DataArray(signals(steps, width), {"time": hours(steps)}, ("time", "station"))
    array.to_dataset(name="x").to_zarr(
        path := folder / "in.zarr", encoding={"x": {"chunks": chunks}}
    )
    return path


def write_panel(folder: Path, groups: int) -> Path:
    """Short stays, with their rows shuffled."""
    stay, hour = np.divmod(np.arange(groups * STAY), STAY)
    frame = (
        pd.DataFrame(signals(len(stay), COLUMNS)).add_prefix("x").assign(stay_id=stay, hour=hour)
    )
    frame.sample(frac=1, random_state=0).to_parquet(path := folder / "in.parquet")
    return path


CASES = {
    "rows": (400_000, lambda folder, n: write_array(folder, n, COLUMNS, (2**15, COLUMNS))),
    "groups": (4_000, write_panel),
    "stations": (10_000, lambda folder, n: write_array(folder, NETWORK_STEPS, n, (256, 1024))),
}


def speed() -> dict[str, float]:
    """In memory, with all the defaults."""
    small, large = (pd.DataFrame(signals(n, COLUMNS), hours(n)) for n in (FIT_ROWS, FILL_ROWS))
    imputer, seconds = timed(Imputer(progress=False).fit, small)
    return {"fit_seconds": seconds, "rows_per_s": FILL_ROWS / timed(imputer.transform, large)[1]}


def job(function: Any, *paths: Path, **options: Any) -> dict[str, float]:
    with Cluster(workers=2).connect() as client:
        seconds = function(*paths, client=client, progress=False, **options).seconds
        worker = max(client.run(peak_megabytes).values())
    return {"seconds": seconds, "client_peak_mb": peak_megabytes(), "worker_peak_mb": worker}


def apart(work: Any, *args: Any, **options: Any) -> Any:
    """In a process of its own, so that its peak is this job's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(work, *args, **options).result()


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--only", nargs="+", choices=["speed", *CASES], default=["speed", *CASES])
    for name in options.parse_args().only:
        if name == "speed":
            record("series_scale", case=name, **apart(speed))
            continue
        smaller, write = CASES[name]
        for size in (smaller, 10 * smaller):
            with tempfile.TemporaryDirectory() as folder:
                source, model = write(Path(folder), size), Path(folder, "model.safetensors")
                figures = apart(job, fit, source, model, steps=SHORT_FIT)
                record("series_scale", case=name, size=size, job="fit", **figures)
                figures = apart(job, impute, source, Path(folder, "out.zarr"), model=model)
                record("series_scale", case=name, size=size, job="fill", **figures)


if __name__ == "__main__":
    main()
