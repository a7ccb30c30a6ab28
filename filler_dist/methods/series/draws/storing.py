"""What was learned, as a model's weights."""

from collections.abc import Iterator, Mapping
from functools import reduce
from typing import Any

import numpy as np

from filler_dist.methods.base import Weights
from filler_dist.methods.series import SeriesForm
from filler_dist.methods.series.draws.calibration import Adjustments
from filler_dist.methods.series.draws.chains import Chain
from filler_dist.methods.series.draws.coding import Coding, Scale, Scatter, State
from filler_dist.methods.series.draws.field import GaussianField
from filler_dist.methods.series.draws.learned import Learned
from filler_dist.methods.series.draws.offsets import Offsets
from filler_dist.methods.series.draws.sampler import SegmentSampler
from filler_dist.methods.series.draws.spells import Spells


def to_weights(learned: Learned) -> Weights:
    parts = learned._asdict()
    sampler = parts.pop("sampler")
    coding, field = sampler.coding, sampler.field
    parts |= {"scales": {x.column: x[1:] for x in coding.scales}, "states": coding.states}
    parts |= {"chains": sampler.chains, "offsets": field.offsets or ()}
    parts |= {"field": (field.constants, field.groups, field.paces)}
    parts |= {"own": field.own, "common": field.common}
    config = {"width": coding.width, "lags": field.lags, "harmonics": sampler.harmonics}
    return Weights(config, {k: x for item in parts.items() for k, x in _flattened(*item)})


def from_weights(weights: Weights, form: SeriesForm) -> Learned:
    config, tree = weights.config, dict[str, Any]()
    for name, array in weights.tensors.items():
        *path, last = name.split(".")
        reduce(lambda branch, key: branch.setdefault(key, {}), path, tree)[last] = array

    def listed(branch: Any) -> Any:
        return [branch[key] for key in sorted(branch, key=int)]

    def numbered(name: str) -> list[tuple[int, Any]]:
        return sorted((int(key), listed(x)) for key, x in tree.get(name, {}).items())

    scales = [Scale(column, *x) for column, x in numbered("scales")]
    coding = Coding(config["width"], scales, [State(*x) for _, x in numbered("states")])
    offsets = Offsets(*listed(tree["offsets"])) if "offsets" in tree else None
    constants, groups, paces = listed(tree["field"])
    own, common = listed(tree["own"]), listed(tree.get("common", {}))
    field = GaussianField(config["lags"], form, constants, groups, paces, offsets, own, common)
    chains = {number: Chain(*x) for number, x in numbered("chains")}
    return Learned(
        SegmentSampler(coding, config["harmonics"], field, chains),
        Adjustments(*listed(tree["calibration"])),
        tree["categorical"],
        tree["constants"],
        tree["bounds"],
        Scatter(*listed(tree["nearby"])),
        Scatter(*listed(tree["repeats"])),
        {column: Spells(*x) for column, x in numbered("spells")},
    )


def _flattened(name: str, part: Any) -> Iterator[tuple[str, np.ndarray]]:
    """A tuple's fields are stored by their numbers."""
    if isinstance(part, np.ndarray):
        yield name, part
        return
    for key, branch in part.items() if isinstance(part, Mapping) else enumerate(part):
        yield from _flattened(f"{name}.{key}", branch)
