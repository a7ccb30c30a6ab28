"""What the report of a cube adds: dates, units, errors by date and depth, the std and pixels."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.colors import to_rgb

from filler_dist import InputError
from filler_dist.evaluation import page, plots
from filler_dist.evaluation.depth import DEPTH_NAMES, depth_bands
from filler_dist.evaluation.plots.pictures import STDS
from filler_dist.evaluation.report import render
from tests.evaluation.test_grid import SHAPE, blanked, evaluate, lead, once
from tests.evaluation.test_report import Read
from tests.support.cubes import clouded, labelled, rmse, waves, write

DAYS = pd.to_datetime("2021-12-28") + pd.to_timedelta([0, 1, 2, 3, 5, 6, 7, 11], "D")
NAMES = list(DAYS.strftime("%Y-%m-%d"))


def dated(values, times=DAYS):
    data = labelled(values).assign_coords(time=times, lat=np.arange(values.shape[1]) / 2 + 10)
    data["sst"].attrs["units"] = "K"
    return data


@pytest.fixture(scope="module")
def sea():
    values = clouded(waves(SHAPE))
    values[2] = np.nan
    return dated(values), evaluate(dated(values), "guided", patterns="own")


def test_errors_by_date_and_by_depth_are_those_of_the_cells_there(sea):
    data, evaluation = sea
    (group, fills), truth = lead(evaluation), data["sst"].to_numpy()[lead(evaluation)[1].index]
    cells, filled, std = (
        x.reshape(truth.shape) for x in (fills.cells, fills.rows["guided"], fills.std["guided"])
    )
    depths = np.array(DEPTH_NAMES)[depth_bands(~np.isnan(blanked(truth, fills)))]
    dates = np.array(NAMES)[fills.index, None, None]
    score = json.loads(json.dumps(group.to_dict()))["trials"][0]["scores"]["guided"]
    assert "whole step" in score["by_depth"]["sst"]
    for key, labels in ("by_depth", depths), ("by_date", dates):
        assert sum(x["cells"] for x in score[key]["sst"].values()) == cells.sum()
        for name, found in score[key]["sst"].items():
            there = cells & (labels == name)
            covered = (abs(filled - truth) <= 1.645 * std)[there].mean()
            assert found["error"] == pytest.approx(rmse(filled, truth, there), rel=1e-5)
            assert found["coverage"] == pytest.approx(covered, abs=0.01)

    line = plots.error_by_date(group).axes[0].lines[0]
    assert list(np.datetime_as_string(line.get_xdata(), "D")) == list(score["by_date"]["sst"])
    assert list(line.get_ydata()) == [x["error"] for x in score["by_date"]["sst"].values()]
    line = plots.error_by_depth(group).axes[0].lines[0]
    assert list(line.get_ydata()) == [x["error"] for x in score["by_depth"]["sst"].values()]


def test_the_page_has_dates_units_and_each_figure(sea):
    assert " K, " in sea[1].verdict
    assert "Error of sst by depth into the gap (K)" in str(sea[1])
    figures = {name: str(texts) for name, texts in Read(render(sea[1])).figures.items()}
    assert "RMSE (K)" in figures["sst: error by date"]
    assert "the whole step is missing" in figures["sst: error by date"]
    assert "RMSE (K)" in figures["sst: error by depth into the gap"]
    assert "90% interval" in figures["sst: some pixels in time"]
    for title in "Where the gaps are", "sst: true, gappy and filled", "sst: the std of the fills":
        assert any(name in figures[title] for name in NAMES), title


def test_each_variable_has_errors_in_its_own_units():
    data = dated(clouded(waves(SHAPE)))
    data["milli"] = (1000 * data["sst"]).assign_attrs(units="mK")
    group, _ = lead(evaluation := once(data))
    sst, milli = (group.lead.scores["linear"].by_date[name] for name in ("sst", "milli"))
    for date in NAMES:
        assert milli[date].error == pytest.approx(1000 * sst[date].error, rel=1e-3)
    assert plots.error_by_depth(group, "milli").axes[0].get_ylabel() == "RMSE (mK)"
    with pytest.raises(InputError, match="gave a std"):
        plots.std_maps(evaluation)


def test_the_map_of_the_std_has_its_colours_in_the_scored_cells(sea):
    group, fills = lead(sea[1])
    figure = plots.std_maps(group)
    step = NAMES.index(figure.axes[0].get_title().rpartition(" ")[2])
    at = fills.index.tolist().index(step)
    image, cells = figure.axes[0].images[0].get_array()[::-1].reshape(-1, 3), fills.cells[at]
    expected = STDS(fills.std["guided"][at] / figure.axes[-1].get_xlim()[1])[:, :3]
    np.testing.assert_allclose(image[cells], expected[cells], atol=0.01)
    is_sea = sea[0]["sst"].notnull().any("time").to_numpy().ravel()
    assert (image[is_sea & ~cells] == to_rgb("white")).all()


def test_a_pixels_series_is_that_of_the_place_in_its_title(sea):
    data, evaluation = sea
    figure = plots.pixels(evaluation)
    assert len({axes.get_title() for axes in figure.axes}) == 4
    for axes in figure.axes:
        place = {k: float(x) for k, x in map(str.split, axes.get_title().split(", "))}
        observed, hidden, filled, _ = axes.lines
        assert len(hidden.get_xdata())
        assert list(filled.get_xdata()) == list(hidden.get_xdata())
        assert not {*observed.get_xdata()} & {*hidden.get_xdata()}
        for line in observed, hidden:
            truth = data["sst"].sel(place).sel(time=line.get_xdata())
            np.testing.assert_array_equal(line.get_ydata(), truth)


@pytest.mark.parametrize(
    ("times", "first"),
    [
        (DAYS[::-1], ["2022-01-08", "2022-01-04"]),
        (pd.date_range("2020", periods=8, freq="18h"), ["2020-01-01 00:00", "2020-01-01 18:00"]),
        (
            xr.date_range("2001-02-29", periods=8, calendar="360_day", use_cftime=True),
            ["2001-02-29", "2001-02-30"],
        ),
        (("time", np.arange(8.0), {"units": "days since 1850-01-01"}), ["1850-01-01"]),
        (
            ("time", np.arange(8), {"units": "days since 1-2-28", "calendar": "noleap"}),
            ["0001-02-28"],
        ),
        (pd.to_timedelta(np.arange(8), "h"), ["time[0]", "time[1]"]),
    ],
)
def test_steps_go_by_their_dates_in_any_calendar(times, first):
    group, _ = lead(once(dated(clouded(waves(SHAPE)), times)))
    assert list(group.lead.scores["mean"].by_date["sst"])[: len(first)] == first
    for plot in plots.error_by_date, plots.pixels:
        plot(group).draw_without_rendering()


def test_a_grid_that_is_filled_as_rows_has_dates_and_depths_too():
    days = pd.date_range("2020", periods=40)
    data = dated(clouded(waves((40, 12, 16))), days).transpose("time", "lon", "lat")
    group, fills = lead(evaluation := once(data, tile="off", time="none"))
    score = group.lead.scores["mean"]
    assert list(score.by_date["sst"]) == list(days[np.unique(fills.index)].strftime("%Y-%m-%d"))
    assert sum(x.cells for x in score.by_depth["sst"].values()) == group.lead.cells
    assert "sst: some pixels in time" in Read(render(evaluation)).figures


def test_a_jobs_report_has_the_std_that_it_wrote(impute, monkeypatch, source, out, tmp_path):
    found = []
    monkeypatch.setattr(page.Page, "write", lambda _, evaluation, job: found.append(evaluation))
    write(source, dated(clouded(waves(SHAPE))).transpose("lon", "time", "lat"))
    options = {"method": "guided", "steps": 1, "uncertainty": True, "fit_rows": ":6"}
    impute(source, out, report=tmp_path / "report.html", **options)
    real = found[0].families[0].plot_data.real
    written = xr.open_zarr(out)["sst_std"].transpose("time", "lat", "lon").to_numpy()
    np.testing.assert_equal(real.std["guided"], written.reshape(8, -1)[real.index])
    figures = Read(render(found[0])).figures
    assert "std (K)" in figures["sst: the real gaps"]
    assert "90% interval" in figures["sst: the real gaps in time"]
