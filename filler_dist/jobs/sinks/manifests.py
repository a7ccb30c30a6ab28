"""What a Zarr store and an Icechunk branch share: the job's own files, kept with the arrays."""

import json
from abc import abstractmethod
from functools import partial
from typing import TYPE_CHECKING, Any
from zipfile import BadZipFile

from filler_dist.checkpoint.identity import Fingerprint, Watched, differences
from filler_dist.checkpoint.journal import Request, read_versioned
from filler_dist.errors import InputError
from filler_dist.io import model_file
from filler_dist.io.base import OUTPUT_FORMAT
from filler_dist.io.zarr.extending import DraftWriter
from filler_dist.io.zarr.writer import ZarrWriter
from filler_dist.jobs.appending.ledger import Ledger, keep_arrays
from filler_dist.jobs.sinks.arrays import write_store
from filler_dist.jobs.sinks.base import (
    Counts,
    Earlier,
    Fetch,
    Finished,
    FinishedFill,
    GrowingSink,
    Job,
)
from filler_dist.model.model import Model
from filler_dist.storage import objects
from filler_dist.storage.lease import Lease
from filler_dist.storage.paths import AnyPath
from filler_dist.storage.repositories import Place
from filler_dist.storage.zarr_store import JOB_FOLDER

if TYPE_CHECKING:
    from filler_dist.jobs.state import JobState

FORMAT_KEY = "filler_dist_output"
# From the top of the store, or of a draft.
MANIFEST, FINGERPRINT = f"{JOB_FOLDER}/manifest.json", f"{JOB_FOLDER}/fingerprint"
LEDGER, LEDGER_ARRAYS = f"{JOB_FOLDER}/ledger.npz", f"{JOB_FOLDER}/ledger"
DRAFT = "draft"  # in a journal. It is whole once it has a manifest.


class ManifestSink(GrowingSink):
    def earlier(self) -> Earlier | None:
        if not self.finished():
            return None
        manifest, own = self._read_manifest(), self._attributes().items()
        provenance = {key: value for key, value in own if key.startswith("filler_")}
        return Earlier(manifest["request"], manifest["summary"], provenance, self._fingerprint())

    def ledger(self) -> Ledger | None:
        if not (data := self._read(LEDGER)) or not self.provenance():
            return None
        try:
            return Ledger.from_bytes(data, self.ledger_array)
        except (BadZipFile, FileNotFoundError, KeyError, ValueError) as error:
            raise InputError(
                f"The ledger in {self.path / JOB_FOLDER} is damaged ({error}). Restore it, or fill "
                "the output anew with --overwrite."
            ) from None

    def model(self) -> Model:
        return model_file.load(self.place)

    def model_path(self) -> Place:
        return self.place

    def draft(self, job: "JobState", work: Job, model: Model, fetch: Fetch) -> tuple[Counts, Any]:
        if append := job.append:
            draft = DraftWriter(job.journal.folder / DRAFT, job.lease, append.output)
            return write_store(work, model, fetch, draft, append.ledger.with_gaps), draft
        writer = ZarrWriter(self._begin(job, model_file.dumps(model.kept)), job.lease)
        return write_store(work, model, fetch, writer), writer

    @abstractmethod
    def _begin(self, job: "JobState", model: bytes) -> AnyPath:
        """Where a job that is no append writes, with the model already there."""

    @abstractmethod
    def _read(self, name: str) -> bytes | None: ...

    @abstractmethod
    def _attributes(self) -> dict[str, Any]:
        """The root's."""

    def _finished_with(self, manifest: dict[str, Any]) -> Finished:
        def compare(request: Request, inputs: list[Watched]) -> str:
            saved = self._fingerprint()
            return differences(manifest["request"], request, lambda: saved.changes(inputs))

        return Finished(manifest["summary"], compare)

    def _write_rest(self, job: "JobState", result: FinishedFill) -> None:
        """All that follows the chunks, but for the manifest."""
        top, lease = result.draft.path, job.lease
        if ledger := result.ledger:
            kept = job.append.ledger if job.append else None
            keep_arrays(ledger, kept, ZarrWriter(top / LEDGER_ARRAYS, lease), result.work.executor)
            settle_ledger = partial(lease.write, top / LEDGER, ledger.to_bytes())
        else:
            settle_ledger = partial(objects.remove, top, [LEDGER], lease.check)
        objects.at_once(
            partial(result.draft.commit, result.work.source, result.provenance),
            partial(lease.write, top / FINGERPRINT, result.fingerprint.to_bytes()),
            settle_ledger,
        )

    def _complete(self, job: "JobState", result: FinishedFill, **fields: Any) -> None:
        fields |= {"request": job.spec.output_request, "complete": True, "summary": result.summary}
        self._write_manifest(job.lease, result.draft.path, **fields)

    def _fingerprint(self) -> Fingerprint:
        return Fingerprint.from_bytes(self._read(FINGERPRINT) or b"")

    def _read_manifest(self) -> dict[str, Any]:
        if (data := self._read(MANIFEST)) is None:
            return {}
        return read_versioned(self.path / MANIFEST, data, FORMAT_KEY, OUTPUT_FORMAT)

    def _write_manifest(self, lease: Lease, top: AnyPath, **fields: Any) -> None:
        text = json.dumps({FORMAT_KEY: OUTPUT_FORMAT, **fields}, indent=2)
        lease.write(top / MANIFEST, text.encode())
