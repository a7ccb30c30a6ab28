"""Whether the older part of an input is still what an output was filled from.

The output has every observed cell, and marks its fills. So it is its own record of the input.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from filler_dist.blocks.passes import Block, Pass
from filler_dist.blocks.plan import Index, plan_copy
from filler_dist.io.zarr.chunks import read
from filler_dist.io.zarr.reader import storage_unit
from filler_dist.layouts.base import Layout
from filler_dist.layouts.imputer import Estimated, MakeImputer
from filler_dist.layouts.past import Growth
from filler_dist.layouts.planned import PlannedGroup
from filler_dist.model.model import Fitted, Model
from filler_dist.outputs.base import FilledBlock, OutputVar, differing
from filler_dist.outputs.extras import Imputed
from filler_dist.outputs.values import CHANGED, OVERFILLED, Filled
from filler_dist.pipeline import Workload
from filler_dist.pipeline.completions import completions_in
from filler_dist.pipeline.verify import Findings, without_weights
from filler_dist.source import Arrays, Region, Source, Values, Variable


def changes(
    work: Workload,
    model: Model,
    output: Source,
    grown: Mapping[str, Growth],
    since: Mapping[str, int],
) -> Findings:
    """Its faults are the variables that differ. Only those in `since` are read, and from there."""
    parts: dict[str, Region] = {}
    for name, start in since.items():
        if name not in grown:
            parts[name] = {}
        elif start < grown[name].before:
            parts[name] = {grown[name].dim: slice(start, grown[name].before)}
    found = completions_in(work, output)[0].arrays
    groups = (_of_group(group, without_weights(model), found, parts) for group in work.groups)
    return reduce(Findings.merge, groups, _of_copies(work, found, parts))


def _of_copies(work: Workload, found: Arrays, parts: Mapping[str, Region]) -> Findings:
    source, names = work.source, [name for name in work.arrangement.copied if name in parts]

    def items() -> Iterator[tuple[Variable, Index]]:
        for variable in (source.variables[name] for name in names):
            unit = storage_unit(source.template(variable.name))
            grid = plan_copy(variable, unit, unit, work.executor.budget)
            for index in replace(grid, part=variable.index(parts[variable.name])):
                yield variable, index

    if not (count := sum(1 for _ in items())):
        return Findings()
    compare = partial(_compare_copy, {name: (source.arrays[name], found[name]) for name in names})
    each = work.executor.map("compare", compare, items(), count, is_brief=True)
    return reduce(Findings.merge, each, Findings())


def _compare_copy(pairs: Arrays, item: tuple[Variable, Index]) -> Findings:
    (variable, index), findings = item, Findings()
    cells = differing(*(read(variable.name, array, index) for array in pairs[variable.name]))
    findings.note(variable.name, cells, variable, dict(zip(variable.dims, index, strict=True)))
    return findings


def _of_group(
    group: PlannedGroup, model: Model, found: Arrays, parts: Mapping[str, Region]
) -> Findings:
    layout, fit = group.layout, model.fits[group.number]
    if not (own := [parts[x.variable.name] for x in layout.parts if x.variable.name in parts]):
        return Findings()
    widest = min(own, key=lambda region: [span.start for span in region.values()])
    group = replace(group, plan=replace(group.plan, part=widest))
    blocks, context = layout.scaling(group, fit)
    names = (kind.name_for(x.variable.name) for x in layout.parts for kind in (Filled, Imputed))
    fitted = Fitted(model, group.number, group.settings)
    compare = partial(partial, _compare, layout, fitted, {name: found[name] for name in names})
    task = Pass("compare", group.number, blocks, context.then(compare), resumes=False)
    return group.executor.reduce(task).result()


def _compare(
    layout: Layout, fitted: Fitted, found: Arrays, make: MakeImputer, block: Block, gathered: Values
) -> Findings:
    stored, findings = block.crop(layout.inputs, gathered), Findings()
    rows = layout.to_rows(stored)

    def matrix(output: OutputVar) -> np.ndarray:
        index = output.variable.index(block.region)
        return output.to_matrix(read(output.name, found[output.name], index))

    was_filled = np.hstack([matrix(Imputed(layout, part)) for part in layout.parts])
    imputer, todo = make(layout, fitted, block, gathered), was_filled & rows.gaps
    filled = FilledBlock(imputer, stored, rows, todo, Counter(), Estimated(rows.values), {})
    for output in (Filled(layout, part) for part in layout.parts):
        faults = output.faults(matrix(output), filled)
        cells = faults[CHANGED] | faults[OVERFILLED] | (was_filled & ~todo)[:, output.part.span]
        findings.note(output.name, output.to_array(cells, filled), output.variable, block.region)
    return findings
