"""The geometry of a grid that is filled in tiles, and the margins that its blocks are read with."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from filler_dist.methods.tiles import Halo
from filler_dist.source import Region, Values, Variable

Read = Callable[[str, tuple[slice, ...]], np.ndarray]  # some cells of a variable, by its name
NO_HALO = Halo(steps=0, halo=0, stride=1)


@dataclass(frozen=True)
class Cube:
    """A layout with a cube has a row for each cell, and a column for each variable."""

    sizes: dict[str, int]  # the layers' dimensions, that of the steps if any, then y and x
    step_dim: str | None
    times: np.ndarray  # (steps,) in usual spacings
    counted: np.ndarray  # (steps,) those that statistics and training may see
    period: int | None = None  # after how many cells x has gone around the globe
    has_halo: bool = False  # whether a cell's fill depends on those around it
    fills_unseen: bool = False  # whether cells that were never observed get a value
    reason: str = ""  # why it is not filled as rows

    @property
    def plane(self) -> tuple[str, str]:
        *_, y, x = self.sizes
        return y, x

    @property
    def layer_dims(self) -> list[str]:
        return [dim for dim in self.sizes if dim not in (self.step_dim, *self.plane)]

    @property
    def shape(self) -> tuple[int, int, int, int]:
        """Layers, steps, height and width."""
        height, width = (self.sizes[dim] for dim in self.plane)
        return math.prod(self.sizes[dim] for dim in self.layer_dims), len(self.times), height, width

    def frame(self, region: Region, reach: Halo = NO_HALO) -> "GridBlock":
        inner = {dim: range(n)[region.get(dim, slice(None))] for dim, n in self.sizes.items()}
        return GridBlock(self, inner, reach)


@dataclass(frozen=True)
class GridBlock:
    """A region of a cube, and the margin around it. The margin may pass the cube's ends."""

    cube: Cube
    inner: dict[str, range]
    reach: Halo

    @property
    def region(self) -> Region:
        return {dim: slice(span.start, span.stop) for dim, span in self.inner.items()}

    @property
    def layers(self) -> np.ndarray:
        """The numbers of the region's layers."""
        numbers = np.zeros(1, int)
        for dim in self.cube.layer_dims:
            numbers = np.add.outer(numbers * self.cube.sizes[dim], self.inner[dim]).ravel()
        return numbers

    @property
    def axes(self) -> tuple[range, range, range]:
        """The region's steps, y and x."""
        y, x = (self.inner[dim] for dim in self.cube.plane)
        return self.inner[self.cube.step_dim] if self.cube.step_dim else range(1), y, x

    @property
    def outer(self) -> tuple[range, range, range]:
        """The same with the margin. Along y and x, it starts and ends on a stride."""
        (steps, *plane), (context, halo, stride) = self.axes, self.reach
        y, x = (range(s.start // stride * stride - halo, -(-s.stop // stride) * stride + halo)
                for s in plane)  # fmt: skip
        return range(steps.start - context, steps.stop + context), y, x

    @property
    def inside(self) -> tuple[slice, slice, slice]:
        """Where the region lies in `outer`."""
        steps, y, x = map(_within, self.axes, self.outer)
        return steps, y, x

    def as_cube(self, rows: np.ndarray) -> np.ndarray:
        """A view of the region's rows as (layers, steps, variables, y, x)."""
        return np.moveaxis(rows.reshape(-1, *map(len, self.axes), rows.shape[1]), -1, 2)

    def as_rows(self, values: np.ndarray) -> np.ndarray:
        """The reverse, for an array that may have one step, or one cell."""
        shape = len(self.layers), *map(len, self.axes), values.shape[2]
        return np.broadcast_to(np.moveaxis(values, 2, -1), shape).reshape(-1, shape[-1])

    def slabs(self, length: int) -> Iterator["GridBlock"]:
        """The region, this many steps at a time."""
        steps, dim = self.axes[0], self.cube.step_dim
        for start in range(0, len(steps), length):
            yield replace(self, inner=self.inner | ({dim: steps[start:][:length]} if dim else {}))

    def gather(self, variables: Iterable[Variable], read: Read) -> Values:
        """All that exists of some variables in the frame, as it is stored."""
        return {variable.name: self._gather(variable, read) for variable in variables}

    def runs(self, dim: str) -> list[slice]:
        """The pieces of a dimension that are in the frame, in order. Only x can have several."""
        span = dict(self._present()).get(dim, self.inner[dim])
        if not self.cube.period or dim != self.cube.plane[1]:
            return [slice(span.start, span.stop)]
        places = np.array(span)
        places[(places < 0) | (places >= self.cube.sizes[dim])] %= self.cube.period
        runs = np.split(places, np.flatnonzero(np.diff(places) != 1) + 1)
        return [slice(int(run[0]), int(run[-1]) + 1) for run in runs]

    def _gather(self, variable: Variable, read: Read) -> np.ndarray:
        region, x = {dim: self.runs(dim)[0] for dim in self.inner}, self.cube.plane[1]
        runs = self.runs(x) if variable.sizes.get(x, 1) > 1 else [region[x]]
        pieces = [read(variable.name, variable.index(region | {x: run})) for run in runs]
        return np.concatenate(pieces, variable.dims.index(x)) if pieces[1:] else pieces[0]

    def crop(self, variable: Variable, gathered: np.ndarray) -> np.ndarray:
        """The region alone."""
        inside = {dim: _within(self.inner[dim], span) for dim, span in self._present()}
        return gathered[variable.index(inside)]

    def padding(self) -> list[tuple[int, int]]:
        """What `gather` lacks before and after, along the steps, y and x."""
        pairs = zip(self._existing(), self.outer, strict=True)
        return [(there.start - outer.start, outer.stop - there.stop) for there, outer in pairs]

    def _existing(self) -> list[range]:
        pairs = zip(self.outer, self.cube.shape[1:], strict=True)
        steps, y, x = (range(max(span.start, 0), min(span.stop, n)) for span, n in pairs)
        return [steps, y, self.outer[-1] if self.cube.period else x]

    def _present(self) -> list[tuple[str, range]]:
        dims = self.cube.step_dim, *self.cube.plane
        return [(dim, span) for dim, span in zip(dims, self._existing(), strict=True) if dim]


def _within(part: range, whole: range) -> slice:
    return slice(part.start - whole.start, part.stop - whole.start)
