"""What is at OUT, and how a job replaces it: a Zarr store in place, a file in one step."""

import hashlib
import json
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import zarr

from filler_dist.checkpoint.identity import Fingerprint, differences
from filler_dist.checkpoint.journal import Request, read_versioned
from filler_dist.display.progress import log_stage
from filler_dist.errors import InputError, StorageError, check_format
from filler_dist.io import model_file
from filler_dist.io.base import COMPRESSIONS, OUTPUT_FORMAT, Export, FileFormat
from filler_dist.io.formats import ZARR, by_suffix
from filler_dist.io.zarr import replacing
from filler_dist.io.zarr.reader import open_store, quiet_zarr
from filler_dist.io.zarr.writer import ZarrWriter
from filler_dist.model.model import Model
from filler_dist.pipeline import Workload
from filler_dist.storage import access, objects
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
# A Zarr folder under one of these names would be a surprise.
OTHER_SUFFIXES = (".h5", ".json", ".npy", ".npz", ".xls", ".xlsx", *COMPRESSIONS)


@dataclass(frozen=True)
class Finished:
    """What a finished output says of the job that made it."""

    summary: dict[str, Any]
    # In words, how a request and an input differ from the job's. Nothing, if they do not.
    differences: Callable[[Request, list[AnyPath]], str]


class FinishedFill(NamedTuple):
    """What a job has to commit."""

    work: Workload
    model: Model
    writer: ZarrWriter  # whose arrays are complete
    fingerprint: Fingerprint
    summary: dict[str, Any]
    provenance: dict[str, Any]


@dataclass(frozen=True)
class Sink(ABC):
    path: AnyPath

    # Then the old output must go before the new one is written, and a failed one is cleared away.
    is_in_place: ClassVar[bool] = False

    @property
    def folder(self) -> AnyPath:
        """Where jobs keep their state."""
        return self.path.with_name(f".{self.path.name}.filler")

    @property
    def leases(self) -> AnyPath:
        return self.folder / "leases"

    @property
    def journals(self) -> AnyPath:
        return self.folder / "journals"

    @abstractmethod
    def finished(self) -> Finished | None:
        """Refuses a path that holds something of somebody else's."""

    def strangers(self) -> list[str]:
        """What has been added to an output of ours, and would be lost with it."""
        return []

    def check_ours(self) -> None:
        replacing.refuse_strangers(self.path, self.strangers())

    def clear(self, job: "JobState", model: bytes) -> None:  # noqa: B027
        """Make room for what is written in place."""

    def abandon(self, lease: Lease) -> None:  # noqa: B027
        """Remove what a job that cannot go on has written in place."""


class StoreSink(Sink):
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

        def compare(request: Request, inputs: list[AnyPath]) -> str:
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

    def writer(self, job: "JobState", model: Model) -> ZarrWriter:
        job.begin(model_file.dumps(model))
        return ZarrWriter(self.path, job.lease)

    def commit(self, job: "JobState", result: FinishedFill) -> None:
        result.writer.commit(result.work.source, result.provenance)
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


class FileSink(Sink):
    """A file carries its own record, so nothing need stay beside it. This one is a model."""

    def provenance(self, maybe_edited: bool = False) -> dict[str, Any]:
        return model_file.metadata_of(self.path)

    def finished(self) -> Finished | None:
        if not objects.exists(self.path):
            return None
        provenance = self.provenance() if objects.describe(self.path) else {}
        check_replaceable(self.path, ours=bool(provenance), overwrite=True)

        def compare(request: Request, inputs: list[AnyPath]) -> str:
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
class ExportSink(FileSink):
    """Data that is exported from a store."""

    format: FileFormat
    indicator: bool
    drop_discarded: bool

    def provenance(self, maybe_edited: bool = False) -> dict[str, Any]:
        if not objects.describe(self.path):
            return {}
        try:
            with objects.local_copy(self.path) as local:
                found = self.format.provenance(local, self.path, maybe_edited)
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

    def writer(self, job: "JobState", model: Model) -> ZarrWriter:
        return ZarrWriter(job.journal.folder / "store", job.lease)

    def commit(self, job: "JobState", result: FinishedFill) -> None:
        work = result.work
        record = self.record(job.spec.request, result.fingerprint, result.summary)
        result.writer.commit(work.source, provenance := result.provenance | record)
        store, shape = open_store(result.writer.path), (self.indicator, self.drop_discarded)
        export = Export(store, work.source, work.outputs, provenance, *shape)
        unit = "rows" if self.format.is_table else "cells"
        draft = job.export_folder() / self.path.name
        try:
            with work.executor.reporter.stage("Export", unit) as bar:
                self.format.export(export, draft, bar)
        except OSError as error:
            raise StorageError(f"Cannot write {draft}: {error.strerror or error}.") from error
        job.begin()
        log_stage("Publish")
        job.lease.check()
        self.format.publish(draft, self.path, provenance)
        job.is_committed = True
        self._keep_model(result.model, provenance["filler_model"] == "given", job.lease)

    def model_path(self) -> AnyPath | None:
        return kept if objects.describe(kept := model_file.beside(self.path)) else None

    def _keep_model(self, model: Model, is_given: bool, lease: Lease) -> None:
        """For a later report: on a GPU, a second fit need not give the same weights."""
        kept = model_file.beside(self.path)
        if not is_given and model.is_trained:
            lease.write(kept, model_file.dumps(model))
        elif objects.describe(kept) and model_file.metadata_of(kept).get("sha256") != model.digest:
            objects.remove(kept.parent, [kept.name], lease.check)  # unless it is the given one
        if isinstance(kept, Path) and isinstance(self.path, Path):
            access.inherit(kept, self.path)  # a model tells of the data


def _digest(request: Request, fingerprint: Fingerprint) -> str:
    text = json.dumps(request, sort_keys=True).encode()
    return hashlib.sha256(text + fingerprint.to_bytes()).hexdigest()


DataSink = StoreSink | ExportSink


def sink_for(path: AnyPath, indicator: bool = False, drop_discarded: bool = False) -> DataSink:
    kind, suffix = by_suffix(path) or ZARR, path.suffix.lower()
    if isinstance(kind, FileFormat):
        is_known = suffix in kind.suffixes or (kind.is_compressible and suffix != ".zip")
    else:
        is_known = kind is ZARR and suffix not in OTHER_SUFFIXES
    if not is_known:
        raise InputError(
            f"{path.name} cannot be written. End the output in .zarr, .nc, .csv, .tsv "
            "or .parquet; delimited text may add .gz, .bz2, .xz or .zst."
        )
    if drop_discarded and not kind.is_table:
        raise InputError(
            "--drop-discarded needs a CSV, TSV or Parquet output. In any other, discarded "
            "rows keep their place, and `discarded` marks them."
        )
    kind.require()
    if isinstance(kind, FileFormat):
        return ExportSink(path, kind, indicator, drop_discarded)
    return StoreSink(path)
