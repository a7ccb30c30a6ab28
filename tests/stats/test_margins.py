"""Normal scores, and counter-based noise."""

import numpy as np
import pytest
from scipy import stats

from filler_dist.stats import noise
from filler_dist.stats.margins import Margins


def columns(seed, rows=3000):
    rng = np.random.default_rng(seed)
    rain = np.where(rng.random(rows) < 0.8, 0, rng.gamma(0.6, 3, rows))
    made = [rng.lognormal(0, 1.5, rows), rain, rng.poisson(2, rows), 1e12 + rng.random(rows)]
    return np.column_stack([*made, np.full(rows, 7.0)])


@pytest.mark.parametrize("seed", range(3))
def test_a_value_comes_back_from_any_of_its_scores(seed):
    values = columns(seed)
    margins = Margins.of(values)
    lower, upper, middle = margins.scores(values)
    for scores in (middle, (3 * lower + upper) / 4):
        back = margins.quantiles(scores, np.arange(5))
        assert (np.abs(back - values) <= 1e-3 * values.std(axis=0)).all()
    np.testing.assert_allclose(margins.middles(middle, np.arange(5)), middle, atol=0.01)


def test_gaussian_scores_give_each_column_its_own_distribution():
    values = columns(0)
    scores = stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000)[:, None]
    drawn = Margins.of(values).quantiles(scores, np.arange(5))
    for ours, theirs in zip(drawn.T, values.T, strict=True):
        assert stats.ks_2samp(ours, theirs).statistic < 0.01
        assert (ours.min(), ours.max()) == (theirs.min(), theirs.max())
    assert (drawn[:, 1] == 0).mean() == pytest.approx((values[:, 1] == 0).mean(), abs=1e-3)
    assert set(drawn[:, 2]) == set(values[:, 2])


def test_gaps_have_no_scores_and_values_beyond_the_range_those_of_its_ends():
    margins = Margins.of(np.array([[1.0, np.nan], [2, np.nan], [4, np.nan]]))
    middle = margins.scores(np.array([[np.nan, 0], [-9, 0], [1, 0], [4, 0], [99, 0]])).middle[:, 0]
    assert np.isnan(middle[0])
    assert middle[1] == middle[2] < 0 < middle[3] == middle[4]


def test_noise_is_normal_and_unrelated_between_neighbouring_counters():
    rows, columns = np.arange(20_000)[:, None], np.arange(3)
    cells = np.hstack([noise.normal(seed, rows, columns) for seed in (0, 1)])
    assert stats.kstest(cells.ravel(), "norm").pvalue > 0.01
    shifted = np.hstack([cells[1:], cells[:-1]])
    assert np.abs(np.corrcoef(shifted.T) - np.eye(12)).max() < 0.03
    assert noise.uniform(1, 2) != noise.uniform(2, 1)
    assert noise.normal(0, 123, 2) == cells[123, 2]


def test_no_knot_is_a_value_that_one_row_alone_has_but_the_ends():
    values = np.random.default_rng(0).normal(size=(60, 1))
    assert np.intersect1d(Margins.of(values).values, values).tolist() == [
        values.min(),
        values.max(),
    ]
