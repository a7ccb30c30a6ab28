"""Parquet and delimited text. Their libraries come with an extra, and are imported on first use."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from filler_dist.errors import InputError
from filler_dist.io.base import OUTPUT_FORMAT, Export, FileFormat, Opening
from filler_dist.methods.base import Progress
from filler_dist.outputs.base import OutputVar
from filler_dist.source import Source
from filler_dist.storage import objects
from filler_dist.storage.paths import AnyPath


class TableFormat(FileFormat):
    is_table = True
    libraries, extra = ("pyarrow", "clevercsv"), "tables"

    def check(self, source: Source, outputs: Sequence[OutputVar]) -> None:
        if not source.is_table:
            raise InputError(f"Only a table can be written as {self.name}. Use .zarr or .nc.")


class Parquet(TableFormat):
    name = "Parquet"
    suffixes = ".parquet", ".pq"

    def open(self, files: list[Any], opening: Opening) -> Source:
        from filler_dist.io.tables.parquet import ParquetTable
        from filler_dist.io.tables.staging import stage

        return stage(ParquetTable(files, opening), files, opening)

    def export(self, export: Export, draft: Path, progress: Progress) -> None:
        from filler_dist.io.tables.export import FilledTable, write_parquet

        write_parquet(FilledTable(export, progress), draft)

    def provenance(self, local: Path, path: AnyPath, maybe_edited: bool) -> dict[str, Any]:
        from pyarrow.parquet import read_schema

        metadata = read_schema(local).metadata or {}
        return {k.decode(): x.decode() for k, x in metadata.items() if k.startswith(b"filler_")}

    def variables(self, path: AnyPath) -> list[str]:
        from pyarrow.parquet import read_schema

        with objects.local_copy(path) as local:
            return list(read_schema(local).names)


class Delimited(TableFormat):
    """Text has no room for metadata, so its provenance goes in a hidden receipt beside it."""

    name = "delimited text"
    suffixes = ".csv", ".tsv", ".tab", ".txt", ".data", ".dat"
    is_compressible = True

    def open(self, files: list[Any], opening: Opening) -> Source:
        from filler_dist.io.tables.delimited import TextTable
        from filler_dist.io.tables.staging import stage

        return stage(TextTable(files, opening), files, opening)

    def check(self, source: Source, outputs: Sequence[OutputVar]) -> None:
        """It has no way to mark a value as text, short of changing it."""
        super().check(source, outputs)
        if formula := getattr(source.origin, "formula", None):
            raise InputError(
                f"The table holds the text {formula[:60]!r}, which a spreadsheet would run as a "
                "formula if it came from a CSV file. Write Parquet or Zarr."
            )

    def export(self, export: Export, draft: Path, progress: Progress) -> None:
        from filler_dist.io.tables.export import FilledTable
        from filler_dist.io.tables.to_text import write_text

        write_text(FilledTable(export, progress), draft)

    def provenance(self, local: Path, path: AnyPath, maybe_edited: bool) -> dict[str, Any]:
        found = dict(json.loads(objects.read(_receipt(path)) or "{}"))
        # A later release's receipt may say it otherwise.
        is_newer = int(found["filler_format"]) > OUTPUT_FORMAT
        return found if is_newer or maybe_edited or found.get("sha256") == _sha256(local) else {}

    def publish(self, draft: Path, path: AnyPath, provenance: dict[str, Any]) -> None:
        objects.write(_receipt(path), json.dumps(provenance | {"sha256": _sha256(draft)}).encode())
        super().publish(draft, path, provenance)


def _receipt(path: AnyPath) -> AnyPath:
    return path.with_name(f".{path.name}.filler.json")


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
