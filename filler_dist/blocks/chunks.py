"""Cutting an array into equal regions."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

Shape = tuple[int, ...]
Index = tuple[slice, ...]


@dataclass(frozen=True)
class ChunkGrid:
    """An array cut into regions of `chunks`, in C order."""

    shape: Shape
    chunks: Shape

    @property
    def counts(self) -> Shape:
        return tuple(-(-n // step) for n, step in zip(self.shape, self.chunks, strict=True))

    def __len__(self) -> int:
        return math.prod(self.counts)

    def __iter__(self) -> Iterator[Index]:
        """One region at a time: itertools.product would first list those along each axis."""
        if not self.shape:
            yield ()
            return
        (*shape, length), (*chunks, step) = self.shape, self.chunks
        for outer in ChunkGrid(tuple(shape), tuple(chunks)) if length else ():
            for start in range(0, length, step):
                yield *outer, slice(start, min(start + step, length))

    def evened(self) -> "ChunkGrid":
        """As many regions, of nearly one size, so that threads that take one each end together."""
        counts = (max(1, count) for count in self.counts)
        chunks = (max(1, -(-n // count)) for n, count in zip(self.shape, counts, strict=True))
        return ChunkGrid(self.shape, tuple(chunks))


def grow(shape: Shape, unit: Sequence[int], cells: float) -> Shape:
    """The largest multiple of `unit` within `cells`, filling the last axes first."""
    chunks = [max(1, min(step, n)) for step, n in zip(unit, shape, strict=True)]
    for axis in reversed(range(len(shape))):
        times = max(1, int(cells // math.prod(chunks)))
        chunks[axis] = max(1, min(chunks[axis] * times, shape[axis]))
        if chunks[axis] < shape[axis]:
            break
    return tuple(chunks)
