"""Rows of images and grids, with their gaps and with their fills."""

from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Normalize, to_rgb
from matplotlib.figure import Figure

from filler_dist.errors import InputError, listing
from filler_dist.evaluation import phrases
from filler_dist.evaluation.plots import canvas
from filler_dist.evaluation.plots.canvas import Result
from filler_dist.evaluation.sample import EvaluationSample

MOST_VARIABLES, REAL_ROWS = 3, 4
PANEL_HEIGHT, LABEL_WIDTH = 1.5, 1.2  # inches, at most


class Strip(NamedTuple):
    """One line of pictures."""

    title: str
    rows: dict[str, np.ndarray]  # (d,) by heading
    gaps: np.ndarray  # the cells to mark where they are NaN; broadcasts to (len(rows), d)
    known: np.ndarray  # (k, d) rows that set the scale of colours


def pictures(result: Result, variable: str | None = None) -> Figure:
    """For each pattern, one row: true, with cells hidden, and as each method filled it."""
    group = canvas.group_of(result)
    sample, strips = group.plot_data.sample, []
    for number, ((pattern, rate), fills) in enumerate(group.plot_data.hidden.items()):
        at = typical(fills.cells.sum(axis=1), len(group.plot_data.hidden))[number]
        truth, cells = sample.values[fills.index[at]], fills.hidden[at]
        rows = {"true": truth, "gappy": np.where(cells, np.nan, truth)}
        # With the space, a method may be called "true".
        rows |= {f"{name} ": fills.rows[name][at] for name in group.lead.ranking}
        title = "own" if pattern == "own" else f"{pattern} {phrases.percent(rate)}"
        strips.append(Strip(title, rows, cells, truth[None]))
    return _sheet(sample, strips, variable)


def real_pictures(result: Result, variable: str | None = None) -> Figure:
    """Rows with gaps of their own, before and after a job filled them."""
    plot_data = canvas.group_of(result).plot_data
    if plot_data.sample.is_grid:
        raise InputError("A grid has maps in place of these pictures. Use real_maps.")
    if not (fills := plot_data.real):
        raise InputError("Only the report of an impute job has real gaps filled.")
    sample, (filled,) = plot_data.sample, fills.rows.values()
    shown = np.unique(typical(fills.cells.sum(axis=1), REAL_ROWS))
    index, strips = fills.index[shown], []
    names = [sample.title(row) for row in index.tolist()]
    for title, rows in (("gappy", sample.values[index]), ("filled", filled[shown])):
        named = dict(zip(names, rows, strict=True))
        strips.append(Strip(title, named, fills.cells[shown], sample.values[index]))
    return _sheet(sample, strips, variable)


def typical(gaps: np.ndarray, count: int) -> np.ndarray:
    """Rows with a middling number of gaps, chosen with no regard to how well they were filled."""
    return gaps.argsort(kind="stable")[(np.linspace(0.4, 0.8, count) * len(gaps)).astype(int)]


def scale_of(values: np.ndarray, tail: float = 0.002) -> Normalize:
    """One for pictures that are compared, and not set by their few most extreme cells."""
    known = values[~np.isnan(values)]
    low, high = np.quantile(known, [tail, 1 - tail]) if len(known) else (0, 1)
    return Normalize(low, high, clip=True)


def _sheet(sample: EvaluationSample, strips: list[Strip], variable: str | None) -> Figure:
    parts = [part for part in sample.images if variable in (None, part.variable.name)]
    if not parts:
        names = listing(part.variable.name for part in sample.images)
        raise InputError(f"Pictures need a variable whose rows are images or grids: {names}.")
    parts, across = parts[:MOST_VARIABLES], len(strips[0].rows)
    aspect = float(np.clip(sample.chart_at(parts[0], 0).aspect, 0.25, 2))
    side = min((canvas.WIDTH - LABEL_WIDTH) / across, PANEL_HEIGHT / aspect)
    down = len(parts) * len(strips)
    figure, grid = canvas.panels(
        down, across, down * side * aspect + 0.4, across * side + LABEL_WIDTH
    )

    for part, lines in zip(parts, np.split(grid, len(parts)), strict=True):
        for line, (title, rows, gaps, known) in zip(lines, strips, strict=True):
            scale = scale_of(known[:, part.span])
            each = np.broadcast_to(gaps, (len(rows), gaps.shape[-1]))
            for axes, row, cells in zip(line, rows.values(), each, strict=True):
                image, is_gap = (sample.picture(part, 0, x) for x in (row, cells))
                _show(axes, image, is_gap, scale, sample.is_grid)
                axes.set_box_aspect(aspect)
            name = canvas.short(part.variable.name)
            label = f"{name}\n{title}" if len(sample.images) > 1 else title
            line[0].set_ylabel(label, rotation=0, ha="right", va="center")
    for axes, name in zip(grid[0], strips[0].rows, strict=True):
        axes.set_title(canvas.short(name))
    return canvas.finished(figure)


def _show(
    axes: Axes, image: np.ndarray, is_gap: np.ndarray, scale: Normalize, is_map: bool
) -> None:
    """Three channels of an image are its colours. Of any others, the first is shown."""
    if image.shape[2] != 3 or is_map:
        image, is_gap = image[..., :1], is_gap[..., :1]
    levels = np.asarray(scale(np.nan_to_num(image)))
    palette = colormaps["YlGnBu_r" if is_map else "gray"]
    colours = levels if image.shape[2] == 3 else palette(levels[..., 0])[..., :3]
    colours[np.isnan(image).any(axis=2)] = to_rgb(canvas.STAYS)
    colours[(np.isnan(image) & is_gap).any(axis=2)] = to_rgb(canvas.GAP)
    axes.imshow(colours, interpolation="none", aspect="auto")
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(False)
