"""The guides of a step: estimates that draw on the whole record, and on static fields.

A cell's history gives a first one. A regression of the step's shown cells on the composites then
finds the mix of other times that it resembles, region by region.
"""

from functools import cached_property

import numpy as np

from filler_dist.methods.guided.grid import squares
from filler_dist.methods.guided.grid.excerpts import (
    ALL,
    SOME,
    Excerpt,
    by_square,
    empty,
    statics_of,
)
from filler_dist.methods.guided.grid.regression import EMPTY, Regression, products_of
from filler_dist.methods.guided.grid.scenes import Box, Guide, gains
from filler_dist.methods.guided.grid.squares import SQUARE, to_field, to_squares

PART_SIDE = 176  # of the cells that are worked on together, so that they stay in the cache
# Each ridge is the share of shown cells at which its term counts half.
OFFSET_RIDGE, LEAST_CARRY = 0.02, 0.05
TERRAIN_RIDGE, TERRAIN_OFFSET_RIDGE = 0.003, 1e-4
FAINT = 1e-3  # the same for a misfit


class RegionalGuides:
    """Of an excerpt's steps in a box of whole squares, whose outer `REACH` only informs the rest.

    With an (h, w) mask of the box, they are as if those cells were gaps.
    """

    def __init__(self, excerpt: Excerpt, box: Box, hidden: np.ndarray | None = None) -> None:
        self.excerpt, self.box, self.hidden = excerpt, box, hidden
        # Of the fields: one, the static ones, and the target.
        statics = 2 * len(excerpt.window.statics)
        self.terrain_fields = [0, *range(-1 - statics, 0)] if statics else []
        main, terrain = self._products()
        solved = zip(*map(self._solve, excerpt.steps, main), strict=True)
        self.weights, self.quality = (np.stack(by_step, axis=2) for by_step in solved)
        self.terrain = np.stack([*map(self._solve_terrain, terrain)], axis=2)

    def write(self, box: Box, out: np.ndarray) -> None:
        """Fill in (steps, guides, h, w), for some of the inner squares."""
        for part in box.split(PART_SIDE, SQUARE):
            place = self._place(part.grown(SQUARE))
            weights, terrain, quality = (
                squares.around(x[place]) for x in (self.weights, self.terrain, self.quality)
            )
            for step, (fields, _, _, recall) in enumerate(self.excerpt.fields(part, ALL)):
                change = squares.blend(weights[..., step, :], fields[..., :-1, :])
                share, misfit = np.moveaxis(quality[..., step, :], -1, 0) @ squares.SHARES
                planes = Guide(*part.within(box).of(out[step]))
                to_field(recall.expected + change, planes.estimate)
                to_field(change, planes.change)
                to_field(recall.is_known, planes.known)
                to_field(recall.nearness, planes.nearness)
                to_field(share, planes.share)
                to_field(misfit, planes.misfit)
                if self.terrain_fields:
                    statics = fields[..., self.terrain_fields[:-1], :]
                    to_field(squares.blend(terrain[..., step, :], statics), planes.terrain)

    def _place(self, part: Box) -> tuple[slice, slice]:
        top, left, rows, columns = (length // SQUARE for length in part.within(self.box))
        return slice(top, top + rows), slice(left, left + columns)

    def _products(self) -> tuple[np.ndarray, np.ndarray]:
        """(steps, rows, columns, fields, fields), for the estimate and for the terrain."""
        excerpt, window = self.excerpt, self.excerpt.window
        shape = len(excerpt.steps), self.box.height // SQUARE, self.box.width // SQUARE
        counts = excerpt.references + 2 * len(window.statics) + 2, len(self.terrain_fields)
        main, terrain = (np.zeros((*shape, count, count), np.float32) for count in counts)
        for part in self.box.split(PART_SIDE, SQUARE):
            if np.isnan(part.of(window.values[:, excerpt.variable])[excerpt.steps]).all():
                continue
            place, is_shown = self._place(part), self._shown(part)
            for step, (fields, values, seen, recall) in enumerate(excerpt.fields(part, SOME)):
                fields[..., -1, :] = values - recall.expected
                main[step, *place] = products_of(fields, seen * is_shown * recall.is_known)
                if self.terrain_fields:
                    fields[..., -1, :] = values
                    statics = fields[..., self.terrain_fields, :]
                    terrain[step, *place] = products_of(statics, seen * is_shown)
        return main, terrain

    def _shown(self, part: Box) -> np.ndarray | int:
        if self.hidden is None:
            return 1
        mask = ~part.within(self.box).of(self.hidden[None])
        return to_squares(mask, empty(part, 1, SOME))[..., 0, :]

    def _solve(self, step: int, products: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The fields' weights; and the share of shown cells, with their misfit."""
        excerpt, regression = self.excerpt, Regression.of(products)
        window, variable, variances = excerpt.window, excerpt.variable, regression.variances
        # A reference that is flat where it is shown need not be so under the cloud.
        own = variances[..., : excerpt.references]
        sizes = (own + own.mean(axis=-1, keepdims=True) + variances[..., -1:]) / 3
        ridges = excerpt.memory.ridge * np.concatenate([sizes, self._static_sizes], axis=-1)
        far = by_square(self.box, window.coarse_departure[step, variable]) * gains(window)[variable]
        usual = far[..., None] if self.hidden is None else 0  # it would give hidden cells away
        offset_ridge = OFFSET_RIDGE / max(window.carry[variable], LEAST_CARRY)
        weights, left = regression.solve(ridges, offset_ridge, window.trust[step, variable], usual)
        share = regression.share
        return weights, np.concatenate([share, np.sqrt(left * share / (share + FAINT))], axis=-1)

    def _solve_terrain(self, products: np.ndarray) -> np.ndarray:
        if not self.terrain_fields:
            return products.sum(axis=-1)  # no weights
        ridges = TERRAIN_RIDGE * self._static_sizes
        return Regression.of(products).solve(ridges, TERRAIN_OFFSET_RIDGE)[0]

    @cached_property
    def _static_sizes(self) -> np.ndarray:
        """Their variances around each square, shown or not."""
        fields = statics_of(self.excerpt.window, self.box, SOME).astype(np.float64)
        count, sums, powers = (squares.blur(np.mean(fields**n, axis=-1)) for n in range(3))
        return ((powers / count - (sums / count) ** 2).clip(0) + EMPTY).astype(np.float32)
