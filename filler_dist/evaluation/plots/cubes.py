"""A grid in time: its errors by date and by depth into the gap, and the series of some pixels."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from filler_dist.errors import InputError
from filler_dist.evaluation import summary
from filler_dist.evaluation.candidates import LINEAR
from filler_dist.evaluation.dates import StepDates
from filler_dist.evaluation.depth import DEPTH_NAMES
from filler_dist.evaluation.plots import canvas, pictures
from filler_dist.evaluation.plots.canvas import Result
from filler_dist.evaluation.plots.curves import by_band
from filler_dist.evaluation.results import BASELINE, Fills, GroupResult
from filler_dist.evaluation.sample import EvaluationSample
from filler_dist.layouts.base import Part
from filler_dist.methods.validation.calibration import Z

PIXELS, FEW_STEPS = 4, 30  # the series of a few steps take half the page's width
WEIGHED = 2000  # pixels, among which those are chosen
MOST_STEPS = 150  # of a pixel's series; more would hide its intervals
NAMED_STEPS = 4  # on an axis that is not one of dates


def error_by_depth(result: Result, variable: str | None = None) -> Figure:
    """Of a grid, with a panel for each pattern. Below them, how often the intervals hold."""
    group = canvas.group_of(result)
    part = pictures.part_of(group, variable)
    if not (depths := summary.by_depth(group, part.variable.name)):
        raise InputError(f"No cell of {part.variable.name} was scored on a map.")
    return by_band(group, depths, pictures.quantity(part, "RMSE"))


def error_by_date(result: Result, variable: str | None = None) -> Figure:
    """Of a grid, in the trial that the verdict rests on. Below it, the cells that were scored."""
    group = canvas.group_of(result)
    sample, part, dates = _in_time(group, variable)
    name, scores = part.variable.name, group.lead.scores
    if name not in (scores[BASELINE].by_date or {}):
        raise InputError(f"No cell of {name} was scored in the main trial.")
    marks = {method: score.by_date[name] for method, score in scores.items() if score.by_date}
    places = dict(zip(dates.names, dates.places, strict=True))
    scored = sorted(marks[BASELINE], key=places.__getitem__)
    times = [places[date] for date in scored]
    figure, ((above,), (below,)) = canvas.panels(2, 1, 4.2, sharex=True, height_ratios=[3, 1])
    handles: dict[str, Any] = {}
    for method, colour in canvas.colours(group).items():
        errors = [marks[method][date].error for date in scored]
        style = {"ms": 4 if len(scored) < MOST_STEPS else 2, "lw": 0.7, "label": method}
        (handles[method],) = above.plot(times, errors, "o-", color=colour, **style)
    above.set(ylabel=pictures.quantity(part, "RMSE"), ylim=(0, None))
    above.grid(axis="y", color=canvas.STAYS)
    counts = np.array([marks[BASELINE][date].cells for date in scored])
    is_whole = np.isin(scored, _emptied(group, part, dates))
    below.vlines(times, 0, counts, color=canvas.OBSERVED, lw=4)
    if is_whole.any():
        bars = np.array(times)[is_whole], 0, counts[is_whole]
        handles["the whole step is missing"] = below.vlines(*bars, color=canvas.GAP, lw=4)
    below.set(ylabel="cells scored", ylim=(0, None))
    below.yaxis.set_major_formatter(EngFormatter(sep=""))
    _label_steps(below, dates, np.arange(len(sample.values)))
    for axes in above, below:
        canvas.open_frame(axes)
    canvas.legend(figure, handles)
    return canvas.finished(figure)


def pixels(result: Result, variable: str | None = None) -> Figure:
    """Some pixels in time, with their hidden values, the fills of those and any interval."""
    group = canvas.group_of(result)
    fills = group.plot_data.first_masks[group.shown.index(group.lead)]
    names = [*pictures.methods_shown(group, group.lead)[:1], LINEAR]
    return _pixels(group, variable, fills, [x for x in dict.fromkeys(names) if x in fills.rows])


def real_pixels(result: Result, variable: str | None = None) -> Figure:
    """Some pixels in time, with what a job put in their gaps."""
    group = canvas.group_of(result)
    if not (fills := group.plot_data.real):
        raise InputError("Only the report of an impute job has real gaps filled.")
    return _pixels(group, variable, fills, list(fills.rows))


def _in_time(group: GroupResult, variable: str | None) -> tuple[EvaluationSample, Part, StepDates]:
    sample = group.plot_data.sample
    if not (sample.dates and sample.has_steps):
        raise InputError("This needs a grid with several steps.")
    return sample, pictures.part_of(group, variable), sample.dates


def _emptied(group: GroupResult, part: Part, dates: StepDates) -> list[str]:
    """The dates whose scored cells all lie in steps that have nothing left."""
    fills = group.plot_data.hidden[group.lead.pattern, group.lead.rate]
    depths = group.plot_data.sample.depths(part, fills.index, fills.hidden)
    has_others = (fills.cells[:, part.span] & (depths < len(DEPTH_NAMES) - 1)).any(axis=1)
    return sorted({*dates.names[fills.index]} - {*dates.names[fills.index[has_others]]})


def _pixels(group: GroupResult, variable: str | None, fills: Fills, methods: list[str]) -> Figure:
    sample, part, dates = _in_time(group, variable)
    if not (chosen := _spread(sample, part, fills)):
        raise InputError(f"No cell of {part.variable.name} was filled.")
    across = min(len(chosen), 1 + (len(chosen[0][0]) <= FEW_STEPS))
    down, is_alike = -(-len(chosen) // across), len(np.unique(sample.runs)) == 1
    figure, grid = canvas.panels(down, across, 1.8 * down + 0.6, sharex=is_alike)
    colours, handles = {name: canvas.colours(group)[name] for name in methods}, dict[str, Any]()
    for axes, (rows, column) in zip(grid.flat, chosen, strict=False):
        handles |= _draw(axes, sample, fills, dates.places[rows], rows, column, colours)
        axes.set_title(canvas.short(sample.place(part, rows[0], column), 60), size="medium")
        _label_steps(axes, dates, rows)
        canvas.open_frame(axes)
    for axes in grid.flat[len(chosen) :]:
        axes.remove()
    figure.supylabel(pictures.quantity(part), size="medium")
    canvas.legend(figure, handles)
    return canvas.finished(figure)


def _spread(sample: EvaluationSample, part: Part, fills: Fills) -> list[tuple[np.ndarray, int]]:
    """The rows and the column of pixels that lie far apart. Their errors play no part."""
    filled = np.zeros((len(sample.values), part.columns.size), bool)
    filled[fills.index] = fills.cells[:, part.span]
    runs = [np.flatnonzero(sample.runs == run)[:MOST_STEPS] for run in np.unique(sample.runs)]
    counts = np.array([filled[rows].sum(axis=0) for rows in runs])
    if not counts.any():
        return []
    usual = np.argwhere(counts >= np.median(counts[counts > 0]))
    found = np.random.default_rng(0).permutation(usual)[:WEIGHED]
    cells = np.transpose(np.unravel_index(found[:, 1], part.columns.shape)) / part.columns.shape
    points, chosen = np.column_stack([found[:, 0], cells]), [0]
    while len(chosen) < min(PIXELS, len(found)):
        distances = np.linalg.norm(points[:, None] - points[chosen], axis=2).min(axis=1)
        # The very farthest would all be in corners.
        chosen.append(int(distances.argsort()[len(chosen) :][-1 - len(found) // 10]))
    return [(runs[run], part.span.start + cell) for run, cell in sorted(found[chosen].tolist())]


def _draw(
    axes: Axes,
    sample: EvaluationSample,
    fills: Fills,
    times: np.ndarray,
    rows: np.ndarray,
    column: int,
    colours: dict[str, str],
) -> dict[str, Any]:
    (own,) = np.nonzero(np.isin(fills.index, rows))
    places, truth = rows.searchsorted(fills.index[own]), sample.values[rows, column]
    is_observed = ~np.isnan(truth)
    is_observed[places[fills.hidden[own, column]]] = False
    own, places = (x[fills.cells[own, column]] for x in (own, places))
    dots: dict[str, Any] = {"marker": "o", "ms": 3 if len(rows) > FEW_STEPS else 4.5}
    seen = times[is_observed], truth[is_observed]
    handles: dict[str, Any] = {"observed": axes.plot(*seen, c=canvas.INK, lw=0.6, **dots)[0]}
    if not np.isnan(truth[places]).all():
        style = {"ms": dots["ms"] + 2, "mfc": "none", "mew": 0.8, "c": canvas.INK, "zorder": 4}
        (handles["hidden truth"],) = axes.plot(times[places], truth[places], "o", **style)
    for number, (name, colour) in enumerate(colours.items()):
        values, style = fills.rows[name][own, column], dots | {"marker": "ox"[number]}
        (handles[name],) = axes.plot(times[places], values, ls="", c=colour, zorder=3, **style)
        if name in fills.std:
            reach = Z * fills.std[name][own, column]
            bars = times[places], values - reach, values + reach
            handles["90% interval"] = axes.vlines(*bars, color=colour, alpha=0.35, lw=2.5)
    return handles


def _label_steps(axes: Axes, dates: StepDates, rows: np.ndarray) -> None:
    if dates.places.dtype.kind == "M":
        canvas.date_axis(axes)
        return
    places, first = np.unique(dates.places[rows], return_index=True)
    shown = np.unique(np.linspace(0, len(places) - 1, NAMED_STEPS).round().astype(int))
    axes.set_xticks(places[shown], map(canvas.short, dates.names[rows[first[shown]]]))
