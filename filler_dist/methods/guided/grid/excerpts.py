"""A window's steps, composites and static fields, read as squares in a scene's units."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from filler_dist.methods.guided.grid.history import History, Memory, Recall
from filler_dist.methods.guided.grid.scenes import Box, gains, units
from filler_dist.methods.guided.grid.squares import SQUARE, to_squares
from filler_dist.methods.guided.grid.tiling import STRIDE, GuidedTiling
from filler_dist.methods.tiles import Window

ALL, SOME = SQUARE**2, SQUARE**2 // 4  # of a square's cells; a regression needs only some


class Fields(NamedTuple):
    fields: np.ndarray  # one, the references, the static fields, and room for what they explain
    values: np.ndarray
    seen: np.ndarray
    recall: Recall


@dataclass(frozen=True)
class Excerpt:
    """One variable of a window, for some steps. The `lost` ones are as if they were missing."""

    window: Window
    tiling: GuidedTiling
    variable: int
    memory: Memory
    steps: Sequence[int]  # in order
    lost: Sequence[int] = ()

    @property
    def first(self) -> int:
        """The step that a history begins with."""
        return self.steps[0] - self.tiling.halo.steps

    @property
    def references(self) -> int:
        return 3 + self.memory.compares * len(self.window.slots.times)

    def history(self, box: Box, cells: int) -> History:
        window, variable = self.window, self.variable
        span = slice(self.first, self.steps[-1] + self.tiling.halo.steps + 1)
        slots, times = window.slots._replace(numbers=window.slots.numbers[span]), window.times[span]
        planes = empty(box, len(times) + len(slots.times), cells)
        values, composites = np.split(planes, [len(times)], axis=-2)
        to_squares(box.of(window.values[span, variable]), values)
        self.tiling.compress_one(values, variable)
        to_squares(self._composites(box), composites)
        planes -= units(window)[0][variable].item()
        planes *= gains(window)[variable].item()
        for step in self.lost:
            slot = window.slots.numbers[step]
            values[..., step - self.first, :] = composites[..., slot : slot + 1, :] = np.nan
        cover = by_square(box, window.coarse_cover[span, variable])
        return History(planes, times, cover.transpose(1, 2, 0), slots, self.memory)

    def _composites(self, box: Box) -> np.ndarray:
        stored = self.window.composites[:, self.variable]
        whole = Box(*self.window.corner, *stored.shape[1:])
        if (common := box.overlap(whole)) == box:
            return box.within(whole).of(stored)
        padded = np.full((len(stored), *box[2:]), np.nan, np.float32)
        if common:
            common.within(box).of(padded)[:] = common.within(whole).of(stored)
        return padded

    def fields(self, box: Box, cells: int) -> Iterator[Fields]:
        """For each step. They share their memory."""
        history, statics = self.history(box, cells), statics_of(self.window, box, cells)
        fields = empty(box, self.references + statics.shape[-2] + 2, cells)
        ones, references, fixed, _ = np.split(fields, [1, 1 + self.references, -1], axis=-2)
        ones[:], fixed[:] = 1, statics
        for step in (step - self.first for step in self.steps):
            recall = history.recall(step, self.tiling.halo.steps, self.memory, references)
            yield Fields(fields, history.values[..., step, :], history.seen[..., step, :], recall)


def statics_of(window: Window, box: Box, cells: int) -> np.ndarray:
    """Each field, and then where each has a value."""
    fields = empty(box, 2 * len(window.statics), cells)
    if fields.size:
        values, is_known = np.split(fields, 2, axis=-2)
        is_known[:] = ~np.isnan(to_squares(box.of(window.statics), values))
        np.nan_to_num(values, copy=False)
    return fields


def by_square(box: Box, coarse: np.ndarray) -> np.ndarray:
    return box.of(coarse, STRIDE)[..., :: SQUARE // STRIDE, :: SQUARE // STRIDE]


def empty(box: Box, count: int, cells: int) -> np.ndarray:
    return np.empty((box.height // SQUARE, box.width // SQUARE, count, cells), np.float32)
