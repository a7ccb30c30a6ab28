"""`guided` along time: what a fill draws on, and what it must not."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from filler_dist import Imputer, InputError
from filler_dist.methods.series import WINDOW
from tests.support.helpers import decoded, hide, write_dataset
from tests.support.series import COLUMNS, by_pandas, error, panel, punched, series, shuffled, wander

STEPS = 10


def fitted(data, **options):
    return Imputer(steps=STEPS, progress=False, **options).fit(data)


def assert_alike(first, second):
    np.testing.assert_allclose(first[COLUMNS], second[COLUMNS], atol=2e-3)


@pytest.fixture(scope="module")
def long():
    """Of several windows, with an outage of the whole logger."""
    truth = series(2 * WINDOW + 500)
    truth["c"] = truth["a"] - truth["b"] + 0.1 * truth["c"]
    gappy = punched(truth, outage=300)
    gappy.loc[1000:1002, COLUMNS] = np.nan
    return truth, gappy, fitted(gappy)


def test_it_beats_both_the_line_and_the_rows_alone(long):
    truth, gappy, model = long
    filled, by_rows = model.transform(gappy), fitted(gappy, time="none").transform(gappy)
    rivals = error(by_pandas(gappy), truth, gappy), error(by_rows, truth, gappy)
    assert error(filled, truth, gappy) < 0.8 * min(rivals)
    assert error(filled[1000:1003], truth[1000:1003], gappy[1000:1003]) < 0.6


def test_validation_gives_the_error_by_the_length_of_the_gap(long):
    lengths = long[2].report_["fits"][0]["check"]["by_length"]
    assert [x["gaps"] for x in lengths] == ["1 to 3 steps", "4 to 24 steps", "over 24 steps"]
    assert lengths[0]["linear_error"] < lengths[2]["linear_error"] > lengths[2]["error"]


def test_intervals_hold_the_truth(long):
    truth, gappy, model = long
    gappy = punched(truth, seed=5)
    filled, std = model.transform(gappy, return_std=True)
    inside = (filled[COLUMNS] - truth[COLUMNS]).abs() <= 1.645 * std[COLUMNS]
    assert 0.8 < inside.to_numpy()[gappy[COLUMNS].isna()].mean() < 0.97
    pd.testing.assert_frame_equal(filled, model.transform(gappy))


@pytest.mark.parametrize("rows", [700, 1024])
def test_blocks_change_no_fill(long, tune, rows):
    _, gappy, model = long
    whole = model.transform(gappy)
    tune(block_rows=rows)
    assert_alike(model.transform(gappy), whole)
    assert_alike(model.transform(dd.from_pandas(gappy, npartitions=3)).compute(), whole)


def test_shuffling_the_rows_changes_no_fill_even_with_a_new_fit(long):
    _, gappy, model = long
    mixed = shuffled(gappy)
    assert_alike(fitted(mixed).transform(mixed).sort_index(), model.transform(gappy))


def test_absent_rows_count_as_gaps(long):
    _, gappy, model = long
    rest = gappy.drop(range(1000, 1003))
    assert_alike(model.transform(rest), model.transform(gappy).loc[rest.index])


def test_a_saved_model_fills_the_same_and_needs_the_time(long, tmp_path):
    _, gappy, model = long
    model.save(tmp_path / "model.safetensors")
    loaded = Imputer.load(tmp_path / "model.safetensors")
    pd.testing.assert_frame_equal(loaded.transform(gappy), model.transform(gappy))
    assert_alike(loaded.transform(gappy.astype({"when": str})), model.transform(gappy))
    assert not loaded.transform(gappy[1001:1002])[COLUMNS].isna().any().any()
    with pytest.raises(InputError, match="takes the time from when"):
        loaded.transform(gappy[COLUMNS])


def test_a_job_on_a_cluster_gives_the_same(long, impute, verify, tune, tmp_path):
    _, gappy, model = long
    tune(block_rows=1024, chunk_rows=512, piece_bytes=2**17, piece_cells=2**15)
    shuffled(gappy).to_parquet(source := tmp_path / "in.parquet")
    impute(source, out := tmp_path / "out.parquet", model=model, uncertainty=True)
    filled, std = model.transform(gappy, return_std=True)
    written = pd.read_parquet(out).sort_index()
    assert_alike(written, filled)
    np.testing.assert_allclose(written["a_std"], std["a"], rtol=0.02)
    assert verify(source, out, model=model).ok


def test_uneven_times_are_no_worse_than_the_line():
    rng = np.random.default_rng(0)
    hours = rng.exponential(size=1500).cumsum()
    truth = pd.DataFrame(np.sin(hours[:, None] / [5, 7, 11]), columns=COLUMNS)
    truth["when"] = pd.Timestamp(2024, 1, 1) + pd.to_timedelta(hours, "h")
    gappy = punched(truth)
    assert error(fitted(gappy).transform(gappy), truth, gappy) <= 1.1 * error(
        by_pandas(gappy), truth, gappy
    )


def test_columns_that_time_says_nothing_about_lose_nothing():
    truth = series(1000)
    angle = np.random.default_rng(0).random((1000, 1))
    others = pd.DataFrame(np.sin(9 * angle * [1, 1.5, 2, 2.5, 3]), columns=[*"bcdef"])
    gappy = punched(truth := truth.assign(**others), 0.15, columns=[*"abcdef"])
    ours, by_rows = (Imputer(steps=60, time=x).fit_transform(gappy) for x in (None, "none"))
    errors = [(x[[*"abcdef"]] - truth[[*"abcdef"]]).std() for x in (ours, by_rows)]
    assert errors[0]["a"] < 0.3 * errors[1]["a"]
    assert errors[0][1:].mean() < 1.15 * errors[1][1:].mean()


def test_a_column_of_noise_is_no_worse_than_its_mean():
    truth = series(1500).assign(c=np.random.default_rng(3).normal(size=1500))
    gappy = punched(truth, columns=["a", "b"]).pipe(punched, 0.1, seed=4, columns=["c"])
    misses = fitted(gappy).transform(gappy)["c"] - truth["c"]
    assert misses.std() < 1.03 * (gappy["c"].fillna(gappy["c"].mean()) - truth["c"]).std()


def test_a_lone_column_is_filled_from_its_neighbours():
    truth = series().set_index("when")["a"]
    gappy = truth.mask(np.arange(len(truth)) % 3 == 1)
    assert (fitted(gappy).transform(gappy) - truth).std() < 0.2 * truth.std()


def test_categories_and_angles_follow_their_neighbours():
    truth = series(1200)
    truth["state"] = np.where(truth["a"].rolling(9, min_periods=1).mean() > 0, "up", "down")
    truth["wind_dir"] = (40 * truth["b"]).round() % 360
    gappy = punched(truth, columns=["state", "wind_dir"])
    filled = fitted(gappy).transform(gappy)
    assert (filled["state"] == truth["state"])[gappy["state"].isna()].mean() > 0.9
    assert ((filled["wind_dir"] - truth["wind_dir"] + 180) % 360 - 180).abs().max() < 45


def test_no_fill_reads_across_the_border_of_a_group(tune):
    tune(block_rows=256)
    gappy = punched(panel())
    gappy["when"] = pd.date_range("2024-01-01", periods=len(gappy), freq="h")  # end to end
    model, is_other = fitted(gappy, group="site"), gappy["site"] != "s2"
    changed = gappy.copy()
    changed.loc[is_other, COLUMNS] *= -3
    own = model.transform(gappy)[~is_other]
    assert_alike(model.transform(changed)[~is_other], own)
    assert_alike(model.transform(gappy[~is_other]), own)


@pytest.mark.parametrize("rows", [64, 10_000])
def test_a_constant_field_is_one_value_in_each_group(tune, rows):
    tune(block_rows=rows)
    truth = panel(30, 20)
    number = truth["site"].str[1:].astype(int)
    truth = truth.assign(
        age=20 + 2.1 * number, height=150.0 + number, ward=np.array([*"ABC"])[number % 3]
    )
    gappy = punched(truth, 0.4, columns=["age", "height", "ward", "a"])
    gappy.loc[number.isin([2, 27]), ["height", "ward"]] = np.nan
    filled = fitted(gappy := shuffled(gappy)).transform(gappy).sort_index()
    assert (
        (filled.groupby("site")[["age", "height", "ward"]].nunique(dropna=False) == 1).all().all()
    )
    pd.testing.assert_series_equal(filled["age"], truth["age"], check_exact=True)
    heights = filled.groupby("site")["height"].first()
    assert heights["s2"] < 160 < 170 < heights["s27"]  # as their ages suggest


def stations(count, steps):
    """They share one fast signal, which no station's own past tells."""
    rng = np.random.default_rng(0)
    shared = wander(steps, 1, memory=0.6)
    return 5 * rng.normal(size=count) + shared + 0.1 * rng.normal(size=(steps, count))


def test_groups_that_share_their_times_inform_each_other():
    values = stations(5, 1500)
    wide = pd.DataFrame(values).assign(when=series(1500)["when"])
    truth = wide.melt("when", var_name="site", value_name="a").astype({"site": str})
    gappy = punched(truth, 0.2, columns=["a"])
    filled = Imputer(steps=60, progress=False).fit_transform(gappy)
    line = Imputer("linear").fit_transform(gappy)
    assert (filled["a"] - truth["a"]).std() < 0.5 * (line["a"] - truth["a"]).std()


def test_a_network_has_one_model_for_any_stations(impute, verify, tune, source, out):
    truth = stations(600, 200).astype(np.float32)
    gappy = hide(truth, 0.2)
    gappy[:, 7] = np.nan
    write_dataset(
        source, {"x": (("time", "station"), gappy)}, encoding={"x": {"chunks": (50, 100)}}
    )
    tune(block_rows=15_000)
    summary = impute(source, out, method="guided", steps=60)
    filled = decoded(out)["x"].to_numpy()
    assert summary.left == {"in series that never observe them": 200}
    line = pd.DataFrame(gappy).interpolate(limit_direction="both").to_numpy()
    assert np.nanstd(filled - truth) < 0.5 * np.nanstd(line - truth)
    assert verify(source, out).ok

    tune(block_rows=10**6)
    fewer = xr.DataArray(gappy[:, :128], dims=("time", "station"), name="x")
    np.testing.assert_allclose(Imputer.load(out).transform(fewer), filled[:, :128], atol=5e-3)


@pytest.mark.parametrize("make", [series, panel])
@pytest.mark.parametrize("jitter", [0, 40])
def test_under_causal_later_rows_change_no_fill(make, jitter):
    gappy = punched(make(), outage=30)
    model = fitted(gappy, causal=True, max_gap=20)
    minutes = np.random.default_rng(0).integers(jitter + 1, size=len(gappy))
    gappy["when"] += pd.to_timedelta(minutes, "min")
    is_past = gappy["when"] < pd.Timestamp(2024, 1, 5, 0, 20)
    changed = gappy.copy()
    changed.loc[~is_past, COLUMNS] = -changed.loc[~is_past, COLUMNS].fillna(1).to_numpy()
    past = model.transform(gappy)[is_past]
    assert_alike(model.transform(changed)[is_past], past)
    assert_alike(model.transform(gappy[is_past]), past)


def test_a_row_model_refuses_max_gap():
    model = fitted(frame := punched(series(60)), time="none").set_params(max_gap=3)
    with pytest.raises(InputError, match="fills each row on its own"):
        model.transform(frame)
