"""Estimating a block of a cube: it is read with its halo, and filled without it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from filler_dist.encoding.durations import TOO_LONG
from filler_dist.layouts.base import Layout, Part, Rows
from filler_dist.layouts.grid.climatology import CELLS, Climatology, GridStats
from filler_dist.layouts.grid.cube import GridBlock
from filler_dist.layouts.grid.long_gaps import LONG, marks_of
from filler_dist.layouts.grid.sightings import SEEN, seen_by_then
from filler_dist.layouts.grid.windows import Windows, layer_moments
from filler_dist.layouts.imputer import BlockImputer, Estimated
from filler_dist.layouts.rows import KEPT
from filler_dist.methods.base import Loading
from filler_dist.methods.tiles import Moments, TilePredictor, for_tiles
from filler_dist.model import trial
from filler_dist.model.fit import Fit
from filler_dist.model.model import Fitted
from filler_dist.source import Values
from filler_dist.stats.statistics import Statistics

UNSEEN = "where their variable is never observed"
WAYS_TO_FILL = " (--empty-rows fill fills them all; --keep-missing, all outside a mask)"


@dataclass(frozen=True)
class GridContext:
    """What a block needs to know of the whole input. A model brings none of it."""

    climatology: Climatology
    statistics: Statistics  # of each variable
    layers: Moments
    windows: Windows | None  # None without a trained model

    @classmethod
    def of(cls, climatology: Climatology, stats: GridStats, runs_model: bool = True) -> Self:
        stats.check(climatology.layout)
        windows = Windows.of(climatology, stats) if climatology.tiling and runs_model else None
        return cls(climatology, stats.statistics, layer_moments(stats), windows)

    def __call__(
        self, layout: Layout, fitted: Fitted, block: Any, gathered: Values
    ) -> "GridImputer":
        return GridImputer(layout, fitted, block, gathered, self)


@dataclass(frozen=True)
class GridImputer(BlockImputer):
    layout: Layout
    block: GridBlock
    context: GridContext

    @property
    def is_screened(self) -> bool:
        """The context's scan has seen these very values, but of an angle only its components."""
        return self.layout.is_screened or not self.fit.angles

    @cached_property
    def fit(self) -> Fit:
        """With this input's statistics, but for angles: only their components were counted."""
        fit, scanned = self.fitted.fit, self.context.statistics
        is_angle = np.isin(np.arange(self.layout.width), fit.angles.columns)
        pairs = zip(vars(fit.statistics).values(), vars(scanned).values(), strict=True)
        known = Statistics(*(np.where(is_angle, old, new[: len(old)]) for old, new in pairs))
        return replace(fit, statistics=known)

    @cached_property
    def _cells(self) -> Moments:
        """Each (layers, 1, variables, y, x). For z-scores, those of the plain values."""
        feature = -1 if self.layout.standardize else 0
        climatology = self.context.climatology
        stored = self.block.crop([climatology.variable], self.gathered)[CELLS]
        return climatology.moments(stored)[:, None, feature]

    @cached_property
    def _layers(self) -> Moments:
        return self.context.layers[self.block.layers, None, :, None, None]

    def estimate(self, rows: Rows, todo: np.ndarray) -> Estimated:
        angles = self.fit.angles
        values, std, device, _ = self._estimate_expanded(angles.expand_mask(todo))
        std = None if std is None else angles.collapse_std(values, std)
        return Estimated(angles.collapse(values, self.fit.bounds), std, device)

    def _estimate_expanded(self, todo: np.ndarray) -> Estimated:
        block, windows, with_std = self.block, self.context.windows, self.layout.uncertainty
        if windows is None or not todo.any():
            means = np.where(self._cells.count > 0, self._cells.mean, self._layers.mean)
            std = block.as_rows(self._cells.std) if with_std else None
            return Estimated(block.as_rows(means), std)

        halo = windows.tiling.halo.cells
        y, x = (slice(span.start - halo, span.stop - halo) for span in block.inside[1:])
        plane = [len(span) - 2 * halo for span in block.extent[1:]]
        found = [np.zeros(todo.shape, np.float32) for _ in range(1 + with_std)]
        for layer, window in enumerate(windows.cut(block, self.gathered)):
            if not (cells := block.as_cube(todo)[layer]).any():
                continue
            wanted = np.zeros((*cells.shape[:2], *plane), bool)
            wanted[..., y, x] = cells
            tried = partial(trial.on_window, self.fit, window, wanted)
            answers = self.fitted.predictor(_load, tried)(window, wanted, with_std)
            for rows_of, answer in zip(found, answers, strict=False):
                np.copyto(block.as_cube(rows_of)[layer], answer[..., y, x], where=cells)
        values = found[0] + windows.tiling.origins if any(windows.tiling.origins) else found[0]
        return Estimated(values, found[1] if with_std else None, self.fitted.device)

    def reasons_to_leave(self, rows: Rows) -> Iterator[tuple[str, np.ndarray]]:
        if rows.kept is not None:
            yield KEPT, rows.kept
        if self.block.cube.fills_unseen:
            yield f"in layers {UNSEEN}", self._unseen(self._layers)
        else:
            way = WAYS_TO_FILL if self.block.cube.has_halo else ""
            unseen = self._unseen(self._cells)
            if SEEN in self.gathered:
                seen = seen_by_then(self.context.climatology, self.block, self.gathered)
                unseen = unseen & (~seen[:, : self.layout.width] | self._unseen(self._layers))
            yield f"{UNSEEN}, such as land{way}", unseen
        if LONG in self.gathered:
            marks = self.block.crop([marks_of(self.layout, self.block.cube)], self.gathered)[LONG]
            yield TOO_LONG, marks.reshape(rows.gaps.shape) > 0

    def _unseen(self, moments: Moments) -> np.ndarray:
        return self.block.as_rows(moments.count[:, :, : self.layout.width] == 0)

    def standard(self, part: Part) -> tuple[np.ndarray, np.ndarray]:
        cells, known = self._cells, self.context.statistics
        centre = np.where(cells.count > 0, cells.mean, known.mean[:, None, None])
        spread = np.where(cells.count > 0, cells.std, known.std[:, None, None])
        centre, spread = self.block.as_rows(centre), self.block.as_rows(spread)[:, part.span]
        if (angles := self.fit.angles).of(part.span):
            spread = angles.spread(centre)[:, angles.columns == part.span.start]
        centre = angles.collapse(centre, self.fit.bounds)
        return centre[:, part.span], np.where(spread > 0, spread, 1)


def _load(fit: Fit, loading: Loading) -> TilePredictor:
    return for_tiles(fit.abilities).load_tiles(fit.weights, loading.device)
