"""Both passes over a source whose arrays are NumPy's, block by block, or Dask's, lazily."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from filler_dist.blocks.plan import Plan, plan_blocks
from filler_dist.layouts.base import Layout
from filler_dist.layouts.scan import ColumnStats
from filler_dist.methods.nn.devices import side_by_side
from filler_dist.pipeline.fill import FillCounts, Filled, Filling
from filler_dist.source import Region, Source, Values
from filler_dist.stats.sampling import Quota

FAN_IN = 4


class Result(NamedTuple):
    values: dict[str, Any]
    imputed: dict[str, Any]
    std: dict[str, Any]
    discarded: Any


def is_lazy(source: Source, layout: Layout) -> bool:
    return any(isinstance(source.arrays[v.name], da.Array) for v in layout.inputs)


def survey(source: Source, layout: Layout, quota: Quota) -> ColumnStats:
    total: ColumnStats | None = None
    for region, block in _blocks(source, layout, plan_blocks(layout)):
        part = ColumnStats.of(
            layout, block, layout.positions(region), total.pool.quota if total else quota
        )
        total = total.merge(part) if total else part
    assert total
    return total


def fill(source: Source, filling: Filling) -> Result:
    layout = filling.layout
    wholes = {
        what: {name: np.empty(source.variables[name].shape, dtypes[name]) for name in dtypes}
        for what, dtypes in _outputs(layout).items()
    }
    discarded = np.empty(tuple(layout.sizes.values()), bool)

    def fill_block(item: tuple[Region, Values]) -> FillCounts:
        region, filled = item[0], filling(item[1])
        for what, by_name in wholes.items():
            for name, whole in by_name.items():
                whole[source.variables[name].index(region)] = _pick(what, name, filled)
        discarded[tuple(region.values())] = filled.discarded
        return filled.tally

    each = map if filling.fit.method == "mean" else side_by_side
    plan = plan_blocks(layout)
    blocks = list(_blocks(source, layout, replace(plan, grid=plan.grid.evened())))
    filling.fit.screen(layout, _merge(*each(fill_block, blocks)).screen)
    return Result(**wholes, discarded=discarded)


def survey_lazily(source: Source, layout: Layout, quota: Quota) -> Delayed:
    chunks = _row_chunks(source, layout)
    axes = [da.arange(n, chunks=(chunks[dim],)) for dim, n in layout.sizes.items()]
    numbers = [x for dim, axis in zip(layout.sizes, axes, strict=True) for x in (axis, (dim,))]
    blocks = _over_blocks(partial(_survey_block, layout, quota), source, layout, *numbers)
    return merge_lazily(list(blocks.to_delayed().ravel()))


def merge_lazily(parts: list[Delayed]) -> Delayed:
    """Merge in a tree, and in order."""
    while len(parts) > 1:
        parts = [dask.delayed(_merge)(*parts[i : i + FAN_IN]) for i in range(0, len(parts), FAN_IN)]
    return parts[0]


def fill_lazily(source: Source, filling: Filling) -> Result:
    layout = filling.layout
    blocks = _over_blocks(partial(_fill_block, filling), source, layout)
    discarded = _picked(blocks, layout, "discarded", None, layout.sizes, bool)
    return Result(**unpack(blocks, source, layout), discarded=discarded)


def unpack(blocks: da.Array, source: Source, layout: Layout) -> dict[str, dict[str, da.Array]]:
    """From an array whose chunks are filled blocks, the fields of a result, chunked as given."""

    def like_input(what: str, name: str, dtype: np.dtype) -> da.Array:
        array = _picked(blocks, layout, what, name, source.variables[name].sizes, dtype)
        given = source.arrays[name]
        return array.rechunk(given.chunks) if isinstance(given, da.Array) else array

    return {
        what: {name: like_input(what, name, dtype) for name, dtype in dtypes.items()}
        for what, dtypes in _outputs(layout).items()
    }


def _picked(
    blocks: da.Array, layout: Layout, what: str, name: str | None, sizes: dict[str, int], dtype: Any
) -> da.Array:
    return da.blockwise(
        partial(_pick, what, name),
        tuple(sizes),
        blocks,
        tuple(layout.sizes),
        new_axes={dim: n for dim, n in sizes.items() if dim not in layout.sizes},
        meta=np.empty((0,) * len(sizes), dtype),
        token=f"filler-{what}",
    )


def _outputs(layout: Layout) -> dict[str, dict[str, np.dtype]]:
    """The dtype of each array that is shaped like a variable, by its field in a result."""
    parts = {part.variable.name: part for part in layout.parts}
    return {
        "values": {name: layout.output_dtype(part) for name, part in parts.items()},
        "imputed": dict.fromkeys(parts, np.dtype(bool)),
        "std": {name: layout.std_dtype(p) for name, p in parts.items() if layout.has_std(p)},
    }


def _blocks(source: Source, layout: Layout, plan: Plan) -> Iterator[tuple[Region, Values]]:
    for region in plan.regions():
        yield region, {v.name: source.arrays[v.name][v.index(region)] for v in layout.inputs}


def _row_chunks(source: Source, layout: Layout) -> dict[str, tuple[int, ...]]:
    """The caller's own chunks if they are whole rows, else those of a plan."""
    lead = layout.parts[0].variable
    array = source.arrays[lead.name]
    if isinstance(array, da.Array):
        own = dict(zip(lead.dims, array.chunks, strict=True))
        whole = [dim for dim in lead.dims if dim not in layout.sizes or dim == layout.time_dim]
        if all(len(own[dim]) == 1 for dim in whole) and all(map(all, own.values())):
            return {dim: own[dim] for dim in layout.sizes}
    grid = plan_blocks(layout).grid
    return dict(zip(layout.sizes, da.core.normalize_chunks(grid.steps, grid.shape), strict=True))


def _over_blocks(work: Callable[..., Any], source: Source, layout: Layout, *more: Any) -> da.Array:
    """An array whose every chunk is the result of `work` on one block of rows."""
    chunks = _row_chunks(source, layout)
    pairs: list[Any] = []
    for variable in layout.inputs:
        wanted = tuple(chunks.get(dim, -1) if n > 1 else -1 for dim, n in variable.sizes.items())
        pairs += [da.asarray(source.arrays[variable.name]).rechunk(wanted), variable.dims]
    return da.blockwise(
        operator.call,
        tuple(layout.sizes),
        *(dask.delayed(work, traverse=False), None),  # a node of its own: the model is there once
        *pairs,
        *more,
        concatenate=True,
        align_arrays=False,
        meta=np.empty((0,) * len(chunks), object),
        token="filler-block",
    )


def _as_block(layout: Layout, arrays: tuple[np.ndarray, ...]) -> Values:
    return {
        variable.name: np.asarray(x) for variable, x in zip(layout.inputs, arrays, strict=False)
    }


def _survey_block(layout: Layout, quota: Quota, *arrays: np.ndarray) -> ColumnStats:
    axes = arrays[-len(layout.sizes) :]
    region = {
        dim: slice(axis[0], axis[-1] + 1) for dim, axis in zip(layout.sizes, axes, strict=True)
    }
    return ColumnStats.of(layout, _as_block(layout, arrays), layout.positions(region), quota)


def _fill_block(filling: Filling, *arrays: np.ndarray) -> Filled:
    filled = filling(_as_block(filling.layout, arrays))
    filling.fit.screen(filling.layout, filled.tally.screen)
    return filled


def _pick(what: str, name: str | None, filled: Filled) -> np.ndarray:
    picked = getattr(filled, what)
    return picked[name] if name else picked


def _merge(*parts: Any) -> Any:
    return reduce(lambda total, part: total.merge(part), parts)
