"""`evaluate` and the report on grids that are filled in tiles."""

from functools import partial

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from matplotlib.colors import to_rgb
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, SimpleImputer

import filler_dist
from filler_dist import Imputer, InputError
from filler_dist.evaluation import grid_sample, holdouts, page, plots
from filler_dist.evaluation.plots import canvas
from filler_dist.evaluation.report import render
from filler_dist.layouts.grid.layout import GridLayout
from filler_dist.methods.filler import atlas
from tests.evaluation.test_report import Read
from tests.support.cubes import clouded, labelled, land, rmse, waves, write

SHAPE = 8, 32, 40
evaluate = partial(filler_dist.evaluate, progress=False, tile=16, steps=1)
once = partial(evaluate, methods="mean", patterns="clouds", rates=0.3)


def lead(evaluation):
    (group,) = evaluation.families
    return group, group.plot_data.hidden[group.lead.pattern, group.lead.rate]


def blanked(values, fills):
    """The cube as the methods got it, for one variable and a trial that touched every step."""
    return np.where(fills.hidden.reshape(values.shape), np.nan, values)


@pytest.fixture(scope="module")
def sea():
    data = labelled(clouded(waves(SHAPE))).assign_coords(lat=np.arange(32) / 2 + 10)
    data["sst"].attrs["units"] = "<b>$K$"
    return data, evaluate(data, "guided", patterns="clouds", rates=0.3, uncertainty=True)


@pytest.fixture
def seen_by_fits(monkeypatch):
    """All that each of the evaluation's tiled fits could read, with a row for each step."""
    seen, sample = [], GridLayout.sample

    def spy(layout, group, *rest):
        if layout.parts[0].written_as:  # and so not a job's own fit
            (cube,) = group.source.arrays.values()
            seen.append(cube.reshape(cube.shape[0] * cube.shape[1], -1))
        return sample(layout, group, *rest)

    monkeypatch.setattr(GridLayout, "sample", spy)
    monkeypatch.setattr(holdouts, "MOST_CUBE_MASKS", 2)
    return seen


def test_the_scores_are_those_of_imputing_the_grid_with_its_cells_hidden(sea):
    data, evaluation = sea
    (group, fills), truth = lead(evaluation), data["sst"].to_numpy()
    gappy = data["sst"].copy(data=blanked(truth, fills))
    imputer = Imputer(steps=1, tile=16, progress=False).fit(gappy)
    filled, std = imputer.transform(gappy, return_std=True)
    cells = ~np.isnan(truth) & np.isnan(gappy.to_numpy()) & ~np.isnan(filled.to_numpy())
    assert (cells == fills.cells.reshape(SHAPE)).all()
    assert not cells[:, land(SHAPE)].any()
    in_time = gappy.interpolate_na("time", use_coordinate=False).to_numpy()
    ends = gappy.stack(cell=["lat", "lon"]).to_pandas()
    nearest = ends.ffill().bfill().to_numpy().reshape(SHAPE)
    expected = {
        "guided": filled,
        "mean": gappy.fillna(gappy.mean("time")),
        "linear": np.where(np.isnan(in_time), nearest, in_time),
    }
    scores = group.lead.scores
    for name, values in expected.items():
        assert scores[name].rmse == pytest.approx(rmse(values, truth, cells), rel=1e-3), name
    covered = (abs(filled - truth) <= 1.645 * std).to_numpy()[cells].mean()
    assert scores["guided"].coverage == pytest.approx(covered, abs=0.003)
    assert scores["spatial"].rmse < scores["mean"].rmse


def test_no_fill_depends_on_the_value_that_was_hidden(sea):
    data, before = sea
    hidden = lead(before)[1].hidden
    changed = data + 100 * xr.DataArray(hidden.reshape(SHAPE), dims=data["sst"].dims)
    after = once(changed.astype("f4"), methods="guided")
    np.testing.assert_equal(lead(after)[1].rows, lead(before)[1].rows)


@pytest.mark.parametrize(
    "options",
    [{}, {"refit": True}, {"fit_rows": "2:7"}, {"patterns": ["random", "block", "grid"]}],
)
def test_scored_cells_never_reach_a_fit(seen_by_fits, options):
    values = clouded(waves(SHAPE))
    (group,) = evaluate(values, "guided", rates=0.3, **options).families
    trials = list(group.plot_data.hidden)
    assert [pattern for pattern, _ in trials] == options.get("patterns", ["own", "clouds"])
    assert len(seen_by_fits) == (2 if "refit" in options else 1)
    for fills, left in zip(group.plot_data.hidden.values(), seen_by_fits * 3, strict=False):
        assert fills.cells.sum() > 400
        assert np.isnan(left[fills.index][fills.cells]).all()
        assert np.isfinite(left).sum() > 0.4 * np.isfinite(values).sum()
    if "fit_rows" in options:
        assert set(fills.index) == {0, 1, 7}
    else:  # only whole images have a PSNR
        has_psnr = [trial.scores["guided"].psnr is not None for trial in group.trials]
        assert has_psnr[:2] == [True, "refit" in options]


def test_of_two_steps_only_cells_that_the_other_observes_are_scored(seen_by_fits):
    values = clouded(waves((2, 32, 40)))
    group, fills = lead(evaluate(values, "guided", rates=0.3))
    assert group.lead.pattern == "clouds"
    left = ~np.isnan(blanked(values, fills)).reshape(2, -1)
    assert (fills.cells == fills.hidden & left[::-1]).all()


def test_interpolation_follows_uneven_times():
    times = np.array([0.0, 1, 2, 7, 8, 20, 21, 22])
    data = labelled(times[:, None, None] + waves(SHAPE)[:1]).assign_coords(time=times)
    _, fills = lead(once(data))
    inside = fills.cells & ~fills.hidden[0] & ~fills.hidden[-1]
    assert rmse(fills.rows["linear"], data["sst"].to_numpy().reshape(8, -1), inside) < 1e-4


def test_a_single_scene_needs_a_mask_and_its_holes_are_moved_in_space(seen_by_fits):
    values = clouded(waves((1, 48, 64)))
    data = labelled(values).assign(coast=(("lat", "lon"), land(values.shape)))
    group, fills = lead(evaluate(data.isel(time=0), keep_missing="coast"))
    assert (group.lead.pattern, group.lead.ranking[0]) == ("own", "spatial")
    assert group.lead.compare("spatial", "mean").p_value < 0.05
    assert not fills.cells[0, land(values.shape).ravel()].any()
    assert [note.split()[0] for note in group.notes] == ["filler", "linear"]
    with pytest.raises(InputError, match="tell gaps from land"):
        evaluate(data, variables="sst")


def test_methods_for_rows_take_part_where_they_can(seen_by_fits):
    values = clouded(waves(SHAPE))
    group, fills = lead(
        once(values, methods={"theirs": SimpleImputer(), "slow": IterativeImputer()})
    )
    assert group.notes == [
        "slow is left out: it would fit a regression for each of a step's 1,280 cells."
    ]
    np.testing.assert_allclose(fills.rows["theirs"], fills.rows["mean"], rtol=1e-5)
    group, _ = lead(once(values, methods=["filler", "guided"], sample_size="10kB"))
    assert "filler" not in group.lead.scores
    assert group.notes[0].startswith("filler is left out")


def test_filler_takes_the_steps_as_rows_and_shows_its_latent_map(monkeypatch):
    monkeypatch.setattr(atlas, "ATLAS_BYTES", 2**17)  # a smaller one is charted sooner
    group, fills = lead(once(clouded(waves((8, 16, 20))), methods=["guided", "filler"]))
    assert list(group.lead.scores) == ["guided", "filler", "linear", "mean", "spatial"]
    assert np.isfinite(fills.rows["filler"][fills.cells]).all()
    assert len(group.plot_data.latent.places) == 8


def test_a_huge_cube_is_sampled_where_it_has_data():
    read = []

    def lake(block_id=None):
        """Each value tells its step, and the data lies in one corner."""
        read.append(block_id)
        steps = 16 * block_id[1] + np.arange(16, dtype="f4")
        value = steps if block_id[2] < 8 and block_id[3] >= 24 else steps * np.nan
        return np.broadcast_to(value[None, :, None, None], (1, 16, 128, 128))

    chunks = da.core.normalize_chunks((1, 16, 128, 128), (3, 640, 4096, 4096))
    lazy = da.map_blocks(lake, chunks=chunks, meta=np.ones((0,) * 4, "f4"))
    data = xr.DataArray(lazy, dims=("depth", "time", "lat", "lon"))
    group, _ = lead(once(data, tile=None, sample_size="600kB"))
    sample = group.plot_data.sample
    assert sample.values.nbytes <= 600_000
    assert len(read) < 300
    for region, values in zip(sample.regions, sample.stacked(sample.values), strict=True):
        assert region["lat"].stop <= 1024 < 3072 <= region["lon"].start
        assert values[:, 0, 0, 0].tolist() == list(range(640))[region["time"]]
    assert group.lead.scores["linear"].error < group.lead.scores["mean"].error / 2


def test_sub_cubes_never_overlap_and_hold_steps_to_fit_and_to_score():
    values = np.arange(90 * 70 * 50, dtype="f4").reshape(90, 70, 50)
    sample = lead(once(values, sample_size="200kB", fit_rows=":61"))[0].plot_data.sample
    assert len(sample.regions) > 2
    assert len(np.unique(sample.values)) == sample.values.size
    assert (sample.may_fit == (sample.values[:, 0] < 61 * 70 * 50)).all()
    assert sample.may_fit.mean() == 0.5


def test_a_store_gives_the_figures_of_the_same_cube_in_memory(client, source):
    both = np.stack([clouded(waves(SHAPE, seed)) for seed in range(2)], axis=-1)
    data = labelled(both, ("time", "lat", "lon", "member")).transpose("lon", "member", ...)
    data["other"] = 2 * data["sst"]
    write(source, data, {"time": 3, "lat": 20})
    for size in (None, "70kB"):
        ours, theirs = once(source, client=client, sample_size=size), once(data, sample_size=size)
        (group,), (twin,) = ours.families, theirs.families
        assert group.lead.scores["linear"].columns == twin.lead.scores["linear"].columns
        assert group.sample.startswith("the whole grid") == (size is None)


def test_maps_have_north_up_and_show_land_apart_from_gaps(sea):
    data, evaluation = sea
    figure, (_, fills) = plots.maps(evaluation), lead(evaluation)
    true, _, _, gappy, error, _ = (axes.images[0].get_array()[::-1] for axes in figure.axes[:6])
    step = int(figure.axes[0].get_title().removeprefix("true, at time[")[:-1])
    never = np.isnan(data["sst"]).all("time").to_numpy()
    for image, colour, cells in (
        (true, canvas.LAND, never),
        (true, "white", np.isnan(data["sst"][step]) & ~never),
        (gappy, canvas.GAP, fills.hidden[step].reshape(never.shape)),
        (error, "white", ~fills.cells[step].reshape(never.shape) & ~never),
    ):
        assert (np.isclose(image, to_rgb(colour)).all(axis=2) == cells).all(), colour
    assert figure.axes[0].get_ylim() == (31.5, -0.5)
    ticks = {
        label.get_text(): label.get_position()[1] for label in figure.axes[0].get_yticklabels()
    }
    assert (ticks["10"], ticks["25"]) == (31, 1)
    assert figure.axes[0].get_box_aspect() == pytest.approx(32 * 0.5 / (40 * 0.25))

    shares = plots.gap_map(evaluation).axes[0].images[0].get_array()[::-1]
    assert (shares.mask == never).all()
    np.testing.assert_allclose(shares[~never], np.isnan(data["sst"]).mean("time").values[~never])


def test_units_stay_text(sea):
    read = Read(render(sea[1]))
    assert "sst (<b>$K$)" in read.figures["sst: true, gappy and filled"]
    assert "b" not in read.tags


def test_a_jobs_report_shows_what_it_wrote_and_says_what_was_scored(
    impute, monkeypatch, seen_by_fits, source, out, tmp_path
):
    found = []
    monkeypatch.setattr(page.Page, "write", lambda _, evaluation, job: found.append(evaluation))
    monkeypatch.setattr(grid_sample, "DEFAULT_CELLS", 5000)
    values, report = clouded(waves(SHAPE)), tmp_path / "report.html"
    write(source, labelled(values))
    for _ in range(2):  # the second time, the output is finished
        impute(source, out, method="guided", steps=1, report=report)
        (group,) = found.pop().families
        assert "a second model" in group.protocol
    assert len(seen_by_fits) == 2
    sample, real, written = group.plot_data.sample, group.plot_data.real, xr.open_zarr(out)["sst"]
    pieces = np.stack([written.isel(region) for region in sample.regions])
    np.testing.assert_equal(real.rows["guided"], pieces.reshape(sample.values.shape)[real.index])
    assert len(plots.real_maps(group).axes) == 3 * 3 + 2  # with the std, and two scales
    assert (real.std["guided"][sample.to_fill[real.index]] > 0).all()
    assert "The output has no std" in group.notes[0]

    write(other := tmp_path / "other.zarr", labelled(values[:6]))
    impute(other, tmp_path / "again.zarr", model=out, report=report)
    assert "is not known here" in found.pop().families[0].protocol
    assert len(seen_by_fits) == 2


def test_a_job_that_writes_z_scores_has_its_real_gaps_filled_again(
    impute, monkeypatch, source, out, tmp_path
):
    found = []
    monkeypatch.setattr(page.Page, "write", lambda _, evaluation, job: found.append(evaluation))
    write(source, data := labelled(clouded(waves(SHAPE))))
    impute(source, out, tile=16, standardize=True, report=tmp_path / "report.html")
    (group,) = found[0].families
    assert group.protocol == "Each cell's mean was taken after the cells were hidden."
    assert group.notes[0].startswith("The output holds z-scores")
    real, expected = group.plot_data.real, data["sst"].fillna(data["sst"].mean("time")).to_numpy()
    np.testing.assert_allclose(real.rows["mean"], expected.reshape(8, -1)[real.index], rtol=1e-6)


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (waves(), {"patterns": "dependent"}, "needs rows and not tiles"),
        (waves(), {"sample_size": 100}, "Raise `sample_size`"),
        (waves(), {"methods": "filler"}, "filler takes whole rows"),
        (waves() * np.nan, {}, "no observed cell"),
        (np.where(waves() > 288, -999, waves()), {}, "Pass `missing=-999`"),
    ],
)
def test_bad_input_is_refused(values, options, message):
    with pytest.raises(InputError, match=message):
        once(values, **options)
