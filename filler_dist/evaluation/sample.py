"""The bounded sample that methods are tried on: runs of consecutive rows, spread over the data."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import ClassVar, NamedTuple, Self, cast

import numpy as np
from dask.utils import format_bytes

from filler_dist.blocks.passes import Block
from filler_dist.blocks.plan import grow
from filler_dist.display.text import count
from filler_dist.encoding.categorical import spelling
from filler_dist.errors import InputError
from filler_dist.evaluation import patterns
from filler_dist.evaluation.charts import Chart
from filler_dist.evaluation.dates import StepDates
from filler_dist.evaluation.decoded import BY_MEANS, Answer, DecodedRows
from filler_dist.evaluation.depth import depth_bands
from filler_dist.evaluation.interpolation import interpolate
from filler_dist.layouts.base import Layout, Part
from filler_dist.layouts.planned import PlannedGroup
from filler_dist.layouts.rows import RowLayout
from filler_dist.layouts.scan import SAMPLE_BYTES
from filler_dist.methods.base import Field, Schema
from filler_dist.methods.validation.scoring import spreads
from filler_dist.model.model import Model
from filler_dist.settings import Settings
from filler_dist.source import Region, Values
from filler_dist.stats.statistics import Statistics
from filler_dist.tuning import tuning

DEFAULT_ROWS, DEFAULT_CELLS, FEWEST_ROWS = 10_000, 2**22, 8
RUNS, SHORTEST_RUN = 40, 8


def count_rows(layout: Layout, sample_size: int | None, default: int = DEFAULT_ROWS) -> int:
    """How many rows the sample has room for."""
    if sample_size is None:
        return max(FEWEST_ROWS, min(default, DEFAULT_CELLS // layout.width))
    size = layout.sampled_row_bytes
    check_size(min(sample_size, layout.row_count * size))
    if sample_size < FEWEST_ROWS * size:
        raise InputError(
            f"--sample-size must hold {FEWEST_ROWS} rows at least, of {format_bytes(size)} each."
        )
    return sample_size // size


def check_size(size: int) -> None:
    if size > SAMPLE_BYTES:
        raise InputError(
            f"An evaluation's sample is at most {SAMPLE_BYTES // 10**6}MB. Lower --sample-size."
        )


def choose_regions(layout: Layout, rows: int, seed: int) -> list[Region]:
    """Regions of at most `rows` rows in all: one at random from each equal share of the data."""
    dims = _dims_in_order(layout)
    shape = tuple(layout.sizes[dim] for dim in dims)
    # Only all of a place's times tell whether it is ever observed.
    times = min(shape[-1], rows // 4) if layout.time_dim else 1
    length = rows if layout.row_count <= rows else max(rows // RUNS, SHORTEST_RUN, times)
    steps = grow(shape, (1,) * len(shape), min(length, tuning().block_cells / layout.width))
    counts = [-(-n // step) for n, step in zip(shape, steps, strict=True)]
    total = math.prod(counts)
    wanted = total if layout.row_count <= rows else min(total, rows // math.prod(steps))
    edges = np.array([total * share // wanted for share in range(wanted + 1)])
    chosen = np.random.default_rng([seed, 3]).integers(edges[:-1], edges[1:])
    return [
        {
            dim: slice(place * step, min((place + 1) * step, n))
            for dim, place, step, n in zip(dims, places, steps, shape, strict=True)
        }
        for places in np.transpose(np.unravel_index(chosen, counts)).tolist()
    ]


class SampledRows(NamedTuple):
    """One region's rows. `EvaluationSample` describes the fields."""

    values: np.ndarray
    positions: np.ndarray
    to_fill: np.ndarray
    may_hide: np.ndarray
    may_fit: np.ndarray
    labels: np.ndarray
    covariates: np.ndarray

    @classmethod
    def of(cls, layout: RowLayout, at: Block, gathered: Values) -> Self:
        block, positions = at.crop(layout.inputs, gathered), layout.positions(at.region)
        rows = layout.to_rows(block)
        observed, in_play = ~np.isnan(rows.values), np.ones_like(rows.gaps)
        for _, cells in layout.reasons_to_leave(rows, unseen=np.zeros(layout.width, bool)):
            in_play &= ~cells
        labels = np.full(len(positions), "", object)
        if label := layout.label:
            stored = label.flatten(block[label.variable.name])[:, layout.label_columns]
            labels[:] = [", ".join(map(spelling, row)) for row in stored]
        may_fit = layout.may_fit(block, rows, positions)
        cells = layout.covariates.read(block, np.arange(len(positions)))
        masks = rows.gaps & in_play, observed & in_play, may_fit
        return cls(rows.values, positions, *masks, labels, cells)


@dataclass(frozen=True)
class EvaluationSample:
    layout: Layout
    values: np.ndarray  # (n, d), NaN in gaps and in columns that are not used
    positions: np.ndarray  # (n,) row numbers in the whole data
    to_fill: np.ndarray  # (n, d) the gaps that `impute` would fill
    may_hide: np.ndarray  # (n, d) the observed cells that it would fill if they were gaps
    may_fit: np.ndarray  # (n,) neither discarded nor outside --fit-rows
    labels: np.ndarray  # (n,) as text; empty without --label
    covariates: np.ndarray  # (n, f) the cells of any dates and keys
    runs: np.ndarray  # (n,) ascending; rows of one number follow each other in the data
    dates: StepDates | None = field(default=None, kw_only=True)  # where a row is a step of a map

    noun: ClassVar[str] = "row"
    pairs: ClassVar[str] = "rows"  # what Wilcoxon's test compares two methods in
    untimed: ClassVar[str] = "no, each row is filled on its own"  # where no survey tells more
    # What a reader should know where `linear` wins, and under --max-gap.
    on_linear: ClassVar[str] = "linear follows the rows' order. If that is a time, see --time."
    on_max_gap: ClassVar[str] = "--max-gap is set aside: hidden gaps of any length are scored."

    @classmethod
    def draw_from(cls, group: PlannedGroup, settings: Settings) -> Self:
        layout = cast(RowLayout, group.layout)
        regions = choose_regions(layout, count_rows(layout, settings.sample_size), settings.seed)
        pieces = group.executor.sample(group.blocks, partial(SampledRows.of, layout), regions)
        whole = SampledRows(*map(np.concatenate, zip(*pieces.result(), strict=True)))
        dims, shape = _dims_in_order(layout), tuple(layout.sizes.values())
        places = dict(zip(layout.sizes, np.unravel_index(whole.positions, shape), strict=True))
        keys = np.ravel_multi_index([places[d] for d in dims], [layout.sizes[d] for d in dims])
        order = keys.argsort()
        starts = (np.diff(keys[order], prepend=-2) != 1) | (places[dims[-1]][order] == 0)
        whole = SampledRows(*(field[order] for field in whole))
        # No region alone could tell which columns are never observed.
        whole.to_fill[:, np.isnan(whole.values).all(axis=0)] = False
        sample = cls(layout, *whole, starts.cumsum() - 1)
        if len(dims) > 1 or not sample.has_maps:
            return sample
        lead = sample.images[0].variable
        dates = StepDates.of(group.source, lead, dims[0], settings, sample.positions)
        return replace(sample, dates=dates)

    @cached_property
    def images(self) -> list[Part]:
        """The variables of which each row is a picture."""
        return [part for part in self.layout.parts if is_image(part)]

    @property
    def has_maps(self) -> bool:
        return any(self.chart_at(part, 0).is_map for part in self.images)

    @property
    def has_steps(self) -> bool:
        return self.dates is not None and len(np.unique(self.dates.names)) > 1

    @property
    def wraps(self) -> bool:
        """Whether its maps go around the globe."""
        return False

    @property
    def total_rows(self) -> int:
        return self.layout.row_count

    @property
    def default_patterns(self) -> tuple[str, ...]:
        return patterns.FOR_MAPS if self.has_maps else patterns.FOR_ROWS

    @cached_property
    def spans(self) -> np.ndarray:
        """(n,) numbers that join rows into one observation for Wilcoxon's test."""
        return np.arange(len(self.values))

    @cached_property
    def patches(self) -> np.ndarray:
        """(d,) numbers that split a row into several observations for Wilcoxon's test."""
        return np.zeros(self.layout.width, int)

    @cached_property
    def schema(self) -> Schema:
        fields = (Field(part.variable.name, part.columns.shape) for part in self.layout.parts)
        plain = Schema(tuple(fields), Statistics.of(self.values))
        directions = self.layout.directions
        angles, parts = directions.confirm(directions.angles.statistics(self.values), plain.bounds)
        statistics = angles.summarise(plain.statistics, parts, plain.bounds)
        return Schema(plain.fields, statistics, angles=angles)

    def decoded(
        self, rows: np.ndarray, index: np.ndarray, settings: Settings = BY_MEANS
    ) -> DecodedRows:
        """The rows at `index` of (n, d) `rows`, as the pipeline takes them for a method."""
        return DecodedRows.of_rows(
            self.layout, rows[index], self.positions[index], self.covariates[index]
        )

    def fill(
        self, model: Model, gappy: np.ndarray, index: np.ndarray, draw: int | None = None
    ) -> Answer:
        """What a job with this model would write in the rows at `index`."""
        return self.decoded(gappy, index).fill(model, draw)

    def interpolate(
        self, gappy: np.ndarray, index: np.ndarray, times: np.ndarray | None = None
    ) -> np.ndarray:
        """The rows at `index`, filled linearly along their runs."""
        categorical = self.schema.angles.expand_mask(self.layout.categorical)
        return self.on_circle(lambda x: interpolate(x, self.runs, index, categorical, times), gappy)

    def on_circle(self, fill: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
        """`fill(rows)`, for a baseline that would otherwise take angles for plain numbers."""
        angles = self.schema.angles
        return angles.collapse(fill(angles.expand(rows)), self.schema.bounds)

    @cached_property
    def spreads(self) -> np.ndarray:
        """(d,) the standard deviations that make the columns comparable."""
        return spreads(self.schema)

    def describe(self) -> str:
        if len(self.values) == self.total_rows:
            return f"all {count(self.total_rows, 'row')}"
        runs = count(int(self.runs[-1]) + 1, "run")
        return f"{len(self.values):,} of {self.total_rows:,} rows, in {runs}"

    def title(self, row: int) -> str:
        """Where one of the sample's rows is in the data."""
        return str(self.dates.names[row]) if self.dates else f"row {self.positions[row]:,}"

    def tick(self, row: int) -> list[str]:
        """The same in lines, for an axis."""
        return self.dates.names[row].split(" ", 1) if self.dates else [f"{self.positions[row]:,}"]

    def place(self, part: Part, row: int, column: int) -> str:
        """Where a pixel of a row is."""
        chart = self.chart_at(part, row)
        cell = np.unravel_index(column - part.span.start, part.columns.shape)
        axes = zip((chart.down, chart.across), chart.axes, strict=True)
        return ", ".join(f"{axis.name} {axis.places[cell[n]]:.7g}" for axis, n in axes)

    @property
    def axis_title(self) -> str:
        is_whole = len(self.areas) == 1 and len(self.values) == self.total_rows
        return self.noun if is_whole else f"sampled {self.noun}"

    def gap_lengths(self, gappy: np.ndarray, cells: np.ndarray) -> np.ndarray | None:
        """(n, d) in series, the place in `LENGTH_NAMES` of the gap that each of `cells` is in."""
        return None

    def depths(self, part: Part, index: np.ndarray, hidden: np.ndarray) -> np.ndarray:
        """For one variable in the rows at `index`, each cell's place in `DEPTH_NAMES`."""
        is_left = ~np.isnan(self.values[index, part.span]) & ~hidden[:, part.span]
        plane = [1 + axis for axis in self.chart_at(part, 0).axes]
        maps = np.moveaxis(is_left.reshape(-1, *part.columns.shape), plane, (-2, -1))
        return np.moveaxis(depth_bands(maps, self.wraps), (-2, -1), plane).reshape(is_left.shape)

    @property
    def areas(self) -> list[np.ndarray]:
        """The numbers of the rows, in groups whose pictures are of the same places."""
        return [np.arange(len(self.values))]

    def chart_at(self, part: Part, row: int) -> Chart:
        return Chart.of_row(part.columns)

    def picture(self, part: Part, row: int, cells: np.ndarray) -> np.ndarray:
        """One variable of (d,) cells that lie where a row does, as (height, width, channels)."""
        return self.chart_at(part, row).picture(cells[part.span].reshape(part.columns.shape))

    @cached_property
    def usable(self) -> np.ndarray:
        """(n,) the rows that have a cell to hide."""
        return np.asarray(self.may_hide.any(axis=1))

    @staticmethod
    def may_suit(pattern: str, layout: Layout) -> bool:
        """As far as the layout tells."""
        return not patterns.PATTERNS[pattern].needs_images or any(map(is_image, layout.parts))

    def suits(self, pattern: str) -> bool:
        if pattern == "own":
            return bool(self.to_fill.any())
        has_columns = pattern != "dependent" or self.may_hide.any(axis=0).sum() > 1
        return bool(has_columns) and self.may_suit(pattern, self.layout)

    def draw(self, pattern: str, rate: float, seed: list[int]) -> np.ndarray:
        """(n, d) the cells that a pattern hides."""
        hidden = np.zeros_like(self.may_hide)
        if patterns.PATTERNS[pattern].needs_images:
            for part in self.images:  # from one seed, so all variables lose the same pixels
                images = self.values[:, part.span].reshape(-1, *part.columns.shape)
                drawn = patterns.draw(images, pattern, rate, np.random.default_rng(seed))
                hidden[:, part.span] = drawn.reshape(len(hidden), -1)
        else:
            values = self.values
            if pattern == "own":  # gaps that stay, such as land, are none to imitate
                values = np.where(self.to_fill, np.float32("nan"), np.float32(0))
            hidden = patterns.draw(values, pattern, rate, np.random.default_rng(seed))
        return hidden & self.may_hide


def spread_out(rows: np.ndarray, most: int) -> np.ndarray:
    """The numbers of at most `most` of the marked rows, the same each time."""
    # At random, since even steps could fall in with labels that take turns.
    return np.sort(np.random.default_rng(0).permutation(np.flatnonzero(rows))[:most])


def is_image(part: Part) -> bool:
    return Field(part.variable.name, part.columns.shape).is_spatial


def _dims_in_order(layout: Layout) -> list[str]:
    """The sample dimensions, ending with the one that runs go along: time, where rows have it."""
    return sorted(layout.sizes, key=lambda dim: dim == layout.time_dim)
