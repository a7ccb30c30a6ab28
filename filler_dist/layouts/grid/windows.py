"""Windows onto a cube, as a tiled method sees it, and which of them a fit trains on."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from dask.utils import format_bytes

from filler_dist.errors import InputError
from filler_dist.layouts.grid.climatology import (
    CELLS,
    Climatology,
    GridStats,
    window_values,
)
from filler_dist.layouts.grid.coarse import CoarseField
from filler_dist.layouts.grid.cube import GridBlock
from filler_dist.methods.tiles import COARSE, Moments, Tiling, Window
from filler_dist.source import Region, Values

SAMPLE_BYTES = 256_000_000
# The steps and the side of each window, where the sample cannot be the whole cube.
WINDOW_SIZES = (8, 160), (6, 128), (6, 0)
FEW_WINDOWS = 4
DRAWS = 8  # for each window wanted, since some draws fall in the same one


@dataclass(frozen=True)
class Windows:
    climatology: Climatology
    tiling: Tiling
    layers: Moments  # each (layers, variables)
    coarse: CoarseField
    for_training: bool  # then only the counted steps are seen

    @classmethod
    def of(cls, climatology: Climatology, stats: GridStats, for_training: bool = False) -> Self:
        assert climatology.tiling
        coarse = climatology.coarse(stats, for_training)
        return cls(climatology, climatology.tiling, layer_moments(stats), coarse, for_training)

    def block(self, region: Region) -> GridBlock:
        halo = self.tiling.training_halo if self.for_training else self.tiling.halo
        return self.climatology.cube.block(region, halo)

    def cut(self, block: GridBlock, gathered: Values) -> list[Window]:
        """One for each layer of a block."""
        return list(self._windows(block, gathered))

    def _windows(self, block: GridBlock, gathered: Values) -> Iterator[Window]:
        cube, features = block.cube, self.tiling.feature_count
        wanted, *plane = block.extent
        steps = np.clip(wanted, 0, len(cube.times) - 1)
        exists = steps == wanted
        times, counted = np.where(exists, cube.times[steps], np.nan), exists & cube.counted[steps]
        y, x = (np.array(span[::COARSE]) + (COARSE - 1) / 2 for span in plane)

        values = window_values(self.climatology.layout, block, gathered, self.tiling.origins)
        if self.for_training:
            values[:, ~counted] = np.nan
        stored = gathered[CELLS].astype(np.float32, copy=False)
        padding = [(0, 0)] * 3 + block.padding()[1:]
        moments = vars(self.climatology.moments(stored)[:, :features]).values()
        cells = Moments(*(np.pad(figure, padding) for figure in moments))
        composites = self.climatology.composites(stored)
        corner = padding[-2][0], padding[-1][0]
        slots, statics = self.climatology.slots, self.climatology.statics.read(block, gathered)
        slots = slots._replace(numbers=np.where(exists, slots.numbers[steps], -1))
        for n, layer in enumerate(block.layers):
            known = cells[n], self.layers[layer], composites[n], corner, slots, statics
            doubts = self.coarse.trust[layer, steps], self.coarse.carry
            coarse = self.coarse.at(layer, steps, y, x)
            yield Window(values[n], times, counted, *known, *doubts, *coarse)


def layer_moments(stats: GridStats) -> Moments:
    layers, variables = stats.layers, len(stats.gaps)
    return Moments(*(x.reshape(-1, variables) for x in (layers.count, layers.mean, layers.std)))


def choose_regions(windows: Windows, stats: GridStats, budget: int, seed: int) -> list[Region]:
    """The whole cube if it fits, else pieces where there is data. Chunks play no part."""
    climatology, cube = windows.climatology, windows.climatology.cube
    (layers, _, *plane), used = cube.shape, np.flatnonzero(cube.counted)
    first, steps = int(used[0]), int(used[-1] - used[0] + 1)
    counts = stats.patches.toarray()[1].reshape(climatology.patch_shape)
    counts[:, ~cube.counted] = 0

    def region(layer: int, corner: tuple[int, ...], size: tuple[int, ...]) -> Region:
        places = np.unravel_index(layer, [cube.sizes[dim] for dim in cube.layer_dims])
        found = {
            dim: slice(int(n), int(n) + 1) for dim, n in zip(cube.layer_dims, places, strict=True)
        }
        spans = zip((cube.step_dim, *cube.plane), corner, size, strict=True)
        return found | {dim: slice(start, start + length) for dim, start, length in spans if dim}

    def room_for(size: tuple[int, ...]) -> int:
        t, y, x = map(len, windows.block(region(0, (0, 0, 0), size)).extent)
        planes = climatology.layout.width * t + climatology.variable.sizes[CELLS]
        return 4 * (planes + len(climatology.statics.variables)) * y * x

    seen = np.flatnonzero(counts.any(axis=(1, 2, 3, 4)))
    if len(seen) * room_for(whole := (steps, *plane)) <= budget:
        return [region(layer, (first, 0, 0), whole) for layer in seen.tolist()]

    # Many variables, or a small sample, get smaller windows.
    for depth, side in WINDOW_SIZES:
        size = min(depth, steps), *(min(max(side, windows.tiling.tile + 16), n) for n in plane)
        if budget >= FEW_WINDOWS * room_for(size):
            break
    if not (count := budget // room_for(size)):
        raise InputError(
            f"One training window takes {format_bytes(room_for(size))}, and the sample has "
            f"{format_bytes(max(budget, 0))}. Raise --sample-size or --memory-limit, or fill fewer "
            "variables at once with --var."
        )
    rng = np.random.default_rng([seed, 5])
    # A rarely observed variable gets its share.
    odds = (counts / counts.sum(axis=(0, 1, 3, 4), keepdims=True).clip(1)).sum(axis=2)
    drawn = rng.choice(odds.size, DRAWS * count, p=odds.ravel() / odds.sum())
    layer, step, *patches = np.unravel_index(drawn, (layers, *odds.shape[1:]))
    y, x = (
        rng.integers(ends[n], ends[n + 1])
        for n, ends in zip(patches, climatology.edges, strict=True)
    )
    corners = (np.stack([step - first, y, x], axis=1) // size * size + (first, 0, 0)).tolist()
    chosen = list(dict.fromkeys(zip(layer.tolist(), map(tuple, corners), strict=True)))[:count]
    return [region(layer, corner, size) for layer, corner in sorted(chosen)]
