"""Cubes through the engine with `guided`. One small model serves most of these."""

import numpy as np
import pytest
import xarray as xr

from filler_dist import Imputer, InputError
from filler_dist.methods import METHODS
from filler_dist.methods.base import Weights
from filler_dist.methods.guided import Guided
from tests.support.cubes import clouded, clouds, labelled, land, rmse, waves, write
from tests.support.helpers import decoded, mean_filled, stored
from tests.support.interrupts import contents, interrupted

TRUTH = waves((8, 40, 48))
GAPPY, SEA = clouded(TRUTH), ~land(TRUTH.shape)
HIDDEN = np.isnan(GAPPY) & ~np.isnan(GAPPY).all(axis=0)
QUICK = {"method": "guided", "steps": 5}


@pytest.fixture(scope="module")
def model():
    return Imputer(steps=30, progress=False).fit(labelled(GAPPY, is_global=True))


@pytest.fixture
def small_blocks(tune):
    tune(grid_block_cells=3000, grid_block_side=25)


def test_a_cube_is_filled_in_tiles_by_default(impute, verify, source, out):
    summary = impute(write(source, labelled(GAPPY)), out, **QUICK, uncertainty=True)
    filled, std = decoded(out).sst.to_numpy(), stored(out, "sst_std")
    assert rmse(filled, TRUTH, HIDDEN) < rmse(mean_filled(GAPPY), TRUTH, HIDDEN) / 2
    np.testing.assert_array_equal(np.where(HIDDEN, np.nan, filled), GAPPY)
    np.testing.assert_array_equal(stored(out, "sst_imputed"), HIDDEN)
    assert (std[HIDDEN] > 0).all()
    assert (std[~np.isnan(GAPPY)] == 0).all()
    assert "too few steps" in summary.fits[0].tiles["reason"]
    assert summary.fits[0].check["error"] < summary.fits[0].check["mean_error"]
    assert verify(source, out).ok


@pytest.mark.parametrize("chunks", [{"time": 2, "lat": 23, "lon": 25}, {}])
def test_the_fill_does_not_depend_on_chunks(impute, model, source, out, request, chunks):
    data = labelled(GAPPY, is_global=True)
    whole = model.transform(data).sst
    request.getfixturevalue("small_blocks")
    impute(write(source, data, chunks), out, model=model)
    np.testing.assert_allclose(decoded(out).sst, whole, atol=1e-3)


def test_a_record_that_is_scanned_in_spans_fills_alike(impute, model, source, out, tune):
    data = labelled(clouded(waves((30, 40, 48))), is_global=True)  # more steps than composites
    whole = model.transform(data).sst
    tune(grid_block_cells=6000, span_cells=10_000)
    impute(write(source, data, {"time": 3}), out, model=model)
    np.testing.assert_allclose(decoded(out).sst, whole, atol=1e-3)


def test_a_global_grid_looks_across_its_edge(model):
    def east_of(values, is_global):
        return model.transform(labelled(values, is_global=is_global)).sst.to_numpy()[3, :, -1]

    gappy = TRUTH.copy()
    gappy[3, :, -12:] = np.nan
    warmer = gappy.copy()
    warmer[3, :, :4] += 2
    around, flat = (np.mean(east_of(warmer, x) - east_of(gappy, x)) for x in (True, False))
    assert around > 0.5 > 2 * abs(flat)


def test_missing_steps_are_filled_from_their_neighbours(model):
    truth = TRUTH[:1] + np.arange(12, dtype="f4")[:, None, None]
    gappy = truth.copy()
    gappy[2] = gappy[5:11] = np.nan
    filled = model.transform(labelled(gappy)).sst.to_numpy()
    np.testing.assert_array_equal(filled[:2], truth[:2])
    for step in (2, 7, 9):
        assert rmse(filled, truth, step) < rmse(mean_filled(gappy), truth, step) / 2


def test_a_mask_lets_a_single_scene_be_filled(impute, verify, source, out):
    scene = labelled(GAPPY[0], ("lat", "lon")).assign(shore=(("lat", "lon"), ~SEA))
    write(source, scene)
    with pytest.raises(InputError, match=r"single step.* `keep_missing` with the land"):
        impute(source, out, **QUICK)

    impute(source, out, **QUICK, keep_missing="shore")
    filled, cells = decoded(out).sst.to_numpy(), clouds(TRUTH.shape)[0] & SEA
    np.testing.assert_array_equal(np.isnan(filled), ~SEA)
    assert rmse(filled, TRUTH[0], cells) < np.nanstd(GAPPY[0]) * 0.7
    assert verify(source, out).ok


def test_a_saved_model_fills_another_grid_with_levels(impute, model, source, out, tmp_path):
    model.save(tmp_path / "model.safetensors")
    truth = np.stack([waves((4, 24, 70), seed=5) - 280, waves((4, 24, 70), seed=6) + 100])
    gappy = clouded(truth)
    write(source, labelled(gappy, ("level", "time", "lat", "lon")), {"level": 1})
    impute(source, out, model=tmp_path / "model.safetensors")
    for filled, true, shown in zip(decoded(out).sst.to_numpy(), truth, gappy, strict=True):
        cells = np.isnan(shown) & ~np.isnan(shown).all(axis=0)
        assert rmse(filled, true, cells) < rmse(mean_filled(shown), true, cells) / 2
    with pytest.raises(InputError, match="`max_missing` needs rows"):
        impute(source, tmp_path / "other.zarr", model=model, max_missing=0.5)


def test_float64_far_from_zero_keeps_its_detail():
    imputer, gappy = Imputer(steps=1, progress=False), GAPPY.astype(float)
    filled = imputer.fit_transform(gappy + 1e9) - 1e9
    assert rmse(filled, TRUTH, HIDDEN) < rmse(mean_filled(GAPPY), TRUTH, HIDDEN) / 2
    assert imputer.report_["fits"][0]["check"]["error"] < 2
    with pytest.raises(InputError, match=r"beyond 1e\+35, the limit for tiles"):
        imputer.transform(gappy * 1e60)


def test_packed_rain_stays_in_range(impute, source, out):
    rain = clouded(np.exp(TRUTH - 285).round(1) * (TRUTH > 284))
    data = labelled(rain).assign(warmth=labelled(GAPPY).sst)
    packing = {"dtype": "i2", "scale_factor": 0.1, "_FillValue": -1}
    data.clip(max=3000).to_zarr(source, encoding={"sst": packing}, consolidated=False)
    impute(source, out, **QUICK)
    filled = decoded(out).sst.to_numpy()[HIDDEN]
    assert 0 <= filled.min() <= filled.max() <= min(np.nanmax(rain), 3000) + 1e-3


@pytest.mark.usefixtures("small_blocks")
def test_a_resumed_cube_comes_out_the_same(impute, source, out, tmp_path):
    write(source, labelled(GAPPY[:4]), {"lat": 20, "lon": 24})
    impute(source, tmp_path / "whole.zarr", **QUICK)
    for stage in ("Survey", "Statistics", "Fill"):
        with interrupted(stage):
            impute(source, out, **QUICK)
    impute(source, out, **QUICK)
    assert contents(out) == contents(tmp_path / "whole.zarr")


def test_a_sample_of_windows_sees_only_fit_rows_and_no_chunks(monkeypatch, tune):
    samples = []
    monkeypatch.setattr("filler_dist.layouts.grid.windows.WINDOW_SIZES", [(6, 32)])

    class Watched(Guided):
        def train_tiles(self, windows, tiling, statistics, training):
            samples.append(windows)
            return Weights({"tiling": tiling.to_json()}), None

    monkeypatch.setitem(METHODS, "guided", Watched())
    values = clouded(waves((9, 300, 300)))
    values[:, :150] = np.nan
    options = {"tile": 16, "fit_rows": ":7", "sample_size": "12MB", "progress": False}
    Imputer(**options).fit(labelled(values))
    values[7:] = 1000
    tune(grid_block_cells=200_000)
    Imputer(**options).fit(labelled(values))

    assert 1 < len(samples[0]) < 20
    for first, second in zip(*samples, strict=True):
        assert np.isfinite(first.values).any()
        np.testing.assert_array_equal(first.values, second.values)
        np.testing.assert_allclose(first.cells.mean, second.cells.mean, atol=1e-3)
        np.testing.assert_allclose(first.coarse_anomaly, second.coarse_anomaly, atol=1e-3)


def test_lazy_and_plain_cubes_get_the_same_fill(model):
    filled, std = model.transform(labelled(GAPPY).sst.chunk(lat=15), return_std=True)
    assert isinstance(filled, xr.DataArray)
    assert filled.chunks == std.chunks == ((8,), (15, 15, 10), (48,))
    np.testing.assert_allclose(filled, model.transform(GAPPY), atol=1e-3)
