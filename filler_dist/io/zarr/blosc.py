"""Refusing a Blosc chunk that is cut short.

Blosc believes its header, and would take what follows the data in memory for their end.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import zarr
from numcodecs import Blosc
from zarr.abc.codec import BytesBytesCodec, Codec
from zarr.codecs import ShardingCodec
from zarr.core.array_spec import ArraySpec
from zarr.core.buffer import Buffer

HEADER, LENGTH = 16, slice(12, 16)  # its bytes, and those that tell the whole length
NAMES = ("blosc", "numcodecs.blosc")


def checked(array: zarr.Array) -> zarr.Array:
    """The same array, for reading only. No setting of Zarr's changes for the user's own code."""
    metadata: Any = array.metadata
    if metadata.zarr_format == 2:
        steps = [*array.filters, metadata.compressor]
        if not any(isinstance(step, Blosc) for step in steps):
            return array
        *filters, last = (_CheckedBlosc() if isinstance(x, Blosc) else x for x in steps)
        metadata = replace(metadata, filters=filters or None, compressor=last)
    elif (codecs := tuple(_with_checks(metadata.codecs))) != metadata.codecs:
        metadata = replace(metadata, codecs=codecs)
    else:
        return array
    return zarr.Array(zarr.AsyncArray(metadata, array.store_path, array.config))


def _with_checks(codecs: Iterable[Codec]) -> Iterator[Codec]:
    """Decoding runs backwards, so a check comes after its codec."""
    for codec in codecs:
        if isinstance(codec, ShardingCodec):
            yield replace(codec, codecs=tuple(_with_checks(codec.codecs)))
        else:
            yield codec
            if codec.to_dict()["name"] in NAMES:
                yield _LengthCheck()


class _CheckedBlosc(Blosc):
    """For format 2. A chunk's header has all that decoding needs."""

    def decode(self, buf: Any, out: Any = None) -> Any:
        _check(memoryview(buf))
        return super().decode(buf, out)


@dataclass(frozen=True)
class _LengthCheck(BytesBytesCodec):
    is_fixed_size = False

    def _decode_sync(self, chunk_bytes: Buffer, chunk_spec: ArraySpec) -> Buffer:
        _check(chunk_bytes.as_numpy_array().data)
        return chunk_bytes

    def _encode_sync(self, chunk_bytes: Buffer, chunk_spec: ArraySpec) -> Buffer:
        return chunk_bytes

    async def _decode_single(self, chunk_data: Buffer, chunk_spec: ArraySpec) -> Buffer:
        return self._decode_sync(chunk_data, chunk_spec)

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: ArraySpec) -> int:
        return input_byte_length


def _check(data: memoryview) -> None:
    if len(data) < max(HEADER, int.from_bytes(data[LENGTH], "little")):
        raise ValueError("it is cut short")
