"""Running passes in this process, on arrays in memory."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from filler_dist.blocks.executor import Create, Executor
from filler_dist.blocks.partials import Partials
from filler_dist.blocks.passes import (
    ArraySpec,
    Blocks,
    Later,
    Pass,
    Read,
    Ready,
    Work,
    indices_of,
    merge_tree,
)
from filler_dist.methods.base import Progress
from filler_dist.methods.nn.devices import side_by_side
from filler_dist.source import Region

T = TypeVar("T")


class Serial(Executor):
    def reduce(self, task: Pass) -> Later[Any]:
        read, regions = _reader(task.blocks), task.blocks.plan.regions()
        if not task.hint:
            return Ready(merge_tree(task.run(x, read, merge=merge_tree) for x in regions))
        held = Partials()  # as on a cluster, so that a fit has the same statistics
        for number, region in enumerate(regions):
            held.add(number, task.run(region, read, task.hint(held.widest.result)))
        return Ready(held.close())

    def write(
        self, task: Pass, specs: Sequence[ArraySpec], create: Create | None = None
    ) -> tuple[dict[Any, Any], Later[Any]]:
        arrays = {spec.key: (create or _empty)(spec) for spec in specs}
        read, plan, is_free = _reader(task.blocks), task.blocks.plan, task.blocks.free_dims

        def write_block(region: Region) -> Any:
            written = task.run(region, read, merge=merge_tree)
            indices = indices_of([spec.variable for spec in specs], written.region or region)
            for (key, array), (_, index) in zip(arrays.items(), indices, strict=True):
                array[index] = written.arrays[key]
            return written.summary

        regions = list((replace(plan, grid=plan.grid.evened()) if is_free else plan).regions())
        has_halo = task.blocks.has_halo
        each = side_by_side if task.uses_torch and (is_free or has_halo) else map
        total = merge_tree(each(write_block, regions))
        if task.check:
            task.check(total)
        return arrays, Ready(total)

    def sample(self, blocks: Blocks, work: Work, regions: Sequence[Region]) -> Later[list[Any]]:
        task = Pass("sample", 0, blocks, Ready(work))
        return Ready([task.run(region, _reader(blocks)) for region in regions])

    def train(self, number: int, work: Callable[[Any, Progress], T], sample: Later[Any]) -> T:
        with self.reporter.stage("Fit", "steps") as advance:
            return work(sample.result(), advance)


class Uncopied(Serial):
    """For a caller that only reads the results: those of a lone block may be views of its input."""

    def write(
        self, task: Pass, specs: Sequence[ArraySpec], create: Create | None = None
    ) -> tuple[dict[Any, Any], Later[Any]]:
        if create or len(task.blocks.plan.grid) > 1:
            return super().write(task, specs, create)
        written = task.run(next(task.blocks.plan.regions()), _reader(task.blocks), merge=merge_tree)
        if task.check:
            task.check(written.summary)
        return dict(written.arrays), Ready(written.summary)


def _reader(blocks: Blocks) -> Read:
    return lambda name, index: np.asarray(blocks.arrays[name][index])


def _empty(spec: ArraySpec) -> np.ndarray:
    return np.empty(spec.variable.shape, spec.variable.dtype)
