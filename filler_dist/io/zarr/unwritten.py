"""Chunks that a Zarr array lacks, where they read as zeros.

Zarr leaves out a chunk that holds nothing but zeros, so only the other chunks can tell whether
such a chunk is data, or was never written.
"""

import math
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from shlex import quote
from typing import Any, NamedTuple, Self

import numpy as np
import zarr
from zarr.abc.store import RangeByteRequest, SuffixByteRequest
from zarr.core.buffer import default_buffer_prototype
from zarr.core.common import concurrent_map
from zarr.core.sync import sync
from zarr.storage import StorePath

from filler_dist.blocks.plan import ChunkGrid, Index, Shape
from filler_dist.encoding.numeric import NumericEncoding
from filler_dist.errors import InputError
from filler_dist.io.zarr.chunks import View, chunk_cells
from filler_dist.io.zarr.codecs import ShardIndex
from filler_dist.io.zarr.reader import CHUNK_KEY, storage_unit
from filler_dist.layouts.base import Part
from filler_dist.stats.kernels import column_range
from filler_dist.storage import objects
from filler_dist.storage.zarr_store import PathStore, can_list

MOST_LISTED = 2**18  # objects, or chunks in shards; of more, only some are asked for
MOST_ASKED, AT_ONCE = 1024, 32
FEWEST_CHUNKS, MOST_CHUNKS, SAMPLE_CELLS = 4, 64, 2**20
COMMON = 0.05  # the share of zeros from which they belong to the data
NEAR = 0.05  # of the values' range: how close an amount such as rain comes to zero
SMALL_CHUNK = 4  # cells, which can all be zero by chance
FEWEST_VALUES = 16


class Presence(NamedTuple):
    """Each is (chunks, dimensions): places in the grid of chunks. Large arrays are sampled."""

    written: np.ndarray
    unwritten: np.ndarray

    @classmethod
    def of(cls, array: zarr.Array) -> "Presence":
        counts, store = ChunkGrid(array.shape, storage_unit(array)).counts, array.store
        total = math.prod(counts)
        if isinstance(store, PathStore) and can_list(store.path) and total <= MOST_LISTED:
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
    for entry in objects.walk(store.path / array.path):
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


@dataclass(frozen=True)
class UnwrittenChunks:
    """An array that lacks chunks: one of those, and a few that it has."""

    part: Part
    encoding: NumericEncoding
    array: zarr.Array
    unwritten: Index
    written: list[Index]

    @classmethod
    def find(cls, part: Part, array: Any) -> Self | None:
        """This reads no values."""
        rule, used = part.encoding, tuple(slice(0, n) for n in part.variable.shape)
        while isinstance(array, View):
            array, used = array.array, array.beneath(used)
        if not isinstance(array, zarr.Array) or not isinstance(rule, NumericEncoding):
            return None
        if array.fill_value or _is_settled(rule) or not part.variable.dims:
            return None
        written, unwritten = Presence.of(array)
        first, last = np.array([(x.start, x.stop - 1) for x in used]).T // array.chunks
        unwritten = unwritten[((first <= unwritten) & (unwritten <= last)).all(axis=1)]
        if not len(written) or not len(unwritten):
            return None
        wanted = min(max(SAMPLE_CELLS // math.prod(array.chunks), FEWEST_CHUNKS), MOST_CHUNKS)
        places = [unwritten[0].tolist(), *written[spread(len(written), wanted)].tolist()]
        absent, *some = (chunk_cells(place, array.chunks, array.shape) for place in places)
        # A chunk need not have whole rows, so a marker for some columns counts for all.
        rule = replace(rule, markers=tuple(m._replace(columns=None) for m in rule.markers))
        return cls(part, rule, array, absent, some)

    def check(self, read: Callable[[str, zarr.Array, Index], np.ndarray]) -> None:
        """Refuse if the written chunks make a chunk of zeros implausible."""
        name, zero = self.part.variable.name, self.encoding.offset
        chunks = [self._sample(read(name, self.array, index)) for index in self.written]
        values = np.concatenate([chunk[~np.isnan(chunk)] for chunk in chunks])
        if not values.size:
            return
        if self._fits_in(values) and not self._stands_out_in_a_column(chunks):
            return
        where = ", ".join(f"{span.start}:{span.stop}" for span in self.unwritten)
        raise InputError(
            f"{name} has unwritten chunks, such as {name}[{where}]. They read as {zero:g} "
            f"throughout, unlike the written ones, with values from {values.min():g} to "
            f"{values.max():g}. Check that the input was written in full. Pass --missing 0 if they "
            "are gaps, or --not-missing 0 if they are data. Either holds for all stored zeros, "
            f"unless it names a variable: {quote(f'{name}=0')}."
        )

    def _sample(self, chunk: np.ndarray) -> np.ndarray:
        """Physical values, with the rows first. There are few, however large the chunk."""
        chunk = np.moveaxis(chunk, self.part.variable.dims.index(self.part.sample_dims[0]), 0)
        chunk = _without_unwritten_end(chunk)
        rows = chunk.reshape(len(chunk), -1) if self._has_columns else chunk.reshape(-1, 1)
        some = rows[spread(len(rows), max(2, SAMPLE_CELLS // FEWEST_CHUNKS // rows.shape[1]))]
        return self.encoding.decode(some, np.dtype(np.float64))[0]

    @property
    def _has_columns(self) -> bool:
        return self.array.ndim == 2 and len(self.part.sample_dims) == 1

    def _fits_in(self, values: np.ndarray) -> bool:
        zero, low, high = self.encoding.offset, values.min(), values.max()
        if np.mean(values == zero) >= COMMON:
            return True
        if math.prod(self.array.chunks) <= SMALL_CHUNK and low < zero < high:
            return True
        nearest, farthest = sorted([abs(low), abs(high)])
        is_amount = zero == 0 and (low >= 0 or high <= 0)
        return bool(is_amount and nearest <= NEAR * farthest)

    def _stands_out_in_a_column(self, chunks: list[np.ndarray]) -> bool:
        """The columns of a table have scales of their own: a flag's zeros excuse no pressure."""
        if not self._has_columns:
            return False
        axis = self.part.variable.dims.index(self.part.sample_dims[0]) - 1
        pairs = zip(chunks, self.written, strict=True)
        alike = [chunk for chunk, index in pairs if index[axis] == self.unwritten[axis]]
        if not alike:
            return False
        rows = np.concatenate(alike)
        (low, high), zero = column_range(rows), self.encoding.offset
        is_far = np.maximum(low - zero, zero - high) > high - low
        return bool((is_far & ((~np.isnan(rows)).sum(axis=0) >= FEWEST_VALUES)).any())


def _is_settled(rule: NumericEncoding) -> bool:
    """Whether a stored zero is a gap, is known to be data, or is doubted already."""
    is_named = any(marker.value == 0 for marker in (*rule.markers, *rule.cleared))
    return is_named or rule.doubts_zero or not rule.valid[0] <= 0 <= rule.valid[1]


def _without_unwritten_end(chunk: np.ndarray) -> np.ndarray:
    """A write that stopped within a chunk leaves rows of zeros there too."""
    rows = np.flatnonzero(chunk.reshape(len(chunk), -1).any(axis=1))
    written = chunk[rows[0] : rows[-1] + 1] if rows.size else chunk
    return written if written.size >= FEWEST_VALUES else chunk
