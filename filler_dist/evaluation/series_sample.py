"""The sample of series: whole stretches, with their rows by series and then by time."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, cast

import numpy as np

from filler_dist.display.text import count, figure
from filler_dist.encoding.columns import Columns
from filler_dist.evaluation import patterns, stretches
from filler_dist.evaluation.dates import are_dates
from filler_dist.evaluation.decoded import BY_MEANS, Answer, DecodedRows, as_written
from filler_dist.evaluation.sample import EvaluationSample, count_rows
from filler_dist.layouts.planned import PlannedGroup
from filler_dist.layouts.series.layout import SeriesLayout
from filler_dist.methods.series.grid import series_lengths
from filler_dist.methods.series.holdout import own_runs
from filler_dist.methods.series.neighbours import Neighbours
from filler_dist.methods.series.readings import Readings, changes, pooled
from filler_dist.model.model import Model
from filler_dist.settings import NONE, Settings

# The default sample has this many rows or cells, whichever is more: an outage is one observation.
ROWS, CELLS = 50_000, 2**18
OWN_SHARE = 0.2  # of the observed cells, at most. More would leave the series unlike itself.
SPAN, FEWEST_SPANS = 24, 200  # the rows in one of Wilcoxon's pairs, unless that makes too few

HOUR = 3600


@dataclass(frozen=True)
class SeriesSample(EvaluationSample):
    """A run is a stretch of one series, or several that follow each other."""

    layout: SeriesLayout
    keys: np.ndarray  # (n, KEYS) as in `Readings`
    names: list[str]  # of each run's series; empty if there is only one
    splits_steps: bool  # into stations, which a method for rows would take for its columns

    pairs = "spans of time"
    on_linear = ""
    on_max_gap = "Hidden cells in gaps longer than --max-gap are not scored, as a job leaves them."

    @classmethod
    def draw_from(cls, group: PlannedGroup, settings: Settings) -> Self:
        layout = cast(SeriesLayout, group.layout).checked(group)
        size = count_rows(layout, settings.sample_size, max(ROWS, CELLS // layout.width))
        drawn = stretches.draw(group, layout, size)
        cohorts, times, series, _ = drawn.keys.T
        drawn = drawn.take(np.lexsort((drawn.rows.positions, times, series, cohorts)))
        is_new = changes(*drawn.keys.T[::2])
        runs = (is_new | (np.diff(drawn.numbers, prepend=0) > 1)).cumsum() - 1
        if layout.timing.counts_rows:
            numbers = np.arange(len(is_new))
            drawn.keys[:, 1] = numbers - np.maximum.accumulate(numbers * is_new)
        firsts = drawn.take(np.flatnonzero(changes(runs)))
        splits_steps = bool(layout.station_dims) and len(settings.sample_dims) < 2
        sample = cls(layout, *drawn.rows, runs, drawn.keys, _names(group, firsts), splits_steps)
        is_seen = ~np.isnan(sample.values).all(axis=0)
        stay = sample.left(sample.values, sample.to_fill)
        return replace(sample, to_fill=sample.to_fill & is_seen & ~stay)

    @property
    def is_partial(self) -> bool:
        return len(self.values) < self.total_rows

    @property
    def default_patterns(self) -> tuple[str, ...]:
        return patterns.FOR_SERIES

    @cached_property
    def spans(self) -> np.ndarray:
        """The errors within a gap are much alike."""
        return np.arange(len(self.values)) // np.clip(len(self.values) // FEWEST_SPANS, 1, SPAN)

    def describe(self) -> str:
        several = len(self.readings(self.values).starts)
        whose = f" of {several:,} series" * (several > 1)
        if not self.is_partial:
            return f"all {count(self.total_rows, 'row')}{whose}"
        pieces = f"{len(self.names):,} stretch{'es' * (len(self.names) > 1)}"
        return f"{len(self.values):,} of {self.total_rows:,} rows, in {pieces}{whose}"

    def readings(self, rows: np.ndarray) -> Readings:
        return Readings.from_matrix(self.keys)._replace(values=rows)

    def decoded(
        self, rows: np.ndarray, index: np.ndarray, settings: Settings = BY_MEANS
    ) -> DecodedRows:
        if not follows_time(settings):
            return super().decoded(rows, index)
        own = rows[index], self.positions[index], self.keys[index]
        return DecodedRows.of_series(self.layout, *own, settings.abilities)

    def fill(
        self, model: Model, gappy: np.ndarray, index: np.ndarray, draw: int | None = None
    ) -> Answer:
        if not follows_time(model.settings):
            return super().fill(model, gappy, index, draw)
        values, std = self.decoded(gappy, np.arange(len(gappy)), model.settings).fill(model, draw)
        return Answer(values[index], None if std is None else std[index])

    def station_means(self, gappy: np.ndarray) -> np.ndarray:
        """(n, d) of each series. Categories have none."""
        readings = self.readings(gappy)

        def means(rows: np.ndarray) -> np.ndarray:
            own = pooled(rows, readings.starts, np.zeros(rows.shape[1], bool))
            return own.repeat(series_lengths(readings), axis=0)

        numbers = np.where(self.layout.categorical, np.nan, gappy)
        return as_written(self.on_circle(means, numbers), self.layout)

    def draw(self, pattern: str, rate: float, seed: list[int]) -> np.ndarray:
        if pattern != "own":
            return super().draw(pattern, rate, seed) & ~self._is_cut
        budget, rng = OWN_SHARE * self.may_hide.sum(), np.random.default_rng(seed)
        return own_runs(~self.to_fill, budget, rng) & self.may_hide & ~self._is_cut

    def left(self, gappy: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """(n, d) those of the `cells` that are in gaps which a job would leave."""
        (gaps, numbers), left = self._gaps(gappy, cells), np.zeros(gappy.shape, bool)
        left[gaps.rows, gaps.columns] = np.logical_or(*self.layout.leaves(gaps))
        return left[numbers] & cells

    def gap_lengths(self, gappy: np.ndarray, cells: np.ndarray) -> np.ndarray:
        (gaps, numbers), lengths = self._gaps(gappy, cells), np.zeros(gappy.shape, np.int8)
        lengths[gaps.rows, gaps.columns] = gaps.length_classes(self.layout.timing.grid.step)
        return np.asarray(lengths[numbers])

    def times(self, rows: slice) -> np.ndarray:
        """As dates, on the first row's local clock; or else as numbers."""
        _, times, _, offsets = self.keys[rows].T
        if self._is_dated:
            return np.rint((times + np.nan_to_num(offsets[0])) * 1e6).astype("M8[us]")
        return np.asarray(times / HOUR if self.layout.timing.clock.has_calendar else times)

    @property
    def time_title(self) -> str:
        clock = self.layout.timing.clock
        return clock.title + ", in hours" * (clock.has_calendar and not self._is_dated)

    def title(self, row: int) -> str:
        return ", ".join(self.tick(row))

    def tick(self, row: int) -> list[str]:
        return [*filter(None, [self.names[self.runs[row]], self._when(row)])]

    @property
    def axis_title(self) -> str:
        order = "rows, by series and time" if self.names[0] else self.time_title
        return order + ", in the sample" * self.is_partial

    def _when(self, row: int) -> str:
        (time,) = self.times(slice(row, row + 1))
        if self._is_dated:
            return str(time.astype("M8[m]")).replace("T", " ").removesuffix(" 00:00")
        return f"{time:,.0f}" if time % 1 == 0 else figure(time)

    @cached_property
    def _is_dated(self) -> bool:
        return are_dates(self.layout.timing.clock, self.keys[:, 1])

    @cached_property
    def _is_cut(self) -> np.ndarray:
        """(n, 1) the rows between which a series was left out. A gap there would span all that."""
        is_after = changes(self.runs) & ~changes(*self.keys.T[::2])
        return np.asarray(is_after | np.roll(is_after, -1))[:, None]

    def _gaps(self, gappy: np.ndarray, cells: np.ndarray) -> tuple[Neighbours, np.ndarray]:
        """Among one row for each series and time; and each row's number among those."""
        points, numbers = self.readings(gappy).points(self.layout.categorical)
        wanted = np.logical_or.reduceat(cells, np.flatnonzero(changes(numbers)))
        known = points.starts, points.times, points.values, wanted & np.isnan(points.values)
        return Neighbours.of(*known, self.layout.timing.grid.is_causal), numbers


def follows_time(settings: Settings) -> bool:
    return settings.abilities.fills_series and settings.time != (NONE,)


def _names(group: PlannedGroup, rows: stretches.Stretches) -> list[str]:
    """Of the series that some rows are in."""
    layout = cast(SeriesLayout, group.layout)
    labels = dict(zip((x.name for x in layout.timing.groups), rows.groups.T, strict=True))
    if layout.station_dims:
        lead, sizes = layout.parts[0].variable, layout.sizes
        stations = Columns.of(
            lead, [x for x in lead.dims if x not in layout.station_dims], group.source
        )
        places = dict(
            zip(sizes, np.unravel_index(rows.rows.positions, [*sizes.values()]), strict=True)
        )
        for dim, texts in zip(stations.dims, stations.labels, strict=True):
            labels[dim] = np.array(texts)[places[dim]] if texts else places[dim]
    numbers = range(len(rows.hashes))
    return [", ".join(f"{name} {own[i]}" for name, own in labels.items()) for i in numbers]
