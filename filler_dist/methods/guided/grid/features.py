"""From a scene to a first estimate, and the covariates by which a network can improve on it.

A covariate is a field that may resemble the step: the climatology, a neighbouring step, the other
variables. Interpolating it across the step's own gaps shows what interpolation misses there.
Interpolation goes from coarse to fine (pull-push), and is linear in the values.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from filler_dist.methods.guided.grid.scenes import OFFSETS, Guide, Scene
from filler_dist.methods.guided.grid.tiling import STRIDE

STEPS = len(OFFSETS)
FIELDS = STEPS + 2  # the neighbours, the other variables, the climatology and its detail
ADVICE = 3  # covariates from the guides
COVARIATES = FIELDS + ADVICE
UNGUIDED = 1 + 2 + FIELDS + STEPS + 5  # the inputs that come before those from the guides
INPUTS = UNGUIDED + 4
LARGEST = 8.0  # of an input, in local scales
FAINT = 0.002  # the share of shown cells from which a wide average counts
CLOSE = 0.02  # the same, in the guides' regression, from which interpolation has half a say
MISLED = 8.0  # in local scales
DOUBT = 0.03  # the share of shown cells at which a level counts as much as the one above
TOP = 0.003  # the same for the last level, which has only the coarse field above it


class TileFeatures(NamedTuple):
    """Each is (scenes * variables, channels, h, w)."""

    start: Tensor  # the first estimate
    scale: Tensor  # how rough the step is around each cell
    covariates: Tensor  # what interpolation misses of each, in local scales
    residual: Tensor  # what the first estimate misses of the shown cells, in local scales
    shown: Tensor
    inputs: Tensor  # all that a network reads
    advice: Tensor  # the way from the guide to interpolation, beside shown cells and near them
    doubt: Tensor  # a first guess at the size of the error
    share: Tensor  # of the cells that are shown, over a wide area


class _Filled(NamedTuple):
    """A scene whose fields have no gaps."""

    climatology: Tensor
    anomalies: Tensor  # of each step, from the climatology
    seen: Tensor  # where each was observed
    cover: Tensor  # the same, blurred
    scale: Tensor
    wide: Tensor  # each step's anomalies over a wide area, at the coarse resolution


@torch.no_grad()
def extract(
    scene: Scene[Tensor],
    roughness: Tensor,
    persistence: Tensor,
    slopes: Tensor,
    reliance: Tensor,
    halos: tuple[int, int],
) -> TileFeatures:
    """With a `TileNetwork`'s statistics. Each of the two interpolations drops one of `halos`."""
    first, second = halos
    roughness, persistence = (by_scene(x, scene.values) for x in (roughness, persistence))
    reliance = reliance.repeat(len(scene.values) // len(reliance), 1)[..., None, None]
    *fine, wide = _fill(scene, roughness)
    climatology, anomalies, seen, cover, scale = (trim(part, first) for part in fine)
    wide, mean = trim(wide, first // STRIDE), trim(scene.coarse_mean, first // STRIDE)

    # The step and its covariates, all across the step's gaps.
    shown, detail = seen[:, :1], trim(scene.detail, first)
    own = (trim(scene.values[:, :1], first) - climatology).nan_to_num_()
    others = _mix(slopes, anomalies[:, :1])
    guide = Guide(*trim(scene.guides, first).split(1, dim=1))
    unguided = (own + climatology - guide.estimate).mul_(guide.known)
    statics = [climatology, detail, guide.terrain]
    fields = torch.cat([own, anomalies[:, 1:], others, *statics, unguided, shown], 1)
    zeros, level = torch.zeros_like(mean), functional.avg_pool2d(guide.terrain, STRIDE)
    wide = torch.cat([wide, _mix(slopes, wide[:, :1]), mean, zeros, level, zeros], 1)
    smooth = trim(_push(_pull(fields * shown), 3 + FIELDS, wide), second)
    fields, climatology, seen, shown, cover, scale = (
        trim(part, second) for part in (fields, climatology, seen, shown, cover, scale)
    )
    guide = Guide(*(trim(part, second) for part in guide))
    missed = (fields[:, :-2] - smooth[:, :-1]).div_(scale)
    counts = trim(scene.counts, first + second)

    # As in linear interpolation, the nearest step on either side counts, where it was observed.
    nearness = 1 / scene.lags[:, 1:].clamp(min=0.1)
    near, far = cover[:, 1:3], cover[:, 3:]
    shares = torch.cat([near + 0.02, far * (1 - near) ** 2], dim=1).mul_(nearness)
    lead = (shares * missed[:, 1:STEPS]).sum(1, keepdim=True).div_(shares.sum(1, True) + 0.01)
    lead = persistence * lead + (1 - persistence / 2) * missed[:, STEPS : STEPS + 1]
    # Where other steps know a cell, its climatology holds what a static field could add.
    lead = torch.addcmul(lead, missed[:, -1:], 1 - counts.clamp(max=1))
    plain = climatology + smooth[:, :1]

    # The guide, bent to meet the shown cells, is another first estimate.
    bend = smooth[:, -1:] / scale
    difference = ((guide.estimate - plain) / scale + bend - lead) * guide.known
    closeness = guide.share / (guide.share + CLOSE)
    # Interpolation is never this wrong near shown cells. A cloud that stays can mislead the guide.
    difference /= 1 + (guide.share * (difference / MISLED).square()).square()
    advice = torch.cat([cover[:, :1], closeness], dim=1) * difference
    lead = lead + difference - (reliance * advice).sum(1, keepdim=True)
    start = torch.addcmul(plain, lead, scale)
    residual = (missed[:, :1] - lead) * shown

    guided = torch.cat([difference, guide.change / scale, bend * guide.known], dim=1)
    covariates = torch.cat([missed[:, 1:-1], guided], dim=1)
    misfit = (guide.misfit / scale + 0.1).log()
    doubt = scale * (misfit * closeness / 2).exp()
    inputs = [
        2 * residual,
        2 * _gradients(smooth[:, :1]) / scale,
        covariates[:, :FIELDS],
        shown,
        seen[:, 1:] * nearness,
        _mix(slopes.abs() / (slopes.abs().sum(1, keepdim=True) + 1e-6), shown),
        counts / (counts + 2),
        (cover[:, :1] + 0.003).log() / 3,
        (scale / roughness).log() / 2,
        start / 2,
        guided[:, :2],
        guide.share.sqrt(),
        torch.lerp(-(guide.nearness + 0.01).log(), misfit, closeness) / 2,
    ]
    stacked = torch.cat(inputs, dim=1).clamp_(-LARGEST, LARGEST)
    return TileFeatures(
        start, scale, covariates, residual, shown, stacked, -advice * scale, doubt, guide.share
    )


def by_scene(values: Tensor, scenes: Tensor) -> Tensor:
    """A number for each variable, shaped to broadcast to joined scenes."""
    return values.repeat(len(scenes) // len(values))[:, None, None, None]


def _fill(scene: Scene[Tensor], roughness: Tensor) -> _Filled:
    """Interpolate each field across its own gaps."""
    seen, known = 1 - scene.values.isnan().float(), scene.counts.clamp(max=1)
    coarse_mean = _enlarge(scene.coarse_mean, STRIDE)
    relief = (scene.climatology - coarse_mean) * known
    anomalies = (scene.values - (coarse_mean + relief)).nan_to_num_()
    priors = _priors(scene, coarse_mean + relief)
    changes, pairs = _changes(anomalies[:, :1], seen[:, :1])

    levels = _pull(torch.cat([changes, pairs, anomalies, relief, seen, known], dim=1))
    changes, pairs = _blur(levels[-1][:, :2], 3).split(1, dim=1)
    scale = 2 * (changes + 0.02 * roughness) / (pairs + 0.02) + 0.1 * roughness
    levels = [level[:, 2:] for level in levels]
    coarse_anomaly = functional.pad(priors, (0, 0, 0, 0, 0, 1))
    smooth = _push(levels, STEPS + 1, coarse_anomaly)
    return _Filled(
        climatology=coarse_mean + torch.lerp(smooth[:, STEPS:], relief, known),
        anomalies=torch.lerp(smooth[:, :STEPS], anomalies, seen),
        seen=seen,
        cover=_enlarge(levels[1][:, STEPS + 1 : -1], 4),
        scale=_enlarge(scale, STRIDE),
        wide=_wide_anomalies(levels[-1], priors),
    )


def _priors(scene: Scene[Tensor], climatology: Tensor) -> Tensor:
    """Each step's coarse anomaly where it shows nothing: the guide's, if there is one.

    The coarse field rests on the step's own cells, and in training would give the hidden ones away.
    """
    guide = Guide(*scene.guides.split(1, dim=1))
    fields = torch.cat([guide.estimate - climatology, guide.change, guide.known], 1).mul_(
        guide.known
    )
    own, change, known = functional.avg_pool2d(fields, STRIDE).split(1, dim=1)
    sums = torch.cat([own, (own - change).expand(-1, STEPS - 1, -1, -1)], dim=1)
    return (sums + FAINT * scene.coarse_anomaly) / (known + FAINT)


def _wide_anomalies(level: Tensor, coarse_anomaly: Tensor) -> Tensor:
    """The step's anomalies over a wide area, and the others' as they would look there.

    Another step differs from it by what the two show in the same cells.
    """
    sums, shares = level[:, :STEPS], level[:, STEPS + 1 : -1]
    # The first channel is the step itself, and each other one its excess over a neighbour.
    excess = sums[:, :1] * shares[:, 1:] - sums[:, 1:] * shares[:, :1]
    both = [sums[:, :1], excess, shares[:, :1], shares[:, :1] * shares[:, 1:]]
    prior = torch.cat([coarse_anomaly[:, :1], coarse_anomaly[:, :1] - coarse_anomaly[:, 1:]], dim=1)
    blurred = _blur(torch.cat(both, dim=1), 5)
    own, excess = _average(blurred, STEPS, prior, FAINT).tensor_split([1], 1)
    return torch.cat([own, own - excess], dim=1)


def _changes(field: Tensor, shown: Tensor) -> tuple[Tensor, Tensor]:
    """How far each cell is from the next in its row and its column, and how many are shown."""
    across, down = shown[..., 1:] * shown[..., :-1], shown[..., 1:, :] * shown[..., :-1, :]
    changes = field.diff(dim=3).abs_().mul_(across), field.diff(dim=2).abs_().mul_(down)

    def both(across: Tensor, down: Tensor) -> Tensor:
        return functional.pad(across, (0, 1)) + functional.pad(down, (0, 0, 0, 1))

    return both(*changes), both(across, down)


def _gradients(field: Tensor) -> Tensor:
    """Within each square of four cells, so that they add nothing to the halo."""
    across, down = field[..., 1::2] - field[..., ::2], field[..., 1::2, :] - field[..., ::2, :]
    both = [torch.stack([across] * 2, 4).flatten(3), torch.stack([down] * 2, 3).flatten(2, 3)]
    return torch.cat(both, dim=1)


def _mix(weights: Tensor, fields: Tensor) -> Tensor:
    """Combine the variables of each scene."""
    by_scene = fields.reshape(-1, len(weights), fields[0].numel())
    return (weights @ by_scene).view(fields.shape)


def _pull(fields: Tensor) -> list[Tensor]:
    """(n, c, h, w) fields, blurred, at a half, a quarter and an eighth of the resolution."""
    kernel = _tent(4, fields)
    levels = [fields]
    for _ in range(3):
        levels.append(functional.conv2d(levels[-1], kernel, None, 2, 1, groups=len(kernel)))
    return levels[1:]


def _push(levels: list[Tensor], channels: int, coarse: Tensor) -> Tensor:
    """A smooth field without gaps, from the `_pull` of masked values followed by their masks.

    There is one mask for all `channels`, or one for each. Far from any shown cell, the field is
    `coarse`, which has the resolution of the last level.
    """
    field = coarse
    for level in reversed(levels):
        field = _enlarge(_average(level, channels, field, TOP if field is coarse else DOUBT), 2)
    return field


def _average(level: Tensor, channels: int, prior: Tensor, doubt: float) -> Tensor:
    sums, shares = level[:, :channels], level[:, channels:]
    weight = doubt * (1 - shares)
    return torch.addcmul(sums, weight, prior).div_(shares + weight)


def _blur(fields: Tensor, side: int) -> Tensor:
    kernel = _tent(side, fields)
    return functional.conv2d(fields, kernel, padding=side // 2, groups=len(kernel))


def _enlarge(fields: Tensor, factor: int) -> Tensor:
    return functional.interpolate(fields, scale_factor=factor, mode="bilinear")


def trim(fields: Tensor, halo: int) -> Tensor:
    height, width = fields.shape[-2:]
    return fields[..., halo : height - halo, halo : width - halo]


def _tent(side: int, fields: Tensor) -> Tensor:
    """A kernel for each channel, such as 1 3 3 1 along both axes."""
    taps = side - (2 * torch.arange(side, device=fields.device) - (side - 1)).abs()
    taps = taps / taps.sum()
    return torch.outer(taps, taps).expand(fields.shape[1], 1, side, side)
