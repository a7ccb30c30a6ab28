"""The example notebook in a real kernel, and the HTML views."""

import ast
from html.parser import HTMLParser
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nbclient import NotebookClient

from filler_dist import Imputer
from filler_dist.display import html
from tests.support.helpers import curve, hide

EXAMPLE = Path(__file__).parents[2] / "examples/fill_a_store.ipynb"
QUICKLY = """
WORKERS, STEPS = 1, 80
from filler_dist.display import progress
progress.QUIET_SECONDS = progress.LIVE_SECONDS = 1e-9
"""
HOSTILE = ["<script>alert(1)</script>", '"><img src=x onerror=alert(2)>', "{{ 7*7 }} &amp; $a$"]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        self.texts += [data.strip()] if data.strip() else []

    def after(self, text, cells):
        """The rest of the table's row that starts with this text."""
        start = self.texts.index(text) + 1
        return self.texts[start : start + cells]


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    """A function that gives the outputs of the one code cell that has some text."""
    notebook = nbformat.read(EXAMPLE, as_version=4)
    (parameters,) = (cell for cell in notebook.cells if cell.metadata.get("tags") == ["parameters"])
    parameters.source += QUICKLY
    folder = tmp_path_factory.mktemp("notebook")
    NotebookClient(notebook, timeout=180, resources={"metadata": {"path": folder}}).execute()

    def of(text):
        (cell,) = (c for c in notebook.cells if c.cell_type == "code" and text in c.source)
        return cell.outputs

    return of


def test_the_notebook_beats_the_mean_and_plots(outputs):
    scores = ast.literal_eval(outputs("def rmse")[-1].data["text/plain"])
    assert scores["guided"] < 0.9 * scores["mean"]
    assert "image/png" in outputs("imshow")[-1].data


@pytest.mark.parametrize(
    ("call", "text"),
    [
        ("filler_dist.inspect(", "pixels[0,3]"),
        ("filler_dist.fit(", "Fitted guided"),
        ("Imputer.load(", "validation cells"),
        ("filler_dist.impute(", "gaps with guided"),
    ],
)
def test_results_show_as_html(outputs, call, text):
    page = Page(outputs(call)[-1].data["text/html"])
    assert "table" in page.tags
    assert text in " ".join(page.texts)


@pytest.mark.parametrize(("call", "stage"), [(".fit(", "Fit: 100%"), (".impute(", "Fill: 100%")])
def test_a_stage_redraws_one_bar_in_its_own_cell(outputs, call, stage):
    shown = [output.data for output in outputs(call) if output.output_type == "display_data"]
    (bar,) = (data for data in shown if data["text/plain"].startswith(stage[:4]))
    assert bar["text/plain"].startswith(stage)
    assert "progress" in Page(bar["text/html"]).tags
    assert not [output for output in outputs(call) if output.get("name") == "stderr"]


def test_names_and_levels_stay_text_in_every_view(impute, inspect, tmp_path):
    frame = pd.DataFrame(hide(curve(60, 3)), columns=HOSTILE).assign(kind=HOSTILE[0])
    source = tmp_path / "<img src=x>.parquet"
    frame.to_parquet(source)
    views = [
        Imputer("mean").fit(frame),
        inspect(source),
        impute(source, tmp_path / "<script>.parquet", method="filler", steps=5),
    ]
    for view in views:
        page = Page(view._repr_html_())
        assert set(HOSTILE) <= set(page.texts)
        assert not {"script", "img"} & set(page.tags)


@given(st.text(st.sampled_from("<>&\"'/;{}%!- abip"), min_size=1).filter(str.strip))
def test_no_text_changes_a_views_structure(text):
    def page(text):
        return Page(html.view(text, [(text, text)], [html.HtmlTable("", [text], [[text]], 1)]))

    assert page(text).tags == page("plain").tags
    assert page(text).texts.count(text.strip()) == 5


def test_an_imputers_view_has_each_columns_count_and_mean(tmp_path):
    frame = pd.DataFrame({"age": [20, np.nan, 45], "town": ["Ayr", "Ely", "Ely"], "none": np.nan})
    imputer = Imputer("mean")
    assert "not yet" in Page(imputer._repr_html_()).texts

    imputer.fit(frame).save(tmp_path / "model")
    for fitted in (imputer, Imputer.load(tmp_path / "model")):
        page = Page(fitted._repr_mimebundle_()["text/html"])
        assert page.after("age", 8) == ["2", "32.5", "town", "3", "Ely", "none", "0"]


def test_a_wide_imputers_view_is_cut_short():
    page = Page(Imputer("mean").fit(np.ones((2, 5000)))._repr_html_())
    assert page.tags.count("tr") < 210
    assert page.texts[-1] == "... and 4,800 more"
