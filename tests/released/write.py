"""Freeze what a release stores: `python -m tests.released.write`, in that release's checkout."""

import os
import shutil
import tarfile
from dataclasses import replace
from functools import partial
from unittest import mock

import netCDF4
import numpy as np
import pandas as pd
from distributed import Client

import filler_dist
from tests.released import ARCHIVES, HOMES, INPUT_TIME, INPUTS, MODELS, OUTPUTS, UNFINISHED
from tests.support.helpers import curve, hide, tuned, write_dataset
from tests.support.interrupts import interrupted
from tests.support.series import panel, punched


def write_inputs():
    rng, rows = np.random.default_rng(0), hide(curve(60, 4))
    table = pd.DataFrame(rows[:, :2].astype(float).round(2), columns=["a", "b"])
    table["visits"] = hide(rng.choice([1, 2, 7, 9], 60), 0.2)
    table["wind_dir"] = hide(rng.normal(0, 20, 60).round() % 360, 0.2, seed=2)
    table["kind"] = rng.choice(["red", "blue", "red", "blue", None], 60)
    table.to_csv("table.csv", index=False, float_format="%g")
    ticks = table[["a", "b"]].assign(ticked=np.where(rng.random(60) < 0.2, 1, np.nan))
    ticks.to_csv("ticks.csv", index=False, float_format="%g")
    punched(panel(2, 130)).to_csv("panel.csv", index=False)

    marked = {"x": (("row", "column"), np.where(rng.random(rows.shape) < 0.05, -999, rows))}
    for name, zarr_format in (("rows.zarr", 3), ("rows2.zarr", 2)):
        write_dataset(name, marked, zarr_format=zarr_format, encoding={"x": {"chunks": (20, 4)}})
    images = hide(curve(24, 16)).reshape(24, 4, 4)
    write_dataset("images.zarr", {"x": (("image", "y", "x_"), images)})
    t, y, x = np.mgrid[:4, :32, :32]
    cube = hide((np.sin(x / 5 + t) + np.cos(y / 7)).round(1).astype("f4"), 0.1)
    write_dataset("cube.zarr", {"sst": (("time", "lat", "lon"), cube)})
    with netCDF4.Dataset("unset.nc", "w") as file:  # its last rows hold NetCDF's default fill
        file.createDimension("row", 60)
        file.createDimension("column", 4)
        counts = file.createVariable("x", "i2", ("row", "column"))
        counts.missing_value = np.int16(-1)
        counts[:50] = np.nan_to_num(100 + 50 * rows[:50], nan=-1).astype("i2")


def small_networks():
    """A model file holds its network's sizes, so small ones test as much."""
    from filler_dist.methods.guided import model as guided
    from filler_dist.methods.guided.grid import model as tiled

    def choose(*args, usual=guided.choose):
        shape, recipe = usual(*args)
        return replace(shape, latent=8, hidden=16, features=min(shape.features, 4)), recipe

    mock.patch.object(guided, "choose", choose).start()
    mock.patch.object(tiled, "CHANNELS", (4, 4, 4)).start()


def write_all(home, client):
    run = {"client": client, "progress": False}
    impute = partial(filler_dist.impute, **run)
    for name, (kind, options) in MODELS.items():
        filler_dist.fit(INPUTS[kind], name, **options, **run)
        impute(INPUTS[kind], f"by-{name.partition('.')[0]}.zarr", model=name)
        shutil.rmtree(home / f"by-{name.partition('.')[0]}.zarr/.filler")
    for name, (kind, options) in OUTPUTS.items():
        impute(INPUTS[kind], name, **options)
    with tuned(block_rows=20):
        for name, (kind, options, stage) in UNFINISHED.items():
            impute(INPUTS[kind], f"whole-{name}", **options)
            shutil.rmtree(home / f"whole-{name}/.filler", ignore_errors=True)
            with interrupted(stage):
                impute(INPUTS[kind], name, **options)


def main():
    home = HOMES / filler_dist.__version__
    shutil.rmtree(home, ignore_errors=True)
    home.mkdir(parents=True)
    os.chdir(home)
    write_inputs()
    for path in home.rglob("*"):
        os.utime(path, (INPUT_TIME, INPUT_TIME))
    small_networks()
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with Client(processes=False, n_workers=1, threads_per_worker=1, **local) as client:
        write_all(home, client)
    with tarfile.open(ARCHIVES / f"{home.name}.tar.xz", "w:xz") as archive:
        archive.add(home, home.name)
    shutil.rmtree(home)


if __name__ == "__main__":
    main()
