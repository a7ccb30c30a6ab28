"""Interpolation from coarse to fine (pull-push), which is linear in the values."""

import torch
from torch import Tensor
from torch.nn import functional

DOUBT = 0.03  # the share of shown cells at which a level counts as much as the one above
TOP = 0.003  # the same for the last level, which has only the backdrop above it


def pull(fields: Tensor) -> list[Tensor]:
    """(n, c, h, w) fields, blurred, at a half, a quarter and an eighth of the resolution."""
    kernel = _tent(4, fields)
    levels = [fields]
    for _ in range(3):
        levels.append(functional.conv2d(levels[-1], kernel, None, 2, 1, groups=len(kernel)))
    return levels[1:]


def push(levels: list[Tensor], channels: int, backdrop: Tensor) -> Tensor:
    """A smooth field without gaps, from the `pull` of masked values followed by their masks.

    There is one mask for all `channels`, or one for each. Far from any shown cell, the field is
    the backdrop, which has the resolution of the last level.
    """
    field = backdrop
    for level in reversed(levels):
        field = enlarge(average(level, channels, field, TOP if field is backdrop else DOUBT), 2)
    return field


def average(level: Tensor, channels: int, prior: Tensor, doubt: float) -> Tensor:
    sums, shares = level[:, :channels], level[:, channels:]
    weight = doubt * (1 - shares)
    return torch.addcmul(sums, weight, prior).div_(shares + weight)


def blur(fields: Tensor, side: int) -> Tensor:
    kernel = _tent(side, fields)
    return functional.conv2d(fields, kernel, padding=side // 2, groups=len(kernel))


def enlarge(fields: Tensor, factor: int) -> Tensor:
    return functional.interpolate(fields, scale_factor=factor, mode="bilinear")


def trim(fields: Tensor, margin: int) -> Tensor:
    height, width = fields.shape[-2:]
    return fields[..., margin : height - margin, margin : width - margin]


def _tent(side: int, fields: Tensor) -> Tensor:
    """A kernel for each channel, such as 1 3 3 1 along both axes."""
    taps = side - (2 * torch.arange(side, device=fields.device) - (side - 1)).abs()
    taps = taps / taps.sum()
    return torch.outer(taps, taps).expand(fields.shape[1], 1, side, side)
