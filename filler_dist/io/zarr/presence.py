"""Which chunks of a Zarr array are stored, found at a bounded cost and without reading any."""

import asyncio
import math
import re
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import zarr
from zarr.abc.store import RangeByteRequest, SuffixByteRequest
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync
from zarr.storage import StorePath

from filler_dist.blocks.chunks import ChunkGrid, Shape
from filler_dist.io.zarr.reader import storage_unit
from filler_dist.storage import objects
from filler_dist.storage.zarr_store import PathStore, can_list

MOST_LISTED = 2**18  # objects, or chunks in shards; of more, only some are asked for
MOST_ASKED, AT_ONCE = 1024, 32
CHUNK_KEY = re.compile(r"(c[./])?\d+([./]\d+)*")
NO_CHUNK = 2**64 - 1  # in a shard's index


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
    async def together(keys: Iterable[str]) -> list[Any]:
        return await asyncio.gather(*(question(array.store_path / key) for key in keys))

    keys = [array.metadata.encode_chunk_key(tuple(place)) for place in places.tolist()]
    batches = (keys[start : start + AT_ONCE] for start in range(0, len(keys), AT_ONCE))
    return [answer for batch in batches for answer in sync(together(batch))]


def _inside_shards(array: zarr.Array, shards: Presence) -> Presence:
    """A shard that is stored may still lack chunks, which its index tells."""
    counts = ChunkGrid(storage_unit(array), array.chunks).counts
    inner = _places(np.arange(math.prod(counts)), counts)
    chosen = shards.written[
        spread(len(shards.written), max(2, min(MOST_ASKED, MOST_LISTED // len(inner))))
    ]
    metadata: Any = array.metadata
    sharding = metadata.codecs[0].to_dict()["configuration"]
    size = 16 * len(inner) + 4 * (len(sharding["index_codecs"]) - 1)  # with any checksum
    is_first = sharding["index_location"] == "start"
    span = RangeByteRequest(0, size) if is_first else SuffixByteRequest(size)

    async def has_chunks(shard: StorePath) -> np.ndarray:
        index = await shard.get(default_buffer_prototype(), span)
        if index is None or len(index) != size:  # the damage is reported where it is read
            return np.ones(len(inner), bool)
        return np.frombuffer(index.to_bytes(), "u8", 2 * len(inner))[::2] != NO_CHUNK

    found = np.array(_ask(has_chunks, array, chosen), bool).ravel()
    places = (chosen[:, None] * counts + inner).reshape(-1, array.ndim)
    is_inside = (places < ChunkGrid(array.shape, array.chunks).counts).all(axis=1)
    unwritten = np.concatenate([places[is_inside & ~found], shards.unwritten * counts])
    return Presence(places[is_inside & found], unwritten)
