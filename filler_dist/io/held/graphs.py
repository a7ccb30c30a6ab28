"""Computing regions of a Dask array one at a time, in the process that asks.

Dask's own `compute` optimises the whole graph on each call, which can take seconds for one chunk.
"""

import itertools
from bisect import bisect_left, bisect_right
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.core import flatten
from dask.optimization import cull

from filler_dist.blocks.plan import Index

MOST_REPEATS = 4  # how much more work it may be to compute chunks one by one than all together


@dataclass(frozen=True)
class ChunkTasks:
    array: da.Array

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.array,)  # its layers are far smaller than its tasks

    @cached_property
    def _tasks(self) -> dict[Any, Any]:
        layers = map(copy, self.array.dask.layers.values())  # a layer keeps the tasks that it makes
        return {key: task for layer in layers for key, task in layer.items()}

    @cached_property
    def _edges(self) -> list[list[int]]:
        return [[0, *itertools.accumulate(lengths)] for lengths in self.array.chunks]

    @property
    def share_work(self) -> bool:
        """Whether chunks rest on common work, such as a mean over time, that each would redo."""
        if any(str(layer).startswith("rechunk") for layer in self.array.dask.layers):
            return True
        keys = list(flatten(self.array.__dask_keys__()))
        one, every = (len(cull(self._tasks, x)[0]) for x in ([keys[len(keys) // 2]], keys))
        return one * len(keys) > MOST_REPEATS * every

    def read(self, index: Index) -> np.ndarray:
        """It holds one chunk at a time beside the result."""
        spans = [range(n)[part] for n, part in zip(self.array.shape, index, strict=True)]
        values = np.empty([len(span) for span in spans], self.array.dtype)
        axes = [_pieces(*pair) for pair in zip(spans, self._edges, strict=True)]
        for pieces in itertools.product(*axes) if values.size else ():
            place, inside, there = (tuple(piece[n] for piece in pieces) for n in range(3))
            key: Any = self.array.name, *place
            values[there] = np.asarray(dask.get(cull(self._tasks, [key])[0], key))[inside]
        return values


def _pieces(span: range, edges: list[int]) -> list[tuple[int, slice, slice]]:
    """Each chunk that a span touches, and where they overlap: in the chunk, and in the span."""
    found = []
    for number in range(bisect_right(edges, span.start) - 1, bisect_left(edges, span.stop)):
        first, start = edges[number], span.start
        a, b = max(first, start), min(edges[number + 1], span.stop)
        found.append((number, slice(a - first, b - first), slice(a - start, b - start)))
    return found
