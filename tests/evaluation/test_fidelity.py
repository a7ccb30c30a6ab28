import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from filler_dist.evaluation.fidelity import correlation_error, crps, variance_kept


@pytest.mark.parametrize("draws", [2, 5, 20])
@pytest.mark.parametrize("truth", [1.0, -3.5])
def test_crps_is_the_gaussians_closed_form_however_few_the_draws(draws, truth):
    mean, std = 0.5, 2.0
    z = (truth - mean) / std
    exact = std * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - 1 / np.sqrt(np.pi))
    drawn = np.random.default_rng(0).normal(mean, std, (draws, 100_000))
    assert crps(np.full(100_000, truth), drawn).mean() == pytest.approx(exact, rel=0.015)


def test_a_single_fill_scores_its_absolute_error():
    found = crps(np.array([1, 200], np.uint8), np.array([[4, 100]], np.uint8))
    assert found.tolist() == [3, 100]


def test_levels_score_half_of_briers():
    shares = np.array([0.5, 0.3, 0.2])
    drawn = np.random.default_rng(0).choice(3, (4, 100_000), p=shares)
    found = crps(np.ones(100_000), drawn, lambda a, b: 1.0 * (a != b)).mean()
    assert found == pytest.approx(np.square(shares - [0, 1, 0]).sum() / 2, rel=0.01)


@pytest.fixture
def frames():
    """A truth with gaps of its own, far from zero, and a completion."""
    rng = np.random.default_rng(0)
    truth = pd.DataFrame(1e6 + rng.normal(size=(300, 4)) @ rng.normal(size=(4, 4)))
    completed = truth.mask(rng.random(truth.shape) < 0.3, truth.mean(), axis=1)
    return truth.mask(rng.random(truth.shape) < 0.2), completed


def test_variances_and_correlations_agree_with_pandas(frames):
    truth, completed = frames
    alike, arrays = completed.where(truth.notna()), [x.to_numpy() for x in frames]
    np.testing.assert_allclose(variance_kept(*arrays), alike.var() / truth.var())
    errors = (alike.corr() - truth.corr()).abs().to_numpy()[np.triu_indices(4, 1)]
    assert correlation_error(*arrays) == pytest.approx(errors.mean())


def test_constant_and_empty_columns_do_not_count(frames):
    arrays = [x.to_numpy() for x in frames]
    wider = [x.assign(constant=0.1, empty=np.nan).to_numpy() for x in frames]
    assert np.isnan(variance_kept(*wider)).tolist() == [False] * 4 + [True] * 2
    assert correlation_error(*wider) == pytest.approx(correlation_error(*arrays))
    assert np.isnan(correlation_error(*(x[:, 3:] for x in wider)))


def test_a_column_that_is_made_constant_loses_its_correlation():
    truth = np.arange(10.0)[:, None] * [1, -2]
    assert correlation_error(truth, truth * [1, 0]) == pytest.approx(1)
