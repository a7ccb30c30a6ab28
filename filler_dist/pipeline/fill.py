"""Fill: decide which gaps of each block get a value, estimate them, and account for the rest."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from filler_dist.blocks.passes import ArraySpec, Block, Later, Pass, Ready, Turn, Written
from filler_dist.blocks.records import Fields, Record
from filler_dist.layouts.base import Layout, Rows
from filler_dist.layouts.imputer import BlockImputer, MakeImputer
from filler_dist.layouts.planned import PlannedGroup
from filler_dist.layouts.screening import Screening
from filler_dist.model.model import Fitted, Model
from filler_dist.outputs import outputs_of, write_block
from filler_dist.outputs.base import FilledBlock, OutputVar
from filler_dist.pipeline import Workload
from filler_dist.pipeline.draws import no_draws
from filler_dist.pipeline.fill_sample import no_sample, sample_of
from filler_dist.settings import Settings
from filler_dist.source import Values
from filler_dist.stats.kernels import column_counts
from filler_dist.stats.statistics import Statistics


@dataclass(frozen=True)
class FillCounts(Record):
    kind = "tally"

    filled: np.ndarray  # (d,)
    sample: np.ndarray  # as `sample_of` gives it
    left: Counter[str]  # gaps that stay, by reason
    discarded: int
    screening: Screening
    devices: frozenset[str]
    with_gaps: frozenset[str] = frozenset()  # the variables in which gaps stay
    left_in: Mapping[str, np.ndarray] = field(default_factory=dict)  # as in `FilledBlock`; unsaved

    @classmethod
    def empty(cls, layout: Layout) -> Self:
        screening = Screening.of(layout, np.empty((0, layout.width)))
        filled, sample = np.zeros(layout.width, np.int64), no_sample(layout.width)
        return cls(filled, sample, Counter(), 0, screening, frozenset())

    def merge(self, other: Self) -> Self:
        both = {reason: x | self.left_in.get(reason, False) for reason, x in other.left_in.items()}
        return type(self)(
            self.filled + other.filled,
            np.concatenate([self.sample, other.sample]) if len(other.sample) else self.sample,
            self.left + other.left,
            self.discarded + other.discarded,
            self.screening.merge(other.screening),
            self.devices | other.devices,
            self.with_gaps | other.with_gaps,
            {**self.left_in, **both},
        )

    def to_record(self) -> tuple[Fields, Fields]:
        header, arrays = self.screening.to_record()
        header |= {"left": self.left, "discarded": self.discarded}
        header |= {"devices": sorted(self.devices), "with_gaps": sorted(self.with_gaps)}
        return header, arrays | {"filled": self.filled, "sample": self.sample}

    @classmethod
    def from_record(cls, header: Fields, arrays: Fields) -> Self:
        sample = arrays.get("sample", no_sample(len(arrays["filled"])))
        counts = arrays["filled"], sample, Counter[str](header["left"]), header["discarded"]
        names = frozenset(header["devices"]), frozenset(header.get("with_gaps", ()))
        return cls(*counts, Screening.from_record(header, arrays), *names)


class FillResult(NamedTuple):
    arrays: dict[Any, Any]  # by their outputs' keys
    counts: dict[int, Later[FillCounts]]  # by group


def fill(work: Workload, model: Model) -> FillResult:
    """Into arrays of the executor's own, in memory or lazy."""
    result = FillResult({}, {})
    for group in work.groups:
        task, specs = fill_pass(group, model)
        arrays, result.counts[group.number] = group.executor.write(task, specs)
        result.arrays.update(arrays)
    return result


def fill_pass(
    group: PlannedGroup, model: Model, fetch: Callable[[], Model] | None = None
) -> tuple[Pass, list[ArraySpec]]:
    """What fills one group, and the arrays that it writes.

    `fetch` gives workers the model, so that its weights need not travel in tasks.
    """
    fit, layout = model.fits[group.number], group.layout
    if group.intact is not None:
        layout = replace(layout, is_screened=True)
    blocks, context = layout.context(group, fit)
    is_sampled = fetch is not None and group.draw is None  # only a job has a summary
    outputs, fetch = outputs_of(layout), fetch or Ready(model).result
    filling = partial(Filling, layout, outputs, fetch, group.number, group.settings, group.draw)
    skips = group.intact and not layout.standardize
    task = Pass(
        "fill",
        group.pass_label,
        blocks,
        context.then(partial(filling, is_sampled=is_sampled)),
        shortcut=partial(_unchanged, layout, outputs, group.intact) if skips else None,
        check=partial(_check, layout, fit.statistics),
        uses_torch=fit.abilities.uses_torch,
        result_columns=layout.width if blocks.free_dims else None,  # other blocks are large
        turn=Turn(group.draw or 0, group.settings.draws or 1),
    )
    return task, [output.spec(group.plan) for output in outputs]


@dataclass(frozen=True)
class Filling:
    """All that it takes to fill any block of one group."""

    layout: Layout
    outputs: Sequence[OutputVar]
    fetch: Callable[[], Model]
    number: int
    settings: Settings
    draw: int | None
    make_imputer: MakeImputer
    is_sampled: bool = False

    def __call__(self, block: Block, gathered: Values) -> Written:
        layout, imputer = self.layout, self.imputer(block, gathered)
        stored = block.crop(layout.inputs, gathered)
        rows = layout.to_rows(stored)
        if imputer.is_screened:
            screening = FillCounts.empty(layout).screening
        else:
            screening = Screening.of_rows(layout, rows)
        filled = estimate(imputer, stored, rows)
        pairs = write_block(self.outputs, filled)

        counts, left_in = column_counts(filled.todo), filled.left_in
        with_gaps = _variables_with(layout, left_in.values())
        discarded = int(np.count_nonzero(rows.discarded))
        devices = frozenset([filled.estimates.device])
        sample = sample_of(filled) if self.is_sampled else no_sample(layout.width)
        return Written(
            {key: array for key, (array, _) in pairs.items()},
            FillCounts(
                counts, sample, filled.left, discarded, screening, devices, with_gaps, left_in
            ),
            {key: changed for key, (_, changed) in pairs.items() if changed is not None},
        )

    def imputer(self, block: Block, gathered: Values) -> BlockImputer:
        fitted = Fitted(self.fetch(), self.number, self.settings, self.draw)
        return self.make_imputer(self.layout, fitted, block, gathered)


def estimate(imputer: BlockImputer, stored: Values, rows: Rows) -> FilledBlock:
    todo, left, left_in = rows.gaps, Counter[str](), {}
    for reason, cells in imputer.reasons_to_leave(rows):
        if cells.any():
            if (counts := column_counts(todo & cells)).any():
                left[reason], left_in[reason] = int(counts.sum()), counts > 0
            todo = todo & ~cells
    if imputer.fitted.draw is not None and not imputer.fit.can_draw and todo.any():
        raise no_draws(imputer.layout, imputer.fit)
    return FilledBlock(imputer, stored, rows, todo, left, imputer.estimate(rows, todo), left_in)


def _variables_with(layout: Layout, columns: Collection[np.ndarray]) -> frozenset[str]:
    """Those that have a column in any of these masks."""
    if not columns:
        return frozenset()
    starts = [part.span.start for part in layout.parts]
    found = np.logical_or.reduceat(np.any([*columns], axis=0), starts)
    return frozenset(layout.parts[place].variable.name for place in np.flatnonzero(found))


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
