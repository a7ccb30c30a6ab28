"""Training batches: hide cells, work out the guides without them, and ask for them back."""

from collections.abc import Callable, Iterator
from itertools import chain, count

import numpy as np
import torch
from torch import Tensor

from filler_dist.methods.guided.series.guides import Guides
from filler_dist.methods.guided.series.masks import hide
from filler_dist.methods.guided.series.network import Blanks, Passage, gather
from filler_dist.methods.guided.series.sheets import SHEET_CELLS, Sheet

CROP = 64  # consecutive rows
POOL_CELLS = 2**21
# A hidden cell is asked for about this often before others are hidden, or more if guides are dear.
REUSE, MOST_CELLS_PER_STEP = 3, 2**13


class Lessons:
    """Draws batches from a pool of guides, which it renews before the network can learn them."""

    def __init__(
        self,
        sheets: list[Sheet],
        guide: Callable[[Sheet], Guides],
        taps: Tensor,
        steps: int,
        rng: np.random.Generator,
    ) -> None:
        self.guide, self.taps, self.rng = guide, taps, rng
        total = sum(sheet.values.numel() for sheet in sheets)
        # Small data is laid out several times over, since a solve then costs much the same.
        copies = max(1, min(SHEET_CELLS, steps * MOST_CELLS_PER_STEP // 4) // total)
        self.pool_cells = min(POOL_CELLS, copies * total, steps * MOST_CELLS_PER_STEP)
        turns = chain.from_iterable(rng.permutation(len(sheets)) for _ in count())
        self.sheets: Iterator[Sheet] = (sheets[turn].repeated(copies) for turn in turns)
        self._renew()

    def crops_for(self, cells: int) -> int:
        """How many hold that many hidden cells, on average."""
        return int(np.ceil(cells * len(self.truth) / (CROP * max(1, self.hidden))))

    def draw(self, crops: int, cells: int) -> list[Tensor]:
        """A `Passage`, `Blanks` within it, and their truth, which is NaN if nothing is hidden."""
        if self.draws * cells >= REUSE * self.hidden and (
            self.draws * MOST_CELLS_PER_STEP >= self.truth.numel()
        ):
            self._renew()
        self.draws += 1
        guides, steps = self.guides, torch.arange(CROP)
        starts = torch.from_numpy(self.rng.integers(len(self.truth), size=(crops, 1)))
        rows = ((starts + steps) % len(self.truth)).flatten()
        core, clock, room, codes, truth = (
            x.index_select(0, rows) for x in (guides.core, *guides[2:], self.truth)
        )
        room = room.minimum(torch.stack([steps, steps.flip(0)], 1).repeat(crops, 1))
        # A GPU wants one shape, so a batch with too few cells repeats them.
        hidden = np.flatnonzero(np.isfinite(truth.numpy()))
        asked = torch.from_numpy(np.resize(self.rng.permutation(hidden), cells))
        row, column = asked // truth.shape[1], asked % truth.shape[1]
        blanks = Blanks(row, column, gather(guides, self.taps, rows[row], column))
        return [*Passage(core, clock, room, codes), *blanks, truth[row, column]]

    def _renew(self) -> None:
        parts, cells = [], 0
        while cells < self.pool_cells:
            sheet = next(self.sheets)
            hidden = hide(sheet, self.rng)
            truth = sheet.unfold(sheet.values.where(hidden, torch.nan))
            parts.append([*self.guide(sheet.without(hidden)), truth])
            cells += sheet.values.numel()
        *guides, self.truth = map(torch.cat, zip(*parts, strict=True))
        self.guides, self.hidden, self.draws = Guides(*guides), int(self.truth.isfinite().sum()), 0
