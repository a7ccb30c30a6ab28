"""Fills keep to what a table shows exactly, through models, files and standard deviations."""

import numpy as np
import pandas as pd
import pytest

from filler_dist import Imputer

QUICK = {"steps": 10, "progress": False}
PARTS = ["a", "b", "total"]


def bookings(rows=500):
    rng = np.random.default_rng(0)
    a, b, start = rng.gamma(2, 50, rows).round(2), rng.integers(1, 200, rows), rng.random(rows)
    truth = pd.DataFrame(
        {"a": a, "b": b, "total": (a + b).round(2), "start": (100 * start).round()}
    )
    truth["end"] = (truth.start + rng.gamma(1, 1, rows)).round(1)
    truth["kind"] = rng.choice([*"pq"], rows)
    return truth, truth.mask(rng.random(truth.shape) < 0.25)


def assert_holds(filled):
    np.testing.assert_allclose(filled.total, filled.a + filled.b, atol=1e-9)
    assert (filled.start <= filled.end).all()
    assert (filled.b == filled.b.round()).all()
    assert (filled[PARTS] > 0).all(axis=None)


@pytest.fixture(scope="module")
def imputer():
    return Imputer(**QUICK).fit(bookings()[1])


def test_a_saved_model_keeps_to_them_and_knows_what_is_exact(imputer, tmp_path):
    truth, gappy = bookings()
    imputer.save(path := tmp_path / "model.safetensors")
    filled, std = Imputer.load(path).transform(gappy, return_std=True)
    assert_holds(filled)
    is_exact = gappy[PARTS].isna().sum(axis=1) <= 1
    assert (filled[PARTS] == truth[PARTS])[is_exact].all(axis=None)
    assert ((std[PARTS].max(axis=1) < 0.01) == is_exact).all()


def test_draws_keep_to_them(imputer):
    for draw in imputer.sample(bookings()[1], draws=2):
        assert_holds(draw)


def test_validation_counts_them():
    truth, _ = bookings()
    gappy = truth[PARTS].assign(total=truth.total.mask(truth.index % 7 == 0))
    (fit,) = Imputer(**QUICK).fit(gappy).report_["fits"]
    assert fit["check"]["error"] < 0.2 * fit["check"]["mean_error"]


def test_an_exact_value_beyond_the_range_reaches_a_file(impute, verify, tmp_path):
    _, gappy = bookings()
    gappy.loc[0, PARTS] = 900.25, 199, np.nan
    gappy.to_csv(source := tmp_path / "in.csv", index=False)
    impute(source, out := tmp_path / "out.csv", method="guided", steps=10)
    assert_holds(filled := pd.read_csv(out))
    assert filled.total[0] == 1099.25
    assert verify(source, out).ok


def test_the_mean_stays_the_mean():
    gappy = bookings()[1][PARTS]
    pd.testing.assert_frame_equal(Imputer("mean").fit_transform(gappy), gappy.fillna(gappy.mean()))
