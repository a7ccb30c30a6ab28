"""The tiled method on its own, on windows that are made here."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

from benchmarks import grid_peers
from filler_dist.errors import JobError
from filler_dist.layouts.grid.coarse import CoarseField
from filler_dist.methods.base import Estimates, Training
from filler_dist.methods.guided.grid import model, scenes
from filler_dist.methods.guided.grid import tiling as tilings
from filler_dist.methods.guided.grid.batches import TileSample, TileSampler
from filler_dist.methods.guided.grid.history import Memory
from filler_dist.methods.guided.grid.predictor import GridPredictor
from filler_dist.methods.guided.grid.tiling import GuidedTiling
from filler_dist.methods.nn import hardware
from filler_dist.methods.tiles import Moments, Slots, Window
from filler_dist.stats.statistics import Statistics
from tests.support.cubes import clouded, clouds, land, rmse, waves
from tests.support.fake_gpu import fake_gpu

STEPS, HALO, STRIDE = tilings.HALO


def statistics_of(cube):
    return Statistics.of(np.moveaxis(cube, 1, -1).reshape(-1, cube.shape[1]))


def tiling_of(cube):
    return GuidedTiling.choose(statistics_of(cube), 32)


def moments(values, axis):
    known = np.ma.masked_invalid(values.astype("f8"))
    figures = known.count(axis), known.mean(axis).filled(0), known.std(axis).filled(0)
    return Moments(*(figure.astype("f4") for figure in figures))


def window_of(cube, tiling, times=None, cycle=0.0, statics=None, halo=HALO):
    """All of a (steps, variables, y, x) cube. Each step is a composite of its own."""
    plane = [(halo, halo + -side % STRIDE) for side in cube.shape[2:]]
    features = tiling.features(cube)
    cells, layer = moments(features, 0), moments(features[:, 0], (0, 2, 3))
    cells = Moments(*(np.pad(x, [(0, 0), (0, 0), *plane]) for x in vars(cells).values()))
    values = np.pad(cube, [(STEPS, STEPS), (0, 0), *plane], constant_values=np.nan)
    times = np.arange(len(cube)) if times is None else times
    times = np.pad(np.array(times, float), STEPS, constant_values=np.nan)
    anomalies = np.zeros_like(values[..., ::8, ::8])
    coarse_mean = anomalies[0] + layer.mean[:, None, None]
    counted, numbers = ~np.isnan(times), np.pad(np.arange(len(cube)), STEPS, constant_values=-1)
    statics = np.zeros((0, *cube.shape[2:])) if statics is None else statics
    return Window(
        values=values,
        times=times,
        counted=counted,
        cells=cells,
        layer=layer,
        composites=features[:, 0],
        corner=(halo, halo),
        slots=Slots(numbers, times[counted], cycle, repeats=False),
        statics=np.pad(statics.astype("f4"), [(0, 0), *plane], constant_values=np.nan),
        trust=np.ones(values.shape[:2]),
        carry=np.ones(cube.shape[1]),
        coarse_mean=coarse_mean,
        coarse_anomaly=anomalies,
        coarse_cover=anomalies + 1,
        coarse_departure=anomalies,
    )


def part_of(window, top, left, height, width):
    box = scenes.Box(top, left, height + 2 * HALO, width + 2 * HALO)
    return replace(
        window,
        values=box.of(window.values),
        cells=Moments(*map(box.of, vars(window.cells).values())),
        corner=(HALO - top, HALO - left),
        statics=box.of(window.statics),
        **{name: box.of(x, 8) for name, x in vars(window).items() if name.startswith("coarse")},
    )


def train(cube, steps, **options):
    tiling = tiling_of(cube)
    training = Training(steps=steps, **options)
    return model.train(
        [window_of(cube, tiling, halo=tilings.TRAINING_HALO)], tiling, statistics_of(cube), training
    )


def fill(weights, cube, times=None):
    tiling = tiling_of(cube)
    predictor = GridPredictor(weights, tiling, "cpu")
    wanted = np.pad(np.isnan(cube), [(0, 0), (0, 0), *((0, -n % STRIDE) for n in cube.shape[2:])])
    found = predictor(window_of(cube, tiling, times), wanted, True)
    return Estimates(*map(scenes.Box(0, 0, *cube.shape[2:]).of, found))


@pytest.fixture(scope="module", autouse=True)
def small_batches():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(model, "BATCH_CELLS", 1024)
        yield


@pytest.fixture(scope="module")
def truth():
    return waves((8, 40, 48))[:, None]


@pytest.fixture(scope="module")
def trained(truth):
    return train(clouded(truth), 30)


@pytest.fixture(scope="module")
def untrained(truth):
    return train(clouded(truth[..., :16, :16]), 0)[0]


def test_a_short_fit_beats_interpolation(truth, trained):
    gappy, hidden = clouded(truth), clouds(truth.shape) & ~land(truth.shape)
    error = rmse(fill(trained[0], gappy).values, truth, hidden)
    for name in ("mean per cell", "linear in time", "linear in space", "linear on anomalies"):
        assert error < rmse(grid_peers.PEERS[name](gappy[:, 0])[:, None], truth, hidden)


def test_training_learns_to_distrust_a_covariate():
    # The climatology of unrelated steps is noise, which the first estimate copies into the gaps.
    truth = gaussian_filter(np.random.default_rng(0).normal(size=(2, 1, 48, 48)), 2, axes=(2, 3))
    hidden = np.random.default_rng(1).random(truth.shape) < 0.3
    gappy = np.where(hidden, np.nan, truth).astype("f4")
    before, after = (rmse(fill(train(gappy, n)[0], gappy).values, truth, hidden) for n in (0, 40))
    assert after < 0.8 * before


@pytest.mark.parametrize("pattern", ["clouds", "steps"])
def test_the_validation_and_the_intervals_predict_the_real_errors(pattern):
    noise = np.random.default_rng(0).normal(size=(32, 1, 40, 40))
    truth = gaussian_filter(noise, (1, 0, 2, 2), mode="wrap").astype("f4")
    hidden = clouds(truth.shape)
    if pattern == "steps":
        hidden[:], hidden[[8, 20]] = False, True
    gappy = np.where(hidden, np.nan, truth)
    weights, validation = train(gappy, 0)
    (values, std), means = fill(weights, gappy), grid_peers.cell_mean(gappy[:, 0])[:, None]
    hidden &= ~np.isnan(means)
    assert validation.error == pytest.approx(rmse(values, truth, hidden), rel=0.3)
    assert validation.mean_error == pytest.approx(rmse(means, truth, hidden), rel=0.25)
    assert validation.columns == {0: (validation.error, validation.mean_error)}
    # Seven held-out steps give a coverage with a spread of 0.035, so several fits are judged.
    seeds = (1, 2) if pattern == "steps" else ()
    fills = [(values, std), *(fill(train(gappy, 0, seed=seed)[0], gappy) for seed in seeds)]
    assert 0.85 < np.mean([(abs(x - truth) <= 1.645 * s)[hidden] for x, s in fills]) < 0.97


def test_any_cut_gives_the_same_estimates(trained, monkeypatch):
    # Wide clouds make the estimates lean on the farthest cells of the halo.
    cube = waves((3, 112, 112))[:, None]
    noise = gaussian_filter(np.random.default_rng(0).normal(size=cube.shape), 9, axes=(2, 3))
    cube[noise < np.quantile(noise, 0.6)] = np.nan
    tiling = tiling_of(cube)
    window, wanted = window_of(cube, tiling), np.zeros(cube.shape, bool)
    wanted[1] = True
    predictor = GridPredictor(trained[0], tiling, "cpu")
    whole = np.array(predictor(window, wanted, True))

    for box in [scenes.Box(0, 0, 16, 16), scenes.Box(96, 80, 16, 32), scenes.Box(32, 64, 32, 16)]:
        part = predictor(part_of(window, *box), box.of(wanted), True)
        np.testing.assert_allclose(part, box.of(whole), atol=1e-4)
    monkeypatch.setattr("filler_dist.methods.guided.grid.predictor.PIECE_CELLS", 1)
    np.testing.assert_allclose(predictor(window, wanted, True), whole, atol=1e-4)


def test_a_model_fills_data_in_other_units(truth, trained):
    gappy = clouded(truth[:3])
    plain, scaled = fill(trained[0], gappy), fill(trained[0], 1e-6 * (gappy - 300))
    gaps = np.isnan(gappy)
    np.testing.assert_allclose(scaled.values[gaps] * 1e6 + 300, plain.values[gaps], atol=2e-3)
    np.testing.assert_allclose(scaled.std[gaps] * 1e6, plain.std[gaps], rtol=0.01)


@settings(max_examples=10)
@given(st.integers(1, 4), st.floats(0, 0.9), st.booleans(), st.integers(0, 99))
def test_hidden_cells_leave_no_trace_in_the_climatology(steps, rate, is_skewed, seed):
    rng = np.random.default_rng(seed)
    cube = rng.normal(size=(steps, 2, 24, 32)).astype("f4")
    cube = np.exp(2 * cube) if is_skewed else cube
    cube[rng.random(cube.shape) < 0.3] = np.nan
    hidden, blanked = rng.random((2, 16, 16)) < rate, cube.copy()
    blanked[0, :, 8:24, 8:24][hidden] = np.nan

    tiling, box = tiling_of(cube), scenes.Box(HALO + 8, HALO + 8, 16, 16)
    window = window_of(cube, tiling)
    never_seen = replace(window_of(blanked, tiling), layer=window.layer)
    found = scenes.cut(window, tiling, STEPS, box, hidden=hidden)
    expected = scenes.cut(never_seen, tiling, STEPS, box)
    np.testing.assert_array_equal(found.counts, expected.counts)
    np.testing.assert_allclose(found.detail, expected.detail, atol=1e-4)
    np.testing.assert_allclose(found.climatology, expected.climatology, atol=1e-4)


def test_holdout_cells_are_never_asked_for(truth):
    cube = clouded(truth)
    tiling = tiling_of(cube)
    sampler = TileSampler(
        TileSample([window_of(cube, tiling, halo=tilings.TRAINING_HALO)], tiling),
        [Memory()],
        np.random.default_rng(0),
    )
    assert len(sampler.holdout) > 4
    for tile in sampler.holdout:
        asked = ~np.isnan([sampler.training_tile(tile.position)[1][:, 0] for _ in range(3)]).all(
            axis=0
        )
        assert asked.any()
        assert not (asked & tile.cells).any()
        scene, answers = sampler.holdout_tile(tile)
        np.testing.assert_array_equal(~np.isnan(answers[:, 0]), tile.cells)
        assert np.isnan(scene.values[:, 0, 24:-24, 24:-24][tile.cells]).all()


def test_features_are_means_over_squares():
    values = np.random.default_rng(0).normal(size=(1, 1, 30, 90)).astype("f4")
    values[..., 20:] = values[..., 3, 4] = np.nan
    _, detail, local_mean = tiling_of(values).features(values)[0, :, 0]
    assert detail[9, 9] == pytest.approx(values[0, 0, 9, 9] - np.nanmean(values[..., 1:18, 1:18]))
    assert np.isnan(detail[3, 4])
    assert local_mean[9, 40] == pytest.approx(np.nanmean(values[..., 8:]), abs=1e-6)
    assert np.isnan(local_mean[9, 20 + tilings.FEATURE_HALO])


def test_the_seasons_that_a_cell_missed_do_not_bias_its_fill(untrained):
    truth = (waves((1, 32, 32)) + 10 * np.cos(np.arange(8) * np.pi / 4)[:, None, None])[:, None]
    gappy = truth.astype("f4")
    gappy[[0, 1, 7], :, 10:20, 10:20] = np.nan
    # The plain mean of those cells is 4.8 too low.
    assert rmse(fill(untrained, gappy).values, truth, np.isnan(gappy)) < 0.4


def test_the_nearer_step_counts_more(untrained):
    before, after = waves((1, 24, 24), seed=1)[0], waves((1, 24, 24), seed=2)[0]
    cube = np.stack([before, np.full_like(before, np.nan), after])[:, None]
    for times, near, far in [([0, 1, 6], before, after), ([6, 1, 0], after, before)]:
        filled = fill(untrained, cube, times).values[1, 0]
        assert np.std(filled - near) < 0.5 * np.std(filled - far)


def test_a_clouded_patch_follows_its_own_past_and_future():
    # Two halves of the grid warm and cool, and one is lost for two steps.
    times = np.array([9.0, 7, 6, 2, 0])
    values = np.multiply.outer(times, np.tile([1.0, 1, -1, -1], (4, 1)))[None, :, None]
    counts = np.full(values.shape, 1024)
    counts[:, 1:3, ..., :2] = 0
    edges = (np.arange(5) * 32,) * 2
    coarse = CoarseField.of(
        values * counts, counts, times, np.ones(5, bool), edges, None, np.ones((5, 1))
    )
    centres = np.arange(4) * 32 + 15.5
    found = sum(coarse.at(0, np.arange(5), centres, centres)[:2])
    np.testing.assert_allclose(found, values[0], atol=0.5)


def test_variables_inform_each_other():
    field = gaussian_filter(np.random.default_rng(0).normal(size=(3, 32, 32)), (0, 1.5, 1.5))
    truth = np.stack([field, 5 - 100 * field], axis=1).astype("f4")
    gappy, hidden = truth.copy(), clouds(field.shape)
    gappy[:, 0][hidden] = gappy[:, 1, :4] = np.nan
    weights, validation = train(gappy, 0)
    together, alone = fill(weights, gappy), fill(train(gappy[:, :1], 0)[0], gappy[:, :1])
    assert rmse(together.values[:, 0], field, hidden) < 0.8 * rmse(
        alone.values[:, 0], field, hidden
    )
    assert validation.unit == "standard deviations"


def small(steps=3):
    return waves((steps, 16, 16))[:, None]


def with_gaps(cube):
    return np.where(clouds(cube.shape), np.nan, cube)


CASES = {
    "one scene": with_gaps(small(1)),
    "two steps": with_gaps(small(2)),
    "complete": small(),
    "rain": with_gaps(np.maximum(small() - 287, 0) ** 2),
    "an outage": np.concatenate([small(1), np.nan * small(5), small(1)]),
    "an empty variable": np.concatenate([with_gaps(small()), np.nan * small()], axis=1),
    "one cell": np.where(small(1) == small(1).max(), small(1), np.nan),
    "nothing": np.nan * small(),
}


@pytest.mark.parametrize("cube", CASES.values(), ids=CASES)
def test_odd_cubes_get_sound_estimates(cube):
    values, std = fill(train(cube, 2)[0], cube)
    gaps, known = np.isnan(cube), cube[~np.isnan(cube)]
    low, high = (known.min(), known.max()) if known.size else (0, 0)
    assert np.isfinite([values[gaps], std[gaps]]).all()
    assert (abs(values[:, 0][gaps[:, 0]] - (low + high) / 2) <= high - low).all()


def test_a_constant_field_is_filled_exactly():
    cube = with_gaps(np.full_like(small(), 273.15))
    weights, validation = train(cube, 2)
    values, std = fill(weights, cube)
    assert set(values[np.isnan(cube)]) == {np.float32(273.15)}
    assert (validation.error, std.max()) == (0, 0)


def test_only_skewed_positive_fields_are_compressed():
    noise = np.random.default_rng(0).normal(size=(2, 1, 16, 16)).astype("f4")
    cube = np.concatenate([np.exp(2 * noise), -np.exp(2 * noise), 280 + noise], axis=1)
    tiling = tiling_of(cube)
    assert [scale > 0 for scale in tiling.asinh_scales] == [True, False, False]
    assert GuidedTiling.from_json(tiling.to_json()) == tiling
    compressed = tiling.compress(cube)
    tiling.expand(compressed, np.zeros_like(cube))
    np.testing.assert_allclose(compressed, cube, rtol=1e-5)


def test_a_fit_follows_its_seed_alone_and_reports_progress():
    cube, seen, state = with_gaps(small()), [], torch.get_rng_state()
    first = train(cube, 2, progress=lambda *report: seen.append(report))[0].tensors
    again, other = train(cube, 2)[0].tensors, train(cube, 2, seed=1)[0].tensors
    assert seen == [(1, 2), (2, 2)]
    assert all(np.array_equal(first[name], again[name]) for name in first)
    assert not all(np.array_equal(first[name], other[name]) for name in first)
    assert torch.equal(state, torch.get_rng_state())


def test_a_fit_that_diverges_says_so(monkeypatch):
    monkeypatch.setattr(model, "RATE", 1e30)
    with pytest.raises(JobError, match="diverged"):
        train(with_gaps(small()), 3)


def test_the_branches_for_a_gpu_give_the_same_fit_and_fill(monkeypatch):
    monkeypatch.setattr(hardware, "has_bfloat16", lambda device: False)
    cube = with_gaps(small())
    expected = fill(train(cube, 5)[0], cube)
    with fake_gpu() as gpu:
        found = fill(train(cube, 5)[0], cube)
    assert gpu.replays
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_training_in_bfloat16_changes_little(monkeypatch):
    cube, fills = with_gaps(small()), []
    for answer in (False, True):
        monkeypatch.setattr(hardware, "has_bfloat16", lambda device, answer=answer: answer)
        fills.append(fill(train(cube, 2)[0], cube).values)
    np.testing.assert_allclose(*fills, atol=0.05)


def test_dineof_recovers_a_cube_of_low_rank():
    rng = np.random.default_rng(0)
    truth = (rng.normal(size=(16, 2)) @ rng.normal(size=(2, 256))).reshape(16, 16, 16)
    hidden = rng.random(truth.shape) < 0.2
    assert rmse(grid_peers.dineof(np.where(hidden, np.nan, truth)), truth, hidden) < 0.05
