"""A small network that learns how far off a finished one is, cell by cell.

It trains afterwards, on frozen weights, so that it cannot change a fill.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import hardswish

from filler_dist.methods.guided.config import TrainConfig
from filler_dist.methods.guided.search import Activations, Batch, Network
from filler_dist.methods.guided.training import Draw, take_steps
from filler_dist.methods.nn import hardware
from filler_dist.methods.validation.calibration import LEVEL

CELL_FEATURES = 16
ROW_FEATURES, MOST_ROW_WEIGHTS = 96, 2**19
NARROWEST = 1e-3  # in scaled units
LOG_LIMIT = 12.0


class QuantileHead(nn.Module):
    """Estimates the distance from a gap's estimate within which nine truths in ten lie."""

    def __init__(self, width: int, summary: int, clues: int) -> None:
        super().__init__()
        features = min(ROW_FEATURES, MOST_ROW_WEIGHTS // width)
        self.read_row = nn.Linear(summary, features)
        self.by_column = nn.Linear(features, width)
        self.read_cell = nn.Linear(clues + 1, CELL_FEATURES)
        self.finish = nn.Linear(CELL_FEATURES + clues, 1)

    def forward(self, reading: Activations, cells: Tensor) -> Tensor:
        """(n, d) distances in the cells of a mask, and zero elsewhere."""
        rough = self.by_column(hardswish(self.read_row(reading.summary)))
        if hardware.is_gpu(cells.device):  # picking the cells out would make the host wait
            return self._refine(rough.flatten(), reading.clues.flatten(0, 1)).view_as(rough) * cells
        widths = self._refine(rough[cells], reading.clues[cells])
        return torch.zeros_like(rough).masked_scatter_(cells, widths)

    def _refine(self, rough: Tensor, clues: Tensor) -> Tensor:
        features = hardswish(self.read_cell(torch.cat([rough[:, None], clues], dim=1)))
        log = rough + self.finish(torch.cat([features, clues], dim=1))[:, 0]
        return log.clamp(-LOG_LIMIT, LOG_LIMIT).exp() + NARROWEST


def train(spread: QuantileHead, network: Network, draw: Draw, recipe: TrainConfig) -> None:
    """Quantile regression of the logarithm of the network's errors on hidden cells.

    In logarithms, narrow and wide cells count alike, and an outlier counts as one cell.
    """
    device = spread.finish.weight.device

    @torch.no_grad()
    def judge(batch: Batch) -> tuple[Activations, Tensor, Tensor]:
        reading = network.read(batch.rows, batch)
        cells = ~batch.truth.isnan() & reading.is_number
        return reading, cells, (reading.estimates - batch.truth).abs().nan_to_num()

    def loss(*parts: Tensor) -> Tensor:
        reading, cells, misses = judge(Batch.of(*parts))
        excess = (misses + NARROWEST).log() - spread(reading, cells).clamp(min=NARROWEST).log()
        losses = torch.maximum(LEVEL * excess, (LEVEL - 1) * excess) * cells
        return losses.sum() / cells.sum().clamp(min=1)

    for layer in (spread.by_column, spread.finish):
        nn.init.zeros_(layer.weight)
        nn.init.zeros_(layer.bias)
    first = [draw(recipe.batch)]
    _, cells, misses = judge(Batch.of(*(hardware.upload(part, device) for part in first[0])))
    if cells.any():  # start from one width for all
        nn.init.constant_(spread.finish.bias, math.log(misses[cells].quantile(LEVEL) + NARROWEST))

    def draw_again(size: int) -> Sequence[hardware.Array]:
        return first.pop() if first else draw(size)

    for _ in take_steps(spread, draw_again, loss, recipe, clip=False):
        pass
