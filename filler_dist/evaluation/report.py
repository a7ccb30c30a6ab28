"""The report: one page that loads nothing, runs nothing, and shows the data's names as text."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure

from filler_dist import __version__
from filler_dist.display.html import templates_of
from filler_dist.display.text import printable
from filler_dist.evaluation import plots, summary
from filler_dist.evaluation.depth import DEPTH_NAMES
from filler_dist.evaluation.results import BASELINE, GroupResult
from filler_dist.evaluation.summary import MOST_MAPPED, Evaluation
from filler_dist.layouts.base import Part
from filler_dist.results.summary import Summary

# Text stays text, for the browser to draw in whichever font has its characters.
STYLE = {"svg.fonttype": "none", "svg.hashsalt": "filler", "font.size": 9}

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
    parts = group.plot_data.sample.images
    more = f" Of {len(parts):,} variables, {MOST_MAPPED} have maps." * (len(parts) > MOST_MAPPED)
    for part in parts[:MOST_MAPPED]:
        name = printable(part.variable.name)
        caption = (
            f"One step with {setting}, and the errors in its scored cells. A hidden cell that no "
            f"other step observes may stay missing.{more}"
        )
        figure = plots.maps(group, part.variable.name)
        yield _figure(f"{name}: true, gappy and filled", caption, figure)
        for title, caption, plot in _of_variable(group, part, setting):
            yield _figure(f"{name}: {title}", caption, plot(group, part.variable.name))


def _of_variable(
    group: GroupResult, part: Part, setting: str
) -> Iterator[tuple[str, str, Callable[[GroupResult, str], Figure]]]:
    """The titles, captions and plots that follow its first maps."""
    real, name, marks = group.plot_data.real, part.variable.name, group.lead.scores[BASELINE]
    has_std, has_steps = summary.has_score(group.lead, "coverage"), group.plot_data.sample.has_steps
    if summary.by_depth(group, name):
        caption = "The depth is the distance from an observed cell of the same step."
        yield (
            "error by depth into the gap",
            caption + _real_depths(group, part),
            plots.error_by_depth,
        )
    if has_std and name in (marks.by_depth or {}):
        caption = f"Steps with {setting}. Where the std is large, errors should be too."
        yield "the std of the fills", caption, plots.std_maps
    if name in (marks.by_date or {}):
        caption = f"With {setting}. A date with few scored cells says little."
        yield "error by date", caption, plots.error_by_date
        caption = f"With {setting}. The pixels were chosen without regard to their errors."
        yield "some pixels in time", caption, plots.pixels
    if real and real.cells[:, part.span].any():
        caption = "The input, and what the job made of it."
        caption += " The std is white where a cell was observed." * bool(real.std)
        yield "the real gaps", caption, plots.real_maps
        if has_steps:
            yield "the real gaps in time", "Some pixels, with the job's fills.", plots.real_pixels


def _real_depths(group: GroupResult, part: Part) -> str:
    """Which of the errors matter."""
    sample = group.plot_data.sample
    if not (gaps := sample.to_fill[:, part.span]).any():
        return ""
    depths = sample.depths(part, np.arange(len(gaps)), sample.to_fill)[gaps]
    shares = zip(DEPTH_NAMES, np.bincount(depths) / len(depths), strict=False)
    texts = (f"{summary.percent(share)} ({name})" for name, share in shares if share)
    return f" The sample's real gaps, by depth: {', '.join(texts)}."


def _figure(title: str, caption: str, figure: Figure) -> Illustration:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", dpi=150, metadata=dict.fromkeys(("Date", "Creator")))
    return Illustration(title, caption, base64.b64encode(buffer.getvalue()).decode())
