"""The map of gaps."""

from itertools import islice

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from filler_dist.evaluation import summary
from filler_dist.evaluation.plots import canvas, pictures
from filler_dist.evaluation.plots.canvas import Result
from filler_dist.evaluation.sample import EvaluationSample

MOST_ROWS, MOST_COLUMNS, NAMED_COLUMNS = 700, 200, 60  # more are averaged; more go unnamed
MOST_MAPS, ACROSS, MAP_HEIGHT = 11, 4, 3.0
LONGEST_TICK = 18
SHARES = LinearSegmentedColormap.from_list("gaps", ["#fbf8f1", canvas.GAP, "#7a3b00"])


def gap_map(result: Result) -> Figure:
    """The share of gaps by row and column, or by pixel. Grey is what stays missing."""
    sample = canvas.group_of(result).plot_data.sample
    figure, axes = _by_pixel(sample) if sample.images else _by_column(sample)
    beside_maps = 2 if len(sample.tick(0)[-1]) > LONGEST_TICK // 2 else 4  # dates take room
    ticks = _ticks(len(sample.values), beside_maps if sample.images else 6)
    lines = ([canvas.short(line, LONGEST_TICK) for line in sample.tick(row)] for row in ticks)
    axes.set_xticks(ticks + 0.5, ["\n".join(own) for own in lines])
    axes.set_xlabel(canvas.short(sample.axis_title, 60))
    return canvas.finished(figure)


def _by_pixel(sample: EvaluationSample) -> tuple[Figure, Axes]:
    """A map for each variable and area, and last the rows' axes."""
    each = ((part, rows) for rows in sample.areas for part in sample.images)
    maps = []
    for part, rows in islice(each, MOST_MAPS):
        shares = _share(sample.to_fill[rows].sum(axis=0), sample.may_hide[rows].sum(axis=0))
        image = sample.picture(part, rows[0], shares)[..., 0]
        maps.append((part.variable.name, sample.chart_at(part, rows[0]), image))
    aspect, across = pictures.aspect_of(maps[0][1]), min(ACROSS, len(maps) + 1)
    down, height = len(maps) // across + 1, min(MAP_HEIGHT, aspect * (canvas.WIDTH / across - 0.7))
    figure, grid = canvas.panels(down, across, down * (max(height, 1) + 0.5) + 0.25)

    top = max(np.nan_to_num(image).max() for *_, image in maps) or 1
    palette = SHARES.with_extremes(bad=canvas.LAND)
    for axes, (name, chart, image) in zip(grid.flat, maps, strict=False):
        shown = pictures.show(axes, chart, image, cmap=palette, vmin=0, vmax=top)
        axes.set_title(canvas.short(name), size="medium")
    figure.colorbar(shown, ax=grid[:, 0], location="left", format=_percent(), label="gaps")

    axes, *spare = grid.flat[len(maps) :]
    by_row = np.nan_to_num(_binned(sample, np.arange(sample.layout.width), columns_shown=1)[0])
    edges = np.linspace(0, len(sample.values), len(by_row) + 1)
    axes.stairs(by_row, edges, fill=True, color=canvas.GAP)
    axes.set_title(f"gaps in each {sample.noun}", size="medium")
    axes.set_ylim(0, 1.1 * by_row.max() or 1)
    axes.yaxis.set_major_formatter(_percent())
    canvas.open_frame(axes)
    for unused in spare:
        unused.remove()
    return figure, axes


def _by_column(sample: EvaluationSample) -> tuple[Figure, Axes]:
    used = np.flatnonzero(sample.layout.used)
    is_named = len(used) <= NAMED_COLUMNS
    figure, ((axes,),) = canvas.panels(1, 1, 1.2 + 0.17 * len(used) if is_named else 4)
    extent = (0, len(sample.values), len(used) - 0.5, -0.5)
    shares, palette = _binned(sample, used, MOST_COLUMNS), SHARES.with_extremes(bad=canvas.STAYS)
    shown = axes.imshow(
        shares, palette, aspect="auto", interpolation="none", clim=(0, 1), extent=extent
    )
    figure.colorbar(shown, format=_percent(), label="gaps")
    ticks = _ticks(len(used), len(used) if is_named else 12)
    totals = _share(sample.to_fill.sum(axis=0), sample.may_hide.sum(axis=0))[used[ticks]]
    names = zip(sample.layout.titles(used[ticks]), totals, strict=True)
    axes.set_yticks(ticks, [_with_share(name, share) for name, share in names])
    return figure, axes


def _share(gaps: np.ndarray, observed: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return gaps / (gaps + observed)


def _binned(sample: EvaluationSample, columns: np.ndarray, columns_shown: int) -> np.ndarray:
    """(columns, rows) shares of gaps, in no more bins than a figure has pixels."""

    def total(cells: np.ndarray) -> np.ndarray:
        for axis, most in enumerate((MOST_ROWS, columns_shown)):
            count = min(most, cells.shape[axis])
            cells = np.add.reduceat(cells, np.arange(count) * cells.shape[axis] // count, axis, int)
        return cells.T

    return _share(total(sample.to_fill[:, columns]), total(sample.may_hide[:, columns]))


def _percent() -> FuncFormatter:
    return FuncFormatter(lambda share, _: summary.percent(share))


def _ticks(length: int, count: int) -> np.ndarray:
    return np.unique(np.linspace(0, length - 1, count).round().astype(int))


def _with_share(name: str, share: float) -> str:
    return canvas.short(name) + (f" ({summary.percent(share)})" if share > 0 else "")
