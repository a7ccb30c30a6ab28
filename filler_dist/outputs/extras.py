"""What is written beside a variable: its standard deviations, and which cells and rows are ours."""

from collections.abc import Iterator
from itertools import repeat

import numpy as np

from filler_dist.blocks.passes import ArraySpec
from filler_dist.blocks.plan import Plan
from filler_dist.layouts.base import Layout, Part
from filler_dist.layouts.stacks import ColumnStack
from filler_dist.outputs.base import BlockArray, FilledBlock, OutputVar, differing
from filler_dist.outputs.values import Filled
from filler_dist.source import Variable
from filler_dist.stats.kernels import blend

MISMARKED = "cells are marked wrongly in _imputed"
MISJUDGED = "cells have an impossible _std"


class Imputed(OutputVar):
    suffix = "_imputed"
    in_tables = is_drawn = False

    @property
    def variable(self) -> Variable:
        meaning = f"whether the cell of {self.part.variable.name} was filled"
        return self.like_part(bool, {"long_name": meaning})

    def compute(self, filled: FilledBlock) -> np.ndarray:
        return self._cells(filled)[:, self.part.span]

    @classmethod
    def write_stack(
        cls, stack: ColumnStack, filled: FilledBlock
    ) -> Iterator[tuple[str, BlockArray]]:
        return zip(stack.names, zip(cls._cells(filled).T[stack.columns], repeat(None)), strict=True)

    def faults(self, found: np.ndarray, filled: FilledBlock) -> dict[str, np.ndarray]:
        return {MISMARKED: differing(self.compute(filled), found)}

    @staticmethod
    def _cells(filled: FilledBlock) -> np.ndarray:
        return filled.todo


class Missing(Imputed):
    """Every gap of the input, filled or not, for scikit-learn's missing indicator."""

    suffix = "_missing"
    option = "add_indicator"

    @classmethod
    def applies(cls, layout: Layout, part: Part) -> bool:
        return layout.marks_gaps

    @property
    def variable(self) -> Variable:
        return self.like_part(bool, {})

    @staticmethod
    def _cells(filled: FilledBlock) -> np.ndarray:
        return filled.rows.gaps


class Std(OutputVar):
    """Zero where a cell was observed. NaN where a gap stays, or got a category's level."""

    suffix = "_std"
    option = "uncertainty"

    @classmethod
    def applies(cls, layout: Layout, part: Part) -> bool:
        is_fixed = part.variable.names_folders
        return layout.uncertainty and not (is_fixed or layout.categorical[part.span].all())

    @property
    def variable(self) -> Variable:
        values, dtype = Filled(self.layout, self.part).variable, self.part.variable.dtype
        attrs = {"long_name": f"standard deviation of the fill of {values.name}"}
        attrs |= {"units": values.attrs["units"]} if "units" in values.attrs else {}
        is_double = dtype.kind == "f" and dtype.itemsize > 4
        return self.like_part("f8" if is_double else "f4", attrs, np.nan)

    def compute(self, filled: FilledBlock) -> np.ndarray:
        assert filled.estimates.std is not None
        std, dtype = filled.estimates.std[:, self.part.span], self.variable.dtype
        if self.layout.is_scaled(self.part):
            std = std / filled.imputer.standard(self.part)[1]
        others = blend(filled.rows.gaps[:, self.part.span], np.nan, dtype.type(0))
        return blend(self._numbers(filled), std.astype(dtype, copy=False), others)

    def faults(self, found: np.ndarray, filled: FilledBlock) -> dict[str, np.ndarray]:
        if found.dtype.kind not in "fiu":  # an edited table
            return {MISJUDGED: np.ones(found.shape, bool)}
        is_possible = np.isfinite(found) & (found >= 0)
        in_gaps = np.where(self._numbers(filled), is_possible, np.isnan(found))
        return {MISJUDGED: ~np.where(filled.rows.gaps[:, self.part.span], in_gaps, found == 0)}

    def _numbers(self, filled: FilledBlock) -> np.ndarray:
        return filled.todo[:, self.part.span] & ~self.layout.categorical[self.part.span]


class Discarded(OutputVar):
    """One for a whole group, with a cell for each row."""

    suffix = "_discarded"
    is_drawn = False

    @classmethod
    def applies(cls, layout: Layout, part: Part) -> bool:
        return layout.discards and part is layout.parts[-1]

    @property
    def name(self) -> str:
        return self.layout.discarded_name

    @property
    def variable(self) -> Variable:
        sizes, attrs = self.layout.sizes, {"long_name": "whether the row was left out"}
        return Variable(self.name, tuple(sizes), tuple(sizes.values()), np.dtype(bool), attrs)

    def spec(self, plan: Plan) -> ArraySpec:
        return super().spec(plan)._replace(chunks=plan.grid.chunks)

    def compute(self, filled: FilledBlock) -> np.ndarray:
        return filled.rows.discarded

    def faults(self, found: np.ndarray, filled: FilledBlock) -> dict[str, np.ndarray]:
        return {"rows are marked wrongly as discarded": differing(self.compute(filled), found)}

    def to_array(self, matrix: np.ndarray, filled: FilledBlock) -> np.ndarray:
        return matrix.reshape(*filled.rows.sizes.values())

    def to_matrix(self, array: np.ndarray) -> np.ndarray:
        return array.ravel()
