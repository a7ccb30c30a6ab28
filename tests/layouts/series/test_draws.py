"""Draws of series: that they look like the data, vary as they should, and ignore blocks."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from filler_dist import Imputer
from filler_dist.methods.series import WINDOW
from tests.support.series import COLUMNS, panel, punched, series, shuffled, wander

OTHERS = ["rain", "skewed", "state", "wind_dir", "gear_low", "gear_high"]


def fitted(data, **options):
    return Imputer(steps=10, progress=False, **options).fit(data)


def stacked(frames, columns):
    return np.array([frame[columns].to_numpy() for frame in frames])


def assert_alike(first, second):
    """Rounding may tip a rare level, or the last digit of a rounded number."""
    numbers = first.select_dtypes("number").columns
    assert np.isclose(first[numbers], second[numbers], atol=0.02, equal_nan=True).mean() > 0.998


def assert_varied(frames, gappy, columns):
    cells, gaps = stacked(frames, columns), gappy[columns].isna().to_numpy()
    assert np.isfinite(cells).all()
    np.testing.assert_array_equal(np.ptp(cells, axis=0) > 0, gaps)


def with_outages(frame, columns, every=100, length=35):
    places = np.arange(len(frame))
    return frame.assign(
        **{x: frame[x].mask((places + 41 * n) % every < length) for n, x in enumerate(columns)}
    )


@pytest.fixture(scope="module")
def weather():
    """Of two windows. The columns that go together also fail together."""
    truth, more = series(WINDOW + 900), wander(WINDOW + 900, 5, seed=7, memory=0.9)
    truth["b"] = truth["a"] + 0.3 * truth["b"]
    truth["rain"] = np.ceil(10 * (more[:, 0] - 0.8).clip(min=0) ** 2) / 10
    truth["skewed"], truth["wind_dir"] = np.exp(more[:, 1]), (25 * more[:, 2]).round() % 360
    truth["state"] = np.array([*"xyz"])[np.digitize(wander(len(truth), 1, 8)[:, 0], [-0.5, 0.5])]
    truth["gear_low"], truth["gear_high"] = 1.0 * (more[:, 3] < 0), 1.0 * (more[:, 3] >= 0)
    gappy = with_outages(truth, ["a", "c", *OTHERS[:-1]])
    gappy["b"] = truth["b"].mask(gappy["a"].isna())
    gappy["gear_high"] = truth["gear_high"].mask(gappy["gear_low"].isna())
    model = fitted(gappy)
    return truth, gappy, model, model.sample(gappy, 4)


def test_a_drawn_outage_is_as_rough_as_the_data_and_joins_its_ends(weather):
    truth, gappy, _, frames = weather
    gaps, real = gappy[COLUMNS].isna().to_numpy(), truth[COLUMNS].diff().std().to_numpy()
    changes = np.diff(stacked(frames, COLUMNS), axis=1) / real
    assert 0.85 < changes[:, gaps[1:] & gaps[:-1]].std() < 1.15
    assert 0.8 < changes[:, gaps[1:] != gaps[:-1]].std() < 1.2
    assert_varied(frames, gappy, COLUMNS)


def test_columns_that_are_missing_together_are_drawn_together(weather):
    truth, gappy, _, frames = weather
    a, b = (stacked(frames, x)[:, gappy["a"].isna()] for x in "ab")
    assert np.corrcoef((a[0] - a[1]), (b[0] - b[1]))[0, 1] > 0.85
    changes = np.diff(stacked(frames, "a") - stacked(frames, "b"))[:, gappy["a"][1:].isna()]
    assert changes.std() < 1.3 * (truth["a"] - truth["b"]).diff().std()


def test_draws_keep_point_masses_skew_resolution_and_bounds(weather):
    truth, gappy, _, frames = weather
    rain, skewed = (stacked(frames, x)[:, gappy[x].isna()] for x in ("rain", "skewed"))
    assert abs((rain == 0).mean() - (truth["rain"] == 0).mean()) < 0.07
    assert 0.7 < rain[rain > 0].mean() / gappy["rain"][gappy["rain"] > 0].mean() < 1.4
    np.testing.assert_allclose(rain, rain.round(1), atol=1e-6)
    assert gappy["skewed"].min() <= skewed.min() < skewed.max() <= gappy["skewed"].max()
    np.testing.assert_allclose(
        np.quantile(skewed, [0.1, 0.5, 0.9]), truth["skewed"].quantile([0.1, 0.5, 0.9]), rtol=0.3
    )


@pytest.mark.parametrize("column", ["state", "gear_low"])
def test_levels_last_as_long_as_they_do_in_the_data(weather, column):
    truth, gappy, _, frames = weather
    drawn, real = stacked(frames, column), truth[column].to_numpy()
    switches = (drawn[:, 1:] != drawn[:, :-1])[:, gappy[column][1:].isna()]
    assert 0.7 < switches.mean() / (real[1:] != real[:-1]).mean() < 1.4
    assert {*drawn[0]} == {*real}
    assert (drawn[0] != drawn[1])[gappy[column].isna()].mean() > 0.2


def test_a_one_hot_group_has_one_level_and_an_angle_goes_round(weather):
    _, gappy, _, frames = weather
    assert (stacked(frames, ["gear_low", "gear_high"]).sum(axis=2) == 1).all()
    angles = (stacked(frames, "wind_dir")[:, gappy["wind_dir"].isna()] + 180) % 360 - 180
    assert 20 < angles.std() < 38
    assert abs(angles.mean()) < 8


def test_blocks_order_and_saving_change_no_draw(weather, tune, tmp_path):
    _, gappy, model, frames = weather
    model.save(tmp_path / "model.safetensors")
    tune(block_rows=1024)
    model = Imputer.load(tmp_path / "model.safetensors")
    assert_alike(model.sample(gappy, 1)[0], frames[0])
    assert_alike(model.sample(shuffled(gappy), 2)[1].sort_index(), frames[1])


def test_a_gap_of_more_than_a_halo_has_no_seam_between_windows(tune):
    truth = series(WINDOW + 1200)[["when"]].assign(a=wander(WINDOW + 1200, 1, memory=0.9995)[:, 0])
    gappy = truth.assign(a=truth["a"].mask(abs(truth.index - WINDOW) < 600))
    frames = (model := fitted(gappy)).sample(gappy, 6)
    changes = np.diff(stacked(frames, "a")) / truth["a"].diff().std()
    assert np.abs(changes).max() < 6
    assert stacked(frames, "a")[:, WINDOW].std() > 3 * truth["a"].diff().std()
    tune(block_rows=512)
    assert_alike(model.sample(gappy, 1)[0], frames[0])


def test_draws_differ_in_their_parameters_too():
    """With one fitted mean, the mean of 1,800 drawn steps would vary far less than that of 60."""
    values = np.random.default_rng(0).normal(size=1860)
    gappy = pd.DataFrame({"a": np.where(np.arange(1860) < 60, values, np.nan)})
    model = Imputer(steps=60, time="rows", progress=False).fit(gappy[:60])
    assert 0.5 < stacked(model.sample(gappy, 16), "a")[:, 60:].mean(axis=1).std() * 60**0.5 < 2


@pytest.mark.parametrize("is_text", [False, True])
def test_the_label_informs_draws_and_nothing_else(is_text):
    truth = series(800).assign(a=wander(800, 1, memory=0.6)[:, 0])
    label = np.where(truth["a"] > 0, "high", "low") if is_text else truth["a"] + 0.2 * truth["b"]
    gappy = with_outages(truth.assign(y=label), ["a"])
    model, gaps = fitted(gappy, label="y", time="when"), gappy["a"].isna()
    (told,), (untold,) = (model.sample(x, 1) for x in (shuffled(gappy), gappy.drop(columns="y")))
    assert told["a"][gaps].corr(truth["a"]) > 0.5 > untold["a"][gaps].corr(truth["a"])
    assert 0.8 < untold["a"][gaps].std() / truth["a"].std() < 1.25
    assert_alike(model.transform(gappy.drop(columns="y")), model.transform(gappy))


def test_stations_that_all_fail_at_once_are_drawn_together():
    rng = np.random.default_rng(0)
    truth = 5 * rng.normal(size=6) + wander(900, 1, memory=0.8) + 0.2 * rng.normal(size=(900, 6))
    is_out = np.arange(900) % 150 > 120
    values = np.where(is_out[:, None] | (rng.random(truth.shape) < 0.1), np.nan, truth)
    gappy = xr.DataArray(values, dims=("time", "station"), name="x")
    drawn = np.vstack([x[is_out] for x in fitted(gappy, group="station").sample(gappy, 4)])
    assert np.corrcoef(drawn.T).min() > 0.8
    np.testing.assert_allclose(drawn.std(axis=0), truth.std(axis=0), rtol=0.25)


def test_a_constant_is_one_value_in_a_series_and_drawn_only_where_it_is_never_seen(tune):
    truth = panel(24, 10)
    number = truth["site"].str[1:].astype(int)
    truth = truth.assign(age=20 + 2.1 * number, height=150.0 + number + number % 5)
    gappy = punched(truth.assign(ward=np.array([*"ABC"])[number % 3]), columns=["age", "ward", "a"])
    gappy.loc[is_unseen := number.isin([3, 20]), ["height", "ward", "b"]] = np.nan
    frames = (model := fitted(gappy)).sample(gappy, 5)
    assert (frames[0].groupby("site")[["age", "height", "ward"]].nunique() == 1).all().all()
    pd.testing.assert_series_equal(frames[0]["age"], truth["age"], check_exact=True)
    assert_varied(frames, gappy, ["a", "b", "height"])
    assert np.abs(stacked(frames, "height") - truth["height"].to_numpy())[:, is_unseen].mean() < 5
    assert len({*stacked(frames, "ward")[:, number == 3].ravel()}) > 1
    tune(block_rows=256)
    assert_alike(model.sample(shuffled(gappy), 1)[0].sort_index(), frames[0])


def test_blocks_change_no_draw_of_a_panel_with_outages_across_windows(tune):
    truth = panel(3, WINDOW + 700)
    gappy = punched(truth.assign(y=truth["a"] + truth["c"]), 0.1)
    steps = gappy.groupby("site").cumcount()
    gappy.loc[abs(steps - WINDOW) < 40, "a"] = np.nan
    gappy.loc[(abs(steps - WINDOW) < 500) & (gappy["site"] == "s1"), "b"] = np.nan
    (whole,) = (model := fitted(gappy, label="y", group="site")).sample(gappy, 1)
    tune(block_rows=2048)
    assert_alike(model.sample(shuffled(gappy), 1)[0].sort_index(), whole)


@pytest.mark.parametrize("make", [series, panel])
def test_under_causal_later_rows_change_no_draw(make):
    gappy = punched(make(), outage=30)
    model, is_early = fitted(gappy, causal=True, max_gap=20), gappy["when"] < "2024-01-05"
    frames = model.sample(gappy, 2)
    assert_alike(model.sample(gappy[is_early], 1)[0], frames[0][is_early])
    stays = model.transform(gappy)[COLUMNS].isna()
    pd.testing.assert_frame_equal(frames[1][COLUMNS].isna(), stays)
    assert (frames[0] != frames[1])[COLUMNS].to_numpy()[
        gappy[COLUMNS].isna() & ~stays
    ].mean() > 0.95


def test_rows_that_share_a_step_or_a_time_vary_as_such_rows_do():
    rng = np.random.default_rng(0)
    hours = np.r_[rng.exponential(size=300).cumsum()].repeat(2)
    truth = pd.DataFrame(wander(4000, memory=0.995)[(10 * hours).astype(int)], columns=COLUMNS)
    truth += 0.1 * rng.normal(size=truth.shape)
    gappy = punched(truth.assign(when=pd.Timestamp(2024, 1, 1) + pd.to_timedelta(hours, "h")))
    frames = (model := fitted(gappy, time="when", group="none")).sample(gappy, 3)
    assert_varied(frames, gappy, COLUMNS)
    is_half_seen = gappy["a"][::2].isna().to_numpy() != gappy["a"][1::2].isna().to_numpy()
    assert 0.1 < np.diff(stacked(frames, "a"))[:, ::2][:, is_half_seen].std() < 0.19
    assert_alike(model.sample(shuffled(gappy), 1)[0].sort_index(), frames[0])


@pytest.mark.parametrize("steps", [4, 12, 60])
def test_a_tiny_lone_column_has_draws(steps):
    gappy = series(steps)[["when", "a"]]
    gappy.loc[[1, steps - 1], "a"] = np.nan
    assert_varied(fitted(gappy, time="when").sample(gappy, 8), gappy, ["a"])


@pytest.mark.parametrize("spell", [1, 8])
def test_a_large_category_is_drawn(spell):
    rng, truth = np.random.default_rng(0), series(1600)
    codes = rng.integers(300 if spell > 1 else 130, size=1600 // spell).repeat(spell)
    truth = truth.assign(crew=[f"c{x}" for x in codes], a=truth["a"] + codes / 40)
    gappy = with_outages(truth, ["crew", "a"])
    frames = fitted(gappy, time="when", categorical=["crew"]).sample(gappy, 3)
    crews, gaps = stacked(frames, "crew"), gappy["crew"].isna()
    assert {*crews.ravel()} <= {*truth["crew"]}
    assert (crews[0] != crews[1])[gaps].mean() > 0.6
    assert 0.7 < spell * (crews[:, 1:] != crews[:, :-1])[:, gaps[1:]].mean() < 1.4
    assert (frames[0]["a"] != frames[1]["a"])[gappy["a"].isna()].mean() > 0.9


def test_fills_and_draws_keep_an_exact_sum_and_may_still_leave_the_range_of_the_fit():
    truth = series().round(dict.fromkeys(COLUMNS, 2))
    gappy = punched(truth := truth.assign(c=(truth["a"] + truth["b"]).round(2)))
    model = fitted(gappy)
    for filled in model.transform(gappy), *model.sample(gappy, 1):
        np.testing.assert_allclose(filled["a"] + filled["b"], filled["c"], atol=1e-6)
    later = gappy.assign(a=gappy["a"] + 6, c=gappy["c"] + 6)
    misses = (model.transform(later)["a"] - truth["a"] - 6)[later["a"].isna() & later["c"].isna()]
    assert misses.abs().mean() < 1


def test_a_job_on_a_cluster_gives_the_same_draws(weather, impute, verify, tune, tmp_path):
    _, gappy, model, frames = weather
    tune(block_rows=2048)
    (mixed := shuffled(gappy)).to_parquet(source := tmp_path / "in.parquet", index=False)
    impute(source, out := tmp_path / "out.parquet", model=model, draws=2)
    written = pd.read_parquet(out).query("draw == 1").set_axis(mixed.index).sort_index()
    assert_alike(frames[1], written)
    assert verify(source, out, model=model).ok
