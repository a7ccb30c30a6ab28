"""Where the result goes: a Zarr store, or a file that is exported from one."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from filler_dist.checkpoint.sink import FileSink, Sink, StoreSink
from filler_dist.display.progress import Reporter
from filler_dist.errors import InputError, StorageError
from filler_dist.io import formats, provenance
from filler_dist.io.formats import NETCDF, PARQUET, TEXT, ZARR
from filler_dist.io.zarr.metadata import check_for_store, check_names_are_free
from filler_dist.layouts.base import Layout
from filler_dist.source import Source
from filler_dist.storage import objects
from filler_dist.storage.paths import AnyPath, check_literal

# A Zarr folder under one of these names would be a surprise.
OTHER_SUFFIXES = (".h5", ".json", ".npy", ".npz", ".xls", ".xlsx", *formats.COMPRESSIONS)


@dataclass(frozen=True)
class Destination:
    path: AnyPath
    indicator: bool = False
    drop_discarded: bool = False

    @cached_property
    def kind(self) -> str:
        kind = formats.SUFFIXES.get(formats.suffix_of(self.path), ZARR)
        suffix = self.path.suffix.lower()
        if suffix == ".zip" or (kind != TEXT and suffix in OTHER_SUFFIXES):
            raise InputError(
                f"{self.path.name} cannot be written. End the output in .zarr, .nc, .csv, .tsv "
                "or .parquet; delimited text may add .gz, .bz2, .xz or .zst."
            )
        return kind

    def output(self) -> Sink:
        if self.drop_discarded and self.kind not in (TEXT, PARQUET):
            raise InputError(
                "--drop-discarded needs a CSV, TSV or Parquet output. In any other, discarded "
                "rows keep their place, and `discarded` marks them."
            )
        if self.kind == ZARR:
            return StoreSink(self.path)
        self._exporter()  # refuses now, if its extra is missing
        return FileSink(self.path, provenance.of_file, provenance.variables_of)

    def check_source(self, source: Source, layouts: dict[int, Layout]) -> None:
        if self.kind in (TEXT, PARQUET) and not source.is_table:
            raise InputError(f"Only a table can be written as {self.kind}. Use .zarr or .nc.")
        check_names_are_free(source, layouts, masks=True)
        if not isinstance(self.path, Path):  # a file, too, is first written as a store beside it
            check_literal("/".join(source.variables))
        if self.kind == ZARR:
            check_for_store(source)
        if self.kind in (TEXT, NETCDF):
            self._exporter().check_for_export(source)

    def export(
        self,
        filled: Source,
        source: Source,
        layouts: dict[int, Layout],
        record: dict[str, Any],
        folder: Path,
        reporter: Reporter,
    ) -> Path:
        """Write the file into a local folder."""
        draft = folder / self.path.name
        try:
            with reporter.stage("Export", "cells" if self.kind == NETCDF else "rows") as advance:
                if self.kind == NETCDF:
                    self._exporter().export(filled, source, draft, advance)
                else:
                    (layout,) = layouts.values()
                    self._exporter().export(filled, source, layout, self, draft, record, advance)
        except OSError as error:
            raise StorageError(f"Cannot write {draft}: {error.strerror or error}.") from error
        return draft

    def publish(self, draft: Path, record: dict[str, Any]) -> None:
        if self.kind == TEXT:
            objects.write(provenance.receipt_of(self.path), provenance.receipt(draft, record))
        objects.publish(draft, self.path)

    def _exporter(self) -> ModuleType:
        if self.kind == NETCDF:
            return formats.extra("netcdf.export", "netcdf")
        return formats.extra("tables.export", "tables")
