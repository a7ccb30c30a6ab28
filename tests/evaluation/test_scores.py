"""Patterns, scores, interpolation and the downstream study, against independent answers."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage, stats
from scipy.interpolate import griddata
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from sklearn import metrics
from sklearn.cluster import AgglomerativeClustering, KMeans
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier
from sklearn.svm import SVC

from filler_dist.evaluation import interpolation, patterns, scores
from filler_dist.evaluation.downstream import Study
from filler_dist.evaluation.interpolation import interpolate, interpolate_plane


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("pattern", ["random", "block", "grid", "clouds", "dependent"])
@pytest.mark.parametrize("rate", [0.125, 0.5, 0.875])
def test_a_pattern_hides_its_rate(rng, pattern, rate):
    hidden = patterns.draw(rng.random((60, 40, 50)), pattern, rate)
    assert hidden.mean() == pytest.approx(rate, abs=0.015)


@pytest.mark.parametrize("pattern", patterns.PATTERNS)
def test_only_observed_cells_are_hidden_and_the_seed_decides_which(rng, pattern):
    rows = np.where(rng.random((40, 6, 7)) < 0.2, np.nan, rng.random((40, 6, 7)))
    hidden = patterns.draw(rows, pattern, 0.3, seed=1)
    assert hidden.any()
    assert not np.isnan(rows[hidden]).any()
    assert (hidden == patterns.draw(rows, pattern, 0.3, seed=1)).all()
    assert (hidden != patterns.draw(rows, pattern, 0.3, seed=2)).any()


def test_a_block_is_one_rectangle_in_every_channel():
    for hidden in patterns.draw(np.zeros((20, 12, 20, 3)), "block", 0.25):
        (place,) = ndimage.find_objects(hidden.astype(int))
        assert hidden[place].shape == (6, 10, 3)
        assert hidden[place].all()


def test_a_grid_is_evenly_spaced_whole_lines():
    for hidden in patterns.draw(np.zeros((20, 20, 32)), "grid", 1 - 0.75**2):
        down, across = hidden.all(axis=1), hidden.all(axis=0)
        assert (hidden == down[:, None] | across).all()
        assert {*np.diff(np.flatnonzero(down)), *np.diff(np.flatnonzero(across))} == {4}


def test_clouds_are_as_wide_as_noise_blurred_by_four_cells():
    """Two normal values of correlation r have one sign with probability 1 - arccos(r) / pi."""
    hidden = patterns.draw(np.zeros((20, 2, 150, 160)), "clouds", 0.5)
    assert (hidden[:, 0] == hidden[:, 1]).all()
    assert (hidden[0] != hidden[1]).mean() == pytest.approx(0.5, abs=0.1)
    for lag in (2, 6):
        differ = np.arccos(np.exp(-(lag**2) / (4 * 4**2))) / np.pi
        assert (hidden[..., lag:] != hidden[..., :-lag]).mean() == pytest.approx(differ, rel=0.1)


@pytest.mark.parametrize("side", [512, 16])
def test_a_plane_is_interpolated_as_by_griddata_on_all_its_cells(monkeypatch, side):
    """On a paraboloid, every Delaunay triangulation gives the same values."""
    monkeypatch.setattr(interpolation, "SIDE", side)
    y, x = np.indices((40, 50))
    (gappy,) = patterns.hide((y**2.0 + x**2)[None], "clouds", 0.4)
    gaps = np.isnan(gappy)
    expected = griddata(np.argwhere(~gaps), gappy[~gaps], (y, x))
    filled, inside = interpolate_plane(gappy, gaps), ~np.isnan(expected)
    np.testing.assert_allclose(filled[inside], expected[inside], atol=1e-6)
    assert not inside.all()
    assert np.isin(filled[~inside], gappy).all()


def test_a_plane_without_a_triangle_takes_the_nearest_cells():
    gappy = np.full((3, 4), np.nan)
    gappy[1] = range(4)
    assert interpolate_plane(gappy, np.isnan(gappy)).tolist() == [[0, 1, 2, 3]] * 3


def test_dependent_gaps_follow_the_other_column_and_not_their_own(rng):
    rows = rng.random((4000, 2))
    hidden = patterns.draw(rows, "dependent", 0.3)
    links = np.abs(np.corrcoef(rows.T, hidden.T)[:2, 2:])
    assert np.diag(links).max() < 0.05
    assert np.diag(links[::-1]).min() > 0.4


def test_own_gaps_keep_their_length_and_company():
    rows = np.zeros((200, 3))
    rows[10:22, :2] = np.nan
    (place,) = ndimage.find_objects((hidden := patterns.draw(rows, "own", 0)).astype(int))
    assert (hidden[place].shape, place[1], hidden.sum()) == ((12, 2), slice(0, 2), 24)


def test_errors_agree_with_scikit_learn(rng):
    truth, filled, hidden = rng.random((50, 4)), rng.random((50, 4)), rng.random((50, 4)) < 0.4
    for ours, theirs, digits in (
        (scores.rmse, metrics.root_mean_squared_error, 9),
        (scores.mae, metrics.mean_absolute_error, 9),
        (scores.accuracy, metrics.accuracy_score, 0),
    ):
        a, b = truth.round(digits), filled.round(digits)
        assert ours(a, b, hidden) == pytest.approx(theirs(a[hidden], b[hidden]))
        each = [theirs(a[cells, c], b[cells, c]) for c, cells in enumerate(hidden.T)]
        np.testing.assert_allclose(ours(a, b, hidden, axis=0), each)


@pytest.mark.parametrize(("shape", "axis"), [((16, 20), None), ((16, 20, 3), 2), ((3, 16, 20), 0)])
def test_image_scores_agree_with_scikit_image(rng, shape, axis):
    truth = rng.random((4, *shape)) * 255
    filled = truth + rng.normal(0, 30, truth.shape)
    pairs = list(zip(truth, filled, strict=True))
    psnr = [peak_signal_noise_ratio(*pair, data_range=255) for pair in pairs]
    ssim = [structural_similarity(*pair, data_range=255, channel_axis=axis) for pair in pairs]
    np.testing.assert_allclose(scores.psnr(truth, filled, 255), psnr, rtol=1e-12)
    np.testing.assert_allclose(scores.ssim(truth, filled, 255), ssim, rtol=1e-12)


def test_what_stands_on_land_changes_no_image_score(rng):
    truth, filled = rng.random((2, 3, 16, 16))
    truth[:, :5, :5] = np.nan
    other = np.where(np.isnan(truth), 99, filled)
    for score in (scores.psnr, scores.ssim):
        assert np.isfinite(score(truth, filled, 1)).all()
        np.testing.assert_array_equal(score(truth, filled, 1), score(truth, other, 1))


def test_wilcoxon_agrees_with_scipy(rng):
    first, second = rng.random((2, 40))
    assert scores.wilcoxon(first, second) == stats.wilcoxon(first, second).pvalue
    assert scores.wilcoxon(first, first) == 1
    first[0] = np.nan
    assert scores.wilcoxon(first, second) == stats.wilcoxon(first[1:], second[1:]).pvalue


@settings(max_examples=30)
@given(st.integers(0, 2**32), st.integers(1, 30), st.floats(0, 1))
def test_interpolation_agrees_with_pandas_within_each_run(seed, count, rate):
    rng = np.random.default_rng(seed)
    rows = np.where(rng.random((count, 3)) < rate, np.nan, rng.random((count, 3)))
    runs, index = (rng.random(count) < 0.2).cumsum(), rng.integers(count, size=10)
    by_run = pd.DataFrame(rows).groupby(runs)
    expected = by_run.transform(lambda x: x.interpolate(limit_direction="both")).to_numpy()
    np.testing.assert_allclose(interpolate(rows, runs, index, np.zeros(3, bool)), expected[index])


def test_a_category_takes_the_nearest_level():
    rows = np.array([[0], [np.nan], [np.nan], [5], [np.nan]])
    line = interpolate(rows, np.zeros(5), np.arange(5), np.ones(1, bool))
    assert line.ravel().tolist() == [0, 0, 5, 5, 5]


def test_the_downstream_study_agrees_with_scikit_learn(rng):
    rows, labels = load_iris(return_X_y=True)
    noisy, truth = rows[1::2] + rng.normal(0, 0.6, (75, 4)), labels[1::2]
    outcome = Study(rows[::2], labels[::2], seed=3).score(noisy, truth)
    for name, model in (("SVC", SVC()), ("random forest", RandomForestClassifier(random_state=3))):
        guess = model.fit(rows[::2], labels[::2]).predict(noisy)
        told = metrics.classification_report(truth, guess, output_dict=True)
        marks = [told["accuracy"], *map(told["macro avg"].get, ("precision", "recall", "f1-score"))]
        assert list(outcome[name].values()) == pytest.approx(marks)
    for name, model in (
        ("k-means", KMeans(3, random_state=3)),
        ("agglomerative", AgglomerativeClustering(3)),
    ):
        found = model.fit_predict(noisy)
        assert outcome[name] == {
            "ami": metrics.adjusted_mutual_info_score(truth, found),
            "ari": metrics.adjusted_rand_score(truth, found),
            "fmi": metrics.fowlkes_mallows_score(truth, found),
            "nmi": metrics.normalized_mutual_info_score(truth, found),
        }
