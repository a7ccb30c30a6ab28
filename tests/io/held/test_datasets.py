"""xarray's objects as a job's input."""

import os
import warnings

import cloudpickle
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given as for_any
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

import filler_dist
from filler_dist import InputError, JobError
from filler_dist.cluster import payloads
from filler_dist.io.held.graphs import ChunkTasks
from tests.support.helpers import curve, decoded, hide, mean_filled, snapshot, stored
from tests.support.interrupts import interrupted

PACKING = {"dtype": "int16", "scale_factor": np.float32(0.001), "_FillValue": -32768}


def wells(rows=400, columns=8):
    times = pd.date_range("2020-01-01", periods=rows, freq="6h")
    names = np.array([f"well {n}" for n in range(columns)], object)
    coordinates = {"time": times, "name": ("well", names), "height": 2.0}
    return xr.Dataset({"v": (("time", "well"), hide(curve(rows, columns)))}, coordinates)


def packed(path, data=None):
    with warnings.catch_warnings(action="ignore"):
        write = getattr(data or wells(), "to_netcdf" if path.suffix == ".nc" else "to_zarr")
        write(path, encoding={"v": PACKING})
    return path


def assert_filled(path, given, atol=1e-6, **options):
    found = xr.load_dataset(path, **options)
    assert set(found.coords) == set(given.coords)
    for name in given.coords:
        assert (found[name].values == given[name].values).all()
    observed = given.v.notnull().values
    np.testing.assert_allclose(found.v.values[observed], given.v.values[observed], atol=1e-6)
    np.testing.assert_allclose(found.v, mean_filled(given.v.values), atol=atol)


KINDS = {
    "in memory": lambda folder: wells(),
    "large, in memory": lambda folder: wells(5000),
    "chunked from memory": lambda folder: wells(5000).chunk(time=1000),
    "a DataArray": lambda folder: wells().v,
    "indexed lazily": lambda folder: xr.open_dataset(packed(folder / "a.nc")).isel(well=[5, 1, 2]),
    "Dask": lambda folder: xr.open_zarr(packed(folder / "a.zarr")).isel(time=slice(33, None, 2)),
    "anomalies": lambda folder: (x := wells().chunk(time=20)) - x.mean("time"),
}


@pytest.mark.parametrize(
    ("kind", "name"), [*((x, "out.zarr") for x in KINDS), ("indexed lazily", "out.nc")]
)
def test_it_is_filled_verified_and_recognised(kind, name, impute, verify, tmp_path):
    given, out = KINDS[kind](tmp_path), tmp_path / name
    impute(given, out)
    assert_filled(out, xr.Dataset({"v": given}) if kind == "a DataArray" else given, atol=6e-4)
    assert (checked := verify(given, out)).ok
    assert not checked.unchecked
    assert impute(given.copy(deep=True), out).already_finished
    assert not verify(given + 1, out).ok


def test_a_tree_keeps_its_groups(impute, verify, out):
    tree = xr.DataTree.from_dict({"/": wells().drop_vars("v"), "a": wells(), "a/b": wells() * 2})
    impute(tree, out)
    found = xr.open_datatree(out, engine="zarr")
    np.testing.assert_allclose(found["a/b"].v, mean_filled(2 * wells().v.values), atol=1e-6)
    assert found["a"].time.equals(tree["a"].time)
    assert verify(tree, out).ok


def test_packing_is_kept_only_where_it_changes_no_value(impute, tmp_path, out):
    given = xr.open_dataset(packed(tmp_path / "in.nc"), chunks={"time": 100})
    impute(given, out)
    raw = xr.load_dataset(tmp_path / "in.nc", decode_cf=False).v.values
    np.testing.assert_array_equal(stored(out, "v")[raw != -32768], raw[raw != -32768])

    given["v"] = given.v.copy(data=given.v.data + 400 * (np.arange(400) == 399)[:, None])
    assert given.v.encoding["dtype"] == "int16"  # in which the last row would wrap
    impute(given, out, overwrite=True)
    assert_filled(out, given)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_times_come_back_whatever_their_encoding(calendar, lazy, impute, out):
    times = xr.date_range("2020-02-01", periods=400, freq="7min", calendar=calendar)
    given = wells().assign_coords(time=times, seen=("time", times.to_numpy()))
    given["lag"] = "time", np.arange(400).astype("m8[s]")
    for name in ("time", "seen"):
        given[name].encoding = {"units": "days since 1900-01-01", "dtype": "float32"}
    impute(given.chunk(time=100) if lazy else given, out)
    found = decoded(out, decode_timedelta=True)
    assert all((found[name].values == given[name].values).all() for name in ("time", "seen", "lag"))


def test_what_a_store_has_no_type_for_becomes_text(impute, out):
    grid = wells().drop_vars("name").assign_coords(well=pd.interval_range(0, 8))
    given = grid.expand_dims(run=[1, 2]).stack(row=["run", "time"]).transpose("row", ...)
    impute(given.assign_attrs(made=pd.Timestamp("2020-01-02")), out, time="none")
    found = decoded(out)
    assert (found.attrs["made"], found.well.values[0]) == ("2020-01-02 00:00:00", "(0, 1]")
    assert found.run.values.tolist() == [1] * 400 + [2] * 400


def test_a_name_cannot_lead_out_of_the_output(impute, out):
    with pytest.raises(InputError, match=r"can have the name '\.\./v'"):
        impute(wells().rename(v="../v"), out)


def test_lazy_values_are_made_only_on_the_workers(impute, inspect, verify, out):
    here = os.getpid()

    def elsewhere(block):
        assert os.getpid() != here
        return block

    values = da.random.default_rng(0).random((400, 8), chunks=(100, 8))
    lazy = da.where(values < 0.3, np.nan, values).map_blocks(elsewhere, meta=np.empty((0, 0)))
    for given in (xr.DataArray(lazy), xr.DataArray(lazy.rechunk(50))):
        assert impute(given, out, overwrite=True).filled == (values < 0.3).sum().compute()
        assert verify(given, out).ok


def test_results_on_the_cluster_are_an_input(impute, client, out):
    given = wells().chunk(time=100)
    given["v"] = given.v.copy(data=client.persist(given.v.data + 0))
    impute(given, out)
    assert_filled(out, wells())


def test_no_task_carries_the_data(impute, monkeypatch, out):
    sizes = []

    def wrap(work):
        sizes.append(len(data := cloudpickle.dumps(work)))
        return data

    monkeypatch.setattr(payloads, "wrap", wrap)
    given = wells(40_000)
    impute(given, out)
    impute(given.chunk(time=10_000), out, overwrite=True)
    assert 0 < max(sizes) < given.v.nbytes / 10


def test_a_changed_store_is_not_the_same_though_its_token_is(impute, source, out, tune):
    tune(block_rows=100)
    wells().to_zarr(source, encoding={"v": {"chunks": (100, 8)}}, consolidated=False)
    given = xr.open_zarr(source, consolidated=False)
    with interrupted("Fill"):
        impute(given, out)
    before = stored(source, "v")
    other = xr.Dataset({"v": (("time", "well"), before[:100] + 1)})
    other.to_zarr(source, region={"time": slice(0, 100)}, consolidated=False)
    with pytest.raises(InputError, match=r"the input has changed \(changed: v\[0:100, 0:8\]\)"):
        impute(given, out)
    wells()[["v"]].drop_vars(given.coords).to_zarr(source, mode="r+", consolidated=False)
    impute(xr.open_zarr(source, consolidated=False), out)
    assert_filled(out, wells())


def test_values_that_differ_each_time_give_no_output(impute, out):
    noise = da.zeros((400, 8)).map_blocks(lambda x: hide(np.random.default_rng().random(x.shape)))
    with pytest.raises(JobError, match="The input changed while the job ran"):
        impute(xr.DataArray(noise), out)


@pytest.mark.parametrize("name", ["out.zarr", "out.nc"])
def test_what_reads_the_output_does_not_overwrite_it(name, impute, tmp_path):
    impute(wells(), out := tmp_path / name)
    before = snapshot(tmp_path)
    task = da.zeros((400, 8)).map_blocks(lambda _: xr.load_dataset(out).v.values, dtype="f4")
    opened = xr.open_dataset(out)[["v"]], xr.open_dataset(out, chunks={}).v * 2, xr.DataArray(task)
    for given in opened:
        with pytest.raises(InputError, match="is the input"):
            impute(given, out, overwrite=True)
    assert snapshot(tmp_path) == before


def test_the_other_commands_take_it(fit, inspect, impute, client, tmp_path, out):
    given = wells().chunk(time=100)
    assert "the Dataset" in str(inspect(given))
    fit(given, model := tmp_path / "model.safetensors", method="mean")
    impute(given, out, model=model)
    assert_filled(out, given)
    options = {"methods": "mean", "rates": 0.2, "patterns": "random", "progress": False}
    here = filler_dist.evaluate(given, **options)
    assert (
        filler_dist.evaluate(xr.DataTree(given), client=client, **options).verdict == here.verdict
    )


@for_any(st.data())
def test_a_region_of_a_dask_array_is_numpys(data):
    shape = data.draw(array_shapes(min_dims=0, max_dims=3, max_side=7))
    values = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    chunks = tuple(data.draw(st.integers(1, n)) for n in shape)
    ends = (sorted(data.draw(st.integers(0, n)) for _ in "ab") for n in shape)
    index = tuple(slice(*pair) for pair in ends)
    found = ChunkTasks(da.from_array(values, chunks) + 1).read(index)
    np.testing.assert_array_equal(found, values[index] + 1, strict=True)


def test_only_chunks_that_share_work_are_computed_beforehand():
    cube, mask = da.ones((40, 8), chunks=(1, 4)), da.ones(8, chunks=4)
    arrays = da.where(mask > 0, cube, 0)[3:], cube - cube.mean(axis=0), cube.rechunk((40, 1))
    assert [ChunkTasks(array).share_work for array in arrays] == [False, True, True]
