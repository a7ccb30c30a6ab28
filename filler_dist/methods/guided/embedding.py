"""How a table's columns are shown to a network."""

import numpy as np
import torch
from torch import Tensor, nn

QUANTILES = 256
RARE = 0.005
BENDS = (8.0, 2.0, 1.0, 0.5)  # in standard deviations, from nearly straight to sharp


class NumberEmbedding(nn.Module):
    """Numeric columns, each warped towards a bell shape and also coded in quantile bins.

    The warp is asinh((x - origin) / bend), standardised. It is straight for a wide bend, a
    logarithm for an origin at the minimum, and tames both tails for an origin at the median.
    """

    origin: Tensor
    bend: Tensor
    centre: Tensor
    spread: Tensor  # the standard deviation; model files hold the names of buffers
    edges: Tensor  # (columns, bins + 1)
    usual: Tensor  # (2, columns): the range without its rarest values

    def __init__(self, columns: int, bins: int) -> None:
        super().__init__()
        for name in ("origin", "bend", "centre", "spread"):
            self.register_buffer(name, torch.empty(columns))
        self.register_buffer("edges", torch.empty(columns, bins + 1))
        self.register_buffer("usual", torch.empty(2, columns))

    def measure(self, rows: np.ndarray) -> None:
        """Choose each column's warp and bins from scaled rows, in which NaN is a gap."""
        ordered = np.sort(rows, axis=0)  # gaps go last
        last = np.maximum((~np.isnan(rows)).sum(axis=0) - 1, 0)

        def quantiles(shares: np.ndarray) -> Tensor:
            index = np.round(shares[:, None] * last).astype(int)
            return torch.from_numpy(np.take_along_axis(ordered, index, axis=0)).nan_to_num()

        self.origin.zero_()
        self.bend.fill_(BENDS[0])
        self.centre.zero_()
        self.spread.fill_(1 / BENDS[0])
        self.usual.copy_(quantiles(np.array([RARE, 1 - RARE])))
        if self.edges.shape[1] > 1:  # wide rows have no bins, and stay straight
            self._choose_warp(quantiles((np.arange(QUANTILES) + 0.5) / QUANTILES))
        shares = np.linspace(0, 1, self.edges.shape[1])
        edges = self.warp(quantiles(shares)).T
        # Where values tie, quantiles coincide. A pull towards even spacing keeps every bin useful.
        even = edges[:, :1] + (edges[:, -1:] - edges[:, :1]) * torch.from_numpy(shares).float()
        self.edges.copy_(edges.lerp(even, 0.2))

    def _choose_warp(self, values: Tensor) -> None:
        """Take the warp under which `values` are likeliest to be Gaussian."""
        best = torch.full_like(self.origin, -torch.inf)
        for bend in BENDS:
            for origin in (values[QUANTILES // 2], values[0], values[-1]):
                moved = (values - origin) / bend
                std, centre = torch.std_mean(moved.asinh(), dim=0)
                std = std.clamp(min=0.05 / bend)
                likelihood = -(std * bend).log() - moved.square().log1p().mean(0) / 2
                better = likelihood > best + 0.01
                best = torch.where(better, likelihood, best)
                self.origin[better], self.bend[better] = origin[better], bend
                self.centre[better], self.spread[better] = centre[better], std[better]

    def warp(self, values: Tensor) -> Tensor:
        moved = (values - self.origin) / self.bend
        # This is asinh, which torch does not vectorise.
        bent = (moved.abs() + (moved.square() + 1).sqrt()).log().copysign(moved)
        return (bent - self.centre) / self.spread

    def unwarp(self, warped: Tensor) -> Tensor:
        grown = (warped * self.spread + self.centre).clamp(-12, 12).exp()
        return (grown - 1 / grown) * (self.bend / 2) + self.origin

    def stretch(self, values: Tensor) -> Tensor:
        """How long one warped unit is, at these values."""
        return self.spread * ((values - self.origin).square() + self.bend.square()).sqrt()

    def bin_codes(self, warped: Tensor) -> Tensor:
        """(n, columns, bins): -1 in bins above the value, 1 in those below, a ramp in its own."""
        slope = 2 / self.edges.diff().clamp(min=1e-3)
        offset = -1 - self.edges[:, :-1] * slope
        return torch.addcmul(offset, warped[:, :, None], slope).clamp_(-1, 1)
