"""The quick passes over a block give what NumPy's plain ones, or exact arithmetic, give."""

from fractions import Fraction

import numpy as np
import pytest

from filler_dist.stats.kernels import blend, clamp, column_counts, column_range
from filler_dist.stats.statistics import Statistics
from tests.support.helpers import hide

SHAPES = [(0, 3), (1, 1), (70_001, 1), (40_003, 3), (2100, 600), (5, 7001)]


@pytest.fixture(params=[(shape, order) for shape in SHAPES for order in "CF"], ids=str)
def rows(request):
    shape, order = request.param
    values = hide(np.random.default_rng(0).normal(290, 1, shape).astype(np.float32))
    values[:, 2:3] = np.nan
    return np.asarray(values, order=order)


def test_counts_ranges_and_statistics_suit_any_shape(rows):
    masked = np.ma.masked_invalid(rows.astype(np.float64))
    low, high = np.fmin.reduce(rows, initial=np.inf), np.fmax.reduce(rows, initial=-np.inf)
    np.testing.assert_array_equal(column_counts(np.isnan(rows)), np.isnan(rows).sum(axis=0))
    np.testing.assert_array_equal(column_range(rows), (low, high))
    found = Statistics.of(rows)
    np.testing.assert_array_equal(found.count, masked.count(axis=0))
    np.testing.assert_array_equal((found.minimum, found.maximum), (low, high))
    if len(rows):
        np.testing.assert_allclose(found.mean, masked.mean(axis=0).filled(0), rtol=1e-14)
        np.testing.assert_allclose(found.std, masked.std(axis=0).filled(0), rtol=1e-11)


@pytest.mark.parametrize("width", [1, 600])
def test_an_outlier_below_costs_few_digits_and_a_constant_none(width):
    column = np.random.default_rng(0).normal(1e9, 1, 3000)
    column[5] = -1e12
    exact = list(map(Fraction, column))
    mean = sum(exact) / len(exact)
    found = Statistics.of(np.tile(column[:, None], width))
    np.testing.assert_allclose(found.mean, float(mean), rtol=1e-11)
    np.testing.assert_allclose(found.squares, float(sum((x - mean) ** 2 for x in exact)), 1e-11)

    constant = Statistics.of(hide(np.full((3001, width), 290.1)))
    assert set(constant.mean) == {290.1}
    assert not constant.squares.any()


@pytest.mark.parametrize("dtype", ["u1", "i2", "f2", "f4", ">f4", "i8", "f8"])
def test_blending_keeps_every_bit(dtype):
    rng, size = np.random.default_rng(0), np.dtype(dtype).itemsize
    old, new = np.frombuffer(rng.bytes(2 * 400 * 200 * size), dtype).reshape(2, 400, 200)
    where = rng.random(old.shape) < 0.5
    cases = [(where, new, old), (where, new[:1], old), (where.T, new.T, old.T)]
    cases += [(where[:, 1:], new[0, 0], old[:, 1:]), (where[:, :1], new, old)]
    for case in cases:
        found, expected = blend(*case), np.where(*case)
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        assert found.tobytes() == expected.tobytes()


@pytest.mark.parametrize("low", [[-1, -1], [-1, 0]])
def test_clamping_is_clipping(low):
    values, bounds = hide(np.random.default_rng(0).normal(size=(50, 2))), (np.array(low), [1, 1])
    np.testing.assert_array_equal(clamp(values, *map(np.array, bounds)), values.clip(*bounds))
