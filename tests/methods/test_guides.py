"""A cell's history and the regression on the record, against plain answers."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from filler_dist.methods.guided.grid import squares
from filler_dist.methods.guided.grid.excerpts import Excerpt
from filler_dist.methods.guided.grid.guides import RegionalGuides
from filler_dist.methods.guided.grid.history import History, Memory
from filler_dist.methods.guided.grid.regression import Regression, products_of
from filler_dist.methods.guided.grid.scenes import GUIDES, Box, Guide
from filler_dist.methods.tiles import Slots
from tests.methods.test_guided_grid import HALO, STEPS, tiling_of, window_of


def recall(series, times, step, memory, cycle=0.0):
    """Of (steps, cells), each step of which is a composite too. Returns the references as well."""
    slots = Slots(np.arange(len(times)), times, cycle, repeats=False)
    planes = np.concatenate([series, series], dtype="f4")[None]
    history = History(planes, times, np.ones((1, len(times))), slots, memory)
    references = np.empty((1, 3 + len(times), series.shape[1]), "f4")
    return history.recall(step, 2, memory, references).expected[0], references[0]


@settings(max_examples=20)
@given(st.integers(0, 99), st.integers(2, 9))
def test_a_history_between_two_observations_is_their_line(seed, step):
    rng = np.random.default_rng(seed)
    times, series = rng.uniform(0.5, 2, 12).cumsum(), np.full((12, 50), np.nan)
    ends = rng.integers(0, step, 50), rng.integers(step + 1, 12, 50)
    for end in ends:
        series[end, range(50)] = rng.normal(size=50)
    series[step] = 100  # which it must not see
    lines = [
        np.interp(times[step], times[[a, b]], series[[a, b], n])
        for n, (a, b) in enumerate(zip(*ends, strict=True))
    ]
    found, _ = recall(series, times, step, Memory(nugget=0, fading=1e-6, clarity=0))
    np.testing.assert_allclose(found, lines, atol=0.01)


@settings(max_examples=20)
@given(st.integers(0, 99), st.integers(2, 21))
def test_a_season_is_the_ridge_regression_of_the_other_steps(seed, step):
    rng = np.random.default_rng(seed)
    times, series = np.arange(24.0), rng.normal(size=(24, 20))
    series[rng.random(series.shape) < 0.4] = np.nan
    season = recall(series, times, step, Memory(stiffness=0.5), cycle=12.0)[1][0]

    angles = 2 * np.pi * times / 12
    waves = [
        angles**0,
        np.cos(angles),
        np.sin(angles),
        0.3 * np.cos(2 * angles),
        0.3 * np.sin(2 * angles),
    ]
    waves, ridge = np.stack(waves, axis=1), np.diag([0.01, 0.5, 0.5, 0.5, 0.5])
    for cell, found in zip(series.T, season, strict=True):
        known = ~np.isnan(cell) & (times != step)
        terms = np.linalg.solve(waves[known].T @ waves[known] + ridge, waves[known].T @ cell[known])
        assert found == pytest.approx(waves[step] @ terms, abs=1e-3)


def test_a_regression_finds_its_slopes_from_the_shown_cells():
    rng = np.random.default_rng(0)
    fields = rng.normal(size=(3, 3, 4, 64)).astype("f4")
    fields[..., 0, :], shown = 1, rng.random((3, 3, 64)) < 0.5
    fields[..., 3, :] = np.where(shown, 2 + 3 * fields[..., 1, :] - fields[..., 2, :], 99)
    weights, left = Regression.of(products_of(fields, shown.astype("f4"))).solve(np.zeros(2), 1e-9)
    np.testing.assert_allclose(weights, np.broadcast_to([2, 3, -1], weights.shape), atol=1e-3)
    assert left.max() < 1e-3


def test_the_lattice_has_a_quarter_of_every_row_and_column():
    numbers = np.arange(32 * 48).reshape(1, 32, 48)
    taken = squares.to_squares(numbers, np.empty((2, 3, 1, 64), "f4")).astype(int)
    rows, columns = np.divmod(taken[1, 2, 0], 48)
    assert np.array_equal(np.bincount(rows)[16:], [4] * 16)
    assert np.array_equal(np.bincount(columns)[32:], [4] * 16)


@settings(max_examples=5)
@given(st.integers(0, 99), st.sampled_from([0.0, 6.0]))
def test_hidden_cells_leave_no_trace_in_the_guides(seed, cycle):
    rng = np.random.default_rng(seed)
    cube = rng.normal(size=(12, 1, 32, 32)).astype("f4")
    cube[rng.random(cube.shape) < 0.3] = np.nan
    hidden, statics = rng.random((32, 32)) < 0.5, rng.normal(size=(1, 32, 32))
    tiling, box = tiling_of(cube), Box(HALO, HALO, 32, 32)
    window = window_of(cube, tiling, cycle=cycle, statics=statics)

    def guides(mask):
        record, out = (
            Excerpt(window, tiling, 0, Memory(), [STEPS + 5]),
            np.zeros((1, GUIDES, 32, 32)),
        )
        RegionalGuides(record, box.grown(16), np.pad(mask, 16)).write(box, out)
        return Guide(*out[0])

    found = guides(hidden)
    box.of(window.values[STEPS + 5, 0])[hidden] = window.composites[5, 0][hidden] = np.nan
    np.testing.assert_allclose(found, guides(np.zeros_like(hidden)), atol=2e-3)
    assert found.change.std() > 0.01 < found.terrain.std()
