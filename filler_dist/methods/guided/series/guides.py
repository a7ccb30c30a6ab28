"""All that comes before the network: proposals for each cell, and signs of how good they are."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from filler_dist.methods.guided.series.autoregression import Autoregression, Problem
from filler_dist.methods.guided.series.cohorts import from_the_others
from filler_dist.methods.guided.series.nearby import Anchors, delayed, window_sums
from filler_dist.methods.guided.series.scaling import Warp, own_units
from filler_dist.methods.guided.series.sheets import Sheet
from filler_dist.methods.series import SeriesForm

NEAR, FAR = 6, 36  # the steps on either side in a local mean
CORE, DETAILS = 4, 12  # the features of a cell that others read, and those that only it does


class Guides(NamedTuple):
    """What the network reads, with the rows of all segments one after another."""

    core: Tensor  # (n, d, CORE) the first is the warped value, observed or the Gaussian's
    details: Tensor  # (n, d, DETAILS) the last is the scale of the segment
    clock: Tensor  # (n, hands)
    room: Tensor  # (n, 2) the steps of its segment before a row, and after it
    codes: Tensor  # (n, categories, 2) the last and the next observed, plus one; 0 for none


class Posed(NamedTuple):
    problem: Problem
    anchors: Anchors
    others: Tensor  # what its cohort says of each cell
    level: Tensor
    scale: Tensor


@dataclass(frozen=True)
class Framing:
    """How a sheet is put to the Gaussian."""

    form: SeriesForm
    categories: list[int]
    has_cohorts: bool
    warp: Warp
    spreads: Tensor  # of a panel's columns
    groups: Tensor  # (groups, size) the columns of each Gaussian, padded with d

    def pose(self, sheet: Sheet) -> Posed:
        values, live = self.warp.apply(sheet.as_numbers(self.categories)), sheet.live
        level, scale = torch.zeros(()), torch.ones(())
        if self.form.is_panel:
            level, scale = own_units(values, self.spreads, self.form.is_causal)
            values = (values - level) / scale
        anchors = Anchors.of(values, self.form.is_causal)
        drivers = [sheet.clock.expand(len(self.groups), -1, -1, -1)]
        others = torch.zeros_like(values)
        if self.has_cohorts:
            others = from_the_others(values, sheet.members, self.form.is_causal)
            drivers += [self.group(delayed(others, lag)) for lag in range(3)]
        # Deep in a gap, the mean is a better start than the line.
        guess = anchors.line() * (anchors.since.minimum(anchors.until) / -48).exp() * live
        gaps = self.group(((anchors.since > 0) & live).float())
        problem = Problem(self.group(guess), gaps, torch.cat(drivers, 1), live.float())
        return Posed(problem, anchors, others, level, scale)

    def group(self, values: Tensor) -> Tensor:
        return pad(values, (0, 0, 0, 0, 0, 1))[self.groups]

    def ungroup(self, grouped: Tensor) -> Tensor:
        return grouped.flatten(0, 1)[self.groups.flatten().argsort()[: len(self.warp.pivot)]]


def guide(sheet: Sheet, framing: Framing, gaussian: Autoregression) -> Guides:
    is_causal, live = framing.form.is_causal, sheet.live
    problem, anchors, others, level, scale = framing.pose(sheet)
    grouped, surprises = (gaussian.filter if is_causal else gaussian.smooth)(problem)
    fill, seen = framing.ungroup(grouped), (anchors.since == 0).float()
    surprise = framing.ungroup(surprises) * seen

    earlier = torch.cat([fill[:, :1], fill[:, :-1]], 1)
    later = earlier if is_causal else fill.roll(-1, 1).where(pad(live[1:], (0, 0, 0, 1)), fill)
    core = [fill * scale + level, seen, surprise, fill - (earlier + later) / 2]

    near, far = (window_sums(seen, reach, is_causal) for reach in (NEAR, FAR))
    details = [
        framing.ungroup(gaussian.within_rows(grouped)),
        (others - fill) * (others != 0),
        anchors.line() - fill,
        anchors.last - fill,
        anchors.next - fill,
        window_sums(fill * seen, FAR, is_causal) / (far + 0.1) - fill,
        -fill,
        anchors.since.log1p() / 4,
        anchors.until.log1p() / 4,
        (window_sums(surprise.abs(), NEAR, is_causal) + 0.1) / (near + 0.5),
        far / (2 * FAR),
        scale.expand_as(fill),
    ]
    codes = Anchors.of(sheet.values[framing.categories] + 1, is_causal)
    steps = torch.arange(len(live))[:, None].expand_as(live)
    return Guides(
        sheet.unfold(torch.stack(core, 1)),
        sheet.unfold(torch.stack(details, 1)),
        sheet.unfold(sheet.clock),
        sheet.unfold(torch.stack([steps, live.sum(0) - 1 - steps])),
        sheet.unfold(torch.stack(codes[:2], 1)).long(),
    )
