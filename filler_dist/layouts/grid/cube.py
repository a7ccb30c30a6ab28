"""The geometry of a cube: its blocks, which are wide enough for their halos to cost little."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from filler_dist.blocks.passes import Block, spans_of, within
from filler_dist.blocks.plan import FILL_COPIES, Budget, ChunkGrid, Plan, Shape, grow, plan_copy
from filler_dist.layouts.base import Layout
from filler_dist.layouts.screening.versions import suspected_dims
from filler_dist.methods.tiles import Halo
from filler_dist.source import Region
from filler_dist.tuning import tuning

NO_HALO = Halo(steps=0, cells=0, stride=1)
LEAST_STEPS = 8
WIDEST = Halo(steps=8, cells=96, stride=1)  # a plan is made before the fit
STATISTICS_STEPS = 12  # the cells' statistics take as much memory as this many steps
COMPOSITE_STEPS = 16  # the same for their composites
HALVINGS = 24


@dataclass(frozen=True)
class Cube:
    """A layout with a cube has a row for each cell, and a column for each variable."""

    sizes: dict[str, int]  # the layers' dimensions, that of the steps if any, then y and x
    step_dim: str | None
    times: np.ndarray  # (steps,) in units of their typical spacing
    counted: np.ndarray  # (steps,) those that statistics and training may see
    year: float = 0.0  # its length in those units, if the steps have dates
    period: int | None = None  # after how many cells x has gone around the globe
    has_halo: bool = False  # whether a cell's fill depends on those around it
    fills_unseen: bool = False  # whether cells that were never observed get a value
    reason: str = ""  # why it is not filled as rows
    first: int = 0  # the steps in `times` before its own, which are another input's

    @property
    def plane(self) -> tuple[str, str]:
        *_, y, x = self.sizes
        return y, x

    @property
    def layer_dims(self) -> list[str]:
        return [dim for dim in self.sizes if dim not in (self.step_dim, *self.plane)]

    @property
    def shape(self) -> tuple[int, int, int, int]:
        """Layers, steps, height and width."""
        height, width = (self.sizes[dim] for dim in self.plane)
        return math.prod(self.sizes[dim] for dim in self.layer_dims), len(self.times), height, width

    def block(self, region: Region, halo: Halo = NO_HALO) -> "GridBlock":
        widths = {self.step_dim or "": halo.steps} | dict.fromkeys(self.plane, halo.cells)
        return GridBlock(self.sizes, spans_of(self.sizes, region), widths, self, halo.stride)


@dataclass(frozen=True)
class GridBlock(Block):
    """Along y and x, its halo starts and ends on a stride, and may go around the globe."""

    cube: Cube
    stride: int

    @property
    def layers(self) -> np.ndarray:
        """The numbers of the region's layers."""
        numbers = np.zeros(1, int)
        for dim in self.cube.layer_dims:
            numbers = np.add.outer(numbers * self.cube.sizes[dim], self.inner[dim]).ravel()
        return numbers

    @property
    def axes(self) -> tuple[range, range, range]:
        """The region's steps, as places in `Cube.times`, and its y and x."""
        y, x = (self.inner[dim] for dim in self.cube.plane)
        return self._steps(self.inner.__getitem__), y, x

    @property
    def extent(self) -> tuple[range, range, range]:
        """The same with the halo."""
        steps, halo = self.axes[0], self.halo[self.cube.step_dim or ""]
        y, x = map(self.outer, self.cube.plane)
        return range(steps.start - halo, steps.stop + halo), y, x

    def outer(self, dim: str) -> range:
        span, stride = super().outer(dim), self.stride if dim in self.cube.plane else 1
        return range(span.start // stride * stride, -(-span.stop // stride) * stride)

    def present(self, dim: str) -> range:
        return self.outer(dim) if self._wraps(dim) else super().present(dim)

    @property
    def inside(self) -> tuple[slice, slice, slice]:
        """Where the region lies in `extent`."""
        steps, y, x = map(within, self.axes, self.extent)
        return steps, y, x

    def as_cube(self, rows: np.ndarray) -> np.ndarray:
        """A view of the region's rows as (layers, steps, variables, y, x)."""
        return np.moveaxis(rows.reshape(-1, *map(len, self.axes), rows.shape[1]), -1, 2)

    def as_rows(self, values: np.ndarray) -> np.ndarray:
        """The reverse, for an array that may have one step, or one cell."""
        shape = len(self.layers), *map(len, self.axes), values.shape[2]
        return np.broadcast_to(np.moveaxis(values, 2, -1), shape).reshape(-1, shape[-1])

    def runs(self, dim: str) -> list[slice]:
        if not (self._wraps(dim) and self.cube.period):
            return super().runs(dim)
        places = np.array(self.outer(dim))
        places[(places < 0) | (places >= self.sizes[dim])] %= self.cube.period
        runs = np.split(places, np.flatnonzero(np.diff(places) != 1) + 1)
        return [slice(int(run[0]), int(run[-1]) + 1) for run in runs]

    def padding(self) -> list[tuple[int, int]]:
        """What `gather` lacks before and after, along the steps, y and x."""
        found = self._steps(self.present), *map(self.present, self.cube.plane)
        pairs = zip(found, self.extent, strict=True)
        return [(there.start - outer.start, outer.stop - there.stop) for there, outer in pairs]

    def _steps(self, along: Callable[[str], range]) -> range:
        own = along(self.cube.step_dim) if self.cube.step_dim else range(1)
        return range(own.start + self.cube.first, own.stop + self.cube.first)

    def _wraps(self, dim: str) -> bool:
        return bool(self.cube.period) and dim == self.cube.plane[1]


def plan_cube(
    layout: Layout,
    cube: Cube,
    units: Mapping[str, Shape] | None,
    budget: Budget,
    extra_bytes: Callable[[Shape], int],
) -> Plan:
    """Blocks of whole storage units if those fit a task, and else of a staged copy's."""
    variables = [part.variable for part in layout.parts]
    dims, shape = tuple(cube.sizes), tuple(cube.sizes.values())
    own = [dict(zip(v.dims, units[v.name], strict=True)) for v in variables] if units else []
    unit = [min(math.lcm(*(sizes[dim] for sizes in own)), n) for dim, n in cube.sizes.items()]
    # Only a block that has all the layers can show that they take turns.
    whole = {dim for part in layout.parts for dim in suspected_dims(layout, part)}
    least = [n if dim in whole else 1 for dim, n in cube.sizes.items()]
    unit = list(map(max, unit, least))

    most = tuning().grid_block_cells / layout.width
    for steps, staged_unit in _candidates(cube, unit, least, most):
        size = _cells_held(cube, steps) * layout.width * layout.precision.itemsize
        size += extra_bytes(steps) // FILL_COPIES
        if size * FILL_COPIES > budget.task_bytes:
            continue
        if staged_unit is None or not units:
            return Plan(dims, ChunkGrid(shape, steps), size)
        chunks = dict(zip(dims, staged_unit, strict=True))
        staged = {v.name: tuple(chunks[dim] for dim in v.dims) for v in variables}
        for variable in variables:  # refuses now what would not fit later
            plan_copy(variable, units[variable.name], staged[variable.name], budget)
            plan_copy(variable, staged[variable.name], units[variable.name], budget)
        return Plan(dims, ChunkGrid(shape, steps), size, staged)
    raise budget.refusal("The smallest block", size * FILL_COPIES, "fill fewer variables at once")


def depth(cube: Cube, plan: Plan) -> int:
    """The steps in a block."""
    return plan.grid.chunks[-3] if cube.step_dim else 1


def deepened(cube: Cube, plan: Plan, cells: float = math.inf) -> Plan:
    """Runs of blocks along the steps, of at most this many cells."""
    steps = list(plan.grid.chunks)
    if cube.step_dim:
        steps[-3] *= int(max(1, min(cells / math.prod(steps), len(cube.times))))
    return replace(plan, grid=ChunkGrid(plan.grid.shape, tuple(steps)))


def _candidates(
    cube: Cube, unit: list[int], least: list[int], most: float
) -> Iterator[tuple[Shape, Shape | None]]:
    """Blocks from the best to the smallest, with the chunks of the copy that each needs."""
    for is_staged, halvings in ((False, 3), (True, HALVINGS)):
        for cells in (most / 2**n for n in range(halvings)):
            steps, kept = _block(cube, unit, cells, least if is_staged else None)
            # Larger units would fit a large worker, but its memory would follow the data's size.
            if is_staged or math.prod(steps) <= 4 * most:
                yield steps, kept if is_staged else None


def _block(cube: Cube, unit: list[int], cells: float, cut: list[int] | None) -> tuple[Shape, Shape]:
    """About this many cells, in whole units; and the units, which may be `cut` to get there."""
    shape = tuple(cube.sizes.values())
    least = max(math.prod(unit[:-2]), min(LEAST_STEPS, len(cube.times)))
    least_side = min(tuning().grid_block_side, max(math.isqrt(int(cells)), WIDEST.cells))
    side = max(math.isqrt(int(cells // least)), least_side)
    flat = [min(length, side) if cut else length for length in unit[-2:]]
    plane = [min(n, max(1, round(side / u)) * u) for u, n in zip(flat, shape[-2:], strict=True)]
    room, deep = cells / math.prod(plane), unit[:-2]
    if cut:
        deep = list(grow(tuple(deep), cut[:-2], room))
    return (*grow(shape[:-2], deep, room), *plane), (*deep, *flat)


def _cells_held(cube: Cube, steps: Shape) -> int:
    """A block's cells. Of those with the halo, a task holds fewer copies."""
    halo, layers = WIDEST if cube.has_halo else NO_HALO, steps[: len(cube.layer_dims)]
    others = 2 * halo.steps + STATISTICS_STEPS + COMPOSITE_STEPS * cube.has_halo
    planes = math.prod(steps[:-2]) + math.prod(layers) * others
    fewer = 2 if cube.has_halo else 3
    return math.prod(steps) + planes * math.prod(n + 2 * halo.cells for n in steps[-2:]) // fewer
