"""From what a user gives as IN to the store or the files that it means."""

import fnmatch
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from filler_dist.errors import InputError, StorageError
from filler_dist.io.base import suffix_of
from filler_dist.io.formats import by_suffix
from filler_dist.io.tables.format import Parquet
from filler_dist.storage import globs, objects, web
from filler_dist.storage.paths import AnyPath, PathLike, PathResolver, is_url
from filler_dist.storage.zarr_store import JOB_FOLDER, can_list, is_store

# As in Spark, but for a partition such as _date=2020.
HIDDEN = re.compile(r"(^|/)(\.|_(?![^/]*=[^/]*/))")
# Table formats with a log: the folder of each one's log, and a name in it.
LOGS = {
    "Delta Lake": ("_delta_log", "*"),
    "Apache Iceberg": ("metadata", "*.metadata.json*"),
    "Apache Hudi": (".hoodie", "*"),
    "Apache Paimon": ("snapshot", "snapshot-[0-9]*"),
    "Spark streaming": ("_spark_metadata", "*"),
}


class Inputs(NamedTuple):
    """The store or files that IN means, and those of a mask that is kept elsewhere."""

    files: list[AnyPath]
    mask: list[AnyPath]
    # For each file, the folders between IN and it. They may name a table's partitions.
    folders: tuple[tuple[str, ...], ...] = ()

    @property
    def all(self) -> list[AnyPath]:
        return self.files + self.mask


def find_inputs(source: PathLike, keep_missing: str | None, resolve: PathResolver) -> Inputs:
    """`keep_missing` may be FILE:VARIABLE."""
    files = locate(origin := resolve(source, "in"))
    depth = len(globs.split(origin)[0].parts)
    folders = tuple(tuple(file.parts[depth:-1]) for file in files)
    holder = (keep_missing or "").rpartition(":")[0]
    # A variable's own name may have a colon.
    is_file = holder and (
        is_url(holder) or Path(holder).suffix or Path(holder).expanduser().exists()
    )
    return Inputs(files, locate(resolve(holder, "in")) if is_file else [], folders)


def locate(path: AnyPath) -> list[AnyPath]:
    """Itself, a folder's files or a pattern's, in order."""
    objects.check_reach(path)
    if is_store(path) or objects.describe(path):
        return [path]
    if not can_list(path):
        if web.is_forbidden(path):
            raise InputError(
                f"Access to {path} is denied (HTTP 403), which some servers also say where there "
                "is nothing. Check the URL and credentials."
            )
        raise InputError(f"There is nothing at {path} that is a file or a store. Check the URL.")
    if objects.exists(path / JOB_FOLDER):
        raise InputError(f"{path} is an unfinished output. Run the command that began it again.")
    if not (found := _inside(path) if objects.exists(path) else globs.matches(path)):
        raise InputError(f"There is nothing at {path}. Check the path.")
    _check_has_no_log(found)
    # part-2 comes before part-10
    return sorted(found, key=lambda p: re.sub(r"\d+", lambda n: n[0].zfill(20), str(p)))


def _inside(folder: AnyPath) -> list[AnyPath]:
    names = (entry.name for entry in objects.walk(folder))
    visible = (folder / name for name in names if not HIDDEN.search(name))
    found = [file for file in visible if by_suffix(file)]
    # Beside real data, a .txt file is a note.
    return [file for file in found if suffix_of(file) != ".txt"] or found or [folder]


def _check_has_no_log(files: list[AnyPath]) -> None:
    """A table with a log also holds earlier versions' files. The log may be in any folder above."""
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
