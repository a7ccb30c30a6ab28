"""Standard deviations and reported errors, against data whose true errors are known."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from filler_dist import Imputer
from filler_dist.methods.base import Estimates, Field, Schema
from filler_dist.methods.validation import drift
from filler_dist.methods.validation.calibration import calibrate
from filler_dist.methods.validation.holdout import hold_out
from filler_dist.methods.validation.scoring import score
from filler_dist.results.views import FitReport
from filler_dist.stats.sampling import Sample
from filler_dist.stats.statistics import Statistics
from tests.support.helpers import hide, rmse


class Zeros:
    """Fills with 0, and claims a standard deviation of 1."""

    def __call__(self, rows):
        return np.zeros_like(rows)

    def with_std(self, rows):
        return Estimates(np.zeros_like(rows), np.ones_like(rows))


def held_out(data, shape=None, seed=0):
    schema = Schema((Field("x", shape or data.shape[1:]),), Statistics.of(data))
    positions = np.flatnonzero(~np.isnan(data).all(axis=1))
    return (*hold_out(Sample(data[positions], positions), schema, seed), schema)


def coverage(filled, std, truth, cells):
    return np.mean((np.abs(filled - truth) <= 1.645 * std)[cells])


@settings(max_examples=5)
@given(st.integers(0, 2**32), st.floats(0.7, 10))
def test_calibration_finds_the_true_deviation_of_each_column(seed, scale):
    truth = np.random.default_rng(seed).normal(size=(20_000, 3)) * [scale, scale, 5 * scale]
    factors, covered = calibrate(Zeros(), *held_out(hide(truth)))
    np.testing.assert_allclose(factors, truth.std(axis=0), rtol=0.3)
    assert covered == pytest.approx(0.9, abs=0.02)


def test_the_coverage_is_of_cells_that_did_not_set_the_factor():
    rows, holdout, schema = held_out(hide(np.random.default_rng(0).normal(size=(3000, 3))))
    holdout.truth[::5] *= 1000  # one fold, which the others do not prepare for
    assert calibrate(Zeros(), rows, holdout, schema).coverage < 0.82


def test_a_blank_background_does_not_narrow_the_rest():
    class Background(Zeros):
        def with_std(self, rows):
            return Estimates(
                np.zeros_like(rows), np.where(np.arange(64) < 8, 1, 1e-4) * np.ones_like(rows)
            )

    images = np.zeros((4000, 64))
    images[:, :8] = 2 * np.random.default_rng(0).normal(size=(4000, 8))
    factors, _ = calibrate(Background(), *held_out(hide(images), shape=(8, 8)))
    np.testing.assert_allclose(factors, 2, rtol=0.15)


def test_the_reported_error_does_not_hang_on_holding_out_an_outlier():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(3000, 8)) * np.where(rng.random((3000, 8)) < 0.004, 25, 1)
    gappy = hide(truth)
    # The columns' means are 0, so filling with 0 is off by one standard deviation.
    errors = [score(Zeros(), *held_out(gappy, seed=seed)).error for seed in range(8)]
    assert np.median(np.abs(np.subtract(errors, 1))) < 0.05
    assert min(errors) > 0.8


def sensors(growth):
    """Five related columns, whose noise grows in the rows after the first one stopped."""
    rng = np.random.default_rng(0)
    noise = 0.2 * rng.normal(size=(2000, 5)) * np.where(np.arange(2000) < 600, 1, growth)[:, None]
    truth = rng.normal(size=(2000, 1)) + noise
    gappy = truth.copy()
    gappy[600:, 0] = np.nan
    return truth, gappy


@pytest.mark.parametrize("growth", [1, 2, 5])
def test_the_other_columns_reveal_a_drift_and_invent_none(growth):
    factors = drift.measure(*held_out(sensors(growth)[1])).fit
    np.testing.assert_allclose(factors, [growth, 1, 1, 1, 1], rtol=0.25)


def test_a_row_counter_is_no_evidence_of_drift():
    gappy = np.column_stack([sensors(1)[1], np.arange(2000)])
    assert drift.measure(*held_out(gappy)).fit[0] < 1.5


def test_a_stopped_sensor_gets_an_honest_error_and_deviation():
    truth, gappy = sensors(4)
    imputer = Imputer(steps=10)
    filled, std = imputer.fit_transform(gappy, return_std=True)
    validation = imputer.report_["fits"][0]["check"]
    actual = rmse(filled, truth, gappy)
    assert 0.8 < validation["columns"]["data[0]"]["error"] / actual < 2
    assert 0.8 < std[600:, 0].mean() / actual < 2
    assert "raised for data[0]" in str(FitReport(**imputer.report_["fits"][0]))


def test_the_deviation_follows_the_noise_of_each_cell():
    """Over four tables, since the coverage of one has a standard error of 0.022."""
    coverages, ratios = [], []
    for rng in map(np.random.default_rng, range(4)):
        signal, loud = rng.normal(size=1500), rng.random(1500) < 0.5
        noise = np.where(loud, 1.0, 0.2)
        truth = np.stack([signal, loud, 1e3 * (signal + noise * rng.normal(size=1500))], axis=1)
        gappy = np.column_stack([truth[:, :2], hide(truth[:, 2])])
        filled, std = Imputer(steps=150).fit_transform(gappy, return_std=True)
        gaps = np.isnan(gappy[:, 2])
        kinds = gaps & loud, gaps & ~loud
        ratios.append([np.median(std[x, 2]) / rmse(filled[x], truth[x], gappy[x]) for x in kinds])
        assert std[gaps & loud, 2].mean() > 2.5 * std[gaps & ~loud, 2].mean()
        coverages.append(coverage(filled, std, truth, np.isnan(gappy)))
    assert np.mean(ratios, axis=0) == pytest.approx([1, 1], rel=0.25)
    assert np.mean(coverages) == pytest.approx(0.9, abs=0.04)


def test_images_are_less_certain_where_they_are_noisy():
    rng = np.random.default_rng(0)
    noise = np.where(np.arange(6) < 3, 0.05, 0.5)[:, None]
    truth = rng.normal(size=(400, 1, 1, 1)) + noise * rng.normal(size=(400, 5, 6, 2))
    gappy = hide(truth)
    imputer = Imputer(steps=90)
    filled, std = imputer.fit_transform(gappy, return_std=True)
    np.testing.assert_array_equal(filled, imputer.transform(gappy))
    assert std[:, :, 3:].mean() > 2 * std[:, :, :3].mean()
    assert coverage(filled, std, truth, np.isnan(gappy)) == pytest.approx(0.9, abs=0.04)


def test_awkward_rows_and_columns():
    rng = np.random.default_rng(0)
    gappy = hide(rng.normal(size=(100, 1)) + rng.normal(size=(100, 5)))
    gappy[:, 3], gappy[:, 4], gappy[0] = hide(np.full(100, 7.0)), np.nan, np.nan
    imputer = Imputer(steps=5).fit(gappy)
    _, std = imputer.transform(gappy, return_std=True)
    np.testing.assert_allclose(std[0, :3], np.nanstd(gappy[:, :3], axis=0))
    np.testing.assert_array_equal(std[:, 3:], [[0, np.nan]] * 100)
    assert np.isfinite(imputer.transform(gappy * 1e3, return_std=True)[1][:, :4]).all()


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """A file with decimal commas, its frame, and an imputer."""
    rng = np.random.default_rng(0)
    numbers = hide((rng.normal(size=(200, 1)) + rng.normal(size=(200, 2))).round(2), 0.2)
    frame = pd.DataFrame(numbers, columns=["a", "b"]).assign(kind=rng.choice(["x", "y"], 200))
    path = tmp_path_factory.mktemp("table") / "in.csv"
    frame.to_csv(path, sep=";", decimal=",", index=False)
    return path, frame, Imputer(steps=5).fit(frame)


READERS = {
    "csv": lambda path: pd.read_csv(path, sep=";", decimal=","),
    "tsv": lambda path: pd.read_csv(path, sep="\t", decimal=","),
    "parquet": pd.read_parquet,
    "nc": lambda path: xr.load_dataset(path).to_dataframe(),
}


@pytest.mark.parametrize("suffix", READERS)
def test_every_export_has_the_deviations(impute, table, tmp_path, suffix):
    path, frame, imputer = table
    summary = impute(path, tmp_path / f"out.{suffix}", model=imputer, uncertainty=True)
    written = READERS[suffix](tmp_path / f"out.{suffix}")
    filled, std = imputer.transform(frame, return_std=True)
    assert [name for name in written if name.endswith("_std")] == ["a_std", "b_std"]
    np.testing.assert_allclose(written[["a_std", "b_std"]], std, rtol=1e-3)
    np.testing.assert_allclose(written[["a", "b"]], filled[["a", "b"]], atol=1e-5)
    assert f"covers {summary.fits[0].check['coverage']:.1%}" in str(summary)


def test_a_gap_that_stays_has_no_deviation(impute, table, tmp_path):
    path, _, imputer = table
    out = tmp_path / "out.csv"
    impute(path, out, model=imputer, uncertainty=True, max_missing=0.5, indicator=True)
    written = READERS["csv"](out)
    assert written["a"].isna().any()
    np.testing.assert_array_equal(written["a_std"].isna(), written["a"].isna())
    np.testing.assert_array_equal(written["a_std"] > 0, written["a_imputed"])
