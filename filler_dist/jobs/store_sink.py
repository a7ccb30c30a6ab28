"""A Zarr store as an output. It is written in place, and its metadata comes last."""

import json
import posixpath
from contextlib import suppress
from pathlib import Path
from typing import Any

import zarr

from filler_dist.checkpoint.fingerprint import Fingerprint
from filler_dist.checkpoint.journal import Request, read_versioned
from filler_dist.checkpoint.requests import differences
from filler_dist.display.progress import log_stage
from filler_dist.errors import listing
from filler_dist.io import model_file
from filler_dist.io.base import OUTPUT_FORMAT, Format
from filler_dist.io.formats import ZARR
from filler_dist.io.zarr import contents, permissions
from filler_dist.io.zarr.reader import quiet_zarr
from filler_dist.io.zarr.writer import ZarrWriter, lost_chunks
from filler_dist.jobs.sink import DataSink, Finished, Result
from filler_dist.jobs.state import JobState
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

FORMAT_KEY = "filler_dist_output"


class StoreSink(DataSink):
    is_in_place = True

    @property
    def format(self) -> Format:
        return ZARR

    @property
    def folder(self) -> AnyPath:
        return self.path / JOB_FOLDER

    @property
    def _manifest(self) -> AnyPath:
        return self.folder / "manifest.json"

    def finished(self) -> Finished | None:
        if not (manifest := self._read_manifest()):
            found = (path for path in self._contents() if not contents.is_litter(path.name))
            is_taken = objects.describe(self.path) or any(map(objects.exists, found))
            check_replaceable(self.path, ours=not is_taken, overwrite=True)
            return None
        if not manifest["complete"] or not any(objects.describe(self.path / n) for n in ROOT_FILES):
            return None

        def compare(request: Request, inputs: list[AnyPath]) -> str:
            saved = Fingerprint.from_bytes(objects.read(self.folder / "fingerprint") or b"")
            return differences(manifest["request"], request, lambda: saved.changes(inputs))

        return Finished(manifest["summary"], compare)

    def strangers(self) -> list[str]:
        return contents.strangers_in(self.path, self._nodes(self._read_manifest()))

    def clear(self, job: JobState, model: bytes) -> None:
        """At no moment does an old array open in part."""
        lease, request, manifest = job.lease, job.spec.request, self._read_manifest()
        old = self._nodes(manifest)
        kept = manifest.get("permissions") or permissions.note(self.path, old or ())
        fields = {"request": request, "complete": False, "permissions": kept}
        self._write_manifest(lease, **fields, nodes=old)
        log_stage("Clear")
        self._remove_contents(lease)
        self._write_manifest(lease, **fields, nodes=sorted(job.nodes))
        lease.write(self.path / JOB_MODEL, model)

    def writer(self, job: JobState, model: Model) -> ZarrWriter:
        job.begin(model_file.dumps(model))
        return ZarrWriter(self.path, job.lease)

    def commit(self, job: JobState, result: Result) -> None:
        result.commit_store()
        log_stage("Publish")
        begun, lease = self._read_manifest(), job.lease
        permissions.restore(self.path, begun.get("permissions", {}))
        lease.write(self.folder / "fingerprint", result.fingerprint.to_bytes())
        fields = {"request": job.spec.request, "complete": True, "summary": result.summary}
        self._write_manifest(lease, **fields, nodes=begun.get("nodes"))

    def provenance(self, maybe_edited: bool = False) -> dict[str, Any]:
        if not (objects.exists(self.folder) and self.finished()):
            return {}
        return dict(zarr.open_group(PathStore(self.path), mode="r").attrs)

    def model_path(self) -> AnyPath:
        return self.path

    def flaws(self, output: Source) -> list[str]:
        lost = can_list(self.path) and lost_chunks(output.arrays)
        return [f"chunks of {listing(lost)} are gone"] if lost else []

    def abandon(self, lease: Lease) -> None:
        if not self.strangers():
            self._remove_contents(lease)
            own = [JOB_MODEL, f"{JOB_FOLDER}/{self._manifest.name}"]
            objects.remove(self.path, own, lease.check)

    def _nodes(self, manifest: dict[str, Any]) -> list[str] | None:
        """The arrays and groups that the job wrote. Release 0.1.0 names them only in a summary."""
        if manifest.get("nodes") is not None or "summary" not in manifest:
            return manifest.get("nodes")
        nodes = contents.variables_in(manifest["summary"], manifest["request"]["options"])
        with suppress(OSError, ValueError), quiet_zarr():
            root = zarr.open_group(PathStore(self.path), mode="r", use_consolidated=True)
            nodes |= {name for name, x in root.members(max_depth=None) if isinstance(x, zarr.Group)}
        return sorted(nodes)

    def _remove_contents(self, lease: Lease) -> None:
        objects.remove(self.path, METADATA_FILES, lease.check)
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
        data = objects.read(self._manifest)
        return (
            {} if data is None else read_versioned(self._manifest, data, FORMAT_KEY, OUTPUT_FORMAT)
        )

    def _write_manifest(self, lease: Lease, **fields: Any) -> None:
        lease.write(
            self._manifest, json.dumps({FORMAT_KEY: OUTPUT_FORMAT, **fields}, indent=2).encode()
        )
