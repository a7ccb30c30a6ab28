"""What a summary says that a single fill costs, against the truth of the hidden cells."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import filler_dist
from tests.support.helpers import hide, stored, write_array, write_dataset

ROWS = 3000


def with_gaps_that_follow(driver, truth, rng):
    """Missing at random, and not completely: what is observed of `truth` varies far less."""
    return truth.mask(rng.random(len(truth)) < 0.9 / (1 + np.exp(-4 * (driver - 0.3))))


def table(rows=ROWS, memory=0.0):
    rng = np.random.default_rng(0)
    driver = lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=rows))
    noise = rng.normal(size=(4, rows))
    truth = pd.DataFrame({"driver": driver, "loose": 50 + 8 * driver + 6 * noise[0]})
    truth = truth.assign(tight=driver + 0.1 * noise[1], rare=noise[2], flag=1.0 * (noise[3] > 0))
    gappy = truth.copy()
    for name in ("loose", "tight"):
        gappy[name] = with_gaps_that_follow(driver, truth[name], rng)
    return truth, gappy.assign(rare=hide(truth.rare, 0.03), flag=hide(truth.flag, 0.4, seed=2))


@pytest.fixture
def filled(impute, tmp_path):
    def run(gappy, name="out", **options):
        gappy.to_parquet(tmp_path / "in.parquet")
        summary = impute(tmp_path / "in.parquet", target := tmp_path / f"{name}.parquet", **options)
        return summary, pd.read_parquet(target)

    return run


def assert_is_true(summary, truth, output, within=0.05):
    for name, lost in (1 - output[truth.columns].var() / truth.var()).items():
        said = summary.variance_lost.get(name, min(lost, 0.1))
        assert said == pytest.approx(lost, abs=within), name


@pytest.mark.parametrize(
    ("method", "time"),
    [("mean", None), ("filler", None), ("guided", None), ("linear", "rows"), ("guided", "rows")],
)
def test_the_losses_are_true_where_gaps_follow_another_column(filled, method, time):
    truth, gappy = table(memory=0.7 if time else 0)
    assert gappy.tight.var() < 0.7 * truth.tight.var()  # so the observed cells would mislead
    summary, output = filled(gappy, method=method, time=time, steps=8)
    assert_is_true(summary, truth, output)
    assert summary.variance_lost
    assert "rare" not in summary.variance_lost


def test_gaps_may_follow_a_category_which_itself_has_no_variance(filled):
    rng = np.random.default_rng(0)
    site = rng.integers(3, size=ROWS)
    truth = pd.DataFrame({"level": 4 * (site == 1) + rng.normal(size=ROWS)})
    gappy = truth.mask((rng.random(ROWS) < 0.85 * (site == 1))[:, None])
    gappy["site"] = np.array(["a", "b", "c"])[site]
    gappy["kind"] = pd.Series(rng.choice(["x", "y"], ROWS)).mask(rng.random(ROWS) < 0.5)
    gappy["wind_dir"] = hide(rng.uniform(0, 360, ROWS), 0.5)
    summary, output = filled(gappy)
    assert list(summary.variance_lost) == ["level"]
    assert_is_true(summary, truth, output)


def test_a_sample_serves_for_many_rows_whatever_the_blocks(filled, tune):
    truth, gappy = table(rows=30_000)
    whole, output = filled(gappy)
    tune(block_rows=7000)
    assert filled(gappy, "cut")[0].variance_lost == whole.variance_lost
    assert_is_true(whole, truth, output)


def test_blocks_without_gaps_count_though_they_are_not_read(impute, source, out, tune):
    values = np.random.default_rng(0).normal(size=(4000, 3))
    values[:2000, 0] = hide(values[:2000, 0], 0.6)
    tune(block_rows=500)
    summary = impute(write_array(source, values, chunks=(500, 3)), out)
    assert list(summary.variance_lost.values()) == [pytest.approx(0.3, abs=0.03)]


def test_a_given_model_is_judged_on_the_data_that_it_fills(filled):
    truth, gappy = table()
    elsewhere = filler_dist.Imputer("mean").fit(5 * truth - 4 * truth.mean())
    summary, output = filled(gappy, model=elsewhere)
    assert_is_true(summary, truth, output)


def test_every_view_names_the_columns_and_the_remedy(filled, impute, tmp_path):
    summary, _ = filled(table(rows=300)[1], report=tmp_path / "report.html")
    share = summary.variance_lost["loose"]
    page = (tmp_path / "report.html").read_text("utf-8").partition("<h2")[0]
    again = impute(summary.input, summary.output)
    assert again.already_finished
    for view in (str(summary), summary._repr_html_(), page, str(again)):
        assert f"loose ({share:.0%})" in " ".join(view.split())
        assert "--method guided --draws 5" in " ".join(view.split())
    assert json.loads(json.dumps(summary.to_dict()))["variance_lost"]["loose"] == share


def test_many_columns_take_few_lines_and_pixels_none(impute, tmp_path):
    values = hide(np.random.default_rng(0).normal(size=(200, 100)))
    flat = impute(write_array(tmp_path / "flat.zarr", values), tmp_path / "a.zarr")
    assert len(flat.variance_lost) > 90
    assert len(flat.cost) < 250
    images = write_array(tmp_path / "images.zarr", values.reshape(200, 10, 10))
    assert not impute(images, tmp_path / "b.zarr").cost


def test_draws_are_not_advised_for_a_cube(impute, source, out):
    cube = np.random.default_rng(0).normal(size=(12, 20, 20))
    coords = {"time": np.arange(12), "lat": np.arange(20.0), "lon": np.arange(20.0)}
    write_dataset(source, {"sst": (tuple(coords), hide(cube))}, coords)
    summary = impute(source, out, tile=16, method="guided", steps=2)
    lost = 1 - stored(out, "sst").var() / cube.var()
    assert summary.variance_lost == {"sst": pytest.approx(lost, abs=0.04)}
    assert "draws" not in summary.cost


def test_a_summary_of_draws_says_what_they_are(filled):
    gappy = table(rows=200)[1]
    options = {"method": "guided", "steps": 2, "label": "driver"}
    summary, output = filled(gappy, draws=2, **options)
    assert (summary.draws, summary.label, summary.variance_lost) == (2, "driver", {})
    assert summary.filled == gappy.isna().sum().sum()
    assert len(output) == 2 * summary.rows
    text = " ".join(str(summary).split())
    for phrase in ("the counts are of one", "driver informed the draws", "not of draws"):
        assert phrase in text
    assert "2 completions" in str(filler_dist.status(summary.output))
    assert "informed the draws" not in str(filled(gappy, "single", **options)[0])
