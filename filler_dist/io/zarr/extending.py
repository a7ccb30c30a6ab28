"""Lengthening a store that is being read: a draft of what changes, and its publication."""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import zarr
from zarr.abc.store import ByteRequest
from zarr.core.buffer import Buffer, BufferPrototype

from filler_dist.blocks.passes import ArraySpec
from filler_dist.io.zarr.reader import quiet_zarr, storage_unit
from filler_dist.io.zarr.shards import beside_older
from filler_dist.io.zarr.writer import ZarrWriter, create, in_turns
from filler_dist.source import Source
from filler_dist.storage import objects
from filler_dist.storage.lease import Lease
from filler_dist.storage.paths import AnyPath
from filler_dist.storage.zarr_store import JOB_FOLDER, METADATA_FILES, PathStore


class DraftStore(PathStore):
    """It reads what it lacks from an older array, so a chunk that gains steps keeps its others."""

    def __init__(self, path: AnyPath, lease: Lease | None, older: zarr.Array) -> None:
        super().__init__(path, writable=True, lease=lease)
        self.older = older

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        if (found := await super().get(key, prototype, byte_range)) is not None:
            return found
        return await (self.older.store_path / key).get(prototype, byte_range)

    def write(self, path: AnyPath, data: bytes | memoryview) -> None:
        older = self.older
        # A repository's readers keep their snapshot, so only a plain store's can be misled.
        if older.shards and isinstance(older.store, PathStore):
            key = str(path).removeprefix(f"{self.path}/")
            if old := objects.read(older.store.path / older.path / key):
                data = beside_older(bytes(data), old, older)
        super().write(path, data)


class DraftWriter(ZarrWriter):
    """Its arrays are longer than the `older` ones, and are stored just as those are.

    Attributes that somebody has added to the older nodes stay.
    """

    def __init__(self, path: AnyPath, lease: Lease, older: Source) -> None:
        super().__init__(path, lease)
        self.older = older

    def add(
        self, key: str, spec: ArraySpec, like: zarr.Array, draws: int | None = None
    ) -> zarr.Array:
        new: Any = create({}, spec, like, draws).metadata
        old = self.older.arrays[key].metadata
        changes = {"shape": new.shape, "attributes": old.attributes | new.attributes}
        if spec.encoding:  # it may have to declare a marker, for the first gap that stays
            changes["fill_value"] = new.fill_value
        with quiet_zarr():
            return self._opened(key, replace(old, **changes))

    def commit(self, like: Source, provenance: dict[str, Any]) -> None:
        groups = {x: self.older.groups.get(x, {}) | attrs for x, attrs in like.groups.items()}
        super().commit(replace(like, groups=groups), provenance)

    def _store(self, key: str) -> PathStore:
        return DraftStore(self.path / key, self.lease, self.older.arrays[key])


def chunked_like(source: Source, output: Source) -> Source:
    """Blocks must follow the output's chunks, whatever the input's have become."""
    templates = dict(source.templates)
    for name, variable in source.variables.items():
        like, kept = source.template(name), output.arrays[name]
        unit, zarr_format = storage_unit(kept)[kept.ndim - like.ndim :], kept.metadata.zarr_format
        if (storage_unit(like), like.metadata.zarr_format) != (unit, zarr_format):
            form = {"chunks": unit, "dtype": like.metadata.dtype, "zarr_format": zarr_format}
            with quiet_zarr():
                templates[name] = zarr.create_array({}, shape=variable.shape, **form)
    return replace(source, templates=templates)


def publish(draft: AnyPath, store: AnyPath, lease: Lease, last: str) -> None:
    """Move a draft's objects into the store, each in one step. To do it again does no harm."""

    def move(name: str) -> None:
        if isinstance(store, Path):
            (store / name).parent.mkdir(parents=True, exist_ok=True)
        lease.move(draft / name, store / name)

    for names in _in_order([entry.name for entry in objects.walk(draft)], last):
        objects.each(move, names)


def _in_order(names: Sequence[str], last: str) -> Iterator[list[str]]:
    """No metadata tells of a new step before all its chunks are there."""
    ours = {name for name in names if name.startswith(f"{JOB_FOLDER}/")}
    metadata = {name for name in names if posixpath.basename(name) in METADATA_FILES} - ours
    yield sorted({*names} - ours - metadata)
    yield from in_turns(sorted(metadata))
    yield sorted(ours - {last})
    yield [last]
