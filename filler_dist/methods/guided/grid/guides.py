"""The guides of a step: estimates that draw on the whole record, and on static fields.

A cell's history gives a first one. A regression of the step's shown cells on the composites then
finds the mix of other times that it resembles, region by region.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from filler_dist.methods.guided.grid import squares
from filler_dist.methods.guided.grid.history import History, Memory, Recall
from filler_dist.methods.guided.grid.regression import EMPTY, Regression, products_of
from filler_dist.methods.guided.grid.scenes import Box, Guide, gains, units
from filler_dist.methods.guided.grid.squares import SQUARE, to_field, to_squares
from filler_dist.methods.guided.grid.tiling import STRIDE, GuidedTiling
from filler_dist.methods.tiles import Window

ALL, SOME = SQUARE**2, SQUARE**2 // 4  # of a square's cells; a regression needs only some
PART_SIDE = 176  # of the cells that are worked on together, so that they stay in the cache
OFFSET_RIDGE = 0.03  # the share of shown cells at which the intercept counts half
STATIC_RIDGE = 0.003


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
        planes = _empty(box, len(times) + len(slots.times), cells)
        values, composites = np.split(planes, [len(times)], axis=-2)
        self.tiling.compress_one(
            to_squares(box.of(window.values[span, variable]), values), variable
        )
        to_squares(self._composites(box), composites)
        planes -= units(window)[0][variable].item()
        planes *= gains(window)[variable].item()
        for step in self.lost:
            slot = window.slots.numbers[step]
            values[..., step - self.first, :] = composites[..., slot : slot + 1, :] = np.nan
        cover = _by_square(box, window.coarse_cover[span, variable])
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

    def fields(self, box: Box, cells: int) -> Iterator["_Fields"]:
        """For each step. They share their memory."""
        history, statics = self.history(box, cells), _statics(self.window, box, cells)
        fields = _empty(box, self.references + statics.shape[-2] + 2, cells)
        ones, references, fixed, _ = np.split(fields, [1, 1 + self.references, -1], axis=-2)
        ones[:], fixed[:] = 1, statics
        for step in (step - self.first for step in self.steps):
            recall = history.recall(step, self.tiling.halo.steps, self.memory, references)
            yield _Fields(fields, history.values[..., step, :], history.seen[..., step, :], recall)


class _Fields(NamedTuple):
    fields: np.ndarray  # one, the references, the static fields, and room for what they explain
    values: np.ndarray
    seen: np.ndarray
    recall: Recall


class RegionalGuides:
    """Of an excerpt's steps in a box of whole squares, whose outer `REACH` only informs the rest.

    With an (h, w) mask of the box, they are as if those cells were gaps.
    """

    def __init__(self, excerpt: Excerpt, box: Box, hidden: np.ndarray | None = None) -> None:
        self.excerpt, self.box, self.is_real = excerpt, box, hidden is None
        # The terrain is what the static fields alone make of a step.
        self.terrain_fields = [0, *range(-1 - 2 * len(excerpt.window.statics), 0)]
        solved = [self._solve(*x) for x in zip(excerpt.steps, *self._products(hidden), strict=True)]
        self.weights, self.terrain, self.quality = (
            np.stack(x, 2) for x in zip(*solved, strict=True)
        )

    def write(self, box: Box, out: np.ndarray) -> None:
        """Fill in (steps, guides, h, w), for some of the inner squares."""
        for part in box.split(PART_SIDE, SQUARE):
            top, left, rows, columns = (x // SQUARE for x in part.grown(SQUARE).within(self.box))
            weights, terrain, quality = (
                squares.around(x[top : top + rows, left : left + columns])
                for x in (self.weights, self.terrain, self.quality)
            )
            for step, (fields, _, _, recall) in enumerate(self.excerpt.fields(part, ALL)):
                change = squares.blend(weights[..., step, :], fields[..., :-1, :])
                share, misfit = np.moveaxis(quality[..., step, :], -1, 0) @ squares.SHARES
                statics = fields[..., self.terrain_fields[:-1], :] if terrain.size else None
                found = Guide(
                    estimate=recall.expected + change,
                    change=change,
                    terrain=statics
                    if statics is None
                    else squares.blend(terrain[..., step, :], statics),
                    known=recall.is_known,
                    nearness=recall.nearness,
                    share=share,
                    misfit=misfit,
                )
                for field, plane in zip(found, part.within(box).of(out[step]), strict=True):
                    if field is not None:
                        to_field(field, plane)

    def _products(self, hidden: np.ndarray | None) -> list[np.ndarray]:
        """(steps, rows, columns, fields, fields), for the guide and for the terrain."""
        excerpt, has_statics = self.excerpt, bool(len(self.excerpt.window.statics))
        counts = (
            excerpt.references + len(self.terrain_fields),
            len(self.terrain_fields) * has_statics,
        )
        shape = len(excerpt.steps), self.box.height // SQUARE, self.box.width // SQUARE
        totals = [np.zeros((*shape, count, count), np.float32) for count in counts]
        for part in self.box.split(PART_SIDE, SQUARE):
            if np.isnan(part.of(excerpt.window.values[:, excerpt.variable])[excerpt.steps]).all():
                continue
            top, left, rows, columns = (x // SQUARE for x in part.within(self.box))
            main, terrain = (x[:, top : top + rows, left : left + columns] for x in totals)
            is_shown: np.ndarray | int = 1
            if hidden is not None:
                mask = ~part.within(self.box).of(hidden[None])
                is_shown = to_squares(mask, _empty(part, 1, SOME))[..., 0, :]
            for step, (fields, values, seen, recall) in enumerate(excerpt.fields(part, SOME)):
                fields[..., -1, :] = values - recall.expected
                main[step] = products_of(fields, seen * is_shown * recall.is_known)
                if has_statics:
                    fields[..., -1, :] = values
                    terrain[step] = products_of(
                        fields[..., self.terrain_fields, :], seen * is_shown
                    )
        return totals

    def _solve(self, step: int, main: np.ndarray, terrain: np.ndarray) -> tuple[np.ndarray, ...]:
        excerpt, regression = self.excerpt, Regression.of(main)
        # A reference that is flat where it is shown need not be so under the cloud.
        own, target = (
            regression.variances[..., : excerpt.references],
            regression.variances[..., -1:],
        )
        sizes = (own + own.mean(axis=-1, keepdims=True) + target) / 3
        ridges = excerpt.memory.ridge * np.concatenate([sizes, self._static_sizes], axis=-1)
        window, variable = excerpt.window, excerpt.variable
        # In training, this would give the hidden cells away.
        far = (
            _by_square(self.box, window.coarse_departure[step, variable])[..., None] * self.is_real
        )
        far *= gains(window)[variable]
        weights, left = regression.solve(ridges, OFFSET_RIDGE, window.trust[step, variable], far)
        share = regression.share
        quality = np.concatenate([share, np.sqrt(left * share / (share + 1e-3))], axis=-1)
        if not terrain.size:
            return weights, weights[..., :0], quality
        slopes, _ = Regression.of(terrain).solve(STATIC_RIDGE * self._static_sizes, 1e-4)
        return weights, slopes, quality

    @cached_property
    def _static_sizes(self) -> np.ndarray:
        """Their variances around each square, shown or not."""
        fields = _statics(self.excerpt.window, self.box, SOME).astype(np.float64)
        count, sums, powers = (squares.blur(np.mean(fields**n, axis=-1)) for n in range(3))
        return ((powers / count - (sums / count) ** 2).clip(0) + EMPTY).astype(np.float32)


def _statics(window: Window, box: Box, cells: int) -> np.ndarray:
    """Each field, and then where each has a value."""
    fields = _empty(box, 2 * len(window.statics), cells)
    if fields.size:
        values, is_known = np.split(fields, 2, axis=-2)
        is_known[:] = ~np.isnan(to_squares(box.of(window.statics), values))
        np.nan_to_num(values, copy=False)
    return fields


def _by_square(box: Box, coarse: np.ndarray) -> np.ndarray:
    return box.of(coarse, STRIDE)[..., :: SQUARE // STRIDE, :: SQUARE // STRIDE]


def _empty(box: Box, count: int, cells: int) -> np.ndarray:
    return np.empty((box.height // SQUARE, box.width // SQUARE, count, cells), np.float32)
