"""Means by level, against the textbook's formulas and the truth."""

from collections import Counter

import numpy as np
import pandas as pd

from filler_dist.methods.base import Field, Schema
from filler_dist.methods.levels.effects import LevelEffects
from filler_dist.methods.levels.predictor import Restorer
from filler_dist.stats.level_counts import LevelCounts
from filler_dist.stats.level_means import fit_means
from filler_dist.stats.statistics import Statistics


def schema_of(rows, levels):
    return Schema((Field("x", rows.shape[1:]),), Statistics.of(rows), levels)


def test_counts_merge():
    cells = np.random.default_rng(0).choice([np.nan, 3, 5, 5, 5, 8, 8], 900)
    parts = [LevelCounts.of(part, 10) for part in np.split(cells, [0, 2, 250])]
    total = parts[0].merge(parts[1], 10).merge(parts[2], 10).merge(parts[3], 10)
    assert total.by_frequency() == Counter(cells[~np.isnan(cells)]).most_common()


def test_means_are_the_best_linear_unbiased_predictions():
    rng = np.random.default_rng(0)
    codes = rng.integers(3000, size=12_000)
    scores = 0.8 * rng.normal(size=3000)[codes] + 0.6 * rng.normal(size=len(codes))
    (found,) = fit_means(scores[:, None], codes[:, None] * 1.0, [3000], [np.array([0])])
    groups = pd.Series(scores).groupby(codes)
    expected = groups.sum() / (groups.size() + 0.6**2 / 0.8**2)
    np.testing.assert_allclose(found.means[expected.index, 0], expected, atol=0.06)
    assert not np.delete(found.means, expected.index).any()


def test_crossed_categories_and_other_columns_are_taken_out():
    rng = np.random.default_rng(0)
    codes, effects = rng.integers(500, size=(2, 5000)), rng.normal(size=(2, 500))
    size, noise = rng.normal(size=(2, 5000))
    price = effects[0, codes[0]] + effects[1, codes[1]] + size + 0.1 * noise
    scores = np.column_stack([price - price.mean(), size])
    found = fit_means(scores, codes.T * 1.0, [500, 500], [np.array([0])] * 2)
    for own, truth in zip(found, effects, strict=True):
        assert np.std(own.means[:-1, 0] - truth) < 0.15  # the plain mean is off by 0.45


def test_a_training_row_is_not_described_by_its_own_values():
    rng = np.random.default_rng(0)
    codes, noise = rng.integers(1000, size=4000), rng.normal(size=4000)
    level = rng.normal(size=1000)[codes]
    rows = np.column_stack([codes, codes // 5, level + noise])
    effects, covariates = LevelEffects.fit(rows, schema_of(rows, {0: 1000, 1: 200}), seed=0)
    for own in covariates.T:
        assert abs(np.corrcoef(own, noise)[0, 1]) < 0.06
    assert np.corrcoef(effects.offsets(covariates)[:, 0], level)[0, 1] > 0.7


def test_a_gap_takes_the_level_that_bayes_would():
    rng = np.random.default_rng(0)
    shares = 1 / np.arange(50, 350)
    codes, centres = rng.choice(300, 30_000, p=shares / shares.sum()), rng.normal(size=(300, 3))
    rows = np.column_stack([codes, centres[codes] + 0.2 * rng.normal(size=(len(codes), 3))])
    schema = schema_of(rows, {0: 300})
    effects, _ = LevelEffects.fit(rows, schema, seed=0)
    asked = np.where(rng.random((1000, 4)) < [1, 0.2, 0.2, 0.2], np.nan, rows[:1000])
    found = Restorer(effects, schema)(np.zeros_like(asked), asked)[:, 0]
    costs = np.nansum((asked[:, None, 1:] - centres) ** 2, axis=2) / 0.2**2 - 2 * np.log(shares)
    regret = costs[np.arange(1000), found.astype(int)] - costs.min(axis=1)
    assert regret.mean() < 0.1
