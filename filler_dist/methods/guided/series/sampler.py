"""Training batches: hide cells, work out the guides without them, and ask for them back."""

from collections.abc import Callable, Iterator
from itertools import chain, count
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from filler_dist.methods.guided.series.guides import Guides
from filler_dist.methods.guided.series.masks import hide, reserve
from filler_dist.methods.guided.series.network import GapInputs, RowInputs
from filler_dist.methods.guided.series.stacks import STACK_CELLS, Stack
from filler_dist.methods.guided.series.taps import gather

CROP = 64  # consecutive rows
FEWEST_CROPS, MOST_CROPS, FEWEST_ASKED, MOST_ASKED = 8, 24, 64, 1536  # in a batch
POOL_CELLS = 2**21
# A hidden cell is asked for this often before others are hidden, or more often if guides are dear.
REUSE, GUIDED_CELLS_PER_STEP = 1.25, 2**14


class Pool(NamedTuple):
    guides: Guides
    truth: Tensor  # (n, d) of the cells to ask for, and NaN elsewhere
    hidden: int  # how many those are


class CropSampler:
    """Draws batches from a pool of guides, which it renews before the network can learn them.

    A batch is `RowInputs`, `GapInputs` within them, and their truth, or NaN where there is none.
    """

    def __init__(
        self,
        stacks: list[Stack],
        guide: Callable[[Stack], Guides],
        taps: Tensor,
        steps: int,
        rng: np.random.Generator,
    ) -> None:
        self.stacks, self.guide, self.taps, self.rng = stacks, guide, taps, rng
        self.reserved = [reserve(stack, rng) for stack in stacks]
        self.turns = chain.from_iterable(rng.permutation(len(stacks)) for _ in count())
        total, budget = sum(x.values.numel() for x in stacks), steps * GUIDED_CELLS_PER_STEP
        # Small data is laid out several times over, since a solve then costs much the same.
        self.copies = max(1, min(STACK_CELLS, budget // 8) // total)
        self.pool_cells = min(POOL_CELLS, total, budget)
        self.pool, self.draws = self._fill_pool(), 0

        observed = sum(int(stack.values.isfinite().sum()) for stack in stacks)
        self.asked = min(max(observed // 4, FEWEST_ASKED), MOST_ASKED)
        rows = self.asked * len(self.pool.truth) // max(1, self.pool.hidden)
        self.crops = min(max(rows // CROP + 1, FEWEST_CROPS), MOST_CROPS)

    def draw(self, crops: int) -> list[Tensor]:
        is_worn = self.draws * self.asked >= REUSE * self.pool.hidden
        if is_worn and self.draws * GUIDED_CELLS_PER_STEP >= self.pool.truth.numel():
            del self.pool  # or two would be held at once
            self.pool, self.draws = self._fill_pool(), 0
        self.draws += 1
        starts = self.rng.integers(len(self.pool.truth), size=(crops, 1))
        rows = torch.from_numpy(starts + np.arange(CROP)) % len(self.pool.truth)
        return self._batch(self.pool, rows, self.asked)

    def reserved_batches(self) -> Iterator[list[Tensor]]:
        """Batches that ask for each reserved cell of a pool once. No training follows."""
        del self.pool
        self.copies = 1
        pool = self._fill_pool(are_reserved=True)
        for rows in torch.arange(len(pool.truth)).split(self.crops * CROP):
            if asked := int(pool.truth[rows].isfinite().sum()):
                yield self._batch(pool, rows[None], asked)

    def _fill_pool(self, are_reserved: bool = False) -> Pool:
        parts, cells = [], 0
        while cells < self.pool_cells:
            turn = next(self.turns)
            stack = self.stacks[turn].repeated(self.copies)
            hidden, reserved = hide(stack, self.rng), self.reserved[turn].tile(self.copies)
            asked = reserved if are_reserved else hidden & ~reserved
            truth = stack.unfold(stack.values.where(asked, torch.nan))
            parts.append([*self.guide(stack.without(hidden | asked)), truth])
            cells += self.stacks[turn].values.numel()
        *guides, truth = parts[0] if len(parts) == 1 else map(torch.cat, zip(*parts, strict=True))
        return Pool(Guides(*guides), truth, int(truth.isfinite().sum()))

    def _batch(self, pool: Pool, crops: Tensor, asked: int) -> list[Tensor]:
        guides, rows, steps = pool.guides, crops.flatten(), torch.arange(crops.shape[1])
        core, clock, room, codes, truth = (
            x.index_select(0, rows) for x in (guides.core, *guides[2:], pool.truth)
        )
        room = room.minimum(torch.stack([steps, steps.flip(0)], 1).repeat(len(crops), 1))
        # A GPU wants one shape, so a batch with too few cells repeats them.
        hidden = self.rng.permutation(np.flatnonzero(np.isfinite(truth.numpy())))
        cells = torch.from_numpy(np.resize(hidden, asked))
        row, column = cells // truth.shape[1], cells % truth.shape[1]
        gaps = GapInputs(row, column, gather(guides, self.taps, rows[row], column))
        return [*RowInputs(core, clock, room, codes), *gaps, truth[row, column]]
