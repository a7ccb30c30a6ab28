"""Steps that come after a cube's statistics: what they add, and when they first see each cell.

A cell that the statistics never saw is filled from its first observation on. So which gaps get a
value does not depend on how the steps were split among appends.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from filler_dist.blocks.passes import Fold, Pass, Ready, Written
from filler_dist.layouts.grid.climatology import Climatology, PartialStats, window_values
from filler_dist.layouts.grid.cube import GridBlock, deepened, depth
from filler_dist.layouts.past import Past
from filler_dist.layouts.planned import PlannedGroup
from filler_dist.source import Values, Variable

SEEN = ".seen"  # no variable has this name
NEVER = np.iinfo(np.int32).max


def seen_of(climatology: Climatology) -> Variable:
    """Each cell's first step with an observation, among those that came later."""
    cube = climatology.cube
    layers, plane = ({x: cube.sizes[x] for x in dims} for dims in (cube.layer_dims, cube.plane))
    sizes = layers | {SEEN: climatology.layout.width} | plane
    return Variable(SEEN, tuple(sizes), tuple(sizes.values()), np.dtype(np.int32))


def seen_by_then(climatology: Climatology, block: GridBlock, gathered: Values) -> np.ndarray:
    """A mask of the block's rows."""
    first = _stored(climatology, block, gathered)[:, None]
    return block.as_rows(first <= np.array(block.axes[0])[:, None, None, None])


def count_later_steps(
    climatology: Climatology, group: PlannedGroup, known: int, past: Past
) -> Pass:
    """It writes `SEEN`, and gives the `GridStats` of the input's steps after the `known` ones."""
    cube = climatology.cube
    plan = deepened(cube, replace(group.plan, part={}))
    if cube.step_dim:
        plan = plan.between(cube.step_dim, known)
    variables = [*group.blocks.variables, *[seen_of(climatology)] * (SEEN in past.arrays)]
    arrays = group.blocks.arrays | past.arrays
    blocks = replace(group.blocks, plan=plan, variables=variables, arrays=arrays)
    fold = Fold(cube.step_dim, depth(cube, group.plan), partial(_finish, climatology))
    work = Ready(partial(_count, climatology, past.length))
    label = f"{group.number}-later"
    return Pass("statistics", label, replace(blocks, at=climatology.block), work, fold)


@dataclass(frozen=True)
class _Added:
    count: PartialStats
    first: np.ndarray  # (layers, variables, y, x)

    def merge(self, other: Self) -> Self:
        return type(self)(self.count.merge(other.count), np.minimum(self.first, other.first))


def _count(climatology: Climatology, length: int, block: GridBlock, gathered: Values) -> _Added:
    layout = climatology.layout
    values = window_values(layout, block, gathered, [0] * layout.width)[..., *block.inside[1:]]
    steps = np.array(block.axes[0], np.int32)[:, None, None, None]
    first = np.where(np.isnan(values), NEVER, steps).min(axis=1)
    if SEEN in gathered:
        earlier = _stored(climatology, block, gathered)
        first = np.where(earlier < length, earlier, first)
    return _Added(climatology.count(block, gathered), first)


def _finish(climatology: Climatology, block: GridBlock, added: _Added) -> Written:
    layers = (len(block.inner[dim]) for dim in block.cube.layer_dims)
    seen = added.first.reshape(*layers, *added.first.shape[1:])
    return Written({SEEN: seen}, climatology.stats(block, added.count))


def _stored(climatology: Climatology, block: GridBlock, gathered: Values) -> np.ndarray:
    """(layers, variables, y, x)"""
    stored = block.crop([seen_of(climatology)], gathered)[SEEN]
    return stored.reshape(-1, *stored.shape[-3:])
