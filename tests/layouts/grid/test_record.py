"""What a cube's fill takes from the whole record and from static fields, before any training."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.ndimage import gaussian_filter

from benchmarks.grid_peers import linear_in_time
from filler_dist import Imputer
from filler_dist.layouts.grid.composites import Composites, slots_of
from filler_dist.layouts.grid.cube import Cube
from tests.support.cubes import clouds, rmse


def fields(count, blur=1.0, seed=0, side=48):
    noise = np.random.default_rng(seed).normal(size=(count, side, side))
    smooth = gaussian_filter(noise, blur, axes=(1, 2), mode="wrap")
    return smooth / smooth.std()


def dated(values, times=None):
    times = pd.date_range("2020-01-01", periods=len(values)) if times is None else times
    return xr.DataArray(values, {"time": times}, ("time", "y", "x"), "field")


def filled(cube, **options):
    return Imputer(steps=1, progress=False, **options).fit_transform(cube)


def test_a_wide_cloud_is_filled_from_a_like_date_long_before():
    truth = fields(3)[np.random.default_rng(1).permutation(np.arange(40) % 3)]
    hidden = clouds(truth.shape)
    hidden[:] &= np.arange(40)[:, None, None] % 4 == 1
    hidden[30, :, 12:] = True
    found = filled(dated(np.where(hidden, np.nan, truth))).values
    assert rmse(found[30], truth[30], hidden[30]) < 0.4  # any other guess misses by 0.8 or more


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_a_missing_month_is_filled_from_its_season_in_other_years(calendar):
    times = xr.date_range("2001-01-01", periods=48, freq="MS", calendar=calendar)
    angles = 2 * np.pi * np.arange(48)[:, None, None] / 12
    truth = fields(1) * np.cos(angles) + fields(1, seed=1) * np.sin(2 * angles)
    hidden = np.zeros(truth.shape, bool)
    hidden[[16, 17, 18]] = True
    gappy = np.where(hidden, np.nan, truth)
    line = rmse(linear_in_time(gappy), truth, hidden)
    assert rmse(filled(dated(gappy, times)).values, truth, hidden) < 0.3 * line


@pytest.mark.parametrize("length", [1, 5, 14])
def test_an_outage_is_filled_about_as_well_as_by_the_line_where_that_is_best(length):
    truth = fields(40).cumsum(axis=0)
    hidden = np.zeros(truth.shape, bool)
    hidden[12 : 12 + length] = True
    gappy = np.where(hidden, np.nan, truth)
    line = rmse(linear_in_time(gappy), truth, hidden)
    assert rmse(filled(dated(gappy)).values, truth, hidden) < 1.05 * line


def test_a_slow_anomaly_is_carried_across_an_outage_that_outlasts_the_halo():
    times = pd.date_range("2020-01-01", periods=260, freq="5D")
    warmth = np.exp(-(((np.arange(260) - 130) / 40) ** 2))[:, None, None]
    truth = 3 * warmth + fields(1, side=32) + 0.1 * fields(260, seed=1, side=32)
    gappy = truth.copy()
    gappy[118:142] = np.nan
    line = rmse(linear_in_time(gappy), truth, np.isnan(gappy))
    assert rmse(filled(dated(gappy, times)).values, truth, np.isnan(gappy)) < 2 * line < 0.6


def test_a_few_hazy_cells_do_not_drag_their_scene():
    levels = 0.6 + 0.05 * np.random.default_rng(0).normal(size=(12, 1, 1))
    gappy = levels + 0.05 * fields(1, side=96) + 0.01 * fields(12, seed=1, side=96)
    gappy[6, 12:] = gappy[6, :, 40:] = np.nan
    gappy[6] -= 0.3
    scene = filled(dated(gappy)).values[6]
    assert scene[40:].mean() == pytest.approx(levels[[5, 7]].mean(), abs=0.04)


@pytest.fixture(scope="module")
def terrain():
    """No step sees the middle, where only the height can tell the temperature."""
    height = 1500 + 300 * fields(1, blur=1.5)[0]
    truth = 15 - 0.0065 * height + fields(4, blur=12, seed=1)
    hidden = clouds(truth.shape)
    hidden[:, 16:32, 16:32], height[:2] = True, np.nan
    cube = dated(np.where(hidden, np.nan, truth)).to_dataset()
    return cube.assign(height=(("x", "y"), height.T), zonal=("y", np.arange(48.0) / 7)), truth


def test_a_static_field_informs_the_fill_and_the_summary_says_so(terrain, impute, tmp_path):
    (cube, truth), middle = terrain, np.s_[:, 16:32, 16:32]
    cube.to_zarr(tmp_path / "in.zarr", consolidated=False)
    options = {"method": "guided", "steps": 1, "empty_rows": "fill"}
    summary = impute(tmp_path / "in.zarr", tmp_path / "out.zarr", **options)
    found, alone = (
        xr.open_zarr(tmp_path / "out.zarr"),
        filled(cube, empty_rows="fill", ignore=["height"]),
    )
    error, without = (np.std((x.field.values - truth)[middle]) for x in (found, alone))
    assert error < 0.4 * without
    xr.testing.assert_equal(found.height, cube.height)
    assert summary.informed_by == ["field", "height"]
    assert "Not informed by zonal (" in str(summary)


def test_a_model_reads_only_the_static_fields_that_it_was_fitted_with(terrain):
    cube = terrain[0]
    imputer = Imputer(steps=1, empty_rows="fill", progress=False).fit(cube)
    found = imputer.transform(cube).field
    assert found.notnull().all()
    extra = cube.assign(other=(("y", "x"), terrain[1][0]))
    xr.testing.assert_equal(imputer.transform(extra).field, found)
    assert not imputer.transform(cube.drop_vars("height")).field.equals(found)


def cube_of(steps, year, counted=slice(None)):
    is_counted = np.zeros(steps, bool)
    is_counted[counted] = True
    return Cube({"t": steps, "y": 1, "x": 1}, "t", np.arange(steps, dtype=float), is_counted, year)


@pytest.mark.parametrize(
    ("cube", "numbers", "cycle"),
    [
        (cube_of(5, 365.0), [0, 1, 2, 3, 4], 0),
        (cube_of(72, 0.0), np.arange(72) // 3, 0),
        (cube_of(72, 12.0), np.arange(72) % 24, 12),
        (cube_of(72, 12.0, slice(12)), [*range(12), *[-1] * 60], 12),
        (cube_of(96, 24 * 365.2425), np.arange(96) // 2 % 24, 24),
    ],
)
def test_steps_share_a_slot_by_their_season_or_else_as_runs(cube, numbers, cycle):
    slots = slots_of(cube, 24)
    np.testing.assert_array_equal(slots.numbers, numbers)
    assert slots.cycle == pytest.approx(cycle)


def test_composites_are_weighted_means_however_the_steps_are_split():
    rng = np.random.default_rng(0)
    slots, values = np.array([0, 2, 0, -1, 2, 0]), rng.normal(size=(6, 30)).astype("f4")
    weights = rng.integers(0, 3, values.shape).astype("f4")
    values[weights == 0] = np.nan
    stored, planes = np.empty((6, 30), "f4"), np.empty((3, 30), "f4")
    Composites.of(slots[:2], values[:2], weights[:2]).write(stored, 3)
    rest = Composites.of(slots[2:], values[2:], weights[2:])
    Composites.from_planes(stored).merge(rest).write(planes, 3)
    for slot, plane in enumerate(planes):
        own = np.ma.masked_invalid(np.where(slots[:, None] == slot, values, np.nan))
        np.testing.assert_allclose(plane, np.ma.average(own, 0, weights).filled(np.nan), atol=1e-6)
