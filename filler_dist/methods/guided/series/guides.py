"""All that comes before the network: proposals for each cell, and signs of how good they are."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from filler_dist.methods.guided.series.autoregression import Autoregression
from filler_dist.methods.guided.series.framing import Framing
from filler_dist.methods.guided.series.nearby import Anchors, window_sums
from filler_dist.methods.guided.series.stacks import Stack

NEAR, FAR = 6, 36  # the steps on either side in a local mean
CORE, DETAILS = 4, 12  # the features of a cell that others read, and those that only it does


class Guides(NamedTuple):
    """What the network reads, with the rows of all segments one after another."""

    core: Tensor  # (n, d, CORE) the first is the warped value, observed or the Gaussian's
    details: Tensor  # (n, d, DETAILS) the last three are two distances, and the segment's scale
    clock: Tensor  # (n, harmonics)
    room: Tensor  # (n, 2) the steps of its segment before a row, and after it
    codes: Tensor  # (n, categories, 2) the last and the next observed, plus one; 0 for none


def guide(stack: Stack, framing: Framing, gaussian: Autoregression) -> Guides:
    """Features are in their segment's own units, except for the warped value and the scale."""
    is_causal, live = framing.form.is_causal, stack.live
    problem, anchors, others, level, scale = framing.pose(stack)
    grouped, innovations = (gaussian.filter if is_causal else gaussian.smooth)(problem)
    fill, seen = framing.ungroup(grouped), (anchors.since == 0).float()
    innovation = framing.ungroup(innovations) * seen

    earlier = torch.cat([fill[:, :1], fill[:, :-1]], 1)
    later = earlier if is_causal else fill.roll(-1, 1).where(pad(live[1:], (0, 0, 0, 1)), fill)
    core = [fill * scale + level, seen, innovation, fill - (earlier + later) / 2]

    near, far = (window_sums(seen, reach, is_causal) for reach in (NEAR, FAR))
    details = [
        # The way to each other proposal.
        framing.ungroup(gaussian.within_rows(grouped)),
        others - fill,
        anchors.line() - fill,
        anchors.last - fill,
        anchors.next - fill,
        window_sums(fill * seen, FAR, is_causal) / (far + 0.1) - fill,
        -fill,
        # How hard the gap is.
        (window_sums(innovation.abs(), NEAR, is_causal) + 0.1) / (near + 0.5),
        far / (2 * FAR),
        anchors.since.log1p() / 4,
        anchors.until.log1p() / 4,
        scale.expand_as(fill),
    ]
    codes = Anchors.of(stack.values[framing.categories] + 1, is_causal)
    steps = torch.arange(len(live))[:, None].expand_as(live)
    return Guides(
        stack.unfold(torch.stack(core, 1)),
        stack.unfold(torch.stack(details, 1)),
        stack.unfold(stack.clock),
        stack.unfold(torch.stack([steps, live.sum(0) - 1 - steps])),
        stack.unfold(torch.stack(codes[:2], 1)).long(),
    )
