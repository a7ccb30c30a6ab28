"""A Zarr store, which is written in place."""

import json
import posixpath
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import zarr

from filler_dist.checkpoint.identity import Fingerprint, Watched, differences
from filler_dist.checkpoint.journal import Journal, Request, read_versioned
from filler_dist.display.progress import log_stage
from filler_dist.io import model_file
from filler_dist.io.base import OUTPUT_FORMAT
from filler_dist.io.formats import ZARR
from filler_dist.io.zarr import replacing
from filler_dist.io.zarr.extending import DraftWriter, publish
from filler_dist.io.zarr.reader import open_store, quiet_zarr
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
from filler_dist.source import Source
from filler_dist.storage import objects
from filler_dist.storage.guards import check_replaceable
from filler_dist.storage.lease import Lease
from filler_dist.storage.paths import AnyPath
from filler_dist.storage.zarr_store import (
    JOB_FOLDER,
    JOB_MODEL,
    METADATA_FILES,
    ROOT_FILES,
    PathStore,
    can_list,
)

if TYPE_CHECKING:
    from filler_dist.jobs.state import JobState

FORMAT_KEY = "filler_dist_output"
# From the top of the store, or of an append's draft.
MANIFEST, FINGERPRINT = f"{JOB_FOLDER}/manifest.json", f"{JOB_FOLDER}/fingerprint"
LEDGER, LEDGER_ARRAYS = f"{JOB_FOLDER}/ledger.npz", f"{JOB_FOLDER}/ledger"
DRAFT = "draft"  # in a journal. It is whole once it has a manifest.


class StoreSink(GrowingSink):
    is_in_place = True
    format = ZARR

    @property
    def folder(self) -> AnyPath:
        return self.path / JOB_FOLDER

    @property
    def _manifest(self) -> AnyPath:
        return self.path / MANIFEST

    def finished(self) -> Finished | None:
        if not (manifest := self._read_manifest()):
            found = (path for path in self._contents() if not replacing.is_litter(path.name))
            is_taken = objects.describe(self.path) or any(map(objects.exists, found))
            check_replaceable(self.path, ours=not is_taken, overwrite=True)
            return None
        if not manifest["complete"] or not any(objects.describe(self.path / n) for n in ROOT_FILES):
            return None

        def compare(request: Request, inputs: list[Watched]) -> str:
            saved = self._fingerprint()
            return differences(manifest["request"], request, lambda: saved.changes(inputs))

        return Finished(manifest["summary"], compare)

    def earlier(self) -> Earlier | None:
        if not self.finished():
            return None
        manifest, own = self._read_manifest(), self._attributes().items()
        provenance = {key: value for key, value in own if key.startswith("filler_")}
        return Earlier(manifest["request"], manifest["summary"], provenance, self._fingerprint())

    def ledger(self) -> Ledger | None:
        if not (data := objects.read(self.path / LEDGER)) or not self.provenance():
            return None
        return Ledger.from_bytes(data, self.ledger_array)

    def ledger_array(self, name: str) -> zarr.Array:
        return zarr.open_array(PathStore(self.path / LEDGER_ARRAYS / name), mode="r")

    def model(self) -> Model:
        return model_file.load(self.path)

    def open(self) -> Source:
        return open_store(self.path)

    def strangers(self) -> list[str]:
        return replacing.strangers_in(self.path, self._nodes(self._read_manifest()))

    def clear(self, job: "JobState", model: bytes) -> None:
        """At no moment does an old array open in part."""
        lease, request, manifest = job.lease, job.spec.request, self._read_manifest()
        old = self._nodes(manifest)
        kept = manifest.get("permissions") or replacing.note_modes(self.path, old or ())
        fields = {"request": request, "complete": False, "permissions": kept}
        self._write_manifest(lease, self.path, **fields, nodes=old)
        log_stage("Clear")
        self._remove_contents(lease)
        self._write_manifest(lease, self.path, **fields, nodes=sorted(job.nodes))
        lease.write(self.path / JOB_MODEL, model)

    def draft(self, job: "JobState", work: Job, model: Model, fetch: Fetch) -> tuple[Counts, Any]:
        if append := job.append:
            draft = DraftWriter(job.journal.folder / DRAFT, job.lease, append.output.arrays)
            return write_store(work, model, fetch, draft, append.ledger.with_gaps), draft
        job.begin(model_file.dumps(model.kept))
        return write_store(work, model, fetch, writer := ZarrWriter(self.path, job.lease)), writer

    def commit(self, job: "JobState", result: FinishedFill) -> None:
        """An append's draft is made whole first, so that any later job can publish the rest."""
        top, lease, begun = result.draft.path, job.lease, self._read_manifest()
        if ledger := result.ledger:
            kept = job.append.ledger if job.append else None
            keep_arrays(ledger, kept, ZarrWriter(top / LEDGER_ARRAYS, lease), result.work.executor)
            lease.write(top / LEDGER, ledger.to_bytes())
        else:
            objects.remove(top, [LEDGER], lease.check)
        result.draft.commit(result.work.source, result.provenance)
        log_stage("Publish")
        lease.write(top / FINGERPRINT, result.fingerprint.to_bytes())
        nodes, modes = begun.get("nodes"), begun.get("permissions", {})
        replacing.restore_modes(
            top, replacing.note_modes(self.path, nodes or ()) if job.append else modes
        )
        fields = {"request": job.spec.output_request, "complete": True, "summary": result.summary}
        self._write_manifest(lease, top, **fields, nodes=nodes)
        if job.append:
            self.publish(top, lease)
        job.is_committed = True

    def publish(self, draft: AnyPath, lease: Lease) -> None:
        """An append's draft has the objects that are new or changed, under their final names."""
        publish(draft, self.path, lease, last=MANIFEST)

    def recover(self, lease: Lease) -> None:
        for journal in self._publishing(lease):
            self.publish(journal.folder / DRAFT, lease)
            journal.remove()

    def provenance(self, maybe_edited: bool = False) -> dict[str, Any]:
        if not (objects.exists(self.folder) and self.finished()) or self._publishing():
            return {}
        return self._attributes()

    def model_path(self) -> AnyPath:
        return self.path

    def abandon(self, lease: Lease) -> None:
        if not self.strangers():
            self._remove_contents(lease)
            objects.remove(self.path, [JOB_MODEL, LEDGER, MANIFEST], lease.check)

    def _publishing(self, lease: Lease | None = None) -> list[Journal]:
        journals = Journal.all(self.journals, lease) if can_list(self.path) else []
        return [journal for journal in journals if journal.has(f"{DRAFT}/{MANIFEST}")]

    def _attributes(self) -> dict[str, Any]:
        return dict(zarr.open_group(PathStore(self.path), mode="r").attrs)

    def _fingerprint(self) -> Fingerprint:
        return Fingerprint.from_bytes(objects.read(self.path / FINGERPRINT) or b"")

    def _nodes(self, manifest: dict[str, Any]) -> list[str] | None:
        """The arrays and groups that the job wrote. Release 0.1.0 names them only in a summary."""
        if manifest.get("nodes") is not None or "summary" not in manifest:
            return manifest.get("nodes")
        nodes = replacing.variables_in(manifest["summary"], manifest["request"]["options"])
        with suppress(OSError, ValueError), quiet_zarr():
            root = zarr.open_group(PathStore(self.path), mode="r", use_consolidated=True)
            nodes |= {name for name, x in root.members(max_depth=None) if isinstance(x, zarr.Group)}
        return sorted(nodes)

    def _remove_contents(self, lease: Lease) -> None:
        objects.remove(self.path, METADATA_FILES, lease.check)
        objects.remove_tree(self.path / LEDGER_ARRAYS, lease.check)
        for path in self._contents():
            if isinstance(path, Path):
                (trash := Path(str(lease.folder), "trash")).mkdir()
                path.rename(trash / path.name)
                objects.remove_tree(trash)
            elif objects.describe(path):
                objects.remove(self.path, [path.name], lease.check)
            else:
                names = (entry.name for entry in objects.walk(path))
                metadata = [name for name in names if posixpath.basename(name) in METADATA_FILES]
                objects.remove(path, metadata, lease.check)
                objects.remove_tree(path, lease.check)

    def _contents(self) -> list[AnyPath]:
        return [self.path / name for name in objects.children(self.path) if name != JOB_FOLDER]

    def _read_manifest(self) -> dict[str, Any]:
        if (data := objects.read(self._manifest)) is None:
            return {}
        return read_versioned(self._manifest, data, FORMAT_KEY, OUTPUT_FORMAT)

    def _write_manifest(self, lease: Lease, top: AnyPath, **fields: Any) -> None:
        text = json.dumps({FORMAT_KEY: OUTPUT_FORMAT, **fields}, indent=2)
        lease.write(top / MANIFEST, text.encode())
