"""The cells around a gap that the network reads: its column's, and those of like columns."""

import torch
from torch import Tensor

from filler_dist.methods.guided.series.guides import Guides

REACH = 3  # steps on either side
NEIGHBOURS, CLOSE_NEIGHBOURS = 6, 3  # columns read in the gap's row, and in those beside it


def choose_taps(likeness: Tensor, period: int, is_causal: bool) -> Tensor:
    """(d, taps, 2) the steps and columns from a gap to each cell that it reads."""

    def around(reach: int, stride: int = 1) -> list[int]:
        steps = range(-2 * reach, 0) if is_causal else range(-reach, reach + 1)
        return [step * stride for step in steps if step and stride]

    own = torch.arange(len(likeness))
    nearest = likeness.abs().fill_diagonal_(-1).topk(min(NEIGHBOURS, len(own) - 1)).indices.T
    taps = [(step, own) for step in around(REACH) + around(1, period)]
    taps += [(0, column) for column in nearest]
    taps += [(step, column) for column in nearest[:CLOSE_NEIGHBOURS] for step in around(1)]
    return torch.stack([torch.stack([step + 0 * own, x - own], 1) for step, x in taps], 1)


def gather(guides: Guides, taps: Tensor, row: Tensor, column: Tensor) -> Tensor:
    """Each gap's core and details, then its taps' cores, with their values relative to its own.

    A tap beyond the segment's border reads the gap itself.
    """
    width = guides.core.shape[1]
    core, cell = guides.core.flatten(0, 1), row * width + column
    own, details = core.index_select(0, cell), guides.details.flatten(0, 1).index_select(0, cell)
    steps, room = taps[0, :, 0], guides.room.index_select(0, row)
    is_inside = (steps >= -room[:, :1]) & (steps <= room[:, 1:])
    jumps = (taps[..., 0] * width + taps[..., 1]).index_select(0, column) * is_inside
    around = core.index_select(0, (cell[:, None] + jumps).flatten()).unflatten(0, jumps.shape)
    around[..., 0].sub_(own[:, :1]).div_(details[:, -1:])
    return torch.cat([own, details, around.flatten(1)], 1)
