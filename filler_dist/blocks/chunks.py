"""Cutting an array into equal regions."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

Shape = tuple[int, ...]

MOST_CELLS = 10**13  # in a variable; metadata can claim any number at no cost


@dataclass(frozen=True)
class ChunkGrid:
    """An array cut into regions of `steps`, in C order."""

    shape: Shape
    steps: Shape

    def __len__(self) -> int:
        return math.prod(-(-n // step) for n, step in zip(self.shape, self.steps, strict=True))

    def __iter__(self) -> Iterator[tuple[slice, ...]]:
        """One region at a time: itertools.product would first list those along each axis."""
        if not self.shape:
            yield ()
            return
        (*shape, length), (*steps, step) = self.shape, self.steps
        for outer in ChunkGrid(tuple(shape), tuple(steps)) if length else ():
            for start in range(0, length, step):
                yield *outer, slice(start, min(start + step, length))

    def evened(self) -> "ChunkGrid":
        """As many regions, of nearly one size, so that threads that take one each end together."""
        counts = (max(1, -(-n // step)) for n, step in zip(self.shape, self.steps, strict=True))
        steps = (max(1, -(-n // count)) for n, count in zip(self.shape, counts, strict=True))
        return ChunkGrid(self.shape, tuple(steps))


def grow(shape: Shape, unit: Sequence[int], cells: float) -> Shape:
    """The largest multiple of `unit` within `cells`, filling the last axes first."""
    steps = [max(1, min(step, n)) for step, n in zip(unit, shape, strict=True)]
    for axis in reversed(range(len(shape))):
        times = max(1, int(cells // math.prod(steps)))
        steps[axis] = max(1, min(steps[axis] * times, shape[axis]))
        if steps[axis] < shape[axis]:
            break
    return tuple(steps)
