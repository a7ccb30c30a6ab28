"""Laying out a shard that replaces another while that is being read.

A reader asks for a shard's index, and then for chunks at the offsets that it found. If the shard
is replaced in between, those offsets must still hold what the old index says.
"""

from typing import Any

import numpy as np
import zarr

from filler_dist.io.zarr.codecs import NO_CHUNK, ShardIndex


def beside_older(new: bytes, old: bytes, array: zarr.Array) -> bytes:
    """The chunks of `new`, with those of `old` where they were."""
    index = ShardIndex.of(array)
    before, entries = index.entries(old), index.entries(new).copy()
    start = index.size * index.is_first
    taken = sorted((at, at + size) for at, size in before.tolist() if at != NO_CHUNK)
    body = bytearray(old[: taken[-1][1] if taken else start])
    # Chunks that an earlier append replaced have left room, so a shard does not grow with each.
    ends = [start, *(stop for _, stop in taken)]
    free = [[end, at] for end, (at, _) in zip(ends, taken, strict=False) if end < at]
    for entry, (was, length) in zip(entries, before.tolist(), strict=True):
        at, size = entry.tolist()
        if at == NO_CHUNK:
            continue
        if (chunk := new[at : at + size]) == old[was : was + length]:
            entry[0] = was
            continue
        room = next((x for x in free if x[1] - x[0] >= size), [len(body)])
        entry[0], body[room[0] : room[0] + size] = room[0], chunk
        room[0] += size
    table = _encoded(entries, array.metadata)
    return table + body[start:] if index.is_first else bytes(body) + table


def _encoded(entries: np.ndarray, metadata: Any) -> bytes:
    stored: dict[str, Any] = {}
    codecs = metadata.codecs[0].index_codecs
    form = {"chunks": entries.shape, "serializer": codecs[0], "compressors": codecs[1:]}
    zarr.create_array(stored, data=entries, config={"write_empty_chunks": True}, **form)
    return bytes(stored["c/0/0"].to_bytes())
