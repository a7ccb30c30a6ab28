"""A store that is being written. Its metadata stays in memory, so no part of it opens early."""

import posixpath
from typing import Any, Literal

import zarr
from zarr.storage import StorePath

from filler_dist.blocks.chunks import ChunkGrid
from filler_dist.blocks.executor import Create
from filler_dist.blocks.passes import ArraySpec
from filler_dist.io.attributes import as_json
from filler_dist.io.zarr.metadata import create
from filler_dist.io.zarr.reader import CHUNK_KEY, quiet_zarr, storage_unit
from filler_dist.source import Source
from filler_dist.storage import objects
from filler_dist.storage.lease import Lease
from filler_dist.storage.paths import AnyPath
from filler_dist.storage.zarr_store import ROOT_FILES, PathStore


class ZarrWriter:
    def __init__(self, path: AnyPath, lease: Lease | None = None) -> None:
        self.place, self.lease = path, lease
        self._metadata: dict[str, Any] = {}

    def like(self, source: Source) -> Create:
        """For arrays that are named and stored as those of an input are."""
        return lambda spec: self.add(
            source.key(spec.variable.name), spec, source.template(spec.like)
        )

    def add(self, key: str, spec: ArraySpec, like: zarr.Array) -> zarr.Array:
        """`like` gives the format and the codecs."""
        own: dict[str, Any] = {}
        metadata: Any = create(own, spec, like).metadata
        self._metadata |= {f"{key}/{name}": content for name, content in own.items()}
        store = StorePath(PathStore(self.place / key, writable=True, lease=self.lease))
        # With every chunk written, a lost one can be told from one that holds the fill value.
        return zarr.Array(zarr.AsyncArray(metadata, store, {"write_empty_chunks": True}))

    def commit(self, groups: dict[str, dict[str, Any]], zarr_format: Literal[2, 3]) -> None:
        """Write all the metadata. One object, the last, makes the store open."""
        with quiet_zarr():
            for name in sorted(groups, key=len):
                attributes = as_json(groups[name])
                zarr.create_group(
                    self._metadata, path=name, zarr_format=zarr_format, attributes=attributes
                )
            zarr.consolidate_metadata(self._metadata, zarr_format=zarr_format)

        def write(key: str) -> None:
            put = self.lease.write if self.lease else objects.write
            put(self.place / key, self._metadata[key].to_bytes())

        def turn(key: str) -> tuple[int, bool]:
            """Inner nodes come first, and a node's attributes before what makes it open."""
            return -key.count("/"), posixpath.basename(key) in ROOT_FILES

        for now in sorted(set(map(turn, self._metadata))):
            objects.each(write, [key for key in self._metadata if turn(key) == now])


def lost_chunks(arrays: dict[str, zarr.Array]) -> list[str]:
    """Which arrays that a `ZarrWriter` wrote lack some of their objects."""

    def is_whole(array: zarr.Array) -> bool:
        assert isinstance(array.store, PathStore)
        entries = objects.walk(array.store.place / array.path)
        found = sum(bool(CHUNK_KEY.fullmatch(entry.name)) for entry in entries)
        return found >= len(ChunkGrid(array.shape, tuple(max(1, n) for n in storage_unit(array))))

    checks = zip(arrays, objects.each(is_whole, arrays.values()), strict=True)
    return [name for name, whole in checks if not whole]
