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

    def write(self, job: "JobState", work: Job, model: Model, fetch: Fetch) -> tuple[Counts, Any]:
        (group,) = work.groups
        task, _ = fill_pass(group, model, fetch)
        columns = OutputColumns.of(work.outputs, self.indicator, self.drop_discarded)
        table, described = work.source.origin, columns.for_writer()
        writer = self.format.writer()(table, self.path, self.is_folder, **described)
        fragments = Fragments(writer, columns, job.journal.folder / "pieces", job.lease)
        lost = partial(self.lost, job, fragments)
        return {group.number: work.executor.write_pieces(task, fragments, lost)}, fragments

    def lost(self, job: "JobState", fragments: Fragments) -> list[str]:
        is_whole = len(fragments.sizes()) == len(fragments.writer.table.pieces)
        return [] if is_whole else [self.path.name]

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
        list(result.work.executor.map("publish", join, [range(len(sizes))], 1))
