"""The mathematics of `guided` for series, behind the interface of a `SeriesMethod`."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.signal import lfilter

from filler_dist.methods.base import Field, Schema, Training
from filler_dist.methods.guided import Guided
from filler_dist.methods.guided.series import unknowns
from filler_dist.methods.guided.series.autoregression import Problem
from filler_dist.methods.guided.series.regression import regress
from filler_dist.methods.series import Segments, SeriesForm
from filler_dist.stats.statistics import Statistics
from tests.support.fake_gpu import fake_gpu, meta_gpu

HOUR = 3600.0
SINGLE = SeriesForm(HOUR, has_calendar=True, is_panel=False, is_causal=False)
PANEL = SINGLE._replace(is_panel=True)


def wander(steps, width, seed=0):
    """Columns that share a slow drift and a daily cycle."""
    rng = np.random.default_rng(seed)
    drifts = lfilter([1], [1, -0.9], rng.normal(size=(steps, width + 1)), axis=0)
    day = 3 * np.sin(2 * np.pi * np.arange(steps) / 24)[:, None]
    return drifts[:, :1] + 0.2 * drifts[:, 1:] + day


def punch(values, share=0.2):
    return np.where(np.random.default_rng(1).random(values.shape) < share, np.nan, values)


def cut(values, lengths=None, cohorts=None):
    lengths = [len(values)] if lengths is None else lengths
    times = np.concatenate([np.arange(length) * HOUR for length in lengths])
    cohorts = np.arange(len(lengths)) if cohorts is None else np.array(cohorts)
    return Segments(values, np.ones(len(values), bool), times, np.cumsum([0, *lengths]), cohorts)


def train(segments, form=SINGLE, levels=None, **training):
    fields = (Field("x", segments.values.shape[1:]),)
    schema = Schema(fields, Statistics.of(segments.values), levels or {})
    return Guided().train_series(
        segments, form, schema, Training(**{"steps": 8} | training)
    ), schema


def fit(segments, form=SINGLE, levels=None, **training):
    weights, schema = train(segments, form, levels, **training)
    predictor = Guided().load_series(weights, form, schema, "cpu")

    def fill(segments, with_std=False):
        gaps = np.isnan(segments.values)
        values, std = predictor(segments, gaps, with_std)
        values = np.where(gaps, values, segments.values)
        return (values, std) if with_std else values

    return fill


def error(filled, truth, gappy):
    return np.sqrt(np.mean((filled - truth)[np.isnan(gappy)] ** 2))


def interpolated(values):
    steps = np.arange(len(values))
    return np.column_stack([np.interp(steps, steps[x == x], x[x == x]) for x in values.T])


def test_the_smoother_agrees_with_a_dense_solve(monkeypatch):
    monkeypatch.setattr(unknowns, "TOLERANCE", 1e-5)
    steps, lags = 60, [1, 2, 5]
    values = torch.tensor(wander(steps, 2).T, dtype=torch.float32)[None, :, :, None].contiguous()
    gaps = torch.zeros_like(values)
    gaps[0, 0, [0, 7, 59]] = gaps[0, :, 20:30] = 1
    problem = Problem(values, gaps, torch.ones(1, 1, steps, 1), torch.ones(steps, 1))
    gaussian = regress([problem], lags)

    matrix, offset = np.zeros((steps, 2, steps, 2)), np.zeros((steps, 2))
    for step in range(steps):
        behind = [lag for lag in lags if lag <= step]
        weights = gaussian.weights(len(behind), 0)[0].numpy()
        offset[step] = weights[:, 0]
        for place, lag in enumerate([0, *behind]):
            matrix[step, :, step - lag] = weights[:, 1 + 2 * place : 3 + 2 * place]
    matrix, free = matrix.reshape(2 * steps, -1), gaps[0, :, :, 0].T.flatten().numpy() > 0
    known = matrix[:, ~free] @ values[0, :, :, 0].T.flatten().numpy()[~free] + offset.ravel()
    expected = np.linalg.lstsq(matrix[:, free], -known)[0]

    filled, _ = gaussian.smooth(problem._replace(values=values * (1 - gaps)))
    np.testing.assert_allclose(filled[0, :, :, 0].T.flatten()[free], expected, atol=0.01)


def test_it_beats_interpolation_far_from_zero():
    truth = 1e9 + wander(800, 4)
    gappy = punch(truth)
    filled, std = fit(cut(gappy))(cut(gappy), with_std=True)
    assert error(filled, truth, gappy) < 0.6 * error(interpolated(gappy), truth, gappy)
    assert np.mean((np.abs(filled - truth) < 1.645 * std)[np.isnan(gappy)]) > 0.6


def test_a_model_of_complete_data_fills_outages_and_whole_rows():
    truth = wander(5000, 3)
    gappy = punch(truth)
    gappy[500:3500, 0] = gappy[4000:4030] = np.nan
    assert error(fit(cut(truth[:600]))(cut(gappy)), truth, gappy) < 0.35 * truth.std()


def test_noise_is_not_learned_by_heart():
    truth = np.random.default_rng(0).normal(size=(400, 4))
    gappy = punch(truth)
    assert error(fit(cut(gappy), steps=60)(cut(gappy)), truth, gappy) < 1.1


def test_a_slow_walk_with_a_wild_value_still_gains_from_its_twin():
    steps = np.random.default_rng(0).normal(size=(4000, 2)) @ [[1, 1], [0, 0.1]]
    truth = steps.cumsum(axis=0)
    gappy = punch(truth, 0.1)
    gappy[0, 0] = truth[0, 0] = 1e4
    ours, linear = (
        np.abs(x - truth).sum() for x in (fit(cut(gappy))(cut(gappy)), interpolated(gappy))
    )
    assert ours < 0.6 * linear


def test_the_period_is_found_without_a_calendar():
    segments = replace(cut(punch(wander(600, 2))), times=np.full(600, np.nan))
    weights, _ = train(segments, SINGLE._replace(step=1.0, has_calendar=False))
    assert 24 in weights.config["lags"]
    assert weights.config["harmonics"] == []


@pytest.mark.parametrize("members", [1, 3])
def test_no_cohort_reads_another(members):
    steps = np.array([40, 33, 1, 64, 40, 7])
    gappy = punch(wander(members * steps.sum(), 3))
    together = cut(gappy, steps.repeat(members), np.arange(len(steps)).repeat(members))
    fill = fit(together, PANEL, steps=20)
    parts = np.split(gappy, members * steps.cumsum()[:-1])
    alone = [fill(cut(x, [len(x) // members] * members, [0] * members)) for x in parts]
    np.testing.assert_allclose(fill(together), np.concatenate(alone), atol=1e-4)


@pytest.mark.parametrize("members", [1, 3])
def test_a_causal_fill_reads_no_later_step_and_no_empty_member(members):
    gappy = punch(wander(120, 2 * members)).reshape(120, members, 2).transpose(1, 0, 2)

    def cohort(block):
        return cut(block.reshape(-1, 2), [block.shape[1]] * len(block), [0] * len(block))

    fill = fit(cohort(gappy), SINGLE._replace(is_panel=members > 1, is_causal=True), steps=20)
    longer = fill(cohort(np.concatenate([gappy, np.nan * gappy[:1]]))).reshape(-1, 120, 2)
    for steps in (1, 2, 30, 77):
        shorter = fill(cohort(gappy[:, :steps])).reshape(members, steps, 2)
        np.testing.assert_allclose(shorter, longer[:members, :steps], atol=1e-3)


def test_stations_inform_each_other_whatever_their_level_and_scale():
    scales = np.geomspace(0.1, 10, 8)
    truth = ((wander(400, 8) + np.arange(8)) * scales).T.reshape(-1, 1)
    gappy = punch(truth, 0.1)
    gappy[500:600] = np.nan
    together, apart = cut(gappy, [400] * 8, [0] * 8), cut(gappy, [400] * 8)
    errors = [np.std((fit(x, PANEL)(x) - truth)[500:600]) for x in (together, apart)]
    assert errors[0] < 0.5 * errors[1]


def test_a_category_gets_one_of_its_codes():
    codes = np.repeat(np.random.default_rng(0).integers(5, size=30), 20)
    truth = np.column_stack([wander(600, 1), codes, codes % 2])
    gappy = punch(truth)
    filled = fit(cut(gappy), levels={1: 5, 2: 2})(cut(gappy))
    assert set(filled[:, 2]) == {0, 1}
    assert np.mean((filled == truth)[np.isnan(gappy[:, 1]), 1]) > 0.85


@pytest.mark.parametrize("form", [SINGLE, PANEL, PANEL._replace(is_causal=True)])
@pytest.mark.parametrize(("lengths", "width"), [([3], 1), ([1, 1, 1], 4), ([1], 3), ([30, 2], 90)])
def test_awkward_shapes_and_columns_get_finite_estimates(form, lengths, width):
    gappy = punch(wander(sum(lengths), width)).astype(np.float32)
    gappy[:, 1:2], gappy[:, 2:3] = 7.0, np.nan
    blank = cut(np.full_like(gappy, np.nan), lengths)
    fill = fit(cut(gappy, lengths), form, steps=3)
    assert np.isfinite([fill(x, with_std=True) for x in (cut(gappy, lengths), blank)]).all()


def test_a_seed_fixes_the_weights_and_no_global_generator_is_touched():
    segments, state, shown = cut(punch(wander(200, 2))), torch.get_rng_state(), []
    first, _ = train(segments, progress=lambda *counts: shown.append(counts))
    again, other = train(segments)[0], train(segments, seed=1)[0]
    np.testing.assert_equal(first.tensors, again.tensors)
    assert not np.array_equal(first.tensors["gaussian.1"], other.tensors["gaussian.1"])
    assert json.loads(json.dumps(first.config)) == first.config
    assert torch.equal(state, torch.get_rng_state())
    assert shown[-1] == (8, 8)


def test_asking_for_the_std_changes_no_estimate():
    segments = cut(punch(wander(200, 2)))
    fill = fit(segments)
    np.testing.assert_array_equal(fill(segments), fill(segments, with_std=True)[0])


def test_a_gpu_replays_the_step_and_learns_the_same():
    values = punch(np.column_stack([wander(200, 2), np.arange(200) // 70]))
    expected = fit(cut(values), levels={2: 3})(cut(values))
    with fake_gpu() as gpu:
        filled = fit(cut(values), levels={2: 3})(cut(values))
    assert gpu.captures == 1
    np.testing.assert_allclose(filled, expected, atol=0.01)


def test_no_host_array_strays_into_the_work_of_a_gpu():
    segments = cut(punch(np.column_stack([wander(100, 2), np.arange(100) // 40])))
    with meta_gpu():
        train(segments, levels={2: 3}, steps=2, device="meta")
    weights, schema = train(segments, levels={2: 3}, steps=2)
    with meta_gpu():
        Guided().load_series(weights, SINGLE, schema, "meta")(
            segments, np.isnan(segments.values), True
        )
