"""Categories of many levels, and keys: they inform, and a category gets one of its own levels."""

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import filler_dist
from filler_dist import Imputer

QUICK = {"steps": 40, "progress": False}


def houses(rows=2400, postcodes=300):
    """The noise of the price is 0.2, and the postcode's effect 1."""
    rng = np.random.default_rng(0)
    code, effects = rng.integers(postcodes, size=rows), rng.normal(size=(2, postcodes))
    size, noise = rng.normal(size=(2, rows))
    truth = pd.DataFrame(
        {
            "postcode": [f"P{number}" for number in code],
            "town": [f"T{number % 30}" for number in code],
            "height": effects[1, code],
            "size": size,
            "price": effects[0, code] + 0.5 * size + 0.2 * noise,
        }
    )
    return truth, truth.mask(rng.random(truth.shape) < [0.03, 0.1, 0.1, 0, 0.2])


def error(filled, truth, gappy):
    """Of the prices whose postcode is known."""
    return (filled.price - truth.price)[gappy.price.isna() & gappy.iloc[:, 0].notna()].std()


@pytest.fixture(scope="module")
def fitted():
    truth, gappy = houses()
    gappy.loc[0], gappy.loc[1] = ["lone", "T0", 7.25, 0.0, 9.5], ["sole", "T1", -7.0, 0.0, -9.0]
    return truth, gappy, Imputer(**QUICK).fit(gappy)


def test_a_level_informs_and_is_filled(fitted):
    truth, gappy, imputer = fitted
    filled, std = imputer.transform(gappy, return_std=True)
    by_postcode = gappy.assign(price=gappy.groupby("postcode").price.transform("mean"))
    assert error(filled, truth, gappy) < 0.6 * error(by_postcode, truth, gappy)
    is_gap = gappy.price.isna()
    assert 0.82 < ((filled.price - truth.price).abs() < 1.645 * std.price)[is_gap].mean() < 0.97
    is_known = gappy.postcode.notna() & (gappy.index > 1)
    for column in ("town", "height"):  # which the postcode determines
        assert (filled[column] == truth[column])[is_known & gappy[column].isna()].mean() > 0.98
    assert (filled.postcode == truth.postcode)[gappy.postcode.isna()].mean() > 0.7
    filled = Imputer(donors=True, **QUICK).fit_transform(gappy)  # even where one row tells the town
    pairs = set(zip(truth.postcode, truth.town, strict=True))
    assert set(zip(filled.postcode[2:], filled.town[2:], strict=True)) - pairs == set()


def test_where_only_the_level_tells_a_fill_is_as_good_as_its_mean():
    truth, gappy = houses()
    truth, gappy = (x.assign(price=x.price - 0.5 * x["size"]) for x in (truth, gappy))
    gappy = gappy[["postcode", "price"]]
    by_postcode = gappy.assign(price=gappy.groupby("postcode").price.transform("mean"))
    filled = Imputer(donors=True, **QUICK).fit_transform(gappy)
    assert error(filled, truth, gappy) < 1.005 * error(by_postcode, truth, gappy)


def test_a_model_holds_nothing_of_a_level_that_was_seen_once(fitted, tmp_path):
    _, gappy, imputer = fitted
    imputer.save(path := tmp_path / "model.safetensors")
    loaded = Imputer.load(path)
    pd.testing.assert_frame_equal(loaded.transform(gappy), imputer.transform(gappy))
    asked = gappy[:3].assign(postcode=["lone", "sole", "new"], town="T0", size=0.0)
    filled = loaded.transform(asked.assign(height=np.nan, price=np.nan))
    assert filled.postcode.tolist() == ["lone", "sole", "new"]
    assert filled.price.abs().max() < 0.5
    pd.testing.assert_series_equal(filled.iloc[0, 1:], filled.iloc[1, 1:], check_names=False)
    assert not any((x == 7.25).any() for name, x in load_file(path).items() if "determined" in name)


def test_a_fill_depends_on_no_other_row(fitted):
    _, gappy, imputer = fitted
    some = gappy[gappy.postcode.isna()][:10]
    alone = pd.concat(imputer.transform(some[n : n + 1]) for n in range(len(some)))
    pd.testing.assert_frame_equal(alone, imputer.transform(gappy).loc[some.index], atol=1e-4)


@pytest.mark.parametrize(
    ("name", "method"), [("zip", "guided"), ("store_id", "guided"), ("zip", "filler")]
)
def test_integer_codes_inform_and_keys_stay_as_they_are(name, method):
    truth, gappy = houses()
    gappy = gappy[["postcode", "size", "price"]].rename(columns={"postcode": name})
    gappy[name] = gappy[name].str[1:].astype(float) * 7 + 2**40
    imputer = Imputer(method, **QUICK)
    filled = imputer.fit_transform(gappy)
    assert error(filled, truth, gappy) < (0.35 if method == "guided" else 0.65)
    assert name in imputer.report_["informed_by"]
    if name == "zip":
        assert filled.zip.isin(gappy.zip.dropna()).all()
    else:
        pd.testing.assert_series_equal(filled[name], gappy[name])
        with pytest.warns(UserWarning, match="uses store_id"):
            assert imputer.transform(gappy.drop(columns=name)).price.notna().all()


@pytest.mark.parametrize("wanders", [False, True])
def test_sales_by_date_and_postcode_are_a_panel_only_if_each_wanders(wanders):
    truth, gappy = houses()
    rng = np.random.default_rng(1)
    days = np.sort(rng.integers(400, size=len(truth)))
    walks = pd.Series(rng.normal(size=len(truth))).groupby(truth.postcode).cumsum()
    price = gappy.price + days / 100 + wanders * walks
    table = pd.DataFrame({"date": days.astype("M8[D]"), "postcode": truth.postcode, "price": price})
    (fit,) = Imputer(steps=1, progress=False).fit(table).report_["fits"]
    assert (fit["series"].get("group") == ["postcode"]) == wanders


def test_a_level_informs_a_series():
    truth, gappy = houses()
    wave = 3 * np.sin(np.arange(len(truth)) / 40)
    truth["price"], gappy["price"] = truth.price + wave, gappy.price + wave
    gappy = gappy[["postcode", "size", "price"]]
    filled = Imputer(time="rows", **QUICK).fit_transform(gappy)
    assert error(filled, truth, gappy) < 0.5  # without the postcode, over 1
    assert filled.postcode.isin(gappy.postcode.dropna()).all()


def test_a_method_of_rows_keeps_to_max_gap_beside_levels_and_angles():
    truth, gappy = houses()
    gappy["wind_dir"] = truth.height * 40 % 360
    filled = Imputer("filler", time="rows", max_gap=50, **QUICK).fit_transform(gappy)
    assert error(filled, truth, gappy) < 0.65


@pytest.mark.parametrize("method", ["mean", "guided"])
def test_a_file_is_filled_in_blocks_and_reported(impute, inspect, verify, tune, tmp_path, method):
    tune(block_rows=500, chunk_rows=500, piece_bytes=2**16, piece_cells=2**14)
    truth, gappy = houses()
    gappy.assign(zip=truth.postcode.str[1:]).to_csv(source := tmp_path / "in.csv", index=False)
    options = {"method": method, "steps": 40, "standardize": True, "report": tmp_path / "r.html"}
    summary = impute(source, out := tmp_path / "out.csv", **options)
    assert (summary.filled, summary.copied) == (gappy.isna().sum().sum(), {})
    assert verify(source, out).faults == []
    assert pd.read_csv(out).postcode.isin(gappy.postcode.dropna()).all()
    counts = gappy.postcode.value_counts()
    assert counts[inspect(source).columns[0]["most_frequent"]] == counts.max()


def test_an_evaluation_sees_keys_as_a_job_does():
    gappy = houses()[1][["postcode", "size", "price"]].rename(columns={"postcode": "store_id"})
    found = filler_dist.evaluate(gappy, methods=["guided"], patterns="random", rates=0.1, **QUICK)
    (trial,) = found.families[0].trials
    assert trial.scores["guided"].columns["price"]["rmse"] < 0.5
