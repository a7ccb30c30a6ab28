"""The distributions of observed and filled values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from filler_dist.errors import InputError, listing
from filler_dist.evaluation.plots import canvas
from filler_dist.evaluation.plots.canvas import Result
from filler_dist.evaluation.results import BASELINE
from filler_dist.evaluation.scores import columns_of

MOST_PANELS, ACROSS = 12, 4
BINS, MOST_LEVELS = 30, 8
TAIL = 0.005  # at either end; it is counted in the outermost bin

Series = dict[str, np.ndarray]  # the fills, by method


def distributions(result: Result, columns: Sequence[str] | None = None) -> Figure:
    """True and filled values, in the named columns or the twelve with the most gaps."""
    group = canvas.group_of(result)
    plot_data, sample, colours = group.plot_data, group.plot_data.sample, canvas.colours(group)
    fills = plot_data.real or plot_data.hidden[group.lead.pattern, group.lead.rate]
    known = sample.values if plot_data.real else sample.values[fills.index]
    counted = sample.may_hide if plot_data.real else fills.cells
    # The mean's one value would dwarf every other.
    shown = {name: rows for name, rows in fills.rows.items() if name != BASELINE} or fills.rows

    filled = {c.name: c for c in columns_of(sample) if fills.cells[:, c.span].any()}
    if columns is None:
        by_gaps = sorted(filled, key=lambda name: -sample.to_fill[:, filled[name].span].sum())
        columns = [name for name in filled if name in by_gaps[:MOST_PANELS]]
    columns = [columns] if isinstance(columns, str) else columns
    if not columns or not set(columns) <= set(filled):
        raise InputError(f"Choose from the columns that were filled: {listing(filled)}.")

    across = min(ACROSS, len(columns))
    down = -(-len(columns) // across)
    figure, grid = canvas.panels(down, across, 0.5 + 2 * down, max(6, 2.5 * across))
    for axes, name in zip(grid.flat, columns, strict=False):
        column = filled[name]
        truth = known[:, column.span][counted[:, column.span]]
        series = {m: x[:, column.span][fills.cells[:, column.span]] for m, x in shown.items()}
        if column.is_category:
            handles = _levels(axes, truth, series, colours, column.part.columns.categories)
        else:
            handles = _histograms(axes, truth, series, colours)
        axes.set_title(canvas.short(name), size="medium")
        axes.set_yticks([])
        axes.spines[["top", "right", "left"]].set_visible(False)
    for axes in grid.flat[len(columns) :]:
        axes.remove()
    names = ["observed" if plot_data.real else "true", *shown]
    canvas.legend(figure, dict(zip(names, handles, strict=True)))
    return canvas.finished(figure)


def _histograms(
    axes: Axes, truth: np.ndarray, series: Series, colours: dict[str, str]
) -> list[object]:
    pooled = np.concatenate([truth, *series.values()]).astype(float)
    ends = [np.quantile(x.astype(float), [TAIL, 1 - TAIL]) for x in (truth, pooled) if len(x)]
    low, high = np.min(ends), np.max(ends)
    bins = int(np.clip(np.sqrt(min(map(len, series.values()))), 6, BINS))
    if high - low > 1 and (truth == np.rint(truth)).all():  # each bin gets as many whole numbers
        step = np.ceil((high - low + 1) / bins)
        start = np.floor(low) - 0.5
        edges = start + step * np.arange(np.ceil((high - start) / step) + 1)
    else:
        padding = 0 if high > low else max(0.5, abs(low) * 1e-3)
        edges = np.linspace(low - padding, high + padding, bins + 1)

    def shares(values: np.ndarray) -> np.ndarray:
        counts, _ = np.histogram(values.astype(float).clip(*edges[[0, -1]]), edges)
        return counts / max(1, len(values))

    axes.locator_params(axis="x", nbins=4)
    return [
        axes.stairs(shares(truth), edges, fill=True, color=canvas.OBSERVED),
        *(axes.stairs(shares(x), edges, color=colours[m], lw=1.3) for m, x in series.items()),
    ]


def _levels(
    axes: Axes, truth: np.ndarray, series: Series, colours: dict[str, str], categories: Any
) -> list[object]:
    levels, counts = np.unique(np.concatenate([truth, *series.values()]), return_counts=True)
    levels = levels[np.argsort(-counts)[:MOST_LEVELS]]
    places, width = np.arange(len(levels)), 0.7 / len(series)

    def shares(values: np.ndarray) -> np.ndarray:
        return (values[:, None] == levels).sum(axis=0) / max(1, len(values))

    handles: list[object] = [axes.bar(places, shares(truth), 0.85, color=canvas.OBSERVED)]
    for number, (name, values) in enumerate(series.items()):
        beside = places + (number - (len(series) - 1) / 2) * width
        handles.append(axes.bar(beside, shares(values), 0.5 * width, color=colours[name]))
    names = [canvas.short(categories[int(x)] if categories else f"{x:g}") for x in levels]
    axes.set_xticks(places, names)
    if max(map(len, names)) * len(names) > 30:
        axes.set_xticks(places, names, rotation=35, ha="right")
    return handles
