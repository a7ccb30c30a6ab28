"""FILLER's search as the paper has it: each row shrinks a box of its own in the latent plane."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from filler_dist.methods.nn import hardware

Decoder = Callable[[Tensor], Tensor]  # (n, 2) -> (n, d)

# The paper leaves these three open.
POINTS = 100
ROUNDS = 10
SHRINK = 0.5

# The decodings of one batch stay in a processor's cache.
BATCH_CELLS = 2**20


class Round(NamedTuple):
    """The state of each row's search after one round."""

    best: Tensor  # (n, 2)
    loss: Tensor  # (n,) squared error, summed over the observed cells
    box: Tensor  # (n, 2, 2) the lower and upper corner of the area that was searched


class BoxSearch:
    """Draw points in a box, keep the one that decodes nearest to the row, and shrink the box.

    All rows scale the same draws to their own boxes, so no row's result depends on another.
    """

    def __init__(self, decoder: Decoder, bounds: Tensor, seed: int) -> None:
        self.decoder = decoder
        self.bounds = bounds  # (2, 2) the corners of the embedding's bounding box
        generator = torch.Generator().manual_seed(seed)
        self.draws = torch.rand(ROUNDS, POINTS, 2, generator=generator).to(bounds.device)
        # Round one's box is the same for every row, so it is decoded once.
        self.first = torch.lerp(bounds[0], bounds[1], self.draws[0])
        self.first_decoded = decoder(self.first)
        cells = 64 * BATCH_CELLS if hardware.is_gpu(bounds.device) else BATCH_CELLS
        self.batch_rows = max(1, cells // self.first_decoded.numel())

    def rounds(self, rows: Tensor) -> Iterator[Round]:
        """Search for (n, d) rows with NaN for gaps."""
        x, mask = rows.nan_to_num()[:, None], rows.isfinite().float()[:, None]

        def nearest(decoded: Tensor) -> tuple[Tensor, Tensor]:
            residual = torch.addcmul(x, mask, decoded, value=-1)
            return torch.linalg.vector_norm(residual, dim=2).square().min(dim=1)

        loss, choice = nearest(self.first_decoded)
        best = self.first[choice]
        yield Round(best, loss, self.bounds.expand(len(rows), 2, 2))

        radius = (self.bounds[1] - self.bounds[0]) / 2
        each = torch.arange(len(rows), device=rows.device)
        for draws in self.draws[1:, 1:]:  # the best point so far is the one not drawn
            radius = radius * SHRINK
            box = torch.stack([best - radius, best + radius], dim=1).clamp(*self.bounds)
            points = torch.lerp(box[:, :1], box[:, 1:], draws)
            decoded = self.decoder(points.flatten(0, 1)).unflatten(0, points.shape[:2])
            candidate, choice = nearest(decoded)
            best = torch.where((candidate < loss)[:, None], points[each, choice], best)
            loss = torch.minimum(candidate, loss)
            yield Round(best, loss, box)

    def find(self, slabs: Iterable[Tensor]) -> Tensor:
        """The best latent point of each row."""
        *_, last = self.rounds(torch.cat(list(slabs)))
        return last.best

    def decode(self, found: Tensor) -> Tensor:
        return self.decoder(found)
