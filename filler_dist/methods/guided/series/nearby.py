"""What a column's own observations say about each step. Time is axis 1 of every array."""

from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

NEVER = 4096.0  # the distance to an observation that there is not


class Anchors(NamedTuple):
    """The nearest observations on either side of each cell. An observed cell is its own."""

    last: Tensor
    next: Tensor
    since: Tensor
    until: Tensor

    @classmethod
    def of(cls, values: Tensor, is_causal: bool) -> Self:
        """Where one side has none the other's stands in, and where neither has, zero."""
        last, since = _latest(values)
        if is_causal:
            last = last.nan_to_num_()
            return cls(last, last, since, (since > 0) * NEVER)
        coming, until = (x.flip(1) for x in _latest(values.flip(1)))
        last = last.where(since < NEVER, coming).nan_to_num_()
        return cls(last, coming.where(until < NEVER, last), since, until)

    def line(self) -> Tensor:
        """Linear interpolation."""
        return self.last.lerp(self.next, self.since / (self.since + self.until).clamp_(min=1))


def latest_step(seen: Tensor) -> Tensor:
    """The last step so far at which each column was seen, or -1."""
    steps = torch.arange(1, seen.shape[1] + 1, dtype=torch.float32)[:, None]
    return (seen * steps).cummax(1).values.long() - 1


def _latest(values: Tensor) -> tuple[Tensor, Tensor]:
    step = latest_step(values == values)
    since = (torch.arange(values.shape[1])[:, None] - step).float().clamp_(max=NEVER - 1)
    return values.gather(1, step.clamp(min=0)), since.masked_fill_(step < 0, NEVER)


def delayed(values: Tensor, steps: int = 1) -> Tensor:
    return pad(values, (0, 0, steps, 0))[:, : values.shape[1]]


def window_sums(values: Tensor, reach: int, is_causal: bool) -> Tensor:
    """Sums over `reach` steps on either side, or over twice as many of the past."""
    back, ahead = (2 * reach, 0) if is_causal else (reach, reach)
    totals = pad(values, (0, 0, back + 1, ahead)).cumsum(1, dtype=torch.float64)
    return (totals[:, 2 * reach + 1 :] - totals[:, : values.shape[1]]).float()
