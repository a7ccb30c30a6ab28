"""`evaluate`'s scores for statistics, of single fills and of draws."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from filler_dist import Imputer, evaluate
from filler_dist.errors import InputError
from filler_dist.evaluation import plots
from filler_dist.layouts.rows import RowLayout

QUICK = {"patterns": "random", "rates": 0.4, "steps": 8, "progress": False}


def correlated(rows=4000):
    """Given the other, each column has a standard deviation of 0.6 of its own."""
    values = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], rows)
    return pd.DataFrame(values * [1, 50], columns=["a", "b"])


@pytest.fixture(scope="module")
def result():
    return evaluate(correlated(), "guided", **QUICK | {"rates": [0.2, 0.4, 0.6]})


def test_the_mean_loses_the_share_that_was_hidden(result):
    """Rows that lost nothing count too."""
    for trial in result.families[0].trials:
        mean = trial.scores["mean"]
        assert mean.single.variance_kept == pytest.approx(1 - trial.rate, abs=0.04)
        assert mean.single.correlation_error == pytest.approx(0.8 * trial.rate, abs=0.04)
        assert mean.single.crps == pytest.approx(mean.mae)
        assert mean.single.columns["b"]["crps"] == pytest.approx(mean.columns["b"]["mae"])
        assert mean.draws is None


def test_draws_keep_what_a_single_fill_loses(result):
    guided = result.families[0].lead.scores["guided"]
    # In 40% of its gaps the other column is hidden too. A Gaussian's CRPS is std / sqrt(pi).
    assert guided.draws.crps == pytest.approx((0.6 * 0.6 + 0.4) / np.sqrt(np.pi), rel=0.1)
    assert guided.single.crps == pytest.approx(guided.draws.crps * np.sqrt(2), rel=0.1)
    assert guided.single.variance_kept == pytest.approx(1 - 0.4 * (0.6 * 0.36 + 0.4), abs=0.06)
    assert guided.draws.variance_kept == pytest.approx(1, abs=0.08)
    assert guided.draws.correlation_error < 0.05


def test_every_view_has_them(result):
    (group,), frame = result.families, result.to_frame().set_index(["method", "rate"])
    draws = group.lead.scores["guided"].draws
    assert [trial.draws for trial in group.trials] == [0, 3, 0]
    assert frame.draws_crps.dropna().to_dict() == {("guided", 0.4): draws.crps}
    saved = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert saved["families"][0]["trials"][1]["scores"]["guided"]["draws"]["crps"] == draws.crps
    assert f"{draws.variance_kept:.0%} under its draws" in result.verdict
    assert all("guided, 3 draws" in view for view in (str(result), result._repr_html_()))
    plotted = plots.variance_kept(result).axes[0].lines[0].get_xdata()
    assert sorted(plotted) == sorted(x["variance_kept"] for x in draws.columns.values())


def test_a_number_of_draws_goes_with_other_methods_and_with_intervals():
    options = QUICK | {"rates": [0.3, 0.5], "draws": 2, "uncertainty": True}
    for trial in evaluate(correlated(300), ["mean", "guided"], **options).families[0].trials:
        assert trial.draws == 2
        assert trial.scores["guided"].coverage


def test_without_draws_no_fit_learns_them(monkeypatch):
    monkeypatch.setattr(RowLayout, "train_draws", lambda *_: pytest.fail("It learned to draw."))
    guided = evaluate(correlated(300), "guided", draws=0, **QUICK).families[0].lead.scores["guided"]
    assert guided.single
    assert not guided.draws


@pytest.mark.parametrize(
    ("method", "options", "lends"),
    [
        ("guided", {}, True),
        ("guided", {"donors": False}, False),
        (Imputer(donors=False), {}, False),
    ],
)
def test_a_table_has_donors_as_in_a_job(monkeypatch, method, options, lends):
    asked = []
    monkeypatch.setattr(RowLayout, "train", lambda _, fit, *x: asked.append(x[-1].donors) or fit)
    evaluate(correlated(300), method, draws=0, **QUICK | options)
    assert asked == [lends]


def test_levels_and_angles_have_their_own_distances_and_no_variance():
    rng = np.random.default_rng(0)
    frame = correlated(400).assign(kind=rng.choice(["x", "y", "z"], 400))
    frame["wind_dir"] = rng.normal(0, 5, 400) % 360
    score = evaluate(frame, "mean", **QUICK).families[0].lead.scores["mean"]
    assert score.single.columns["kind"] == pytest.approx(
        {"crps": 1 - score.columns["kind"]["accuracy"]}
    )
    assert score.single.columns["wind_dir"] == pytest.approx({"crps": 4}, rel=0.2)


def test_images_are_not_scored_so_and_refuse_draws():
    images = np.random.default_rng(0).random((40, 6, 6))
    assert evaluate(images, "mean", **QUICK).families[0].lead.scores["mean"].single is None
    with pytest.raises(InputError, match="not for the images or cubes"):
        evaluate(images, "guided", draws=3, **QUICK)


@pytest.mark.parametrize(
    ("method", "draws", "message"),
    [("filler", 3, "Only guided"), ("guided", 1, "2 to 100"), ("guided", 2.5, "2 to 100")],
)
def test_draws_that_cannot_be_scored_are_refused(method, draws, message):
    with pytest.raises(InputError, match=message):
        evaluate(correlated(50), method, draws=draws, **QUICK)


def test_draws_of_series_follow_their_neighbours():
    """Given both neighbours, a step of this autoregression has a standard deviation of 0.32."""
    noise = np.random.default_rng(0).normal(size=3000)
    frame = pd.DataFrame({"level": lfilter([np.sqrt(1 - 0.9**2)], [1, -0.9], noise)})
    options = QUICK | {"rates": 0.1, "time": "rows", "steps": 2}
    guided = evaluate(frame, "guided", **options).families[0].lead.scores["guided"]
    assert guided.draws.columns["level"]["crps"] == pytest.approx(0.33 / np.sqrt(np.pi), rel=0.15)
    assert guided.draws.crps < 0.8 * guided.single.crps
    assert guided.coverage  # the single fill keeps its intervals
