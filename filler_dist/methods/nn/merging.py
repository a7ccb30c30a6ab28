"""Putting estimates into the gaps of rows, on the device that made them."""

import torch
from torch import Tensor

from filler_dist.methods.base import Schema

BITS = {torch.float32: torch.int32, torch.float64: torch.int64}


class Merger:
    """Turns estimates into filled rows, in place."""

    def __init__(self, schema: Schema, device: torch.device) -> None:
        self.bounds = {
            dtype: [
                torch.tensor(end)
                .clamp(torch.finfo(dtype).min, torch.finfo(dtype).max)
                .to(device, dtype)
                for end in schema.bounds
            ]
            for dtype in BITS
        }

    def __call__(self, estimates: Tensor, rows: Tensor) -> None:
        """Keep `estimates` in bounds, and give them the observed cells of `rows` bit for bit."""
        estimates.clamp_(*self.bounds[rows.dtype])
        # On a CPU, `where` takes a branch for each cell, and five times as long as this.
        filled, given = (part.view(BITS[rows.dtype]) for part in (estimates, rows))
        gaps = torch.ne(rows, rows, out=torch.empty_like(given))
        filled.bitwise_xor_(given).mul_(gaps).bitwise_xor_(given)
