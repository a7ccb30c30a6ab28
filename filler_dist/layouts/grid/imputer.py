"""Pass 2 over a cube: a block is read with its margin, and filled without it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from filler_dist.layouts.base import Part, Rows
from filler_dist.layouts.grid.climatology import CELLS, Climatology, GridStats
from filler_dist.layouts.grid.cube import GridBlock
from filler_dist.layouts.grid.windows import Windows, layer_moments
from filler_dist.methods.base import Estimates
from filler_dist.methods.tiles import Moments
from filler_dist.model.fit import Fit
from filler_dist.pipeline.fill import Filled, Filling
from filler_dist.source import Region, Values
from filler_dist.stats.statistics import Statistics

UNSEEN = "where their variable is never observed"
WAYS_TO_FILL = " (--empty-rows fill fills them all; --keep-missing, all outside a mask)"


@dataclass(frozen=True)
class GridContext:
    """What a block needs to know of the whole input. A tiled model brings none of it."""

    counting: Climatology
    statistics: Statistics  # of each variable
    layers: Moments
    windows: Windows | None  # None for `mean`

    @classmethod
    def of(cls, counting: Climatology, census: GridStats) -> Self:
        windows = Windows.of(counting, census) if counting.tiling else None
        return cls(counting, census.survey.statistics, layer_moments(census), windows)

    def frame(self, region: Region) -> GridBlock:
        return self.counting.cube.frame(region, self.counting.fill_reach)

    def filling(self, plain: Filling, frame: GridBlock, gathered: Values) -> "CubeFilling":
        own = plain.layout, plain.model, plain.number, plain.settings
        return CubeFilling(*own, self, frame, gathered)

    def fill(self, plain: Filling, frame: GridBlock, gathered: Values) -> Filled:
        filling = self.filling(plain, frame, gathered)
        return filling(filling.block)


@dataclass(frozen=True)
class CubeFilling(Filling):
    """The filling of one block."""

    around: GridContext
    frame: GridBlock
    gathered: Values

    @cached_property
    def fit(self) -> Fit:
        """With this input's statistics, but for angles: only their components were counted."""
        fit = self.model.fits[self.number]
        is_angle = np.isin(np.arange(self.layout.width), fit.angles.columns)
        pairs = zip(
            vars(fit.statistics).values(), vars(self.around.statistics).values(), strict=True
        )
        known = Statistics(*(np.where(is_angle, old, new[: len(old)]) for old, new in pairs))
        return replace(fit, statistics=known)

    @cached_property
    def block(self) -> Values:
        return {
            v.name: self.frame.crop(v, self.gathered[v.name]) for v in self.around.counting.inputs
        }

    @cached_property
    def _cells(self) -> Moments:
        """Each (layers, 1, variables, y, x). For z-scores, those of the plain values."""
        feature = -1 if self.layout.standardize else 0
        return self.around.counting.moments(self.block[CELLS])[:, None, feature]

    @cached_property
    def _layers(self) -> Moments:
        return self.around.layers[self.frame.layers, None, :, None, None]

    def _estimate(self, rows: Rows, todo: np.ndarray) -> tuple[Estimates, str]:
        angles = self.fit.angles
        (values, std), device = self._estimate_expanded(angles.expand_mask(todo))
        std = angles.collapse_std(values, std) if self.layout.uncertainty else std
        return Estimates(angles.collapse(values, self.fit.bounds), std), device

    def _estimate_expanded(self, todo: np.ndarray) -> tuple[Estimates, str]:
        windows, nothing = self.around.windows, np.full((1, self.layout.width), np.nan)
        if windows is None or not todo.any():
            means = np.where(self._cells.count > 0, self._cells.mean, self._layers.mean)
            std = self.frame.as_rows(self._cells.std) if self.layout.uncertainty else nothing
            return Estimates(self.frame.as_rows(means), std), ""

        predictor, device = self.model.predictor(self.number, self.settings)
        with_std, halo = self.settings.uncertainty, self.frame.reach.halo
        y, x = (slice(span.start - halo, span.stop - halo) for span in self.frame.inside[1:])
        plane = [len(span) - 2 * halo for span in self.frame.outer[1:]]
        found = [np.zeros(todo.shape, np.float32) for _ in range(1 + with_std)]
        for layer, window in enumerate(windows.cut(self.frame, self.gathered)):
            cells = self.frame.as_cube(todo)[layer]
            wanted = np.zeros((*cells.shape[:2], *plane), bool)
            wanted[..., y, x] = cells
            answers = predictor(window, wanted, with_std) if cells.any() else ()
            for rows_of, answer in zip(found, answers, strict=False):
                np.copyto(self.frame.as_cube(rows_of)[layer], answer[..., y, x], where=cells)
        values = found[0] + windows.tiling.origins if any(windows.tiling.origins) else found[0]
        return Estimates(values, found[1] if with_std else nothing), device

    def _reasons_to_leave(self, rows: Rows) -> Iterator[tuple[str, np.ndarray]]:
        if rows.kept is not None:
            yield "under --keep-missing", rows.kept
        if self.frame.cube.fills_unseen:
            yield f"in layers {UNSEEN}", self._unseen(self._layers)
        else:
            way = "" if self.settings.method == "mean" else WAYS_TO_FILL
            yield f"{UNSEEN}, such as land{way}", self._unseen(self._cells)

    def _unseen(self, moments: Moments) -> np.ndarray:
        return self.frame.as_rows(moments.count[:, :, : self.layout.width] == 0)

    def _standard(self, part: Part) -> tuple[np.ndarray, np.ndarray]:
        cells, known = self._cells, self.around.statistics
        centre = np.where(cells.count > 0, cells.mean, known.mean[:, None, None])
        spread = np.where(cells.count > 0, cells.std, known.std[:, None, None])
        centre, spread = self.frame.as_rows(centre), self.frame.as_rows(spread)[:, part.span]
        if (angles := self.fit.angles).of(part.span):
            spread = angles.spread(centre)[:, angles.columns == part.span.start]
        centre = angles.collapse(centre, self.fit.bounds)
        return centre[:, part.span], np.where(spread > 0, spread, 1)
