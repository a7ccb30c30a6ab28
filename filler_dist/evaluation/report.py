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
from filler_dist.evaluation import plots, summary
from filler_dist.evaluation.results import BASELINE, GroupResult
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
                "title": evaluation.title(group),
                "verdict": summary.verdict(group),
                "facts": [(name, value) for name, value in summary.facts(group) if value],
                "tables": list(summary.tables(group)),
                "figures": list(_figures(group)),
            }
            for group in evaluation.families
        ]
    return _environment.get_template("report.html").render(
        evaluation=evaluation,
        sections=sections,
        job=job and str(job).splitlines(),
        cost=job and job.cost,
        version=__version__,
    )


def _figures(group: GroupResult) -> Iterator[Illustration]:
    plot_data, sample = group.plot_data, group.plot_data.sample
    setting = summary.gaps(group.lead.pattern, group.lead.rate)
    caption = "Before any cell was hidden." if group.gap_share else "The sample has none to fill."
    caption += " Each map is one part of the sample." * (len(sample.areas) > 1)
    caption += " Grey marks what is never filled."
    yield _figure("Where the gaps are", caption, plots.gap_map(group))
    caption = "On hidden cells, whose true values are known. Lower is better."
    yield _figure("Error against the rate of gaps", caption, plots.error_by_rate(group))
    if group.lead.scores[BASELINE].by_length:
        yield from _series(group)
    caption = f"The true values of the hidden cells, and their fills, with {setting}."
    if plot_data.real:
        caption = "The observed values, and what the job put in the real gaps."
    caption += " A fill is a best guess, so fills spread less than true values do."
    yield _figure("Observed and filled values", caption, plots.distributions(group))
    if summary.variances(group.lead.scores[BASELINE].single):
        caption = f"Of each completed column, with {setting}. Statistics need all of it."
        yield _figure("Variance kept", caption, plots.variance_kept(group))
    if sample.has_maps:
        yield from _maps(group, setting)
    elif sample.images:
        caption = "One scored row for each pattern. Orange is hidden, and grey was never known."
        yield _figure("True, gappy and filled", caption, plots.pictures(group))
        if plot_data.real:
            caption = "Rows with real gaps, and the job's fills."
            yield _figure("The real gaps", caption, plots.real_pictures(group))
    if plot_data.latent:
        caption = "Each dot is a row, at the point that decodes nearest to it."
        caption += " For one row with gaps, the boxes show the paper's search closing in."
        yield _figure("filler's latent map", caption, plots.latent_map(group))
    if group.unhidden:
        caption = "Models of the label on the filled rows."
        caption += " The dashed line is their result with nothing hidden. Higher is better."
        yield _figure("Downstream", caption, plots.downstream(group))


def _series(group: GroupResult) -> Iterator[Illustration]:
    caption = "Where hidden cells join a real gap, the whole of it counts. Lower is better."
    yield _figure("Error by the length of the gap", caption, plots.error_by_length(group))
    band = " A band or a bar is the 90% interval." * summary.has_score(group.lead, "coverage")
    if group.plot_data.real:
        caption = f"Gaps of several lengths, as the job's model fills them.{band}"
        yield _figure("Real gaps in time", caption, plots.real_stretches(group))
    caption = f"Hidden runs of several lengths, chosen without regard to their errors.{band}"
    yield _figure("Hidden runs and their fills", caption, plots.stretches(group))


def _maps(group: GroupResult, setting: str) -> Iterator[Illustration]:
    real, parts = group.plot_data.real, group.plot_data.sample.images
    more = f" Of {len(parts):,} variables, {MOST_MAPPED} have maps." * (len(parts) > MOST_MAPPED)
    for part in parts[:MOST_MAPPED]:
        name = printable(part.variable.name)
        caption = (
            f"One step with {setting}, and the errors in its scored cells. A hidden cell that no "
            f"other step observes may stay missing.{more}"
        )
        figure = plots.maps(group, part.variable.name)
        yield _figure(f"{name}: true, gappy and filled", caption, figure)
        if real and real.cells[:, part.span].any():
            caption = "The input, and what the job made of it."
            figure = plots.real_maps(group, part.variable.name)
            yield _figure(f"{name}: the real gaps", caption, figure)


def _figure(title: str, caption: str, figure: Figure) -> Illustration:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", dpi=150, metadata=dict.fromkeys(("Date", "Creator")))
    return Illustration(title, caption, base64.b64encode(buffer.getvalue()).decode())
