"""What is at OUT, and how a job replaces it: a Zarr store in place, a file in one step."""

from filler_dist.errors import InputError
from filler_dist.io.base import COMPRESSIONS, ExportedFormat, FileFormat, Format
from filler_dist.io.formats import ICECHUNK, ZARR, Inputs, by_suffix, table_format
from filler_dist.io.tables import TableFormat
from filler_dist.jobs.sinks.base import DataSink
from filler_dist.jobs.sinks.files import ExportSink
from filler_dist.jobs.sinks.folders import FolderSink
from filler_dist.jobs.sinks.repository import RepositorySink
from filler_dist.jobs.sinks.store import StoreSink
from filler_dist.jobs.sinks.tables import TableSink
from filler_dist.storage import objects
from filler_dist.storage.paths import AnyPath
from filler_dist.storage.repositories import Place, Ref
from filler_dist.storage.zarr_store import JOB_FOLDER

# A folder under one of these names would be a surprise.
OTHER_SUFFIXES = (".h5", ".json", ".npy", ".npz", ".xls", ".xlsx", *COMPRESSIONS)


def sink_for(
    path: Place, inputs: Inputs | None, indicator: bool = False, drop_discarded: bool = False
) -> DataSink:
    """Without `inputs`, a folder of tables is taken for a store."""
    kind = check_can_be_written(path)
    if (
        kind is ZARR
        and not isinstance(path, Ref)
        and inputs
        and (table := _format_of_twins(path, inputs))
    ):
        table.require()
        return FolderSink.of(path, table, indicator, drop_discarded, inputs.names)
    if drop_discarded and not kind.is_table:
        raise InputError(
            "--drop-discarded needs a CSV, TSV or Parquet output. In any other, discarded "
            "rows keep their place, and `discarded` marks them."
        )
    if isinstance(path, Ref):
        return RepositorySink.of(path)
    if isinstance(kind, TableFormat):
        return TableSink(path, kind, indicator, drop_discarded)
    return ExportSink(path, kind) if isinstance(kind, ExportedFormat) else StoreSink(path)


def check_can_be_written(path: Place) -> Format:
    """Returns the format that the name calls for."""
    if isinstance(path, Ref):
        return ICECHUNK
    kind, suffix = by_suffix(path) or ZARR, path.suffix.lower()
    kind = ZARR if kind is ICECHUNK else kind  # a store that is there, under such a name
    if isinstance(kind, FileFormat):
        is_known = suffix in kind.suffixes or (kind.is_compressible and suffix != ".zip")
    else:
        is_known = kind is ZARR and suffix not in OTHER_SUFFIXES
    if not is_known:
        raise InputError(
            f"{path.name} cannot be written. End the output in .zarr, .icechunk, .nc, .csv, "
            ".tsv or .parquet; delimited text may add .gz, .bz2, .xz or .zst."
        )
    kind.require()
    return kind


def _format_of_twins(path: AnyPath, inputs: Inputs) -> TableFormat | None:
    """A folder of tables gives another, unless OUT is called a store, or already is one."""
    if not (inputs.is_folder and (kind := table_format(inputs.files[0]))):
        return None
    objects.check_reach(path)
    return None if path.suffix.lower() == ".zarr" or objects.exists(path / JOB_FOLDER) else kind
