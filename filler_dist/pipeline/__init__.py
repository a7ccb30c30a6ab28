"""Scan, fit, fill and verify, each written once, for any method, layout, executor and output."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Self, TypeVar

from filler_dist.blocks.executor import Executor
from filler_dist.io.zarr.chunks import read
from filler_dist.io.zarr.unwritten import UnwrittenChunks
from filler_dist.layouts.arrange import Arrangement, settle
from filler_dist.layouts.past import Growth
from filler_dist.layouts.planned import PlannedGroup
from filler_dist.outputs import outputs_of
from filler_dist.outputs.base import OutputVar
from filler_dist.settings import Settings
from filler_dist.source import Source
from filler_dist.storage import objects

E = TypeVar("E", bound=Executor, covariant=True)


@dataclass(frozen=True)
class Workload(Generic[E]):
    source: Source
    arrangement: Arrangement
    settings: Settings
    executor: E
    groups: list[PlannedGroup]
    grown: Mapping[str, Growth] | None = None  # by variable. Then only what is new is written.

    @classmethod
    def plan(cls, source: Source, arrangement: Arrangement, settings: Settings, on: Any) -> Self:
        arrangement = settle(arrangement, source, settings, on)
        layouts = arrangement.layouts
        plans = on.plan(layouts)
        groups = [PlannedGroup(n, x, plans[n], source, settings, on) for n, x in layouts.items()]
        # Unwritten chunks would pass for data. A table's store is our own.
        parts = (p for x in layouts.values() if not (x.is_table or x.is_screened) for p in x.parts)
        arrays = source.arrays
        found = objects.each(lambda x: UnwrittenChunks.find(x, arrays[x.variable.name]), parts)
        if doubts := list(filter(None, found)):
            list(on.map("screen", partial(UnwrittenChunks.check, read=read), doubts, len(doubts)))
        return cls(source, arrangement, settings, on, groups)

    @property
    def outputs(self) -> list[OutputVar]:
        return outputs_of(*self.arrangement.layouts.values())
