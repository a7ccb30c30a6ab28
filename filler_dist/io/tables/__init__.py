"""Parquet and delimited text. Their libraries come with an extra, and are imported on first use."""

import hashlib
import json
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from filler_dist.errors import InputError, StorageError
from filler_dist.io.base import OUTPUT_FORMAT, FileFormat, Opening
from filler_dist.io.tables.columns import open_table
from filler_dist.io.tables.table import GAP_SPELLINGS, Table, TableWriter
from filler_dist.outputs.base import OutputVar
from filler_dist.source import Source
from filler_dist.storage import objects
from filler_dist.storage.paths import AnyPath

DIGEST_BYTES = 2**23


class TableFormat(FileFormat):
    """The workers read and write it where it lies."""

    is_table = True
    libraries, extra = ("pyarrow", "clevercsv"), "tables"
    has_receipt = False  # no room for provenance, which then goes in a hidden file beside it

    @abstractmethod
    def table(self) -> type[Table]: ...

    @abstractmethod
    def writer(self) -> type[TableWriter]: ...

    def open(self, files: list[Any], opening: Opening) -> Source:
        return open_table(self.table(), files, opening)

    def check(self, source: Source, outputs: Sequence[OutputVar]) -> None:
        if not source.is_table:
            raise InputError(f"Only a table can be written as {self.name}. Use .zarr or .nc.")


class Parquet(TableFormat):
    name = "Parquet"
    suffixes = ".parquet", ".pq"

    def table(self) -> type[Table]:
        from filler_dist.io.tables.parquet.table import ParquetTable

        return ParquetTable

    def writer(self) -> type[TableWriter]:
        from filler_dist.io.tables.parquet.writer import ParquetWriter

        return ParquetWriter

    def provenance(self, path: AnyPath, maybe_edited: bool) -> dict[str, Any]:
        metadata = self._schema(path).metadata or {}
        return {k.decode(): x.decode() for k, x in metadata.items() if k.startswith(b"filler_")}

    def variables(self, path: AnyPath) -> list[str]:
        return list(self._schema(path).names)

    def _schema(self, path: AnyPath) -> Any:
        from filler_dist.io.tables.parquet.files import ParquetFile

        return ParquetFile(path).schema()


class Delimited(TableFormat):
    name = "delimited text"
    suffixes = ".csv", ".tsv", ".tab", ".txt", ".data", ".dat"
    is_compressible = has_receipt = True

    def table(self) -> type[Table]:
        from filler_dist.io.tables.text.table import TextTable

        return TextTable

    def writer(self) -> type[TableWriter]:
        from filler_dist.io.tables.text.writer import TextWriter

        return TextWriter

    def provenance(self, path: AnyPath, maybe_edited: bool) -> dict[str, Any]:
        found = dict(json.loads(objects.read(receipt_of(path)) or "{}"))
        # A later release's receipt may say it otherwise.
        if maybe_edited or int(found["filler_format"]) > OUTPUT_FORMAT:
            return found
        return found if found.get("sha256") == sha256_of(path) else {}


def for_output(source: Source, opening: Opening) -> Opening:
    """How to read a table that was written from `source`, so that nothing is guessed anew."""
    levels = ((v.name, str(x)) for v in source.variables.values() for x in v.categories or ())
    values = [f"{name}={level}" for name, level in levels if level.strip().lower() in GAP_SPELLINGS]
    settings = replace(opening.settings, not_missing=(*opening.settings.not_missing, *values))
    return replace(opening, settings=settings, text=source.origin.reading_of_output(opening.text))


def receipt_of(path: AnyPath) -> AnyPath:
    return path.with_name(f".{path.name}.filler.json")


def is_unfinished_folder(path: AnyPath) -> bool:
    with suppress(StorageError, ValueError):  # the folder above an input may be closed to us
        return json.loads(objects.read(receipt_of(path)) or "{}").get("complete") is False
    return False


def sha256_of(path: AnyPath) -> str:
    digest = hashlib.sha256()
    with objects.opened(path) as file:
        while data := file.read(DIGEST_BYTES):
            digest.update(data)
    return digest.hexdigest()
