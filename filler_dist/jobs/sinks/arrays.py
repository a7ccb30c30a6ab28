"""Writing every array of an output that is a store, or is made from one."""

from collections.abc import Collection
from functools import partial
from typing import Any

from filler_dist.blocks.passes import ArraySpec
from filler_dist.io.zarr.draws import DrawView
from filler_dist.io.zarr.writer import ZarrWriter, copied_spec, without_implicit_markers
from filler_dist.jobs.sinks.base import Counts, Fetch, Job
from filler_dist.layouts.planned import PlannedGroup
from filler_dist.model.model import Model
from filler_dist.outputs import outputs_of
from filler_dist.pipeline.fill import FillCounts, fill_pass


def write_store(
    work: Job, model: Model, fetch: Fetch, writer: ZarrWriter, with_gaps: Collection[str] = ()
) -> Counts:
    """Those that the fill writes, and copies of the others.

    An append writes only what is new. Of the variables `with_gaps`, the older part has some.
    """
    source, create = work.source, writer.like(work.source)
    counts = {x.number: _write_group(x, model, fetch, writer, with_gaps) for x in work.groups}
    if draws := work.settings.draws:
        writer.number_draws(source, draws)
    copies = [copied_spec(source.variables[x], work.settings) for x in work.arrangement.copied]
    targets, parts = {x.variable.name: create(x) for x in copies}, {}
    if work.grown is not None:
        copies = [x for x in copies if x.like in work.grown]
        parts = {x.like: x.variable.index(work.grown[x.like].added) for x in copies}
    work.executor.copy("rest", copies, source.arrays, targets, parts)
    return counts


def _write_group(
    group: PlannedGroup, model: Model, fetch: Fetch, writer: ZarrWriter, with_gaps: Collection[str]
) -> FillCounts:
    """What is the same in every draw is written with the first, and so are the counts taken."""
    source, draws, outputs = group.source, group.settings.draws, outputs_of(group.layout)
    drawn = {x.key for x in outputs if draws and x.is_drawn}

    def create(spec: ArraySpec, draw: int | None = None) -> Any:
        if spec.key not in drawn:
            return writer.like(source)(spec)
        return DrawView(writer.like(source, draws)(spec), draw or 0)

    counts = []
    for one in () if group.is_settled else group.completions():
        task, specs = fill_pass(one, model, fetch)
        wanted = [spec for spec in specs if spec.key in drawn or not one.draw]
        _, total = one.executor.write(task, wanted, partial(create, draw=one.draw))
        counts.append(total.result())
    first = counts[0] if counts else FillCounts.empty(group.layout)
    for spec in (output.spec(group.plan) for output in outputs):
        is_whole = spec.like not in first.with_gaps and spec.like not in with_gaps
        if (plain := is_whole and without_implicit_markers(spec)) or group.is_settled:
            create(plain or spec)
    return first
