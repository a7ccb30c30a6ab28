"""Scores against the rate of gaps, and against their length."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from filler_dist.errors import InputError
from filler_dist.evaluation import summary
from filler_dist.evaluation.plots import canvas
from filler_dist.evaluation.plots.canvas import Result
from filler_dist.evaluation.results import BASELINE, GroupResult, Score

HEADLINE_SCORES = {"accuracy": "accuracy", "ami": "AMI"}  # of a classifier; of a clustering


def error_by_rate(result: Result, score: str = "error") -> Figure:
    """A panel for each pattern. Other scores: rmse, mae, accuracy, psnr, ssim or coverage."""
    group, titles = canvas.group_of(result), {"error": "error"} | summary.SCORES
    if score not in titles or not summary.has_score(group.lead, score):
        raise InputError(f"This evaluation has no score {score!r}.")
    figure, (row,) = _panels(group, rows=1, height=3)
    lines = _draw(row, group, lambda marks: getattr(marks, score))
    has_unit = score in ("error", "rmse", "mae")
    row[0].set_ylabel(f"{titles[score]} ({group.unit})" if has_unit else titles[score])
    row[0].set_ylim(bottom=min(0, row[0].get_ylim()[0]))
    canvas.legend(figure, lines)
    return canvas.finished(figure)


def error_by_length(result: Result) -> Figure:
    """Of series, with a panel for each pattern. Below them, how often the intervals hold."""
    group = canvas.group_of(result)
    if not group.lead.scores[BASELINE].by_length:
        raise InputError("Only series have gaps with a length. Evaluate with a time.")
    return by_band(group, summary.by_length(group), f"error\n({group.unit})")


def by_band(group: GroupResult, breakdown: summary.Breakdown, label: str) -> Figure:
    keys = ["error", "coverage"][: 1 + summary.has_score(group.lead, "coverage")]
    lines = {}
    height, width = 1.4 + 1.6 * len(keys), min(canvas.WIDTH, 2.5 + 3.5 * len(breakdown))
    shape = {"sharex": "col", "sharey": "row", "height_ratios": [2, 1][: len(keys)]}
    figure, grid = canvas.panels(len(keys), len(breakdown), height, width, **shape)
    for (trial, bands), column in zip(breakdown, grid.T, strict=True):
        for axes, key in zip(column, keys, strict=True):
            for name, colour in canvas.colours(group).items():
                marks = bands[name]
                values = [getattr(mark, key) for mark in marks.values()]
                (lines[name],) = axes.plot(values, "o-", color=colour, ms=4, label=name)
            axes.set_xlim(-0.4, len(marks) - 0.6)
            axes.grid(axis="y", color=canvas.STAYS)
            canvas.open_frame(axes)
        ticks = ("{}\n{}\n{:,} cells".format(*x.rsplit(" ", 1), y.cells) for x, y in marks.items())
        column[-1].set_xticks(range(len(marks)), ticks, size="small")
        column[0].set_title(summary.gaps(trial.pattern, trial.rate), size="medium")
    grid[0, 0].set(ylabel=label, ylim=(0, None))
    for axes in grid[1:].flat:
        axes.axhline(0.9, color="black", ls="--", lw=1)
        axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
        grid[1, 0].set_ylabel("in the 90%\ninterval")
    canvas.legend(figure, lines)
    return canvas.finished(figure)


def downstream(result: Result) -> Figure:
    """The classifiers' accuracy and the clusterings' AMI, beside those on the unhidden rows."""
    group = canvas.group_of(result)
    if not (unhidden := group.unhidden):
        raise InputError("This evaluation has no downstream study. Evaluate with a label.")
    figure, grid = _panels(group, rows=len(unhidden), height=1.7 * len(unhidden) + 0.6)
    for row, (model, marks) in zip(grid, unhidden.items(), strict=True):
        key = next(key for key in HEADLINE_SCORES if key in marks)
        lines = _draw(row, group, lambda s, m=model, k=key: s.downstream[m][k])  # type: ignore[misc]
        for axes in row:
            lines["unhidden"] = axes.axhline(marks[key], color="black", ls="--", lw=1)
        row[0].set_ylabel(f"{model}\n{HEADLINE_SCORES[key]}")
    for axes in grid[1:].flat:
        axes.set_title("")
    for axes in grid[:-1].flat:
        axes.set_xlabel("")
    canvas.legend(figure, lines)
    return canvas.finished(figure)


def _patterns(group: GroupResult) -> list[str]:
    return list(dict.fromkeys(trial.pattern for trial in group.trials))


def _panels(group: GroupResult, rows: int, height: float) -> tuple[Figure, np.ndarray]:
    ratios = [0.5 if pattern == "own" else 1 for pattern in _patterns(group)]
    width = min(canvas.WIDTH, 2.5 + 3 * sum(ratios))
    return canvas.panels(rows, len(ratios), height, width, sharey="row", width_ratios=ratios)


def _draw(row: list[Axes], group: GroupResult, pick: Callable[[Score], float]) -> dict[str, object]:
    lines: dict[str, object] = {}
    for axes, pattern in zip(row, _patterns(group), strict=True):
        trials = [trial for trial in group.trials if trial.pattern == pattern]
        rates = [trial.rate for trial in trials]
        for name, colour in canvas.colours(group).items():
            values = [pick(trial.scores[name]) for trial in trials]
            (lines[name],) = axes.plot(rates, values, "o-", color=colour, ms=4, label=name)
        ticks = rates[:: -(-len(rates) // 4)]
        axes.set_xticks(ticks, map(summary.percent, ticks))
        axes.set(title="the data's own" if pattern == "own" else pattern, xlabel="cells hidden")
        axes.margins(0.1)
        axes.grid(axis="y", color=canvas.STAYS)
        canvas.open_frame(axes)
    return lines
