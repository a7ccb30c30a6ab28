"""Small data sets, and ways to store and compare them."""

import warnings

import dask
import numpy as np
import xarray as xr
import zarr


def tuned(**values):
    return dask.config.set({f"filler.{name}": value for name, value in values.items()})


def curve(rows=400, columns=8, seed=0):
    """Rows on a smooth curve, so that any column tells the others."""
    t = np.random.default_rng(seed).random((rows, 1))
    return np.sin(3 * t + np.arange(columns)).astype(np.float32)


def rough_curve(rows=400, columns=8):
    """With a little noise, so that no equation holds between the columns."""
    noise = np.random.default_rng(5).normal(0, 0.05, (rows, columns))
    return curve(rows, columns) + noise.astype(np.float32)


def hide(values, rate=0.3, seed=1):
    return np.where(np.random.default_rng(seed).random(values.shape) < rate, np.nan, values)


def mean_filled(values):
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        means = np.nanmean(values.astype(np.float64), axis=0)
    return np.where(np.isnan(values), means, values).astype(values.dtype)


def rmse(filled, truth, gappy):
    return np.sqrt(np.mean((np.asarray(filled) - truth)[np.isnan(gappy)] ** 2))


def write_array(path, values, **options):
    zarr.create_array(path, shape=values.shape, dtype=values.dtype, **options)[...] = values
    return path


def write_dataset(path, variables, coords=None, attrs=None, **options):
    with warnings.catch_warnings(action="ignore"):
        xr.Dataset(variables, coords, attrs).to_zarr(path, **options)
    return path


def stored(path, name="data"):
    return zarr.open_array(path / name, mode="r")[...]


def decoded(path, **options):
    return xr.open_zarr(path, chunks=None, **options).load()


def snapshot(folder):
    """Every file and folder below, to show that nothing was written or removed."""
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
