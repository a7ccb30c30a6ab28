"""Cubes through the engine with `mean`, whose right answer NumPy gives."""

import warnings

import dask
import numpy as np
import pytest
import xarray as xr

from filler_dist import Imputer, InputError
from tests.support.cubes import clouded, labelled, land, waves, write
from tests.support.helpers import decoded, mean_filled, snapshot, stored
from tests.support.interrupts import contents, interrupted

GAPPY = clouded(waves((7, 40, 32)))
CHUNKS = {"time": 1, "lat": 20, "lon": 16}


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch, tune):
    """Blocks of 2 x 20 x 16, counted in spans of 6 steps."""
    tune(grid_block_cells=700, grid_block_side=20, span_cells=2000)
    monkeypatch.setattr("filler_dist.layouts.grid.choice.WIDE_MEANS", 1000)


def assert_means(found, expected):
    np.testing.assert_allclose(found, expected, rtol=2e-7)


@pytest.mark.parametrize(("chunks", "zarr_format"), [(CHUNKS, 3), ({}, 2)])
def test_each_cell_gets_its_mean(impute, verify, source, out, chunks, zarr_format):
    summary = impute(write(source, labelled(GAPPY), chunks, zarr_format=zarr_format), out)
    assert_means(decoded(out).sst, mean_filled(GAPPY))
    assert summary.filled == stored(out, "sst_imputed").sum()
    assert summary.left == {
        "where their variable is never observed, such as land": 7 * land(GAPPY.shape).sum()
    }
    assert "over lat, lon, with steps along time: a step has 1,280 cells" in str(summary)
    assert (out / ".filler/model.safetensors").stat().st_size < GAPPY[0].nbytes
    assert verify(source, out).ok


def test_levels_and_variables_keep_their_own_means_and_land(impute, source, out):
    levels = np.stack([GAPPY[:3], GAPPY[3:6] - 200])
    levels[1, :, :10] = np.nan  # the sea floor
    data = labelled(levels, ("depth", "time", "lat", "lon"))
    data["ice"] = data.sst.roll(lon=20).transpose("lon", "time", "lat", "depth")
    impute(write(source, data, CHUNKS | {"time": 3, "depth": 2}), out)
    for name, filled in decoded(out)[["sst", "ice"]].items():
        assert filled.dims == data[name].dims
        assert_means(filled, data[name].fillna(data[name].astype(float).mean("time")))


def test_z_scores_are_by_the_cell_and_by_the_steps_of_fit_rows(impute, verify, source, out):
    impute(write(source, labelled(GAPPY), CHUNKS), out, standardize=True, fit_rows="2:")
    with warnings.catch_warnings(action="ignore"):
        seen = GAPPY[2:].astype(float)
        mean, std = np.nanmean(seen, axis=0), np.nanstd(seen, axis=0)
    expected = (np.where(np.isnan(GAPPY), mean, GAPPY) - mean) / np.where(std > 0, std, 1)
    known = np.broadcast_to(~np.isnan(mean), GAPPY.shape)
    np.testing.assert_allclose(stored(out, "sst")[known], expected[known], atol=1e-4, rtol=1e-5)
    assert (stored(out, "sst")[stored(out, "sst_imputed")] == 0).all()
    assert verify(source, out).ok


@pytest.mark.parametrize("stage", ["Statistics", "Merge", "Fill"])
def test_an_interrupted_cube_comes_out_the_same(impute, source, out, tmp_path, stage):
    write(source, labelled(GAPPY[:, :20]), CHUNKS)
    impute(source, tmp_path / "whole.zarr", tile=16)
    with interrupted(stage, 1):
        impute(source, out, tile=16)
    impute(source, out, tile=16)
    assert contents(out) == contents(tmp_path / "whole.zarr")


def test_an_undeclared_marker_stops_a_cube(impute, inspect, source, out, tmp_path):
    write(source, labelled(np.where(np.isnan(GAPPY), -9999, GAPPY)), CHUNKS)
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match="`missing=-9999`"):
        impute(source, out)
    inspection = inspect(source, missing=-9999)
    assert snapshot(tmp_path) == before
    assert inspection.plans[0]["gaps"] == np.isnan(GAPPY).sum()
    assert "of sst over lat, lon, with steps along time" in str(inspection)


def test_lazy_cubes_stay_lazy_and_take_the_means_of_each_new_input():
    imputer = Imputer("mean").fit(labelled(GAPPY[:3] + 50))
    lazy = labelled(GAPPY).chunk(time=4, lat=25)
    with dask.config.set(scheduler=lambda *args, **options: pytest.fail("computed")):
        filled = imputer.transform(lazy)
    assert filled.chunks == lazy.chunks
    assert_means(filled.sst.compute(scheduler="synchronous"), mean_filled(GAPPY))
    xr.testing.assert_identical(imputer.transform(labelled(GAPPY)), filled.compute())


def test_depths_are_not_steps():
    """Or the sea floor would be filled from the water above it."""
    volume = labelled(GAPPY[:3], ("depth", "lat", "lon"))
    xr.testing.assert_identical(Imputer("mean", tile=16).fit_transform(volume), volume)
