"""A Zarr store, which is written in place."""

import posixpath
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import zarr

from filler_dist.checkpoint.journal import Journal
from filler_dist.display.progress import log_stage
from filler_dist.errors import InputError, listing
from filler_dist.io.formats import ZARR
from filler_dist.io.zarr import replacing
from filler_dist.io.zarr.extending import publish
from filler_dist.io.zarr.reader import open_store, quiet_zarr
from filler_dist.io.zarr.writer import lost_chunks
from filler_dist.jobs.sinks.base import Finished, FinishedFill
from filler_dist.jobs.sinks.manifests import DRAFT, LEDGER, LEDGER_ARRAYS, MANIFEST, ManifestSink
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


class StoreSink(ManifestSink):
    is_in_place = True
    format = ZARR

    @property
    def folder(self) -> AnyPath:
        return self.path / JOB_FOLDER

    def finished(self) -> Finished | None:
        if not (manifest := self._read_manifest()):
            found = (path for path in self._contents() if not replacing.is_litter(path.name))
            is_taken = objects.describe(self.path) or any(map(objects.exists, found))
            check_replaceable(self.path, ours=not is_taken, overwrite=True)
            return None
        if not manifest["complete"] or not any(objects.describe(self.path / n) for n in ROOT_FILES):
            return None
        return self._finished_with(manifest)

    def ledger_array(self, name: str) -> zarr.Array:
        array = zarr.open_array(PathStore(self.path / LEDGER_ARRAYS / name), mode="r")
        if can_list(self.path) and lost_chunks({name: array}):  # they would read as land
            raise FileNotFoundError(f"chunks of {name} are gone")
        return array

    def open(self) -> Source:
        """The consolidated metadata that an append writes would hide what others have added."""
        found, ours = open_store(self.path), {"", *self._read_manifest()["nodes"]}
        if added := [name for name in (*found.variables, *found.groups) if name not in ours]:
            raise InputError(
                f"Nothing was appended to {self.path}: it holds {listing(added, most=5)}, which "
                "filler did not write and cannot lengthen. Move that elsewhere."
            )
        return found

    def strangers(self) -> list[str]:
        return replacing.strangers_in(self.path, self._nodes(self._read_manifest()))

    def clear(self, job: "JobState", model: bytes) -> None:
        """At no moment does an old array open in part."""
        lease, request, manifest = job.lease, job.spec.request, self._read_manifest()
        old = self._nodes(manifest)
        kept = manifest.get("permissions") or replacing.note_modes(self.path, old or ())
        fields = {"request": request, "complete": False, "permissions": kept}
        is_vacant = not (manifest or self._contents() or objects.exists(self.path / LEDGER_ARRAYS))
        if not is_vacant:
            self._write_manifest(lease, self.path, **fields, nodes=old)
        log_stage("Clear")
        if not is_vacant:
            self._remove_contents(lease)
        objects.at_once(
            partial(self._write_manifest, lease, self.path, **fields, nodes=sorted(job.nodes)),
            partial(lease.write, self.path / JOB_MODEL, model),
        )

    def commit(self, job: "JobState", result: FinishedFill) -> None:
        """An append's draft is made whole first, so that any later job can publish the rest."""
        top, lease = result.draft.path, job.lease
        _, begun = objects.at_once(partial(self._write_rest, job, result), self._read_manifest)
        log_stage("Publish")
        nodes, modes = begun.get("nodes"), begun.get("permissions", {})
        modes = replacing.note_modes(self.path, nodes or ()) if job.append else modes
        for folder in (top, top / LEDGER_ARRAYS):
            replacing.restore_modes(folder, modes)
        self._complete(job, result, nodes=nodes)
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

    def abandon(self, lease: Lease) -> None:
        if not self.strangers():
            self._remove_contents(lease)
            objects.remove(self.path, [JOB_MODEL, LEDGER, MANIFEST], lease.check)

    def _publishing(self, lease: Lease | None = None) -> list[Journal]:
        journals = Journal.all(self.journals, lease) if can_list(self.path) else []
        return [journal for journal in journals if journal.has(f"{DRAFT}/{MANIFEST}")]

    def _attributes(self) -> dict[str, Any]:
        return dict(zarr.open_group(PathStore(self.path), mode="r").attrs)

    def _begin(self, job: "JobState", model: bytes) -> AnyPath:
        job.begin(model)
        return self.path

    def _read(self, name: str) -> bytes | None:
        return objects.read(self.path / name)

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
        if not isinstance(self.path, Path):
            objects.each(partial(_remove_node, lease), self._contents())
            return
        for path in self._contents():
            (trash := Path(str(lease.folder), "trash")).mkdir()
            Path(str(path)).rename(trash / path.name)
            objects.remove_tree(trash)

    def _contents(self) -> list[AnyPath]:
        return [self.path / name for name in objects.children(self.path) if name != JOB_FOLDER]


def _remove_node(lease: Lease, path: AnyPath) -> None:
    """From an object store: its metadata first."""
    if objects.describe(path):
        objects.remove(path.parent, [path.name], lease.check)
        return
    names = (entry.name for entry in objects.walk(path))
    metadata = [name for name in names if posixpath.basename(name) in METADATA_FILES]
    objects.remove(path, metadata, lease.check)
    objects.remove_tree(path, lease.check)
