"""A branch of an Icechunk repository. A job fills a draft in its journal, and commits that once."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import zarr

from filler_dist import __version__
from filler_dist.checkpoint.journal import APPEND, Journal
from filler_dist.display.progress import log_stage
from filler_dist.display.text import count
from filler_dist.errors import InputError, JobError, listing
from filler_dist.io.formats import ICECHUNK, Inputs
from filler_dist.io.held.snapshots import SnapshotInput, open_snapshot
from filler_dist.io.icechunk import records
from filler_dist.io.icechunk.transfer import transfer
from filler_dist.io.zarr.reader import is_job_node, quiet_zarr
from filler_dist.jobs.appending.ledger import MEANINGS
from filler_dist.jobs.sinks.base import Counts, Fetch, Finished, FinishedFill, Job
from filler_dist.jobs.sinks.manifests import DRAFT, LEDGER_ARRAYS, ManifestSink
from filler_dist.model.model import Model
from filler_dist.source import Source
from filler_dist.storage import access
from filler_dist.storage.guards import check_apart, check_replaceable
from filler_dist.storage.icechunk import FIRST_SNAPSHOT, explained, is_vacant
from filler_dist.storage.lease import Lease
from filler_dist.storage.paths import AnyPath
from filler_dist.storage.repositories import Ref
from filler_dist.storage.zarr_store import JOB_MODEL

if TYPE_CHECKING:
    from filler_dist.jobs.state import JobState

BASE = "snapshot"  # in an append's journal: the one that its draft lengthens


@dataclass(frozen=True)
class RepositorySink(ManifestSink):
    """Its `path` is only a name, with any branch."""

    ref: Ref

    format = ICECHUNK

    @classmethod
    def of(cls, ref: Ref) -> Self:
        return cls(ref.path, ref)

    @property
    def place(self) -> Ref:
        return self.ref

    @property
    def folder(self) -> AnyPath:
        return self.ref.job_folder

    def check_apart(self, inputs: Inputs) -> None:
        """Another branch of the input's repository is apart from it."""
        places, ref = inputs.guarded, self.ref
        if isinstance(inputs.held, SnapshotInput) and inputs.held.ref != ref:
            places = [place for place in places if str(place) != str(ref.home)]
        check_apart(ref.home or self.folder, places)

    def finished(self) -> Finished | None:
        if manifest := self._read_manifest():
            return self._finished_with(manifest)
        if self.ref.home and not self.ref.repository:
            check_replaceable(self.ref.home, ours=is_vacant(self.ref.home), overwrite=True)
        return None

    def strangers(self) -> list[str]:
        if not (session := self.ref.session):
            return []
        with explained("read", self.ref):
            nodes = records.nodes_in(session.store)
        ours = {"", *self._read_manifest().get("nodes", ())}
        others = [node for node in nodes if node not in ours and not is_job_node(node)]
        root = records.metadata_of(session.store, "") if nodes == [""] else {}
        is_users = bool(root.get("attributes") or "shape" in root)
        return others or ["a root with values or attributes"] * is_users

    def check_ours(self) -> None:
        if names := self.strangers():
            raise InputError(
                f"{self.path} holds {listing(names, most=5)}, which filler did not write, so not "
                "even --overwrite replaces it. Name a new branch, as in PATH@filled."
            )

    def provenance(self, maybe_edited: bool = False) -> dict[str, Any]:
        return self._attributes() if self._read_manifest() else {}

    def ledger_array(self, name: str) -> zarr.Array:
        return records.array_in(self.ref, f"{LEDGER_ARRAYS}/{name}")

    def open(self) -> Source:
        return open_snapshot(self.ref)

    def recover(self, lease: Lease) -> None:
        """The job builds on the branch as it is now. A draft that is in it, or is stale, goes."""
        self.ref.look_again()
        self.ref.check_takes_commits()
        if isinstance(self.ref.home, Path):  # a copy of the data is made there
            access.shield(Path(str(self.folder)), self.ref.home)
        committed = self._read_manifest().get("journal")
        for journal in Journal.all(self.journals, lease):
            is_stale = APPEND in journal.request["options"] and journal.recall(BASE) != self._base
            if is_stale or journal.folder.name == committed:
                journal.remove()

    def draft(self, job: "JobState", work: Job, model: Model, fetch: Fetch) -> tuple[Counts, Any]:
        if job.append:
            job.journal.note(BASE, self._base)
        return super().draft(job, work, model, fetch)

    def commit(self, job: "JobState", result: FinishedFill) -> None:
        from icechunk import ConflictError

        overtaken = JobError(
            f"{self.path} got another commit while the job ran, so this one committed nothing. "
            "Run the same command again."
        )
        nodes = self._read_manifest()["nodes"] if job.append else sorted(job.nodes)
        self._write_rest(job, result)
        self._complete(job, result, nodes=nodes, journal=job.journal.folder.name)
        base = self._base
        if (session := self.ref.writable()).snapshot_id != base:
            raise overtaken
        with explained("write", self.ref), quiet_zarr():
            renewed = MEANINGS if job.append else None
            transfer(result.draft.path, session, result.work.executor, renewed)
            log_stage("Publish")
            job.lease.check()
            try:
                snapshot = session.commit(_message(result.summary), _metadata(job))
            except ConflictError:
                raise overtaken from None
        job.is_committed = True
        self.ref.move_to(snapshot)

    @property
    def _base(self) -> str:
        return self.ref.session.snapshot_id if self.ref.session else FIRST_SNAPSHOT

    def _begin(self, job: "JobState", model: bytes) -> AnyPath:
        job.lease.write((top := job.journal.folder / DRAFT) / JOB_MODEL, model)
        return top

    def _read(self, name: str) -> bytes | None:
        return records.read(self.ref, name)

    def _attributes(self) -> dict[str, Any]:
        with explained("read", self.ref):
            return records.metadata_of(self.ref.existing().store, "")["attributes"]


def _message(summary: dict[str, Any]) -> str:
    if grown := summary.get("appended"):
        return f"Append {grown['added']:,} along {grown['dim']}, to reach {grown['length']:,}"
    return f"Fill {count(summary['filled'], 'gap')} with {summary['method']}"


def _metadata(job: "JobState") -> dict[str, Any]:
    found = {"filler_version": __version__, "filler_input": job.spec.request["input"]}
    if isinstance(first := job.spec.inputs[0], SnapshotInput):
        found["filler_input_snapshot"] = first.snapshot
    return found
