"""Files as their publishers left them, each through `filler impute` with its defaults.

Every result is checked by pandas or xarray, which read input and output in their own way.
"""

import argparse
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import pandas as pd
import xarray as xr
import zarr

from benchmarks.common import filler, record, summary_of

# How pandas must be told to read each table, and the columns whose gaps must stay.
TABLES: dict[str, tuple[dict[str, Any], list[str]]] = {
    "AirQualityUCI.csv": (
        {"sep": ";", "decimal": ",", "na_values": ["-200", "-200,0"]},
        ["Unnamed: 15", "Unnamed: 16"],
    ),
    "beijing_pm25.csv": ({}, []),
    "breast-cancer-wisconsin.data": ({"header": None, "na_values": "?"}, []),
    "penguins.csv": ({}, []),
    "titanic.csv": ({}, ["cabin"]),
}
BCSD = ("bcsd_obs_1999.nc", "bcsd_v2.zarr", "bcsd_v3.zarr")
GRID_STEPS = "--steps=100"  # what is checked on grids does not depend on the fit's length


def impute(source: Path, target: Path, *options: str) -> dict[str, Any]:
    """If the command stops, take the first option that its message names, once."""
    run, named = filler("impute", source, target, *options), []
    if run.returncode == 2:
        named = re.findall(r"--missing=\S+", run.stderr)[:1]
        run = filler("impute", source, target, *options, *named)
    summary = summary_of(run)
    figures = {name: summary[name] for name in ("gaps", "filled", "seconds")}
    record("wild", file=source.name, options=[*options, *named], **figures)
    return summary


def table(source: Path, folder: Path) -> None:
    reading, staying = TABLES[source.name]
    summary = impute(source, folder / "out.csv")
    before, after = (pd.read_csv(path, **reading) for path in (source, folder / "out.csv"))
    pd.testing.assert_frame_equal(after.mask(before.isna()), before, check_dtype=False)
    records = before.notna().any(axis=1)
    assert after[~records].isna().all().all()
    assert after[records].drop(columns=staying).notna().all().all()
    assert summary["filled"] == before.isna().sum().sum() - after.isna().sum().sum()


def penguins(source: Path, folder: Path) -> None:
    truth = pd.read_csv(source)
    for seed in range(3):
        draws = np.random.default_rng(seed).random((len(truth), 2))
        hidden = (
            pd.DataFrame(draws < 0.2, columns=["species", "sex"])
            & truth[["species", "sex"]].notna()
        )
        gappy = truth.assign(**{name: truth[name].mask(hidden[name]) for name in hidden})
        gappy.to_csv(folder / "in.csv", index=False)
        summary_of(filler("impute", folder / "in.csv", folder / "out.csv", "--overwrite"))
        filled = pd.read_csv(folder / "out.csv")
        right = {name: (filled[name] == truth[name])[hidden[name]].mean() for name in hidden}
        record("wild", file=source.name, hiding_seed=seed, **right)


def with_gaps(source: Path, folder: Path, names: list[str]) -> Path:
    """The grids miss only land or sea, so a copy loses some cells of every step but the first."""
    copy = folder / source.name
    if source.is_dir():
        shutil.copytree(source, copy, copy_function=shutil.copyfile)
        arrays = [zarr.open_array(copy / name, mode="r+") for name in names]
        for seed, array in enumerate(arrays):
            array[1:] = _punched(array[1:], seed)
        return copy
    with netCDF4.Dataset(shutil.copyfile(source, copy), "r+") as dataset:
        dataset.set_auto_mask(False)
        for seed, name in enumerate(names):
            dataset[name][1:] = _punched(dataset[name][1:], seed)
    return copy


def _punched(values: np.ndarray, seed: int) -> np.ndarray:
    return np.where(np.random.default_rng(seed).random(values.shape) < 0.2, 1e20, values)


def grid(source: Path, truth: xr.Dataset, target: Path, *options: str) -> xr.Dataset:
    """The output must be missing exactly where the published file is."""
    summary = impute(source, target, *options)
    result = xr.open_zarr(target, decode_times=False).load()
    for name in summary["gap_rules"]:
        kept = ~result[f"{name}_imputed"].to_numpy()
        np.testing.assert_array_equal(result[name].isnull(), truth[name].isnull())
        np.testing.assert_allclose(
            result[name].to_numpy()[kept], truth[name].to_numpy()[kept], 1e-6
        )
    shutil.rmtree(target)
    return result


def grids(wild: Path, folder: Path) -> None:
    def published(name: str) -> xr.Dataset:
        return xr.load_dataset(wild / name, decode_times=False)

    out, by_cell = folder / "out.zarr", "--sample-dims=lat,lon"
    # A single scene cannot tell its clouds from its land.
    assert "has a single step" in filler("impute", wild / "reduced.nc", out).stderr
    grid(wild / "reduced.nc", published("reduced.nc"), out, GRID_STEPS, by_cell)

    tos = "tos_O1_2001-2002.nc"
    grid(wild / tos, published(tos), out)
    for options in ([], [by_cell]):
        grid(with_gaps(wild / tos, folder, ["tos"]), published(tos), out, GRID_STEPS, *options)

    results = []
    for name in BCSD:
        grid(wild / name, published(BCSD[0]), out)
        gappy = with_gaps(wild / name, folder, ["pr", "tas"])
        results.append(grid(gappy, published(BCSD[0]), out, GRID_STEPS))
    for other in results[1:]:
        xr.testing.assert_equal(other, results[0])


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--data", type=Path, required=True, help="holds the files, in wild/")
    options.add_argument("--only", nargs="+", default=[*TABLES, "categories", "grids"])
    given = options.parse_args()
    wild = given.data / "wild"
    for case in given.only:
        with tempfile.TemporaryDirectory() as name:
            if case == "grids":
                grids(wild, Path(name))
            elif case == "categories":
                penguins(wild / "penguins.csv", Path(name))
            else:
                table(wild / case, Path(name))


if __name__ == "__main__":
    main()
