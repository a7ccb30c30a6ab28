"""A group of variables with its layout and its plan, as the passes of a job take it."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from filler_dist.blocks.executor import Executor
from filler_dist.blocks.passes import ArraySpec, Blocks
from filler_dist.blocks.plan import Plan
from filler_dist.layouts.base import Layout
from filler_dist.layouts.past import Growth, Past
from filler_dist.settings import Settings
from filler_dist.source import Arrays, Source


@dataclass
class PlannedGroup:
    """A group of variables, laid out and planned for an executor."""

    number: int  # of its fit in the model
    layout: Layout
    plan: Plan
    source: Source
    settings: Settings
    offered: Executor
    intact: frozenset[int] | None = None  # as in `ColumnStats`, once this run has scanned it
    draw: int | None = None  # as in `Fitted`
    past: Past | None = None  # as `Layout.remember` gave it after an earlier fill
    growth: Growth | None = None  # since then
    is_settled: bool = False  # others have grown and it has not, so its fills stand

    @property
    def pass_label(self) -> str:
        """Of a pass whose results depend on the draw, so that each draw resumes on its own."""
        return str(self.number) if self.draw is None else f"{self.number}-draw-{self.draw}"

    def completions(self) -> Iterator[Self]:
        """The group once for each draw that the settings ask for, or else as it is."""
        self.blocks  # noqa: B018  # staged now, and so once for all
        for draw in range(self.settings.draws) if self.settings.draws else [None]:
            (one := copy(self)).draw = draw
            yield one

    @cached_property
    def executor(self) -> Executor:
        return self.offered.suited_to(self._arrays.values())

    @cached_property
    def blocks(self) -> Blocks:
        specs = [ArraySpec(v.name, replace(v, attrs={}), v.name) for v in self.layout.inputs]
        arrays = self.executor.staged(f"input-{self.number}", self.plan, specs, self._arrays)
        return self.layout.blocks(self.plan, arrays)

    @cached_property
    def _arrays(self) -> Arrays:
        return {v.name: self.source.arrays[v.name] for v in self.layout.inputs}
