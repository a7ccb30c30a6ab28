"""A Zarr store, which is written in place."""

import json
import posixpath
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import zarr

from filler_dist.blocks.passes import ArraySpec
from filler_dist.checkpoint.identity import Fingerprint, Watched, differences
from filler_dist.checkpoint.journal import Request, read_versioned
from filler_dist.display.progress import log_stage
from filler_dist.io import model_file
from filler_dist.io.base import OUTPUT_FORMAT
from filler_dist.io.formats import ZARR
from filler_dist.io.zarr import replacing
from filler_dist.io.zarr.draws import DrawView
from filler_dist.io.zarr.reader import quiet_zarr
from filler_dist.io.zarr.writer import ZarrWriter, copied_spec, without_implicit_markers
from filler_dist.jobs.sinks.base import Counts, DataSink, Fetch, Finished, FinishedFill, Job
from filler_dist.layouts.base import PlannedGroup
from filler_dist.model.model import Model
from filler_dist.outputs import outputs_of
from filler_dist.pipeline.fill import FillCounts, fill_pass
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
)

if TYPE_CHECKING:
    from filler_dist.jobs.state import JobState

FORMAT_KEY = "filler_dist_output"


class StoreSink(DataSink):
    is_in_place = True
    format = ZARR

    @property
    def folder(self) -> AnyPath:
        return self.path / JOB_FOLDER

    @property
    def _manifest(self) -> AnyPath:
        return self.folder / "manifest.json"

    def finished(self) -> Finished | None:
        if not (manifest := self._read_manifest()):
            found = (path for path in self._contents() if not replacing.is_litter(path.name))
            is_taken = objects.describe(self.path) or any(map(objects.exists, found))
            check_replaceable(self.path, ours=not is_taken, overwrite=True)
            return None
        if not manifest["complete"] or not any(objects.describe(self.path / n) for n in ROOT_FILES):
            return None

        def compare(request: Request, inputs: list[Watched]) -> str:
            saved = Fingerprint.from_bytes(objects.read(self.folder / "fingerprint") or b"")
            return differences(manifest["request"], request, lambda: saved.changes(inputs))

        return Finished(manifest["summary"], compare)

    def strangers(self) -> list[str]:
        return replacing.strangers_in(self.path, self._nodes(self._read_manifest()))

    def clear(self, job: "JobState", model: bytes) -> None:
        """At no moment does an old array open in part."""
        lease, request, manifest = job.lease, job.spec.request, self._read_manifest()
        old = self._nodes(manifest)
        kept = manifest.get("permissions") or replacing.note_modes(self.path, old or ())
        fields = {"request": request, "complete": False, "permissions": kept}
        self._write_manifest(lease, **fields, nodes=old)
        log_stage("Clear")
        self._remove_contents(lease)
        self._write_manifest(lease, **fields, nodes=sorted(job.nodes))
        lease.write(self.path / JOB_MODEL, model)

    def draft(self, job: "JobState", work: Job, model: Model, fetch: Fetch) -> tuple[Counts, Any]:
        job.begin(model_file.dumps(model.kept))
        return write_store(work, model, fetch, writer := ZarrWriter(self.path, job.lease)), writer

    def commit(self, job: "JobState", result: FinishedFill) -> None:
        result.draft.commit(result.work.source, result.provenance)
        log_stage("Publish")
        begun, lease = self._read_manifest(), job.lease
        replacing.restore_modes(self.path, begun.get("permissions", {}))
        lease.write(self.folder / "fingerprint", result.fingerprint.to_bytes())
        fields = {"request": job.spec.request, "complete": True, "summary": result.summary}
        self._write_manifest(lease, **fields, nodes=begun.get("nodes"))
        job.is_committed = True

    def provenance(self, maybe_edited: bool = False) -> dict[str, Any]:
        if not (objects.exists(self.folder) and self.finished()):
            return {}
        return dict(zarr.open_group(PathStore(self.path), mode="r").attrs)

    def model_path(self) -> AnyPath:
        return self.path

    def abandon(self, lease: Lease) -> None:
        if not self.strangers():
            self._remove_contents(lease)
            own = [JOB_MODEL, f"{JOB_FOLDER}/{self._manifest.name}"]
            objects.remove(self.path, own, lease.check)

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

    def _write_manifest(self, lease: Lease, **fields: Any) -> None:
        text = json.dumps({FORMAT_KEY: OUTPUT_FORMAT, **fields}, indent=2)
        lease.write(self._manifest, text.encode())


def write_store(work: Job, model: Model, fetch: Fetch, writer: ZarrWriter) -> Counts:
    """Every array of the output: those that the fill writes, and copies of the others."""
    source, create = work.source, writer.like(work.source)
    counts = {group.number: _write_group(group, model, fetch, writer) for group in work.groups}
    if draws := work.settings.draws:
        writer.number_draws(source, draws)
    copies = [copied_spec(source.variables[x], work.settings) for x in work.arrangement.copied]
    work.executor.copy("rest", copies, source.arrays, {x.variable.name: create(x) for x in copies})
    return counts


def _write_group(group: PlannedGroup, model: Model, fetch: Fetch, writer: ZarrWriter) -> FillCounts:
    """What is the same in every draw is written with the first, and so are the counts taken."""
    source, draws = group.source, group.settings.draws
    drawn = {x.key for x in outputs_of(group.layout) if draws and x.is_drawn}

    def create(spec: ArraySpec, draw: int | None = None) -> Any:
        if spec.key not in drawn:
            return writer.like(source)(spec)
        return DrawView(writer.like(source, draws)(spec), draw or 0)

    counts = []
    for one in group.completions():
        task, specs = fill_pass(one, model, fetch)
        wanted = [spec for spec in specs if spec.key in drawn or not one.draw]
        _, total = one.executor.write(task, wanted, partial(create, draw=one.draw))
        counts.append(total.result())
    for spec in specs:
        if spec.like not in counts[0].with_gaps and (plain := without_implicit_markers(spec)):
            create(plain)
    return counts[0]
