"""Files other than Zarr: recognising them, presenting them as sources, and exporting to them."""

import posixpath
import zipfile
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from filler_dist.display.progress import Reporter
from filler_dist.encoding.masks import check_same_places, find_masks
from filler_dist.encoding.roles import with_categories
from filler_dist.errors import InputError, listing
from filler_dist.io.zarr.reader import ROOT_FILES, open_store
from filler_dist.io.zarr.staging import stage_arrays
from filler_dist.settings import Settings
from filler_dist.source import Source
from filler_dist.storage import objects
from filler_dist.storage.paths import AnyPath
from filler_dist.storage.scratch import Scratch

ZARR, NETCDF, TEXT, PARQUET = "Zarr", "NetCDF", "delimited text", "Parquet"
SUFFIXES = {
    **dict.fromkeys((".nc", ".nc4", ".cdf"), NETCDF),
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt", ".data", ".dat"), TEXT),
    **dict.fromkeys((".parquet", ".pq"), PARQUET),
}
COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst", ".zip")


@dataclass(frozen=True, kw_only=True)
class TextOptions:
    """How to read delimited text, where the file leaves it open."""

    encoding: str = "utf-8"
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None


class Inputs(NamedTuple):
    """The store or files that IN means, and those of a mask that is kept elsewhere."""

    files: list[AnyPath]
    mask: list[AnyPath]
    # For each file, the folders between IN and it. They may name a table's partitions.
    folders: tuple[tuple[str, ...], ...] = ()

    @property
    def all(self) -> list[AnyPath]:
        return self.files + self.mask


def suffix_of(path: AnyPath) -> str:
    """The suffix that tells the format, before any that tells the compression."""
    return (Path(path.stem) if path.suffix.lower() in COMPRESSIONS else path).suffix.lower()


def is_store(path: AnyPath) -> bool:
    return any(objects.describe(path / name) for name in ROOT_FILES)


def kind_of(path: AnyPath) -> str:
    """Of a local file or folder, or of a store elsewhere."""
    if not isinstance(path, Path) or path.is_dir():
        return ZARR
    if path.suffix.lower() == ".zip" and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            only, *others = archive.namelist() or [""]
        return ZARR if others or Path(only).name in ROOT_FILES else TEXT
    if (kind := SUFFIXES.get(suffix_of(path))) is None:
        raise InputError(
            f"{path} is not a Zarr store, and its suffix is none of {listing(SUFFIXES)}. "
            "Convert it, or rename it if it is one of these."
        )
    return kind


def open_input(
    inputs: Inputs,
    settings: Settings,
    reading: TextOptions,
    is_text: dict[str, bool],
    scratch: Scratch,
    reporter: Reporter,
) -> Source:
    """`is_text` is what a model knows of a table's columns."""
    files = _at_hand(inputs.files, scratch, reporter)
    kind, *others = dict.fromkeys(map(kind_of, files))
    if others or (kind == ZARR and len(files) > 1):
        raise InputError(
            f"The input is several things: {listing((path.name for path in files), most=5)}. "
            "Give one Zarr store, or files of one format."
        )
    if kind in (TEXT, PARQUET):
        stage, folder = extra("tables.staging", "tables").stage, scratch.new_folder()
        return stage(files, kind, settings, reading, is_text, folder, reporter, inputs.folders)
    source = _open_labelled(files, files != inputs.files, scratch, reporter)
    if inputs.mask and (mask := settings.keep_missing) and not source.find(mask):
        files = _at_hand(inputs.mask, scratch, reporter)
        if (kind := kind_of(files[0])) not in (ZARR, NETCDF):
            raise InputError(f"--keep-missing takes its mask from Zarr or NetCDF, not from {kind}.")
        other = _open_labelled(files, files != inputs.mask, scratch, reporter)
        source = _with_mask(source, other, mask)
    return with_categories(source, settings.categorical)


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


def _open_labelled(
    files: list[AnyPath], downloaded: bool, scratch: Scratch, reporter: Reporter
) -> Source:
    if kind_of(files[0]) == ZARR:
        source = open_store(files[0])
    else:
        source = replace(extra("netcdf.reader", "netcdf").open_files(files), sentinels=(files[0],))
    if downloaded and not isinstance(scratch.root, Path):  # only the client has the download
        return stage_arrays(source, scratch.new_folder(), reporter)
    return source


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


def extra(module: str, name: str) -> ModuleType:
    """A module of this package whose libraries come with an extra."""
    try:
        return import_module(f"{__package__}.{module}")
    except ModuleNotFoundError as error:
        raise InputError(
            f"This format needs {error.name}. Install filler-dist with its extra: "
            f'pip install ".[{name}]" in its folder.'
        ) from error
