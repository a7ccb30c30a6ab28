"""A block: the region that one task writes, and the larger one that it reads."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from filler_dist.blocks.chunks import Index
from filler_dist.source import Region, Values, Variable

Read = Callable[[str, Index], Any]  # some cells of a variable, by its name


@dataclass(frozen=True)
class Block:
    sizes: Mapping[str, int]  # of the whole data, along the dimensions that blocks cut
    inner: Mapping[str, range]  # what is written, by its position in the whole
    halo: Mapping[str, int]  # what is read beyond that, on either side

    @classmethod
    def at(cls, sizes: Mapping[str, int], region: Region, **halo: int) -> Self:
        return cls(sizes, spans_of(sizes, region), halo)

    @property
    def region(self) -> Region:
        return {dim: slice(span.start, span.stop) for dim, span in self.inner.items()}

    def outer(self, dim: str) -> range:
        """With the halo, which may pass the data's ends."""
        span, halo = self.inner[dim], self.halo.get(dim, 0)
        return range(span.start - halo, span.stop + halo)

    def present(self, dim: str) -> range:
        """As much of `outer` as there is."""
        outer = self.outer(dim)
        return range(max(outer.start, 0), min(outer.stop, self.sizes[dim]))

    def runs(self, dim: str) -> list[slice]:
        """The pieces that are read. A dimension that wraps has several, and only one may wrap."""
        return [slice(self.present(dim).start, self.present(dim).stop)]

    def gather(self, variables: Iterable[Variable], read: Read) -> Values:
        """Some variables with their halo, as they are stored."""
        runs = {dim: self.runs(dim) for dim in self.inner}
        region = {dim: own[0] for dim, own in runs.items()}
        wrapping = [dim for dim, own in runs.items() if own[1:]]

        def gather(variable: Variable) -> np.ndarray:
            for dim in (dim for dim in wrapping if variable.sizes.get(dim, 1) > 1):
                indices = (variable.index(region | {dim: run}) for run in runs[dim])
                pieces = [read(variable.name, index) for index in indices]
                return np.concatenate(pieces, variable.dims.index(dim))
            return read(variable.name, variable.index(region))

        return {variable.name: gather(variable) for variable in variables}

    def crop(self, variables: Iterable[Variable], gathered: Values) -> Values:
        """Without the halo."""
        inside = {dim: within(span, self.present(dim)) for dim, span in self.inner.items()}
        return {v.name: gathered[v.name][v.index(inside)] for v in variables}


def spans_of(sizes: Mapping[str, int], region: Region) -> dict[str, range]:
    return {dim: range(length)[region.get(dim, slice(None))] for dim, length in sizes.items()}


def within(part: range, whole: range) -> slice:
    return slice(part.start - whole.start, part.stop - whole.start)
