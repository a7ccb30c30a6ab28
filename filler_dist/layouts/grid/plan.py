"""Cutting a cube into blocks that are wide enough for their halos to cost little. No I/O."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from filler_dist.blocks.chunks import ChunkGrid, Shape, grow
from filler_dist.blocks.plan import FILL_COPIES, Budget, Plan, plan_copy
from filler_dist.layouts.base import Layout
from filler_dist.layouts.grid.cube import NO_HALO, Cube
from filler_dist.layouts.screening.versions import suspected_dims
from filler_dist.methods.tiles import Halo
from filler_dist.tuning import tuning

LEAST_STEPS = 8
WIDEST = Halo(steps=3, cells=64, stride=1)  # a plan is made before the fit
STATISTICS_STEPS = 12  # the cells' statistics take as much memory as this many steps
HALVINGS = 24


def plan_cube(
    layout: Layout, cube: Cube, units: Mapping[str, Shape] | None, budget: Budget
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
    """A block's cells. Of those with the halo, a task holds a third as many copies."""
    halo, layers = WIDEST if cube.has_halo else NO_HALO, steps[: len(cube.layer_dims)]
    planes = math.prod(steps[:-2]) + math.prod(layers) * (2 * halo.steps + STATISTICS_STEPS)
    return math.prod(steps) + planes * math.prod(n + 2 * halo.cells for n in steps[-2:]) // 3
