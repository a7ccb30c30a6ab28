"""The report of `evaluate` and of `impute`, and its plots."""

import base64
import json
import sys
from dataclasses import replace
from functools import partial
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

import filler_dist
from filler_dist import Imputer, InputError
from filler_dist.cli import main
from filler_dist.evaluation import holdouts, page, plots
from filler_dist.evaluation.fill_report import surely_unseen
from filler_dist.evaluation.plots import canvas
from filler_dist.evaluation.report import render
from filler_dist.methods.filler import atlas
from filler_dist.stats.sampling import Quota
from tests.support.helpers import curve, hide, snapshot, stored, write_array

evaluate = partial(filler_dist.evaluate, patterns="random", progress=False)
NAMES = ["<script>", "$\\frac$ & $x$", "</td><img src=x onerror=alert(1)>"[:26], "温度\x1b"]


class Read(HTMLParser):
    """What a browser would find in a page."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.figures = [], [], {}
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        attrs = dict(attrs)
        assert not {"href", "onerror"} & set(attrs)
        if "src" in attrs:
            svg = base64.b64decode(attrs["src"].removeprefix("data:image/svg+xml;base64,"))
            self.figures[attrs["alt"]] = list(ElementTree.fromstring(svg).itertext())

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture
def report(tmp_path):
    return tmp_path / "report.html"


@pytest.fixture
def written(monkeypatch):
    """The evaluations that would have been drawn."""
    evaluations = []
    monkeypatch.setattr(holdouts, "MOST_MASKS", 1)
    monkeypatch.setattr(page.Page, "write", lambda _, found, job: evaluations.append(found))
    return evaluations


@pytest.fixture(scope="module")
def sea():
    field = hide(curve(60, 48), 0.1).reshape(60, 6, 8)
    field[:, 0, :2] = np.nan  # land, in the south-west
    grid = xr.DataArray(field, {"lat": np.arange(6) + 0.5}, ("time", "lat", "lon"), "sst")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(atlas, "ATLAS_BYTES", 2**17)  # a smaller one is charted sooner
        return evaluate(grid, "filler", patterns=["block", "random"], steps=10)


def test_names_stay_text_in_the_page_its_figures_and_the_other_views(report):
    frame = pd.DataFrame(hide(curve(60, 4), 0.1), columns=NAMES)
    frame["level"] = np.resize(["<b>$1$", "_2"], 60)
    evaluation = evaluate(frame, {"<i>$y$": "linear"}, rates=0.3, report=report)
    read, view = Read(report.read_text()), Read(evaluation._repr_html_())
    assert not {"script", "b", "i", "link"} & {*read.tags, *view.tags}
    assert list(read.figures) == [
        "Where the gaps are",
        "Error against the rate of gaps",
        "Observed and filled values",
        "Variance kept",
    ]
    shown = {*NAMES[:3], "温度\\x1b", "<i>$y$"}
    assert shown <= set(read.texts) & set(view.texts)
    assert shown | {"<b>$1$", "_2"} <= set(read.figures["Observed and filled values"])
    assert any(text.startswith("<script> (") for text in read.figures["Where the gaps are"])
    assert read.tags.index("h1") < read.tags.index("img")
    assert any(text and evaluation.verdict.startswith(text) for text in read.texts)
    assert "\x1b" not in str(evaluation)


def test_fillers_page_has_its_latent_map(sea):
    assert list(Read(render(sea)).figures)[-1] == "filler's latent map"


def test_the_error_curves_are_the_scores(sea):
    figure = plots.error_by_rate(sea, "ssim")
    assert isinstance(figure, Figure)
    table = sea.to_frame()
    assert [len(axes.lines) for axes in figure.axes] == [3, 3]
    for axes in figure.axes:
        for line in axes.lines:
            rows = table[
                (table["pattern"] == axes.get_title()) & (table["method"] == line.get_label())
            ]
            np.testing.assert_array_equal(line.get_xydata(), rows[["rate", "ssim"]])


def test_pictures_show_the_hidden_cells_with_north_up(sea):
    true, gappy, *filled = (axes.images[0].get_array() for axes in plots.pictures(sea).axes[:5])
    assert (true[-1, :2] == to_rgb(canvas.STAYS)).all()
    hidden = (gappy == to_rgb(canvas.GAP)).all(axis=2)
    assert 6 <= hidden.sum() <= 3 * 4
    for image in (true, *filled):
        assert not (image == to_rgb(canvas.GAP)).all(axis=2).any()
        assert (image == gappy)[~hidden].all()


def test_the_map_of_gaps_has_each_pixels_share(sea):
    shares = plots.gap_map(sea).axes[0].images[0].get_array()[::-1].ravel()
    assert np.flatnonzero(shares.mask).tolist() == [0, 1]
    np.testing.assert_allclose(shares[2:], np.isnan(hide(curve(60, 48), 0.1)).mean(axis=0)[2:])


def test_the_search_boxes_shrink_around_the_lowest_error(sea):
    search = sea.families[0].plot_data.latent
    boxes = plots.latent_map(sea).axes[1].patches
    assert len(boxes) == 10
    assert boxes[-1].get_width() < boxes[0].get_width() / 100
    assert boxes[-1].get_bbox().contains(*search.path[-1])
    assert (np.diff(search.errors) <= 0).all()
    low, high = search.boxes[0]
    x, y = np.rint((search.path[-1] - low) / (high - low) * 63).astype(int)
    assert search.landscape[y, x] == pytest.approx(search.errors[-1], rel=0.1)


@pytest.mark.parametrize(
    "plot",
    [
        plots.downstream,
        plots.real_pictures,
        partial(plots.error_by_rate, score="accuracy"),
        partial(plots.pictures, variable="other"),
        partial(plots.distributions, columns=["other"]),
    ],
)
def test_a_plot_of_what_is_not_there_is_refused(sea, plot):
    with pytest.raises(InputError):
        plot(sea)


def test_the_command_prints_json_and_writes_a_page(client, monkeypatch, capsys, source, report):
    images = curve(60, 12).reshape(60, 3, 4)
    xr.Dataset({"v": (("i", "y", "x"), images), "up": ("i", images[:, 0, 0] > 0.7)}).to_zarr(
        source, consolidated=False
    )
    line = f"filler evaluate {source} --method guided --steps 3 --pattern grid --rate 0.4 --json"
    line += f" --label up --report {report} --scheduler {client.scheduler.address}"
    monkeypatch.setattr(sys, "argv", line.split())
    with pytest.raises(SystemExit, match="0"):
        main()
    (trial,) = json.loads(capsys.readouterr().out)["families"][0]["trials"]
    assert (trial["pattern"], trial["rate"]) == ("grid", 0.4)
    assert list(trial["scores"]) == ["guided", "linear", "mean"]
    figures = list(Read(report.read_text()).figures)
    assert figures[3:] == ["True, gappy and filled", "Downstream"]


def test_a_finished_output_gets_its_report_and_is_left_as_it_is(impute, source, out, report):
    write_array(source, hide(np.arange(480.0), 0.1).reshape(40, 3, 4))
    impute(source, out)
    before = snapshot(out)
    report.write_bytes(page.OPENING + b"an earlier report")
    impute(source, out, report=report)
    read = Read(report.read_text())
    assert "The real gaps" in read.figures
    assert "linear does better than mean, which this job used." in read.texts
    assert snapshot(out) == before


def test_a_model_is_not_scored_in_rows_that_it_trained_on(impute, written, source, out, report):
    gappy = hide(curve(2000), 0.1)
    write_array(source, gappy)
    run = partial(impute, source, out, method="guided", steps=3, overwrite=True, report=report)
    run(sample_size=100 * (8 * 4 + 16))
    (group,) = written.pop().families
    trained = Quota(100, 0).draw(gappy, np.arange(2000)).sample().positions
    assert "not in its training sample" in group.protocol
    for fills in group.plot_data.hidden.values():
        assert not np.isin(fills.index, trained).any()
        blanked = np.where(fills.cells, np.nan, gappy[fills.index])
        filled = Imputer.load(out).transform(blanked)
        np.testing.assert_allclose(
            fills.rows["guided"][fills.cells], filled[fills.cells], atol=1e-5
        )
    real = group.plot_data.real
    np.testing.assert_allclose(real.rows["guided"], stored(out)[real.index], atol=1e-5)

    write_array(source, gappy[:200], overwrite=True)
    run()
    (group,) = written.pop().families
    assert "a second model" in group.protocol
    assert group.training_rows + group.scored_rows == 200


@pytest.mark.parametrize(("rows", "said"), [(100, "a second model"), (60, "is not known")])
def test_a_given_model_may_have_seen_the_rows(impute, written, source, out, report, rows, said):
    write_array(source, gappy := hide(curve(100)))
    model = Imputer(steps=3, progress=False).fit(gappy[:rows])
    impute(source, out, model=model, report=report)
    assert said in written[0].families[0].protocol


@pytest.mark.parametrize("seed", range(5))
def test_no_training_row_passes_for_unseen(seed):
    values = hide(curve(5000, 4), 0.3, seed)
    values[np.arange(5000) % 10 > 0, 0] = np.nan  # a rare column, with rows of its own
    size, positions = 200, np.arange(5000)
    trained = Quota(size, seed).draw(values, positions).sample().positions
    (fit,) = Imputer("mean").fit(values).model_.fits
    unseen = surely_unseen(replace(fit, training_rows=size), positions, seed)
    assert not unseen[trained].any()
    assert unseen.mean() > 0.7


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mine.html", "filler did not write it"),
        ("folder.html", "filler did not write it"),
        ("link.html", "ends in .html"),
        ("report.pdf", "ends in .html"),
        ("in.zarr/report.html", "in the input or the output"),
        ("out.zarr/report.html", "in the input or the output"),
        ("mine.html/report.html", "no folder"),
    ],
)
def test_a_bad_path_is_refused_before_the_job(impute, source, out, tmp_path, name, message):
    write_array(source, hide(curve()))
    (tmp_path / "mine.html").write_text("<!DOCTYPE html>\n<p>Mine.")
    (tmp_path / "folder.html").mkdir()
    (tmp_path / "link.html").symlink_to(source / "zarr.json")
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match=message):
        impute(source, out, report=tmp_path / name, overwrite=True)
    if not name.startswith("out"):
        with pytest.raises(InputError, match=message):
            evaluate(source, report=tmp_path / name)
    assert snapshot(tmp_path) == before


def test_a_missing_extra_is_refused_before_the_job(impute, monkeypatch, source, out, report):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(InputError, match=r"\[report\]"):
        impute(write_array(source, hide(curve())), out, report=report)
    assert not out.exists()


def test_a_job_without_gaps_is_not_said_to_have_had_nothing_to_learn_from(
    impute, written, source, out, report
):
    impute(write_array(source, curve(100)), out, method="guided", report=report)
    (group,) = written[0].families
    assert list(group.lead.scores) == ["mean", "linear"]
    assert not any("stands in" in note for note in group.notes)


@pytest.mark.parametrize("is_given", [False, True])
def test_fitting_a_second_model_leaves_nothing_in_the_output(
    impute, written, source, out, report, tmp_path, is_given
):
    write_array(source, gappy := hide(curve(100)))
    options = {"method": "guided", "steps": 3}
    if is_given:
        options = {"model": Imputer(steps=3, progress=False).fit(gappy)}
    impute(source, plain := tmp_path / "plain.zarr", **options)
    impute(source, out, report=report, **options)
    assert "a second model" in written[0].families[0].protocol
    assert {x.relative_to(out) for x in snapshot(out)} == {
        x.relative_to(plain) for x in snapshot(plain)
    }
