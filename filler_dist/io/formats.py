"""The known formats: recognising a file's, and opening an input as a source."""

import posixpath
import zipfile
from dataclasses import replace
from pathlib import Path

from filler_dist.display.progress import Reporter
from filler_dist.encoding.masks import check_same_places, find_masks
from filler_dist.encoding.roles import with_categories
from filler_dist.errors import InputError, listing
from filler_dist.io.base import Format, Opening, suffix_of
from filler_dist.io.netcdf.format import NetCdf
from filler_dist.io.tables.format import Delimited, Parquet
from filler_dist.io.zarr.format import Zarr
from filler_dist.io.zarr.staging import stage_arrays
from filler_dist.source import Source
from filler_dist.storage import objects
from filler_dist.storage.paths import AnyPath
from filler_dist.storage.scratch import Scratch
from filler_dist.storage.zarr_store import ROOT_FILES, is_store

ZARR = Zarr()
FORMATS: list[Format] = [ZARR, NetCdf(), Delimited(), Parquet()]


def by_suffix(path: AnyPath) -> Format | None:
    return next((known for known in FORMATS if suffix_of(path) in known.suffixes), None)


def format_of(path: AnyPath) -> Format:
    """Of a local file or folder, or of a store elsewhere."""
    if not isinstance(path, Path) or path.is_dir():
        return ZARR
    if path.suffix.lower() == ".zip" and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            only, *others = archive.namelist() or [""]
        is_store = others or Path(only).name in ROOT_FILES
        return next(x for x in FORMATS if isinstance(x, Zarr if is_store else Delimited))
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
        if (kind := by_suffix(mask_files[0])) and kind.is_table:
            raise InputError(
                f"--keep-missing takes its mask from Zarr or NetCDF, not from {kind.name}."
            )
        source = _with_mask(source, _open(mask_files, opening), mask)
    return with_categories(source, opening.settings.categorical)


def _open(paths: list[AnyPath], opening: Opening) -> Source:
    files = _at_hand(paths, opening.scratch, opening.reporter)
    kind, *others = dict.fromkeys(map(format_of, files))
    if others or (kind is ZARR and len(files) > 1):
        raise InputError(
            f"The input is several things: {listing((path.name for path in files), most=5)}. "
            "Give one Zarr store, or files of one format."
        )
    source = kind.open(files, opening)
    # Only the client has a download, and a table is staged anyway.
    if files != paths and not (source.is_table or isinstance(opening.scratch.root, Path)):
        return stage_arrays(source, opening.scratch.new_folder(), opening.reporter)
    return source


def _at_hand(places: list[AnyPath], scratch: Scratch, reporter: Reporter) -> list[AnyPath]:
    """Files in an object store are downloaded. A Zarr store is read where it is."""
    if isinstance(places[0], Path) or not objects.describe(places[0]) or is_store(places[0]):
        return places
    folder, files = scratch.local_folder(), list[AnyPath]()
    # Folders are kept: files in two of them may have one name.
    top = posixpath.commonpath([str(place.parent).partition("://")[2] for place in places])
    with reporter.stage("Download", "files") as advance:
        for place in places:
            inner = posixpath.relpath(str(place.parent).partition("://")[2], top)
            if ".." in inner.split("/") or place.name == "..":
                raise InputError(f"{place} has a name that no local file can have. Rename it.")
            files.append(objects.fetch(place, folder / inner))
            advance(len(files), len(places))
    return files


def _with_mask(source: Source, other: Source, mask: str) -> Source:
    """Add the mask that FILE:VARIABLE names, under that name."""
    found = find_masks(mask.rpartition(":")[2], other, "--keep-missing")[0]
    check_same_places(source, other, found.variable)
    return replace(
        source,
        arrays=source.arrays | {mask: other.arrays[found.variable.name]},
        masks={mask: replace(found, variable=replace(found.variable, name=mask))},
        sentinels=source.sentinels + other.sentinels,
    )
