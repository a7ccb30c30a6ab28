"""Table formats with a log. Their folders also hold the files of earlier versions."""

import fnmatch
from contextlib import suppress
from pathlib import Path

from filler_dist.errors import InputError, StorageError
from filler_dist.io.base import suffix_of
from filler_dist.io.tables.format import Parquet
from filler_dist.storage import objects
from filler_dist.storage.paths import AnyPath

# The folder of each one's log, and a name in it.
LOGS = {
    "Delta Lake": ("_delta_log", "*"),
    "Apache Iceberg": ("metadata", "*.metadata.json*"),
    "Apache Hudi": (".hoodie", "*"),
    "Apache Paimon": ("snapshot", "snapshot-[0-9]*"),
    "Spark streaming": ("_spark_metadata", "*"),
}


def check_has_no_log(files: list[AnyPath]) -> None:
    """The log may be in any folder above the files, however they were reached."""
    tables = (file for file in files if suffix_of(file) in Parquet.suffixes)
    homes = {(file.resolve() if isinstance(file, Path) else file).parent for file in tables}
    above = {folder for home in homes for folder in (home, *home.parents)}
    # A lake has thousands of partitions, such as year=2020, and none is a table's top.
    folders = sorted((folder for folder in above if "=" not in folder.name), key=str)
    for folder, kind in zip(folders, objects.each(_kind_of_log, folders), strict=True):
        if kind:
            raise InputError(
                f"{folder} is a table of {kind}: only its log says which files and rows are "
                "current. Export it to plain Parquet with that format's own reader, and give that."
            )


def _kind_of_log(folder: AnyPath) -> str | None:
    for kind, (log, name) in LOGS.items():
        with suppress(StorageError):  # a folder above the input may be closed to us
            if fnmatch.filter(objects.children(folder / log), name):
                return kind
    return None
