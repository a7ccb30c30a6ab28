"""Training batches: hide cells, work out the guides without them, and ask for them back."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from filler_dist.methods.guided.series.guides import Guides
from filler_dist.methods.guided.series.masks import hide
from filler_dist.methods.guided.series.network import gather
from filler_dist.methods.guided.series.sheets import SHEET_CELLS, Sheet

CROP = 64  # consecutive rows
POOL_CELLS = 2**21
REUSE = 2  # the times that a hidden cell is asked for, before others are hidden
RESERVED = 0.04  # the share of cells that are never asked for, and tell when to stop


class Lesson(NamedTuple):
    guides: Guides
    truth: Tensor  # (n, d) of the cells to ask for, and NaN elsewhere

    def batch(
        self, rows: Tensor, taps: Tensor, cells: int, rng: np.random.Generator
    ) -> list[Tensor]:
        """For (crops, steps) rows: a `Passage`, `Blanks` of that many cells, and their truth."""
        guides, steps = self.guides, torch.arange(rows.shape[1])
        room = guides.room[rows].minimum(torch.stack([steps, steps.flip(0)], 1)).flatten(0, 1)
        rows = rows.flatten()
        truth = self.truth.index_select(0, rows)
        asked = rng.permutation(np.flatnonzero(truth.isfinite().numpy()))[:cells]
        # A GPU wants one shape, so a batch with too few cells repeats them.
        chosen = torch.from_numpy(np.resize(asked, cells))
        row, column = chosen // truth.shape[1], chosen % truth.shape[1]
        core, clock, codes = (
            x.index_select(0, rows) for x in (guides.core, guides.clock, guides.codes)
        )
        around = gather(guides, taps, rows[row], column)
        return [core, clock, room, codes, row, column, around, truth[row, column]]


class Tutor:
    """Draws batches from a pool of lessons, which it renews before the network can learn them."""

    def __init__(
        self,
        sheets: list[Sheet],
        guide: Callable[[Sheet], Guides],
        taps: Tensor,
        cells_needed: int,
        rng: np.random.Generator,
    ) -> None:
        self.guide, self.taps, self.rng = guide, taps, rng
        total = sum(sheet.values.numel() for sheet in sheets)
        # Small data is laid out several times over, since a solve costs much the same.
        self.copies = max(1, min(SHEET_CELLS, cells_needed // REUSE) // total)
        self.sheets = sheets
        self.reserved = [self._reserve(sheet) for sheet in sheets]
        self.pool_cells = min(POOL_CELLS, max(1, cells_needed // REUSE))
        self.left = 0

    def _reserve(self, sheet: Sheet) -> Tensor:
        width, steps, segments = sheet.values.shape
        lots = torch.from_numpy(self.rng.random((width, -(-steps // 8), segments)))
        return (lots < RESERVED).repeat_interleave(8, 1)[:, :steps]

    def lesson(self, is_exam: bool) -> Lesson:
        lessons, cells = [], 0
        for place in self.rng.permutation(len(self.sheets)):
            sheet = self.sheets[place].repeated(self.copies)
            reserved, hidden = self.reserved[place].tile(self.copies), hide(sheet, self.rng)
            truth = sheet.values.where(hidden & (reserved == is_exam), torch.nan)
            lessons.append([*self.guide(sheet.without(hidden)), sheet.unfold(truth)])
            if (cells := cells + sheet.values.numel()) >= self.pool_cells:
                break
        *guides, truth = map(torch.cat, zip(*lessons, strict=True))
        return Lesson(Guides(*guides), truth)

    def draw(self, crops: int, cells: int) -> list[Tensor]:
        if self.left < crops * CROP:
            self.pool = self.lesson(False)
            self.left = REUSE * len(self.pool.truth)
        self.left -= crops * CROP
        rows = self.rng.integers(len(self.pool.truth), size=(crops, 1)) + np.arange(CROP)
        return self.pool.batch(
            torch.from_numpy(rows % len(self.pool.truth)), self.taps, cells, self.rng
        )
