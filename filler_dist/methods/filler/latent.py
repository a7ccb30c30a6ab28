"""What `filler` does in its latent plane, recorded for a plot."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

MAP_STEPS = 64


@dataclass(frozen=True)
class LatentSearch:
    places: np.ndarray  # (n, 2) where the atlas puts some rows
    labels: np.ndarray  # (n,) theirs
    boxes: np.ndarray  # (rounds, 2, 2) the corners of each box of the paper's search for one row
    path: np.ndarray  # (rounds, 2) its best point after each round
    errors: np.ndarray  # (rounds,) there: the RMSE on its observed cells, in the decoder's units
    landscape: np.ndarray  # (y, x) that RMSE all over the first box

    @classmethod
    @torch.inference_mode()
    def of(
        cls, atlas: Any, paper: Any, rows: np.ndarray, labels: np.ndarray, gappy: np.ndarray
    ) -> Self:
        """With each search's predictor, place (n, d) `rows`, and search for the (1, d) `gappy`."""

        def scaled(features: np.ndarray) -> torch.Tensor:
            return torch.tensor((features - atlas.low) / atlas.span).float()

        row, batch = scaled(gappy), atlas.search.batch_rows
        rounds = list(paper.search.rounds(row))
        steps = torch.linspace(0, 1, MAP_STEPS)
        low, high = paper.search.bounds
        plane = torch.lerp(low, high, torch.cartesian_prod(steps, steps).flip(1))
        squares = [(paper.search.decoder(z) - row).square().nanmean(1) for z in plane.split(batch)]
        return cls(
            torch.cat([atlas.search.locate(part) for part in scaled(rows).split(batch)]).numpy(),
            labels,
            torch.cat([one.box for one in rounds]).numpy(),
            torch.cat([one.best for one in rounds]).numpy(),
            (torch.cat([one.loss for one in rounds]) / row.isfinite().sum()).sqrt().numpy(),
            torch.cat(squares).sqrt().view(MAP_STEPS, MAP_STEPS).numpy(),
        )
