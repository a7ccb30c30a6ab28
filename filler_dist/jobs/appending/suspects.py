"""Where an input's older part may have changed, judged without reading it."""

import re
from collections.abc import Mapping

import zarr

from filler_dist.checkpoint.identity import Fingerprint
from filler_dist.io.formats import Inputs
from filler_dist.io.zarr.reader import CHUNK_KEY, storage_unit
from filler_dist.layouts.past import Growth
from filler_dist.source import Source
from filler_dist.storage.zarr_store import PathStore, can_list, is_store


def suspects(
    source: Source, inputs: Inputs, before: Fingerprint, grown: Mapping[str, Growth]
) -> dict[str, int]:
    """By variable, the first such position along the dimension that grew, or else 0."""
    everything = dict.fromkeys(source.variables, 0)
    if inputs.held or not can_list(inputs.files[0]):
        return everything
    if (changed := before.differing(inputs.all)) is None:
        return everything
    if is_store(inputs.files[0]):
        arrays = [source.arrays[name] for name in source.variables]
        if all(isinstance(x, zarr.Array) and isinstance(x.store, PathStore) for x in arrays):
            return _chunks_among(changed, source, grown)
    elif changed and not before.changes(inputs.files[: -len(changed)] + inputs.mask):
        # Only files were added. One whose times are earlier would have moved the last old step.
        return {name: growth.before - 1 for name, growth in grown.items()}
    return everything


def _chunks_among(
    changed: list[str], source: Source, grown: Mapping[str, Growth]
) -> dict[str, int]:
    found: dict[str, int] = {}
    for name, variable in source.variables.items():
        array = source.arrays[name]
        folder = f"{array.store.path}/{array.path}".removesuffix("/") + "/"
        keys = (key.removeprefix(folder) for key in changed if key.startswith(folder))
        for key in (x for x in keys if CHUNK_KEY.fullmatch(x)):
            start = 0
            if name in grown:
                axis = variable.dims.index(grown[name].dim)
                start = int(re.findall(r"\d+", key)[axis]) * storage_unit(array)[axis]
            found[name] = min(start, found.get(name, start))
    return found
