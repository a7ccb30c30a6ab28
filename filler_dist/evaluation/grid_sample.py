"""The sample of a cube: all of it, or sub-cubes of one shape that hold data. A row is one step."""

import itertools
import math
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import NamedTuple, Self, cast

import numpy as np
from dask.utils import format_bytes

from filler_dist.blocks.plan import Shape
from filler_dist.display.text import count
from filler_dist.encoding.columns import Columns
from filler_dist.errors import InputError
from filler_dist.evaluation.charts import Chart
from filler_dist.evaluation.dates import StepDates
from filler_dist.evaluation.decoded import BY_MEANS, Answer, DecodedRows, as_written
from filler_dist.evaluation.interpolation import interpolate_plane
from filler_dist.evaluation.sample import DEFAULT_CELLS, EvaluationSample, check_size
from filler_dist.layouts.base import Layout, Part
from filler_dist.layouts.grid.cube import Cube, GridBlock
from filler_dist.layouts.grid.layout import GridLayout
from filler_dist.layouts.planned import PlannedGroup
from filler_dist.layouts.rows import RowLayout
from filler_dist.model.model import Model
from filler_dist.settings import Settings
from filler_dist.source import Region, Values
from filler_dist.stats.angles import Angles
from filler_dist.stats.statistics import Statistics

# Steps and side, from the best to the smallest. The side grows where there are few steps.
SIZES = ((32, 128), (16, 128), (8, 128), (8, 64), (8, 32), (4, 16))
FEWEST, MOST = 4, 16  # sub-cubes that the budget should come to
ENOUGH_DATA = 0.05  # the observed share from which a sub-cube is taken at once
ROUNDS, MOST_TRIED = 4, 4096  # the search for such ones, and for any data at all
DIMS = "layer", "step", "y", "x"
PATCH = 16  # the side of what Wilcoxon's test takes for one observation; a cloud is about as wide


class SubCubes(NamedTuple):
    """One region, with a sub-cube for each of its layers."""

    region: Region
    values: np.ndarray  # (layers, steps, variables, y, x), NaN in the gaps
    kept: np.ndarray  # the same shape: under --keep-missing

    @classmethod
    def of(cls, layout: Layout, block: GridBlock, values: Values) -> Self:
        rows = layout.to_rows(values)
        kept = np.zeros_like(rows.gaps) if rows.kept is None else rows.kept
        return cls(block.region, block.as_cube(rows.values), block.as_cube(kept))

    @property
    def observed(self) -> float:
        return float((~np.isnan(self.values) & ~self.kept).mean())


def draw(group: PlannedGroup, settings: Settings) -> list[SubCubes]:
    """Chunks play no part, and no more than twice the sample is ever held."""
    layout = cast(GridLayout, group.layout)
    cube, sample_size = layout.cube, settings.sample_size

    def read(regions: list[Region]) -> list[SubCubes]:
        return group.executor.sample(group.blocks, partial(SubCubes.of, layout), regions).result()

    cell_bytes = layout.width * layout.precision.itemsize
    if sample_size:
        check_size(min(sample_size, layout.row_count * cell_bytes))
    room = sample_size // cell_bytes if sample_size else DEFAULT_CELLS // layout.width
    if layout.row_count <= room:
        return read([cube.block({}).region])

    size = _size(cube, room, settings.tile)
    if not (wanted := room // math.prod(size)):
        least = format_bytes(math.prod(size) * cell_bytes)
        raise InputError(f"The smallest sample of this grid takes {least}. Raise --sample-size.")
    regions, best = _candidates(cube, size, settings.seed), list[SubCubes]()
    for done, start in enumerate(range(0, len(regions), wanted), 1):
        found = best + read(regions[start : start + wanted])
        # Beyond that share, the sample must not favour clear skies.
        best = sorted(found, key=lambda piece: -min(piece.observed, ENOUGH_DATA))[:wanted]
        if best[-1].observed >= ENOUGH_DATA or (done >= ROUNDS and best[0].observed):
            break
    best = [piece for piece in best if piece.observed] or best[:1]
    return sorted(best, key=lambda piece: [span.start for span in piece.region.values()])


def _size(cube: Cube, room: int, tile: int | None) -> Shape:
    """Steps, height and width that divide the cube almost without a remainder."""

    def even(length: int, about: int) -> int:
        return length // max(1, round(length / about))

    for depth, side in SIZES:
        steps = even(len(cube.times), depth)
        if side == SIZES[0][1]:
            side = max(side, 2 * (tile or 0), math.isqrt(room // (MOST * steps)))
        size = steps, *(even(length, side) for length in cube.shape[2:])
        if FEWEST * math.prod(size) <= room:
            break
    return size


def _candidates(cube: Cube, size: Shape, seed: int) -> list[Region]:
    """In a random order. None overlap, or a cell that is hidden in one could be seen in another."""
    rng = np.random.default_rng([seed, 3])
    lengths = dict.fromkeys(cube.sizes, 1) | dict(zip(cube.plane, size[1:], strict=True))
    starts = {dim: np.arange(n // lengths[dim]) * lengths[dim] for dim, n in cube.sizes.items()}
    if cube.step_dim:
        lengths[cube.step_dim], starts[cube.step_dim] = size[0], _first_steps(cube, size[0], rng)
    counts = [len(places) for places in starts.values()]
    chosen = rng.choice(math.prod(counts), min(math.prod(counts), MOST_TRIED), replace=False)
    return [
        {
            dim: slice(start := int(starts[dim][place]), start + lengths[dim])
            for dim, place in zip(starts, places, strict=True)
        }
        for places in zip(*np.unravel_index(chosen, counts), strict=True)
    ]


def _first_steps(cube: Cube, steps: int, rng: np.random.Generator) -> np.ndarray:
    """Runs of steps that are spaced and counted alike, as the layers of one cube must be."""
    times, counted = (
        np.lib.stride_tricks.sliding_window_view(x, steps) for x in (cube.times, cube.counted)
    )
    # Under --fit-rows, a run needs steps to fit and steps to score.
    balance = np.minimum(counted.sum(axis=1), steps - counted.sum(axis=1))
    choices = np.flatnonzero(balance == balance.max())
    first = rng.choice(choices if balance.any() else choices[::steps])
    starts = np.arange(first % steps, len(times), steps)
    is_alike = np.isclose(np.diff(times[starts]), np.diff(times[first]), rtol=0.05).all(axis=1)
    return starts[is_alike & (counted[starts] == counted[first]).all(axis=1)]


@dataclass(frozen=True)
class GridSample(EvaluationSample):
    """Its `positions` are the rows' places along the steps."""

    cube: Cube  # whose layers are the sub-cubes
    whole: Cube
    regions: list[Region]  # of the whole, that hold the sub-cubes
    chart: Chart  # of the whole plane

    noun = "step"
    pairs = "patches"
    untimed = ""
    on_linear = "linear interpolates along the steps, as --method linear does."

    @classmethod
    def draw_from(cls, group: PlannedGroup, settings: Settings) -> Self:
        layout, source, pieces = cast(GridLayout, group.layout), group.source, draw(group, settings)
        whole, blocks = layout.cube, [layout.cube.block(piece.region) for piece in pieces]
        values = np.concatenate([piece.values for piece in pieces])
        layers, steps, _, *plane = values.shape
        first = list(blocks[0].axes[0])
        cube = replace(
            whole,
            sizes=dict(zip(DIMS, (layers, steps, *plane), strict=True)),
            step_dim=DIMS[1],
            times=whole.times[first] - whole.times[first[0]],
            counted=whole.counted[first],
            period=whole.period if plane[1] == whole.shape[3] else None,
        )
        images, rows = _as_images(layout, cube), values.reshape(layers * steps, -1)
        kept = np.concatenate([piece.kept for piece in pieces]).reshape(rows.shape)
        in_play = _fillable(images, cube, rows) & ~kept
        positions = np.concatenate([np.tile(block.axes[0], len(block.layers)) for block in blocks])
        lead, dim = layout.parts[0].variable, whole.step_dim
        return cls(
            images,
            rows,
            positions,
            in_play & np.isnan(rows),
            in_play & ~np.isnan(rows),
            np.tile(cube.counted, layers),
            np.full(len(rows), "", object),
            np.empty((len(rows), 0)),
            np.arange(layers).repeat(steps),
            cube,
            whole,
            [piece.region for piece in pieces],
            Chart.of(source, lead, whole.plane),
            dates=StepDates.of(source, lead, dim, settings, positions) if dim else None,
        )

    def stacked(self, rows: np.ndarray) -> np.ndarray:
        """A view of (n, d) rows as (layers, steps, variables, y, x)."""
        layers, steps, height, width = self.cube.shape
        return rows.reshape(layers, steps, -1, height, width)

    @cached_property
    def images(self) -> list[Part]:
        return list(self.layout.parts)

    @property
    def has_maps(self) -> bool:
        return True

    @property
    def wraps(self) -> bool:
        return bool(self.cube.period)

    @property
    def total_rows(self) -> int:
        return self.whole.shape[0] * len(self.whole.times)

    @cached_property
    def patches(self) -> np.ndarray:
        y, x = (np.arange(length) // PATCH for length in self.cube.shape[2:])
        return np.tile(np.add.outer(y * (x[-1] + 1), x).ravel(), len(self.layout.parts))

    @cached_property
    def spreads(self) -> np.ndarray:
        """Of whole variables, as in a tiled fit's validation: a single scene's cells have none."""
        unwrapped = self.schema.angles.near(self.values, self.schema.statistics.mean)
        spread = Statistics.of(self.cube.block({}).as_rows(self.stacked(unwrapped))).std
        return np.where(spread > 0, spread, 1.0).repeat(self.layout.parts[0].columns.size)

    def describe(self) -> str:
        layers, steps, height, width = self.cube.shape
        size = f"{count(steps, 'step')} of {height:,} x {width:,} cells"
        if self.cube.shape == self.whole.shape:
            return f"the whole grid: {size}" + f", in {layers:,} layers" * (layers > 1)
        extent = " x ".join(f"{n:,}" for n in self.whole.sizes.values())
        return f"{count(layers, 'sub-cube')} with {size}, from a grid of {extent}"

    def title(self, row: int) -> str:
        return ", ".join([super().title(row)] * bool(self.dates) + self._layer(row))

    def place(self, part: Part, row: int, column: int) -> str:
        return ", ".join([super().place(part, row, column), *self._layer(row)])

    @property
    def areas(self) -> list[np.ndarray]:
        corners = [[corner[dim] for dim in self.whole.plane] for corner in self._corners]
        places = np.unique(corners, axis=0, return_inverse=True)[1].ravel()[self.runs]
        return [np.flatnonzero(places == place) for place in range(places.max() + 1)]

    def chart_at(self, part: Part, row: int) -> Chart:
        corner = self._corners[self.runs[row]]
        ends = zip((corner[dim] for dim in self.whole.plane), self.cube.shape[2:], strict=True)
        return self.chart.within(*(slice(start, start + length) for start, length in ends))

    @staticmethod
    def may_suit(pattern: str, layout: Layout) -> bool:
        return pattern not in ("dependent", "outages")

    def decoded(
        self, rows: np.ndarray, index: np.ndarray | None = None, settings: Settings = BY_MEANS
    ) -> DecodedRows:
        """The whole cube, whichever rows are wanted: each informs its neighbours."""
        size = self.layout.parts[0].columns.size
        turns = {column // size: turn for column, turn in self.schema.angles.turns.items()}
        return DecodedRows.of_cube(self.layout, self.cube, rows, Angles(turns))

    def fill(
        self, model: Model, gappy: np.ndarray, index: np.ndarray, draw: int | None = None
    ) -> Answer:
        """As in a job, each cell's climatology is of the cells that are given."""
        values, std = super().fill(model, gappy, index, draw)
        return Answer(values[index], None if std is None else std[index])

    def as_rows(self) -> EvaluationSample:
        """For a method that takes each step as a row."""
        return EvaluationSample(**{x.name: getattr(self, x.name) for x in fields(EvaluationSample)})

    def along_time(self, gappy: np.ndarray, index: np.ndarray) -> Answer:
        line = self.interpolate(gappy, index, np.tile(self.cube.times, self.cube.shape[0]))
        return Answer(as_written(line, self.layout))

    def across_space(self, gappy: np.ndarray, index: np.ndarray) -> Answer:
        shape = -1, *self.cube.shape[2:]
        wanted = self.schema.angles.expand_mask((self.to_fill | self.may_hide)[index])

        def fill(rows: np.ndarray) -> np.ndarray:
            planes = map(interpolate_plane, rows.reshape(shape), wanted.reshape(shape))
            return np.stack([*planes]).reshape(rows.shape)

        return Answer(as_written(self.on_circle(fill, gappy[index]), self.layout))

    def draw(self, pattern: str, rate: float, seed: list[int]) -> np.ndarray:
        if pattern != "own":
            return super().draw(pattern, rate, seed)
        rng = np.random.default_rng(seed)
        hidden = self._moved_gaps(rng).reshape(self.values.shape) & self.may_hide
        order = rng.permutation(len(hidden))
        # At most half of the observed cells go, in whole steps, so that the gaps keep their shapes.
        hidden[order[1:][hidden.sum(axis=1)[order].cumsum()[1:] > self.may_hide.sum() / 2]] = False
        return hidden

    @cached_property
    def _corners(self) -> list[dict[str, int]]:
        """Where each sub-cube begins in the whole."""
        dims = self.whole.layer_dims
        return [
            {dim: span.start for dim, span in inner.items()} | dict(zip(dims, layer, strict=True))
            for inner in (self.whole.block(region).inner for region in self.regions)
            for layer in itertools.product(*(inner[dim] for dim in dims))
        ]

    def _layer(self, row: int) -> list[str]:
        return [f"{dim}[{self._corners[self.runs[row]][dim]}]" for dim in self.whole.layer_dims]

    def _moved_gaps(self, rng: np.random.Generator) -> np.ndarray:
        """To other steps. Those that last through all the steps go to other places."""
        gaps = self.stacked(self.to_fill)
        lasting = gaps.all(axis=1, keepdims=True)
        steps, *plane = (
            rng.integers(max(1, n // 4), max(2, 3 * n // 4)) for n in self.cube.shape[1:]
        )
        return np.roll(gaps & ~lasting, steps, axis=1) | np.roll(lasting, plane, axis=(3, 4))


def _fillable(layout: Layout, cube: Cube, rows: np.ndarray) -> np.ndarray:
    """(n, d) the cells that a job would fill if they were gaps, but for --keep-missing.

    A place is filled in all steps or in none. In a counted step, its cell is then not NaN.
    """
    gaps_only = np.where(np.isnan(rows), rows, 0)  # the values are not screened yet
    data = DecodedRows.of_cube(layout, cube, gaps_only, Angles())
    filled = data.fill(data.fit(BY_MEANS)).values.reshape(*cube.shape[:2], -1)
    return ~np.isnan(filled[:, cube.counted.argmax()]).repeat(cube.shape[1], axis=0)


def _as_images(layout: Layout, cube: Cube) -> Layout:
    parts, size = [], cube.shape[2] * cube.shape[3]
    for number, part in enumerate(layout.parts):
        variable = replace(part.variable, dims=DIMS, shape=cube.shape)
        columns = Columns(variable.name, DIMS[2:], cube.shape[2:], (None, None))
        span = slice(number * size, (number + 1) * size)
        parts.append(Part(variable, columns, part.encoding, DIMS[:2], span))
    used, directions = np.ones(layout.width * size, bool), layout.directions.repeated(size)
    return RowLayout(tuple(parts), used, categorical=~used, directions=directions)
