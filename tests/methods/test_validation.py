"""Held-out cells imitate the real gaps, and the score on them is honest."""

import dataclasses
import json
from collections.abc import Callable

import numpy as np
import pytest

from filler_dist.errors import JobError
from filler_dist.methods.base import Field, Holdout, Schema
from filler_dist.methods.validation.holdout import hold_out
from filler_dist.methods.validation.scoring import score
from filler_dist.stats.sampling import Sample
from filler_dist.stats.statistics import Statistics


@dataclasses.dataclass
class Rule:
    """A predictor made of a plain function."""

    estimate: Callable[[np.ndarray], np.ndarray]

    def __call__(self, rows):
        return np.broadcast_to(self.estimate(rows), rows.shape)


def noise(rows, width, rate=0.0):
    rng = np.random.default_rng(0)
    data = np.where(rng.random((rows, width)) < rate, np.nan, rng.normal(size=(rows, width)))
    return data[~np.isnan(data).all(axis=1)]


def held_out(data, shape=None, levels=None, seed=0, positions=None):
    schema = Schema((Field("x", shape or data.shape[1:]),), Statistics.of(data), levels or {})
    sample = Sample(data, np.arange(len(data)) if positions is None else positions)
    return (*hold_out(sample, schema, seed), schema)


def lost(rows, holdout):
    mask = np.zeros(rows.shape, bool)
    mask[holdout.index] = ~np.isnan(holdout.truth)
    return mask


@pytest.mark.parametrize("rate", [0.0, 0.3, 0.9])
@pytest.mark.parametrize("size", [(1, 1), (2, 3), (10, 1), (10, 4), (2000, 6), (40, 3000)])
def test_cells_move_from_the_rows_to_the_truth_but_never_the_last(size, rate):
    data = noise(*size, rate)
    data = data if len(data) else np.ones(size)
    before = data.copy()
    rows, holdout, _ = held_out(data)

    np.testing.assert_array_equal(data, before)
    assert np.isnan(rows[lost(rows, holdout)]).all()
    for axis in (0, 1):
        np.testing.assert_array_equal(np.isnan(rows).all(axis), np.isnan(data).all(axis))
    rows[holdout.index] = np.fmax(rows[holdout.index], holdout.truth)
    np.testing.assert_array_equal(rows, data)


def test_the_choice_follows_the_seed():
    data = noise(500, 5, 0.2)
    first, again, other = (held_out(data, seed=seed)[0] for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert (np.isnan(first) != np.isnan(other)).any()


def test_the_number_of_cells_is_bounded():
    _, holdout, _ = held_out(noise(200_000, 4, 0.2))
    assert 1000 < len(holdout.index) < 10_000


def test_scattered_gaps_cost_a_row_few_cells():
    rows, holdout, _ = held_out(noise(3000, 16, 0.3))
    assert lost(rows, holdout).sum(axis=1).max() == 1


def test_columns_that_go_missing_together_are_held_out_together():
    data = noise(3000, 6)
    data[np.random.default_rng(1).random(3000) < 0.3, :3] = np.nan
    mask = lost(*held_out(data)[:2])
    assert mask[:, 0].sum() > 100
    assert (mask[:, :3] == mask[:, :1]).all()


def test_blocks_in_images_are_held_out_as_blocks():
    images = noise(400, 144).reshape(-1, 12, 12)
    for image, (top, left) in zip(
        images[::2], np.random.default_rng(1).integers(8, size=(200, 2)), strict=True
    ):
        image[top : top + 5, left : left + 5] = np.nan
    _, holdout, _ = held_out(images.reshape(400, -1), shape=(12, 12))
    assert set((~np.isnan(holdout.truth)).sum(axis=1)) == {25}


def test_a_few_large_rows_with_large_gaps_still_get_a_holdout():
    images = noise(8, 80 * 80).reshape(-1, 80, 80)
    for image, top in zip(images, [0, 13, 26, 40] * 2, strict=True):
        image[top : top + 40] = np.nan
    _, holdout, _ = held_out(images.reshape(8, -1), shape=(80, 80))
    assert (~np.isnan(holdout.truth)).sum() == pytest.approx(0.03 * 8 * 3200, abs=1)


@pytest.mark.parametrize("spacing", [1, 50])
def test_a_sensor_that_stopped_loses_its_last_run_of_rows(spacing):
    data = noise(4000, 5, 0.02)
    data[1000:, 2] = np.nan
    rows, holdout, _ = held_out(data, positions=spacing * np.arange(len(data)))
    taken = np.flatnonzero(lost(rows, holdout)[:, 2])
    assert len(taken) > 200
    assert np.isnan(rows[taken[0] :, 2]).all()


def test_outages_are_held_out_as_runs_of_their_length():
    data = noise(10_000, 4)
    for start in range(300, 10_000, 1000):
        data[start : start + 50, 1] = np.nan
    taken = lost(*held_out(data)[:2])[:, 1]
    lengths = np.diff(np.flatnonzero(np.diff(taken, prepend=False, append=False)))[::2]
    assert len(lengths) > 3
    assert np.median(lengths) == 50


def test_frequent_random_gaps_are_not_taken_for_runs():
    data = noise(20_000, 4)
    data[np.random.default_rng(1).random(20_000) < 0.97, 0] = np.nan
    taken = lost(*held_out(data)[:2])[:, 0][~np.isnan(data[:, 0])]
    assert (taken[1:] & taken[:-1]).sum() < taken.sum() / 2


def test_a_drifting_sensor_is_not_flattered():
    data = noise(4000, 3)
    data[:, 0] = np.arange(4000) / 100
    data[2000:, 0] = np.nan
    rows, holdout, schema = held_out(data)
    validation = score(Rule(lambda _: np.nanmean(rows, axis=0)), rows, holdout, schema)
    assert validation.columns[0][0] > 1.5 * np.nanstd(data[:, 0])


def test_errors_agree_with_a_direct_calculation():
    data = noise(1000, 3, 0.2) * [1, 10, 1000]
    rows, holdout, schema = held_out(data)
    validation = score(Rule(lambda _: np.full(3, 1e9)), rows, holdout, schema)

    clipped = np.sqrt(np.nanmean((holdout.truth - np.nanmax(data, axis=0)) ** 2, axis=0))
    means = np.sqrt(np.nanmean((holdout.truth - np.nanmean(rows, axis=0)) ** 2, axis=0))
    np.testing.assert_allclose(
        list(validation.columns.values()), np.stack([clipped, means], axis=1)
    )
    assert validation.cells == (~np.isnan(holdout.truth)).sum()
    assert validation.mean_error == pytest.approx(1, abs=0.15)
    json.dumps(dataclasses.asdict(validation), allow_nan=False)


def test_the_reported_error_is_close_to_the_true_one():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(6000, 1)) + 0.5 * rng.normal(size=(6000, 8))
    data = np.where(rng.random(truth.shape) < 0.3, np.nan, truth)

    def row_means(rows):
        return np.nansum(rows, 1, keepdims=True) / ((~np.isnan(rows)).sum(1, keepdims=True) + 0.25)

    true_error = np.sqrt(np.mean((row_means(data) - truth)[np.isnan(data)] ** 2)) / truth.std()
    assert score(Rule(row_means), *held_out(data)).error == pytest.approx(true_error, rel=0.08)


def test_categories_are_scored_by_their_share_of_wrong_levels():
    data = noise(3000, 2)
    data[:, 1] = np.random.default_rng(1).choice(3, 3000, p=[0.1, 0.1, 0.8])
    validation = score(Rule(lambda _: np.zeros(2)), *held_out(data, levels={1: 3}))
    assert validation.columns[1] == pytest.approx((0.9, 0.2), abs=0.1)


def test_images_are_scored_in_their_own_units_and_not_by_column():
    validation = score(Rule(np.zeros_like), *held_out(100 * noise(300, 64, 0.2), shape=(8, 8)))
    assert validation.error == pytest.approx(100, rel=0.1)
    assert not validation.columns


def test_the_predictor_never_sees_the_holdout():
    rows, holdout, schema = held_out(noise(1000, 4, 0.1))
    echo = score(Rule(np.nan_to_num), rows, holdout, schema)
    assert echo == score(Rule(np.zeros_like), rows, holdout, schema)


def test_an_empty_holdout_gives_no_score():
    rows, _, schema = held_out(noise(5, 2))
    assert score(Rule(np.zeros_like), rows, Holdout(np.empty(0, int), rows[:0]), schema) is None


def test_estimates_that_are_not_finite_are_refused():
    with pytest.raises(JobError, match="diverged"):
        score(Rule(lambda rows: rows), *held_out(noise(200, 3)))


def test_a_column_that_has_all_the_gaps_keeps_most_of_its_cells():
    data = noise(5000, 20)
    data[np.random.default_rng(1).random(5000) < 0.2, 0] = np.nan
    _, holdout, _ = held_out(data)
    assert 0.05 < (~np.isnan(holdout.truth[:, 0])).sum() / (~np.isnan(data[:, 0])).sum() <= 0.1
