"""Passing a chunk or shard on as the bytes that it is stored in, where that is exactly right."""

import math
from dataclasses import fields
from typing import Any

import numpy as np
import zarr
from zarr.codecs import ShardingCodec

from filler_dist.storage import objects
from filler_dist.storage.zarr_store import PathStore

# An object's bytes mean the same under any of these. The fill value stands only for absent ones.
INCIDENTAL = {
    "attributes",
    "chunk_key_encoding",
    "dimension_names",
    "dimension_separator",
    "fill_value",
}
ABSENT = np.iinfo(np.uint64).max  # in a shard's index, the offset of a chunk that it lacks
CHECKSUM_BYTES = 4


def are_stored_alike(source: Any, target: zarr.Array) -> bool:
    """Whether they have one format, shape, dtype, order, chunk grid and chain of codecs."""

    def essentials(array: zarr.Array) -> dict[str, Any]:
        names = {field.name for field in fields(array.metadata)} - INCIDENTAL
        return {name: getattr(array.metadata, name) for name in names}

    return (
        isinstance(source, zarr.Array)
        and isinstance(source.store, PathStore)
        and not isinstance(source.serializer, ShardingCodec)  # nested, its index is out of reach
        and essentials(source) == essentials(target)
    )


def copy_raw(source: zarr.Array, target: zarr.Array, numbers: tuple[int, ...]) -> bool:
    """Copy one storage unit of arrays that are stored alike, unless any of it was never written."""
    assert isinstance(source.store, PathStore)
    assert isinstance(target.store, PathStore)
    old, new = (array.metadata.encode_chunk_key(numbers) for array in (source, target))
    data = objects.read(source.store.place / source.path / old)
    if data is None or (source.shards and not _is_full(source, numbers, data)):
        return False
    target.store.write(target.store.place / target.path / new, data)
    return True


def _is_full(array: zarr.Array, numbers: tuple[int, ...], shard: bytes) -> bool:
    """An output's shard, and so this one, ends with each chunk's offset and size, and a CRC."""
    axes = list(zip(numbers, array.shards or (), array.chunks, array.shape, strict=True))
    counts = [outer // inner for _, outer, inner, _ in axes]
    index = shard[-16 * math.prod(counts) - CHECKSUM_BYTES : -CHECKSUM_BYTES]
    offsets = np.frombuffer(index, "<u8")[::2].reshape(counts)
    inside = tuple(slice(-(-(length - n * outer) // inner)) for n, outer, inner, length in axes)
    return bool((offsets[inside] != ABSENT).all())
