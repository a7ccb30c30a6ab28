"""Equations and orders are found where they hold, nowhere else, and fills keep to them."""

import numpy as np
import pytest
from scipy.optimize import minimize

from filler_dist.stats.constraints import ColumnLimits, Constraints
from filler_dist.stats.constraints.orders import find_orders
from filler_dist.stats.statistics import Statistics
from filler_dist.stats.support import Support


def hidden(truth, rate=0.3):
    return np.where(np.random.default_rng(1).random(truth.shape) < rate, np.nan, truth)


def found_in(rows):
    known, support = Statistics.of(rows), Support.of(enumerate(rows.T))
    return Constraints.find(
        rows, (ColumnLimits.of(column, known, support) for column in range(rows.shape[1]))
    )


def described(rows):
    return found_in(rows).describe(lambda columns: [f"x{column}" for column in columns])


def settled(constraints, rows, estimates):
    filled = np.where(np.isnan(rows), estimates, rows)
    constraints.settle(filled, rows)
    return filled


def guesses(truth):
    noisy = truth + truth.std(axis=0) * np.random.default_rng(2).normal(size=truth.shape)
    return noisy.clip(truth.min(axis=0), truth.max(axis=0))


def invoice(rng, rows=600):
    a, b = rng.gamma(2, 50, rows).round(2), rng.integers(0, 200, rows)
    return np.column_stack([(a + b).round(2), a, rng.normal(size=rows), b])


def shares(rng, parts=5):
    return (100 * rng.dirichlet(np.ones(parts), 600)).round(1)


def chain(rng):
    start = rng.integers(0, 1000, 600)
    middle = (start + rng.gamma(1, 5, 600)).round(1)
    return np.column_stack([np.ceil(middle + rng.gamma(1, 5, 600)), start, middle])


def temperatures(rng):
    celsius = rng.normal(10, 8, 600)
    return np.column_stack([celsius.round(2), (1.8 * celsius + 32).round(1)])


def sum_and_difference(rng):
    a, b = rng.normal(size=(2, 600))
    return np.column_stack([a, b, a + b, a - b])


def wide(rng):
    """No row of it stays complete."""
    table = (
        rng.normal(size=(600, 3)) @ rng.normal(size=(3, 60)) + rng.normal(size=(600, 60))
    ).round(2)
    table[:, 7] = (table[:, 20] + table[:, 31] + table[:, 55]).round(2)
    return table


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (invoice, ["x0 = x1 + x3"]),
        (lambda rng: invoice(rng, 60), ["x0 = x1 + x3"]),
        (lambda rng: invoice(rng).astype(np.float32), ["x0 = x1 + x3"]),
        (shares, ["x0 + x1 + x2 + x3 + x4 = 100"]),
        (chain, ["x1 <= x2", "x2 <= x0"]),
        (temperatures, ["x1 = 1.8 * x0 + 32"]),
        (sum_and_difference, ["x2 = x0 + x1", "x0 = x1 + x3"]),
        (wide, ["x7 = x20 + x31 + x55"]),
    ],
)
def test_what_holds_is_found_despite_gaps(make, expected):
    assert described(hidden(make(np.random.default_rng(0)))) == expected


def test_nothing_is_found_by_chance():
    rng = np.random.default_rng(0)
    a, b, noise = rng.normal(size=(3, 600))
    flag, one_off = rng.integers(2, size=600), invoice(rng, 5000) - 150
    one_off[:, 0] -= 150
    one_off[4321, 0] += 3
    rare = np.zeros((600, 2))
    rare[:2] = [[3, 6], [5, 10]]
    cases = {
        "nearly a sum": np.column_stack([a, b, a + b + 0.01 * noise]).round(3),
        "all but one row": one_off,
        "a flag": np.column_stack([flag, (100 * flag + 5 * noise).round()]),
        "ranges apart": np.column_stack([a, b + 100]),
        "ranges that touch": np.column_stack([a, b + 5.5]),
        "a few rows": chain(rng)[:8],
        "mostly zero": rare,
        "more columns than rows": rng.normal(size=(20, 40)),
    }
    assert [name for name, rows in cases.items() if found_in(rows)] == []


@pytest.mark.parametrize(("make", "slack"), [(invoice, 0), (shares, 0.2), (temperatures, 0.1)])
def test_one_gap_is_exact_and_several_add_up(make, slack):
    rows = hidden(truth := make(np.random.default_rng(0)))
    constraints = found_in(rows)
    ((columns, sizes, constant, _),) = constraints.equations
    filled = settled(constraints, rows, guesses(truth))[:, columns]
    gaps = np.isnan(rows[:, columns]).sum(axis=1)
    assert np.abs(filled - truth[:, columns])[gaps == 1].max() <= slack + 1e-9
    assert np.abs(filled @ sizes - constant)[gaps > 1].max() <= slack / 2 + 1e-9
    assert (filled == filled.round(2)).all()
    low, high = np.nanmin(rows[:, columns], axis=0), np.nanmax(rows[:, columns], axis=0)
    was_inside = ((truth[:, columns] >= low) & (truth[:, columns] <= high)).all(axis=1)
    assert ((filled >= low) & (filled <= high))[was_inside].all()


def test_two_equations_determine_two_gaps():
    rows = hidden(truth := sum_and_difference(np.random.default_rng(0)))
    constraints, is_known = found_in(rows), np.isnan(rows).sum(axis=1) <= 2
    np.testing.assert_allclose(
        settled(constraints, rows, guesses(truth))[is_known], truth[is_known]
    )
    constraints.narrow(std := np.isnan(rows) * 1.0, rows)
    assert ((std.max(axis=1) < 1e-4) == is_known).all()


def test_an_exact_value_beats_the_range():
    constraints = found_in(invoice(np.random.default_rng(0)))
    rows = np.array([[np.nan, 9000.25, 0, 7000], [1, np.nan, 0, 3]])
    assert settled(constraints, rows, 0)[[0, 1], [0, 1]].tolist() == [16000.25, -2]


def test_a_chain_holds_in_every_row_and_what_held_stays():
    rows = hidden(truth := chain(np.random.default_rng(0)))
    constraints = found_in(rows)
    end, start, middle = (filled := settled(constraints, rows, guesses(truth).round())).T
    assert ((start <= middle) & (middle <= end)).all()
    assert (filled[:, :2] == filled[:, :2].round()).all()
    assert (settled(constraints, rows, filled) == filled).all()


def test_the_change_is_the_least():
    truth = 100 * np.random.default_rng(0).dirichlet([1, 2, 4, 8], 600)
    rows, start = np.array([[np.nan, np.nan, np.nan, 50]]), np.array([9.0, 25, 40])
    best = minimize(
        lambda x: np.square((x - start) / truth.std(axis=0)[:3]).sum(),
        start,
        constraints={"type": "eq", "fun": lambda x: x.sum() - 50},
        tol=1e-12,
    )
    filled = settled(found_in(truth), rows, np.append(start, 0))
    np.testing.assert_allclose(filled[0, :3], best.x, atol=1e-3)


@pytest.mark.parametrize("make", [invoice, chain, sum_and_difference, lambda rng: shares(rng, 9)])
def test_a_row_is_settled_alike_alone_and_among_others(make):
    truth = make(np.random.default_rng(0))
    constraints, rows, estimates = found_in(truth), hidden(truth)[:80], guesses(truth)[:80]
    alone = [settled(constraints, rows[[n]], estimates[[n]]) for n in range(len(rows))]
    together = settled(constraints, np.asfortranarray(rows), np.asfortranarray(estimates))
    assert (np.vstack(alone) == together).all()


def test_a_long_tail_that_happens_to_stop_short_is_no_order():
    rng = np.random.default_rng(0)
    size = rng.uniform(100, 300, 600)
    tail = rng.lognormal(size=600)
    stray, bounded = size - 50 + 49 * tail / tail.max(), size - rng.exponential(20, 600)
    assert find_orders(np.column_stack([size, stray]), [0, 1]) == ()
    assert find_orders(np.column_stack([size, bounded]), [0, 1]) == ((1, 0),)
