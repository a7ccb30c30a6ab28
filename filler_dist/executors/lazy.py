"""Both passes over a cube of NumPy or Dask arrays, as one Dask graph."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from filler_dist.blocks.plan import Budget, Plan
from filler_dist.executors.serial import Result, is_lazy, merge_lazily, unpack
from filler_dist.layouts.base import Layout
from filler_dist.layouts.grid.climatology import CELLS, Climatology, GridStats, PartialStats
from filler_dist.layouts.grid.cube import Cube, GridBlock
from filler_dist.layouts.grid.imputer import GridContext
from filler_dist.layouts.grid.plan import deepened, plan_cube
from filler_dist.layouts.grid.windows import SAMPLE_BYTES, Windows, choose_regions
from filler_dist.methods.base import Progress
from filler_dist.methods.guided.grid.tiling import Tiling
from filler_dist.model import tiled
from filler_dist.model.fit import Fit
from filler_dist.pipeline.fill import Filling
from filler_dist.settings import Settings
from filler_dist.source import Region, Source, Variable
from filler_dist.stats.angles import Angles


def fit(source: Source, layout: Layout, settings: Settings, progress: Progress) -> Fit:
    graph = _Graph.of(source, layout)
    fit, tiling = tiled.start(
        layout, graph.compute(graph.count(None, Angles())[1]), settings, False
    )
    if tiling is None:
        return fit
    counting, later, cells = graph.count(tiling, fit.angles)
    census = graph.compute(later)
    windows = Windows.of(counting, census, for_training=True)
    regions = choose_regions(windows, census, settings.sample_size or SAMPLE_BYTES, settings.seed)
    frames = (np.array(windows.frame(region), ndmin=len(graph.plan.dims)) for region in regions)
    cuts = [_over(windows.cut, one, counting.inputs, graph.arrays | cells) for one in frames]
    sample = dask.delayed(sum)([cut.to_delayed(optimize_graph=False).item() for cut in cuts], [])
    # The fit runs where the sample is.
    shown = (lambda done, total: None) if graph.is_lazy else progress
    train = partial(tiled.train, fit, tiling, settings, progress=shown)
    return graph.compute(dask.delayed(train)(sample))


def fill(source: Source, filling: Filling) -> Result:
    layout, graph = filling.layout, _Graph.of(source, filling.layout)
    counting, census, cells = graph.count(filling.fit.tiling, filling.fit.angles)
    work = dask.delayed(partial(_block_filler, counting, filling))(census)
    frames = _frames(graph.plan, partial(graph.cube.frame, reach=counting.fill_reach))
    blocks = _over(work, frames, counting.inputs, graph.arrays | cells)
    wholes = unpack(blocks, source, layout)
    return Result(**(wholes if graph.is_lazy else graph.compute(wholes)), discarded=None)


@dataclass(frozen=True)
class _Graph:
    layout: Layout
    cube: Cube
    arrays: dict[str, da.Array]
    plan: Plan
    is_lazy: bool

    @classmethod
    def of(cls, source: Source, layout: Layout) -> "_Graph":
        assert layout.cube
        arrays = {variable.name: source.arrays[variable.name] for variable in layout.inputs}
        for name, array in arrays.items():
            if not isinstance(array, da.Array):
                arrays[name] = da.from_array(array, name=False)
        plan = plan_cube(layout, None, Budget())
        return cls(layout, layout.cube, arrays, plan, is_lazy(source, layout))

    def compute(self, later: Any) -> Any:
        """Data in memory stays in this process, whatever client is active."""
        return dask.compute(later, scheduler=None if self.is_lazy else "synchronous")[0]

    def count(
        self, tiling: Tiling | None, angles: Angles
    ) -> tuple[Climatology, Delayed, dict[str, da.Array]]:
        """The census, and the cells' statistics."""
        counting, cube = Climatology(self.layout.expanded(angles), self.cube, tiling), self.cube
        frames = _frames(self.plan, counting.frame)
        counts = _over(counting.count, frames, self.layout.inputs, self.arrays)
        places = _frames(deepened(cube, self.plan), counting.frame)
        layers, plane = places.shape[: len(cube.layer_dims)], places.shape[-2:]
        by_step = counts.to_delayed(optimize_graph=False).reshape(*layers, -1, *plane)
        by_place = np.moveaxis(by_step, -3, -1).reshape(places.size, -1)

        censuses, pieces = [], []
        for frame, steps in zip(places.flat, by_place.tolist(), strict=True):
            census, stored = dask.delayed(partial(_finish, counting, frame), nout=2)(
                merge_lazily(steps)
            )
            shape = [
                len(frame.inner.get(dim, range(n))) for dim, n in counting.variable.sizes.items()
            ]
            censuses.append(census)
            pieces.append(da.from_delayed(stored, shape, counting.variable.dtype))
        nested = np.fromiter(pieces, object).reshape(*layers, 1, *plane)
        return counting, merge_lazily(censuses), {CELLS: da.block(nested.tolist())}


def _frames(plan: Plan, frame: Callable[[Region], GridBlock]) -> np.ndarray:
    """An array with an axis for each dimension."""
    counts = [-(-n // step) for n, step in zip(plan.grid.shape, plan.grid.steps, strict=True)]
    return np.fromiter(map(frame, plan.regions()), object).reshape(counts)


def _over(
    work: Any, frames: np.ndarray, variables: list[Variable], arrays: dict[str, da.Array]
) -> da.Array:
    """An array whose every chunk is `work(frame, gathered)`. `work` may be delayed."""
    dims = tuple(frames.flat[0].inner)
    along = {
        dim: np.moveaxis(frames, axis, -1).reshape(-1, frames.shape[axis])[0]
        for axis, dim in enumerate(dims)
    }
    pairs = [x for v in variables for x in (_overlapping(v, arrays[v.name], along), v.dims)]
    return da.blockwise(
        partial(_gathered, [variable.name for variable in variables]),
        dims,
        *(work if isinstance(work, Delayed) else dask.delayed(work), None),
        *(da.from_array(frames, chunks=1, name=False), dims),
        *pairs,
        adjust_chunks={dim: tuple(len(one.inner[dim]) for one in along[dim]) for dim in dims},
        concatenate=True,
        align_arrays=False,
        meta=np.empty((0,) * len(dims), object),
        token="filler-block",
    )


def _overlapping(variable: Variable, array: da.Array, along: dict[str, np.ndarray]) -> da.Array:
    """The array with a chunk for each frame, which repeats the cells of its margin."""
    chunks: list[Any] = [-1] * array.ndim
    for axis, (dim, length) in enumerate(variable.sizes.items()):
        if dim in along and length > 1:
            runs = [frame.runs(dim) for frame in along[dim]]
            pieces = [array[variable.index({dim: run})] for own in runs for run in own]
            array = da.concatenate(pieces, axis)
            chunks[axis] = tuple(sum(run.stop - run.start for run in own) for own in runs)
    return array.rechunk(tuple(chunks), method="tasks")


def _gathered(names: list[str], work: Callable[..., Any], frames: np.ndarray, *arrays: Any) -> Any:
    return work(frames.item(), dict(zip(names, map(np.asarray, arrays), strict=True)))


def _finish(
    counting: Climatology, frame: GridBlock, count: PartialStats
) -> tuple[GridStats, np.ndarray]:
    return counting.census(frame, count), counting.stored(frame, count.cells)


def _block_filler(counting: Climatology, filling: Filling, census: GridStats) -> Any:
    census.survey.check(counting.layout)
    return partial(GridContext.of(counting, census).fill, filling)
