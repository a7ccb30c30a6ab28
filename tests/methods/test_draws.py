"""Draws of rows, against distributions that are known."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

from filler_dist import Imputer
from filler_dist.methods import draws
from filler_dist.methods.base import Training
from filler_dist.methods.draws import examples
from filler_dist.methods.draws.distributions import Mixtures
from filler_dist.methods.draws.linear import LinearStart
from filler_dist.methods.nn import networks
from filler_dist.stats import noise


def hidden(values, rate, seed=1):
    return np.where(np.random.default_rng(seed).random(values.shape) < rate, np.nan, values)


def sampler_of(rows, levels=None, steps=None):
    return draws.load(draws.train(rows, levels or {}, Training(steps=steps)))


def completions(sampler, rows, count=1):
    keys = (noise.keys(draw) for draw in range(count))
    return np.stack([sampler(rows, noise.keys(key, np.arange(len(rows))), key) for key in keys])


def sample(frame, count=1, **options):
    return Imputer(steps=8, progress=False, **options).fit(frame).sample(frame, draws=count)


def test_the_gaussian_is_conditioned_as_the_textbook_has_it():
    rng = np.random.default_rng(0)
    root = rng.normal(size=(6, 6))
    covariance, cells = root @ root.T + np.eye(6), rng.normal(size=(40, 6))
    linear = networks.initialise(networks.blank(LinearStart, [0] * 6), torch.Generator())
    linear.prepare(torch.tensor(cells).float(), torch.Generator())
    linear.centre[:], linear.scale[:] = 0, 1
    linear.precision[:] = torch.tensor(np.linalg.inv(covariance))
    gaps, terms = rng.random(cells.shape) < 0.6, torch.tensor(cells).float()
    given = linear(terms, torch.tensor(gaps))
    for place in range(3):
        for row, own, mean, variance in zip(cells, gaps, given.mean, given.variance, strict=True):
            own = own & (own.cumsum() > place)
            slopes = covariance[np.ix_(own, ~own)] @ np.linalg.inv(covariance[np.ix_(~own, ~own)])
            left = covariance[np.ix_(own, own)] - slopes @ covariance[np.ix_(~own, own)]
            np.testing.assert_allclose(mean.numpy()[own], slopes @ row[~own], atol=1e-4)
            np.testing.assert_allclose(variance.numpy()[own], left.diagonal(), rtol=1e-4)
        given.observe(place, terms)


@pytest.mark.parametrize(("lower", "upper"), [(-8, 0.3), (0.5, 0.6), (6, 8), (-7, -6.9)])
def test_an_interval_has_the_probability_that_scipy_gives(lower, upper):
    weights, means, scales = np.array([[0.3, 0.7], [-1, 0.5], [0.8, 0.6]])
    mixtures = Mixtures(
        *(torch.tensor(x).float()[:, None] for x in (np.log(weights), means, scales))
    )
    tail = stats.norm.sf if lower > 0 else stats.norm.cdf
    expected = weights @ np.abs(tail(upper, means, scales) - tail(lower, means, scales))
    found = mixtures.log_likelihood(torch.tensor([lower]), torch.tensor([upper]))
    assert found.item() == pytest.approx(np.log(expected), abs=1e-3)


@pytest.fixture(scope="module")
def odd():
    """A parabola, rain that follows it, and a category that does too."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 4000)
    rain = np.where(rng.random(4000) < 0.5 + x / 5, 0, rng.lognormal(size=4000))
    kind = np.where(rng.random(4000) < 0.1, 2, np.abs(x) > 1)
    truth = np.column_stack([x, x**2 + rng.normal(0, 0.1, 4000), rain, kind])
    rows = hidden(truth, 0.3)
    sampler = sampler_of(rows, {3: 3})
    return truth, rows, sampler, completions(sampler, rows)[0]


def test_two_gaps_of_a_row_are_drawn_together(odd):
    _, rows, _, drawn = odd
    x, y = drawn[np.isnan(rows[:, :2]).all(axis=1), :2].T
    assert np.median(np.abs(y - x**2)) < 0.2  # apart, they would miss by about 1


def test_both_roots_of_a_square_are_drawn_and_nothing_between(odd):
    _, rows, _, drawn = odd
    x = drawn[np.isnan(rows[:, 0]) & (rows[:, 1] > 2), 0]
    assert (np.abs(x) > 1).mean() > 0.95
    assert 0.35 < (x > 0).mean() < 0.65


def test_draws_keep_point_masses_skew_levels_and_bounds(odd):
    truth, rows, _, drawn = odd
    ours, real = (x[np.isnan(rows[:, 2]), 2] for x in (drawn, truth))
    assert (ours == 0).mean() == pytest.approx((real == 0).mean(), abs=0.05)
    assert stats.ks_2samp(ours[ours > 0], real[real > 0]).pvalue > 0.001
    ours, x = drawn[np.isnan(rows[:, 3])][:, [3, 0]].T
    assert (ours == 2).mean() == pytest.approx(0.1, abs=0.04)
    assert (ours == (np.abs(x) > 1))[ours < 2].mean() > 0.9
    assert ((np.nanmin(rows, axis=0) <= drawn) & (drawn <= np.nanmax(rows, axis=0))).all()
    np.testing.assert_array_equal(np.where(np.isnan(rows), np.nan, drawn), rows)


def factor_rows(rows=600, width=400):
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(rows, 3)) @ rng.normal(size=(3, width)) + rng.normal(
        size=(rows, width)
    )
    latent[:, ::2] = latent[:, ::2].clip(min=1)
    latent[:, 1] = np.array([1, 0, 2])[np.digitize(latent[:, 1], [-0.5, 0.5])]
    return latent


@pytest.fixture(scope="module")
def wide():
    rows = hidden(truth := factor_rows(), 0.4)
    sampler = sampler_of(rows, {1: 3})
    return truth, rows, sampler, completions(sampler, rows)[0]


def test_wide_rows_keep_variances_correlations_and_point_masses(wide):
    truth, rows, _, drawn = wide
    assert np.median(drawn.var(axis=0) / truth.var(axis=0)) == pytest.approx(1, abs=0.05)
    ours, real = (np.corrcoef(x.T)[np.triu_indices(400, 1)] for x in (drawn, truth))
    assert ours @ real / (real @ real) == pytest.approx(1, abs=0.05)
    gaps = np.isnan(rows)
    assert (drawn[gaps] == 1).mean() == pytest.approx((truth[gaps] == 1).mean(), abs=0.02)
    assert set(drawn[:, 1]) == {0, 1, 2}


@pytest.mark.parametrize("case", ["odd", "wide"])
def test_a_row_gets_the_same_bits_in_any_block(case, request):
    _, rows, sampler, drawn = request.getfixturevalue(case)
    key = noise.keys(0)
    for index in (np.array([5]), np.random.default_rng(0).permutation(len(rows))[:333]):
        np.testing.assert_array_equal(
            sampler(rows[index], noise.keys(key, index), key), drawn[index]
        )


def test_draws_differ_by_as_much_as_the_estimate_of_the_model_is_in_doubt():
    """Of 100 observed cells, the mean is known to 0.1. Noise in 1,900 gaps adds only 0.02."""
    rows = np.random.default_rng(0).normal(size=(2000, 2))
    rows[100:, 1] = np.nan
    means = completions(sampler_of(rows, steps=8), rows, 60)[:, :, 1].mean(axis=1)
    assert 0.065 < means.std() < 0.14


def test_dropping_out_on_earlier_values_biases_no_mean():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(6000, 3)).cumsum(axis=1)
    rows = truth.copy()
    for wave in (1, 2):
        rows[rng.random(6000) < stats.norm.cdf(truth[:, wave - 1] - 0.7), wave:] = np.nan
    rows, truth = rows[:, ::-1].copy(), truth[:, ::-1]
    assert np.nanmean(rows[:, 0]) < -0.5
    drawn = completions(sampler_of(rows), rows, 4).mean(axis=(0, 1))
    np.testing.assert_allclose(drawn, truth.mean(axis=0), atol=0.09)


@pytest.mark.parametrize("is_text", [False, True])
def test_the_label_informs_draws_and_never_the_best_estimates(is_text):
    rng = np.random.default_rng(0)
    x, other = rng.normal(size=(2, 800))
    y = x + rng.normal(0, 0.3, 800)
    label = np.where(y > 0, "high", "low") if is_text else y
    frame = pd.DataFrame({"x": hidden(x, 0.4), "other": other, "label": label})
    imputer, gaps = Imputer(steps=8, label="label", progress=False).fit(frame), frame.x.isna()
    (drawn,) = imputer.sample(frame[::-1], draws=1)
    assert np.corrcoef(drawn.x[::-1][gaps], y[gaps])[0, 1] > 0.5

    shuffled = frame.assign(label=rng.permutation(label))
    blind = Imputer(steps=8, label="label", progress=False).fit(shuffled)
    pd.testing.assert_series_equal(imputer.transform(frame).x, blind.transform(shuffled).x)
    (unlabelled,) = imputer.sample(frame.drop(columns="label"), draws=1)
    assert unlabelled.x[gaps].std() == pytest.approx(1, abs=0.2)
    assert abs(np.corrcoef(unlabelled.x[gaps], y[gaps])[0, 1]) < 0.2


def test_a_lone_column_is_drawn_from_its_own_distribution():
    values = pd.Series(np.random.default_rng(0).exponential(size=1500), name="wait")
    (drawn,) = sample(values.mask(values.index >= 1000))
    assert stats.ks_2samp(drawn[1000:], values[:1000]).statistic < 0.1


def test_large_categories_inform_draws_and_are_drawn():
    rng = np.random.default_rng(0)
    code, levels = rng.integers(120, size=1500), rng.normal(0, 3, 120)
    truth = pd.DataFrame({"code": code, "town": code // 20}).astype(str).radd("c")
    truth["price"] = (levels[code] + rng.normal(size=1500)).clip(min=0)
    frame = truth.mask(rng.random(truth.shape) < 0.2)
    (drawn,) = sample(frame)
    numbers = drawn[["code", "town"]].map(lambda text: int(text[1:]))
    assert (numbers.code // 20 == numbers.town).mean() > 0.99
    assert drawn.code[frame.code.isna()].nunique() > 85
    for gaps in (frame.price.isna(), frame.code.isna()):
        assert np.corrcoef(drawn.price[gaps], levels[numbers.code[gaps]])[0, 1] > 0.65
    assert (drawn.price == 0).mean() == pytest.approx((truth.price == 0).mean(), abs=0.03)


def test_angles_one_hot_groups_counts_and_dates_keep_their_nature():
    rng = np.random.default_rng(0)
    day, level = rng.integers(700, size=1500), rng.choice(3, 1500, p=[0.6, 0.3, 0.1])
    truth = pd.get_dummies(pd.Series(level), prefix="colour", dtype=float)
    truth["wind_dir"] = rng.normal(0, 20, 1500) % 360
    truth["sales"] = rng.poisson(5 + day / 10).astype(float)
    frame = truth.mask(rng.random(truth.shape) < 0.3)
    frame.iloc[:400, :3] = np.nan
    frame["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D")
    (drawn,) = sample(frame, time="none")
    colours = drawn.iloc[:, :3]
    assert colours.isin([0, 1]).all(axis=None)
    assert (colours.sum(axis=1) == 1).all()
    np.testing.assert_allclose(colours[:400].mean(), [0.6, 0.3, 0.1], atol=0.09)
    turned = (drawn.wind_dir[frame.wind_dir.isna()] + 180) % 360 - 180
    assert turned.std() == pytest.approx(20, abs=4)
    assert (drawn.sales % 1 == 0).all()
    assert np.corrcoef(drawn.sales[frame.sales.isna()], day[frame.sales.isna()])[0, 1] > 0.9


@pytest.mark.parametrize("rows", [2, 3, 9, 40])
def test_tiny_and_degenerate_tables_are_completed(rows):
    rng = np.random.default_rng(rows)
    x = rng.normal(size=rows)
    frame = pd.DataFrame(
        {"x": x, "twin": x, "flat": 4.0, "one": "a", "once": np.nan, "far": 1e15 + x}
    )
    frame.loc[0, "once"], frame.iloc[1, [0, 2, 3]] = 1.5, np.nan
    for drawn in sample(frame, 2):
        assert drawn.notna().all(axis=None)
        assert (drawn.once == 1.5).all()
        assert drawn.x.between(frame.x.min(), frame.x.max()).all()


def test_a_rare_column_survives_the_thinning_of_many_rows(monkeypatch):
    monkeypatch.setattr(examples, "MOST_CELLS", 1000)
    rows = np.random.default_rng(0).normal(size=(50_000, 2))
    rows[5:, 1] = np.nan
    kept = examples.shuffled(rows, np.random.default_rng(0))
    assert (~np.isnan(kept)).sum(axis=0).tolist() == [500, 5]
