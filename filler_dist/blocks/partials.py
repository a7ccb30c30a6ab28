"""The results of a pass's blocks, which merge in one binary tree, in whatever order they come.

Blocks 0 and 1 merge, and 2 and 3, and then those pairs. Floating-point sums depend on their
grouping, and this one depends on nothing but the blocks' numbers.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pickle import PickleBuffer
from typing import Any, TypeVar

import cloudpickle

from filler_dist.blocks.passes import merge_all

T = TypeVar("T")


@dataclass(frozen=True)
class Node:
    blocks: range
    result: Any  # a copy has none, and nor has a file without rows

    @cached_property
    def size(self) -> int:
        """In bytes. No array is copied to find it."""
        arrays: list[PickleBuffer] = []
        rest = cloudpickle.dumps(self.result, 5, arrays.append)
        return len(rest) + sum(memoryview(array).nbytes for array in arrays)


class Partials:
    """The nodes whose siblings are still to come. Unless it `merges`, each block's stays apart."""

    def __init__(self, nodes: Iterable[Node] = (), merges: bool = True) -> None:
        self.merges, self.count = merges, 0  # of blocks
        self.widest = Node(range(0), None)
        self._nodes: dict[int, Node] = {}  # by their first blocks
        self._taken = 0
        self.update(nodes)

    def __iter__(self) -> Iterator[Node]:
        return iter(self._nodes.values())

    @property
    def size(self) -> int:
        return sum(node.size for node in self)

    def add(self, number: int, result: Any) -> None:
        self.update([Node(range(number, number + 1), result)])

    def update(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            self.count += len(node.blocks)
            while self.merges and (sibling := self._pop_sibling(node.blocks)):
                node = _joined([node, sibling])
            self._nodes[node.blocks.start] = node
            if len(node.blocks) > len(self.widest.blocks):
                self.widest = node

    def first_gap(self) -> tuple[int, int]:
        """The first block without a result, and the bytes of the results that wait beyond it."""
        number, size = self._taken, self.size
        while node := self._nodes.get(number):
            number, size = node.blocks.stop, size - node.size
        return number, size

    def lacking(self, items: Iterable[T]) -> Iterator[tuple[int, T]]:
        """Of the items of all blocks, those that have no result now, with their numbers."""
        stops, stop = {start: node.blocks.stop for start, node in self._nodes.items()}, 0
        return (x for x in enumerate(items) if x[0] >= (stop := stops.get(x[0], stop)))

    def take(self) -> Iterator[Any]:
        """Give up the results before the first gap, in order."""
        while node := self._nodes.pop(self._taken, None):
            self._taken = node.blocks.stop
            yield node.result

    def close(self) -> Any:
        """The total, once all blocks are there. Unless they are a power of two, it has no node."""
        if self._nodes:
            self.widest = _joined(self)
            self._nodes = {0: self.widest}
        return self.widest.result

    def _pop_sibling(self, blocks: range) -> Node | None:
        width = len(blocks)
        start = blocks.start - width if blocks.start // width % 2 else blocks.stop
        found = self._nodes.get(start)
        return self._nodes.pop(start) if found and len(found.blocks) == width else None


def _joined(neighbours: Iterable[Node]) -> Node:
    nodes = sorted(neighbours, key=lambda node: node.blocks.start)
    results = [node.result for node in nodes if node.result is not None]
    blocks = range(nodes[0].blocks.start, nodes[-1].blocks.stop)
    return Node(blocks, merge_all(results) if results else None)
