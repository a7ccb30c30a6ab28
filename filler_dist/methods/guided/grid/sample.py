"""The windows that a fit sees, and where tiles lie in them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from filler_dist.methods.guided.grid.scenes import OFFSETS, Box, interior
from filler_dist.methods.guided.grid.tiling import STRIDE, VALUE, GuidedTiling
from filler_dist.methods.tiles import Window

OVERHANG = 16


class TilePosition(NamedTuple):
    window: int
    step: int
    box: Box


class TileSample:
    """Only the counted steps of the windows' interiors are learned from."""

    def __init__(self, windows: list[Window], tiling: GuidedTiling) -> None:
        self.windows, self.tiling = windows, tiling
        self.variables = windows[0].values.shape[1]
        margin = tiling.halo.steps
        self.steps = [
            TilePosition(number, step, interior(window, tiling))
            for number, window in enumerate(windows)
            for step in range(margin, len(window.times) - margin)
            if window.counted[step]
        ]
        # Running counts of the observed cells, by squares of a stride's side.
        self._by_square = [_by_square(self.observed(step)).cumsum() for step in self.steps]
        self._by_step = np.cumsum([0, *(counts[-1] for counts in self._by_square)])
        self.cells = int(self._by_step[-1])

    def observed(self, place: TilePosition) -> np.ndarray:
        return ~np.isnan(place.box.of(self.windows[place.window].values[place.step]))

    def ever_observed(self, place: TilePosition) -> np.ndarray:
        return place.box.of(self.windows[place.window].cells.count[VALUE]) > 0

    def has_neighbours(self, place: TilePosition) -> bool:
        steps = place.step + np.array(OFFSETS[1:])
        return not np.isnan(self.windows[place.window].times[steps]).all()

    def fitted(self, side: int) -> tuple[int, int]:
        """The height and width of a tile that lies within every window, in whole strides."""
        side += -side % STRIDE
        boxes = [interior(window, self.tiling) for window in self.windows]
        return min(side, *(box.height for box in boxes)), min(side, *(box.width for box in boxes))

    def draw(self, size: tuple[int, int], rng: np.random.Generator) -> TilePosition:
        """A tile about an observed cell. It may overhang, so that a fit sees the cube's edges."""
        cell = rng.integers(self.cells)
        index = int(self._by_step.searchsorted(cell, "right")) - 1
        square = int(self._by_square[index].searchsorted(cell - self._by_step[index], "right"))
        window, step, box = self.steps[index]
        centre = divmod(square, box.width // STRIDE)
        top, left = (
            int(
                np.clip(
                    (at - rng.integers(side // STRIDE)) * STRIDE,
                    -OVERHANG,
                    extent - side + OVERHANG,
                )
            )
            for at, side, extent in zip(centre, size, box[2:], strict=True)
        )
        return TilePosition(window, step, Box(box.top + top, box.left + left, *size))

    def cover(self, size: tuple[int, int]) -> Iterator[TilePosition]:
        """Tiles of at most this size that hold every cell once."""
        for window, step, box in self.steps:
            for part in box.split(*size):
                yield TilePosition(window, step, part)


def _by_square(cells: np.ndarray) -> np.ndarray:
    _, height, width = cells.shape
    return cells.reshape(-1, height // STRIDE, STRIDE, width // STRIDE, STRIDE).sum(axis=(0, 2, 4))
