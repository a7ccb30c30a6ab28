"""Passes over Dask arrays and frames, as graphs for Dask's active scheduler."""

import itertools
import operator
import uuid
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import attrgetter
from typing import Any, TypeVar

import dask
import dask.array as da
import numpy as np
import pandas as pd
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.layers import ArraySliceDep

from filler_dist.blocks.block import Block
from filler_dist.blocks.chunks import Index
from filler_dist.blocks.executor import Create, Executor
from filler_dist.blocks.passes import (
    ArraySpec,
    Blocks,
    Later,
    Pass,
    Work,
    Written,
    merge_all,
    merge_tree,
)
from filler_dist.blocks.plan import Plan
from filler_dist.display.progress import Reporter
from filler_dist.executors.serial import Serial
from filler_dist.io.containers.frames import ColumnArrays
from filler_dist.methods.base import Progress
from filler_dist.source import Arrays, Region, Values, Variable

T = TypeVar("T")
U = TypeVar("U")
Chunks = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Deferred(Later[T]):
    build: Callable[[], Delayed]  # a graph that nobody asks for is not even built

    @cached_property
    def delayed(self) -> Delayed:
        return self.build()

    def then(self, function: Callable[[T], U]) -> "Deferred[U]":
        return Deferred(lambda: dask.delayed(function, traverse=False)(self.delayed))

    def result(self) -> T:
        return self.delayed.compute()


class Lazy(Serial):
    def suited_to(self, arrays: Iterable[Any]) -> Executor:
        """Data in memory stays in this process, whatever client is active."""
        return self if any(isinstance(x, da.Array) for x in arrays) else Serial(self.reporter)

    def reduce(self, task: Pass) -> Later[Any]:
        """It is computed now, and stays where it was made."""
        total = _merged(self._parts(task)).persist()
        return Deferred(lambda: total)

    def write(
        self, task: Pass, specs: Sequence[ArraySpec], create: Create | None = None
    ) -> tuple[dict[Any, Any], Later[Any]]:
        if task.check:
            task = replace(task, work=task.work.then(partial(partial, _checked, task.check)))
        results = _results(task)

        def total() -> Delayed:
            blocks = results.to_delayed(optimize_graph=False).ravel()
            return _merged(map(dask.delayed(attrgetter("summary")), blocks))

        return {spec.key: _picked(results, task.blocks, spec) for spec in specs}, Deferred(total)

    def sample(self, blocks: Blocks, work: Work, regions: Sequence[Region]) -> Later[list[Any]]:
        """Only the chunks that the regions lie in are computed."""
        arrays = {name: _lazy(array) for name, array in blocks.arrays.items()}

        def cut(block: Block) -> Delayed:
            values: Arrays = block.gather(blocks.variables, lambda name, index: arrays[name][index])
            whole = (x.rechunk(-1, method="tasks") for x in values.values())
            chunks = (x.to_delayed(optimize_graph=False).item() for x in whole)
            return dask.delayed(partial(_named, work, block, [*values]))(*chunks)

        return Deferred(lambda: dask.delayed(list)([cut(blocks.at(x)) for x in regions]))

    def train(self, number: int, work: Callable[[Any, Progress], T], sample: Later[Any]) -> T:
        """The fit runs where the sample is."""
        if isinstance(sample, Deferred):
            return sample.then(partial(_unwatched, work)).result()
        return super().train(number, work, sample)

    def _parts(self, task: Pass) -> Iterable[Delayed]:
        return _results(task).to_delayed().ravel()


class Partitions(Lazy):
    """For a Dask DataFrame, whose partitions are the blocks."""

    def __init__(self, reporter: Reporter, pieces: list[Delayed], lengths: list[int]) -> None:
        super().__init__(reporter)
        ends = itertools.pairwise(itertools.accumulate(lengths, initial=0))
        self.pieces = [(x, range(*span)) for x, span in zip(pieces, ends, strict=True)]

    def suited_to(self, arrays: Iterable[Any]) -> Executor:
        return self

    def sample(self, blocks: Blocks, work: Work, regions: Sequence[Region]) -> Later[list[Any]]:
        def cut(region: Region) -> Delayed:
            (rows,) = region.values()
            parts = [
                piece.iloc[max(0, rows.start - own.start) : rows.stop - own.start]
                for piece, own in self.pieces
                if own.start < rows.stop and rows.start < own.stop
            ]
            return shared(region, dask.delayed(pd.concat)(parts))

        shared = dask.delayed(partial(_on_frame, work, blocks.at, blocks.variables, ()))
        return Deferred(lambda: dask.delayed(list)([*map(cut, regions)]))

    def _parts(self, task: Pass) -> Iterable[Delayed]:
        blocks, hint = task.blocks, (task.hint(None),) if task.hint else ()
        work = partial(_on_frame, task.work.result(), blocks.at, blocks.variables, hint)
        shared, (dim,) = dask.delayed(work, traverse=False), blocks.plan.dims
        call = dask.delayed(operator.call)
        return [call(shared, {dim: slice(n.start, n.stop)}, x) for x, n in self.pieces if n]


def _results(task: Pass) -> da.Array:
    """An array whose every chunk is the result for one block."""
    plan, fold = task.blocks.plan, task.fold
    if not fold:
        return _over(task, _own_chunks(task.blocks) or _chunks(plan, plan.chunks))
    steps = plan.chunks | ({fold.dim: fold.step} if fold.dim else {})
    parts = _over(task, _chunks(plan, steps)).to_delayed(optimize_graph=False)
    results = []
    for region in plan.regions():
        places = (tuple(x[dim].start // steps[dim] for dim in steps) for x in fold.parts(region))
        finish = dask.delayed(partial(fold.finish, task.blocks.at(region)))
        results.append(finish(_merged(parts[place] for place in places)))
    name, numbers = f"filler-fold-{uuid.uuid4().hex}", np.ndindex(plan.grid.counts)
    layer: Any = {(name, *place): x.key for place, x in zip(numbers, results, strict=True)}
    graph, chunks = (
        HighLevelGraph.from_collections(name, layer, results),
        _chunks(plan, plan.chunks),
    )
    return da.Array(graph, name, (*chunks.values(),), meta=np.empty((0,) * len(chunks), object))


def _over(task: Pass, chunks: Chunks) -> da.Array:
    blocks, dims, hint = task.blocks, tuple(chunks), (task.hint(None),) if task.hint else ()
    runs = {dim: _runs(blocks, dim, lengths) for dim, lengths in chunks.items()}
    names = [variable.name for variable in blocks.variables]
    arrays = ((_with_halo(v, _lazy(blocks.arrays[v.name]), runs), v.dims) for v in blocks.variables)
    work = task.work.then(partial(partial, _on_arrays, blocks.at, dims, names, hint))
    shared = work.delayed if isinstance(work, Deferred) else dask.delayed(work.result())
    return da.blockwise(
        operator.call,
        dims,
        *(shared, None),  # a node of its own: the model is there once
        *(ArraySliceDep((*chunks.values(),)), dims),
        *itertools.chain(*arrays),
        adjust_chunks=chunks,
        concatenate=True,
        align_arrays=False,
        meta=np.empty((0,) * len(dims), object),
        token="filler-block",
    )


def _own_chunks(blocks: Blocks) -> Chunks | None:
    """The caller's, if they will do for blocks."""
    lead = blocks.variables[0]
    if not (blocks.free_dims and isinstance(array := blocks.arrays[lead.name], da.Array)):
        return None
    own = dict(zip(lead.dims, array.chunks, strict=True))
    suit = all(all(x) and (len(x) == 1 or dim in blocks.free_dims) for dim, x in own.items())
    return {dim: own[dim] for dim in blocks.plan.dims} if suit else None


def _chunks(plan: Plan, steps: dict[str, int]) -> Chunks:
    lengths = da.core.normalize_chunks((*steps.values(),), plan.grid.shape)
    return dict(zip(plan.dims, lengths, strict=True))


def _runs(blocks: Blocks, dim: str, lengths: tuple[int, ...]) -> list[list[slice]]:
    """What each block reads along a dimension."""
    ends = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    return [blocks.at({dim: slice(*span)}).runs(dim) for span in ends]


def _with_halo(variable: Variable, array: da.Array, runs: dict[str, list[list[slice]]]) -> da.Array:
    """The array with a chunk for each block, which repeats the cells of its halo."""
    chunks: list[Any] = [-1] * array.ndim
    method = None
    for axis, (dim, length) in enumerate(variable.sizes.items()):
        if dim in runs and length > 1:
            chunks[axis] = tuple(sum(run.stop - run.start for run in own) for own in runs[dim])
            if sum(chunks[axis]) > length:
                pieces = [array[variable.index({dim: run})] for own in runs[dim] for run in own]
                array, method = da.concatenate(pieces, axis), "tasks"
    return array.rechunk(tuple(chunks), method=method)


def _picked(results: da.Array, blocks: Blocks, spec: ArraySpec) -> da.Array:
    """One of the written arrays, chunked as the caller's is."""
    sizes, dims, given = spec.variable.sizes, blocks.plan.dims, blocks.arrays.get(spec.like)
    array = da.blockwise(
        partial(_pick, spec.key),
        tuple(sizes),
        results,
        dims,
        new_axes={dim: n for dim, n in sizes.items() if dim not in dims},
        meta=np.empty((0,) * len(sizes), spec.variable.dtype),
        token="filler-output",
    )
    is_alike = isinstance(given, da.Array) and not spec.chunks
    return array.rechunk(given.chunks) if given is not None and is_alike else array


def _lazy(array: Any) -> da.Array:
    return array if isinstance(array, da.Array) else da.from_array(array, name=False)


def _merged(parts: Iterable[Delayed]) -> Delayed:
    return merge_tree(parts, dask.delayed(merge_all))


def _on_arrays(
    at: Callable[[Region], Block],
    dims: tuple[str, ...],
    names: list[str],
    hint: tuple[Any, ...],
    work: Work,
    index: Index,
    *arrays: Any,
) -> Any:
    values = dict(zip(names, map(np.asarray, arrays), strict=True))
    return work(at(dict(zip(dims, index, strict=True))), values, *hint)


def _on_frame(
    work: Work,
    at: Callable[[Region], Block],
    variables: Sequence[Variable],
    hint: tuple[Any, ...],
    region: Region,
    frame: pd.DataFrame,
) -> Any:
    columns = ColumnArrays(frame, variables)
    return work(at(region), {v.name: columns[v.name] for v in variables}, *hint)


def _named(work: Work, block: Block, names: list[str], *arrays: Any) -> Any:
    return work(block, dict(zip(names, map(np.asarray, arrays), strict=True)))


def _checked(check: Callable[[Any], None], work: Work, block: Block, values: Values) -> Written:
    check((written := work(block, values)).summary)
    return written


def _pick(key: Hashable, written: Any) -> np.ndarray:
    """Dask wraps the result in a list for each dimension that the array lacks."""
    return _pick(key, written[0]) if isinstance(written, list) else written.arrays[key]


def _unwatched(work: Callable[[Any, Progress], T], sample: Any) -> T:
    return work(sample, lambda done, total: None)
