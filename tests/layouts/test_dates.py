"""Dates inform rows that are no series, and are only copied."""

import numpy as np
import pandas as pd
import pytest

from filler_dist import Imputer
from filler_dist.encoding.times import Clock

QUICK = {"steps": 60, "progress": False, "time": "none"}
WHEN = pd.Timestamp("2021") + pd.to_timedelta(
    np.random.default_rng(0).integers(3 * 365 * 24, size=1500), "h"
)
EFFECTS = {
    "trend": (WHEN - WHEN.min()).days / 300,
    "season": 1.5 * np.sin(2 * np.pi * WHEN.day_of_year / 365),
    "weekday": 3.0 * (WHEN.day_of_week == 2),
    "hour": 1.5 * np.cos(2 * np.pi * WHEN.hour / 24),
}


def sales(effect, **dates):
    """The noise is 0.2, and each effect about 1."""
    rng = np.random.default_rng(1)
    truth = pd.Series(np.asarray(effect) + 0.2 * rng.normal(size=len(WHEN)))
    return truth, pd.DataFrame(dates | {"sales": truth.mask(rng.random(len(WHEN)) < 0.2)})


def error(filled, truth, gappy):
    return (filled.sales - truth)[gappy.sales.isna().to_numpy()].std()


@pytest.mark.parametrize(
    ("aspect", "dates"),
    [
        ("trend", {"sold": WHEN.date}),
        ("season", {"sold": WHEN.strftime("%m/%d/%Y")}),
        ("weekday", {"sold": WHEN.strftime("%d.%m.%Y")}),
        ("weekday", {"sold": WHEN.tz_localize("Asia/Tokyo")}),
        ("hour", {"date": WHEN.strftime("%Y-%m-%d"), "time": WHEN.strftime("%H:%M")}),
    ],
)
def test_a_date_informs(aspect, dates):
    truth, gappy = sales(EFFECTS[aspect], **dates)
    imputer = Imputer(**QUICK)
    filled = imputer.fit_transform(gappy)
    assert error(filled, truth, gappy) < 0.35
    assert imputer.report_["informed_by"] == ["sales", *dates]
    pd.testing.assert_frame_equal(filled[[*dates]], gappy[[*dates]])


@pytest.mark.parametrize("wanders", [False, True])
def test_rows_at_uneven_times_are_a_series_only_if_they_wander(wanders):
    walk = np.random.default_rng(2).normal(size=len(WHEN)).cumsum()[WHEN.argsort().argsort()]
    _, gappy = sales(sum(map(np.asarray, EFFECTS.values())) + wanders * walk, sold=WHEN)
    (fit,) = Imputer(steps=1, progress=False).fit(gappy).report_["fits"]
    assert fit["series"]["reason"].startswith("the date tells") != wanders


def test_the_days_between_two_dates_inform():
    days = np.random.default_rng(2).integers(10, size=len(WHEN))
    truth, gappy = sales(days / 3, ordered=WHEN, shipped=WHEN + pd.to_timedelta(days, "D"))
    assert error(Imputer(**QUICK).fit_transform(gappy), truth, gappy) < 0.35


def test_dates_that_are_ambiguous_or_unreadable_stop_nothing():
    months = WHEN.to_period("M").to_timestamp()
    cells = np.array(months.strftime("%d/%m/%Y"), object)
    cells[5::100] = "31/31/2022"
    truth, gappy = sales(1.5 * np.sin(months.month / 12 * 2 * np.pi), sold=cells)
    assert error(Imputer(**QUICK).fit_transform(gappy), truth, gappy) < 0.35


def test_later_and_missing_dates_give_sane_fills(tmp_path):
    truth, gappy = sales(EFFECTS["trend"], sold=WHEN)
    Imputer(**QUICK).fit(gappy).save(tmp_path / "model.safetensors")
    imputer = Imputer.load(tmp_path / "model.safetensors")
    asked = pd.DataFrame({"sold": ["2090-01-01", "2021-01-05", None, "soon"], "sales": np.nan})
    expected = [EFFECTS["trend"].max(), 0, truth.mean(), truth.mean()]
    np.testing.assert_allclose(imputer.transform(asked).sales, expected, atol=0.4)
    with pytest.warns(UserWarning, match="uses sold, which the input lacks"):
        np.testing.assert_allclose(imputer.transform(asked[["sales"]]), truth.mean(), atol=0.05)


@pytest.mark.parametrize(
    ("effect", "options"),
    [(0, {}), (EFFECTS["trend"], {"ignore": "sold"}), (EFFECTS["trend"], {"variables": "sales"})],
)
def test_a_date_that_tells_nothing_or_is_ruled_out_is_not_used(effect, options):
    _, gappy = sales(effect, sold=WHEN)
    filled = Imputer(**QUICK | options).fit_transform(gappy)
    np.testing.assert_allclose(filled.sales[gappy.sales.isna()], gappy.sales.mean())


@pytest.mark.parametrize("method", ["mean", "filler"])
def test_other_methods_read_no_date(monkeypatch, method):
    monkeypatch.delattr(Clock, "wall_clocks")
    _, gappy = sales(EFFECTS["trend"], sold=WHEN.strftime("%Y-%m-%d"))
    assert Imputer(method, progress=False).fit_transform(gappy).sales.notna().all()


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_the_dates_of_a_file_inform(impute, verify, tune, tmp_path, suffix):
    tune(block_rows=400, chunk_rows=400, piece_bytes=2**16, piece_cells=2**14)
    truth, gappy = sales(EFFECTS["weekday"] + EFFECTS["hour"], sold=WHEN.where(WHEN.day > 1))
    source, out = tmp_path / f"in.{suffix}", tmp_path / f"out.{suffix}"
    getattr(gappy, f"to_{suffix}")(source, index=False)
    summary = impute(source, out, method="guided", steps=60, time="none")
    filled, before = map(getattr(pd, f"read_{suffix}"), (out, source))
    assert error(filled, truth, gappy) < 0.55
    assert summary.copied == {"sold": "date"}
    pd.testing.assert_series_equal(filled.sold, before.sold)
    assert verify(source, out).faults == []
