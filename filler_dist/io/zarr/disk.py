"""Reading and writing a region of an array that lies on a disk, a file at a time.

Zarr's event loop hides a store's latency. On a disk it only costs: several times a small chunk's
own work, and a copy of each large one.
"""

import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import zarr

from filler_dist.blocks.plan import Index, Shape
from filler_dist.io.zarr.codecs import ChunkCodec, codec_of
from filler_dist.storage import objects
from filler_dist.storage.zarr_store import PathStore

THREADS = 8  # a file waits for its sync, or for a disk that is on the network


class Overlap(NamedTuple):
    """The cells that a chunk and a region share."""

    numbers: Shape  # the chunk's place in the grid
    in_chunk: Index
    in_region: Index


class DiskRegion:
    def __init__(self, array: zarr.Array, spans: Sequence[range], codec: ChunkCodec) -> None:
        assert isinstance(array.store, PathStore)
        self.array, self.spans, self.codec, self.store = array, spans, codec, array.store
        self.folder, self.shape = self.store.path / array.path, tuple(map(len, spans))
        self.dtype, self.chunks = array.dtype, array.chunks

    @classmethod
    def of(cls, array: Any, index: Index) -> Self | None:
        """None if it is for Zarr to do."""
        # A draft is a PathStore too, but has more to it than its own files.
        if not isinstance(array, zarr.Array) or type(array.store) is not PathStore:
            return None
        if not isinstance(array.store.path, Path) or not 0 < len(index) == array.ndim:
            return None
        spans = [range(length)[part] for part, length in zip(index, array.shape, strict=True)]
        is_box = all(span and span.step == 1 for span in spans)
        return cls(array, spans, codec) if is_box and (codec := codec_of(array)) else None

    @property
    def has_whole_chunks(self) -> bool:
        axes = zip(self.spans, self.chunks, self.array.shape, strict=True)
        return all(
            x.start % step == 0 and (x.stop % step == 0 or x.stop == n) for x, step, n in axes
        )

    def read(self) -> np.ndarray:
        """As Zarr gives it, but perhaps read-only."""
        overlaps, order = self._overlaps(), self.array.order
        if len(overlaps) == 1 and self.shape == self.chunks:
            return np.asarray(self._decoded(overlaps[0].numbers), self.dtype, order)
        values = np.empty(self.shape, self.dtype, order)

        def place(overlap: Overlap) -> None:
            values[overlap.in_region] = self._decoded(overlap.numbers)[overlap.in_chunk]

        _in_threads(place, overlaps)
        return values

    def write(self, values: np.ndarray) -> None:
        """Every chunk, even one that holds only the fill value. It needs `has_whole_chunks`."""
        values = np.broadcast_to(np.asarray(values, self.dtype), self.shape)

        def store(overlap: Overlap) -> None:
            if (chunk := values[overlap.in_region]).shape != self.chunks:  # at the array's end
                chunk = self._blank().copy()
                chunk[overlap.in_chunk] = values[overlap.in_region]
            self.store.write(self._path(overlap.numbers), self.codec.encode(chunk))

        _in_threads(store, self._overlaps())

    def _overlaps(self) -> list[Overlap]:
        axes = map(_along, self.spans, self.chunks)
        return [Overlap(*zip(*one, strict=True)) for one in itertools.product(*axes)]

    def _path(self, numbers: Shape) -> Any:
        return self.folder / self.array.metadata.encode_chunk_key(numbers)

    def _decoded(self, numbers: Shape) -> np.ndarray:
        data = objects.read(self._path(numbers))
        return self._blank() if data is None else self.codec.decode(data)

    def _blank(self) -> np.ndarray:
        fill_value = 0 if self.array.fill_value is None else self.array.fill_value  # in format 2
        return np.broadcast_to(np.array(fill_value, self.dtype), self.chunks)


def _along(span: range, step: int) -> list[tuple[int, slice, slice]]:
    """An `Overlap`'s fields on one axis, for each chunk."""
    found = []
    for edge in range(span.start - span.start % step, span.stop, step):
        start, stop = max(edge, span.start), min(edge + step, span.stop)
        in_region = slice(start - span.start, stop - span.start)
        found.append((edge // step, slice(start - edge, stop - edge), in_region))
    return found


def _in_threads(work: Callable[[Overlap], None], overlaps: Sequence[Overlap]) -> None:
    """None is still under way when this returns or raises."""
    remaining = iter(overlaps)

    def drain() -> None:
        try:
            for overlap in remaining:
                work(overlap)
        finally:
            list(remaining)  # after a failure, nothing is left for the others to begin

    helpers = min(THREADS, len(overlaps)) - 1
    with ThreadPoolExecutor(THREADS) as pool:
        others = [pool.submit(drain) for _ in range(helpers)]
        drain()
    for other in others:
        other.result()
