"""A small network that learns how far off a finished one is, cell by cell.

It trains afterwards, on frozen weights, so that it cannot change a fill.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import hardswish

from filler_dist.methods.guided.search import Activations, Batch, Network
from filler_dist.methods.nn import hardware, networks
from filler_dist.methods.nn.training import Draw, TrainConfig, quantile_loss, take_steps
from filler_dist.methods.validation.calibration import COVERAGE

CELL_FEATURES = 16
ROW_FEATURES, MOST_ROW_WEIGHTS = 96, 2**19
NARROWEST = 1e-3  # in scaled units
LOG_LIMIT = 12.0
BATCH_CELLS = 2**14


class QuantileHead(nn.Module):
    """Estimates the distance from a gap's estimate within which nine truths in ten lie."""

    def __init__(self, network: Network, width: int) -> None:
        super().__init__()
        row_inputs, cell_inputs = network.feature_sizes
        features = min(ROW_FEATURES, MOST_ROW_WEIGHTS // width)
        self.read_row = nn.Linear(row_inputs, features)
        self.by_column = nn.Linear(features, width)
        self.read_cell = nn.Linear(cell_inputs + 1, CELL_FEATURES)
        self.finish = nn.Linear(CELL_FEATURES + cell_inputs, 1)

    def forward(self, activations: Activations, cells: Tensor) -> Tensor:
        """(n, d) distances in the cells of a mask, and zero elsewhere."""
        rough, inputs = self._rough(activations), activations.cell_features
        if hardware.is_gpu(cells.device):  # picking the cells out would make the host wait
            return self._refine_all(rough, inputs) * cells
        widths = self._refine(rough[cells], inputs[cells])
        return torch.zeros_like(rough).masked_scatter_(cells, widths)

    def doubts(self, activations: Activations) -> Tensor:
        """The same for a table's numbers. For a category, the chance that its level is wrong.

        Of all cells, so that no rounding follows the number of gaps in a batch.
        """
        assert activations.doubts is not None
        widths = self._refine_all(self._rough(activations), activations.cell_features)
        return widths.where(activations.is_number, activations.doubts)

    def _rough(self, activations: Activations) -> Tensor:
        return self.by_column(hardswish(self.read_row(activations.row_features)))

    def _refine_all(self, rough: Tensor, inputs: Tensor) -> Tensor:
        return self._refine(rough.flatten(), inputs.flatten(0, 1)).view_as(rough)

    def _refine(self, rough: Tensor, inputs: Tensor) -> Tensor:
        features = hardswish(self.read_cell(torch.cat([rough[:, None], inputs], dim=1)))
        log = rough + self.finish(torch.cat([features, inputs], dim=1))[:, 0]
        return log.clamp(-LOG_LIMIT, LOG_LIMIT).exp() + NARROWEST


def train(
    network: Network, width: int, draw: Draw, main: TrainConfig, generator: torch.Generator
) -> QuantileHead:
    """Quantile regression of the logarithm of the network's errors on hidden cells.

    In logarithms, narrow and wide cells count alike, and an outlier counts as one cell. It takes
    about a twentieth of the time of the `main` training.
    """
    steps = min(main.steps // 2 + 1, 80 + main.steps // 16)
    config = TrainConfig(steps, min(main.batch, 256, max(2, BATCH_CELLS // width)), rate=1e-2)
    device, head = next(network.parameters()).device, networks.blank(QuantileHead, network, width)
    networks.initialise(head, generator).to(device)

    @torch.no_grad()
    def measure(batch: Batch) -> tuple[Activations, Tensor, Tensor]:
        activations = network.activations(batch.rows, batch)
        cells = ~batch.truth.isnan() & activations.is_number
        return activations, cells, (activations.estimates - batch.truth).abs().nan_to_num()

    def loss(*parts: Tensor) -> Tensor:
        activations, cells, errors = measure(Batch.of(*parts))
        excess = (errors + NARROWEST).log() - head(activations, cells).clamp(min=NARROWEST).log()
        losses = quantile_loss(excess, COVERAGE) * cells
        return losses.sum() / cells.sum().clamp(min=1)

    networks.zero(head.by_column, head.finish)
    first = [draw(config.batch)]
    _, cells, errors = measure(Batch.of(*(hardware.upload(part, device) for part in first[0])))
    if cells.any():  # start from one width for all
        nn.init.constant_(head.finish.bias, math.log(errors[cells].quantile(COVERAGE) + NARROWEST))

    def draw_again(size: int) -> Sequence[hardware.Array]:
        return first.pop() if first else draw(size)

    for _ in take_steps(head, draw_again, loss, config, clip=False):
        pass
    return head
