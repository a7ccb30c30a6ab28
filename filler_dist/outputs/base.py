"""The interface of an output variable: an array that a fill writes for each variable."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from filler_dist.blocks.passes import ArraySpec
from filler_dist.blocks.plan import Plan
from filler_dist.encoding.categorical import spelling
from filler_dist.layouts.base import Layout, Part, Rows
from filler_dist.layouts.imputer import BlockImputer, Estimated
from filler_dist.layouts.stacks import ColumnStack
from filler_dist.source import Values, Variable

DRAW = "draw"  # the dimension, or the column, that numbers the completions
# A block's array and, if it equals the input's but for some cells, their mask.
BlockArray = tuple[np.ndarray, np.ndarray | None]


@dataclass(frozen=True)
class FilledBlock:
    """What outputs are computed from. `imputer.block` tells where it lies in the whole."""

    imputer: BlockImputer
    stored: Values  # without the halo
    rows: Rows
    todo: np.ndarray  # (n, d) the gaps that get a value. It is `rows.gaps` itself, if all do.
    left: Counter[str]  # the others, by reason
    estimates: Estimated
    left_in: Mapping[str, np.ndarray]  # (d,) for each reason, the columns in which gaps stay


@dataclass(frozen=True)
class OutputVar(ABC):
    layout: Layout
    part: Part

    suffix: ClassVar[str]
    option: ClassVar[str | None] = None  # the setting that asks for it; without one, all get it
    where_observed: ClassVar[Any] = 0  # in a block with no gap. None is the input's own value.
    in_tables: ClassVar[bool] = True  # whether a CSV or Parquet file gets it without --indicator
    is_drawn: ClassVar[bool] = True  # it differs between draws, so a store has one for each

    @classmethod
    def applies(cls, layout: Layout, part: Part) -> bool:
        return True

    @classmethod
    def name_for(cls, variable: str) -> str:
        return variable + cls.suffix

    @property
    def name(self) -> str:
        return self.name_for(self.part.variable.name)

    @cached_property
    def key(self) -> tuple[str, str]:
        """Unlike a name, it cannot be taken by another variable of data in memory."""
        return self.suffix, self.part.variable.name

    @property
    @abstractmethod
    def variable(self) -> Variable: ...

    @abstractmethod
    def compute(self, filled: FilledBlock) -> np.ndarray:
        """A matrix like the part's own: (rows, its columns)."""

    @abstractmethod
    def faults(self, found: np.ndarray, filled: FilledBlock) -> dict[str, np.ndarray]:
        """For `verify`: masks of a matrix's wrong cells, by what is wrong. It runs no model."""

    def spec(self, plan: Plan) -> ArraySpec:
        return ArraySpec(self.key, self.variable, self.part.variable.name)

    def write(self, filled: FilledBlock) -> BlockArray:
        return self.to_array(self.compute(filled), filled), None

    @classmethod
    def write_stack(
        cls, stack: ColumnStack, filled: FilledBlock
    ) -> Iterator[tuple[str, BlockArray]]:
        """What `write` gives, by name, for any of these variables that can be done at once."""
        return iter(())

    @classmethod
    def write_all(cls, outputs: Sequence[Self], filled: FilledBlock) -> dict[Any, BlockArray]:
        """By their keys. The outputs are of one layout."""
        done: dict[str, BlockArray] = {}
        for stack in outputs[0].layout.stacking_for(len(filled.todo)).stacks:
            done.update(cls.write_stack(stack, filled))
        return {x.key: done.get(x.part.variable.name) or x.write(filled) for x in outputs}

    def to_array(self, matrix: np.ndarray, filled: FilledBlock) -> np.ndarray:
        return self.part.unflatten(matrix, filled.stored[self.part.variable.name].shape)

    def to_matrix(self, array: np.ndarray) -> np.ndarray:
        return self.part.flatten(array)

    def like_part(self, dtype: Any, attrs: dict[str, Any], fill_value: Any = None) -> Variable:
        dims, shape = self.part.variable.dims, self.part.variable.shape
        return Variable(self.name, dims, shape, np.dtype(dtype), attrs, fill_value=fill_value)


def differing(ours: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Numbers are compared bit for bit. A table's file may give them back in another type."""
    if ours.dtype.kind in "OSTU" or found.dtype.kind in "OSTU":
        return _differing_text(ours, found)
    with np.errstate(invalid="ignore", over="ignore"):
        cast = found.astype(ours.dtype)
    bits = np.dtype(f"V{ours.itemsize}")
    is_lost = ours.dtype.kind in "biu" and cast != found
    return np.asarray((ours.view(bits) != cast.view(bits)) | is_lost)


def _differing_text(ours: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Text is compared exactly, but for true and false, which each format spells in its way."""
    spelled = np.vectorize(_spelled, [object])
    if ours.dtype.kind != found.dtype.kind and {ours.dtype.kind, found.dtype.kind} != {"O", "T"}:
        return np.asarray(spelled(ours) != spelled(found))
    differs = np.asarray(ours != found)
    was, now = spelled(ours[differs]), spelled(found[differs])
    differs[differs.copy()] = (was != now) | ~np.isin(was, ("true", "false"))
    return differs


def _spelled(cell: object) -> str:
    """NetCDF has text where Zarr had bytes."""
    return spelling(cell.decode(errors="replace") if isinstance(cell, bytes) else cell)
