"""Comparing an output with its input, block by block on the workers."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from filler_dist.blocks.plan import plan_copy
from filler_dist.executors.distributed import Engine
from filler_dist.executors.tasks import Arrays, read_block
from filler_dist.io.zarr.chunks import Index, read
from filler_dist.io.zarr.reader import storage_unit
from filler_dist.layouts.base import Layout
from filler_dist.layouts.grid.imputer import GridContext
from filler_dist.pipeline.compare import Findings, compare_copied, compare_filled
from filler_dist.pipeline.fill import Filling
from filler_dist.source import Region, Source, Values, Variable

Names = dict[str, str]  # from the input's name of a variable to the output's of its counterpart


@dataclass(frozen=True)
class Dropped:
    """The rows of a table that --drop-discarded left out."""

    bits: list[tuple[int, bytes]]  # for each block, its number of rows and a bit for each
    starts: list[int]  # where each block begins in the output, and where the last ends

    @property
    def kept(self) -> int:
        return self.starts[-1]


def find_dropped(engine: Engine, output: Source) -> Dropped | None:
    """A table with discarded rows either marks them, or has left them out."""
    (number, layout), *_ = engine.layouts.items()
    if not (output.is_table and layout.discards) or "discarded" in output.variables:
        return None
    regions, bits, starts = list(engine.plans[number].regions()), [], [0]
    for discarded in engine.read(number, partial(_discarded, layout), regions):
        bits.append((len(discarded), np.packbits(discarded).tobytes()))
        starts.append(starts[-1] + int((~discarded).sum()))
    return Dropped(bits, starts)


def _discarded(layout: Layout, region: Region, block: Values) -> np.ndarray:
    return layout.to_rows(block).discarded


def verify_family(
    engine: Engine,
    filling: Filling,
    output: Source,
    counterparts: dict[str, Names],
    dropped: Dropped | None,
) -> Findings:
    """`counterparts` has the values, masks and standard deviations, each under a label."""

    def arrays(label: str, names: Names) -> Arrays:
        variables = {n: replace(output.variables[key], name=n) for n, key in names.items()}
        found = {name: output.arrays[key] for name, key in names.items()}
        return found if dropped else engine.in_blocks(filling.number, label, variables, found)

    plan, inputs = engine.plans[filling.number], engine.inputs(filling.number)
    cube = engine.cube(filling.number)
    fit = filling.model.fits[filling.number]
    around, inputs = cube.surroundings(fit) if cube else (None, inputs)
    task = _FilledTask(filling, inputs, [arrays(*pair) for pair in counterparts.items()], around)
    starts = dropped.starts[:-1] if dropped else itertools.repeat(None)
    items = zip(plan.regions(), starts, strict=False)
    return reduce(Findings.merge, engine.runner.map("verify", task, items, len(plan.grid)))


def verify_copies(engine: Engine, output: Source, names: Names) -> Findings:
    source = engine.source

    def items() -> Iterator[tuple[Variable, Index]]:
        for name in names:
            variable, unit = source.variables[name], storage_unit(source.template(name))
            yield from ((variable, x) for x in plan_copy(variable, unit, unit, engine.budget))

    task = _CopiedTask({n: (source.arrays[n], output.arrays[key]) for n, key in names.items()})
    results = engine.runner.map("verify", task, items(), sum(1 for _ in items()))
    return reduce(Findings.merge, results, Findings())


@dataclass(frozen=True)
class _FilledTask:
    filling: Filling
    inputs: Arrays
    outputs: list[Arrays]
    around: GridContext | None

    def __call__(self, item: tuple[Region, int | None]) -> Findings:
        """A block of the input and, if discarded rows were dropped, its start in the output."""
        (region, start), layout = item, self.filling.layout
        variables = [part.variable for part in layout.parts]
        filling, around = self.filling, self.around
        block = read_block(self.inputs, around.counting.inputs if around else layout.inputs, region)
        if start is not None:
            if not (kept := ~layout.to_rows(block).discarded).any():
                return Findings()
            block = {name: values[kept] for name, values in block.items()}
            region = dict.fromkeys(region, slice(start, start + int(kept.sum())))
        return compare_filled(
            around.filling(filling, around.frame(region), block) if around else filling,
            region,
            block,
            *(read_block(x, (v for v in variables if v.name in x), region) for x in self.outputs),
        )


@dataclass(frozen=True)
class _CopiedTask:
    pairs: Arrays

    def __call__(self, item: tuple[Variable, Index]) -> Findings:
        variable, index = item
        ours, found = (read(variable.name, array, index) for array in self.pairs[variable.name])
        return compare_copied(variable, dict(zip(variable.dims, index, strict=True)), ours, found)
