"""A small network that decides, gap by gap, how far to trust each donor."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.functional import hardswish

from filler_dist.methods.guided.lending.pool import DonorPool, squash
from filler_dist.methods.nn import networks

HIDDEN, CELL_HIDDEN = 32, 16
PAIR_FEATURES, CELL_FEATURES = 8, 6
DOUBT = 4.0  # a donor starts with e to the minus this, against the network's 1
NARROWEST = 1e-2  # in scaled units


def damping(width: int) -> float:
    """On what is learned column by column, which many columns would overfit."""
    return min(1.0, 16 / width)


class Queries(NamedTuple):
    """Scaled (n, d) rows, with what the network made of them."""

    rows: Tensor
    estimates: Tensor
    widths: Tensor  # of a category, the chance that its level is wrong


class Loan(NamedTuple):
    estimates: Tensor  # (n, d)
    widths: Tensor
    chances: Tensor  # (n, categories, most levels)


class Gate(nn.Module):
    """Attention over a row's donors, in which the network's estimate takes what they leave."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.read_pair = nn.Linear(PAIR_FEATURES, HIDDEN)
        self.read_columns = nn.Linear(3 * width, HIDDEN, bias=False)
        self.mix = nn.Linear(HIDDEN, HIDDEN)
        self.score = nn.Linear(HIDDEN, 2)
        self.score_columns = nn.Linear(HIDDEN, 2 * width)
        self.slopes = nn.Parameter(torch.empty(width, width))
        self.share, self.spread = (
            nn.Sequential(
                nn.Linear(CELL_FEATURES, CELL_HIDDEN), nn.Hardswish(), nn.Linear(CELL_HIDDEN, 1)
            )
            for _ in range(2)
        )
        self.by_width = nn.Parameter(torch.empty(1 + width))  # for all columns, and for each

    def prepare(self) -> None:
        """Start from the network's estimates and widths."""
        last = self.share[-1], self.spread[-1]
        networks.zero(self.read_columns, self.score_columns, *last)
        nn.init.zeros_(self.slopes)
        nn.init.zeros_(self.by_width)

    def forward(self, queries: Queries, pool: DonorPool, nearest: Tensor, metric: Tensor) -> Loan:
        """`nearest` has (n, k) donors, and `metric` the columns' weights."""
        rows, estimates, widths = queries
        values, squashed, observed, surprisal = pool.take(nearest)
        gaps, categories = rows.isnan(), [*pool.levels]
        shown, widths, damp = (~gaps).float()[:, None], widths + NARROWEST, damping(rows.shape[1])
        apart = (squash(rows.nan_to_num())[:, None] - squashed) * shown
        offers = values - estimates[:, None]
        if categories:
            apart[..., categories] = apart[..., categories].sign().abs()
        offers = offers + damp * apart @ self.slopes  # as a local linear regression corrects them
        if categories:
            offers[..., categories] = (values != estimates[:, None])[..., categories].float()

        hidden = self._pairs(apart, shown, observed, surprisal, metric)
        own, shared = (damp * self.score_columns(hidden)).chunk(2, dim=2), self.score(hidden)
        conflict = ((offers / widths[:, None]).square() + 1).log()
        prior = (self.by_width[0] + self.by_width[1:]) * widths.log() - DOUBT
        logits = own[0] + shared[..., :1] + (own[1] + shared[..., 1:]) * conflict + prior[:, None]
        weights = logits.clamp(-30, 20).exp() * observed
        total = weights.sum(1) + 1e-6
        weights = weights / total[:, None]

        shift = (weights * offers).sum(1)
        scatter = ((weights * offers.square()).sum(1) - shift.square()).clamp(min=0)
        features = [
            total.log() / 3,
            ((shift / widths).square() + 1).log(),
            (scatter / widths.square() + 0.01).log() / 2,
            weights.square().sum(1),
            widths.log() / 2,
            shown.mean(2).expand_as(shift),
        ]
        cells = torch.stack(features, dim=2)
        odds = total * self.share(cells)[..., 0].clamp(-20, 20).exp()
        share = odds / (1 + odds)
        widths = queries.widths * self.spread(cells.detach())[..., 0].clamp(-8, 4).exp()
        estimates = estimates + share * shift
        if not categories:
            return Loan(estimates, widths, rows.new_empty(len(rows), 0, 1))
        chances = _votes(queries, values, weights * share[:, None], pool.levels)
        estimates[:, categories] = chances.argmax(2).float()
        return Loan(estimates, widths, chances)

    def _pairs(
        self, apart: Tensor, shown: Tensor, observed: Tensor, surprisal: Tensor, metric: Tensor
    ) -> Tensor:
        """(n, k, hidden) from how each donor compares with its row, where that is shown."""
        both, squares = shown * observed, apart.square()
        closeness, same = (squares + 1e-3).log() / 4, both * (1 - squares.sign())
        shared, known, close = both.sum(2), shown.sum(2), closeness * both
        squares = squares * metric
        distance = (squares.sum(2) / (known + 0.1) + 1e-4).log()
        # A row that is in the pool finds itself. It has nothing to lend, and must not count.
        can_lend = (observed.sum(2) > shared).float()
        usual = (distance * can_lend).sum(1, keepdim=True) / (can_lend.sum(1, keepdim=True) + 1e-3)
        features = [
            ((squares * both).sum(2) / (shared + 0.1) + 1e-4).log() / 3,
            distance / 3,
            distance - usual,
            (shared + 1).log(),
            (known + 1).log().expand_as(shared),
            ((same * surprisal).sum(2) + 1).log(),
            (shared - same.sum(2) + 1).log(),
            close.sum(2) / (shared + 1),
        ]
        columns = self.read_columns(torch.cat([both, close, closeness * shown - close], dim=2))
        hidden = self.read_pair(torch.stack(features, dim=2)) + damping(len(metric)) * columns
        hidden = hardswish(hidden)
        return hidden + hardswish(self.mix(hidden))


def _votes(queries: Queries, values: Tensor, weights: Tensor, levels: dict[int, int]) -> Tensor:
    """Each level's chance: its donors' weights, and of the rest, what the network gave it."""
    categories, counts = [*levels], torch.tensor([*levels.values()])[:, None]
    most, doubt = int(counts.max()), queries.widths[:, categories, None]
    chosen = functional.one_hot(queries.estimates[:, categories].long(), most).bool()
    others = doubt / (counts - 1).clamp(min=1) * (torch.arange(most) < counts)
    votes = weights[..., categories].mT
    chances = torch.where(chosen, 1 - doubt, others) * (1 - votes.sum(2, keepdim=True))
    return chances.scatter_add(2, values[..., categories].mT.long(), votes)
