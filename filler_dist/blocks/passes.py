"""A pass: work on every block of some arrays, described apart from what runs it."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from filler_dist.blocks.block import Block, Read
from filler_dist.blocks.chunks import Shape
from filler_dist.blocks.plan import Plan
from filler_dist.encoding.categorical import Encoding
from filler_dist.source import Arrays, Region, Variable

T = TypeVar("T", covariant=True)
U = TypeVar("U")
Work = Callable[..., Any]  # of a block, its gathered values, and any hint

FAN_IN = 4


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

    def run(
        self, region: Region, read: Read, *hint: Any, merge: Callable[..., Any] = merge_all
    ) -> Any:
        def work(part: Region) -> Any:
            block = self.blocks.at(part)
            return self.work.result()(block, block.gather(self.blocks.variables, read), *hint)

        if not (fold := self.fold):
            return work(region)
        return fold.finish(self.blocks.at(region), merge(map(work, fold.parts(region))))
