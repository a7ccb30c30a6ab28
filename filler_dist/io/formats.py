"""The known formats, and the way from what a user gives as IN to an open source."""

import fnmatch
import posixpath
import re
import zipfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from filler_dist.checkpoint.identity import Watched
from filler_dist.encoding.conditions import KEEP_MISSING, Condition
from filler_dist.encoding.masks import check_same_coordinates
from filler_dist.encoding.roles import with_categories
from filler_dist.errors import InputError, StorageError, listing
from filler_dist.io.base import Format, Opening, suffix_of
from filler_dist.io.held import Given, InputObject
from filler_dist.io.icechunk import Icechunk
from filler_dist.io.netcdf import NetCdf
from filler_dist.io.selecting import selected, selected_like
from filler_dist.io.tables import Delimited, Parquet, TableFormat, is_unfinished_folder
from filler_dist.io.zarr.reader import Zarr, stage_arrays, with_templates
from filler_dist.source import Source
from filler_dist.storage import globs, objects, web
from filler_dist.storage.icechunk import is_repository
from filler_dist.storage.paths import AnyPath, PathResolver, is_url
from filler_dist.storage.zarr_store import JOB_FOLDER, ROOT_FILES, can_list, is_store

ZARR, ICECHUNK, TEXT = Zarr(), Icechunk(), Delimited()
FORMATS: list[Format] = [ZARR, ICECHUNK, NetCdf(), TEXT, Parquet()]
SMALL_FILES, SMALL_BYTES = 256, 2**25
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


def by_suffix(path: AnyPath) -> Format | None:
    return next((known for known in FORMATS if suffix_of(path) in known.suffixes), None)


def table_format(path: AnyPath) -> TableFormat | None:
    return found if isinstance(found := by_suffix(path), TableFormat) else None


def format_of(path: AnyPath) -> Format:
    """Of a local file or folder, or of a store or a table's file elsewhere."""
    if not isinstance(path, Path) and (table := table_format(path)):
        return table if objects.describe(path) else ZARR
    if not isinstance(path, Path) or path.is_dir():
        return ICECHUNK if can_list(path) and is_repository(path) else ZARR
    if path.suffix.lower() == ".zip" and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            only, *others = archive.namelist() or [""]
        return ZARR if others or Path(only).name in ROOT_FILES else TEXT
    if (found := by_suffix(path)) is None:
        suffixes = listing(suffix for known in FORMATS for suffix in known.suffixes)
        raise InputError(
            f"{path} is not a Zarr store, and its suffix is none of {suffixes}. "
            "Convert it, or rename it if it is one of these."
        )
    return found


def open_input(
    given: list[AnyPath] | InputObject, mask_files: list[AnyPath], opening: Opening
) -> Source:
    """`mask_files` hold a mask that is kept elsewhere."""
    whole = given.open(opening) if isinstance(given, InputObject) else _open(given, opening)
    source, mask = selected(whole, opening.settings.sel), opening.settings.keep_missing
    if source.is_table:
        return source
    if mask_files and mask and not source.find(mask):
        other = _open(mask_files, opening, is_mask=True)
        source = _with_mask(source, selected_like(other, source, whole), mask)
    return with_categories(source, opening.settings.categorical)


def _open(paths: list[AnyPath], opening: Opening, is_mask: bool = False) -> Source:
    with objects.listed(paths[0]):
        files = _downloaded(paths, opening)
        # A lake has many thousands of files, so one stands for all that have its suffix.
        examples = {"".join(x.suffixes[-2:]) if by_suffix(x) else x: x for x in files}
        kind, *others = dict.fromkeys(map(format_of, examples.values()))
    if others or (isinstance(kind, Zarr) and len(files) > 1):
        raise InputError(
            f"The input is several things: {listing((path.name for path in files), most=5)}. "
            "Give one Zarr store, or files of one format."
        )
    if is_mask and kind.is_table:
        raise InputError(
            f"--keep-missing takes its mask from Zarr or NetCDF, not from {kind.name}."
        )
    kind.require()
    source = with_templates(kind.open(files, opening))
    # Only the client has a download, and a table sees to that itself.
    if files != paths and not (source.is_table or isinstance(opening.scratch.root, Path)):
        return stage_arrays(source, opening.scratch.new_folder(), opening.reporter)
    return source


def _downloaded(paths: list[AnyPath], opening: Opening) -> list[AnyPath]:
    """Stores and tables are read where they are, but a web server may not send parts of a file."""
    if isinstance(paths[0], Path) or not objects.describe(paths[0]) or is_store(paths[0]):
        return paths
    if table_format(paths[0]) and not web.is_web(paths[0]):
        return paths
    folder, files = opening.scratch.local_folder(), list[AnyPath]()
    # Folders are kept: files in two of them may have one name.
    top = posixpath.commonpath([str(path.parent).partition("://")[2] for path in paths])
    with opening.reporter.stage("Download", "files") as advance:
        for path in paths:
            inner = posixpath.relpath(str(path.parent).partition("://")[2], top)
            if ".." in inner.split("/") or path.name == "..":
                raise InputError(f"{path} has a name that no local file can have. Rename it.")
            files.append(objects.fetch(path, folder / inner))
            advance(len(files), len(paths))
    return files


def _with_mask(source: Source, other: Source, mask: str) -> Source:
    """Add the condition of FILE:CONDITION, and its variables as FILE:VARIABLE."""
    file, colon, text = mask.rpartition(":")
    found, prefix = Condition.of(text.strip(), other, KEEP_MISSING), file + colon
    for variable in found.variables:
        check_same_coordinates(source, other, variable)
    return replace(
        source,
        arrays=source.arrays | {prefix + v.name: other.arrays[v.name] for v in found.variables},
        masks={mask: found.renamed(prefix)},
        sentinels=source.sentinels + other.sentinels,
    )


class Inputs(NamedTuple):
    """The store, files or object that IN means, and those of a mask that is kept elsewhere."""

    files: list[AnyPath]
    mask: list[AnyPath]
    # For each file, the folders between IN and it. They may name a table's partitions.
    folders: tuple[tuple[str, ...], ...] = ()
    is_folder: bool = False  # or a pattern
    origin: AnyPath | None = None  # IN itself
    held: InputObject | None = None  # in place of that, and of files

    @property
    def names(self) -> list[str]:
        """Of the files, from IN."""
        return ["/".join([*x, file.name]) for x, file in zip(self.folders, self.files, strict=True)]

    def has_few_bytes(self) -> bool:
        """Whether one process opens its files sooner than a cluster would have started."""
        if len(self.files) > SMALL_FILES:
            return False
        found = objects.each(objects.describe, self.files)
        return sum(file.size for file in found if file) <= SMALL_BYTES

    @property
    def all(self) -> list[Watched]:
        """What a fingerprint is taken of."""
        return [*([self.held] if self.held else self.files), *self.mask]

    @property
    def places(self) -> list[AnyPath]:
        """Where nothing may be written."""
        return (self.held.places if self.held else self.files) + self.mask

    @property
    def guarded(self) -> list[AnyPath]:
        """The same with IN itself, which may be a folder or a pattern."""
        return [self.origin, *self.places] if self.origin else self.places


def find_inputs(source: Given, keep_missing: str | None, resolve: PathResolver) -> Inputs:
    """`keep_missing` may be FILE:CONDITION."""
    holder = (keep_missing or "").rpartition(":")[0]
    # A variable's own name may have a colon, and so may text in a condition.
    if re.search(r"[=<>(,]\s*['\"]|`", holder):
        holder = ""
    is_file = holder and (
        is_url(holder) or Path(holder).suffix or Path(holder).expanduser().exists()
    )
    mask = locate(resolve(holder, "in")) if is_file else []
    if isinstance(source, InputObject):
        return Inputs([], mask, held=source)
    files = locate(origin := resolve(source, "in"))
    depth = len(globs.split(origin)[0].parts)
    folders = tuple(tuple(file.parts[depth:-1]) for file in files)
    return Inputs(files, mask, folders, files != [origin], origin)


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
    if objects.exists(path / JOB_FOLDER) or is_unfinished_folder(path):
        raise InputError(f"{path} is an unfinished output. Run the command that began it again.")
    if is_repository(path):
        return [path]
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
