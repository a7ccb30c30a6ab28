"""From the bytes of a chunk or a shard to its numbers and back, in the calling thread.

The work is done by the array's own codecs.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import zarr
from zarr.abc.codec import SupportsSyncCodec
from zarr.codecs import ShardingCodec
from zarr.core.array_spec import ArraySpec
from zarr.core.buffer import cpu
from zarr.dtype import UInt64

from filler_dist.blocks.plan import ChunkGrid, Index, Shape, overlaps
from filler_dist.io.zarr.reader import storage_unit

Bytes = bytes | memoryview

NO_CHUNK = 2**64 - 1  # in a shard's index, the offset of a chunk that it lacks


class ShardIndex(NamedTuple):
    """The part of an array's shards that has each chunk's offset and size."""

    counts: Shape  # of a shard's chunks
    size: int  # in bytes, with any checksum
    is_first: bool

    @classmethod
    def of(cls, array: zarr.Array) -> "ShardIndex":
        metadata: Any = array.metadata
        sharding = metadata.codecs[0].to_dict()["configuration"]
        counts = ChunkGrid(storage_unit(array), array.chunks).counts
        size = 16 * math.prod(counts) + 4 * (len(sharding["index_codecs"]) - 1)
        return cls(counts, size, sharding["index_location"] == "start")

    def within(self, shard: Bytes) -> Bytes:
        return shard[: self.size] if self.is_first else shard[-self.size :]

    def entries(self, shard: bytes) -> np.ndarray:
        """(chunks, 2) offsets and sizes. Its index alone will do for `shard`."""
        return np.frombuffer(self.within(shard), "<u8", 2 * math.prod(self.counts)).reshape(-1, 2)

    def stored(self, shard: bytes) -> np.ndarray:
        """Which chunks a shard has."""
        return np.asarray(self.entries(shard)[:, 0] != NO_CHUNK).reshape(self.counts)


class UnitCodec(ABC):
    """Of an array's storage units."""

    def __init__(self, array: zarr.Array) -> None:
        self.dtype, self.order, self.chunks = array.dtype, array.order, array.chunks
        self.fill_value = np.array(0 if array.fill_value is None else array.fill_value, self.dtype)

    @staticmethod
    def of(array: zarr.Array) -> "UnitCodec | None":
        """None where it takes Zarr's event loop: for text, most filters, and shards in shards."""
        metadata: Any = array.metadata
        if array.dtype.kind not in "biuf":
            return None
        if metadata.zarr_format == 2:
            return None if array.filters else _Format2(array)
        if not array.shards:
            return _Format3(array, metadata.codecs) if _are_plain(metadata.codecs) else None
        (sharding,) = metadata.codecs
        is_plain = _are_plain(sharding.codecs) and _are_plain(sharding.index_codecs)
        return _Shard(array, sharding) if is_plain else None

    def decode(self, data: Bytes | None, cells: Index) -> np.ndarray:
        """Some cells of a unit, which may never have been written. They may be read-only."""
        if data is None:
            return np.broadcast_to(self.fill_value, _shape(cells))
        return self._decode(data, cells)

    @abstractmethod
    def encode(self, values: np.ndarray) -> Bytes:
        """At the array's end, the `values` are fewer than a unit holds."""

    @abstractmethod
    def _decode(self, data: Bytes, cells: Index) -> np.ndarray: ...

    def _padded(self, values: np.ndarray) -> np.ndarray:
        if values.shape == self.chunks:
            return values
        chunk = np.full(self.chunks, self.fill_value)
        chunk[tuple(map(slice, values.shape))] = values
        return chunk


class _Format2(UnitCodec):
    def __init__(self, array: zarr.Array) -> None:
        super().__init__(array)
        self.compressor: Any = next(iter(array.compressors), None)

    def encode(self, values: np.ndarray) -> Bytes:
        flat = self._padded(values).ravel(self.order)
        return bytes(self.compressor.encode(flat)) if self.compressor else flat.tobytes()

    def _decode(self, data: Bytes, cells: Index) -> np.ndarray:
        flat = np.frombuffer(self.compressor.decode(data) if self.compressor else data, self.dtype)
        return flat.reshape(self.chunks, order=self.order)[cells]


class _Format3(UnitCodec):
    def __init__(self, array: zarr.Array, codecs: Sequence[Any]) -> None:
        super().__init__(array)
        self.chain = _Chain(codecs, self.chunks, array.metadata.dtype, array)

    def encode(self, values: np.ndarray) -> Bytes:
        return self.chain.encode(self._padded(values))

    def _decode(self, data: Bytes, cells: Index) -> np.ndarray:
        return self.chain.decode(data)[cells]


class _Shard(UnitCodec):
    def __init__(self, array: zarr.Array, sharding: Any) -> None:
        super().__init__(array)
        self.inner, self.index = _Format3(array, sharding.codecs), ShardIndex.of(array)
        self.table = _Chain(sharding.index_codecs, (*self.index.counts, 2), UInt64(), array)

    def encode(self, values: np.ndarray) -> Bytes:
        entries, chunks = np.full((*self.index.counts, 2), NO_CHUNK, np.uint64), []
        offset = self.index.size if self.index.is_first else 0
        for numbers, _, within in overlaps([slice(0, n) for n in values.shape], self.chunks):
            chunks.append(chunk := self.inner.encode(values[within]))
            entries[numbers] = offset, len(chunk)
            offset += len(chunk)
        table = self.table.encode(entries)
        return b"".join([table, *chunks] if self.index.is_first else [*chunks, table])

    def _decode(self, data: Bytes, cells: Index) -> np.ndarray:
        shard, values = memoryview(data), np.empty(_shape(cells), self.dtype, self.order)
        entries = self.table.decode(self.index.within(shard))
        for numbers, in_chunk, in_region in overlaps(cells, self.chunks):
            offset, size = entries[numbers].tolist()
            chunk = None if offset == NO_CHUNK else shard[offset : offset + size]
            values[in_region] = self.inner.decode(chunk, in_chunk)
        return values


class _Chain:
    """Codecs of format 3. Each is told what the one before it gives."""

    def __init__(self, codecs: Sequence[Any], shape: Shape, dtype: Any, array: zarr.Array) -> None:
        spec = ArraySpec(shape, dtype, array.fill_value, array.config, cpu.buffer_prototype)
        self.steps = []
        for codec in codecs:
            self.steps.append((codec, spec))
            spec = codec.resolve_metadata(spec)

    def decode(self, data: Bytes) -> np.ndarray:
        found: Any = cpu.Buffer.from_array_like(np.frombuffer(data, np.uint8))
        for codec, spec in reversed(self.steps):
            found = codec._decode_sync(found, spec)
        return np.asarray(found.as_ndarray_like())

    def encode(self, values: np.ndarray) -> Bytes:
        found: Any = cpu.NDBuffer.from_numpy_array(values)
        for codec, spec in self.steps:
            found = codec._encode_sync(found, spec)
        return memoryview(found.as_numpy_array())


def _are_plain(codecs: Sequence[Any]) -> bool:
    return all(
        isinstance(x, SupportsSyncCodec) and not isinstance(x, ShardingCodec) for x in codecs
    )


def _shape(cells: Index) -> Shape:
    return tuple(span.stop - span.start for span in cells)
