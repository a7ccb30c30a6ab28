"""NetCDF. Its library comes with an extra, so it is imported on first use."""

import posixpath
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from filler_dist.io.base import Export, ExportedFormat, Opening
from filler_dist.methods.base import Progress
from filler_dist.outputs.base import OutputVar
from filler_dist.source import Source
from filler_dist.storage import objects
from filler_dist.storage.paths import AnyPath


class NetCdf(ExportedFormat):
    name = "NetCDF"
    suffixes = ".nc", ".nc4", ".cdf"
    libraries, extra = ("netCDF4",), "netcdf"

    def open(self, files: list[Any], opening: Opening) -> Source:
        from filler_dist.io.netcdf.reader import open_files

        return open_files(files)

    def check(self, source: Source, outputs: Sequence[OutputVar]) -> None:
        from filler_dist.io.netcdf.export import check_for_export

        check_for_export(source, [output.variable for output in outputs if output.suffix])

    def export(self, export: Export, draft: Path, progress: Progress) -> None:
        from filler_dist.io.netcdf.export import write_netcdf

        write_netcdf(export.filled, export.source, draft, progress)

    def provenance(self, path: AnyPath, maybe_edited: bool) -> dict[str, Any]:
        from filler_dist.io.netcdf.handles import open_groups

        with objects.local_copy(path) as local:
            return dict(open_groups(local)[""].get_attrs())

    def variables(self, path: AnyPath) -> list[str]:
        from filler_dist.io.netcdf.handles import open_groups

        with objects.local_copy(path) as local:
            groups = open_groups(local).items()
            return [posixpath.join(group, x) for group, store in groups for x in store.ds.variables]
