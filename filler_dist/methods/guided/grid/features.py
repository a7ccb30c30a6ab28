"""From a scene to a first estimate, and the guides by which a network can improve on it.

A guide is a field that may resemble the step: the usual field, a neighbouring step, the other
variables. Interpolating it across the step's own gaps shows what interpolation misses there.
"""

from typing import Generic, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from filler_dist.methods.guided.grid.pyramid import average, blur, enlarge, pull, push, trim
from filler_dist.methods.guided.grid.scenes import OFFSETS, Array, Scene
from filler_dist.methods.guided.grid.tiling import STRIDE

STEPS = len(OFFSETS)
GUIDES = STEPS + 2  # the neighbours, the other variables, the usual field and its detail
INPUTS = 1 + 2 + GUIDES + STEPS + 5
LARGEST = 8.0  # of an input, in local scales
FAINT = 0.002  # the share of shown cells from which a wide average counts


class Covariates(NamedTuple, Generic[Array]):
    """Of each variable's anomalies."""

    roughness: Array  # (v,) the mean change from cell to cell
    persistence: Array  # (v,) their regression on the steps before and after
    partners: Array  # (v, v) their regression on the other variables


class TileFeatures(NamedTuple):
    """Each is (scenes * variables, channels, h, w)."""

    start: Tensor  # the first estimate
    scale: Tensor  # how rough the step is around each cell
    guides: Tensor  # what interpolation misses of each, in local scales
    residual: Tensor  # what the first estimate misses of the shown cells, in local scales
    shown: Tensor
    inputs: Tensor  # all that a network reads


class _Filled(NamedTuple):
    """A scene whose fields have no gaps."""

    usual: Tensor
    anomalies: Tensor  # of each step, from the usual field
    seen: Tensor  # where each was observed
    cover: Tensor  # the same, blurred
    scale: Tensor
    afar: Tensor  # each step's anomalies over a wide area, at the backdrop's resolution


@torch.no_grad()
def gather(
    scene: Scene[Tensor], traits: Covariates[Tensor], margins: tuple[int, int]
) -> TileFeatures:
    """Each of the two interpolations drops one of `margins`."""
    first, second = margins
    roughness, persistence = (by_scene(trait, scene.values) for trait in traits[:2])
    partners = traits.partners
    *fine, afar = _fill(scene, roughness)
    usual, anomalies, seen, cover, scale = (trim(part, first) for part in fine)
    afar, ground = trim(afar, first // STRIDE), trim(scene.ground, first // STRIDE)

    # The step and its guides, all across the step's gaps.
    shown = seen[:, :1]
    own = (trim(scene.values[:, :1], first) - usual).nan_to_num_()
    others = _mix(partners, anomalies[:, :1])
    fields = torch.cat([own, anomalies[:, 1:], others, usual, trim(scene.detail, first), shown], 1)
    afar = torch.cat([afar, _mix(partners, afar[:, :1]), ground, torch.zeros_like(ground)], 1)
    smooth = trim(push(pull(fields * shown), 1 + GUIDES, afar), second)
    fields, usual, seen, shown, cover, scale = (
        trim(part, second) for part in (fields, usual, seen, shown, cover, scale)
    )
    missed = (fields[:, :-1] - smooth).div_(scale)
    guides = missed[:, 1:]

    # As in linear interpolation, the nearest step on either side counts, where it was observed.
    nearness = 1 / scene.lags[:, 1:].clamp(min=0.1)
    near, far = cover[:, 1:3], cover[:, 3:]
    shares = torch.cat([near + 0.02, far * (1 - near) ** 2], dim=1).mul_(nearness)
    lead = (shares * missed[:, 1:STEPS]).sum(1, keepdim=True).div_(shares.sum(1, True) + 0.01)
    lead = persistence * lead + (1 - persistence / 2) * missed[:, STEPS : STEPS + 1]
    start = torch.addcmul(usual + smooth[:, :1], lead, scale)
    residual = (missed[:, :1] - lead) * shown

    support = trim(scene.support, first + second)
    inputs = [
        2 * residual,
        2 * _slopes(smooth[:, :1]) / scale,
        guides,
        shown,
        seen[:, 1:] * nearness,
        _mix(partners.abs() / (partners.abs().sum(1, keepdim=True) + 1e-6), shown),
        support / (support + 2),
        (cover[:, :1] + 0.003).log() / 3,
        (scale / roughness).log() / 2,
        start / 2,
    ]
    stacked = torch.cat(inputs, dim=1).clamp_(-LARGEST, LARGEST)
    return TileFeatures(start, scale, guides, residual, shown, stacked)


def by_scene(trait: Tensor, scenes: Tensor) -> Tensor:
    """A number for each variable, shaped to broadcast to joined scenes."""
    return trait.repeat(len(scenes) // len(trait))[:, None, None, None]


def _fill(scene: Scene[Tensor], roughness: Tensor) -> _Filled:
    """Interpolate each field across its own gaps."""
    seen, known = 1 - scene.values.isnan().float(), scene.support.clamp(max=1)
    ground = enlarge(scene.ground, STRIDE)
    relief = (scene.usual - ground) * known
    anomalies = (scene.values - (ground + relief)).nan_to_num_()
    changes, pairs = _changes(anomalies[:, :1], seen[:, :1])

    levels = pull(torch.cat([changes, pairs, anomalies, relief, seen, known], dim=1))
    changes, pairs = blur(levels[-1][:, :2], 3).split(1, dim=1)
    scale = 2 * (changes + 0.02 * roughness) / (pairs + 0.02) + 0.1 * roughness
    levels = [level[:, 2:] for level in levels]
    backdrop = functional.pad(scene.backdrop, (0, 0, 0, 0, 0, 1))
    smooth = push(levels, STEPS + 1, backdrop)
    return _Filled(
        usual=ground + torch.lerp(smooth[:, STEPS:], relief, known),
        anomalies=torch.lerp(smooth[:, :STEPS], anomalies, seen),
        seen=seen,
        cover=enlarge(levels[1][:, STEPS + 1 : -1], 4),
        scale=enlarge(scale, STRIDE),
        afar=_afar(levels[-1], scene.backdrop),
    )


def _afar(level: Tensor, backdrop: Tensor) -> Tensor:
    """The step's anomalies over a wide area, and the others' as they would look from there.

    Another step differs from it by what the two show in the same places.
    """
    sums, shares = level[:, :STEPS], level[:, STEPS + 1 : -1]
    # The first channel is the step itself, and each other one its excess over a neighbour.
    excess = sums[:, :1] * shares[:, 1:] - sums[:, 1:] * shares[:, :1]
    both = [sums[:, :1], excess, shares[:, :1], shares[:, :1] * shares[:, 1:]]
    prior = torch.cat([backdrop[:, :1], backdrop[:, :1] - backdrop[:, 1:]], dim=1)
    own, excess = average(blur(torch.cat(both, dim=1), 5), STEPS, prior, FAINT).tensor_split([1], 1)
    return torch.cat([own, own - excess], dim=1)


def _changes(field: Tensor, shown: Tensor) -> tuple[Tensor, Tensor]:
    """How far each cell is from the next in its row and its column, and how many are shown."""
    across, down = shown[..., 1:] * shown[..., :-1], shown[..., 1:, :] * shown[..., :-1, :]
    changes = field.diff(dim=3).abs_().mul_(across), field.diff(dim=2).abs_().mul_(down)

    def both(across: Tensor, down: Tensor) -> Tensor:
        return functional.pad(across, (0, 1)) + functional.pad(down, (0, 0, 0, 1))

    return both(*changes), both(across, down)


def _slopes(field: Tensor) -> Tensor:
    """Within each square of four cells, so that they add nothing to the reach."""
    across, down = field[..., 1::2] - field[..., ::2], field[..., 1::2, :] - field[..., ::2, :]
    return torch.cat(
        [torch.stack([across] * 2, 4).flatten(3), torch.stack([down] * 2, 3).flatten(2, 3)], dim=1
    )


def _mix(weights: Tensor, fields: Tensor) -> Tensor:
    """Combine the variables of each scene."""
    by_scene = fields.reshape(-1, len(weights), fields[0].numel())
    return (weights @ by_scene).view(fields.shape)
