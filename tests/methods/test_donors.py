"""Like rows lend their values where that helps, and only then."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch

from filler_dist import Imputer, InputError
from filler_dist.methods.guided.lending import model as lending
from filler_dist.methods.guided.lending.pool import GUESS, DonorPool, Metric
from tests.support.fake_gpu import pretended_gpu
from tests.support.tables import QUICK, error, twins


@pytest.fixture(scope="module")
def fitted():
    truth, gappy = twins()
    return truth, gappy, Imputer(donors=True, **QUICK).fit(gappy)


def test_the_nearest_are_those_of_a_plain_search_and_never_the_row_itself():
    rng = np.random.default_rng(0)
    guesses = np.column_stack([rng.normal(size=(200, 3)), rng.integers(3, size=200)]).astype("f4")
    rows = np.where(rng.random(guesses.shape) < 0.1, np.nan, guesses)
    rows = np.where(np.isnan(rows).sum(axis=1, keepdims=True) > 1, guesses, rows)
    pool, metric = DonorPool.of(rows, guesses, {3: 3}), Metric(4)
    found = pool.nearest(pool.coefficients(torch.tensor(rows), metric), 5, torch.arange(200))

    squares = (2 * np.arcsinh(rows[:, None] / 2) - 2 * np.arcsinh(guesses / 2)) ** 2
    squares[..., 3] = 2 * np.sign(squares[..., 3])
    distances = np.nansum(np.where(np.isnan(rows), GUESS * squares + np.exp(-3), squares), axis=2)
    np.fill_diagonal(distances, np.inf)
    ours = np.sort(np.take_along_axis(distances, found.numpy(), axis=1))
    np.testing.assert_allclose(ours, np.sort(distances)[:, :5], atol=1e-4)


def test_donors_lower_the_error_and_validation_knows_it(fitted):
    truth, gappy, imputer = fitted
    filled, std = imputer.transform(gappy, return_std=True)
    (fit,) = imputer.model_.fits
    plain = Imputer(**QUICK).fit_transform(gappy)
    assert fit.donors == len(gappy)
    assert error(filled, truth, gappy) < 0.6 * error(plain, truth, gappy)
    wrong, plain_wrong = ((x.kind != truth.kind).sum() for x in (filled, plain))
    assert wrong < 0.5 * plain_wrong
    unaided = fit.without_rows().validation.error
    assert error(filled, truth, gappy) < fit.validation.error < 0.75 * unaided
    misses = (filled[std.columns] - truth[std.columns]).abs()
    assert 0.82 < (misses <= 1.645 * std).to_numpy()[gappy[std.columns].isna()].mean() < 0.97


def test_a_fill_depends_on_no_other_row(fitted):
    _, gappy, imputer = fitted
    pieces = pd.concat(map(imputer.transform, (gappy[:1], gappy[1:12], gappy[12:333], gappy[333:])))
    pd.testing.assert_frame_equal(pieces, imputer.transform(gappy), rtol=0, atol=1e-4)


def test_donors_are_saved_where_they_were_asked_for(fitted, tmp_path):
    _, gappy, imputer = fitted
    imputer.save(path := tmp_path / "model.safetensors")
    pd.testing.assert_frame_equal(Imputer.load(path).transform(gappy), imputer.transform(gappy))


def test_a_gpu_is_tried_with_the_donors(fitted):
    _, gappy, imputer = fitted
    with pretended_gpu(lambda estimates: estimates) as loads:
        filled = copy.copy(imputer).set_params(device="cuda").transform(gappy)
    assert set(loads) == {"cpu", "cuda"}
    pd.testing.assert_frame_equal(filled, imputer.transform(gappy))


def test_rows_that_do_not_help_are_not_kept():
    rng = np.random.default_rng(0)
    rows = np.where(rng.random((200, 5)) < 0.2, np.nan, rng.normal(size=(200, 5)))
    assert Imputer(donors=True, **QUICK).fit(rows).model_.fits[0].donors == 0


def test_a_large_table_has_a_bounded_pool(monkeypatch):
    monkeypatch.setattr(lending, "LARGE_CELLS", 1000)
    monkeypatch.setattr(lending, "POOL_CELLS", (9 * 500, 10**6))  # five numbers, and four levels
    assert Imputer(donors=True, **QUICK).fit(twins()[1]).model_.fits[0].donors == 500


def test_flat_rows_and_angles_have_donors_too():
    truth, gappy = (x.drop(columns="kind") for x in twins())
    assert Imputer(donors=True, **QUICK).fit(gappy.to_numpy("f4")).model_.fits[0].donors
    truth["a"], gappy["a"] = (x.a * 100 % 360 for x in (truth, gappy))
    filled = Imputer(donors=True, circular="a", **QUICK).fit_transform(gappy)
    assert ((filled.a - truth.a + 180) % 360 - 180)[gappy.a.isna()].abs().median() < 20


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((20, 3), {"method": "mean"}, "Only guided has donors"),
        ((20, 300), {}, "this has 300"),
        ((20, 4, 4), {}, "these are images"),
        ((200, 3), {"time": "rows"}, "filled as a series"),
    ],
)
def test_donors_that_cannot_be_had_are_refused(shape, options, message):
    with pytest.raises(InputError, match=message):
        Imputer(donors=True, **QUICK, **options).fit(np.random.default_rng(0).normal(size=shape))
