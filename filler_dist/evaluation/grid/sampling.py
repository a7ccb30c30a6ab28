"""Which parts of a cube make the sample: all of it, or sub-cubes of one shape that hold data."""

import math
from functools import partial
from typing import NamedTuple, Self, cast

import numpy as np
from dask.utils import format_bytes

from filler_dist.blocks.chunks import Shape
from filler_dist.errors import InputError
from filler_dist.evaluation.sample import DEFAULT_CELLS, check_size
from filler_dist.layouts.base import Layout, PlannedGroup
from filler_dist.layouts.grid.cube import Cube, GridBlock
from filler_dist.layouts.grid.layout import GridLayout
from filler_dist.settings import Settings
from filler_dist.source import Region, Values

# Steps and side, from the best to the smallest. The side grows where there are few steps.
SIZES = ((32, 128), (16, 128), (8, 128), (8, 64), (8, 32), (4, 16))
FEWEST, MOST = 4, 16  # sub-cubes that the budget should come to
ENOUGH_DATA = 0.05  # the observed share from which a sub-cube is taken at once
ROUNDS, MOST_TRIED = 4, 4096  # the search for such ones, and for any data at all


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
        return group.run.sample(group.blocks, partial(SubCubes.of, layout), regions).result()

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
