"""A table's columns of one type, taken together: in a short block, calls cost more than cells."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, Self

import numpy as np

from filler_dist.encoding.categorical import Encoding
from filler_dist.source import Values

if TYPE_CHECKING:
    from filler_dist.layouts.base import Part

STACKED_ROWS = 4096  # in a longer block, copying columns side by side costs more than it saves


@dataclass(frozen=True)
class ColumnStack:
    """Variables of one column each, that one encoding serves."""

    like: "Part"  # any of them
    names: list[str]
    columns: np.ndarray  # their places in the rows, ascending

    def matrix(self, values: Values) -> np.ndarray:
        """(n, columns) as stored."""
        return np.array([values[name] for name in self.names]).T

    def select(self, chosen: np.ndarray) -> Self:
        names = list(compress(self.names, chosen.tolist()))
        return type(self)(self.like, names, self.columns[chosen])


@dataclass(frozen=True)
class Stacking:
    """Each part of a layout is in one of the stacks, or among the others."""

    stacks: Sequence[ColumnStack]
    others: Sequence["Part"]
    order: np.ndarray | None = None  # from the stacks' columns and then the others', to the rows'

    @classmethod
    def of(cls, parts: Sequence["Part"]) -> Self:
        alike = defaultdict(list)
        for part in parts:
            alike[_likeness(part)].append(part)
        stacks = [_stack(own) for key, own in alike.items() if key and own[1:]]
        if not stacks:
            return cls((), parts)
        stacked = {name for stack in stacks for name in stack.names}
        others = [part for part in parts if part.variable.name not in stacked]
        spans = (np.arange(part.span.start, part.span.stop) for part in others)
        places = np.concatenate([*(stack.columns for stack in stacks), *spans])
        return cls(stacks, others, None if (np.diff(places) == 1).all() else places.argsort())


def _likeness(part: "Part") -> Hashable | None:
    is_column = len(part.variable.dims) == 1 and not part.columns.shape
    if not is_column or part.written_as or not isinstance(part.encoding, Encoding):
        return None
    likeness = part.encoding.likeness
    return likeness and (likeness, part.variable.dtype)


def _stack(parts: Sequence["Part"]) -> ColumnStack:
    names = [part.variable.name for part in parts]
    return ColumnStack(parts[0], names, np.array([part.span.start for part in parts]))
