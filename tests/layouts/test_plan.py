"""Block plans and the training sample, over generated shapes."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from filler_dist import InputError
from filler_dist.blocks.plan import FILL_COPIES, Budget, plan_copy
from filler_dist.layouts.arrange import arrange
from filler_dist.settings import Settings
from filler_dist.source import Source, Variable
from filler_dist.stats.sampling import Quota, row_keys
from tests.support.helpers import hide

DIMS = ("a", "b", "c")


def layout_of(shape, names, sample_dims):
    variables = {name: Variable(name, DIMS, shape, np.dtype("f4")) for name in names}
    settings = Settings(method="mean", sample_dims=sample_dims)
    return arrange(Source(variables, {}), settings).layouts[0]


def is_aligned(index, unit, shape):
    edges = zip(index, unit, shape, strict=True)
    return all(s.start % u == 0 and (s.stop % u == 0 or s.stop == n) for s, u, n in edges)


@given(st.data())
def test_blocks_cover_the_rows_once_in_whole_units_within_the_budget(data):
    shape = data.draw(st.tuples(*[st.integers(1, 30)] * 3))
    units = {name: tuple(data.draw(st.integers(1, n + 2)) for n in shape) for name in "xy"}
    sample_dims = tuple(data.draw(st.permutations(DIMS))[: data.draw(st.integers(1, 3))])
    layout, budget = (
        layout_of(shape, units, sample_dims),
        Budget(data.draw(st.integers(60_000, 600_000))),
    )
    try:
        plan = layout.plan(units, budget)
    except InputError:
        return  # a chunk that no task can hold
    assert plan.block_bytes * FILL_COPIES <= budget.task_bytes
    regions = list(plan.regions())
    rows = np.concatenate([layout.positions(region) for region in regions])
    np.testing.assert_array_equal(np.sort(rows), np.arange(layout.row_count))
    assert len(regions) == len(plan.grid)

    for part in layout.parts:
        variable = part.variable
        unit = (plan.staged_chunks or units)[variable.name]
        for region in regions:
            index = [region.get(dim, slice(0, n)) for dim, n in variable.sizes.items()]
            assert is_aligned(index, unit, shape)
        if plan.staged_chunks:
            copy = plan_copy(variable, units[variable.name], unit, budget)
            assert all(is_aligned(index, unit, shape) for index in copy)


def test_a_chunk_too_large_for_any_task_is_refused_with_the_size_needed():
    shape = (10**6, 28, 28)
    with pytest.raises(InputError, match=r"needs 11\.\d+ GiB.*`memory_limit`"):
        layout_of(shape, "x", ("a",)).plan({"x": shape}, Budget(2**30))


def test_a_hundred_thousand_chunks_make_few_blocks():
    plan = layout_of((10**6, 28, 28), "x", ("a",)).plan({"x": (10, 28, 28)}, Budget())
    assert len(plan.grid) == math.ceil(10**6 / 5340)


def sample_of(rows, cuts, size, seed=0):
    pool = None
    for positions in np.split(np.arange(len(rows)), sorted(cuts)):
        drawn = (pool.quota if pool else Quota(size, seed)).draw(rows[positions], positions)
        pool = pool.merge(drawn) if pool else drawn
    return pool.sample()


@given(st.lists(st.integers(0, 2000), max_size=12), st.integers(2, 400), st.integers(0, 9))
def test_the_sample_is_the_same_however_the_rows_arrive(cuts, size, seed):
    rows = hide(np.arange(6000.0).reshape(2000, 3), np.array([0.3, 0.9, 0.995]))
    whole, pieced = sample_of(rows, [], size, seed), sample_of(rows, cuts, size, seed)
    np.testing.assert_array_equal(pieced.positions, whole.positions)
    np.testing.assert_array_equal(pieced.rows, rows[whole.positions])
    assert len(whole.rows) == size
    assert not np.isnan(whole.rows).all(axis=1).any()


def test_a_rarely_observed_column_gets_its_share():
    rows = np.ones((100_000, 2))
    rows[30:, 1] = np.nan
    sample = sample_of(rows, range(0, 100_000, 5000), size=400)
    assert np.isfinite(sample.rows[:, 1]).sum() == 30
    assert np.histogram(sample.positions[30:], bins=4)[0].min() > 60


def test_seeds_choose_different_rows():
    first, second = (set(row_keys(np.arange(1000), seed).argsort()[:100]) for seed in (0, 1))
    assert len(first & second) < 25
