"""G-NeuroDAVIS (Maitra and De, arXiv 2410.14223), trained on the observed cells only.

Its encoder reads a row's identity, not its values, so it is a table of one 2-D Gaussian per
training row. A draw from that Gaussian is decoded into the row, scaled to [0, 1].
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from filler_dist.errors import JobError
from filler_dist.methods.base import Training
from filler_dist.methods.filler.atlas import AtlasSearch, chart
from filler_dist.methods.nn import hardware
from filler_dist.methods.nn.adam import EPSILON, Adam
from filler_dist.methods.nn.networks import blank, initialise

BATCH_ROWS = 250
KL_WEIGHT = 1e-5
START_LOG_VARIANCE = -8.0
DECODER_RATE = 1e-2
TABLE_RATE = 2e-2
RELOCATIONS = 12
BETA1, BETA2 = 0.9, 0.999  # Adam's defaults


def build_decoder(width: int) -> nn.Sequential:
    """The authors' decoder, without weights. Wide rows get a wider layer, while memory allows."""
    hidden = 256 if width <= 2048 else min(1024, 2**24 // width)
    return blank(
        lambda: nn.Sequential(
            nn.Linear(2, 64),
            nn.ReLU(),
            nn.Linear(64, hidden),
            nn.ReLU(),
            nn.Linear(hidden, width),
            nn.Sigmoid(),
        )
    )


def default_steps(rows: int) -> int:
    """About 40 passes over 60,000 rows, and more passes over fewer."""
    return math.ceil(40 * math.sqrt(rows))


def train(rows: Tensor, training: Training, generator: torch.Generator) -> tuple[nn.Module, Tensor]:
    """Fit (n, d) rows in [0, 1], NaN for gaps. Returns the decoder and the (n, 2) embedding."""
    count, width = rows.shape
    steps = training.steps or default_steps(count)
    observed = max(1.0, int(sum(part.isfinite().sum() for part in rows.split(1024))) / count)
    mean, start = _principal_plane(rows, generator)
    decoder = build_decoder(width)
    initialise(decoder, generator).to(rows.device)
    decoder[-2].get_parameter("bias").data = mean.logit(eps=1e-3)
    table = torch.cat([start, torch.full_like(start, START_LOG_VARIANCE)], dim=1)
    optimiser = _Adam(list(decoder.parameters()), table)

    def update(rates: Tensor, batch: Tensor, noise: Tensor) -> None:
        decoder.zero_grad()
        gaussians = table.index_select(0, batch).requires_grad_()
        _loss(decoder, gaussians, rows.index_select(0, batch), observed, noise).backward()
        optimiser.update(rates, batch, gaussians)

    take_step, most = hardware.Step(update, rows.device), BATCH_ROWS
    # Moving rows is only worth its cost once they have all had a few steps.
    period = max(steps // RELOCATIONS, 2 * count // BATCH_ROWS, 100)
    for step, batch in zip(range(steps), _batches(count, generator), strict=False):
        if step and step % period == 0 and step + period // 2 < steps:
            _relocate(decoder, table[:, :2], rows, generator)
        noise = torch.randn(len(batch), 2, generator=generator)
        while True:
            try:
                take_step(optimiser.rates(step, steps), batch[:most].numpy(), noise[:most].numpy())
                break
            except torch.OutOfMemoryError as error:
                most = hardware.halved(min(most, len(batch)), error)
        training.progress(step + 1, steps)

    if not all(weights.isfinite().all() for weights in (table, *decoder.parameters())):
        raise JobError("The fit diverged, so there is no model. Try another --seed.")
    return decoder.eval().requires_grad_(False), table[:, :2].contiguous()


class _Adam:
    """Adam for the decoder, and for a batch's rows of the table alone.

    torch's SparseAdam waits for the device in each step, so a GPU could not capture it.
    """

    def __init__(self, weights: list[Tensor], table: Tensor) -> None:
        self.decoder, self.table = Adam(weights, (BETA1, BETA2), fused=True), table
        self.row_moments = table.new_zeros(2, *table.shape)

    def rates(self, step: int, steps: int) -> np.ndarray:
        """The decoder's rate and the table's, in the precision that fused Adam reads."""
        share, done = _one_cycle(step / steps), step + 1
        table_rate = TABLE_RATE * share * math.sqrt(1 - BETA2**done) / (1 - BETA1**done)
        precision = np.float32 if self.table.is_cuda else np.float64
        return np.array([DECODER_RATE * share, table_rate], precision)

    @torch.no_grad()
    def update(self, rates: Tensor, batch: Tensor, gaussians: Tensor) -> None:
        gradient = gaussians.grad
        assert gradient is not None
        first, second = moments = self.row_moments.index_select(1, batch)
        first += (gradient - first) * (1 - BETA1)
        second += (gradient.square() - second) * (1 - BETA2)
        self.row_moments.index_copy_(1, batch, moments)
        self.table.index_copy_(0, batch, gaussians - rates[1] * (first / (second.sqrt() + EPSILON)))
        self.decoder.update(rates[0])


def _loss(
    decoder: nn.Module, gaussians: Tensor, rows: Tensor, observed: float, noise: Tensor
) -> Tensor:
    """`observed` is how many cells a row has on average."""
    mean, log_variance = gaussians.chunk(2, dim=1)
    decoded = decoder(mean + noise * (log_variance / 2).exp())
    # Not the squared error, but its gradient (zero in the gaps) in fewer passes over the batch.
    residual = (decoded.detach() - rows).nan_to_num_()
    error = 2 * torch.dot(residual.flatten(), decoded.flatten())
    divergence = (mean.square() + log_variance.exp() - 1 - log_variance).sum(dim=1) / 2
    return error / (len(rows) * observed) + KL_WEIGHT * divergence.mean()


def _one_cycle(progress: float) -> float:
    return min(0.04 + progress / 0.1, (1 + math.cos(math.pi * progress)) / 2)


def _batches(count: int, generator: torch.Generator) -> Iterator[Tensor]:
    while True:
        yield from torch.randperm(count, generator=generator).tensor_split(-(-count // BATCH_ROWS))


def _principal_plane(rows: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """The column means, and each row's first two principal components at unit variance."""
    parts = rows.split(max(1, 2**20 // rows.shape[1]))
    sums = torch.stack([part.nansum(dim=0) for part in parts]).sum(dim=0)
    counts = torch.stack([part.isfinite().sum(dim=0) for part in parts]).sum(dim=0)
    mean = sums / counts.clamp(min=1)

    # Subspace iteration, part by part: torch's own draws from the global generator.
    axes = torch.randn(rows.shape[1], 2, generator=generator).to(rows.device)
    for _ in range(10):
        product = torch.zeros_like(axes)
        for part in parts:
            centred = (part - mean).nan_to_num_()
            product += centred.T @ (centred @ axes)
        axes = torch.linalg.qr(product).Q
    scores = torch.cat([(part - mean).nan_to_num_() @ axes for part in parts])
    scores = nn.functional.pad(scores, (0, 2 - scores.shape[1]))  # one column has one axis
    return mean, scores / scores.std(dim=0, correction=0).clamp(min=1e-6)


@torch.no_grad()
def _relocate(decoder: nn.Module, means: Tensor, rows: Tensor, generator: torch.Generator) -> None:
    """Move each row to the best point that a search finds. Gradients cannot cross the plane."""
    atlas = AtlasSearch(decoder, chart(decoder, means, generator))
    for here, part in zip(means.split(atlas.batch_rows), rows.split(atlas.batch_rows), strict=True):
        there = atlas.locate(part)
        stay, move = ((decoder(z) - part).square_().nansum(dim=1) for z in (here, there))
        here.copy_(torch.where((move < stay)[:, None], there, here))
