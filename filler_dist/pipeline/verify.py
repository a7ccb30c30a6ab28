"""Verify: compare an output with its input, block by block, by the rules of the fill."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any, Self

import numpy as np

from filler_dist.blocks.passes import Block, Pass, Ready, merge_all
from filler_dist.blocks.plan import Index, plan_copy
from filler_dist.io.tables.columns import read_together
from filler_dist.io.zarr.chunks import read
from filler_dist.io.zarr.reader import storage_unit
from filler_dist.layouts.base import Layout
from filler_dist.layouts.planned import PlannedGroup
from filler_dist.methods import MEAN
from filler_dist.methods.base import Weights
from filler_dist.model.model import Model
from filler_dist.outputs import outputs_of
from filler_dist.outputs.base import DRAW, OutputVar, differing
from filler_dist.outputs.extras import Discarded
from filler_dist.outputs.values import CHANGED
from filler_dist.pipeline import Workload
from filler_dist.pipeline.completions import completions_in, draw_column, flaws_of_draws
from filler_dist.pipeline.fill import Filling, estimate
from filler_dist.source import Arrays, Region, Source, Values, Variable

MISNUMBERED = "rows have the wrong number in draw"


@dataclass(frozen=True)
class Findings:
    observed: int = 0
    filled: int = 0
    left: Counter[str] = field(default_factory=Counter)
    faults: Counter[str] = field(default_factory=Counter)  # cells, by what is wrong with them
    first: dict[str, str] = field(default_factory=dict)  # where each fault first occurs

    def merge(self, other: Self) -> Self:
        return type(self)(
            self.observed + other.observed,
            self.filled + other.filled,
            self.left + other.left,
            self.faults + other.faults,
            other.first | self.first,
        )

    @classmethod
    def of_draws(cls, found: Sequence[Self]) -> Self:
        """The counts of one completion, and the faults of all."""
        if len(found) == 1:
            return found[0]
        first: dict[str, str] = {}
        for draw, own in enumerate(found):
            first = {fault: f"{at} of draw {draw}" for fault, at in own.first.items()} | first
        return replace(found[0], faults=sum((x.faults for x in found), Counter()), first=first)

    def note(self, fault: str, cells: np.ndarray, variable: Variable, region: Region) -> None:
        if cells.any():
            inside = np.unravel_index(cells.argmax(), cells.shape)
            at = np.add(inside, [span.start or 0 for span in variable.index(region)])
            self.faults[fault] += int(cells.sum())
            self.first.setdefault(fault, f"{variable.name}[{', '.join(map(str, at))}]")


@dataclass(frozen=True)
class Dropped:
    """The rows of a table that --drop-discarded left out."""

    bits: list[tuple[int, bytes]]  # for each block, its number of rows and a bit for each
    starts: dict[int, int]  # from where each block begins in the input to where in the output
    kept: int


def find_dropped(work: Workload, output: Source) -> Dropped | None:
    """A table with discarded rows either marks them, or has left them out."""
    group = work.groups[0]
    if not (output.is_table and group.layout.discards) or "discarded" in output.variables:
        return None
    regions, bits, starts, kept = list(group.plan.regions()), [], {}, 0
    found = group.executor.sample(group.blocks, partial(_discarded, group.layout), regions).result()
    for start, packed, rows, own in found:
        bits.append((rows, packed))
        starts[start], kept = kept, kept + own
    return Dropped(bits, starts, kept)


def find_flaws(work: Workload, output: Source, dropped: Dropped | None) -> list[str]:
    """What rules out comparing cells."""
    if flaws := list(flaws_of_draws(work, output)):
        return flaws
    output, each = completions_in(work, output)[0], " in each draw" * bool(work.settings.draws)
    added = {x.name: x.variable for x in _expected(work.outputs, output, dropped)}
    for name, variable in (work.source.variables | added).items():
        if (found := output.variables.get(_key(work, output, name))) is None:
            flaws.append(f"there is no {name}")
        elif output.is_table and found.size != (rows := dropped.kept if dropped else variable.size):
            which = " that are not discarded" if dropped else ""
            return [f"it has {found.size:,} rows{each}, and the input {rows:,}{which}"]
        elif found.shape != variable.shape and not output.is_table:
            flaws.append(f"{name} has the shape {found.shape}, and in the input {variable.shape}")
    return flaws


def verify(work: Workload, model: Model, output: Source, dropped: Dropped | None) -> Findings:
    """Which gaps get a value follows from the model. What value it would give does not matter."""
    model, completions = without_weights(model), completions_in(work, output)
    findings = [_verify(work, group, model, completions, dropped) for group in work.groups]
    # A table repeats its copied columns in each draw, and a store has them once.
    copies = [
        _verify_copies(work, x, dropped) for x in (completions if output.is_table else [output])
    ]
    return merge_all([Findings.of_draws(copies), *findings])


def without_weights(model: Model) -> Model:
    fits = (replace(fit, method=MEAN.name, weights=Weights()) for fit in model.fits)
    return replace(model, fits=tuple(fits), decoder=None)


def _verify(
    work: Workload,
    group: PlannedGroup,
    model: Model,
    completions: list[Source],
    dropped: Dropped | None,
) -> Findings:
    outputs = _expected(outputs_of(group.layout), completions[0], dropped)
    pairs = zip(group.completions(), completions, strict=True)
    found = [_arrays(work, one, outputs, output) for one, output in pairs]
    layout, number = group.layout, group.number
    blocks, context = layout.context(group, model.fits[number])
    if dropped:  # it knows where the plan's own blocks begin
        blocks = replace(blocks, free_dims=())
    filling = partial(Filling, layout, outputs, Ready(model).result, number, work.settings, None)
    compare = partial(partial, _compare, found, dropped.starts if dropped else None)
    task = Pass("verify", number, blocks, context.then(filling).then(compare))
    return group.executor.reduce(task).result()


def _arrays(
    work: Workload, group: PlannedGroup, outputs: list[OutputVar], output: Source
) -> Arrays:
    """Of one completion, by their names. What a store has only once goes with the first."""
    specs, found = [], {}
    for one in (x for x in outputs if x.is_drawn or output.is_table or not group.draw):
        key = _key(work, output, one.name)
        found[one.name] = output.arrays[key]
        variable = replace(output.variables[key], name=one.name)
        specs.append(one.spec(group.plan)._replace(variable=variable, encoding=None))
    if column := draw_column(work, output):
        found[DRAW] = output.arrays[column]
    return group.executor.staged(f"output-{group.pass_label}", group.plan, specs, found)


def _compare(
    found: list[Arrays],
    starts: dict[int, int] | None,
    filling: Filling,
    block: Block,
    gathered: Values,
) -> Findings:
    layout, region = filling.layout, block.region
    stored = block.crop(layout.inputs, gathered)
    if starts:
        if not (kept := ~layout.to_rows(stored).discarded).any():
            return Findings()
        stored = {name: values[kept] for name, values in stored.items()}
        ((dim, span),) = region.items()
        region = {dim: slice(starts[span.start], starts[span.start] + int(kept.sum()))}
    filled = estimate(filling.imputer(block, gathered), stored, layout.to_rows(stored))
    counts = int((~filled.rows.gaps).sum()), int(filled.todo.sum()), filled.left

    def compare(draw: int, arrays: Arrays) -> Findings:
        findings, arrays = Findings(*counts), read_together(arrays)
        for output in (x for x in filling.outputs if x.name in arrays):
            array = read(output.name, arrays[output.name], output.variable.index(region))
            for fault, cells in output.faults(output.to_matrix(array), filled).items():
                named = replace(output.variable, name=output.name.removesuffix(output.suffix))
                findings.note(fault, output.to_array(cells, filled), named, region)
        if filling.settings.draws and DRAW in arrays:
            column = replace(layout.parts[0].variable, name=DRAW)
            numbers = read(DRAW, arrays[DRAW], column.index(region))
            findings.note(
                MISNUMBERED, differing(np.full(len(numbers), draw), numbers), column, region
            )
        return findings

    return Findings.of_draws([compare(*pair) for pair in enumerate(found)])


def _verify_copies(work: Workload, output: Source, dropped: Dropped | None) -> Findings:
    # Left to the cross-check: rows that have moved, and a column of dates, say, which is not
    # read alike from text and from Parquet.
    source = work.source
    copied = [] if dropped else [source.variables[name] for name in work.arrangement.copied]
    is_converted = output.is_table and type(output.origin) is not type(source.origin)
    variables = [v for v in copied if v.is_numeric or not is_converted]
    found = {v.name: output.arrays[_key(work, output, v.name)] for v in variables}
    if source.is_table and variables:  # it is read by the row
        blocks = replace(work.groups[0].blocks, variables=variables, arrays=source.arrays)
        task = Pass("verify", "copies", blocks, Ready(partial(_compare_columns, variables, found)))
        return work.executor.reduce(task).result()

    def items() -> Iterator[tuple[Variable, Index]]:
        for variable in variables:
            unit = storage_unit(source.template(variable.name))
            for index in plan_copy(variable, unit, unit, work.executor.budget):
                yield variable, index

    pairs = {name: (source.arrays[name], array) for name, array in found.items()}
    compare, count = partial(_compare_arrays, pairs), sum(1 for _ in items())
    return reduce(Findings.merge, work.executor.map("verify", compare, items(), count), Findings())


def _compare_columns(
    variables: list[Variable], found: Arrays, block: Block, gathered: Values
) -> Findings:
    found, index = read_together(found), variables[0].index(block.region)
    return merge_all(_compare_copied(v, index, gathered[v.name], found[v.name]) for v in variables)


def _compare_arrays(pairs: Arrays, item: tuple[Variable, Index]) -> Findings:
    variable, index = item
    ours, found = pairs[variable.name]
    return _compare_copied(variable, index, read(variable.name, ours, index), found)


def _compare_copied(variable: Variable, index: Index, ours: np.ndarray, found: Any) -> Findings:
    findings, region = Findings(observed=ours.size), dict(zip(variable.dims, index, strict=True))
    findings.note(CHANGED, differing(ours, read(variable.name, found, index)), variable, region)
    return findings


def _expected(outputs: list[OutputVar], output: Source, dropped: Dropped | None) -> list[OutputVar]:
    """A table's file has some only on request."""
    return [
        one
        for one in outputs
        if not output.is_table
        or one.name in output.variables
        or (one.in_tables and not (dropped and isinstance(one, Discarded)))
    ]


def _key(work: Workload, output: Source, name: str) -> str:
    return name if output.is_table else work.source.key(name)


def _discarded(layout: Layout, block: Block, gathered: Values) -> tuple[int, bytes, int, int]:
    discarded, (span,) = layout.to_rows(gathered).discarded, block.inner.values()
    return span.start, np.packbits(discarded).tobytes(), len(span), int((~discarded).sum())
