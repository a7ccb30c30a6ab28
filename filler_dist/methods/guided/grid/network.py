"""The guided search with a convolutional decoder.

The latent point is a grid at half the resolution. It decodes to a weight for each covariate and a
correction. A first step reads the features at three scales. The second reads the residual that the
decoding leaves on the shown cells.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import hardswish, interpolate, pixel_shuffle, pixel_unshuffle

from filler_dist.methods.guided.grid.features import (
    COVARIATES,
    INPUTS,
    LARGEST,
    TileFeatures,
    extract,
)
from filler_dist.methods.guided.grid.scenes import Scene
from filler_dist.methods.nn import hardware

FLIPS = 5  # the ways in which a training tile may be mirrored
SQUARE = 4  # the cells that share a position in the latent grid
NARROWEST, LOG_LIMIT = 1e-3, 8.0  # of an interval, in local scales


@dataclass(frozen=True)
class TileArchitecture:
    """The sizes of a network. A model file holds them, so that the defaults may change."""

    variables: int
    channels: tuple[int, ...]  # at a half, a quarter and an eighth of the resolution


class TileNetwork(nn.Module):
    """Variables share the weights, and pass through as separate scenes."""

    # Statistics of each variable's anomalies. Model files hold the names of buffers and layers.
    roughness: Tensor  # (v,) the mean change from cell to cell
    persistence: Tensor  # (v,) their regression on the steps before and after
    partners: Tensor  # (v, v) their regression on the other variables
    reliance: Tensor  # (v, 2) on interpolation, in place of the guide

    def __init__(self, arch: TileArchitecture) -> None:
        super().__init__()
        fine, middle, coarse = self.channels = arch.channels
        self.register_buffer("roughness", torch.empty(arch.variables))
        self.register_buffer("persistence", torch.empty(arch.variables))
        self.register_buffer("partners", torch.empty(arch.variables, arch.variables))
        self.register_buffer("reliance", torch.empty(arch.variables, 2))
        self.read_kind = nn.Linear(arch.variables + FLIPS, sum(arch.channels))
        self.down = nn.ModuleList(
            nn.Conv2d(before, after, 2, stride=2, bias=False)
            for before, after in [(INPUTS, fine), (fine, middle), (middle, coarse)]
        )
        self.encode = nn.ModuleList(_Block(width) for width in arch.channels)
        self.up = nn.ModuleList([_mix(middle, fine), _mix(coarse, middle)])
        self.merge = nn.ModuleList([_Block(fine), _Block(middle)])
        self.read_residual = _mix(SQUARE, fine)
        self.step = _Block(fine)
        self.decoder = _mix(fine, COVARIATES + SQUARE)
        self.spread = _mix(fine, SQUARE)  # the quantile head

    def features(self, scene: Sequence[hardware.Array], halos: tuple[int, int]) -> TileFeatures:
        """From the parts of a `Scene`, on the network's device."""
        parts = (hardware.upload(part, self.roughness.device) for part in scene)
        statistics = self.roughness, self.persistence, self.partners, self.reliance
        return extract(Scene(*parts), *statistics, halos)

    def forward(self, features: TileFeatures, flips: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Estimates, and the distances from them within which nine truths in ten lie."""
        covariates = pixel_unshuffle(features.covariates, 2).unflatten(1, (COVARIATES, SQUARE))
        latent = self._first_step(features.inputs, flips)
        explained = self._decode(latent, covariates) * pixel_unshuffle(features.shown, 2)
        residual = (pixel_unshuffle(features.residual, 2) - explained).clamp(-LARGEST, LARGEST)
        residual = (4 * residual).contiguous(memory_format=torch.channels_last)
        latent = self.step(self.read_residual(residual).add_(latent))

        change = pixel_shuffle(self._decode(latent, covariates), 2)
        logs = pixel_shuffle(self.spread(latent).float().contiguous(), 2)
        widths = logs.clamp(-LOG_LIMIT, LOG_LIMIT).exp() + NARROWEST
        return features.start + change * features.scale, widths * features.doubt

    def _first_step(self, inputs: Tensor, flips: Tensor | None) -> Tensor:
        variables, scenes = len(self.roughness), len(inputs)
        kinds = torch.eye(variables, device=inputs.device).repeat(scenes // variables, 1)
        flips = kinds.new_zeros(scenes, FLIPS) if flips is None else flips
        biases = self.read_kind(torch.cat([kinds, flips], 1))[..., None, None]

        latent, levels, by_level = inputs, [], biases.split(self.channels, 1)
        for down, encode, bias in zip(self.down, self.encode, by_level, strict=True):
            latent = down(latent).contiguous(memory_format=torch.channels_last)
            latent = encode(latent.add_(bias))
            levels.append(latent)
        for level in (1, 0):
            enlarged = interpolate(self.up[level](latent), scale_factor=2)
            latent = self.merge[level](enlarged.add_(levels[level]))
        return latent

    def _decode(self, latent: Tensor, covariates: Tensor) -> Tensor:
        """The change to the first estimate in local scales, for each square's four cells."""
        weights, correction = self.decoder(latent).contiguous().split([COVARIATES, SQUARE], dim=1)
        return (weights[:, :, None] * covariates).sum(1) + correction


def _mix(before: int, after: int) -> nn.Conv2d:
    """The dilation changes no number, but gets torch to use its quick kernels on one thread."""
    return nn.Conv2d(before, after, 1, dilation=2)


class _Block(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.look = nn.Conv2d(channels, channels, 3, padding=1)
        self.mix = _mix(channels, channels)

    def forward(self, latent: Tensor) -> Tensor:
        return self.mix(hardswish(self.look(latent), inplace=not latent.requires_grad)).add_(latent)
