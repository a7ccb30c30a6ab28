"""Appending rows and steps of series. One job with the same model is the independent answer."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

from filler_dist import InputError
from tests.support.growing import Record, hourly_series
from tests.support.helpers import curve, decoded, hide, rough_curve, stored, tuned, write_array

ROWS = xr.Dataset({"x": (("row", "f"), hide(rough_curve(300, 4))), "id": ("row", np.arange(300))})


@pytest.fixture
def agrees(impute, verify, tmp_path_factory):
    def check(source, out, **options):
        whole = tmp_path_factory.mktemp("whole") / "out.zarr"
        impute(source, whole, model=out, **options)
        xr.testing.assert_allclose(decoded(out), decoded(whole), atol=1e-5)
        assert verify(source, out).ok

    return check


@pytest.mark.parametrize(
    ("stored_as", "options"),
    [
        ({"chunks": {"row": 64}, "zarr_format": 2}, {"max_missing": 0.5, "standardize": True}),
        ({"chunks": {"row": 8}, "shards": {"row": 32}}, {"method": "guided", "draws": 2}),
    ],
)
def test_new_rows_are_filled_by_the_model(impute, agrees, source, out, tune, stored_as, options):
    record = Record(source, ROWS, 50, dim="row", **stored_as)
    impute(source, out, variables="x", steps=3, **options)
    tune(block_rows=64)
    for count in (1, 170):
        summary = impute(record.grow(count), out, method=None, append=True)
    assert summary.appended == {
        "dim": "row",
        "length": 221,
        "first": 50,
        "added": 170,
        "refilled": 0,
    }
    assert "had a length of 50" in " ".join(str(summary).split())
    assert summary.cells == 170 * 4
    agrees(source, out, draws=options.get("draws"))


def test_a_bare_array_in_chunks_too_large_for_a_task(impute, source, out, tune):
    values = hide(curve(300, 16))
    write_array(source, values[:200], chunks=(256, 1))
    tune(task_bytes=40_000)
    impute(source, out)
    zarr.open_array(source).append(values[200:])
    impute(source, out, append=True)
    expected = np.where(np.isnan(values), np.nanmean(values[:200], axis=0), values)
    np.testing.assert_allclose(stored(out), expected, atol=1e-6)


def test_a_first_gap_that_stays_is_declared(impute, source, out):
    write_array(source, np.array([[1, 2], [3, -1]], "i2"), chunks=(2, 2))
    impute(source, out, missing=-1, max_missing=0.5)
    zarr.open_array(source).append(np.array([[-1, -1], [-1, 4]], "i2"))
    impute(source, out, append=True)
    np.testing.assert_array_equal(decoded(out).data, [[1, 2], [3, 2], [np.nan] * 2, [2, 4]])


@settings(max_examples=4)
@given(seed=st.integers(0, 99), cuts=st.lists(st.integers(1, 150), min_size=2, max_size=3))
def test_a_line_runs_on_from_observations_long_before(impute, tmp_path_factory, seed, cuts):
    folder, data = tmp_path_factory.mktemp("line"), hourly_series(1000, seed=seed)
    data.level[130:, 1] = np.nan
    data.level[100 + 4 * seed :, 2] = np.nan
    record = Record(folder / "in.zarr", data, 500, chunks={"time": 50})
    with tuned(block_rows=100):
        impute(record.path, out := folder / "out.zarr", method="linear")
        for count in cuts:
            summary = impute(record.grow(count), out, method=None, append=True)
    assert summary.appended["refilled"] < 200
    expected = pd.DataFrame(data.level[: record.length]).interpolate(limit_direction="both")
    np.testing.assert_allclose(decoded(out).level, expected, atol=1e-9)


@pytest.mark.parametrize("options", [{"max_gap": "100h"}, {"causal": True}])
def test_series_end_as_one_job_fills_them(impute, agrees, source, out, tune, options):
    data = hourly_series()
    data.level[390:520, 0] = np.nan
    record = Record(source, data, 480, chunks={"time": 50})
    tune(block_rows=100)
    impute(source, out, method="linear", **options)
    for count in (1, 30, 89):
        impute(record.grow(count), out, method=None, append=True)
    agrees(source, out)


def test_a_network_refills_its_last_window(impute, agrees, source, out):
    record = Record(source, hourly_series(5200, 2), 5000, chunks={"time": 1000})
    impute(source, out, method="guided", steps=3, uncertainty=True, time="time")
    summary = impute(record.grow(200), out, method=None, append=True)
    assert 0 < summary.appended["refilled"] < 2000
    agrees(source, out)


def test_a_station_is_filled_from_its_first_observation_on(impute, verify, source, out):
    data = hourly_series(rate=0)
    data.level[:550, 1] = data.level[560:, 1] = np.nan
    record = Record(source, data, 500)
    impute(source, out, method="linear", sample_dims="time,station")
    for count in (70, 30):
        impute(record.grow(count), out, method=None, append=True)
    assert decoded(out).level[:, 1].isnull().values.tolist() == [True] * 550 + [False] * 50
    assert verify(source, out).ok


def test_rows_that_must_be_sorted_are_all_filled_again(impute, agrees, source, out):
    long = hourly_series(60).level.to_dataframe().reset_index().rename_axis("row")
    record = Record(source, long.to_xarray(), 150, dim="row")
    impute(source, out, method="linear", time="time", group="station")
    assert impute(record.grow(30), out, method=None, append=True).appended["refilled"] == 150
    agrees(source, out)


def test_one_step_of_series_with_a_model_is_refused(impute, source, out, tmp_path):
    data = hourly_series()
    impute(Record(source, data, 100).path, out, method="linear")
    data.level[0, 0] = np.nan
    with pytest.raises(InputError, match=r"single step.* Give the earlier steps too"):
        impute(Record(tmp_path / "one.zarr", data, 1).path, tmp_path / "o.zarr", model=out)


def test_gaps_are_not_given_means_for_want_of_a_model(impute, source, out):
    data = xr.Dataset({"x": (("row", "f"), np.vstack([curve(60, 4), hide(curve(20, 4))]))})
    record = Record(source, data, 50, dim="row")
    impute(source, out, method="guided", steps=3)
    assert impute(record.grow(10), out, method=None, append=True).appended
    with pytest.raises(InputError, match="no model was trained"):
        impute(record.grow(10), out, method=None, append=True)
    first = Record(source, data, 50, dim="row", mode="w").path
    summary = impute(first, out, method="guided", steps=3, append=True, overwrite=True)
    assert summary.informed_by == ["x"]
