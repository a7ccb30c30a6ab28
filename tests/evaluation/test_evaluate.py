"""`evaluate`: its sample, what the fits see, and its figures, worked out again by other means."""

import json
from functools import partial

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from sklearn.base import BaseEstimator
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import filler_dist
from filler_dist import Imputer, InputError
from filler_dist.evaluation import holdouts
from filler_dist.layouts.rows import RowLayout
from tests.support.helpers import curve, hide, snapshot, write_array, write_dataset

evaluate = partial(filler_dist.evaluate, progress=False)
once = partial(evaluate, patterns="random", rates=0.3)


def only(evaluation):
    """The one group, its leading trial, that trial's fills, and their truth."""
    (group,) = evaluation.families
    fills = group.plot_data.hidden[group.lead.pattern, group.lead.rate]
    return group, group.lead, fills, group.plot_data.sample.values[fills.index]


def figures(evaluation):
    return evaluation.to_dict()["families"]


def animals(rows=240):
    rng = np.random.default_rng(0)
    kind = rng.integers(3, size=rows)
    return pd.DataFrame(
        {
            "mass": hide(1000 * kind + rng.normal(0, 200, rows), 0.1),
            "legs": 2 * kind + rng.integers(2, size=rows),
            "coat": np.array(["fur", "scales", "down"])[kind],
            "kind": np.array(["a", "b", "c"])[kind],
        }
    )


def test_a_tables_scores_are_those_of_its_fills():
    frame = animals().drop(columns="kind")
    group, trial, fills, truth = only(once(frame, {"knn": KNNImputer()}))
    np.testing.assert_array_equal(truth[:, :2], frame.iloc[fills.index, :2])
    spread, by_row = frame[["mass", "legs"]].std(ddof=0).to_numpy(), {}
    for name, score in trial.scores.items():
        misses = pd.DataFrame(fills.rows[name] - truth, fills.index, frame.columns)
        misses = misses.where(fills.cells)
        numbers, wrong = misses[["mass", "legs"]] / spread, np.sign(misses["coat"]).abs()
        assert score.rmse == pytest.approx(np.nanmean(numbers**2) ** 0.5)
        assert score.mae == pytest.approx(np.nanmean(numbers.abs()))
        assert (
            score.accuracy == score.columns["coat"]["accuracy"] == pytest.approx(1 - wrong.mean())
        )
        assert score.columns["mass"]["rmse"] == pytest.approx((misses["mass"] ** 2).mean() ** 0.5)
        assert score.columns["legs"]["mae"] == pytest.approx(misses["legs"].abs().mean())
        assert (misses["legs"].dropna() % 1 == 0).all()
        squares = (numbers.assign(coat=wrong) ** 2).stack().dropna()
        assert score.error == pytest.approx(squares.mean() ** 0.5)
        by_row[name] = squares.groupby(level=0).mean() ** 0.5
    assert (trial.cells, len(trial.wilcoxon)) == (fills.cells.sum(), 3)
    assert len(by_row["knn"]) <= group.scored_rows
    for test in trial.wilcoxon:
        expected = stats.wilcoxon(by_row[test.better], by_row[test.worse]).pvalue
        assert test.p_value == pytest.approx(expected, rel=1e-3)
    assert trial.scores["knn"].accuracy > 0.8 > trial.scores["mean"].accuracy


def test_an_images_scores_are_scikit_images():
    images = np.random.default_rng(0).integers(3, 200, (80, 12, 14)).astype(np.uint8)
    _, trial, fills, truth = only(evaluate(images, "mean", patterns="block", rates=0.3))
    pairs = np.stack([truth, fills.rows["mean"]], axis=1).reshape(-1, 2, 12, 14).astype(float)
    score = trial.scores["mean"]
    for ours, theirs in (
        (score.psnr, peak_signal_noise_ratio),
        (score.ssim, structural_similarity),
    ):
        assert ours == pytest.approx(np.mean([theirs(*pair, data_range=196) for pair in pairs]))
    assert score.rmse == pytest.approx(
        np.sqrt(np.mean((fills.rows["mean"] - truth)[fills.cells] ** 2))
    )


def test_each_method_fills_as_it_does_on_its_own():
    values = curve(200) * np.arange(1, 9, dtype=np.float32)
    ours, zeros = Imputer(steps=5, progress=False), SimpleImputer(strategy="constant")
    methods = {"ours": ours, "knn": KNNImputer(add_indicator=True), "zeros": zeros}
    _, _, fills, truth = only(once(values, methods, fit_rows="0:150"))
    assert fills.index.min() >= 150
    gappy = np.where(fills.cells, np.nan, truth)
    knn = make_pipeline(StandardScaler(), KNNImputer()).fit(values[:150].astype(float))
    expected = {
        "ours": ours.fit(values[:150]).transform(gappy),
        "knn": knn[0].inverse_transform(knn.transform(gappy.astype(float))),
        "zeros": np.nan_to_num(gappy),
        "mean": SimpleImputer().fit(values[:150]).transform(gappy),
    }
    for name, filled in expected.items():
        np.testing.assert_allclose(fills.rows[name], filled, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("refit", [False, True])
@pytest.mark.parametrize("pattern", ["own", "random", "block", "grid", "dependent"])
def test_hidden_cells_never_reach_a_fit(monkeypatch, pattern, refit):
    """No two cells are equal, so a value tells where it came from."""
    rng, seen = np.random.default_rng(0), []
    images = hide(rng.permutation(40 * 12).reshape(40, 3, 4) + 0.5, 0.1)

    class Spy(SimpleImputer):
        def fit(self, X, y=None):
            seen.append(X)
            return super().fit(X)

    def train(layout, fit, settings, sample, training):
        seen.append(sample.rows)
        np.testing.assert_allclose(fit.statistics.mean, np.nanmean(sample.rows, axis=0))
        return fit

    monkeypatch.setattr(RowLayout, "train", train)
    methods = ["guided", "filler", Spy(strategy="constant")]
    _, _, fills, truth = only(evaluate(images, methods, patterns=pattern, rates=0.3, refit=refit))
    assert len(seen) == 3
    for rows in seen:
        assert np.isin(rows, images).sum() > 200
        assert not np.isin(rows, truth[fills.cells]).any()
        assert np.isin(rows, truth[~fills.cells]).any() == refit


def test_no_fill_depends_on_the_value_that_was_hidden(monkeypatch):
    monkeypatch.setattr(holdouts, "MOST_MASKS", 1)  # in another mask, the cell would be observed
    values = curve(80)
    _, _, before, _ = only(once(values, ["guided", KNNImputer()], steps=3))
    values[before.index] += 100 * before.cells
    _, _, after, _ = only(once(values, ["guided", KNNImputer()], steps=3))
    np.testing.assert_equal(after.rows, before.rows)


def test_interpolation_wins_on_a_series_that_is_far_larger_than_the_sample():
    chunks = []

    def waves(times):
        chunks.append(len(times))
        return np.sin(times[:, None] / [40, 70])

    times = da.arange(20_000_000, chunks=20_000)
    evaluation = evaluate(
        times.map_blocks(waves, new_axis=1, chunks=(20_000, 2), meta=np.ones((0, 0))), "mean"
    )
    group, trial, *_ = only(evaluation)
    assert evaluation.verdict.startswith("linear fills best.")
    assert trial.scores["linear"].error < 0.02 < 0.9 < trial.scores["mean"].error
    assert (group.rows, group.sample_rows) == (20_000_000, 10_000)
    assert len(chunks) <= 80
    assert np.histogram(group.plot_data.sample.positions, 10, (0, 2e7))[0].tolist() == [1000] * 10


def test_interpolation_gets_no_easier_gaps_than_the_others():
    """On a parabola, the miss is the product of the distances to the two neighbours."""
    values = np.arange(80.0)[:, None] ** 2 * np.ones(50)
    _, _, fills, truth = only(evaluate(values, "linear", patterns="random", rates=0.5))
    misses = (fills.rows["linear"] - truth)[fills.cells & (abs(fills.index - 40) < 25)[:, None]]
    assert misses.mean() == pytest.approx(2 * 2, rel=0.15)


def test_with_several_sample_dimensions_runs_follow_time_and_land_is_left_alone():
    rng = np.random.default_rng(0)
    field = np.arange(30.0)[:, None, None] / 100 + rng.random((8, 9))
    field[:, :3] = np.nan
    data = xr.Dataset({n: (("time", "y", "x"), hide(field, 0.1, s)) for s, n in enumerate("ab")})
    group, trial, *_ = only(evaluate(data, "mean", sample_dims="time,y,x", sample_size="40kB"))
    assert group.sample_rows < group.rows
    assert (trial.pattern, trial.ranking[0]) == ("own", "linear")
    assert trial.scores["linear"].error < 0.05
    assert 0.05 < group.gap_share < 0.15


def test_cells_that_would_stay_missing_are_not_hidden():
    coast = np.arange(6) < 2
    data = xr.Dataset({"v": (("row", "x"), curve(80, 6)), "coast": ("x", coast)})
    _, _, fills, _ = only(once(data, "mean", keep_missing="coast", ignore="v[5]"))
    assert fills.cells.any(axis=0).tolist() == [False, False, True, True, True, False]


def test_all_patterns_that_suit_the_data_are_tried_and_the_own_one_leads():
    table = evaluate(hide(curve(), 0.1), "mean").to_frame()
    assert list(dict.fromkeys(table["pattern"])) == ["own", "random", "dependent"]
    assert table["rate"].unique()[1:].tolist() == [0.1, 0.3, 0.5]
    assert table["rate"][0] == pytest.approx(0.1, abs=0.02)
    images = evaluate(curve(40, 12).reshape(40, 3, 4), "mean", rates=0.4).to_frame()
    assert set(images["pattern"]) == {"random", "block", "grid", "dependent"}


@pytest.mark.parametrize(
    ("data", "answer"),
    [
        (curve(), "KNNImputer fills best."),
        (np.random.default_rng(0).normal(size=(400, 5)), "No method does better than the mean."),
        (curve(16, 50), "KNNImputer has the lowest error, in too few rows to be sure."),
    ],
)
def test_the_verdict_comes_first(data, answer):
    evaluation = once(data, KNNImputer(n_neighbors=2))
    assert str(evaluation).startswith(answer)
    assert json.loads(json.dumps(evaluation.to_dict(), allow_nan=False))["verdict"].startswith(
        answer
    )


def test_coverage_is_that_of_the_estimators_own_intervals():
    values = curve(120) + np.random.default_rng(0).normal(0, 0.1, (120, 8)).astype(np.float32)
    _, trial, fills, truth = only(once(values, "guided", steps=5, fit_rows=":90", uncertainty=True))
    imputer = Imputer(steps=5, progress=False).fit(values[:90])
    filled, std = imputer.transform(np.where(fills.cells, np.nan, truth), return_std=True)
    covered = (np.abs(filled - truth) <= 1.645 * std)[fills.cells].mean()
    assert trial.scores["guided"].coverage == pytest.approx(covered, abs=1e-3)
    assert trial.scores["mean"].coverage is None


def test_two_names_for_one_method_tie():
    evaluation = once(curve(), {"a": KNNImputer(), "b": KNNImputer()})
    assert evaluation.verdict.startswith("a and b fill about equally well.")


def test_the_downstream_study_stands_beside_the_unhidden_result():
    evaluation = evaluate(animals(), KNNImputer(), patterns="random", rates=0.5, label="kind")
    group, trial, *_ = only(evaluation)
    assert "kind" not in group.variables
    assert "Not used        kind (label)" in str(evaluation)
    knn, mean = (trial.scores[name].downstream for name in ("KNNImputer", "mean"))
    assert list(group.unhidden) == list(knn) == ["random forest", "SVC", "k-means", "agglomerative"]
    assert group.unhidden["SVC"]["accuracy"] == 1 > knn["SVC"]["f1"] > mean["SVC"]["f1"]
    assert "unhidden" in str(evaluation)


def test_a_label_that_is_a_quantity_is_left_out_and_gets_no_study():
    group, *_ = only(once(animals(), "mean", label="mass"))
    assert group.unhidden is None
    assert "too many to be classes" in group.notes[0]


def test_every_kind_of_input_gives_the_same_figures(client, tmp_path):
    frame = animals().round(2)
    frame.to_csv(tmp_path / "in.csv", index=False)
    run = partial(once, methods="mean", sample_size=1200)
    expected = figures(run(frame))
    assert expected[0]["sample_rows"] < len(frame)
    assert figures(run(dd.from_pandas(frame, npartitions=7))) == expected
    before = snapshot(tmp_path)
    assert figures(run(tmp_path / "in.csv", client=client)) == expected
    assert snapshot(tmp_path) == before

    values = hide(curve())
    expected = figures(run(values))
    assert figures(run(da.from_array(values, (33, 3)))) == expected
    store = write_array(tmp_path / "in.zarr", values, chunks=(50, 3))
    assert figures(run(f"file://{store}", client=client)) == expected


def test_each_group_is_judged_on_its_own(client, source):
    variables = {"v": (("t", "x"), curve(60)), "w": ("s", np.arange(30.0)), "few": ("u", [1.0, 2])}
    evaluation = once(write_dataset(source, variables), "mean", client=client)
    assert [group.variables for group in evaluation.families] == [["v"], ["w"]]
    assert "w: linear fills best." in evaluation.verdict
    assert list(evaluation.skipped) == ["few"]


class Idle(BaseEstimator):
    def fit(self, X):
        return self

    def transform(self, X):
        return X


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (curve(), {"methods": "knn"}, "`method` takes guided, filler, linear, mean"),
        (curve(), {"methods": KNNImputer}, r"not its class: KNNImputer\(\)"),
        (curve(), {"methods": [KNNImputer(), KNNImputer()]}, "Name them in a dictionary"),
        (curve(), {"methods": {"mean": KNNImputer()}}, "name of a baseline"),
        (curve(), {"methods": Idle()}, "Idle must fill every gap"),
        (curve(), {"methods": make_pipeline(MinMaxScaler(), KNNImputer())}, "imputer alone"),
        (curve(), {"patterns": "fog"}, "`patterns` takes one of"),
        (curve(), {"patterns": "block"}, "needs rows that are images"),
        (curve(), {"patterns": "own"}, "needs gaps that differ"),
        (curve(), {"rates": [0.2, 30]}, "between 0 and 1, not 30"),
        (curve(), {"rates": np.nan}, "between 0 and 1"),
        (curve(), {"sample_size": 100}, "8 rows at least"),
        (curve(), {"workers": 2}, "Only a path, .* is evaluated on a cluster"),
        (curve(), {"uncertainty": True}, "Only guided gives"),
        (curve(2), {}, "an evaluation needs"),
        (np.full((30, 2), np.nan), {}, "an evaluation needs"),
        (np.where(curve() > 0.9, -999, curve()), {}, "Pass `missing=-999`"),
        (np.where(curve() > 0.9, np.inf, curve()), {}, "infinity"),
        (da.zeros((10**8, 8)), {"sample_size": "1GB"}, "at most 256MB"),
    ],
)
def test_bad_input_is_refused(data, options, message):
    with pytest.raises(InputError, match=message):
        evaluate(data, **{"methods": "mean"} | options)


def test_a_single_column_has_the_mean_in_place_of_a_model():
    group, trial, *_ = only(once(curve(60, 1), "guided"))
    assert group.notes == ["With no other column to learn from, the mean stands in for guided."]
    assert trial.scores["guided"].error == trial.scores["mean"].error
