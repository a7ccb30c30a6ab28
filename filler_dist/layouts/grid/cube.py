"""The geometry of a grid that is filled in tiles, and the halos that its blocks are read with."""

import math
from dataclasses import dataclass

import numpy as np

from filler_dist.blocks.block import Block, spans_of, within
from filler_dist.methods.tiles import Halo
from filler_dist.source import Region

NO_HALO = Halo(steps=0, cells=0, stride=1)


@dataclass(frozen=True)
class Cube:
    """A layout with a cube has a row for each cell, and a column for each variable."""

    sizes: dict[str, int]  # the layers' dimensions, that of the steps if any, then y and x
    step_dim: str | None
    times: np.ndarray  # (steps,) in units of their typical spacing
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

    def block(self, region: Region, halo: Halo = NO_HALO) -> "GridBlock":
        widths = {self.step_dim or "": halo.steps} | dict.fromkeys(self.plane, halo.cells)
        return GridBlock(self.sizes, spans_of(self.sizes, region), widths, self, halo.stride)


@dataclass(frozen=True)
class GridBlock(Block):
    """Along y and x, its halo starts and ends on a stride, and may go around the globe."""

    cube: Cube
    stride: int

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
    def extent(self) -> tuple[range, range, range]:
        """The same with the halo."""
        steps, halo = self.axes[0], self.halo[self.cube.step_dim or ""]
        y, x = map(self.outer, self.cube.plane)
        return range(steps.start - halo, steps.stop + halo), y, x

    def outer(self, dim: str) -> range:
        span, stride = super().outer(dim), self.stride if dim in self.cube.plane else 1
        return range(span.start // stride * stride, -(-span.stop // stride) * stride)

    def present(self, dim: str) -> range:
        return self.outer(dim) if self._wraps(dim) else super().present(dim)

    @property
    def inside(self) -> tuple[slice, slice, slice]:
        """Where the region lies in `extent`."""
        steps, y, x = map(within, self.axes, self.extent)
        return steps, y, x

    def as_cube(self, rows: np.ndarray) -> np.ndarray:
        """A view of the region's rows as (layers, steps, variables, y, x)."""
        return np.moveaxis(rows.reshape(-1, *map(len, self.axes), rows.shape[1]), -1, 2)

    def as_rows(self, values: np.ndarray) -> np.ndarray:
        """The reverse, for an array that may have one step, or one cell."""
        shape = len(self.layers), *map(len, self.axes), values.shape[2]
        return np.broadcast_to(np.moveaxis(values, 2, -1), shape).reshape(-1, shape[-1])

    def runs(self, dim: str) -> list[slice]:
        if not (self._wraps(dim) and self.cube.period):
            return super().runs(dim)
        places = np.array(self.outer(dim))
        places[(places < 0) | (places >= self.sizes[dim])] %= self.cube.period
        runs = np.split(places, np.flatnonzero(np.diff(places) != 1) + 1)
        return [slice(int(run[0]), int(run[-1]) + 1) for run in runs]

    def padding(self) -> list[tuple[int, int]]:
        """What `gather` lacks before and after, along the steps, y and x."""
        found = (self.present(d) if d else range(1) for d in (self.cube.step_dim, *self.cube.plane))
        pairs = zip(found, self.extent, strict=True)
        return [(there.start - outer.start, outer.stop - there.stop) for there, outer in pairs]

    def _wraps(self, dim: str) -> bool:
        return bool(self.cube.period) and dim == self.cube.plane[1]
