"""Which chunks of a Zarr array are stored, found at a bounded cost and without reading any."""

import math
import re
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import numpy as np
import zarr
from zarr.abc.store import RangeByteRequest, SuffixByteRequest
from zarr.core.buffer import default_buffer_prototype
from zarr.core.common import concurrent_map
from zarr.core.sync import sync
from zarr.storage import StorePath

from filler_dist.blocks.chunks import ChunkGrid, Shape
from filler_dist.io.zarr.chunks import ShardIndex
from filler_dist.io.zarr.reader import CHUNK_KEY, storage_unit
from filler_dist.storage import objects
from filler_dist.storage.zarr_store import PathStore, can_list

MOST_LISTED = 2**18  # objects, or chunks in shards; of more, only some are asked for
MOST_ASKED, AT_ONCE = 1024, 32


class Presence(NamedTuple):
    """Each is (chunks, dimensions): places in the grid of chunks. Large arrays are sampled."""

    written: np.ndarray
    unwritten: np.ndarray

    @classmethod
    def of(cls, array: zarr.Array) -> "Presence":
        counts, store = ChunkGrid(array.shape, storage_unit(array)).counts, array.store
        total = math.prod(counts)
        if isinstance(store, PathStore) and can_list(store.place) and total <= MOST_LISTED:
            places, found = _places(np.arange(total), counts), _listed(array, store, counts)
        else:
            places = _places(spread(total, MOST_ASKED), counts)
            found = np.array(_ask(StorePath.exists, array, places))
        whole = cls(places[found], places[~found])
        return _inside_shards(array, whole) if array.shards else whole


def spread(total: int, most: int) -> np.ndarray:
    """Numbers below `total`, with both ends. An even stride could keep to one column of a grid."""
    if total <= most:
        return np.arange(total)
    return np.unique([0, *np.random.default_rng(0).integers(total, size=most - 2), total - 1])


def _places(numbers: np.ndarray, counts: Shape) -> np.ndarray:
    return np.transpose(np.unravel_index(numbers, counts))


def _listed(array: zarr.Array, store: PathStore, counts: Shape) -> np.ndarray:
    found = np.zeros(counts, bool)
    for entry in objects.walk(store.place / array.path):
        if CHUNK_KEY.fullmatch(entry.name):
            place = tuple(map(int, re.findall(r"\d+", entry.name)))
            if len(place) == len(counts) and all(map(int.__lt__, place, counts)):
                found[place] = True
    return found.ravel()


def _ask(
    question: Callable[[StorePath], Awaitable[Any]], array: zarr.Array, places: np.ndarray
) -> list[Any]:
    keys = (array.metadata.encode_chunk_key(tuple(place)) for place in places.tolist())
    return sync(concurrent_map([(array.store_path / key,) for key in keys], question, AT_ONCE))


def _inside_shards(array: zarr.Array, shards: Presence) -> Presence:
    """A shard that is stored may still lack chunks, which its index tells."""
    index = ShardIndex.of(array)
    counts, size = index.counts, index.size
    inner = _places(np.arange(math.prod(counts)), counts)
    most = max(2, min(MOST_ASKED, MOST_LISTED // len(inner)))
    chosen = shards.written[spread(len(shards.written), most)]
    span = RangeByteRequest(0, size) if index.is_first else SuffixByteRequest(size)

    async def has_chunks(shard: StorePath) -> np.ndarray:
        data = await shard.get(default_buffer_prototype(), span)
        if data is None or len(data) != size:  # the damage is reported where it is read
            return np.ones(counts, bool)
        return index.stored(data.to_bytes())

    found = np.array(_ask(has_chunks, array, chosen), bool).ravel()
    places = (chosen[:, None] * counts + inner).reshape(-1, array.ndim)
    is_inside = (places < ChunkGrid(array.shape, array.chunks).counts).all(axis=1)
    unwritten = np.concatenate([places[is_inside & ~found], shards.unwritten * counts])
    return Presence(places[is_inside & found], unwritten)
