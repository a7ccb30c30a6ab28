"""What the network is trained to lower, and how far it is trusted afterwards."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from filler_dist.methods.guided.series.network import (
    GapInputs,
    HeadOutputs,
    RowInputs,
    SeriesNetwork,
)
from filler_dist.methods.nn import hardware
from filler_dist.methods.nn.training import quantile_loss
from filler_dist.methods.validation.calibration import COVERAGE

HUBER = 0.25  # the error, in a segment's own units, beyond which the loss is linear
NARROWEST = 1e-3
INTERVAL_WEIGHT, CATEGORY_WEIGHT = 0.1, 0.2
SHARES = (1.0, 0.9, 0.8, 0.7, 0.6, 0.45, 0.3, 0.15, 0.0)
PRIOR_CELLS = 200  # at which a column's own evidence counts as much as that of all columns


def batch_loss(network: SeriesNetwork, bfloat16: bool, *batch: Tensor) -> Tensor:
    """Of the estimates, and of their intervals, which cannot change them."""
    with hardware.autocast(batch[0].device, bfloat16):
        gaps, outputs, truth = _ask(network, *batch)
    is_asked, truth = truth.isfinite(), truth.nan_to_num()
    losses = _losses(network, gaps, outputs, truth, 1.0)
    if outputs.logits is not None:  # the plain logits must be good on their own
        losses = losses + _losses(network, gaps, outputs, truth, 0.0)
    errors = (network.numbers(gaps, outputs, 1.0).detach() - truth).abs() / gaps.scale
    excess = (errors + NARROWEST).log() - outputs.log_widths
    return ((losses + INTERVAL_WEIGHT * quantile_loss(excess, COVERAGE)) * is_asked).mean()


@torch.no_grad()
def temper(network: SeriesNetwork, batches: Iterable[list[Tensor]]) -> None:
    """Keep the share of each column's corrections that does best on cells never asked for.

    The network learns a noisy column by heart. Stopping early would cure that too, but measured
    worse: it costs the columns that still gain.
    """
    totals, cells = torch.zeros(len(network.trust), len(SHARES)), 0
    for batch in batches:
        gaps, outputs, truth = _ask(
            network, *(hardware.upload(x, network.trust.device) for x in batch)
        )
        losses = torch.stack([_losses(network, gaps, outputs, truth, x) for x in SHARES], 1)
        totals.index_add_(0, gaps.column.cpu(), losses.cpu())
        cells += len(truth)
    totals += PRIOR_CELLS * totals.sum(0) / max(1, cells)
    network.trust.copy_(torch.tensor(SHARES)[totals.argmin(1)])


def _ask(network: SeriesNetwork, *batch: Tensor) -> tuple[GapInputs, HeadOutputs, Tensor]:
    rows, gaps, truth = RowInputs(*batch[:4]), GapInputs(*batch[4:7]), batch[7]
    return gaps, network(network.context(rows), rows.codes, gaps), truth


def _losses(
    network: SeriesNetwork, gaps: GapInputs, outputs: HeadOutputs, truth: Tensor, trust: float
) -> Tensor:
    errors = (network.numbers(gaps, outputs, trust) - truth) / gaps.scale
    losses = (errors.square() + HUBER**2).sqrt()
    if outputs.logits is None:
        return losses
    (plain, corrections), is_code = outputs.logits, network.is_code(gaps)
    wrong = cross_entropy(plain + trust * corrections, (truth * is_code).long(), reduction="none")
    return (CATEGORY_WEIGHT * wrong).where(is_code, losses)
