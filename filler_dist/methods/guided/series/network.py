"""The network that corrects the Gaussian's fills.

Dilated convolutions give each row a context. A head that all columns share then runs on the gaps
alone: it reads that context, the gap's own guides and those of the cells around it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, hardswish, pad

from filler_dist.methods.base import Schema
from filler_dist.methods.guided.series.guides import CORE, DETAILS
from filler_dist.methods.guided.series.scaling import Warp
from filler_dist.methods.nn import networks
from filler_dist.methods.series import SeriesForm

HIDDEN, DILATIONS = 96, (1, 2, 4, 8)
GATE = 0.1  # a hundred gates move at once, so each takes small steps
TABLE = 4.0  # and a table's entry large ones, since it acts alone
LOG_LIMIT = 12.0


@dataclass(frozen=True)
class SeriesArchitecture:
    width: int
    hands: int
    categories: int
    levels: int  # the most that a category has
    is_causal: bool
    taps: int  # the cells that a gap reads
    channels: int
    hidden: int = 96
    dilations: Sequence[int] = (1, 2, 4, 8)

    @classmethod
    def choose(cls, schema: Schema, form: SeriesForm, hands: int, taps: int) -> Self:
        levels, channels = schema.levels.values(), 32 if schema.width < 4 else 64
        most = max(levels, default=0)
        return cls(
            schema.width,
            hands,
            len(levels),
            most,
            form.is_causal,
            taps,
            channels,
            HIDDEN,
            list(DILATIONS),
        )


class Passage(NamedTuple):
    """Consecutive rows."""

    cells: Tensor  # (n, d, CORE)
    clock: Tensor
    room: Tensor
    codes: Tensor


class Blanks(NamedTuple):
    row: Tensor  # (k,)
    column: Tensor  # (k,)
    cells: Tensor  # (k, CORE + DETAILS + taps x CORE)

    @property
    def scale(self) -> Tensor:
        return self.cells[:, CORE + DETAILS - 1]


class Reply(NamedTuple):
    corrections: Tensor  # (k,) to the Gaussian's fills, in their segments' own units
    log_widths: Tensor  # (k,) of the distance within which nine truths in ten lie
    logits: Tensor  # (k, most levels), which mean something only for a category


class SeriesNetwork(nn.Module):
    warp: Tensor
    trust: Tensor  # (d,) the share of its corrections that each column keeps

    def __init__(self, arch: SeriesArchitecture) -> None:
        super().__init__()
        self.arch, channels, hidden = arch, arch.channels, arch.hidden
        features = CORE + DETAILS + arch.taps * CORE
        self.read_row = nn.Linear(arch.width * CORE + arch.hands, channels)
        self.blocks = nn.ModuleList(Dilated(channels, x, arch.is_causal) for x in arch.dilations)
        self.read_context = nn.Linear(channels, hidden)
        self.read_cell = nn.Linear(features, hidden)
        self.by_column = nn.Parameter(torch.empty(arch.width, 3 * hidden))
        self.layers = nn.ModuleList(nn.Linear(hidden, hidden) for _ in range(2))
        self.gates = nn.Linear(hidden, features + 1)
        self.spread = nn.Sequential(nn.Linear(hidden, 32), nn.Hardswish(), nn.Linear(32, 1))
        self.categories = CategoryHead(arch) if arch.categories else None
        self.register_buffer("trust", torch.empty(arch.width))
        self.register_buffer("warp", torch.empty(len(Warp._fields), arch.width))

    def prepare(self, warp: Warp, levels: dict[int, int]) -> None:
        """Start from the Gaussian's own fills."""
        self.warp.copy_(torch.stack(warp))
        self.trust.fill_(1)
        networks.zero(self.gates, self.spread[2], *(block.merge for block in self.blocks))
        nn.init.zeros_(self.by_column)
        if self.categories:
            self.categories.prepare(levels)

    def context(self, rows: Passage) -> Tensor:
        state = self.read_row(torch.cat([_squash(rows.cells).flatten(1), rows.clock], 1))
        if self.categories:
            state = state + self.categories.read(rows.codes).to(state.dtype)
        for block in self.blocks:
            state = block(state, rows.room)
        return self.read_context(state)

    def forward(self, context: Tensor, codes: Tensor, gaps: Blanks) -> Reply:
        row, column, cells = gaps
        by_column = (TABLE * self.by_column).to(context.dtype).index_select(0, column)
        shift, row_gain, cell_gain = by_column.chunk(3, dim=1)
        context, state = context.index_select(0, row), self.read_cell(_squash(4 * cells))
        state = (state + context + shift).addcmul(context, row_gain).addcmul(state, cell_gain)
        for layer in self.layers:
            state = state + layer(hardswish(state))
        state = hardswish(state)
        gates = self.gates(state).float()
        corrections = GATE * (gates[:, 0] + (gates[:, 1:] * cells.clamp(-8, 8)).sum(1))
        log_widths = self.spread(state.detach())[:, 0].float().clamp(-LOG_LIMIT, LOG_LIMIT) - 1
        logits = self.categories(state, codes, gaps) if self.categories else corrections[:, None]
        return Reply(corrections, log_widths, logits)

    def corrected(self, gaps: Blanks, corrections: Tensor) -> Tensor:
        """The estimates, in standard units."""
        warped = gaps.cells[:, 0] + gaps.scale * self.trust[gaps.column] * corrections
        return Warp(*self.warp).undo(warped, gaps.column)


class Dilated(nn.Module):
    """A residual convolution over three steps, none of them beyond a segment's border."""

    def __init__(self, channels: int, dilation: int, is_causal: bool) -> None:
        super().__init__()
        self.reach = -dilation, (-2 * dilation if is_causal else dilation)
        self.mix, self.merge = nn.Linear(3 * channels, channels), nn.Linear(channels, channels)

    def forward(self, state: Tensor, room: Tensor) -> Tensor:
        shifted = [
            state.roll(-steps, 0) * (room[:, int(steps > 0), None] >= abs(steps)).to(state.dtype)
            for steps in self.reach
        ]
        return state + self.merge(hardswish(self.mix(torch.cat([state, *shifted], 1))))


class CategoryHead(nn.Module):
    """Scores each level, with a bonus for those last and next observed."""

    place: Tensor  # (d,) each column's among the categories, or -1
    barred: Tensor  # (categories, levels) far below zero for a level that a category lacks

    def __init__(self, arch: SeriesArchitecture) -> None:
        super().__init__()
        self.meanings = nn.Parameter(
            torch.empty(arch.categories * (arch.levels + 1), arch.channels)
        )
        self.score = nn.Linear(arch.hidden, arch.levels + 2)
        self.register_buffer("place", torch.empty(arch.width, dtype=torch.long))
        self.register_buffer("barred", torch.empty(arch.categories, arch.levels))

    def prepare(self, levels: dict[int, int]) -> None:
        nn.init.zeros_(self.meanings)
        self.place.fill_(-1)[list(levels)] = torch.arange(len(levels))
        # Codes are in the order of their frequency.
        codes = torch.arange(self.barred.shape[1])
        self.barred.copy_(
            -codes.log1p() - 1e4 * (codes >= torch.tensor([*levels.values()])[:, None])
        )

    def read(self, codes: Tensor) -> Tensor:
        categories, levels = self.barred.shape
        first = torch.arange(categories, device=codes.device)[:, None] * (levels + 1)
        return TABLE * embedding(codes + first, self.meanings).sum((1, 2))

    def forward(self, state: Tensor, codes: Tensor, gaps: Blanks) -> Tensor:
        place, scores = self.place[gaps.column], self.score(state).float()
        own, bonuses = pad(scores[:, 2:], (1, 0)), scores[:, :2] + 2
        return own.scatter_add(1, codes[gaps.row, place], bonuses)[:, 1:] + self.barred[place]


def _squash(values: Tensor) -> Tensor:
    return values * (1 + values.abs()).rsqrt()
