"""`linear` and --max-gap, against pandas and xarray."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from filler_dist import Imputer, InputError
from tests.support.helpers import decoded, hide, tuned, write_dataset
from tests.support.series import (
    COLUMNS,
    by_pandas,
    in_long_gaps,
    panel,
    punched,
    series,
    shuffled,
    wander,
)


def linear(data, **options):
    return Imputer("linear", progress=False, **options).fit_transform(data)


@settings(max_examples=25)
@given(st.integers(0, 999), st.sampled_from([9, 50, 10_000]), st.booleans(), st.booleans())
def test_it_equals_pandas_whatever_the_blocks_and_the_order(seed, rows, grouped, mixed):
    frame = punched(panel(3, 220, seed) if grouped else series(500, seed), outage=200, seed=seed)
    frame = frame.sample(frac=0.8, random_state=seed)  # uneven steps
    frame = frame if mixed else frame.sort_index()
    with tuned(block_rows=rows):
        filled = linear(frame)
    pd.testing.assert_frame_equal(filled, by_pandas(frame, "site" if grouped else None))


@settings(max_examples=25)
@given(
    st.integers(0, 999), st.sampled_from([16, 10_000]), st.booleans(), st.sampled_from([0, 2, 90])
)
def test_longer_gaps_stay_whole(seed, rows, grouped, most):
    frame = punched(panel(3, 220, seed) if grouped else series(500, seed), 0.4, 88, seed)
    frame.loc[: 86 + seed % 8, "a"] = frame.loc[len(frame) - 87 - seed % 8 :, "b"] = np.nan
    group = "site" if grouped else None
    expected = by_pandas(frame, group)
    expected[COLUMNS] = expected[COLUMNS].mask(in_long_gaps(frame, most, group))
    with tuned(block_rows=rows):
        filled = linear(frame, max_gap=f"{most}h" if seed % 2 else most)
    pd.testing.assert_frame_equal(filled, expected)


def test_a_gap_counts_the_rows_that_are_absent():
    frame = series(40).drop(range(11, 20))
    frame.loc[[10, 30], "a"] = np.nan
    assert linear(frame, max_gap="6h")["a"].isna().pipe(lambda x: x.index[x].tolist()) == [10]


def test_mean_takes_max_gap_too():
    frame = punched(series(), outage=30)
    filled = Imputer("mean", max_gap=4, progress=False).fit_transform(frame)[COLUMNS]
    means = frame[COLUMNS].fillna(frame[COLUMNS].mean())
    pd.testing.assert_frame_equal(filled, means.mask(in_long_gaps(frame, 4)))


@pytest.mark.parametrize("rows", [20, 10_000])
def test_causal_carries_the_last_value_forward(tune, rows):
    tune(block_rows=rows)
    frame = punched(panel(3), outage=100)
    expected = frame.assign(**frame.groupby("site")[COLUMNS].ffill())
    pd.testing.assert_frame_equal(linear(shuffled(frame), causal=True).sort_index(), expected)


def test_descending_times(tune):
    tune(block_rows=30)
    frame = punched(series(), outage=200)[::-1]
    pd.testing.assert_frame_equal(linear(frame), by_pandas(frame))


def test_daylight_saving_counts_by_the_true_time():
    wall = ["2024-03-31 00:00", "2024-03-31 01:00", "2024-03-31 03:00", "2024-03-31 04:00"]
    index = pd.DatetimeIndex(wall).tz_localize("Europe/Berlin")
    filled = linear(pd.DataFrame({"a": [0, 1, np.nan, 3.0]}, index))
    assert filled["a"].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("rows", [3, 1000])
def test_rows_of_one_time_count_as_their_mean(tune, rows):
    tune(block_rows=rows)
    when = pd.to_datetime("2024-01-01") + pd.to_timedelta([0, 0, 1, 2, 3, 3, 4, 5, 6, 7], "h")
    frame = pd.DataFrame({"when": when, "a": [1, 3, np.nan, 6, np.nan, 9, 1, 1, 1, 1]})
    assert linear(frame)["a"].tolist()[2:5] == [4, 6, 9]


def test_a_row_without_a_time_lends_nothing():
    frame = pd.DataFrame({"when": series(5)["when"], "a": [0, 99, np.nan, 3, np.nan]})
    frame.loc[[1, 4], "when"] = pd.NaT
    np.testing.assert_array_equal(linear(frame)["a"], [0, 99, 2, 3, np.nan])


def test_rows_in_groups_count_by_their_place_in_the_group(tune):
    tune(block_rows=40)
    frame = shuffled(punched(panel(3), outage=90)).drop(columns="when")
    expected = frame.groupby("site")[COLUMNS].transform(
        pd.Series.interpolate, limit_direction="both"
    )
    pd.testing.assert_frame_equal(linear(frame, time="rows", group="site")[COLUMNS], expected)


def test_a_label_is_one_group_however_it_is_encoded():
    frame = series(3).assign(site=["Z\u00fcrich", "Zu\u0308rich ", "Z\u00fcrich"], a=[1, np.nan, 3])
    assert linear(frame, group="site")["a"].tolist() == [1, 2, 3]


def test_a_saved_model_does_not_clip_new_data_to_the_old_range():
    frame = punched(series())
    higher = frame.assign(a=frame["a"] + 100)
    pd.testing.assert_frame_equal(Imputer("linear").fit(frame).transform(higher), by_pandas(higher))


def test_a_dask_frame_is_filled_across_its_partitions(tune):
    tune(block_rows=128)
    frame = shuffled(punched(panel(3), outage=90)).reset_index(drop=True)
    lazy = dd.from_pandas(frame, npartitions=4)
    filled = linear(lazy)
    assert filled.divisions == lazy.divisions
    pd.testing.assert_frame_equal(filled.compute()[COLUMNS], by_pandas(frame, "site")[COLUMNS])


@pytest.mark.parametrize("dims", [("time", "y", "x"), ("y", "time", "x")])
@pytest.mark.parametrize("chunks", [None, 25])
def test_a_cube_is_interpolated_cell_by_cell_and_land_stays(tune, dims, chunks):
    tune(block_rows=30_000 if chunks else 10**6)
    values = hide(wander(700, 600).reshape(700, 20, 30))
    values[100:650, 3], values[:, 5, 5] = np.nan, np.nan
    times = series(700)["when"].to_numpy()
    cube = xr.DataArray(values, {"time": times}, ("time", "y", "x")).transpose(*dims)
    expected = pd.DataFrame(values.reshape(700, -1)).interpolate(limit_direction="both")
    filled = linear(cube.chunk(y=chunks, time=300) if chunks else cube)
    assert bool(filled.chunks) == bool(chunks)
    np.testing.assert_allclose(filled.transpose("time", ...).to_numpy().reshape(700, -1), expected)


def test_a_job_sorts_a_panel_and_counts_what_it_leaves(impute, verify, tune, tmp_path):
    tune(block_rows=64, chunk_rows=64, piece_bytes=2**13, piece_cells=2**9)
    frame = shuffled(punched(panel(), outage=120)).reset_index(drop=True)
    frame.loc[frame["site"] == "s2", "c"] = np.nan
    frame.to_parquet(source := tmp_path / "in.parquet")
    summary = impute(source, out := tmp_path / "out.parquet", method="linear", max_gap="1d")
    expected, is_long = by_pandas(frame, "site"), in_long_gaps(frame, 24, "site")
    unseen = int(expected[COLUMNS].isna().sum().sum())
    expected[COLUMNS] = expected[COLUMNS].mask(is_long)
    pd.testing.assert_frame_equal(pd.read_parquet(out), expected)
    assert summary.left == {
        "in series that never observe them": unseen,
        "in gaps longer than --max-gap": is_long.sum().sum() - unseen,
    }
    assert "along when, in steps of 1 hour; one for each site" in str(summary)
    assert verify(source, out).ok


def test_a_job_on_a_store_bridges_gaps_of_many_blocks(impute, verify, tune, source, out):
    tune(block_rows=50)
    frame = punched(series(900), outage=400)
    variables = {"x": (("time", "column"), frame[COLUMNS].to_numpy())}
    write_dataset(
        source, variables, {"time": frame["when"].to_numpy()}, encoding={"x": {"chunks": (25, 3)}}
    )
    impute(source, out, method="linear")
    np.testing.assert_allclose(decoded(out)["x"], by_pandas(frame)[COLUMNS])
    assert verify(source, out).ok


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "linear"}, "needs a time, and the data names none"),
        ({"max_gap": 3}, "needs a time"),
        ({"causal": True}, "needs a time"),
        ({"method": "linear", "time": "none"}, "Leave one of them out"),
        ({"method": "linear", "time": "rows", "max_gap": "6h"}, "Give a number of steps"),
        ({"method": "linear", "time": "rows", "max_gap": "6m"}, "such as 90s"),
        ({"method": "linear", "time": "day"}, "no such column"),
        ({"method": "linear", "time": "rows", "group": "site"}, "no such column"),
        ({"method": "mean", "group": "a"}, "has no use for"),
    ],
)
def test_what_cannot_be_done_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        Imputer(**options).fit(punched(series(30))[COLUMNS])


def test_repeated_times_that_nothing_explains_are_not_averaged_unasked():
    frame = punched(panel(3)).drop(columns="site")
    with pytest.raises(InputError, match="tells their series apart"):
        linear(frame)
    assert not linear(frame, group="none")[COLUMNS].isna().any().any()
