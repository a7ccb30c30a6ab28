"""The network that corrects the Gaussian's fills.

Dilated convolutions give each row a context. A head that all columns share then runs on the gaps
alone: it reads that context, the gap's own guides and those of the cells around it.
"""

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

CHANNELS, HIDDEN, DILATIONS = 64, 96, (1, 2, 4, 8)
FEW_COLUMNS = 4
GATE = 0.1  # a hundred gates move at once, so each takes small steps
TABLE = 4.0  # an entry of a table acts alone, so it takes large ones
BIAS = 16.0  # and a category has too few biases to overfit
STAYING = 3.0  # the first bonus for a level observed nearby
DETAIL = 4.0  # magnifies a gap's features, most of which are small departures
LARGEST_FEATURE, LOG_LIMIT = 8.0, 12.0


@dataclass(frozen=True)
class SeriesArchitecture:
    width: int
    harmonics: int
    categories: int
    levels: int  # the most that a category has
    is_causal: bool
    taps: int  # the cells that a gap reads
    channels: int
    hidden: int
    dilations: list[int]

    @classmethod
    def choose(cls, schema: Schema, form: SeriesForm, harmonics: int, taps: int) -> Self:
        return cls(
            width=schema.width,
            harmonics=harmonics,
            categories=len(schema.levels),
            levels=max(schema.levels.values(), default=0),
            is_causal=form.is_causal,
            taps=taps,
            # With few columns, the convolutions would be most of the work for each gap.
            channels=CHANNELS // 2 if schema.width < FEW_COLUMNS else CHANNELS,
            hidden=HIDDEN,
            dilations=list(DILATIONS),
        )


class RowInputs(NamedTuple):
    """Consecutive rows of `Guides`, without their details."""

    core: Tensor
    clock: Tensor
    room: Tensor
    codes: Tensor


class GapInputs(NamedTuple):
    """Gaps among some `RowInputs`."""

    row: Tensor  # (k,)
    column: Tensor  # (k,)
    cells: Tensor  # (k, CORE + DETAILS + taps x CORE)

    @property
    def scale(self) -> Tensor:
        return self.cells[:, CORE + DETAILS - 1]

    @property
    def distances(self) -> Tensor:
        """(k, 2) to the last observation and the next, in logarithms."""
        return self.cells[:, CORE + DETAILS - 3 : CORE + DETAILS - 1]


class HeadOutputs(NamedTuple):
    corrections: Tensor  # (k,) to the Gaussian's fills, in their segments' own units
    log_widths: Tensor  # (k,) of the distance within which nine truths in ten lie
    logits: tuple[Tensor, Tensor] | None  # those of a `CategoryHead`, if there are categories


class SeriesNetwork(nn.Module):
    warp: Tensor
    trust: Tensor  # (d,) the share of its corrections that each column keeps

    def __init__(self, arch: SeriesArchitecture) -> None:
        super().__init__()
        self.arch, channels, hidden = arch, arch.channels, arch.hidden
        features = CORE + DETAILS + arch.taps * CORE
        self.read_row = nn.Linear(arch.width * CORE + arch.harmonics, channels)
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
        networks.zero(self.gates, self.spread[2])
        networks.zero(*(block.get_submodule("merge") for block in self.blocks))
        nn.init.zeros_(self.by_column)
        if self.categories:
            self.categories.prepare(levels)

    def context(self, rows: RowInputs) -> Tensor:
        """(n, hidden)"""
        state = self.read_row(torch.cat([_squash(rows.core).flatten(1), rows.clock], 1))
        if self.categories:
            state = state + self.categories.read(rows.codes).to(state.dtype)
        for block in self.blocks:
            state = block(state, rows.room)
        return self.read_context(state)

    def forward(self, context: Tensor, codes: Tensor, gaps: GapInputs) -> HeadOutputs:
        row, column, cells = gaps
        by_column = (TABLE * self.by_column).to(context.dtype).index_select(0, column)
        shift, row_gain, cell_gain = by_column.chunk(3, dim=1)
        context, state = context.index_select(0, row), self.read_cell(_squash(DETAIL * cells))
        state = (state + context + shift).addcmul(context, row_gain).addcmul(state, cell_gain)
        for layer in self.layers:
            state = state + layer(hardswish(state))
        state = hardswish(state)
        # The correction is a weighted sum of the features, so it can lean towards any proposal.
        gates, features = self.gates(state).float(), cells.clamp(-LARGEST_FEATURE, LARGEST_FEATURE)
        corrections = GATE * (gates[:, 0] + (gates[:, 1:] * features).sum(1))
        log_widths = self.spread(state.detach())[:, 0].float().clamp(-LOG_LIMIT, LOG_LIMIT) - 1
        logits = self.categories(state, codes, gaps) if self.categories else None
        return HeadOutputs(corrections, log_widths, logits)

    def numbers(self, gaps: GapInputs, outputs: HeadOutputs, trust: Tensor | float) -> Tensor:
        """The estimates in standard units, with that share of the corrections."""
        warped = gaps.cells[:, 0] + gaps.scale * trust * outputs.corrections
        return Warp(*self.warp).undo(warped, gaps.column)

    def estimates(self, gaps: GapInputs, outputs: HeadOutputs) -> Tensor:
        """Numbers or codes, as each column needs."""
        trust = self.trust[gaps.column]
        numbers = self.numbers(gaps, outputs, trust)
        if outputs.logits is None:
            return numbers
        plain, corrections = outputs.logits
        return (plain + trust[:, None] * corrections).argmax(1).where(self.is_code(gaps), numbers)

    def is_code(self, gaps: GapInputs) -> Tensor:
        assert self.categories
        return self.categories.place[gaps.column] >= 0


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
    """Scores each level, with a bonus for the last and the next that were observed.

    A few biases of each column give plain scores, which the network corrects like the Gaussian.
    """

    place: Tensor  # (d,) each column's among the categories, or -1
    priors: Tensor  # (categories, levels) logits, far below zero for a level that a category lacks

    def __init__(self, arch: SeriesArchitecture) -> None:
        super().__init__()
        entries = arch.categories * (arch.levels + 1)
        self.meanings = nn.Parameter(torch.empty(entries, arch.channels))
        self.biases = nn.Parameter(torch.empty(arch.categories, 2 + arch.levels))
        self.score = nn.Linear(arch.hidden, 2 + arch.levels)
        self.register_buffer("place", torch.empty(arch.width, dtype=torch.long))
        self.register_buffer("priors", torch.empty(arch.categories, arch.levels))

    def prepare(self, levels: dict[int, int]) -> None:
        networks.zero(self)
        self.place.fill_(-1)[list(levels)] = torch.arange(len(levels))
        # Codes are in the order of their frequency.
        codes, counts = torch.arange(self.priors.shape[1]), torch.tensor([*levels.values()])
        self.priors.copy_(-codes.log1p() - 1e4 * (codes >= counts[:, None]))

    def read(self, codes: Tensor) -> Tensor:
        categories, levels = self.priors.shape
        first = torch.arange(categories, device=codes.device)[:, None] * (levels + 1)
        return TABLE * embedding(codes + first, self.meanings).sum((1, 2))

    def forward(self, state: Tensor, codes: Tensor, gaps: GapInputs) -> tuple[Tensor, Tensor]:
        """The (k, levels) plain logits, and their corrections."""
        place = self.place[gaps.column]

        def logits(scores: Tensor, bonuses: Tensor) -> Tensor:
            return pad(scores, (1, 0)).scatter_add(1, codes[gaps.row, place], bonuses)[:, 1:]

        biases, learned = BIAS * self.biases[place], self.score(state).float()
        bonuses = (STAYING + biases[:, :1]) * (-biases[:, 1:2].exp() * gaps.distances).exp()
        plain = logits(self.priors[place] + biases[:, 2:], bonuses)
        return plain, logits(learned[:, 2:], learned[:, :2])


def _squash(values: Tensor) -> Tensor:
    return values * (1 + values.abs()).rsqrt()
