"""A fill is a value that its column could hold, and the summary says what may be no gap."""

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from filler_dist import Imputer, InputError
from filler_dist.stats.support import Support
from tests.support.helpers import decoded, hide, write_dataset


def fitted(data, method, **options):
    steps = {} if method == "mean" else {"steps": 60}
    return Imputer(method, progress=False, **steps | options).fit(data)


@pytest.fixture(scope="module")
def weather():
    rng = np.random.default_rng(0)
    humidity = rng.uniform(20, 100, 2000).round()
    rain = rng.gamma(1, 0.5, 2000) * (rng.random(2000) < 0.05)
    columns = {
        "rain": rain.round(1),
        "answer": rng.choice([1, 2, 7, 9], 2000),
        "claims": rng.poisson(0.3, 2000),
        "level": (humidity / 7 + rng.normal(size=2000)) // 0.25 * 0.25,
        "exact": humidity + rng.normal(size=2000),
    }
    gappy = {name: hide(x, 0.1, seed) for seed, (name, x) in enumerate(columns.items())}
    return pd.DataFrame({"humidity": humidity, **gappy})


@pytest.mark.parametrize("method", ["guided", "filler"])
def test_a_models_fills_are_values_that_the_column_holds(weather, tmp_path, impute, method):
    weather.to_csv(tmp_path / "in.csv", index=False)
    impute(tmp_path / "in.csv", tmp_path / "out.csv", method=method, steps=60)
    filled = pd.read_csv(tmp_path / "out.csv")
    assert not filled.isna().any(axis=None)
    assert set(filled.answer) == {1, 2, 7, 9}
    assert set(filled.claims) == set(weather.claims.dropna())
    assert (filled.level % 0.25 == 0).all()
    assert (filled.exact != filled.exact.round(6))[weather.exact.isna()].all()
    texts = pd.read_csv(tmp_path / "out.csv", dtype=str).rain
    assert texts.str.fullmatch(r"\d\.\d").all()
    if method == "guided":
        assert (filled.rain > 0).mean() < (weather.rain.dropna() > 0).mean() + 0.01


def test_a_lone_column_and_integers_in_an_array_get_one_of_their_values(weather):
    lone = fitted(weather[["answer"]], "guided").transform(weather[["answer"]])
    assert set(lone.answer) == {1, 2, 7, 9}
    codes = weather[["answer", "humidity"]].fillna(-1).to_numpy("i2")
    assert set(fitted(codes, "guided", missing=-1).transform(codes)[:, 0]) == {1, 2, 7, 9}


def test_a_rounded_fill_steps_off_a_marker_by_the_resolution():
    change = np.append(np.arange(-30, 31) / 10, np.nan)  # the mean is the marker
    table = pd.DataFrame({"change": change})
    assert (
        fitted(table, "guided", missing=0).transform(table).change[[30, 61]].tolist() == [0.1] * 2
    )


def test_filler_refuses_a_range_that_its_type_cannot_hold():
    values = hide(np.random.default_rng(0).uniform(-3e38, 3e38, (50, 2))).astype("f4")
    with pytest.raises(InputError, match="wider than float32"):
        fitted(values, "filler")


def test_a_saved_model_rounds_alike(weather, tmp_path):
    imputer = fitted(weather, "filler")
    imputer.save(tmp_path / "model")
    again = Imputer.load(tmp_path / "model").transform(weather)
    pd.testing.assert_frame_equal(again, imputer.transform(weather))


@given(st.integers(1, 50), st.integers(0, 6), st.sampled_from(["f4", "f8"]), st.integers(0, 99))
def test_estimates_go_to_the_nearest_multiple_of_the_resolution(units, decimals, dtype, seed):
    rng = np.random.default_rng(seed)
    counts = np.append(rng.integers(-500, 500, 60), [0, 1]) * units
    cells = np.array([float(f"{count}e-{decimals}") for count in counts]).astype(dtype)
    step = units / 10**decimals
    estimates = (cells + rng.uniform(-0.4, 0.4, len(cells)) * step).astype(dtype)
    rounded = Support.of([(0, cells)]).nearest(estimates[:, None])[:, 0]
    assert rounded.tobytes() == cells.tobytes()


def test_mean_writes_the_mean_wherever_the_type_can_hold_it(weather, tmp_path, impute, verify):
    claims, gaps = weather[["humidity", "claims"]], weather.claims.isna()
    claims.to_csv(tmp_path / "in.csv", index=False, float_format="%g")
    claims.astype({"claims": "Int64"}).to_parquet(tmp_path / "in.parquet")
    for suffix in ("csv", "parquet"):
        impute(tmp_path / f"in.{suffix}", tmp_path / f"out.{suffix}")
        assert verify(tmp_path / f"in.{suffix}", tmp_path / f"out.{suffix}").ok
    mean = np.nanmean(claims.claims)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv").claims[gaps], mean)
    np.testing.assert_allclose(fitted(claims, "mean").transform(claims).claims[gaps], mean)
    assert set(pq.read_table(tmp_path / "out.parquet")["claims"].to_numpy()[gaps]) == {0}


def test_a_column_that_is_blank_at_one_level_of_another_is_named(tmp_path, impute, tune):
    tune(chunk_rows=100, block_rows=100)
    rng = np.random.default_rng(0)
    sex, smokes = rng.choice(["f", "m"], 400), rng.integers(0, 2, 400)
    table = pd.DataFrame({"age": hide(rng.normal(40, 9, 400)), "sex": sex, "smokes": smokes})
    table["births"] = np.where(sex == "f", rng.poisson(1, 400), np.nan)
    table["a_day"] = np.where(smokes, rng.normal(10, 3, 400), np.nan)
    table.to_csv(tmp_path / "in.csv", index=False)
    summary = impute(tmp_path / "in.csv", tmp_path / "out.csv")
    assert sorted(summary.blank_at, key=str) == [
        {"blank": ["a_day"], "column": "smokes", "level": 0, "rows": (smokes == 0).sum()},
        {"blank": ["births"], "column": "sex", "level": "m", "rows": (sex == "m").sum()},
    ]
    assert f"births, in all {(sex == 'm').sum()} rows where sex is m" in str(summary)

    table.loc[np.flatnonzero(sex == "m")[-1], "births"] = 0  # one answer, in the last block
    table.to_csv(tmp_path / "in.csv", index=False)
    summary = impute(tmp_path / "in.csv", tmp_path / "out.csv", overwrite=True)
    assert [skip["blank"] for skip in summary.blank_at] == [["a_day"]]


@pytest.mark.parametrize("seed", range(5))
def test_gaps_that_fall_at_random_get_no_remark(seed):
    codes = np.random.default_rng(seed).geometric(0.4, (300, 20))
    assert fitted(pd.DataFrame(hide(codes, 0.6, seed)), "mean").report_["blank_at"] == []


@pytest.mark.parametrize("option", ["missing", "not_missing", "circular"])
def test_an_option_for_a_variable_that_is_only_copied_is_refused(source, out, impute, option):
    quality = "n", np.arange(40, dtype="i1") % 3, {"flag_values": [0, 1, 2]}
    write_dataset(source, {"t": ("n", hide(np.arange(40.0))), "quality": quality})
    with pytest.raises(InputError, match="quality, which is neither filled nor used"):
        impute(source, out, **{option: "quality" if option == "circular" else "quality=2"})
    assert not out.exists()


def test_flags_that_are_asked_for_get_one_of_their_values(source, out, impute):
    cover = "n", np.array([0, 20, 20, -1, 0, 20], "i1"), {"flag_values": [0, 20]}
    write_dataset(source, {"cover": cover})
    impute(source, out, variables="cover", missing=-1)
    assert decoded(out).cover.to_numpy().tolist() == [0, 20, 20, 20, 0, 20]


def test_the_summary_names_the_outputs_format(weather, tmp_path, impute):
    weather.to_csv(tmp_path / "in.csv", index=False)
    summary = impute(tmp_path / "in.csv", f"{tmp_path}/outdir/")
    assert summary.format == "Zarr"
    assert "Written as      Zarr" in str(summary)


@pytest.mark.parametrize("suffix", ["nc", "parquet", "csv.gz"])
def test_a_file_output_is_not_called_a_damaged_model(weather, tmp_path, out, impute, suffix):
    weather.to_csv(tmp_path / "in.csv", index=False)
    impute(tmp_path / "in.csv", tmp_path / f"out.{suffix}")
    with pytest.raises(InputError, match="only Zarr and Icechunk hold their model"):
        impute(tmp_path / "in.csv", out, model=tmp_path / f"out.{suffix}")


def test_a_notebook_shows_a_tiled_imputer_with_its_tiles():
    field = hide(np.sin(np.indices((4, 32, 32)).sum(axis=0) / 9), 0.2)
    view = fitted(xr.DataArray(field, dims=("time", "lat", "lon")), "guided", steps=2, tile=16)
    html = view._repr_html_()
    assert "guided on tiles of 16 x 16" in html
    assert "along time, lat, lon, with 1 feature of data" in html
    assert "rows" not in html.partition("Tiles")[2].partition("SHA-256")[0]
