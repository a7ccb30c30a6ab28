"""Outputs that are one file, and replace the last in one step."""

import hashlib
import json
from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filler_dist.checkpoint.identity import Fingerprint, Watched
from filler_dist.checkpoint.journal import Request
from filler_dist.display.progress import log_stage
from filler_dist.errors import StorageError, check_format
from filler_dist.io import model_file
from filler_dist.io.base import OUTPUT_FORMAT, Export, ExportedFormat, FileFormat
from filler_dist.io.zarr import replacing
from filler_dist.io.zarr.reader import open_store
from filler_dist.io.zarr.writer import ZarrWriter
from filler_dist.jobs.sinks.arrays import write_store
from filler_dist.jobs.sinks.base import Counts, DataSink, Fetch, Finished, FinishedFill, Job, Sink
from filler_dist.model.model import Model
from filler_dist.storage import access, objects
from filler_dist.storage.guards import check_replaceable
from filler_dist.storage.lease import Lease
from filler_dist.storage.paths import AnyPath

if TYPE_CHECKING:
    from filler_dist.jobs.state import JobState


class FileSink(Sink):
    """A file carries its own record, so nothing need stay beside it. This one is a model."""

    def provenance(self, maybe_edited: bool = False) -> dict[str, Any]:
        return model_file.metadata_of(self.path)

    def finished(self) -> Finished | None:
        if not objects.exists(self.path):
            return None
        provenance = self.provenance() if objects.describe(self.path) else {}
        check_replaceable(self.path, ours=bool(provenance), overwrite=True)
        return self.finished_with(provenance)

    @staticmethod
    def finished_with(provenance: dict[str, Any]) -> Finished:
        def compare(request: Request, inputs: list[Watched]) -> str:
            is_same = provenance.get("filler_job") == _digest(request, Fingerprint.of(inputs))
            return "" if is_same else "the options or the input differ"

        return Finished(json.loads(provenance.get("filler_summary", "{}")), compare)

    @staticmethod
    def record(
        request: Request, fingerprint: Fingerprint, summary: dict[str, Any]
    ) -> dict[str, str]:
        """What the file's provenance needs for `finished`."""
        return {"filler_job": _digest(request, fingerprint), "filler_summary": json.dumps(summary)}


@dataclass(frozen=True)
class DataFileSink(FileSink, DataSink):
    """Its model is kept beside it."""

    format: FileFormat

    def provenance(self, maybe_edited: bool = False) -> dict[str, Any]:
        if not objects.describe(self.path):
            return {}
        try:
            found = self.format.provenance(self.path, maybe_edited)
            version = int(found["filler_format"])
        except (OSError, ValueError, TypeError, KeyError):
            return {}
        check_format(self.path, version, OUTPUT_FORMAT)
        return found

    def strangers(self) -> list[str]:
        if not objects.describe(self.path) or not (found := self.format.variables(self.path)):
            return []
        if "filler_summary" not in (provenance := self.provenance()):  # it was converted from ours
            return found
        summary, options = (json.loads(provenance[f"filler_{x}"]) for x in ("summary", "settings"))
        ours = replacing.variables_in(summary, options)
        return [name for name in found if name not in ours]

    def commit(self, job: "JobState", result: FinishedFill) -> None:
        record = self.record(job.spec.request, result.fingerprint, result.summary)
        self.publish(job, result._replace(provenance=result.provenance | record))
        job.is_committed = True
        self._keep_model(result.model, result.provenance["filler_model"] == "given", job.lease)

    @abstractmethod
    def publish(self, job: "JobState", result: FinishedFill) -> None: ...

    @property
    def first_file(self) -> AnyPath:
        return self.path

    def model_path(self) -> AnyPath | None:
        return kept if objects.describe(kept := model_file.beside(self.path)) else None

    def _keep_model(self, model: Model, is_given: bool, lease: Lease) -> None:
        """For a later report: on a GPU, a second fit need not give the same weights."""
        kept = model_file.beside(self.path)
        if not is_given and model.is_trained:
            lease.write(kept, model_file.dumps(model))
        elif objects.describe(kept) and model_file.metadata_of(kept).get("sha256") != model.digest:
            objects.remove(kept.parent, [kept.name], lease.check)  # unless it is the given one
        if isinstance(kept, Path) and isinstance(self.first_file, Path):
            access.inherit(kept, self.first_file)  # a model tells of the data


@dataclass(frozen=True)
class ExportSink(DataFileSink):
    """A file that the client exports from a store."""

    format: ExportedFormat

    def draft(self, job: "JobState", work: Job, model: Model, fetch: Fetch) -> tuple[Counts, Any]:
        writer = ZarrWriter(job.journal.folder / "store", job.lease)
        return write_store(work, model, fetch, writer), writer

    def publish(self, job: "JobState", result: FinishedFill) -> None:
        source, draft = result.work.source, job.export_folder() / self.path.name
        result.draft.commit(source, result.provenance)
        export = Export(open_store(result.draft.path), source, result.provenance)
        try:
            with result.work.executor.reporter.stage("Export", "cells") as bar:
                self.format.export(export, draft, bar)
        except OSError as error:
            raise StorageError(f"Cannot write {draft}: {error.strerror or error}.") from error
        job.begin()
        log_stage("Publish")
        job.lease.check()
        objects.publish(draft, self.path)


def _digest(request: Request, fingerprint: Fingerprint) -> str:
    text = json.dumps(request, sort_keys=True).encode()
    return hashlib.sha256(text + fingerprint.to_bytes()).hexdigest()
