"""A file as an output: a model, or data that is exported from a store. It appears in one step."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filler_dist.checkpoint.fingerprint import Fingerprint
from filler_dist.checkpoint.journal import Request
from filler_dist.display.progress import log_stage
from filler_dist.errors import InputError, StorageError, check_format
from filler_dist.io import model_file
from filler_dist.io.base import COMPRESSIONS, OUTPUT_FORMAT, Export, FileFormat, Format
from filler_dist.io.formats import ZARR, by_suffix
from filler_dist.io.zarr.contents import variables_in
from filler_dist.io.zarr.reader import open_store
from filler_dist.io.zarr.writer import ZarrWriter
from filler_dist.jobs.sink import DataSink, Finished, Result, Sink
from filler_dist.jobs.state import JobState
from filler_dist.jobs.store_sink import StoreSink
from filler_dist.model.model import Model
from filler_dist.storage import access, objects
from filler_dist.storage.guards import check_replaceable
from filler_dist.storage.lease import Lease
from filler_dist.storage.paths import AnyPath

# A Zarr folder under one of these names would be a surprise.
OTHER_SUFFIXES = (".h5", ".json", ".npy", ".npz", ".xls", ".xlsx", *COMPRESSIONS)


def sink_for(path: AnyPath, indicator: bool = False, drop_discarded: bool = False) -> DataSink:
    kind, suffix = by_suffix(path) or ZARR, path.suffix.lower()
    is_file = isinstance(kind, FileFormat)
    is_compressible = isinstance(kind, FileFormat) and kind.is_compressible and suffix != ".zip"
    if not (is_file or kind is ZARR) or (suffix in OTHER_SUFFIXES and not is_compressible):
        raise InputError(
            f"{path.name} cannot be written. End the output in .zarr, .nc, .csv, .tsv "
            "or .parquet; delimited text may add .gz, .bz2, .xz or .zst."
        )
    if drop_discarded and not kind.is_table:
        raise InputError(
            "--drop-discarded needs a CSV, TSV or Parquet output. In any other, discarded "
            "rows keep their place, and `discarded` marks them."
        )
    if not isinstance(kind, FileFormat):
        return StoreSink(path)
    kind.require()
    return ExportSink(path, kind, indicator, drop_discarded)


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
class ExportSink(FileSink, DataSink):
    file_format: FileFormat
    indicator: bool
    drop_discarded: bool

    @property
    def format(self) -> Format:
        return self.file_format

    def provenance(self, maybe_edited: bool = False) -> dict[str, Any]:
        if not objects.describe(self.path):
            return {}
        try:
            with objects.local_copy(self.path) as local:
                found = self.file_format.provenance(local, self.path, maybe_edited)
            version = int(found["filler_format"])
        except (OSError, ValueError, TypeError, KeyError):
            return {}
        check_format(self.path, version, OUTPUT_FORMAT)
        return found

    def strangers(self) -> list[str]:
        if not objects.describe(self.path) or not (found := self.file_format.variables(self.path)):
            return []
        if "filler_summary" not in (provenance := self.provenance()):  # it was converted from ours
            return found
        ours = variables_in(
            *(json.loads(provenance[f"filler_{x}"]) for x in ("summary", "settings"))
        )
        return [name for name in found if name not in ours]

    def writer(self, job: JobState, model: Model) -> ZarrWriter:
        return ZarrWriter(job.journal.folder / "store", job.lease)

    def commit(self, job: JobState, result: Result) -> None:
        work, record = (
            result.work,
            self.record(job.spec.request, result.fingerprint, result.summary),
        )
        result.commit_store(**record)
        filled, provenance = open_store(result.writer.place), result.provenance | record
        export = Export(
            filled, work.source, work.outputs, provenance, self.indicator, self.drop_discarded
        )
        draft, unit = (
            job.export_folder() / self.path.name,
            "rows" if self.format.is_table else "cells",
        )
        try:
            with work.run.reporter.stage("Export", unit) as advance:
                self.file_format.export(export, draft, advance)
        except OSError as error:
            raise StorageError(f"Cannot write {draft}: {error.strerror or error}.") from error
        job.begin()
        log_stage("Publish")
        job.lease.check()
        self.file_format.publish(draft, self.path, provenance)

    def model_path(self) -> AnyPath | None:
        return kept if objects.describe(kept := model_file.beside(self.path)) else None

    def keep_model(self, model: Model, is_given: bool, lease: Lease) -> None:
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
