"""A block, with its halo; and a pass, which is work on every block, apart from what runs it."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

from filler_dist.blocks.plan import Index, Plan, Shape
from filler_dist.encoding.categorical import Encoding
from filler_dist.source import Arrays, Region, Values, Variable

Read = Callable[[str, Index], Any]  # some cells of a variable, by its name
T = TypeVar("T", covariant=True)
U = TypeVar("U")
Work = Callable[..., Any]  # of a block, its gathered values, and any hint

FAN_IN = 4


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

    def size(self, variables: Iterable[Variable]) -> int:
        """The bytes that `gather` gives."""
        read = {dim: sum(x.stop - x.start for x in self.runs(dim)) for dim in self.inner}
        return sum(
            v.dtype.itemsize * math.prod(min(n, read.get(dim, n)) for dim, n in v.sizes.items())
            for v in variables
        )

    def gather(self, variables: Iterable[Variable], read: Read) -> Values:
        """Some variables with their halo, as they are stored."""
        runs = {dim: self.runs(dim) for dim in self.inner}
        region = {dim: own[0] for dim, own in runs.items()}
        wrapping = [dim for dim, own in runs.items() if own[1:]]

        if not wrapping:
            return {name: read(name, index) for name, index in indices_of(variables, region)}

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
        return {name: gathered[name][index] for name, index in indices_of(variables, inside)}


def indices_of(variables: Iterable[Variable], region: Region) -> Iterator[tuple[str, Index]]:
    """Where a region is in each variable. All the columns of a table share one answer."""
    dims = shape = None
    for variable in variables:
        if variable.dims != dims or variable.shape != shape:
            dims, shape, index = variable.dims, variable.shape, variable.index(region)
        yield variable.name, index


def spans_of(sizes: Mapping[str, int], region: Region) -> dict[str, range]:
    return {dim: range(length)[region.get(dim, slice(None))] for dim, length in sizes.items()}


def within(part: range, whole: range) -> slice:
    return slice(part.start - whole.start, part.stop - whole.start)


class Later(ABC, Generic[T]):
    """A result that may lie on a worker, or not be computed yet."""

    @abstractmethod
    def then(self, function: Callable[[T], U]) -> "Later[U]": ...

    @abstractmethod
    def result(self) -> T: ...


@dataclass(frozen=True)
class Ready(Later[T]):
    value: T

    def then(self, function: Callable[[T], U]) -> "Ready[U]":
        return Ready(function(self.value))

    def result(self) -> T:
        return self.value


@dataclass(frozen=True)
class Blocks:
    """What a pass reads."""

    plan: Plan
    variables: Sequence[Variable]
    arrays: Arrays
    at: Callable[[Region], Block]
    free_dims: tuple[str, ...] = ()  # along these, any other cut than the plan's would do
    has_halo: bool = False  # so a cut into many more blocks would be slow


class ArraySpec(NamedTuple):
    """An array that a pass writes."""

    key: Hashable
    variable: Variable
    like: str  # the input's variable whose codecs it takes, and chunks unless it has its own
    chunks: Shape | None = None
    encoding: Encoding | None = None  # how it marks gaps, for a store to declare


class Written(NamedTuple):
    """What the work of a writing pass gives for one block. Arrays go by their specs' keys."""

    arrays: Mapping[Any, np.ndarray]  # one that is left out equals the input that it is like
    summary: Any  # these merge
    changed: Mapping[Any, np.ndarray] = {}  # of an array that equals its input but for these cells
    region: Region | None = None  # if it is not the block's


class Fold(NamedTuple):
    """A block that is too long to hold is read `step` at a time, and the parts' results merge."""

    dim: str | None
    step: int
    finish: Callable[[Block, Any], Any]

    def parts(self, region: Region) -> Iterator[Region]:
        if self.dim is None:
            yield region
            return
        span = region[self.dim]
        for start in range(span.start, span.stop, self.step):
            yield region | {self.dim: slice(start, min(start + self.step, span.stop))}


class Turn(NamedTuple):
    """Which of several like passes one is. Progress counts the blocks of them all."""

    number: int = 0
    total: int = 1

    @property
    def is_last(self) -> bool:
        return self.number == self.total - 1


ONLY_TURN = Turn()


def merge_all(parts: Iterable[Any]) -> Any:
    """In order, so that the sums are always the same."""
    return reduce(lambda total, part: total.merge(part), parts)


def merge_tree(parts: Iterable[Any], merge: Callable[[list[Any]], Any] = merge_all) -> Any:
    """In order too, but a few at a time, as a Dask graph must. Few are held at once."""
    parts = iter(parts)
    groups = iter(lambda: list(itertools.islice(parts, FAN_IN)), [])
    if len(first := next(groups)) == 1:
        return first[0]
    merged = iter([merge(first)])
    del first
    return merge_tree(itertools.chain(merged, map(merge, groups)), merge)


@dataclass(frozen=True)
class Pass:
    kind: str  # with the label, the name of its stage in a journal
    label: object
    blocks: Blocks
    work: Later[Work]
    fold: Fold | None = None
    # From the total so far, or None, to a further argument that spares later blocks some work.
    hint: Callable[[Any], Any] | None = None
    # What a writing pass gives for a block that need not be read. Executors may ignore it.
    shortcut: Callable[[Block], Written | None] | None = None
    # Refuses what the summaries show: their total, or each where the result stays lazy.
    check: Callable[[Any], None] | None = None
    uses_torch: bool = False
    result_columns: int | None = None  # where a result has only a few numbers for each column
    resumes: bool = True  # a journal keeps its progress, so its results are `Record`s
    # Whether a lazy executor computes it at once. By default, it does so only for `reduce`.
    is_eager: bool | None = None
    turn: Turn = ONLY_TURN

    def parts(self, region: Region) -> Iterator[Block]:
        """The blocks that are read for a region, in turn."""
        return map(self.blocks.at, self.fold.parts(region) if self.fold else [region])

    def run(
        self, region: Region, read: Read, *hint: Any, merge: Callable[..., Any] = merge_all
    ) -> Any:
        return self.run_on(
            region, lambda block: block.gather(self.blocks.variables, read), *hint, merge=merge
        )

    def run_on(
        self,
        region: Region,
        gather: Callable[[Block], Values],
        *hint: Any,
        merge: Callable[..., Any] = merge_all,
    ) -> Any:
        """`gather` is called once for each of the `parts`."""
        results = (self.work.result()(x, gather(x), *hint) for x in self.parts(region))
        if not self.fold:
            return next(results)
        return self.fold.finish(self.blocks.at(region), merge(results))
