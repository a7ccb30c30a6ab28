"""Angles are filled on the circle, by every method and in every layout."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import circmean

from filler_dist import Imputer, InputError, evaluate
from tests.support.helpers import decoded, hide

WIND = {"standard_name": "wind_from_direction", "units": "degree"}


def apart(a, b):
    return np.abs((np.asarray(a) - b + 180) % 360 - 180)


def northerly(shape=600):
    return np.degrees(np.random.default_rng(0).vonmises(0, 8, shape)) % 360


def fitted(data, method="mean", **options):
    return Imputer(method, progress=False, **options).fit(data)


@pytest.mark.parametrize("method", ["mean", "filler", "guided"])
def test_a_northerly_wind_is_filled_from_the_north(tmp_path, impute, verify, method):
    speed = np.random.default_rng(1).gamma(4, 1, 600).round(1)
    table = pd.DataFrame({"speed": speed, "wind_dir": hide(northerly().round(), 0.1)})
    table.to_csv(source := tmp_path / "in.csv", index=False)
    summary = impute(source, tmp_path / "out.csv", method=method, steps=60)
    fills = pd.read_csv(tmp_path / "out.csv").wind_dir[table.wind_dir.isna()]
    assert fills.between(0, 360).all()
    assert apart(fills, 0).mean() < 25
    assert apart(fills, 0).max() < 90
    assert summary.circular == ["wind_dir"]
    assert verify(source, tmp_path / "out.csv").ok


@pytest.mark.parametrize("method", ["filler", "guided"])
def test_a_wind_from_anywhere_follows_the_other_columns_with_no_seam(tmp_path, method):
    truth = np.random.default_rng(0).uniform(0, 360, 1500)
    table = pd.DataFrame({"u": np.sin(np.radians(truth)), "v": np.cos(np.radians(truth))})
    truth = (truth + np.random.default_rng(2).normal(0, 4, 1500)) % 360  # for std to measure
    table["vane"], gaps = hide(truth, 0.2), np.isnan(hide(truth, 0.2))
    fitted(table, method, steps=150, circular="vane").save(tmp_path / "model")
    imputer = Imputer.load(tmp_path / "model")
    filled = imputer.transform(table).vane
    assert apart(filled, truth)[gaps].max() < 30
    np.testing.assert_array_equal(filled[~gaps], truth[~gaps])
    error, of_the_mean = imputer.model_.fits[0].validation.columns[2]
    assert of_the_mean == pytest.approx(180 / 3**0.5, rel=0.15)  # of any guess, on the circle
    assert error < of_the_mean / 5
    if method == "guided":
        std = imputer.transform(table, return_std=True)[1].vane
        assert 0.8 < np.mean((apart(filled, truth) <= 1.645 * std)[gaps]) < 0.98


@given(st.floats(0, 360), st.sampled_from([0, -180]), st.integers(0, 99))
def test_the_mean_is_scipys_circular_mean_in_the_columns_own_range(centre, start, seed):
    angles = (np.random.default_rng(seed).normal(centre, 40, 50) - start) % 360 + start
    fill = fitted(frame := pd.DataFrame({"a": [*angles, np.nan]}), circular="a").transform(frame)
    assert angles.min() <= fill.a.iloc[-1] <= angles.max()
    expected = circmean(angles, start + 360, start)
    nearest = min(apart(end, expected) for end in (angles.min(), angles.max()))
    is_inside = angles.min() <= expected <= angles.max()
    assert apart(fill.a.iloc[-1], expected) == pytest.approx(0 if is_inside else nearest, abs=1e-6)


@pytest.mark.parametrize(
    ("name", "attrs", "scale", "is_angle"),
    [
        ("WindDir10m", {}, 1, True),
        ("wd", {}, 1, True),
        ("wind_deg", {}, 1, True),
        ("Heading (deg)", {}, 1, True),
        ("x", WIND, 1, True),
        ("x", {"long_name": "Mean wave direction", "units": "Degree true"}, 1, True),
        ("azimuth", {"units": "rad"}, np.pi / 180, True),
        ("weight", {}, 1, False),
        ("dirt", {}, 1, False),
        ("wind_dir_std", {}, 1, False),
        ("direction", {}, 1 / 90, False),
        ("bearing", {}, 3, False),
        ("bearing", {"units": "K"}, 1, False),
        ("temperature", {"units": "degrees"}, 1, False),
    ],
)
def test_angles_are_known_by_their_attributes_or_by_name_and_range(name, attrs, scale, is_angle):
    values = hide(northerly(), 0.1) * scale
    imputer = fitted(xr.Dataset({name: ("n", values, attrs)}))
    expected = circmean(values, 360 * scale, nan_policy="omit") if is_angle else np.nanmean(values)
    np.testing.assert_allclose(imputer.statistics_, expected)


def test_the_option_turns_it_off_and_takes_only_numbers():
    table = pd.DataFrame({"course": hide(northerly()), "town": "a"})
    np.testing.assert_allclose(fitted(table, circular="none").statistics_[0], table.course.mean())
    with pytest.raises(InputError, match="town, which is no number"):
        fitted(table, circular="town")


def test_z_scores_go_the_shorter_way_round():
    table = pd.DataFrame({"wind_dir": hide(northerly())})
    scores = fitted(table, standardize=True).transform(table).wind_dir
    assert (scores[table.wind_dir.isna()] == 0).all()
    assert np.corrcoef(scores, ((table.wind_dir + 180) % 360).fillna(180))[0, 1] > 0.99
    assert scores[table.wind_dir.notna()].std() == pytest.approx(1, abs=0.05)


@pytest.fixture(scope="module")
def turning():
    """A wind that turns all the way round across the map, and its speed."""
    t, y, x = np.indices((6, 32, 32))
    truth = ((x * 11.25 + y * 2 + t * 3) % 360).astype("f4")
    dims, speed = ("time", "lat", "lon"), hide(np.sin(y / 5).astype("f4"), 0.1, 2)
    return truth, xr.Dataset({"d": (dims, hide(truth, 0.2), WIND), "speed": (dims, speed)})


@pytest.mark.parametrize(
    "options",
    [{"method": "mean", "tile": 16}, {"method": "mean"}, {"method": "guided", "uncertainty": True}],
)
def test_a_grid_of_directions(turning, source, out, impute, verify, options):
    truth, grid = turning
    grid.to_zarr(source, consolidated=False)
    summary = impute(source, out, steps=20, **options)
    filled, gaps = decoded(out), grid.d.isnull().to_numpy()
    assert np.nanmax(apart(filled.d, truth)[gaps]) < 20
    assert filled.d.min() >= 0
    assert summary.circular == ["d"]
    assert verify(source, out).ok
    xr.testing.assert_allclose(Imputer.load(out).transform(grid).d, filled.d, atol=1e-2)
    if "uncertainty" in options:
        assert 0 < np.nanmedian(filled.d_std.to_numpy()[gaps]) < 10
        assert summary.fits[0].check["columns"].keys() == {"d", "speed"}
        assert summary.fits[0].check["columns"]["d"]["error"] < 10


def test_a_grids_z_scores(turning, source, out, impute, verify):
    turning[1].to_zarr(source, consolidated=False)
    impute(source, out, tile=16, standardize=True)
    scores = decoded(out).d
    assert np.abs(scores).max() < 2.5  # of six values, none can be further out
    assert (scores.where(turning[1].d.isnull()).fillna(0) == 0).all()
    assert verify(source, out).ok


def test_an_evaluation_scores_the_shorter_way_round(turning):
    table = pd.DataFrame({"wind_dir": northerly(), "speed": np.arange(600.0) % 7})
    for data, name, options in ((table, "wind_dir", {}), (turning[1], "d", {"tile": 16})):
        found = evaluate(
            data, "guided", patterns="random", rates=0.1, steps=10, progress=False, **options
        )
        (trial,) = found.families[0].trials
        errors = {method: x.columns[name]["rmse"] for method, x in trial.scores.items()}
        assert max(errors.values()) < 32, errors
