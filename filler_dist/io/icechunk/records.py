"""What a snapshot holds. That is only Zarr's nodes, so each of a job's files is an array."""

import json
import posixpath
from typing import Any

import numpy as np
import zarr
from zarr.abc.store import Store
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync
from zarr.errors import NodeNotFoundError

from filler_dist.storage.icechunk import explained
from filler_dist.storage.repositories import Ref

METADATA = "zarr.json"
CHUNK_BYTES = 2**26


def read(ref: Ref, name: str) -> bytes | None:
    if not ref.session:
        return None
    with explained("read", ref):
        try:
            return np.asarray(array_in(ref, name)[:]).tobytes()
        except (NodeNotFoundError, FileNotFoundError):
            return None


def array_in(ref: Ref, name: str) -> zarr.Array:
    return zarr.Array.open(zarr.storage.StorePath(ref.existing().store, name))


def nodes_in(store: Store, folder: str = "") -> list[str]:
    """The arrays and groups at a path and below it. No chunk is listed."""
    if (metadata := metadata_of(store, folder)) and metadata["node_type"] == "array":
        return [folder]
    names = sync(_listed(store, folder))
    inner = (posixpath.join(folder, name) for name in names if name != METADATA)
    return [folder] * bool(metadata) + [node for x in inner for node in nodes_in(store, x)]


def metadata_of(store: Store, node: str) -> dict[str, Any]:
    found = sync(store.get(posixpath.join(node, METADATA), default_buffer_prototype()))
    return {"attributes": {}} | json.loads(found.to_bytes()) if found else {}


async def _listed(store: Store, folder: str) -> list[str]:
    return sorted([name async for name in store.list_dir(folder)])


def write(store: Store, name: str, data: bytes) -> None:
    zarr.create_array(
        store,
        name=name,
        data=np.frombuffer(data, np.uint8),
        chunks=(min(max(1, len(data)), CHUNK_BYTES),),
        dimension_names=[f"{posixpath.basename(name)} bytes"],
        overwrite=True,
    )
