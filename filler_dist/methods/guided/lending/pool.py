"""The donors, and the search for those nearest to a row."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

GUESS = 0.15  # what a donor's own fill counts for in a distance, beside an observed cell
LEVEL_AXES = 8  # of a category. Rarer levels share them.
BUCKET, FEWEST_BUCKETS = 32, 256  # a bucket of donors offers only its nearest
SLAB_DISTANCES, FEWEST_ROWS = 2**21, 16
FAR = 1e30


def squash(scaled: Tensor) -> Tensor:
    """2 asinh(x / 2), so that one outlying cell does not decide a distance."""
    return 2 * ((scaled.abs() + (scaled.square() + 4).sqrt()) / 2).log().copysign(scaled)


@dataclass(frozen=True)
class DonorPool:
    """N donors in scaled units, and the e axes along which their distances are measured."""

    levels: dict[int, int]
    cells: Tensor  # (4, N, d) values with guesses in the gaps; squashed; observed; surprisal
    terms: Tensor  # (3 e + d, depth, buckets) what a distance is linear in
    columns: Tensor  # (e,) of the axes
    codes: Tensor  # (e,) the level that an axis stands for, or -1 for a number

    @classmethod
    def of(cls, rows: np.ndarray, guesses: np.ndarray, levels: dict[int, int]) -> Self:
        gaps = np.isnan(rows)
        values, observed = torch.from_numpy(np.where(gaps, guesses, rows)), torch.from_numpy(~gaps)
        surprisal = torch.from_numpy(np.column_stack([*map(_surprisal, rows.T)]))
        cells = torch.stack([values, squash(values), observed.float(), surprisal])
        axes = [
            (column, code)
            for column in range(rows.shape[1])
            for code in (range(min(levels[column], LEVEL_AXES)) if column in levels else [-1])
        ]
        columns, codes = torch.tensor(axes).T
        places, trust = _places(values, columns, codes), torch.where(observed, 1, GUESS)[:, columns]
        terms = torch.cat([trust, trust * places, trust * places.square(), ~observed], dim=1)
        buckets = max(FEWEST_BUCKETS, len(rows) // BUCKET // 16 * 16)
        terms = functional.pad(terms.T, (0, -len(rows) % buckets)).contiguous()
        return cls(levels, cells, terms.view(len(terms), -1, buckets), columns, codes)

    def __len__(self) -> int:
        return self.cells.shape[1]

    def take(self, donors: Tensor) -> list[Tensor]:
        """The four kinds of `cells`, of (n, k) donors."""
        return [functional.embedding(donors, kind) for kind in self.cells]

    def coefficients(self, rows: Tensor, metric: "Metric") -> Tensor:
        """What `terms` are multiplied by, for the distances from these rows."""
        weights = metric.weights * ~rows.isnan()
        own, places = weights[:, self.columns], _places(rows.nan_to_num(), self.columns, self.codes)
        lacks = weights * metric.log_penalties.exp()
        return torch.cat([own * places.square(), -2 * own * places, own, lacks], dim=1)

    @torch.no_grad()
    def nearest(self, coefficients: Tensor, count: int, own: Tensor | None = None) -> Tensor:
        """(n, count) donors, never a row's `own` number. The pool must have more than `count`."""
        _, depth, buckets = self.terms.shape
        # Slabs are a power of two, as batches are, so that all rows round alike.
        step, found = max(FEWEST_ROWS, SLAB_DISTANCES >> (depth * buckets).bit_length()), []
        for start in range(0, len(coefficients), step):
            distances = coefficients[start : start + step] @ self.terms.flatten(1)
            distances[:, len(self) :] = FAR
            if own is not None:
                (rows,) = (own[start : start + step] < len(self)).nonzero(as_tuple=True)
                distances[rows, own[start + rows]] = FAR
            distances = distances.view(-1, depth, buckets)
            chosen = distances.amin(1).topk(count, largest=False, sorted=False).indices
            members = distances.mT.gather(1, chosen[:, :, None].expand(-1, -1, depth))
            found.append(members.argmin(2) * buckets + chosen)
        return torch.cat(found).clamp(max=len(self) - 1)  # a row of overflows finds any


class Metric(nn.Module):
    """How much each column counts in a distance, and what a donor pays for lacking it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.log_weights = nn.Parameter(torch.zeros(width))
        self.log_penalties = nn.Parameter(torch.full((width,), -3.0))

    @property
    def weights(self) -> Tensor:
        return (self.log_weights - self.log_weights.mean()).exp()


def _places(values: Tensor, columns: Tensor, codes: Tensor) -> Tensor:
    own = values[:, columns]
    return torch.where(codes < 0, squash(own), own % LEVEL_AXES == codes)


def _surprisal(cells: np.ndarray) -> np.ndarray:
    """To share a rare value says far more of two rows than to share a common one."""
    _, index, counts = np.unique(cells, return_inverse=True, return_counts=True)
    shares = counts[index] / max(1, int(np.count_nonzero(~np.isnan(cells))))
    return np.where(np.isnan(cells), 0, -np.log(shares)).astype(np.float32)
