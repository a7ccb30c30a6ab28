"""The report: one page that loads nothing, runs nothing, and shows the data's names as text."""

import base64
import io
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import matplotlib.style
from matplotlib.figure import Figure

from filler_dist import __version__
from filler_dist.display.html import templates_of
from filler_dist.display.text import printable
from filler_dist.evaluation import phrases, plots
from filler_dist.evaluation.results import GroupResult
from filler_dist.evaluation.summary import Evaluation
from filler_dist.results.summary import Summary

# Text stays text, for the browser to draw in whichever font has its characters.
STYLE = {"svg.fonttype": "none", "svg.hashsalt": "filler", "font.size": 9}
MOST_MAPPED = 12  # variables

_environment = templates_of("filler_dist.evaluation")


class Illustration(NamedTuple):
    title: str
    caption: str
    svg: str  # in base64


def render(evaluation: Evaluation, job: Summary | None = None) -> str:
    with matplotlib.style.context(STYLE, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Glyph \d+ .*missing|Matplotlib currently does not")
        sections = [
            {
                "title": evaluation.title(family),
                "verdict": phrases.verdict(family),
                "facts": list(phrases.facts(family)),
                "tables": list(phrases.tables(family)),
                "plates": list(_plates(family)),
            }
            for family in evaluation.families
        ]
    return _environment.get_template("report.html").render(
        evaluation=evaluation,
        sections=sections,
        job=job and str(job).splitlines(),
        version=__version__,
    )


def _plates(family: GroupResult) -> Iterator[Illustration]:
    plot_data, lead = family.plot_data, family.lead
    setting = phrases.gaps(lead.pattern, lead.rate)
    caption = "Before any cell was hidden." if family.gap_share else "The sample has none to fill."
    caption += " Each map is one part of the sample." * (len(plot_data.sample.areas) > 1)
    yield _plate(
        "Where the gaps are", f"{caption} Grey marks what is never filled.", plots.gap_map(family)
    )
    yield _plate(
        "Error against the rate of gaps",
        "On hidden cells, whose true values are known. Lower is better.",
        plots.error_by_rate(family),
    )
    caption = f"The true values of the hidden cells, and their fills, with {setting}."
    if plot_data.real:
        caption = "The observed values, and what the job put in the real gaps."
    yield _plate(
        "Observed and filled values",
        f"{caption} A fill is a best guess, so fills spread less than true values do.",
        plots.distributions(family),
    )
    if plot_data.sample.is_grid:
        yield from _maps(family, setting)
    elif plot_data.sample.images:
        caption = "One scored row for each pattern. Orange is hidden, and grey was never known."
        yield _plate("True, gappy and filled", caption, plots.pictures(family))
        if plot_data.real:
            caption = "Rows with real gaps, and the job's fills."
            yield _plate("The real gaps", caption, plots.real_pictures(family))
    if plot_data.latent:
        yield _plate(
            "filler's latent map",
            "Each dot is a row, at the point that decodes nearest to it. For one row with gaps, "
            "the boxes show the paper's search closing in.",
            plots.latent_map(family),
        )
    if family.unhidden:
        yield _plate(
            "Downstream",
            "Models of the label on the filled rows. The dashed line is their result with nothing "
            "hidden. Higher is better.",
            plots.downstream(family),
        )


def _maps(family: GroupResult, setting: str) -> Iterator[Illustration]:
    real, parts = family.plot_data.real, family.plot_data.sample.images
    more = f" Of {len(parts):,} variables, {MOST_MAPPED} have maps." * (len(parts) > MOST_MAPPED)
    for part in parts[:MOST_MAPPED]:
        name = printable(part.variable.name)
        caption = (
            f"One step with {setting}, and the errors in its scored cells. A hidden cell that no "
            f"other step observes may stay missing.{more}"
        )
        figure = plots.maps(family, part.variable.name)
        yield _plate(f"{name}: true, gappy and filled", caption, figure)
        if real and real.cells[:, part.span].any():
            caption = "The input, and what the job made of it."
            yield _plate(
                f"{name}: the real gaps", caption, plots.real_maps(family, part.variable.name)
            )


def _plate(title: str, caption: str, figure: Figure) -> Illustration:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", dpi=150, metadata=dict.fromkeys(("Date", "Creator")))
    return Illustration(title, caption, base64.b64encode(buffer.getvalue()).decode())
