"""Reading and writing a region of an array that lies on a disk, a file at a time.

Zarr's event loop hides a store's latency. On a disk it only costs: several times a small chunk's
own work, and a copy of each large one.
"""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import zarr

from filler_dist.blocks.plan import Index, Overlap, overlaps
from filler_dist.io.zarr.codecs import Bytes, UnitCodec
from filler_dist.io.zarr.reader import storage_unit
from filler_dist.storage import objects
from filler_dist.storage.files import in_threads
from filler_dist.storage.zarr_store import PathStore


class DiskRegion:
    def __init__(self, array: zarr.Array, cells: Index, codec: UnitCodec) -> None:
        assert isinstance(array.store, PathStore)
        assert isinstance(array.store.path, Path)
        self.array, self.store, self.cells, self.codec = array, array.store, cells, codec
        self.folder, self.unit = array.store.path / array.path, storage_unit(array)
        self.shape = tuple(span.stop - span.start for span in cells)

    @classmethod
    def to_read(cls, array: Any, index: Index) -> Self | None:
        """None if it is for Zarr, which can read a part of a shard without the rest."""
        return cls._of(array, index, is_whole=bool(getattr(array, "shards", None)))

    @classmethod
    def to_write(cls, array: Any, index: Index) -> Self | None:
        """None if it is for Zarr, which can keep the other cells of a unit."""
        return cls._of(array, index, is_whole=True)

    @classmethod
    def _of(cls, array: Any, index: Index, is_whole: bool) -> Self | None:
        # An append's draft is a PathStore too, but has more to it than its own files.
        if not isinstance(array, zarr.Array) or type(array.store) is not PathStore:
            return None
        if not isinstance(array.store.path, Path) or not 0 < len(index) == array.ndim:
            return None
        cells = []
        for part, length, unit in zip(index, array.shape, storage_unit(array), strict=True):
            start, stop, step = part.indices(length)
            if step != 1 or start >= stop:
                return None
            if is_whole and (start % unit or (stop % unit and stop < length)):
                return None
            cells.append(slice(start, stop))
        return cls(array, tuple(cells), codec) if (codec := UnitCodec.of(array)) else None

    def read(self) -> np.ndarray:
        """As Zarr gives it, but perhaps read-only."""
        dtype, order = self.array.dtype, self.array.order
        first, *others = islice(self._units(), 2)
        if not others and self.shape == self.unit:
            return np.asarray(self._decoded(first), dtype, order)
        values = np.empty(self.shape, dtype, order)

        def place(unit: Overlap) -> None:
            values[unit.in_region] = self._decoded(unit)

        in_threads(place, self._units())
        return values

    def write(self, values: np.ndarray) -> None:
        """Every unit, even one that holds only the fill value."""
        values = np.broadcast_to(np.asarray(values, self.array.dtype), self.shape)
        encoded: dict[Path, Bytes] = {}

        def encode(unit: Overlap) -> None:
            encoded[self._path(unit)] = self.codec.encode(values[unit.in_region])

        in_threads(encode, self._units())
        self.store.write_all(encoded)

    def _units(self) -> Iterator[Overlap]:
        return overlaps(self.cells, self.unit)

    def _path(self, unit: Overlap) -> Path:
        return self.folder / self.array.metadata.encode_chunk_key(unit.numbers)

    def _decoded(self, unit: Overlap) -> np.ndarray:
        return self.codec.decode(objects.read(self._path(unit)), unit.in_chunk)
