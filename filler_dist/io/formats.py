"""The known formats: recognising a file's, and opening an input as a source."""

import posixpath
import zipfile
from dataclasses import replace
from pathlib import Path

from filler_dist.encoding.masks import check_same_coordinates, find_masks
from filler_dist.encoding.roles import with_categories
from filler_dist.errors import InputError, listing
from filler_dist.io.base import Format, Opening, suffix_of
from filler_dist.io.netcdf.format import NetCdf
from filler_dist.io.tables.format import Delimited, Parquet
from filler_dist.io.zarr.format import Zarr, stage_arrays, with_templates
from filler_dist.source import Source
from filler_dist.storage import objects
from filler_dist.storage.paths import AnyPath
from filler_dist.storage.zarr_store import ROOT_FILES, is_store

ZARR, TEXT = Zarr(), Delimited()
FORMATS: list[Format] = [ZARR, NetCdf(), TEXT, Parquet()]


def by_suffix(path: AnyPath) -> Format | None:
    return next((known for known in FORMATS if suffix_of(path) in known.suffixes), None)


def format_of(path: AnyPath) -> Format:
    """Of a local file or folder, or of a store elsewhere."""
    if not isinstance(path, Path) or path.is_dir():
        return ZARR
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


def open_input(files: list[AnyPath], mask_files: list[AnyPath], opening: Opening) -> Source:
    """`mask_files` hold a mask that is kept elsewhere."""
    source, mask = _open(files, opening), opening.settings.keep_missing
    if source.is_table:
        return source
    if mask_files and mask and not source.find(mask):
        source = _with_mask(source, _open(mask_files, opening, is_mask=True), mask)
    return with_categories(source, opening.settings.categorical)


def _open(paths: list[AnyPath], opening: Opening, is_mask: bool = False) -> Source:
    files = _downloaded(paths, opening)
    kind, *others = dict.fromkeys(map(format_of, files))
    if others or (kind is ZARR and len(files) > 1):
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
    # Only the client has a download, and a table is staged anyway.
    if files != paths and not (source.is_table or isinstance(opening.scratch.root, Path)):
        return stage_arrays(source, opening.scratch.new_folder(), opening.reporter)
    return source


def _downloaded(paths: list[AnyPath], opening: Opening) -> list[AnyPath]:
    """Files in an object store are downloaded. A Zarr store is read where it is."""
    if isinstance(paths[0], Path) or not objects.describe(paths[0]) or is_store(paths[0]):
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
    """Add the mask that FILE:VARIABLE names, under that name."""
    found = find_masks(mask.rpartition(":")[2], other, "--keep-missing")[0]
    check_same_coordinates(source, other, found.variable)
    return replace(
        source,
        arrays=source.arrays | {mask: other.arrays[found.variable.name]},
        masks={mask: replace(found, variable=replace(found.variable, name=mask))},
        sentinels=source.sentinels + other.sentinels,
    )
