"""Images and maps: true, gappy and filled, and their errors."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize, to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from filler_dist.errors import InputError, listing
from filler_dist.evaluation import summary
from filler_dist.evaluation.charts import Axis, Chart
from filler_dist.evaluation.plots import canvas
from filler_dist.evaluation.plots.canvas import Result
from filler_dist.evaluation.results import Fills, GroupResult, Trial
from filler_dist.evaluation.sample import EvaluationSample
from filler_dist.evaluation.scores import units_of
from filler_dist.layouts.base import Part

MOST_VARIABLES, REAL_ROWS = 3, 4
PANEL_HEIGHT, LABEL_WIDTH = 1.5, 1.2  # inches, at most
MOST_PIXELS = 700  # along a side; a larger map is thinned
WIDE = 0.7  # below this aspect, two maps fill the page's width
METHODS_SHOWN, REAL_STEPS = 2, 3
# Without its palest end, which is too like a gap.
VALUES = ListedColormap(colormaps["YlGnBu_r"](np.linspace(0, 0.8, 256)))
ERRORS = colormaps["RdBu_r"]
STDS = ListedColormap(colormaps["RdPu"](np.linspace(0.1, 1, 256)))
MARKS = {"never filled, such as land": canvas.LAND, "gap": "#ffffff", "hidden": canvas.GAP}
LAND, GAP, HIDDEN = MARKS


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
        title = "own" if pattern == "own" else f"{pattern} {summary.percent(rate)}"
        strips.append(Strip(title, rows, cells, truth[None]))
    return _sheet(sample, strips, variable)


def real_pictures(result: Result, variable: str | None = None) -> Figure:
    """Rows with gaps of their own, before and after a job filled them."""
    plot_data = canvas.group_of(result).plot_data
    if plot_data.sample.has_maps:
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
    size = down * side * aspect + 0.4, across * side + LABEL_WIDTH
    figure, grid = canvas.panels(down, across, *size)

    for part, lines in zip(parts, np.split(grid, len(parts)), strict=True):
        for line, (title, rows, gaps, known) in zip(lines, strips, strict=True):
            scale = scale_of(known[:, part.span])
            each = np.broadcast_to(gaps, (len(rows), gaps.shape[-1]))
            for axes, row, cells in zip(line, rows.values(), each, strict=True):
                image, is_gap = (sample.picture(part, 0, x) for x in (row, cells))
                _show(axes, image, is_gap, scale, sample.has_maps)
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


class Panel(NamedTuple):
    title: str
    row: int  # of the sample
    cells: np.ndarray  # (d,)
    scale: ScalarMappable
    marks: dict[str, np.ndarray]  # (d,) where a NaN gets one of `MARKS`; later ones win


def maps(result: Result, variable: str | None = None, pattern: str | None = None) -> Figure:
    """One step: true, with cells hidden, and the two best methods' fills with their errors.

    By default, of the first variable, in the trial that the verdict rests on.
    """
    group = canvas.group_of(result)
    sample, part = group.plot_data.sample, part_of(group, variable)
    trials = {t.pattern: t for t in group.trials if (t.pattern, t.rate) in group.plot_data.hidden}
    if not (trial := trials.get(pattern or group.lead.pattern)):
        raise InputError(f"Choose from the patterns that were tried: {listing(trials)}.")
    fills = group.plot_data.hidden[trial.pattern, trial.rate]
    (at,) = _typical(fills, part, 1)
    row, cells = int(fills.index[at]), fills.cells[at]
    truth = sample.values[row]
    hidden = fills.hidden[at]
    marks = {LAND: np.isnan(truth), GAP: sample.to_fill[row], HIDDEN: hidden}

    names = methods_shown(group, trial)[:METHODS_SHOWN]
    misses = {name: np.where(cells, fills.rows[name][at] - truth, np.nan) for name in names}
    limit = scale_of(np.abs([miss[part.span] for miss in misses.values()]), 0.02).vmax or 1
    compared = np.array([truth, *(fills.rows[name][at] for name in names)])
    values = ScalarMappable(scale_of(compared[:, part.span]), VALUES)
    errors = ScalarMappable(Normalize(-limit, limit), ERRORS)
    pairs: list[tuple[Panel, ...]] = [
        (
            Panel(_title("true", sample, row), row, truth, values, marks),
            Panel("gappy", row, np.where(hidden, np.nan, truth), values, marks),
        )
    ]
    land = {LAND: np.isnan(truth) & ~sample.to_fill[row]}
    for name, miss in misses.items():
        title = canvas.short(name)
        filled = Panel(f"filled by {title}", row, fills.rows[name][at], values, marks)
        pairs.append((filled, Panel(f"{title}'s error", row, miss, errors, land)))
    scales = {quantity(part): values, quantity(part, "fill less truth"): errors}
    return _maps(sample, part, pairs, scales)


def std_maps(result: Result, variable: str | None = None) -> Figure:
    """In some steps, the std of the hidden cells' fills beside the size of their errors."""
    group = canvas.group_of(result)
    sample, part, lead = group.plot_data.sample, part_of(group, variable), group.lead
    fills = group.plot_data.hidden[lead.pattern, lead.rate]
    if not (name := next((x for x in methods_shown(group, lead) if x in fills.std), None)):
        raise InputError("No method of this evaluation gave a std. Try guided, with --uncertainty.")
    shown, pairs = _typical(fills, part, REAL_STEPS), list[tuple[Panel, ...]]()
    truth, cells = sample.values[index := fills.index[shown]], fills.cells[shown]
    misses = sample.schema.angles.near(fills.rows[name][shown], truth) - truth
    stds, sizes = np.where(cells, [fills.std[name][shown], np.abs(misses)], np.nan)
    limit = scale_of(np.hstack([stds[:, part.span], sizes[:, part.span]]), 0.02).vmax or 1
    scale = ScalarMappable(Normalize(0, limit), STDS)
    for row, true, std, size in zip(index.tolist(), truth, stds, sizes, strict=True):
        land = {LAND: np.isnan(true) & ~sample.to_fill[row]}
        expected = Panel(_title(f"{canvas.short(name)}'s std", sample, row), row, std, scale, land)
        pairs.append((expected, Panel("size of its error", row, size, scale, land)))
    return _maps(sample, part, pairs, {quantity(part, "std, and size of the error"): scale})


def real_maps(result: Result, variable: str | None = None) -> Figure:
    """Steps with gaps of their own, before and after a job filled them, and any std."""
    group = canvas.group_of(result)
    if not (fills := group.plot_data.real):
        raise InputError("Only the report of an impute job has real gaps filled.")
    sample, part, (filled,) = group.plot_data.sample, part_of(group, variable), fills.rows.values()
    shown, pairs = _typical(fills, part, REAL_STEPS), list[tuple[Panel, ...]]()
    values = ScalarMappable(scale_of(filled[shown, part.span]), VALUES)
    scales = {quantity(part): values}
    for at, row in zip(shown, fills.index[shown].tolist(), strict=True):
        marks = {LAND: np.isnan(filled[at]), GAP: fills.cells[at]}
        before = Panel(_title("before", sample, row), row, sample.values[row], values, marks)
        pairs.append((before, Panel("after", row, filled[at], values, marks)))
    for std in fills.std.values():
        stds = np.where(fills.cells[shown], std[shown], np.nan)
        scales[quantity(part, "std")] = scale = ScalarMappable(scale_of(stds[:, part.span]), STDS)
        pairs = [
            (before, after, Panel("std", after.row, own, scale, {LAND: np.isnan(after.cells)}))
            for (before, after), own in zip(pairs, stds, strict=True)
        ]
    return _maps(sample, part, pairs, scales)


def methods_shown(group: GroupResult, trial: Trial) -> list[str]:
    """A job's own method, and then the best."""
    used = group.plot_data.real.rows if group.plot_data.real else {}
    return list(dict.fromkeys([*used, *trial.ranking]))


def show(axes: Axes, chart: Chart, image: np.ndarray, **options: Any) -> Any:
    """Draw a picture that is the right way up, in its aspect and with its coordinates."""
    (height, width), stride = image.shape[:2], -(-max(image.shape[:2]) // MOST_PIXELS)
    options |= {"extent": (-0.5, width - 0.5, height - 0.5, -0.5), "interpolation": "none"}
    shown = axes.imshow(image[::stride, ::stride], aspect="auto", **options)
    axes.set_box_aspect(aspect_of(chart))
    axes.set_yticks(*_ticks(chart.down, chart.order[0]))
    axes.set_xticks(*_ticks(chart.across, chart.order[1]))
    axes.tick_params(labelsize="small", length=2, pad=2, colors=canvas.QUIET)
    axes.spines[:].set(color=canvas.OBSERVED)
    return shown


def aspect_of(chart: Chart) -> float:
    return float(np.clip(chart.aspect, 1 / 8, 4))


def _ticks(axis: Axis, order: slice) -> tuple[np.ndarray, list[str]]:
    """Round values, and where they lie. A longitude that jumps by a turn gets its ends."""
    places = axis.places[order].astype(float)
    if len(np.unique(np.sign(np.diff(places)))) != 1:
        return np.array([0, len(places) - 1]), [f"{place:g}" for place in places[[0, -1]]]
    low, high, rising = places.min(), places.max(), places.argsort()
    values = MaxNLocator(4, steps=[1, 2, 5], integer=not axis.has_coordinate).tick_values(low, high)
    values = [value for value in values if low <= value <= high]
    return np.interp(values, places[rising], rising), [f"{value:.9g}" for value in values]


def part_of(group: GroupResult, variable: str | None) -> Part:
    parts = {part.variable.name: part for part in group.plot_data.sample.images}
    if not (part := parts.get(variable or next(iter(parts), ""))):
        raise InputError(f"Maps need a variable whose rows are images or grids: {listing(parts)}.")
    return part


def _typical(fills: Fills, part: Part, count: int) -> np.ndarray:
    counts = fills.cells[:, part.span].sum(axis=1)
    (some,) = np.nonzero(counts >= min(1, counts.max()))
    return np.unique(some[typical(counts[some], count)])


def _title(what: str, sample: EvaluationSample, row: int) -> str:
    return f"{what}, at {canvas.short(where, 44)}" if (where := sample.title(row)) else what


def quantity(part: Part, name: str | None = None) -> str:
    name, units = canvas.short(name or part.variable.name), units_of(part)
    return f"{name} ({canvas.short(units)})" if units else name


def _maps(
    sample: EvaluationSample,
    part: Part,
    pairs: list[tuple[Panel, ...]],
    scales: dict[str, ScalarMappable],
) -> Figure:
    chart = sample.chart_at(part, pairs[0][0].row)
    is_wide = (aspect := aspect_of(chart)) < WIDE or len(pairs) == 1 or len(pairs[0]) > 2
    down, across = (len(pairs), len(pairs[0]))[:: 1 if is_wide else -1]
    side = min(canvas.WIDTH / across - 0.45, 4 / aspect)
    height, width = down * (side * aspect + 0.45) + 1.1, max(6, across * (side + 0.45) + 0.2)
    figure, grid = canvas.panels(down, across, height, width)

    seen = set()
    for line, pair in zip(grid if is_wide else grid.T, pairs, strict=True):
        for axes, (title, row, cells, scale, marks) in zip(line, pair, strict=True):
            image = sample.picture(part, row, cells)[..., 0]
            colours = scale.to_rgba(image)[..., :3]
            colours[np.isnan(image)] = to_rgb(MARKS[GAP])
            unmarked = np.isnan(image)
            for name, marked in reversed(marks.items()):
                where = unmarked & sample.picture(part, row, marked)[..., 0]
                colours[where], unmarked = to_rgb(MARKS[name]), unmarked & ~where
                seen |= {name} if where.any() else set()
            show(axes, sample.chart_at(part, row), colours)
            axes.set_title(title, size="medium")
    for axes in grid[:, 1:].flat if len(sample.areas) == 1 else ():
        axes.tick_params(labelleft=False)
    label = {"color": canvas.QUIET, "size": "small"}
    grid[-1, 0].set_xlabel(canvas.short(chart.across.name), **label)
    grid[-1, 0].set_ylabel(canvas.short(chart.down.name), **label)
    beneath = np.array_split(grid, len(scales), axis=1)
    for (name, scale), axes in zip(scales.items(), beneath, strict=True):
        length = 0.8 * width * axes.shape[1] / across
        options = {"location": "bottom", "shrink": 0.8, "aspect": length / 0.13, "pad": 0.01}
        ends = "max" if scale.cmap is STDS and not scale.norm.vmin else "both"
        figure.colorbar(scale, ax=axes, label=name, extend=ends, **options)
    if keys := {n: Patch(fc=c, ec=canvas.QUIET, lw=0.5) for n, c in MARKS.items() if n in seen}:
        canvas.legend(figure, keys)
    return canvas.finished(figure)
