"""Fill: decide which gaps of each block get a value, estimate them, and account for the rest."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from filler_dist.blocks.executor import Create
from filler_dist.blocks.passes import Block, Later, Pass, Ready, Written
from filler_dist.blocks.records import Fields, Record
from filler_dist.layouts.base import BlockImputer, Layout, MakeImputer, PlannedGroup, Rows
from filler_dist.layouts.screening import Screening
from filler_dist.model.model import Fitted, Model
from filler_dist.outputs import outputs_of
from filler_dist.outputs.base import FilledBlock, OutputVar
from filler_dist.pipeline import Workload
from filler_dist.settings import Settings
from filler_dist.source import Values
from filler_dist.stats.kernels import column_counts
from filler_dist.stats.statistics import Statistics


@dataclass(frozen=True)
class FillCounts(Record):
    kind = "tally"

    filled: np.ndarray  # (d,)
    left: Counter[str]  # gaps that stay, by reason
    discarded: int
    screening: Screening
    devices: frozenset[str]
    with_gaps: frozenset[str] = frozenset()  # the variables in which gaps stay

    @classmethod
    def empty(cls, layout: Layout) -> Self:
        screening = Screening.of(layout, np.empty((0, layout.width)))
        return cls(np.zeros(layout.width, np.int64), Counter(), 0, screening, frozenset())

    def merge(self, other: Self) -> Self:
        return type(self)(
            self.filled + other.filled,
            self.left + other.left,
            self.discarded + other.discarded,
            self.screening.merge(other.screening),
            self.devices | other.devices,
            self.with_gaps | other.with_gaps,
        )

    def to_record(self) -> tuple[Fields, Fields]:
        header, arrays = self.screening.to_record()
        header |= {"left": self.left, "discarded": self.discarded}
        header |= {"devices": sorted(self.devices), "with_gaps": sorted(self.with_gaps)}
        return header, arrays | {"filled": self.filled}

    @classmethod
    def from_record(cls, header: Fields, arrays: Fields) -> Self:
        counts = arrays["filled"], Counter[str](header["left"]), header["discarded"]
        names = frozenset(header["devices"]), frozenset(header.get("with_gaps", ()))
        return cls(*counts, Screening.from_record(header, arrays), *names)


class FillResult(NamedTuple):
    arrays: dict[Any, Any]  # by their outputs' keys
    counts: dict[int, Later[FillCounts]]  # by group


def fill(
    work: Workload,
    model: Model,
    create: Create | None = None,
    fetch: Callable[[], Model] | None = None,
) -> FillResult:
    result = FillResult({}, {})
    for group in work.groups:
        task, outputs = fill_pass(group, model, fetch)
        specs = [output.spec(group.plan) for output in outputs]
        arrays, result.counts[group.number] = group.executor.write(task, specs, create)
        result.arrays.update(arrays)
    return result


def fill_pass(
    group: PlannedGroup, model: Model, fetch: Callable[[], Model] | None = None
) -> tuple[Pass, list[OutputVar]]:
    """`fetch` gives workers the model, so that its weights need not travel in tasks."""
    fit, layout = model.fits[group.number], group.layout
    if group.intact is not None:
        layout = replace(layout, is_screened=True)
    blocks, context = layout.context(group, fit)
    outputs, fetch = outputs_of(layout), fetch or Ready(model).result
    filling = partial(Filling, layout, outputs, fetch, group.number, group.settings)
    skips = group.intact and not layout.standardize
    task = Pass(
        "fill",
        group.number,
        blocks,
        context.then(filling),
        shortcut=partial(_unchanged, layout, outputs, group.intact) if skips else None,
        check=partial(_check, layout, fit.statistics),
        uses_torch=fit.abilities.uses_torch,
        result_columns=layout.width if blocks.free_dims else None,  # other blocks are large
    )
    return task, outputs


@dataclass(frozen=True)
class Filling:
    """All that it takes to fill any block of one group."""

    layout: Layout
    outputs: Sequence[OutputVar]
    fetch: Callable[[], Model]
    number: int
    settings: Settings
    make_imputer: MakeImputer

    def __call__(self, block: Block, gathered: Values) -> Written:
        layout, imputer = self.layout, self.imputer(block, gathered)
        stored = block.crop(layout.inputs, gathered)
        rows, screening = layout.to_rows(stored), FillCounts.empty(layout).screening
        if not imputer.is_screened:
            screening = Screening.of_rows(layout, rows)
        filled = estimate(imputer, stored, rows)
        pairs = {output.key: output.write(filled) for output in self.outputs}

        counts = column_counts(filled.todo)
        stay = column_counts(rows.gaps) > counts if filled.left else np.zeros(0, bool)
        with_gaps = frozenset(p.variable.name for p in layout.parts if stay[p.span].any())
        discarded, devices = np.count_nonzero(rows.discarded), frozenset([filled.estimates.device])
        return Written(
            {key: array for key, (array, _) in pairs.items()},
            FillCounts(counts, filled.left, int(discarded), screening, devices, with_gaps),
            {key: changed for key, (_, changed) in pairs.items() if changed is not None},
        )

    def imputer(self, block: Block, gathered: Values) -> BlockImputer:
        fitted = Fitted(self.fetch(), self.number, self.settings)
        return self.make_imputer(self.layout, fitted, block, gathered)


def estimate(imputer: BlockImputer, stored: Values, rows: Rows) -> FilledBlock:
    todo, left = rows.gaps, Counter[str]()
    for reason, cells in imputer.reasons_to_leave(rows):
        if cells.any():
            left[reason] = int(np.count_nonzero(todo & cells))
            todo = todo & ~cells
    return FilledBlock(imputer, stored, rows, todo, +left, imputer.estimate(rows, todo))


def _unchanged(
    layout: Layout, outputs: Sequence[OutputVar], intact: Any, block: Block
) -> Written | None:
    """For a block in which the scan found no gap. What can be copied is not even decoded."""
    corner = {dim: slice(span.start, span.start + 1) for dim, span in block.inner.items()}
    if int(layout.positions(corner)[0]) not in intact:
        return None
    constant = (output for output in outputs if output.where_observed is not None)
    arrays = {x.key: np.array(x.where_observed, x.variable.dtype) for x in constant}
    return Written(arrays, FillCounts.empty(layout))


def _check(layout: Layout, known: Statistics, counts: FillCounts) -> None:
    counts.screening.check_beside(layout, known)
