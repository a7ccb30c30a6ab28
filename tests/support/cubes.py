"""Made-up cubes: drifting waves over fixed relief, with land and clouds."""

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter


def waves(shape=(8, 40, 48), seed=0):
    """(steps, y, x), and periodic in x."""
    t, y, x = np.ogrid[: shape[0], : shape[1], : shape[2]]
    relief = gaussian_filter(np.random.default_rng(seed).normal(size=shape[1:]), 2, mode="wrap")
    drift = np.sin(2 * np.pi * x / shape[2] + y / 9 + t / 2)
    return (285 + 10 * relief + 3 * drift + np.cos(t)).astype("f4")


def clouds(shape, rate=0.3, seed=1):
    noise = gaussian_filter(np.random.default_rng(seed).normal(size=shape), 3, axes=(-2, -1))
    return noise < np.quantile(noise, rate)


def land(shape):
    y, x = np.ogrid[: shape[-2], : shape[-1]]
    return np.hypot(y - shape[-2] / 2, x - shape[-1] / 3) < 5


def clouded(truth):
    return np.where(clouds(truth.shape) | land(truth.shape), np.nan, truth)


def labelled(values, dims=("time", "lat", "lon"), name="sst", is_global=False):
    width = values.shape[dims.index("lon")]
    coordinates = {"lon": np.arange(width) * (360 / width if is_global else 0.25)}
    return xr.Dataset({name: (dims, values)}, coordinates)


def write(path, data, chunks=None, **options):
    """`chunks` is by dimension."""
    encoding = {
        name: {"chunks": [(chunks or {}).get(dim, n) for dim, n in variable.sizes.items()]}
        for name, variable in data.data_vars.items()
    }
    data.to_zarr(path, encoding=encoding, consolidated=False, **options)
    return path


def rmse(filled, truth, cells):
    return float(np.sqrt(np.mean((np.asarray(filled)[cells] - truth[cells]) ** 2)))
