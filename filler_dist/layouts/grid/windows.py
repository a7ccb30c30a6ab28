"""Windows onto a cube, as a tiled method sees it, and which of them a fit trains on."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from dask.utils import format_bytes

from filler_dist.errors import InputError
from filler_dist.layouts.grid.climatology import (
    CELLS,
    MOMENTS,
    Climatology,
    GridStats,
    window_values,
)
from filler_dist.layouts.grid.coarse import CoarseField
from filler_dist.layouts.grid.cube import GridBlock
from filler_dist.methods.guided.grid.tiling import Tiling
from filler_dist.methods.tiles import Moments, Window
from filler_dist.source import Region, Values

SAMPLE_BYTES = 192_000_000
SAMPLE_STEPS, SAMPLE_SIDE = 6, 128  # of each window, where the sample cannot be the whole cube
DRAWS = 8  # for each window wanted, since some draws fall in the same one


@dataclass(frozen=True)
class Windows:
    counting: Climatology
    tiling: Tiling
    layers: Moments  # each (layers, variables)
    backdrop: CoarseField
    for_training: bool  # then only the counted steps are seen

    @classmethod
    def of(cls, counting: Climatology, census: GridStats, for_training: bool = False) -> Self:
        assert counting.tiling
        backdrop = counting.backdrop(census, for_training)
        return cls(counting, counting.tiling, layer_moments(census), backdrop, for_training)

    def frame(self, region: Region) -> GridBlock:
        return self.counting.cube.frame(region, self.tiling.reach)

    def cut(self, frame: GridBlock, gathered: Values) -> list[Window]:
        """One for each layer of a frame."""
        return list(self._windows(frame, gathered))

    def _windows(self, frame: GridBlock, gathered: Values) -> Iterator[Window]:
        cube, stride, features = frame.cube, frame.reach.stride, self.tiling.feature_count
        wanted, *plane = frame.outer
        steps = np.clip(wanted, 0, len(cube.times) - 1)
        exists = steps == wanted
        times, counted = np.where(exists, cube.times[steps], np.nan), exists & cube.counted[steps]
        y, x = (np.array(span[::stride]) + (stride - 1) / 2 for span in plane)

        values = window_values(self.counting.layout, frame, gathered, self.tiling.origins)
        if self.for_training:
            values[:, ~counted] = np.nan
        stored = gathered[CELLS].astype(np.float32, copy=False)
        stored = np.pad(stored, [(0, 0)] * (stored.ndim - 2) + frame.padding()[1:])
        cells = self.counting.moments(stored)[:, :features]
        for n, layer in enumerate(frame.layers):
            coarse = self.backdrop.at(layer, steps, y, x)
            yield Window(values[n], times, counted, cells[n], self.layers[layer], *coarse)


def layer_moments(census: GridStats) -> Moments:
    layers, variables = census.layers, len(census.survey.gaps)
    return Moments(*(x.reshape(-1, variables) for x in (layers.count, layers.mean, layers.std)))


def choose_regions(windows: Windows, census: GridStats, budget: int, seed: int) -> list[Region]:
    """The whole cube if it fits, else pieces where there is data. Chunks play no part."""
    counting, cube = windows.counting, windows.counting.cube
    (layers, _, *plane), used = cube.shape, np.flatnonzero(cube.counted)
    first, steps = int(used[0]), int(used[-1] - used[0] + 1)
    counts = census.patches.toarray()[1].reshape(counting.patch_shape)
    counts[:, ~cube.counted] = 0

    def region(layer: int, corner: tuple[int, ...], size: tuple[int, ...]) -> Region:
        places = np.unravel_index(layer, [cube.sizes[dim] for dim in cube.layer_dims])
        found = {
            dim: slice(int(n), int(n) + 1) for dim, n in zip(cube.layer_dims, places, strict=True)
        }
        spans = zip((cube.step_dim, *cube.plane), corner, size, strict=True)
        return found | {dim: slice(start, start + length) for dim, start, length in spans if dim}

    def room_for(size: tuple[int, ...]) -> int:
        t, y, x = map(len, windows.frame(region(0, (0, 0, 0), size)).outer)
        return 4 * counting.layout.width * (t + MOMENTS * counting.feature_count) * y * x

    seen = np.flatnonzero(counts.any(axis=(1, 2, 3, 4)))
    if len(seen) * room_for(whole := (steps, *plane)) <= budget:
        return [region(layer, (first, 0, 0), whole) for layer in seen.tolist()]

    side = max(SAMPLE_SIDE, 2 * windows.tiling.tile)
    size = min(SAMPLE_STEPS, steps), *(min(side, n) for n in plane)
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
        rng.integers(ends[n], ends[n + 1]) for n, ends in zip(patches, counting.edges, strict=True)
    )
    corners = (np.stack([step - first, y, x], axis=1) // size * size + (first, 0, 0)).tolist()
    chosen = list(dict.fromkeys(zip(layer.tolist(), map(tuple, corners), strict=True)))[:count]
    return [region(layer, corner, size) for layer, corner in sorted(chosen)]
