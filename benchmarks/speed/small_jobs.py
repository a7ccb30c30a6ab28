"""The whole command on a small file, and fits that share the machine with a busy program."""

import multiprocessing
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import zarr

from benchmarks.common import timed
from benchmarks.speed import data
from benchmarks.speed.rounds import in_turns
from benchmarks.speed.table import Line

CSV_ROWS, CSV_SECONDS = 200, {"mean": 1.5, "guided": 6.0}
TABLE_ROWS, IMAGES = 1000, 200
STEPS = {"a table": 60, "images": 16}
MOST_SLOWDOWN = 2.2
# The defaults are what is measured, and an installed package has its bytecode.
UNSET = re.compile(r"G?OMP_|MKL_|PYTHONDONTWRITEBYTECODE")


def lines(folder: Path, size: float, rounds: int) -> Iterator[Line]:
    yield from whole_command(folder, rounds)
    yield from beside_a_busy_program(folder, size, rounds)


def people(count: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Numbers and a category that tell of each other: whole, and with a tenth missing."""
    rng = np.random.default_rng(0)
    age, is_man = rng.integers(18, 80, count), rng.random(count) < 0.5
    height = rng.normal(164 + 13 * is_man, 6)
    columns = {
        "age": pd.array(age),
        "sex": np.where(is_man, "male", "female"),
        "height": height.round(1),
        "weight": rng.normal(height - 105 + age / 5, 5).round(1),
        "pressure": rng.normal(100 + age / 2, 6).round(1),
        "income": rng.lognormal(10 + age / 60, 0.25).round(2),
    }
    whole = pd.DataFrame(columns)
    return whole, whole.mask(rng.random(whole.shape) < 0.1)


def whole_command(folder: Path, rounds: int) -> Iterator[Line]:
    (whole, gappy), errors = people(CSV_ROWS), {}
    gappy.to_csv(source := folder / "people.csv", index=False)

    def fill(method: str) -> float:
        out = folder / f"{method}-{os.urandom(4).hex()}.csv"
        seconds = timed(_command, "impute", source, out, "--method", method)[1]
        errors[method] = _error(pd.read_csv(out), pd.read_csv(source), whole)
        return seconds

    trials = {method: partial(fill, method) for method in CSV_SECONDS}
    in_turns(trials, 1)  # so that the libraries are compiled, and in the disk's cache
    if errors["guided"] >= errors["mean"]:
        raise RuntimeError(f"guided did no better than the mean: {errors}")
    for method, seconds in in_turns(trials, rounds).items():
        what, most = f"`{method}`, a CSV of {CSV_ROWS} rows, whole command", CSV_SECONDS[method]
        error = f"RMSE {errors[method]:.2f} standard deviations"
        yield Line(what, f"{seconds:.2f} s", error, f"{most:g} s", seconds.median <= most)


def beside_a_busy_program(folder: Path, size: float, rounds: int) -> Iterator[Line]:
    table, images = people(TABLE_ROWS)[1], data.gappy_images(IMAGES)
    table.to_parquet(table_file := folder / "table.parquet")
    zarr.create_array(image_store := folder / "images.zarr", data=images)
    cases = {"a table": (table, table_file), "images": (images, image_store)}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _import_torch) as user:

        def in_python(given: object, steps: int) -> float:
            return user.submit(_fit_in_python, given, steps).result()

        for name, (given, path) in cases.items():
            steps = max(2, round(STEPS[name] * size))
            in_python(given, 2)
            fits = {
                "`filler fit`": partial(_fit_by_command, path, steps),
                "`Imputer.fit`": partial(in_python, given, steps),
            }
            for way, fit in fits.items():
                found = in_turns({"alone": fit, "beside": partial(_beside_busy, fit)}, rounds)
                ratio = found["beside"] / found["alone"]
                yield Line(
                    f"{way} of {name} beside a busy program",
                    f"{ratio:.2f} times its time alone",
                    f"{found['alone']:.1f} s alone, for {steps} steps",
                    f"{MOST_SLOWDOWN} times",
                    ratio.median <= MOST_SLOWDOWN,
                )


def _command(*words: object) -> str:
    """Returns its log."""
    environment = {name: value for name, value in os.environ.items() if not UNSET.match(name)}
    command = [sys.executable, "-m", "filler_dist", *map(str, words)]
    run = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if run.returncode:
        raise RuntimeError(run.stderr)
    return run.stderr


def _error(filled: pd.DataFrame, gappy: pd.DataFrame, whole: pd.DataFrame) -> float:
    if filled.isna().any(axis=None):
        raise RuntimeError("Gaps are left.")
    pd.testing.assert_frame_equal(filled.mask(gappy.isna()), gappy, check_dtype=False)
    truth = whole.select_dtypes("number").astype(float)
    misses = ((filled[truth.columns] - truth) / truth.std()).to_numpy()
    return float(np.sqrt(np.mean(misses[gappy[truth.columns].isna()] ** 2)))


def _fit_by_command(source: Path, steps: int) -> float:
    """The fit alone: starting Python takes one core, and would flatter the ratio."""
    model = source.with_name(f"{os.urandom(4).hex()}.safetensors")
    log = _command("fit", source, model, "--steps", steps, "--no-draws", "--verbose")
    (seconds,) = re.findall(r"Fit: took ([\d.]+) s", log)
    return float(seconds)


def _import_torch() -> None:
    """As a user's program does, before the package can set anything."""
    for name in filter(UNSET.match, list(os.environ)):
        del os.environ[name]
    import torch  # noqa: F401


def _fit_in_python(given: object, steps: int) -> float:
    from filler_dist import Imputer

    return timed(Imputer(steps=steps, draws=False, progress=False).fit, given)[1]


def _beside_busy(fit: Callable[[], float]) -> float:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            return fit()
        finally:
            busy.kill()
