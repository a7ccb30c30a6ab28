"""What a job is timed against. None writes a mask or a journal, or waits for the disk."""

from functools import cache, partial
from pathlib import Path

import dask.array as da
import numpy as np
import zarr
from distributed import Client


def floor(
    client: Client, source: Path, out: Path, filled_from: Path | None = None, task_chunks: int = 1
) -> None:
    """Two reads and one write with plain Zarr, and no arithmetic.

    It writes what it read, or else the one chunk of `filled_from`, which a worker fills only once.
    """
    array = zarr.open_array(source, mode="r")
    step, target = task_chunks * array.chunks[0], _like(array, out)
    spans = [slice(start, start + step) for start in range(0, array.shape[0], step)]
    client.gather(client.map(partial(_read, array), spans, pure=False))
    client.gather(client.map(partial(_copy, array, target, filled_from), spans, pure=False))


def dask_ml(client: Client, source: Path, out: Path) -> None:
    """dask-ml's SimpleImputer, into the same chunks, dtype and codec."""
    from dask_ml.impute import SimpleImputer

    array = zarr.open_array(source, mode="r")
    with client.as_current():
        rows = da.from_zarr(array).reshape(array.shape[0], -1)
        filled = SimpleImputer().fit_transform(rows).reshape(array.shape)
        da.store(filled, _like(array, out), lock=False)


def _like(array: zarr.Array, path: Path) -> zarr.Array:
    return zarr.create_array(
        path,
        shape=array.shape,
        chunks=array.chunks,
        dtype=array.dtype,
        compressors=array.compressors,
        config={"write_empty_chunks": True},  # which spares a look at every cell
    )


def _read(array: zarr.Array, rows: slice) -> None:
    array[rows]


def _copy(array: zarr.Array, target: zarr.Array, filled_from: Path | None, rows: slice) -> None:
    values = array[rows]
    target[rows] = _filled(filled_from) if filled_from else values


@cache
def _filled(source: Path) -> np.ndarray:
    images = np.asarray(zarr.open_array(source, mode="r").blocks[0])
    return np.where(np.isnan(images), np.nanmean(images, axis=0), images)
