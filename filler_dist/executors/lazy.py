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

from filler_dist.blocks.executor import Create, Executor
from filler_dist.blocks.passes import (
    ArraySpec,
    Block,
    Blocks,
    Later,
    Pass,
    Ready,
    Work,
    merge_all,
    merge_tree,
)
from filler_dist.blocks.plan import Index, Plan
from filler_dist.display.progress import Reporter
from filler_dist.executors.serial import Serial
from filler_dist.io.containers.frames import PandasFrame
from filler_dist.methods.base import Progress
from filler_dist.source import Arrays, Region, Variable

T = TypeVar("T")
U = TypeVar("U")
Chunks = dict[str, tuple[int, ...]]

_called = dask.delayed(operator.call)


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


@dataclass(frozen=True)
class _Call:
    """A pass's work as a task, which the graph hands a block's position and values."""

    blocks: Blocks  # without their arrays
    hint: tuple[Any, ...]
    check: Callable[[Any], None] | None
    work: Work

    @classmethod
    def of(cls, task: Pass) -> Delayed:
        """A node of its own, so that the model is in the graph once."""
        hint = (task.hint(None),) if task.hint else ()
        call = task.work.then(partial(cls, replace(task.blocks, arrays={}), hint, task.check))
        if isinstance(call, Deferred):
            return call.delayed
        return dask.delayed(call.result(), traverse=False)

    def __call__(self, index: Index, *arrays: Any) -> Any:
        variables = self.blocks.variables
        if isinstance(arrays[0], pd.DataFrame):
            frame = PandasFrame(arrays[0])
            arrays = tuple(frame.values(variable.name, variable.dtype) for variable in variables)
        block = self.blocks.at(dict(zip(self.blocks.plan.dims, index, strict=True)))
        values = {v.name: np.asarray(x) for v, x in zip(variables, arrays, strict=True)}
        result = self.work(block, values, *self.hint)
        if self.check:
            self.check(result.summary)
        return result


class Lazy(Serial):
    def suited_to(self, arrays: Iterable[Any]) -> Executor:
        """Data in memory stays in this process, whatever client is active."""
        return self if any(isinstance(x, da.Array) for x in arrays) else Serial(self.reporter)

    def reduce(self, task: Pass) -> Later[Any]:
        """It is computed now, and stays where it was made."""
        if task.is_eager is False:
            return Deferred(lambda: _merged(self._results(task)))
        total = _merged(self._results(task)).persist()
        return Deferred(lambda: total)

    def write(
        self, task: Pass, specs: Sequence[ArraySpec], create: Create | None = None
    ) -> tuple[dict[Any, Any], Later[Any]]:
        results = _chunked(task).persist() if task.is_eager else _chunked(task)

        def total() -> Delayed:
            blocks = results.to_delayed(optimize_graph=False).ravel()
            return _merged(map(dask.delayed(attrgetter("summary")), blocks))

        return {spec.key: _picked(results, task.blocks, spec) for spec in specs}, Deferred(total)

    def sample(self, blocks: Blocks, work: Work, regions: Sequence[Region]) -> Later[list[Any]]:
        """Only the chunks that the regions lie in are computed."""
        call = _Call.of(Pass("sample", 0, blocks, Ready(work)))
        cuts = [self._on_block(call, blocks, blocks.at(region)) for region in regions]
        return Deferred(lambda: dask.delayed(list)(cuts))

    def train(self, number: int, work: Callable[[Any, Progress], T], sample: Later[Any]) -> T:
        """The fit runs where the sample is."""
        if isinstance(sample, Deferred):
            return sample.then(lambda rows: work(rows, lambda done, total: None)).result()
        return super().train(number, work, sample)

    def _results(self, task: Pass) -> Iterable[Delayed]:
        return _chunked(task).to_delayed().ravel()

    def _on_block(self, call: Delayed, blocks: Blocks, block: Block) -> Delayed:
        values: Arrays = block.gather(blocks.variables, lambda name, at: blocks.arrays[name][at])
        whole = (_lazy(x).rechunk(-1, method="tasks") for x in values.values())
        chunks = (x.to_delayed(optimize_graph=False).item() for x in whole)
        return _called(call, (*block.region.values(),), *chunks)


class Partitions(Lazy):
    """For a Dask DataFrame, whose partitions are the blocks."""

    def __init__(self, reporter: Reporter, pieces: list[Delayed], lengths: list[int]) -> None:
        super().__init__(reporter)
        self.pieces = list(zip(pieces, _spans(lengths), strict=True))

    def suited_to(self, arrays: Iterable[Any]) -> Executor:
        return self

    def _results(self, task: Pass) -> Iterable[Delayed]:
        call = _Call.of(task)
        return [_called(call, (own,), piece) for piece, own in self.pieces if own.stop > own.start]

    def _on_block(self, call: Delayed, blocks: Blocks, block: Block) -> Delayed:
        (rows,) = block.region.values()
        parts = [
            piece.iloc[max(0, rows.start - own.start) : rows.stop - own.start]
            for piece, own in self.pieces
            if own.start < rows.stop and rows.start < own.stop
        ]
        return _called(call, (rows,), dask.delayed(pd.concat)(parts))


def _chunked(task: Pass) -> da.Array:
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
    graph = HighLevelGraph.from_collections(name, layer, results)
    chunks = _chunks(plan, plan.chunks)
    return da.Array(graph, name, (*chunks.values(),), meta=np.empty((0,) * len(chunks), object))


def _over(task: Pass, chunks: Chunks) -> da.Array:
    blocks, dims = task.blocks, tuple(chunks)
    runs = {dim: [blocks.at({dim: x}).runs(dim) for x in _spans(chunks[dim])] for dim in dims}
    arrays = ((_with_halo(v, _lazy(blocks.arrays[v.name]), runs), v.dims) for v in blocks.variables)
    return da.blockwise(
        operator.call,
        dims,
        *(_Call.of(task), None),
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
    array = blocks.arrays[lead.name]
    if blocks.has_halo or not (blocks.free_dims and isinstance(array, da.Array)):
        return None
    own = dict(zip(lead.dims, array.chunks, strict=True))
    suit = all(all(x) and (len(x) == 1 or dim in blocks.free_dims) for dim, x in own.items())
    return {dim: own[dim] for dim in blocks.plan.dims} if suit else None


def _chunks(plan: Plan, steps: dict[str, int]) -> Chunks:
    lengths = da.core.normalize_chunks((*steps.values(),), plan.grid.shape)
    return dict(zip(plan.dims, lengths, strict=True))


def _spans(lengths: Iterable[int]) -> list[slice]:
    return [slice(*ends) for ends in itertools.pairwise(itertools.accumulate(lengths, initial=0))]


def _with_halo(variable: Variable, array: da.Array, runs: dict[str, list[list[slice]]]) -> da.Array:
    """The array with a chunk for each block, which repeats the cells of its halo."""
    chunks: list[Any] = [-1] * array.ndim
    method = None
    for axis, (dim, length) in enumerate(variable.sizes.items()):
        if dim in runs and length > 1:
            chunks[axis] = tuple(sum(run.stop - run.start for run in own) for own in runs[dim])
            if [*itertools.chain(*runs[dim])] != _spans(chunks[axis]):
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
    return array.rechunk(given.chunks) if isinstance(given, da.Array) and not spec.chunks else array


def _lazy(array: Any) -> da.Array:
    chunks = -1 if array.dtype.hasobject else "auto"  # Dask cannot tell the size of objects
    return array if isinstance(array, da.Array) else da.from_array(array, chunks, name=False)


def _merged(parts: Iterable[Delayed]) -> Delayed:
    return merge_tree(parts, dask.delayed(merge_all))


def _pick(key: Hashable, written: Any) -> np.ndarray:
    """Dask wraps the result in a list for each dimension that the array lacks."""
    return _pick(key, written[0]) if isinstance(written, list) else written.arrays[key]
