"""Appending to a cube, and filling one scene from an output's statistics."""

import os
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr

from filler_dist import InputError
from tests.support import cubes
from tests.support.growing import Record, daily_cube
from tests.support.helpers import decoded, snapshot
from tests.support.interrupts import times

DATA = daily_cube()
TRUTH = cubes.waves(DATA.sst.shape)
GUIDED = {"method": "guided", "steps": 3, "tile": 16, "uncertainty": True}


@pytest.fixture(scope="module")
def archive(impute, tmp_path_factory):
    """Ten steps that a network has filled. Tests only read it."""
    folder = tmp_path_factory.mktemp("archive")
    impute(Record(folder / "in.zarr", DATA, 10).path, folder / "out.zarr", **GUIDED)
    return folder / "out.zarr"


def with_means(values, counted):
    means = xr.DataArray(values[:counted].astype("f8")).mean("dim_0").values
    return np.where(np.isnan(values), means, values).astype("f4")


@pytest.mark.parametrize(
    "stored",
    [
        {"chunks": {"time": 1}},
        {"chunks": {"time": 4, "lat": 16}, "zarr_format": 2},
        {"chunks": {"time": 2, "lon": 20}, "shards": {"time": 4}},
    ],
)
def test_new_steps_get_the_means_of_the_first(impute, verify, source, out, stored, tune):
    tune(grid_block_cells=3000, grid_block_side=16)
    record = Record(source, DATA, 9, **stored)
    assert impute(source, out, tile=16, append=True).appended is None
    for count in (1, 3):
        summary = impute(record.grow(count), out, append=True)
        found = decoded(out)
        expected = with_means(DATA.sst.values[: record.length], 9)
        np.testing.assert_allclose(found.sst, expected, rtol=1e-6)
        assert found.time.equals(DATA.time[: record.length])
        assert summary.filled == found.sst_imputed[-count:].sum()
    assert summary.appended == {"dim": "time", "length": 13, "first": 9, "added": 3, "refilled": 0}
    assert verify(source, out).ok
    before = snapshot(out)
    assert impute(source, out, append=True).already_finished
    assert impute(source, out, tile=16).already_finished
    assert snapshot(out) == before


def test_appends_give_what_one_job_with_the_same_statistics_gives(impute, verify, tmp_path):
    record, out = Record(tmp_path / "in.zarr", DATA, 10, chunks={"time": 4}), tmp_path / "out.zarr"
    impute(record.path, out, **GUIDED)
    first = decoded(out)
    for count in (1, 3):
        summary = impute(record.grow(count), out, method=None, append=True)
    assert verify(record.path, out).ok
    refilled, found = summary.appended["refilled"], decoded(out)
    assert refilled > 0
    untouched = slice(10 - refilled)
    xr.testing.assert_equal(found.isel(time=untouched), first.isel(time=untouched))
    assert not found.sst[9].equals(first.sst[9])

    impute(record.path, whole := tmp_path / "whole.zarr", **GUIDED, fit_rows="0:10")
    cells = found.sst_imputed.values
    assert (cells == decoded(whole).sst_imputed).all()
    errors = [cubes.rmse(x.sst, TRUTH, cells) for x in (found, decoded(whole))]
    assert errors[0] < 1.05 * errors[1]


def test_only_the_last_chunks_are_read_or_written(impute, source, out):
    record = Record(source, DATA, 10, chunks={"time": 4})
    impute(source, out, tile=16)
    for path in (source / "sst/c/0/0/0", out / "sst/c/0/0/0"):
        spoil(path)
    before = times(out)
    impute(record.grow(), out, append=True)
    changed = {path for path, time in times(out).items() if before.get(path) != time}
    chunks = {str(x.relative_to(out)) for x in changed if "sst" in str(x.relative_to(out))}
    assert chunks == {f"{x}/{y}" for x in ("sst", "sst_imputed") for y in ("c/2/0/0", "zarr.json")}


def test_a_selection_and_a_condition_read_no_more(impute, source, out):
    quality = np.random.default_rng(0).integers(2, 6, TRUTH.shape, "i1")
    record = Record(source, DATA.assign(q=(DATA.sst.dims, quality)), 10, chunks={"time": 4})
    spoil(source / "sst/c/0/0/0")
    impute(source, out, tile=16, sel="time=2020-01-05:", missing_where="q < 3")
    spoil(source / "sst/c/1/0/0")
    impute(record.grow(), out, append=True)
    expected = with_means(DATA.sst.where(quality >= 3).values[4:11], 6)
    np.testing.assert_allclose(decoded(out).sst, expected, rtol=1e-6)
    zarr.open_array(source / "q")[8, 0, 0] = 9
    with pytest.raises(InputError, match=r"older part of q has changed .* q\[4, 0, 0\]"):
        impute(record.grow(), out, append=True)


def test_what_an_append_writes_is_as_private_as_the_rest(impute, source, out):
    record = Record(source, DATA, 10, chunks={"time": 1})
    impute(source, out, tile=16)
    for path in filter(Path.is_file, out.rglob("*")):
        path.chmod(0o600)
    impute(record.grow(), out, append=True)
    assert {path.stat().st_mode & 0o777 for path in out.rglob("*") if path.is_file()} == {0o600}


def spoil(path):
    """So that to read it fails, while a listing shows nothing."""
    status = path.stat()
    path.write_bytes(bytes(status.st_size))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_a_cell_is_filled_from_its_first_observation_on(impute, verify, source, out):
    data = DATA.copy(deep=True)
    data.sst[:, 0, 0] = np.nan
    data.sst[11, 0, 0] = 280
    record = Record(source, data, 10)
    impute(source, out, tile=16)
    for count in (2, 2):
        impute(record.grow(count), out, append=True)
    found = decoded(out)
    assert np.isnan(found.sst[:, 0, 0]).values.tolist() == [True] * 11 + [False] * 3
    assert np.isnan(found.sst.values[:, cubes.land(TRUTH.shape)]).all()
    assert verify(source, out).ok


def test_a_gap_that_outlasts_max_gap_loses_its_fills(impute, verify, source, out, tmp_path):
    data = DATA.copy(deep=True)
    data.sst[:, 0, 0] = [280] * 8 + [np.nan] * 6
    record = Record(source, data, 10, chunks={"time": 3})
    impute(source, out, tile=16, max_gap="3d")
    assert decoded(out).sst_imputed[8:, 0, 0].all()
    for count in (1, 1, 2):
        impute(record.grow(count), out, append=True)
    assert not decoded(out).sst_imputed[:, 0, 0].any()
    impute(source, tmp_path / "whole.zarr", tile=16, max_gap="3d", fit_rows="0:10")
    seen = DATA.sst[:10].notnull().any("time")
    xr.testing.assert_equal(*(decoded(x).where(seen) for x in (out, tmp_path / "whole.zarr")))
    assert verify(source, out).ok


def test_z_scores_and_a_mask_go_on_as_they_began(impute, verify, source, out):
    data = DATA.assign(ice=(("lat", "lon"), np.arange(32)[:, None] + np.zeros(40) < 3))
    record = Record(source, data, 10, chunks={"time": 4})
    impute(source, out, tile=16, standardize=True, keep_missing="ice")
    impute(record.grow(2), out, append=True)
    old = DATA.sst[:10].astype("f8")
    expected = ((DATA.sst[:12] - old.mean("time")) / old.std("time")).where(old.std("time") > 0)
    found, is_known = decoded(out).sst.values, expected.notnull().values
    np.testing.assert_allclose(found[is_known], expected.values[is_known], rtol=1e-4, atol=1e-4)
    assert (np.isnan(found[:, :3]) == DATA.sst[:12, :3].isnull()).all()
    assert verify(source, out).ok
    zarr.open_array(source / "sst")[9, 5, 5] = 250
    with pytest.raises(InputError, match=r"older part of sst has changed .*sst\[9, 5, 5\]"):
        impute(record.grow(), out, append=True)


def test_a_scene_is_filled_from_the_statistics_of_an_output(impute, verify, archive, tmp_path):
    errors = {}
    for name, step in {"step": slice(12, 13), "scalar": 12}.items():
        source, out = cubes.write(tmp_path / name, DATA.isel(time=step)), tmp_path / f"{name}.zarr"
        summary = impute(source, out, model=archive)
        found = decoded(out).squeeze()
        clouds = (DATA.sst[12].isnull() & DATA.sst[:10].notnull().any("time")).values
        assert (found.sst_imputed == clouds).all()
        assert (summary.filled, summary.borrowed) == (clouds.sum(), True)
        assert verify(source, out).ok
        errors[name] = cubes.rmse(found.sst, TRUTH[12], clouds)
    assert errors["step"] == pytest.approx(errors["scalar"], rel=1e-4)
    assert errors["step"] < cubes.rmse(with_means(DATA.sst.values, 10)[12], TRUTH[12], clouds)


def test_a_scene_in_a_file_verifies_after_its_lender_has_grown(
    impute, verify, source, out, tmp_path
):
    data = DATA.copy(deep=True)
    data.sst[:, 0, 0] = [np.nan] * 10 + [280] + [np.nan] * 3
    record = Record(source, data, 10)
    impute(source, out, tile=16)
    job = cubes.write(tmp_path / "scene", data.isel(time=[12])), tmp_path / "scene.nc"
    assert impute(*job, model=out).borrowed
    impute(record.grow(), out, append=True)
    assert verify(*job, model=out).ok
    with pytest.raises(InputError, match="the output whose statistics"):
        verify(*job, model=out / ".filler/model.safetensors")


def test_a_scene_can_grow_into_a_record(impute, verify, archive, source, out):
    record = Record(source, DATA.isel(time=slice(10, None)), 1)
    impute(source, out, model=archive, append=True)
    impute(record.grow(2), out, model=archive, append=True)
    is_sea = DATA.sst[:10].notnull().any("time").values
    assert decoded(out).sst.notnull().values[:, is_sea].all()
    assert verify(source, out).ok


def test_a_scene_is_refused_without_a_model_unless_it_begins_a_record(impute, source, out):
    Record(source, DATA, 1)
    with pytest.raises(InputError, match="single step, so its gaps are observed nowhere"):
        impute(source, out)
    assert impute(source, out, append=True).rows == 1


def test_a_static_map_is_no_scene_and_an_append_leaves_it(impute, verify, source, out, tmp_path):
    record = Record(source, DATA.assign(bed=DATA.sst[0].drop_vars("time")), 10)
    assert len(impute(source, out, tile=16, variables=["sst", "bed"]).fits) == 2
    assert impute(source, tmp_path / "again.zarr", model=out).filled
    before = times(out / "bed/c")
    assert impute(record.grow(), out, append=True).cells == DATA.sst[0].size
    assert times(out / "bed/c") == before
    assert verify(source, out).ok


def test_a_scene_without_statistics_is_refused(impute, archive, tmp_path, out):
    scene = DATA.isel(time=[12])
    source, model = cubes.write(tmp_path / "scene", scene), archive / ".filler/model.safetensors"
    with pytest.raises(
        InputError, match=r"a model does not hold. Pass `model` with the Zarr output"
    ):
        impute(source, out, model=model)
    elsewhere = cubes.write(tmp_path / "elsewhere", scene.assign_coords(lon=scene.lon + 1))
    with pytest.raises(InputError, match="differs from it in its coordinates"):
        impute(elsewhere, out, model=archive)
    assert not out.exists()
    assert impute(source, out, model=model, empty_rows="fill").filled == scene.sst.isnull().sum()
