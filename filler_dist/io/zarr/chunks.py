"""Reading and writing a region of an array. A failure names the array, the cells and the cause."""

import itertools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np
import zarr
from zarr.codecs import ShardingCodec

from filler_dist.blocks.plan import ChunkGrid, Index, Shape
from filler_dist.errors import DamagedInput, FillerError, JobError, StorageError
from filler_dist.io.zarr import blosc
from filler_dist.io.zarr.codecs import ShardIndex
from filler_dist.io.zarr.disk import DiskRegion
from filler_dist.io.zarr.reader import storage_unit
from filler_dist.storage import objects
from filler_dist.storage.files import THREADS, in_threads
from filler_dist.storage.icechunk import cause_of
from filler_dist.storage.zarr_store import PathStore

Write = Callable[[], None]

# An object's bytes mean the same under any of these. The fill value stands only for absent ones.
INCIDENTAL = {
    "attributes",
    "chunk_key_encoding",
    "dimension_names",
    "dimension_separator",
    "fill_value",
}


@dataclass(frozen=True)
class View(ABC):
    """An array whose cells are made from another's as they are read."""

    name: str
    array: Any

    @property
    @abstractmethod
    def shape(self) -> Shape: ...

    @abstractmethod
    def read(self, index: Index) -> np.ndarray:
        """`index` has a slice for each dimension."""

    def beneath(self, index: Index) -> Index:
        """Where those cells are in `array`."""
        return index

    def __getitem__(self, index: Any) -> np.ndarray:
        given = [x for x in (index if isinstance(index, tuple) else [index]) if x is not ...]
        return self.read((*given, *[slice(None)] * (len(self.shape) - len(given))))


def read(name: str, array: Any, index: Index) -> np.ndarray:
    """The result may be read-only."""
    try:
        return _values(array, index)
    except StorageError as error:
        raise StorageError(f"Reading {_cells(name, index)} failed. {error.for_command}") from None
    except (MemoryError, FillerError):
        raise
    except Exception as error:  # each codec has errors of its own
        if not (damaged := list(_damaged(array, index))):
            raise JobError(f"Cannot read {_cells(name, index)}: {cause_of(error)}.") from error
        (unit, path, cause), *others = damaged
        more = f", and so are {len(others):,} more beside it" if others else ""
        raise DamagedInput(
            f"Cannot read {_cells(name, unit)}: {path} is damaged ({cause}){more}. "
            "Restore it, and run the same command again.",
            [path for _, path, _ in damaged],
        ) from error


def write(name: str, array: zarr.Array, index: Index, values: np.ndarray) -> None:
    with _writing(name, index):
        if region := DiskRegion.to_write(array, index):
            region.write(values)
        else:
            array[index] = values


def rewrites(
    name: str,
    source: Any,
    target: zarr.Array,
    index: Index,
    values: np.ndarray | None,
    changed: np.ndarray | None = None,
) -> list[Write]:
    """The writes of a region whose `values` are those of `source`, but for the `changed` cells.

    A storage unit with no change is not encoded again, if its bytes can be copied. Leave `values`
    out only if the job has read them before: damage shows in nothing but decoding.
    """

    def encode(unit: Index, within: Any) -> None:
        write(name, target, unit, read(name, source, unit) if values is None else values[within])

    def copy(numbers: Shape, unit: Index, within: Index) -> None:
        with _writing(name, unit):
            is_copied = _copy_raw(source, target, numbers, unit)
        if not is_copied:
            encode(unit, within)

    at_once: list[Write] = [partial(encode, index, ...)]
    if not index or not _are_stored_alike(source, target):
        return at_once
    copies: list[Write] = []
    others: list[Write] = []
    ends = _ends(target, index)
    if any(start % step for (start, _), step in zip(ends, storage_unit(target), strict=True)):
        return at_once  # an append, which keeps what its first units already hold
    for numbers, unit in _units(target, index):
        axes = list(zip(unit, ends, strict=True))
        assert all(a <= part.start and part.stop <= b for part, (a, b) in axes)  # it has one writer
        within = tuple(slice(part.start - a, part.stop - a) for part, (a, _) in axes)
        if changed is not None and changed[within].any():
            others.append(partial(encode, unit, within))
        else:
            copies.append(partial(copy, numbers, unit, within))
    return others + copies if copies else at_once


def together(writes: Iterable[Write], threads: int = THREADS) -> None:
    """Encode some while others wait. None is still under way when this returns or raises."""
    in_threads(operator.call, list(writes), threads)


def chunk_cells(numbers: Iterable[int], chunks: Shape, shape: Shape) -> Index:
    """The cells of the chunk at a place in the grid."""
    axes = zip(numbers, chunks, shape, strict=True)
    return tuple(slice(n * step, min((n + 1) * step, length)) for n, step, length in axes)


def _values(array: Any, index: Index) -> np.ndarray:
    if isinstance(array, zarr.Array):
        array = blosc.checked(array)
    region = DiskRegion.to_read(array, index)
    return region.read() if region else np.asarray(array[index])


def _are_stored_alike(source: Any, target: Any) -> bool:
    """Whether they have one format, shape, dtype, order, chunk grid and chain of codecs."""

    def essentials(array: zarr.Array) -> dict[str, Any]:
        names = {field.name for field in fields(array.metadata)} - INCIDENTAL
        return {name: getattr(array.metadata, name) for name in names}

    return (
        isinstance(source, zarr.Array)
        and isinstance(target, zarr.Array)
        and isinstance(source.store, PathStore)
        and not isinstance(source.serializer, ShardingCodec)  # nested, its index is out of reach
        and essentials(source) == essentials(target)
    )


def _copy_raw(source: zarr.Array, target: zarr.Array, numbers: Shape, unit: Index) -> bool:
    """Copy the bytes of one storage unit, unless any of it was never written."""
    assert isinstance(source.store, PathStore)
    assert isinstance(target.store, PathStore)
    old, new = (array.metadata.encode_chunk_key(numbers) for array in (source, target))
    if (data := objects.read(source.store.path / source.path / old)) is None:
        return False
    if source.shards:  # the last may have room for chunks beyond the array's end
        inside = ChunkGrid(tuple(span.stop - span.start for span in unit), source.chunks).counts
        if not ShardIndex.of(source).stored(data)[tuple(map(slice, inside))].all():
            return False
    target.store.write(target.store.path / target.path / new, data)
    return True


@contextmanager
def _writing(name: str, index: Index) -> Iterator[None]:
    try:
        yield
    except StorageError as error:
        raise StorageError(
            f"Writing {_cells(name, index)} failed. {error.for_command} "
            "Once that is put right, the same command carries on."
        ) from None


def _ends(array: zarr.Array, index: Index) -> list[tuple[int, int]]:
    return [part.indices(length)[:2] for part, length in zip(index, array.shape, strict=True)]


def _units(array: zarr.Array, index: Index) -> Iterator[tuple[Shape, Index]]:
    """The storage units that a region touches: each one's place in the grid, and its cells."""
    unit, ends = storage_unit(array), _ends(array, index)
    axes = [range(a // step, -(-b // step)) for (a, b), step in zip(ends, unit, strict=True)]
    for numbers in itertools.product(*axes):
        yield numbers, chunk_cells(numbers, unit, array.shape)


def _damaged(array: Any, index: Index) -> Iterator[tuple[Index, str, Exception]]:
    """The storage units of a region that cannot be decoded, with their objects and causes."""
    if not isinstance(array, zarr.Array) or not isinstance(array.store, PathStore):
        return
    for numbers, own in _units(array, index):
        try:
            _values(array, own)
        except Exception as cause:
            key = array.metadata.encode_chunk_key(numbers)
            yield own, str(array.store.path / array.path / key), cause


def _cells(name: str, index: Index) -> str:
    spans = (":" if part == slice(None) else f"{part.start or 0}:{part.stop}" for part in index)
    return f"{name}[{', '.join(spans)}]"
