"""Records that grow, as xarray's `append_dim` lengthens them."""

import warnings

import numpy as np
import pandas as pd
import xarray as xr

from tests.support import cubes


def days(count):
    return pd.date_range("2020-01-01", periods=count)


def daily_cube(steps=14, shape=(32, 40)):
    values = cubes.clouded(cubes.waves((steps, *shape)))
    data = cubes.labelled(values).assign_coords(time=days(steps))
    data.sst.attrs["units"] = "K"
    return data


def hourly_series(steps=600, stations=3, rate=0.3, seed=0):
    rng = np.random.default_rng(seed)
    values = np.sin(np.arange(steps)[:, None] / 9 + np.arange(stations))
    values = values + rng.normal(0, 0.02, values.shape)
    values[rng.random(values.shape) < rate] = np.nan
    time = pd.date_range("2020-01-01", periods=steps, freq="h")
    return xr.Dataset({"level": (("time", "station"), values)}, {"time": time})


class Record:
    """A store with the start of some data, to which `grow` adds more."""

    def __init__(self, path, data, length, dim="time", chunks=None, shards=None, **options):
        self.path, self.data, self.length, self.dim = path, data, length, dim
        self.reach = {x: options[x] for x in options.keys() & {"storage_options"}}
        first, encoding = data.isel({dim: slice(length)}), {}
        for name, variable in first.data_vars.items():
            units = {"chunks": chunks or {}} | ({"shards": shards} if shards else {})
            encoding[name] = variable.encoding | {
                kind: tuple(sizes.get(x, n) for x, n in variable.sizes.items())
                for kind, sizes in units.items()
            }
        with warnings.catch_warnings(action="ignore"):
            first.to_zarr(path, encoding=encoding, **options)

    def grow(self, count=1, change=lambda part: part):
        part = self.data.isel({self.dim: slice(self.length, self.length + count)})
        with warnings.catch_warnings(action="ignore"):
            change(part.copy(deep=True)).to_zarr(self.path, append_dim=self.dim, **self.reach)
        self.length += count
        return self.path
