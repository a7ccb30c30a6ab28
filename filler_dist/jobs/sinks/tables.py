"""A table as one file, which a worker joins from the fragments that the others wrote."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from filler_dist.display.progress import log_stage
from filler_dist.io.tables import TableFormat
from filler_dist.io.tables.fragments import Fragments, OutputColumns
from filler_dist.jobs.sinks.base import Counts, Fetch, FinishedFill, Job
from filler_dist.jobs.sinks.files import DataFileSink
from filler_dist.model.model import Model
from filler_dist.pipeline.fill import fill_pass

if TYPE_CHECKING:
    from filler_dist.jobs.state import JobState


@dataclass(frozen=True)
class TableSink(DataFileSink):
    format: TableFormat
    indicator: bool
    drop_discarded: bool

    def draft(self, job: "JobState", work: Job, model: Model, fetch: Fetch) -> tuple[Counts, Any]:
        (group,), counts = work.groups, []
        for one in group.completions():
            task, _ = fill_pass(one, model, fetch)
            columns = OutputColumns.of(work.outputs, self.indicator, self.drop_discarded, one.draw)
            table, described = work.source.origin, columns.for_writer()
            writer = self.format.writer()(
                table, self.path, self.is_folder, turn=task.turn, **described
            )
            fragments = Fragments(writer, columns, job.journal.folder / "pieces", job.lease)
            lost = partial(self.lost, job, fragments)
            counts.append(work.executor.write_pieces(task, fragments, lost))
        return {group.number: counts[0]}, fragments

    def lost(self, job: "JobState", fragments: Fragments) -> list[str]:
        wanted = fragments.own(range(len(fragments.writer.table.pieces)))
        return [] if fragments.sizes().keys() >= {*wanted} else [self.path.name]

    def publish(self, job: "JobState", result: FinishedFill) -> None:
        fragments, sizes = result.draft, result.draft.sizes()
        job.begin()
        log_stage("Publish")
        join = partial(
            fragments.join,
            path=self.path,
            size=sum(sizes.values()),
            provenance=result.provenance,
            with_receipt=self.format.has_receipt,
        )
        numbers = fragments.numbers(range(len(fragments.writer.table.pieces)))
        list(result.work.executor.map("publish", join, [numbers], 1))
