"""Reading and writing a region of an array. A failure names the array, the place and the cause."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import zarr

from filler_dist.blocks.chunks import Index
from filler_dist.errors import DamagedInput, JobError, StorageError
from filler_dist.io.zarr.raw_copy import are_stored_alike, copy_raw
from filler_dist.io.zarr.reader import storage_unit
from filler_dist.storage.zarr_store import PathStore

Write = Callable[[], None]

WRITERS = 8  # a write mostly waits, for the disk to sync or the store to answer


def read(name: str, array: Any, index: Index) -> np.ndarray:
    try:
        return np.asarray(array[index])
    except StorageError as error:
        raise StorageError(f"Reading {_cells(name, index)} failed. {error.for_command}") from None
    except MemoryError:
        raise
    except Exception as error:  # each codec has errors of its own
        if not (damaged := list(_damaged(array, index))):
            raise JobError(f"Cannot read {_cells(name, index)}: {error}.") from error
        (unit, place, cause), *others = damaged
        more = f", and so are {len(others):,} more beside it" if others else ""
        raise DamagedInput(
            f"Cannot read {_cells(name, unit)}: {place} is damaged ({cause}){more}. "
            "Restore it, and run the same command again.",
            [place for _, place, _ in damaged],
        ) from error


def write(name: str, array: zarr.Array, index: Index, values: np.ndarray) -> None:
    with _writing(name, index):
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

    def copy(numbers: tuple[int, ...], unit: Index, within: Index) -> None:
        with _writing(name, unit):
            is_copied = copy_raw(source, target, numbers)
        if not is_copied:
            encode(unit, within)

    at_once: list[Write] = [partial(encode, index, ...)]
    if not index or not are_stored_alike(source, target):
        return at_once
    copies: list[Write] = []
    others: list[Write] = []
    ends = _ends(target, index)
    for numbers, unit in _units(target, index):
        axes = list(zip(unit, ends, strict=True))
        assert all(a <= part.start and part.stop <= b for part, (a, b) in axes)  # it has one writer
        within = tuple(slice(part.start - a, part.stop - a) for part, (a, _) in axes)
        if changed is not None and changed[within].any():
            others.append(partial(encode, unit, within))
        else:
            copies.append(partial(copy, numbers, unit, within))
    return others + copies if copies else at_once


def together(writes: Iterable[Write]) -> None:
    """Encode some while others wait. None is still under way when this returns or raises."""
    with ThreadPoolExecutor(WRITERS) as pool:
        list(pool.map(lambda one: one(), writes))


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


def _units(array: zarr.Array, index: Index) -> Iterator[tuple[tuple[int, ...], Index]]:
    """The storage units that a region touches: each one's place in the grid, and its cells."""
    unit, ends = storage_unit(array), _ends(array, index)
    axes = [range(a // step, -(-b // step)) for (a, b), step in zip(ends, unit, strict=True)]
    for numbers in itertools.product(*axes):
        steps = zip(numbers, unit, array.shape, strict=True)
        yield numbers, tuple(slice(n * step, min((n + 1) * step, end)) for n, step, end in steps)


def _damaged(array: Any, index: Index) -> Iterator[tuple[Index, str, Exception]]:
    """The storage units of a region that cannot be decoded, with their objects and causes."""
    if not isinstance(array, zarr.Array) or not isinstance(array.store, PathStore):
        return
    for numbers, own in _units(array, index):
        try:
            array[own]
        except Exception as cause:
            key = array.metadata.encode_chunk_key(numbers)
            yield own, str(array.store.place / array.path / key), cause


def _cells(name: str, index: Index) -> str:
    spans = (":" if part == slice(None) else f"{part.start or 0}:{part.stop}" for part in index)
    return f"{name}[{', '.join(spans)}]"
