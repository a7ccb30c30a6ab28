"""Where an input's older part may have changed, judged without reading it."""

import re
from collections.abc import Mapping
from typing import Any

import zarr

from filler_dist.checkpoint.identity import Fingerprint
from filler_dist.io.formats import Inputs
from filler_dist.io.held.snapshots import SnapshotInput
from filler_dist.io.zarr.chunks import View
from filler_dist.io.zarr.reader import CHUNK_KEY, storage_unit
from filler_dist.layouts.past import Growth
from filler_dist.source import Source
from filler_dist.storage.zarr_store import PathStore, can_list, is_store


def suspects(
    source: Source, inputs: Inputs, before: Fingerprint, grown: Mapping[str, Growth]
) -> dict[str, int]:
    """By variable, the first such position along the dimension that grew, or else 0."""
    everything = dict.fromkeys(source.variables, 0)
    arrays = [_stored(source.arrays[name]) for name in source.variables]
    is_plain = all(isinstance(array, zarr.Array) for array in arrays)
    if isinstance(inputs.held, SnapshotInput):
        written = inputs.held.written_since(lambda x: not before.changes([x, *inputs.mask]))
        return _first_of(written, source, grown) if is_plain and written is not None else everything
    if inputs.held or not can_list(inputs.files[0]):
        return everything
    if (changed := before.differing(inputs.all)) is None:
        return everything
    if is_store(inputs.files[0]):
        if is_plain and all(isinstance(array.store, PathStore) for array in arrays):
            return _first_of(_chunks_among(changed, arrays), source, grown)
    elif changed and not before.changes(inputs.files[: -len(changed)] + inputs.mask):
        # Only files were added. One whose times are earlier would have moved the last old step.
        return {name: growth.before - 1 for name, growth in grown.items()}
    return everything


def _stored(array: Any) -> Any:
    """Under --sel and --missing-where. A condition's variables are compared in their own right."""
    return _stored(array.array) if isinstance(array, View) else array


def _chunks_among(changed: list[str], arrays: list[Any]) -> dict[str, list[list[int]]]:
    found = {}
    for array in arrays:
        folder = f"{array.store.path}/{array.path}".removesuffix("/") + "/"
        keys = (key.removeprefix(folder) for key in changed if key.startswith(folder))
        numbers = (re.findall(r"\d+", key) for key in keys if CHUNK_KEY.fullmatch(key))
        found[array.path] = [[*map(int, own)] for own in numbers]
    return found


def _first_of(
    chunks: Mapping[str, list[list[int]]], source: Source, grown: Mapping[str, Growth]
) -> dict[str, int]:
    """From the places of the chunks that changed, by their arrays' paths."""
    found = {}
    for name, variable in source.variables.items():
        if places := chunks.get((array := _stored(source.arrays[name])).path):
            found[name] = 0
            if name in grown:
                axis = variable.dims.index(grown[name].dim)
                first = min(place[axis] for place in places) * storage_unit(array)[axis]
                skipped = source.selection[name][axis].start if name in source.selection else 0
                found[name] = max(0, first - skipped)
    return found
