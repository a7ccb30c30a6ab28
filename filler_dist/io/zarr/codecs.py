"""From a chunk's bytes to its numbers and back, by an array's own codecs, in the calling thread."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import zarr
from zarr.abc.codec import SupportsSyncCodec
from zarr.core.array_spec import ArraySpec
from zarr.core.buffer import cpu

Bytes = bytes | memoryview


class ChunkCodec(Protocol):
    def decode(self, data: Bytes) -> np.ndarray:
        """The result may be read-only."""

    def encode(self, chunk: np.ndarray) -> Bytes: ...


def codec_of(array: zarr.Array) -> ChunkCodec | None:
    """None where it takes Zarr's event loop: for text, for shards, and for most filters."""
    metadata: Any = array.metadata
    if array.dtype.kind not in "biuf":
        return None
    if metadata.zarr_format == 2:
        return None if array.filters else _Compressor(array)
    if not all(isinstance(codec, SupportsSyncCodec) for codec in metadata.codecs) or array.shards:
        return None
    form = array.chunks, metadata.dtype, array.fill_value, array.config, cpu.buffer_prototype
    return _Chain(metadata.codecs, ArraySpec(*form))


class _Compressor:
    """Of format 2. It may have none."""

    def __init__(self, array: zarr.Array) -> None:
        self.codec: Any = next(iter(array.compressors), None)
        self.dtype, self.shape, self.order = array.dtype, array.chunks, array.order

    def decode(self, data: Bytes) -> np.ndarray:
        cells = np.frombuffer(self.codec.decode(data) if self.codec else data, self.dtype)
        return cells.reshape(self.shape, order=self.order)

    def encode(self, chunk: np.ndarray) -> Bytes:
        cells = chunk.ravel(self.order)
        return bytes(self.codec.encode(cells)) if self.codec else cells.view(np.uint8).data


class _Chain:
    """Of format 3. Each codec is told what the one before it gives."""

    def __init__(self, codecs: Sequence[Any], spec: ArraySpec) -> None:
        self.steps = []
        for codec in codecs:
            self.steps.append((codec, spec))
            spec = codec.resolve_metadata(spec)

    def decode(self, data: Bytes) -> np.ndarray:
        found: Any = cpu.Buffer(np.frombuffer(data, np.uint8))
        for codec, spec in reversed(self.steps):
            found = codec._decode_sync(found, spec)
        return np.asarray(found.as_ndarray_like())

    def encode(self, chunk: np.ndarray) -> Bytes:
        found: Any = cpu.NDBuffer(chunk)  # type: ignore[arg-type]
        for codec, spec in self.steps:
            found = codec._encode_sync(found, spec)
        return memoryview(found.as_numpy_array())
