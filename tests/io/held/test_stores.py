"""Zarr's own objects as a job's input."""

import numpy as np
import pytest
import xarray as xr
import zarr
from zarr.storage import FsspecStore, LocalStore, MemoryStore, WrapperStore, ZipStore

from filler_dist import InputError
from tests.support.helpers import curve, hide, mean_filled, snapshot, stored, write_dataset
from tests.support.interrupts import interrupted

GAPPY = hide(curve())


def written(store, values=GAPPY, **options):
    encoding = {"v": {"chunks": (100, values.shape[1])}}
    write_dataset(store, {"v": (("row", "column"), values)}, encoding=encoding, **options)
    return store


STORES = {
    "local": lambda path: written(LocalStore(path)),
    "memory": lambda path: written(MemoryStore()),
    "wrapped": lambda path: WrapperStore(written(LocalStore(path))),
    "fsspec's memory": lambda path: written(FsspecStore.from_url(f"memory://{path}")),
    "group": lambda path: zarr.open_group(written(MemoryStore(), group="a/b"))["a/b"],
    "local group": lambda path: zarr.open_group(written(path, group="a"))["a"],
}


@pytest.mark.parametrize("kind", STORES)
def test_a_store_is_filled_verified_and_recognised(kind, impute, verify, source, out):
    store = STORES[kind](source)
    assert impute(store, out).filled == np.isnan(GAPPY).sum()
    np.testing.assert_allclose(stored(out, "v"), mean_filled(GAPPY), rtol=1e-6)
    assert (checked := verify(store, out)).ok
    assert not checked.unchecked
    assert impute(store, out).already_finished


def test_a_large_array_in_memory_is_staged(impute, out):
    values = hide(np.random.default_rng(0).random((20_000, 4)))
    impute(zarr.create_array(MemoryStore(), data=values, chunks=(5000, 4)), out)
    np.testing.assert_allclose(stored(out), mean_filled(values))


def test_an_archive_that_is_still_open_is_not_emptied(impute, tmp_path, out):
    with ZipStore(tmp_path / "in.zip", mode="w") as store:
        impute(zarr.create_array(store, data=GAPPY), out)
    np.testing.assert_allclose(stored(out), mean_filled(GAPPY), rtol=1e-6)
    np.testing.assert_array_equal(zarr.open_array(ZipStore(tmp_path / "in.zip"), mode="r"), GAPPY)


def test_a_job_resumes_from_the_same_values_only(impute, out, tune):
    tune(block_rows=100)
    store = written(MemoryStore())
    with interrupted("Fill"):
        impute(store, out)
    with pytest.raises(InputError, match=r"cannot go on: the input has changed \(changed: v\["):
        impute(written(MemoryStore(), GAPPY + 1), out)
    impute(written(MemoryStore()), out)
    np.testing.assert_allclose(stored(out, "v"), mean_filled(GAPPY), rtol=1e-6)
    zarr.open_array(store, path="v")[0, 0] = 7
    with pytest.raises(InputError, match="the input has changed"):
        impute(store, out)


@pytest.mark.parametrize("wrap", [LocalStore, lambda path: WrapperStore(LocalStore(path))])
def test_a_store_of_the_output_is_not_overwritten(wrap, impute, source, out):
    impute(written(source), out)
    before = snapshot(out)
    with pytest.raises(InputError, match="is the input"):
        impute(wrap(out), out, overwrite=True)
    assert snapshot(out) == before


def test_what_is_no_input_is_refused(impute, out):
    with pytest.raises(InputError, match="the MemoryStore is not a Zarr store"):
        impute(MemoryStore(), out)
    with pytest.raises(InputError, match=r"not a ndarray.*use Imputer"):
        impute(GAPPY, out)
    with pytest.raises(InputError, match="holds no variables"):
        impute(xr.Dataset(), out)
    assert not out.exists()
