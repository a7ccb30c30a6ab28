"""The passes that a fill of series needs first.

Rows that are in time order are read where they lie. Any others are sorted into scratch, estimated
there, and their estimates sorted back.
"""

from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING

import numpy as np

from filler_dist.blocks.passes import Block, Blocks, Later, Pass, Ready
from filler_dist.blocks.plan import FILL_COPIES, ChunkGrid, Plan
from filler_dist.blocks.sorting import Listing, Zones, sort
from filler_dist.errors import InputError
from filler_dist.layouts.imputer import MakeImputer
from filler_dist.layouts.planned import PlannedGroup
from filler_dist.layouts.series.halos import Halos, even_zones, is_monotonic, report_zones
from filler_dist.layouts.series.imputer import SeriesContext, SeriesImputer
from filler_dist.layouts.series.past import SeriesPast
from filler_dist.layouts.series.pieces import NO_LABEL, ROW, FromInput, FromRecords
from filler_dist.methods.series.readings import KEYS
from filler_dist.model.model import Fitted

if TYPE_CHECKING:
    from filler_dist.layouts.series.layout import SeriesLayout

SORT_CELLS = 2**21  # in a block of records
WORKING_COPIES = 2  # of what a block reads. It is estimated a piece at a time.


def prepare(
    layout: "SeriesLayout", group: PlannedGroup, fitted: Fitted
) -> tuple[Blocks, Later[MakeImputer]]:
    if not (found := in_order(layout, group, fitted)):
        return _by_sorting(layout, group, fitted, _reader(layout, fitted))
    halos, context = replace(found[0], members=layout.timing.members), found[1]
    return replace(group.blocks, at=halos.at, has_halo=True), context.then(attrgetter("imputer"))


def in_order(
    layout: "SeriesLayout", group: PlannedGroup, fitted: Fitted
) -> tuple[Halos, Later[SeriesContext]] | None:
    timing = layout.timing
    if timing.groups or (zones := zones_in_order(layout, group)) is None:
        return None
    if group.past:
        layout = replace(layout, known_until=SeriesPast.read(group.past).until)
    halos = Halos(layout.sizes, timing.clock.dim, zones, timing.grid)
    context = SeriesContext(layout, fitted, _reader(layout, fitted), halos.span)
    return halos, _with_edges(context, group, group.blocks, halos)


def _reader(layout: "SeriesLayout", fitted: Fitted) -> FromInput:
    return FromInput(
        layout, layout.timing, NO_LABEL if fitted.draw is None else layout.label_reader
    )


def zones_in_order(layout: "SeriesLayout", group: PlannedGroup) -> Zones | None:
    clock = layout.timing.clock
    if not clock.variables:
        return even_zones(layout.sizes[clock.dim])
    sizes, arrays = {clock.dim: layout.sizes[clock.dim]}, group.blocks.arrays
    grid = ChunkGrid((*sizes.values(),), (group.plan.chunks[clock.dim],))
    plan = replace(group.plan, dims=(clock.dim,), grid=grid, staged_chunks=None, part={})
    if past := group.growth and group.past and SeriesPast.read(group.past):
        plan = plan.between(clock.dim, past.count)
    blocks = Blocks(plan, clock.variables, arrays, partial(Block.at, sizes))
    task = Pass(
        "times", group.number, blocks, Ready(partial(report_zones, clock)), result_columns=1
    )
    executor = group.executor.suited_to(arrays[v.name] for v in clock.variables)
    found = executor.reduce(task).result()
    zones = Zones.of(Listing(np.column_stack(past.zones)).merge(found) if past else found)
    if is_monotonic(np.column_stack([zones.firsts[:, 1], zones.lasts[:, 1]]).ravel()):
        return zones
    if layout.station_dims:
        raise InputError(
            f"The times in {clock.title} are out of order, or some are missing. Sort the data "
            f"along {clock.dim}, or pass --time rows to take its steps as even."
        )
    return None


def _by_sorting(
    layout: "SeriesLayout", group: PlannedGroup, fitted: Fitted, unsorted: FromInput
) -> tuple[Blocks, Later[MakeImputer]]:
    timing, executor = layout.timing, group.executor
    fields = KEYS + 1 + layout.width + unsorted.label.width
    dim, count = timing.clock.dim, layout.row_count
    most = min(group.plan.chunks[dim], max(1, SORT_CELLS // fields))
    size = count if most >= count else 2 ** (most.bit_length() - 1)
    plan = Plan((dim,), ChunkGrid((count,), (size,)), group.plan.block_bytes)
    given = replace(group.blocks, plan=plan, free_dims=())
    task = Pass("sort", group.number, given, Ready(unsorted.records))
    ordered, zones = sort(executor, task, fields, ROW + 1)

    halos = (Halos.counted if timing.counts_rows else Halos)(layout.sizes, dim, zones, timing.grid)
    reader = FromRecords(layout.precision, timing.counts_rows)
    context = _with_edges(SeriesContext(layout, fitted, reader, None), group, ordered, halos)
    task = Pass(
        "estimate",
        group.pass_label,
        replace(ordered, at=halos.at, has_halo=True),
        context.then(attrgetter("numbered_estimates")),
        uses_torch=fitted.fit.abilities.uses_torch,
    )
    found, _ = sort(executor, task, 1 + layout.width * (1 + layout.uncertainty), 1)
    variables, arrays = [*group.blocks.variables, *found.variables], group.blocks.arrays
    blocks = replace(group.blocks, variables=variables, arrays=arrays | found.arrays)
    return blocks, Ready(SeriesImputer.from_records)


def _with_edges(
    context: SeriesContext, group: PlannedGroup, blocks: Blocks, halos: Halos
) -> Later[SeriesContext]:
    """One block along time has all its gaps whole."""
    size, count = blocks.plan.chunks[halos.dim], halos.sizes[halos.dim]
    start = blocks.plan.part[halos.dim].start if blocks.plan.part else 0
    if size >= count and not start:
        return Ready(context)
    cuts = ChunkGrid((count,), (size,), (slice(start, None),))
    rows = max(len(halos.rows_around(range(count)[own])) for (own,) in cuts)
    needed = blocks.plan.block_bytes * (FILL_COPIES - WORKING_COPIES + WORKING_COPIES * rows / size)
    if needed > 2 * (budget := group.executor.budget).task_bytes:
        instead = "pass --group if many rows share their times, or --time none"
        raise budget.refusal(f"A stretch of {rows:,} rows in time", needed, instead)
    blocks = replace(blocks, at=halos.at, free_dims=(), has_halo=True)
    task = Pass("edges", group.number, blocks, Ready(context.report_edges), is_eager=False)
    found = group.executor.reduce(task)
    if start:
        found = found.then(_earlier_edges(task, group, halos.dim, start).merge)
    return found.then(context.with_edges)


def _earlier_edges(task: Pass, group: PlannedGroup, dim: str, start: int) -> Listing:
    """For an append: those that were kept, and those of the old block in which it begins."""
    assert group.past
    past = SeriesPast.read(group.past)
    edges = Listing(past.edges)
    if (cut := past.cut_before(start)) < start:
        blocks = replace(task.blocks, plan=task.blocks.plan.between(dim, cut, start))
        earlier = replace(task, label=f"{task.label}-earlier", blocks=blocks)
        edges = edges.merge(group.executor.reduce(earlier).result())
    return Listing(np.unique(edges.rows, axis=0))
