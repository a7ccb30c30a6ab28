"""The windows that a fit sees, and where tiles lie in them."""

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
        halo, boxes = tiling.halo.steps, [interior(window, tiling) for window in windows]
        self.steps = [
            TilePosition(number, step, boxes[number])
            for number, window in enumerate(windows)
            for step in range(halo, len(window.times) - halo)
            if window.counted[step]
        ]
        # A training tile lies within every window, and is made of whole strides.
        side = tiling.tile + -tiling.tile % STRIDE
        self.size = min(side, *(x.height for x in boxes)), min(side, *(x.width for x in boxes))
        # Running counts of the observed cells, by squares of a stride's side.
        self._by_square = [_by_square(self.observed(step)).cumsum() for step in self.steps]
        self._by_step = np.cumsum([0, *(counts[-1] for counts in self._by_square)])
        self.cells = int(self._by_step[-1])

    def observed(self, position: TilePosition) -> np.ndarray:
        return ~np.isnan(position.box.of(self.windows[position.window].values[position.step]))

    def ever_observed(self, position: TilePosition) -> np.ndarray:
        return position.box.of(self.windows[position.window].cells.count[VALUE]) > 0

    def has_neighbours(self, position: TilePosition) -> bool:
        steps = position.step + np.array(OFFSETS[1:])
        return not np.isnan(self.windows[position.window].times[steps]).all()

    def draw(self, rng: np.random.Generator) -> TilePosition:
        """A tile about an observed cell. It may overhang, so that a fit sees the cube's edges."""
        cell = rng.integers(self.cells)
        index = int(self._by_step.searchsorted(cell, "right")) - 1
        square = int(self._by_square[index].searchsorted(cell - self._by_step[index], "right"))
        window, step, box = self.steps[index]
        centre = divmod(square, box.width // STRIDE)

        def start(at: int, side: int, extent: int) -> int:
            cells = (at - int(rng.integers(side // STRIDE))) * STRIDE
            return min(max(cells, -OVERHANG), extent - side + OVERHANG)

        top, left = map(start, centre, self.size, box[2:])
        return TilePosition(window, step, Box(box.top + top, box.left + left, *self.size))

    def cover(self, side: int) -> list[TilePosition]:
        """Tiles of at most this side that hold every cell once."""
        return [x._replace(box=part) for x in self.steps for part in x.box.split(side)]


def _by_square(cells: np.ndarray) -> np.ndarray:
    _, height, width = cells.shape
    return cells.reshape(-1, height // STRIDE, STRIDE, width // STRIDE, STRIDE).sum(axis=(0, 2, 4))
