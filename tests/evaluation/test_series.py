"""`evaluate` and a job's report on series, against pandas and against the jobs themselves."""

import json
from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.dates import num2date
from sklearn.impute import KNNImputer, SimpleImputer

import filler_dist
from filler_dist import Imputer, InputError
from filler_dist.evaluation import holdouts, page, patterns, plots, stretches
from filler_dist.evaluation.report import render
from filler_dist.layouts.series.layout import SeriesLayout
from tests.evaluation.test_report import NAMES, Read
from tests.support.helpers import hide
from tests.support.series import (
    COLUMNS,
    by_pandas,
    in_long_gaps,
    panel,
    punched,
    series,
    shuffled,
    wander,
)

evaluate = partial(filler_dist.evaluate, progress=False, rates=0.3)
outages = partial(evaluate, patterns="outages")


@pytest.fixture(autouse=True)
def one_draw(monkeypatch):
    """So that a trial's cells are those of one gappy table."""
    monkeypatch.setattr(holdouts, "MOST_MASKS", 1)


@pytest.fixture
def written(monkeypatch):
    evaluations = []
    monkeypatch.setattr(page.Page, "write", lambda _, found, job: evaluations.append(found))
    return evaluations


@pytest.fixture
def trial(monkeypatch):
    """Evaluates a frame. Gives the group, the frame as the methods saw it, and their fills."""
    drawn, draw = [], holdouts.HoldoutStrategy.mask
    monkeypatch.setattr(
        holdouts.HoldoutStrategy, "mask", lambda *given: drawn.append(draw(*given)) or drawn[-1]
    )

    def run(frame, methods="linear", pattern="outages", **options):
        (group,) = evaluate(frame, methods, patterns=pattern, **options).families
        (fills,), rows = group.plot_data.first_masks, frame.index[group.plot_data.sample.positions]
        hidden = pd.DataFrame(drawn[-1], rows, COLUMNS).reindex(frame.index, fill_value=False)

        def scored(cells):
            return (
                pd.DataFrame(cells, rows[fills.index], COLUMNS).where(fills.cells).stack().dropna()
            )

        found = {name: scored(x) for name, x in fills.rows.items()}
        found |= {f"{name} std": scored(x) for name, x in fills.std.items()}
        return group, frame.assign(**frame[COLUMNS].mask(hidden)), found

    return run


def assert_same(fills, frame):
    assert len(fills) > 30
    np.testing.assert_allclose(fills, frame[COLUMNS].stack()[fills.index], rtol=1e-5, atol=1e-6)


def network(steps=300, stations=40):
    values = hide(wander(steps, stations) + 10 * np.arange(stations), 0.1)
    coords = {
        "time": pd.date_range("2024", periods=steps, freq="h"),
        "site": np.arange(stations) + 7,
    }
    return xr.DataArray(values, coords, name="v")


def test_linear_follows_true_time_within_each_group(trial):
    frame = shuffled(punched(panel(), 0.1).sample(frac=0.8, random_state=0))
    group, gappy, fills = trial(frame, {"simple": SimpleImputer()})
    assert group.series["group"] == ["site"]
    assert_same(fills["linear"], by_pandas(gappy, "site"))
    np.testing.assert_allclose(fills["simple"], fills["mean"])


def test_under_causal_linear_is_the_last_value(trial):
    _, gappy, fills = trial(punched(panel(), 0.1), pattern="random", causal=True)
    assert_same(fills["linear"], gappy.groupby("site")[COLUMNS].ffill())


def test_the_errors_by_length_are_those_of_the_gaps_that_pandas_finds(trial):
    frame = punched(panel(), 0.3, outage=30)
    group, gappy, fills = trial(frame, "guided", steps=5, pattern="own")
    misses = (fills["guided"] - frame[COLUMNS].stack()).dropna()
    squares = (misses.unstack() / frame[COLUMNS].std(ddof=0)).stack().dropna() ** 2
    over = [in_long_gaps(gappy, most, "site").stack()[misses.index] for most in (3, 24)]
    lengths = {
        "1 to 3 steps": ~over[0],
        "4 to 24 steps": over[0] & ~over[1],
        "over 24 steps": over[1],
    }
    found = json.loads(json.dumps(group.to_dict()))["trials"][0]["scores"]["guided"]["by_length"]
    assert list(found) == [name for name, cells in lengths.items() if cells.any()]
    for name, marks in found.items():
        cells = misses.index[lengths[name]]
        covered = misses[cells].abs() <= 1.645 * fills["guided std"][cells]
        expected = len(cells), squares[cells].mean() ** 0.5, covered.mean()
        assert tuple(marks.values()) == pytest.approx(expected)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("frame", [series(400), panel(3).sort_values("when", ignore_index=True)])
def test_guided_fills_as_a_job_does(trial, frame, causal):
    options = {"steps": 5, "causal": causal, "fit_rows": ":300"}
    _, gappy, fills = trial(frame := punched(frame, 0.1), "guided", "random", **options)
    assert fills["guided"].index.get_level_values(0).min() >= 300
    imputer = Imputer(progress=False, **options).fit(frame)
    filled, std = imputer.transform(gappy, return_std=True)
    assert_same(fills["guided"], filled)
    assert_same(fills["guided std"], std)


@pytest.mark.parametrize("refit", [False, True])
def test_no_scored_cell_reaches_a_fit(trial, monkeypatch, refit):
    seen = []
    monkeypatch.setattr(
        SeriesLayout, "train", lambda _, fit, settings, sample, __: seen.append(sample) or fit
    )
    _, _, fills = trial(frame := panel(), "guided", refit=refit)
    (sample,) = seen
    assert np.isin(sample.values, frame[COLUMNS]).mean() > 0.5
    assert not np.isin(frame[COLUMNS].stack()[fills["guided"].index], sample.values).any()


def test_cells_that_max_gap_would_leave_are_not_scored(trial):
    frame = punched(series(), 0.2)
    _, _, all_fills = trial(frame, pattern="random")
    group, gappy, fills = trial(frame, pattern="random", max_gap="2h")
    is_long = in_long_gaps(gappy, 2).stack()[all_fills["linear"].index]
    assert list(fills["linear"].index) == list(is_long.index[~is_long])
    assert "longer than --max-gap" in group.notes[-1]


def test_own_runs_keep_their_length_and_company(trial):
    frame = series(2000)
    for start in range(50, 2000, 170):
        frame.loc[start : start + 9, ["a", "b"]] = np.nan
    _, gappy, _ = trial(frame, pattern="own")
    hidden = (gappy.isna() & frame.notna())[COLUMNS]
    assert (hidden["a"] == hidden["b"]).all()
    assert not hidden["c"].any()
    assert hidden["a"].groupby((~hidden["a"]).cumsum()).sum().max() == 10


def test_outages_are_runs_at_the_rate():
    hidden = pd.Series(patterns.draw(np.zeros((200_000, 1)), "outages", 0.05)[:, 0])
    lengths = hidden[hidden].groupby((~hidden).cumsum()).size()
    assert hidden.mean() == pytest.approx(0.05, rel=0.15)
    assert lengths.min() == 6
    assert 0.85 < (lengths <= 72).mean() < 1


def test_the_sample_is_whole_stretches_whatever_the_chunks(client, tmp_path, tune):
    frame = shuffled(punched(panel(30, 100, apart=True), 0.1)).reset_index(drop=True)
    run = partial(outages, methods="mean", sample_size=1000 * 40)
    (group,) = (expected := run(frame)).families
    rows = frame.iloc[group.plot_data.sample.positions]
    assert (group.rows, group.sample_rows) == (len(frame), 1000)
    steps = rows.groupby("site")["when"].diff().dropna()
    assert (steps == pd.Timedelta("1h")).all()
    assert rows["site"].nunique() < 12
    tune(block_rows=1500)
    frame.to_parquet(tmp_path / "in.parquet")
    others = run(frame.sort_values("when")), run(dd.from_pandas(frame, 3))
    for other in (*others, run(tmp_path / "in.parquet", client=client)):
        np.testing.assert_array_equal(other.families[0].plot_data.sample.values, rows[COLUMNS])
        pd.testing.assert_frame_equal(other.to_frame(), expected.to_frame())


def test_no_hidden_gap_spans_rows_that_the_sample_left_out(monkeypatch):
    monkeypatch.setattr(stretches, "STEPS", (32, 32))
    evaluation = evaluate(series(9000), "mean", patterns="random", rates=0.1, sample_size="80kB")
    (group,) = evaluation.families
    assert "stretches" in group.sample
    assert "over 24 steps" not in group.lead.scores["linear"].by_length


def test_in_a_network_each_station_has_its_own_line_and_mean():
    data = network()
    data[:, 3] = np.nan
    evaluation = evaluate(data.chunk(time=70, site=9), group="site", steps=5)
    (group,) = evaluation.families
    assert group.notes[0].startswith("filler is left out")
    assert [trial.pattern for trial in group.trials] == ["own", "random", "outages"]
    assert group.gap_share == pytest.approx(0.1, abs=0.02)
    errors = {name: x.columns["v"]["rmse"] for name, x in group.lead.scores.items()}
    assert max(errors["linear"], errors["guided"]) < 0.5 < errors["mean"] < 1.5
    assert plots.stretches(evaluation).axes[0].get_title("left").startswith("v, site ")


@pytest.mark.parametrize(
    ("frame", "options", "said"),
    [
        (
            series(),
            {"methods": "filler", "time": "when", "steps": 5},
            "along when, in steps of 1 h",
        ),
        (
            panel(),
            {"methods": KNNImputer(), "group": "site"},
            "along when, in steps of 1 hour; one",
        ),
        (panel(), {"time": "rows", "group": "site"}, "along the rows' order"),
        (series(), {"time": "none"}, "no, each row is filled on its own\n"),
        (series()[COLUMNS], {}, "no, each row is filled on its own\n"),
        (
            shuffled(series()).assign(when=series()["when"].to_numpy()),
            {},
            "no, each row is filled on its own: along when, neighbouring rows do not help",
        ),
    ],
)
def test_the_evaluation_says_whether_the_rows_are_series(frame, options, said):
    evaluation = evaluate(frame, **{"methods": "linear"} | options)
    assert f"  Series          {said}" in str(evaluation)
    for view in (str(evaluation), evaluation._repr_html_()):
        assert ("Error by the length of the gap" in view) == said.startswith("along")


def test_an_imputer_without_a_time_stands_beside_one_with():
    methods = {"rows": Imputer(steps=5, time="none"), "series": Imputer(steps=5)}
    scores = evaluate(series(), methods, patterns="random").families[0].lead.scores
    assert 2 * scores["series"].error < scores["rows"].error


def test_categories_angles_labels_and_odd_rows_take_part():
    frame = punched(series(), 0.1)
    frame["wind_dir"] = (20 * wander(600, 1, seed=5)[:, 0]) % 360
    frame["sky"] = np.where(wander(600, 1, seed=6)[:, 0] > 0, "clear", "dull")
    frame["wet"] = frame["a"] > 0
    frame.loc[::50, "when"] = pd.NaT
    frame = pd.concat([frame, frame[100:110]])
    evaluation = evaluate(frame, "guided", patterns=["random", "dependent"], label="wet", steps=5)
    (group,) = evaluation.families
    assert group.sample_rows == frame["when"].count()
    for name in ("guided", "linear"):
        marks = group.lead.scores[name]
        assert marks.columns["wind_dir"]["rmse"] < 10
        assert marks.accuracy > 0.8
        assert marks.downstream
    labels = plots.stretches(evaluation, "sky").axes[0].get_yticklabels()
    assert {label.get_text() for label in labels} <= {"clear", "dull"}


def test_a_small_field_is_a_series_with_maps():
    coords = {
        "time": pd.date_range("2024", periods=200),
        "lat": np.arange(5.0),
        "lon": np.arange(5.0),
    }
    field = xr.DataArray(hide(wander(200, 25), 0.1).reshape(200, 5, 5), coords, name="v")
    figures = Read(render(evaluate(field, "guided", steps=5, patterns=["own", "block"]))).figures
    assert {"Hidden runs and their fills", "v: true, gappy and filled"} <= set(figures)


def test_names_stay_text_in_the_plots_of_series():
    frame = punched(panel(2), 0.1).rename(columns=dict(zip(COLUMNS, NAMES, strict=False)))
    frame["site"] = frame["site"].map({"s0": "$\\frac$", "s1": "<b>"})
    read = Read(render(evaluate(frame, "linear")))
    assert not {"script", "b"} & set(read.tags)
    titles = "".join(read.figures["Hidden runs and their fills"])
    assert all(name in titles for name in (*NAMES[:2], "site $\\frac$", "site <b>"))


@pytest.mark.parametrize("plot", [plots.stretches, plots.real_stretches, plots.error_by_length])
def test_rows_have_no_plots_of_series(plot):
    with pytest.raises(InputError):
        plot(evaluate(series(), "mean", time="none"))


def test_a_jobs_report_plots_its_very_fills_against_their_dates(impute, written, tmp_path):
    frame = shuffled(punched(panel(3), 0.1, outage=30)).reset_index(drop=True)
    frame.to_parquet(source := tmp_path / "in.parquet")
    out, report = tmp_path / "out.parquet", tmp_path / "report.html"
    impute(source, out, method="guided", steps=5, report=report)
    (group,) = written[0].families
    assert "a second model" in group.protocol
    filled = pd.read_parquet(out).set_index(["site", "when"])
    panels = plots.real_stretches(group).axes
    assert len({axes.get_title("right") for axes in panels}) > 1
    for axes in panels:
        column, site = axes.get_title("left").split(", site ")
        times, values = axes.lines[-1].get_xydata()[np.isfinite(axes.lines[-1].get_ydata())].T
        dates = pd.DatetimeIndex(num2date(times)).tz_localize(None).round("s")
        np.testing.assert_allclose(values, filled.loc[site].loc[dates, column], atol=1e-5)
        assert len(axes.collections) == 1  # the interval, which the job did not ask for
    assert "Real gaps in time" in Read(render(written[0])).figures


@pytest.mark.parametrize(
    ("options", "methods", "said"),
    [
        ({"method": "linear"}, ["linear", "mean"], "Nothing was fitted"),
        ({"method": "mean", "max_gap": 2}, ["mean", "linear"], "Nothing was fitted"),
        ({"method": "guided", "steps": 5, "fit_rows": ":300"}, None, "outside --fit-rows"),
        ({"model": series(300, seed=9)}, None, "is not known"),
    ],
)
def test_a_jobs_report_says_what_was_scored(impute, written, tmp_path, options, methods, said):
    punched(series(400), 0.2).to_csv(source := tmp_path / "in.csv", index=False)
    if "model" in options:
        options = {"model": Imputer(steps=5, progress=False).fit(options["model"])}
    summary = impute(source, tmp_path / "out.csv", report=tmp_path / "report.html", **options)
    (group,) = written[0].families
    assert said in group.protocol
    assert list(group.lead.scores) == (methods or ["guided", "linear", "mean"])
    assert group.plot_data.real.cells.sum() == summary.filled
