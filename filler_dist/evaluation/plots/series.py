"""Stretches of series against their times, with the fills of their gaps."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from filler_dist.errors import InputError, listing
from filler_dist.evaluation.candidates import LINEAR
from filler_dist.evaluation.plots import canvas
from filler_dist.evaluation.plots.canvas import INK, Result
from filler_dist.evaluation.results import BASELINE, Fills, GroupResult
from filler_dist.evaluation.scores import columns_of
from filler_dist.evaluation.series_sample import SeriesSample
from filler_dist.methods.series.neighbours import LENGTH_NAMES
from filler_dist.methods.series.readings import changes, lengths_of
from filler_dist.methods.validation.calibration import Z

PANELS, ACROSS = 6, 2
CONTEXT = 20  # rows on either side of a gap, or as many as it has itself
LONGEST = 400  # rows of a gap. More would leave its surroundings no room.
FEWEST_POINTS = 3
WEIGHED = 200  # gaps of each length, among which one is chosen
ABSENT = 1.5  # times the usual spacing of rows, beyond which a line breaks


class ShownGap(NamedTuple):
    fills: Fills
    column: int
    rows: range  # in the sample
    around: slice  # those, with their surroundings
    length: int  # its place in `LENGTH_NAMES`
    series: str

    @property
    def filled_rows(self) -> np.ndarray:
        """Those of the fills that lie around it, and have a cell of its column."""
        near = np.arange(*self.fills.index.searchsorted([self.around.start, self.around.stop]))
        return near[self.fills.cells[near, self.column]]

    def observed(self, sample: SeriesSample) -> np.ndarray:
        """Its column around it, as the methods saw it."""
        values = sample.values[self.around, self.column].copy()
        values[self.fills.index[self.filled_rows] - self.around.start] = np.nan
        return values


def stretches(result: Result, columns: Sequence[str] | None = None) -> Figure:
    """Hidden runs of several lengths, with the truth, the best methods' fills and any interval."""
    group = canvas.group_of(result)
    plot_data, ranking = group.plot_data, group.lead.ranking
    others = [name for name in ranking if name not in (LINEAR, BASELINE)]
    methods = [*others[:2], LINEAR]
    return _figure(group, plot_data.first_masks, plot_data.scored[:, 0], methods, columns)


def real_stretches(result: Result, columns: Sequence[str] | None = None) -> Figure:
    """Real gaps of several lengths, as a job filled them."""
    group = canvas.group_of(result)
    if not (real := group.plot_data.real):
        raise InputError("Only the report of a job that filled gaps has their fills.")
    return _figure(group, [real], np.ones(group.sample_rows, bool), list(real.rows), columns)


def _figure(
    group: GroupResult,
    draws: list[Fills],
    is_known: np.ndarray,
    methods: list[str],
    columns: Sequence[str] | None,
) -> Figure:
    """`is_known` marks the rows for which the draws tell what was filled."""
    if not isinstance(sample := group.plot_data.sample, SeriesSample):
        raise InputError("Only series have stretches. Evaluate with a time.")
    spans = {column.name: column.span for column in columns_of(sample)}
    is_wanted = np.zeros(sample.layout.width, bool)
    for name in spans if columns is None else [columns] if isinstance(columns, str) else columns:
        is_wanted[spans.get(name, slice(0))] = True
    found = [gap for fills in draws for gap in _gaps(sample, fills, is_known, is_wanted)]
    if not (chosen := _varied(sample, found)):
        raise InputError(f"Choose from the columns that were filled, among: {listing(spans)}.")

    across = min(ACROSS, len(chosen))
    down, handles = -(-len(chosen) // across), dict[str, Any]()
    figure, grid = canvas.panels(down, across, 0.5 + 2.2 * down)
    for axes, gap in itertools.zip_longest(grid.flat, chosen):
        if gap:
            handles |= _draw(axes, sample, gap, {x: canvas.colours(group)[x] for x in methods})
        else:
            axes.remove()
    canvas.legend(figure, handles)
    return canvas.finished(figure)


def _gaps(
    sample: SeriesSample, fills: Fills, is_known: np.ndarray, is_wanted: np.ndarray
) -> Iterator[ShownGap]:
    """Some runs of filled cells of each length, the same each time."""
    assert fills.lengths is not None
    columns, places = np.nonzero((fills.cells & is_wanted).T)
    rows, pieces = fills.index[places], changes(sample.runs, is_known).cumsum()
    starts = np.flatnonzero(changes(columns, rows - np.arange(len(rows)), pieces[rows]))
    sizes = lengths_of(starts, len(rows))
    lengths = fills.lengths[places[starts + sizes - 1], columns[starts]]
    order = np.random.default_rng(0).permutation(len(starts))
    for length in range(len(LENGTH_NAMES)):
        for number in order[lengths[order] == length][:WEIGHED]:
            first, size = int(rows[starts[number]]), min(LONGEST, int(sizes[number]))
            low, high = pieces.searchsorted([pieces[first], pieces[first] + 1])
            margin = max(CONTEXT, size)
            around = slice(max(low, first - margin), min(high, first + size + margin))
            column, series = int(columns[starts[number]]), sample.names[sample.runs[first]]
            yield ShownGap(fills, column, range(first, first + size), around, length, series)


def _varied(sample: SeriesSample, gaps: list[ShownGap]) -> list[ShownGap]:
    """The lengths take turns. A gap is chosen for what shows around it, never for its fill."""
    left, chosen = [(gap, _faults(sample, gap)) for gap in gaps], list[ShownGap]()

    def rank(pair: tuple[ShownGap, tuple[bool, ...]]) -> tuple[int, ...]:
        gap, faults = pair
        alike = sum(other.length == gap.length for other in chosen)
        repeats = sum((x.column == gap.column) + (x.series == gap.series) for x in chosen)
        return alike, *faults, repeats, -len(gap.rows) * (alike % 2)

    while left and len(chosen) < PANELS:
        chosen.append(best := min(left, key=rank)[0])
        near = range(best.around.start, best.around.stop)
        left = [x for x in left if x[0].column != best.column or x[0].rows.start not in near]
    return sorted(chosen, key=lambda gap: (gap.length, len(gap.rows)))


def _faults(sample: SeriesSample, gap: ShownGap) -> tuple[bool, ...]:
    """What would make a poor picture of it, the worst first."""
    observed, start = gap.observed(sample), gap.rows.start - gap.around.start
    sides = observed[:start], observed[start + len(gap.rows) :]
    is_flat = len(np.unique(observed[~np.isnan(observed)])) < FEWEST_POINTS
    is_open = min(np.isfinite(side).sum() for side in sides) < FEWEST_POINTS
    return is_flat, bool(sample.layout.categorical[gap.column]), len(gap.rows) >= LONGEST, is_open


def _draw(
    axes: Axes, sample: SeriesSample, gap: ShownGap, colours: dict[str, str]
) -> dict[str, Any]:
    fills, column, around, filled_rows = gap.fills, gap.column, gap.around, gap.filled_rows
    places, truth = fills.index[filled_rows] - around.start, sample.values[around, column]
    observed, everywhere = gap.observed(sample), np.arange(len(truth))
    is_joined = np.isin(everywhere, [places - 1, places + 1])  # a fill's line meets the data's
    spacings = np.diff(sample.keys[around, 1])
    usual = np.quantile(np.append(spacings, sample.layout.timing.grid.step), 0.75)
    breaks = np.flatnonzero(spacings > ABSENT * usual) + 1
    times = sample.times(around)
    broken_times = np.insert(times, breaks, times[breaks])

    def line(values: np.ndarray, **style: Any) -> Any:
        return axes.plot(broken_times, np.insert(values, breaks, np.nan), **style)[0]

    def in_gaps(cells: np.ndarray, beside: np.ndarray | float) -> np.ndarray:
        values = np.where(is_joined, beside, np.nan)
        values[places] = cells[filled_rows, column]
        return values

    dots: dict[str, Any] = {"marker": "o", "ms": 2.2 if len(truth) < 150 else 1.2}
    handles = {"observed": line(observed, color=INK, lw=0.8, zorder=3, **dots)}
    if not np.isnan(truth[places]).all():
        style = {"ms": dots["ms"] + 1.3, "mfc": "white", "mew": 0.7, "zorder": 4}
        (handles["hidden truth"],) = axes.plot(times[places], truth[places], "o", c=INK, **style)
    for name, colour in reversed(colours.items()):
        filled = in_gaps(fills.rows[name], observed)
        is_baseline = name == LINEAR and len(colours) > 1
        style = {"ls": "--", "lw": 1} if is_baseline else {"lw": 1.5, **dots}
        handles[name] = line(filled, color=colour, zorder=2.5, **style)
        if name in fills.std:
            reach = Z * in_gaps(fills.std[name], 0.0)
            low, high = (np.insert(filled + x, breaks, np.nan) for x in (-reach, reach))
            band = axes.fill_between(broken_times, low, high, color=colour, alpha=0.2, lw=0.8)
            handles["90% interval"] = band
    _label(axes, sample, gap)
    return handles


def _label(axes: Axes, sample: SeriesSample, gap: ShownGap) -> None:
    (title,) = sample.layout.titles([gap.column])
    names = filter(None, [title, gap.series])
    axes.set_title(", ".join(map(canvas.short, names)), size="medium", loc="left")
    axes.set_title(LENGTH_NAMES[gap.length], size="small", loc="right", color=canvas.QUIET)
    if sample.times(gap.around).dtype.kind == "M":
        canvas.date_axis(axes)
    else:
        axes.set_xlabel(canvas.short(sample.time_title, 44))
    part = next(part for part in sample.layout.parts if gap.column < part.span.stop)
    if levels := part.columns.categories:
        low, high = axes.get_ylim()
        ticks = [code for code in range(len(levels)) if low <= code <= high]
        ticks = ticks[:: len(ticks) // 8 + 1]
        axes.set_yticks(ticks, [canvas.short(levels[code], 16) for code in ticks])
    canvas.open_frame(axes)
