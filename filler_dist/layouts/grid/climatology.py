"""The scan of a cube: each cell's climatology, which stays with its region, and small totals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from filler_dist.blocks.records import Fields
from filler_dist.errors import InputError, listing
from filler_dist.layouts.base import Layout, Rows
from filler_dist.layouts.grid.coarse import CoarseField, patch_side
from filler_dist.layouts.grid.composites import Composites, slots_of
from filler_dist.layouts.grid.cube import NO_HALO, Cube, GridBlock
from filler_dist.layouts.grid.statics import NO_STATICS, Statics
from filler_dist.layouts.scan import ColumnStats
from filler_dist.layouts.screening import Screening
from filler_dist.methods.tiles import Halo, Moments, Slots, Tiling
from filler_dist.source import Region, Values, Variable
from filler_dist.stats.kernels import column_counts
from filler_dist.stats.sampling import Quota, Reservoir
from filler_dist.stats.statistics import Statistics

if TYPE_CHECKING:
    from scipy.sparse import csr_array

CELLS = ".cells"  # no variable has this name
LARGEST = 1e35  # sums of such values still fit in float32
SPARSE = ("data", "indices", "indptr")
MOMENTS = 3  # count, mean and standard deviation


@dataclass(frozen=True, kw_only=True)
class GridStats(ColumnStats):
    """What the client learns. A column is a variable, and the size does not follow the grid's."""

    kind = "census"

    layers: Statistics  # (layers * variables,) of the first feature
    patches: "csr_array"  # (2, all patches): the sum and the count of the first feature in each
    is_open: bool  # false only if no gap can be filled

    def merge(self, other: Self) -> "GridStats":
        return GridStats(
            **vars(super().merge(other)),
            layers=self.layers.merge(other.layers),
            patches=self.patches + other.patches,
            is_open=self.is_open or other.is_open,
        )

    def can_learn(self, has_decoder: bool) -> bool:
        return bool(self.statistics.count.sum() > 1)

    def has_work(self) -> bool:
        return self.is_open

    def to_record(self) -> tuple[Fields, Fields]:
        header, arrays = super().to_record()
        header |= {"has_work": self.is_open, "patches": self.patches.shape}
        arrays |= {f"patches.{name}": getattr(self.patches, name) for name in SPARSE}
        return header, arrays | self.layers.to_arrays("layers")

    @classmethod
    def from_record(cls, header: Fields, arrays: Fields) -> "GridStats":
        return cls(
            **vars(super().from_record(header, arrays)),
            layers=Statistics.from_arrays("layers", arrays),
            patches=sparse([arrays[f"patches.{name}"] for name in SPARSE], header["patches"][1]),
            is_open=header["has_work"],
        )


@dataclass(frozen=True)
class CellStats:
    """All that a region's cells keep of some steps."""

    statistics: Statistics  # (layers * features * variables * y * x,)
    composites: Composites  # each (layers, variables, y, x)

    def merge(self, other: Self) -> Self:
        both = self.statistics.merge(other.statistics), self.composites.merge(other.composites)
        return type(self)(*both)


@dataclass(frozen=True)
class PartialStats:
    """What some steps of one region add."""

    columns: ColumnStats
    patches: "csr_array"
    cells: CellStats
    is_open: np.ndarray  # (layers, variables, y, x): it has a gap outside --keep-missing

    def merge(self, other: Self) -> Self:
        return type(self)(
            self.columns.merge(other.columns),
            self.patches + other.patches,
            self.cells.merge(other.cells),
            self.is_open | other.is_open,
        )


@dataclass(frozen=True)
class Climatology:
    """Without a tiling, a cell's only feature is its value."""

    layout: Layout
    cube: Cube
    tiling: Tiling | None
    statics: Statics = NO_STATICS

    @property
    def feature_count(self) -> int:
        """The last is the plain value, where means or z-scores need it."""
        return self.tiling.feature_count + self.layout.standardize if self.tiling else 1

    @cached_property
    def slots(self) -> Slots:
        return slots_of(self.cube, self.tiling.slots if self.tiling else 0)

    @property
    def variable(self) -> Variable:
        """The array of all the cells' statistics: their moments, and then the composites."""
        return self.variable_of(is_partial=False)

    def variable_of(self, is_partial: bool) -> Variable:
        """That of some of the steps also has the composites' weights, to merge them by."""
        composites = len(self.slots.times) * (1 + is_partial)
        layers = {dim: self.cube.sizes[dim] for dim in self.cube.layer_dims}
        moments = {CELLS: (MOMENTS * self.feature_count + composites) * self.layout.width}
        sizes = layers | moments | {dim: self.cube.sizes[dim] for dim in self.cube.plane}
        is_exact = self.layout.standardize or not self.tiling
        dtype = np.dtype(np.float64 if is_exact else np.float32)
        return Variable(CELLS, tuple(sizes), tuple(sizes.values()), dtype)

    @property
    def inputs(self) -> list[Variable]:
        """What a block needs once the cells are counted."""
        return [*self.layout.inputs, self.variable]

    @property
    def halo(self) -> Halo:
        return self.tiling.halo if self.tiling else NO_HALO

    @property
    def edges(self) -> tuple[np.ndarray, np.ndarray]:
        """Where the patches begin and end, along y and x."""
        side = patch_side(self.cube.shape, self.layout.width)
        y, x = (np.append(np.arange(0, n, side), n) for n in self.cube.shape[2:])
        return y, x

    @property
    def patch_shape(self) -> tuple[int, ...]:
        return *self.cube.shape[:2], self.layout.width, *(len(ends) - 1 for ends in self.edges)

    def block(self, region: Region) -> GridBlock:
        return self.cube.block(region, Halo(0, self.tiling.feature_halo if self.tiling else 0, 1))

    def count(self, block: GridBlock, gathered: Values) -> PartialStats:
        layout = self.layout
        rows = layout.to_rows(block.crop(layout.inputs, gathered))
        columns = self._columns(block, rows)
        features = block.as_cube(rows.values)[:, :, None]  # (layers, steps, f, variables, y, x)
        composites = Composites({})
        if self.tiling:
            _check_size(layout, columns.screening)
            layers = window_values(layout, block, gathered, self.tiling.origins)
            own = np.stack([self.tiling.features(x)[..., *block.inside[1:]] for x in layers])
            features = np.concatenate([own, features], axis=2) if layout.standardize else own
            weights = self.tiling.clarity(layers)[..., *block.inside[1:]].swapaxes(0, 1)
            slots = self.slots.numbers[block.axes[0]]
            composites = Composites.of(slots, own[:, :, 0].swapaxes(0, 1), weights)

        by_step = _counted(block, features).swapaxes(0, 1)
        by_step = by_step.reshape(len(by_step), math.prod(by_step.shape[1:]))
        cells = CellStats(Statistics.of(by_step), composites)
        todo = block.as_cube(rows.gaps if rows.kept is None else rows.gaps & ~rows.kept)
        is_open = np.asarray(todo.any(axis=1))
        return PartialStats(columns, self._patches(block, features[:, :, 0]), cells, is_open)

    def stats(self, block: GridBlock, count: PartialStats) -> GridStats:
        """`block` has all the steps that were counted."""
        layers, variables = count.is_open.shape[:2]
        first = [
            x.reshape(layers, self.feature_count, -1)[:, 0].reshape(layers * variables, -1)
            for x in vars(count.cells.statistics).values()
        ]
        seen = (first[0] > 0).reshape(count.is_open.shape)
        may_be_seen = self.cube.fills_unseen or len(block.axes[0]) < len(self.cube.times)

        own = Statistics(*(x.T for x in first)).pooled(layers * variables)
        nothing = Statistics.empty(self.cube.shape[0] * variables)
        every_layer = [x.copy() for x in vars(nothing).values()]
        for everywhere, here in zip(every_layer, vars(own).values(), strict=True):
            everywhere.reshape(-1, variables)[block.layers] = here.reshape(layers, variables)
        is_open = bool((count.is_open & (seen | may_be_seen)).any())
        return GridStats(
            **vars(count.columns),
            layers=Statistics(*every_layer),
            patches=count.patches,
            is_open=is_open,
        )

    def stored(self, block: GridBlock, cells: CellStats, is_partial: bool = False) -> np.ndarray:
        """A region of the variable."""
        variable, known = self.variable_of(is_partial), cells.statistics
        shape = [len(block.inner[dim]) if dim != CELLS else n for dim, n in variable.sizes.items()]
        stored = np.empty(shape, variable.dtype)
        moments = vars(self.moments(stored)).values()
        for planes, figure in zip(moments, (known.count, known.mean, known.std), strict=True):
            planes[:] = figure.reshape(planes.shape)
        cells.composites.write(self.composites(stored).swapaxes(0, 1), len(self.slots.times))
        return stored

    def moments(self, stored: np.ndarray) -> Moments:
        """Each (layers, features, variables, y, x)."""
        planes = self._by_variable(stored)[:, : MOMENTS * self.feature_count]
        return Moments(*np.split(planes, MOMENTS, axis=1))

    def composites(self, stored: np.ndarray) -> np.ndarray:
        """(layers, slots, variables, y, x)"""
        return self._by_variable(stored)[:, MOMENTS * self.feature_count :]

    def _by_variable(self, stored: np.ndarray) -> np.ndarray:
        width, (*layers, planes, y, x) = self.layout.width, stored.shape
        return stored.reshape(math.prod(layers), planes // width, width, y, x)

    def partial_cells(self, stored: np.ndarray) -> CellStats:
        """Undo `stored`, but for the ranges."""
        count, mean, std = (
            x.astype(np.float64).ravel() for x in vars(self.moments(stored)).values()
        )
        composites = Composites.from_planes(self.composites(stored).swapaxes(0, 1))
        return CellStats(Statistics(count, mean, count * std**2, mean, mean), composites)

    def coarse(self, stats: GridStats, for_training: bool) -> CoarseField:
        cube, (sums, counts) = self.cube, stats.patches.toarray().reshape(2, *self.patch_shape)
        if for_training:
            counts[:, ~cube.counted] = 0
        steps, waves = (cube.times, cube.counted), self.slots.waves(cube.times)
        reach = self.halo.steps if self.slots.repeats else math.inf  # composites of runs go on
        return CoarseField.of(sums, counts, *steps, self.edges, cube.period, waves, reach)

    def _columns(self, block: GridBlock, rows: Rows) -> ColumnStats:
        by_step = rows.values.reshape(len(block.layers), len(block.axes[0]), -1)
        values = _counted(block, by_step).reshape(-1, self.layout.width)
        return ColumnStats(
            gaps=column_counts(rows.gaps),
            discarded=0,
            screening=Screening.of_rows(self.layout, rows),
            rows=len(values),
            statistics=Statistics.of(values),
            levels={},
            whole=np.zeros(self.layout.width, bool),
            reservoir=Reservoir(Quota(0, 0)),
            components=self.layout.directions.angles.statistics(values),
        )

    def _patches(self, block: GridBlock, values: np.ndarray) -> "csr_array":
        size, (steps, *plane) = math.prod(self.patch_shape), block.axes
        if not self.tiling:
            return sparse([np.zeros(0), np.zeros(0, int), np.zeros(3, int)], size)
        observed = ~np.isnan(values)
        totals, places = [np.where(observed, values, 0), observed], []
        for axis, span, edges in zip((-2, -1), plane, self.edges, strict=True):
            numbers, starts = np.unique(edges.searchsorted(span, "right") - 1, return_index=True)
            totals = [np.add.reduceat(x, starts, axis, np.float64) for x in totals]
            places.append(numbers)
        axes = np.ix_(block.layers, np.array(steps), np.arange(self.layout.width), *places)
        index = np.ravel_multi_index(axes, self.patch_shape).ravel()
        data = np.concatenate([total.ravel() for total in totals])
        return sparse([data, np.tile(index, 2), np.arange(3) * len(index)], size)


def _counted(block: GridBlock, values: np.ndarray) -> np.ndarray:
    """Of (layers, steps, ...), the steps that statistics may see."""
    counted = block.cube.counted[block.axes[0]]
    return values if counted.all() else values[:, counted]


def _check_size(layout: Layout, screening: Screening) -> None:
    if (is_huge := np.maximum(-screening.low, screening.high) > LARGEST).any():
        raise InputError(
            f"{listing(layout.names(is_huge))} has values beyond {LARGEST:g}, the limit for tiles. "
            "If they mark gaps, name them with --missing. If not, pass --tile off."
        )


def sparse(parts: list[np.ndarray], size: int) -> "csr_array":
    """Patches from their values, their places, and where the sums and the counts begin."""
    from scipy.sparse import csr_array  # a slow import

    return csr_array(tuple(parts), shape=(2, size))


def window_values(
    layout: Layout, block: GridBlock, gathered: Values, origins: Sequence[float]
) -> np.ndarray:
    """(layers, steps, variables, y, x) of a block and its halo; NaN beyond the cube's ends."""
    steps, y, x = map(len, block.extent)
    values = np.full((len(block.layers), steps, layout.width, y, x), np.nan, np.float32)
    pairs = zip(block.padding(), (steps, y, x), strict=True)
    present = [slice(before, length - after) for (before, after), length in pairs]
    for column, (part, origin) in enumerate(zip(layout.parts, origins, strict=True)):
        target = values[:, :, column][:, *present]
        stored = part.flatten(gathered[part.variable.name]).reshape(*target.shape[:2], -1, 1)
        for step in range(target.shape[1]):  # all at once would take several copies
            own = stored[:, step].reshape(-1, 1)
            decoded = part.encoding.decode(own, part.encoding.precision)[0]
            target[:, step] = (decoded - origin if origin else decoded).reshape(
                -1, *target.shape[2:]
            )
    return values
