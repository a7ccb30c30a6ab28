"""Zarr stores as sources. Values are read raw: `encoding` does all the decoding."""

import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.core.sync import sync
from zarr.errors import GroupNotFoundError, ZarrUserWarning
from zarr.storage import StorePath, ZipStore

from filler_dist.blocks.plan import ChunkGrid, Shape, grow
from filler_dist.display.progress import Reporter
from filler_dist.encoding.conventions import assign_roles
from filler_dist.errors import InputError
from filler_dist.io.attributes import from_json
from filler_dist.io.base import Format, Opening
from filler_dist.outputs.base import OutputVar
from filler_dist.source import UNNAMED, Source, Variable
from filler_dist.storage.paths import AnyPath
from filler_dist.storage.zarr_store import JOB_FOLDER, ROOT_FILES, PathStore, can_list

DIMENSIONS = "_ARRAY_DIMENSIONS"  # where xarray names dimensions in format 2
CHUNK_KEY = re.compile(r"(c|\d+)([./]\d+)*")  # in either format, with either separator
CHUNK_CELLS = 2**19


@contextmanager
def quiet_zarr() -> Iterator[None]:
    """Zarr warns of files that are not its own, and of types that format 3 has yet to specify."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=ZarrUserWarning)
        warnings.filterwarnings("ignore", message=".*does not have a Zarr V3 specification")
        yield


def open_store(place: AnyPath | StorePath, name: str = "") -> Source:
    """A store that is an object has a `name` for messages."""
    path = name or place
    try:
        with quiet_zarr():
            root = _open_root(place)
            if isinstance(root, zarr.Array):
                nodes: dict[str, Any] = {UNNAMED: root}
            else:
                members = sorted(root.members(max_depth=None))
                nodes = {"": root} | {name: x for name, x in members if not is_job_node(name)}
    except (GroupNotFoundError, FileNotFoundError) as error:
        raise InputError(
            f"{path} is not a Zarr store: it has none of {', '.join(ROOT_FILES)}. "
            "Give the store's top folder."
        ) from error
    except (ValueError, TypeError, KeyError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is not a Zarr store that can be read: {error}") from error

    arrays = {name: node for name, node in nodes.items() if isinstance(node, zarr.Array)}
    groups: dict[str, dict[str, Any]] = {"": {}} | {
        name: dict(node.attrs) for name, node in nodes.items() if name not in arrays
    }
    if not arrays:
        fix = "Check that it was written in full" if _lists(place) else "Consolidate its metadata"
        raise InputError(f"{path} holds no arrays. {fix}.")
    lengths: dict[str, int] = {}
    largest_first = sorted(arrays, key=lambda name: -arrays[name].size)
    described = {name: _describe(name, arrays[name], lengths) for name in largest_first}
    variables = assign_roles([described[name] for name in arrays], groups)
    sentinels = () if isinstance(place, StorePath) else (_sentinel(place, root),)
    return Source(variables, arrays, groups, sentinels=sentinels)


def is_job_node(name: str) -> bool:
    """In Icechunk, an output's own files are arrays."""
    return name.partition("/")[0] == JOB_FOLDER


def _lists(place: AnyPath | StorePath) -> bool:
    return place.store.supports_listing if isinstance(place, StorePath) else can_list(place)


def _open_root(path: AnyPath | StorePath) -> zarr.Array | zarr.Group:
    if isinstance(path, Path) and path.is_file():
        with zipfile.ZipFile(path) as archive:  # `zip -r` keeps the folder's own name
            roots = [name.rpartition("/") for name in archive.namelist()]
        inner = min(
            (folder for folder, _, name in roots if name in ROOT_FILES), key=len, default=""
        )
        return zarr.open(ZipStore(path, mode="r"), mode="r", path=inner, use_consolidated=False)
    # Consolidated metadata may be stale, but is all that a web server has to name the arrays.
    consolidated = False if _lists(path) else None
    if not isinstance(path, StorePath):
        return zarr.open(PathStore(path), mode="r", use_consolidated=consolidated)
    # `zarr.open` wants a read-only copy of the store, which not every kind can make.
    try:
        return zarr.Array(sync(zarr.AsyncArray.open(path, None)))
    except (FileNotFoundError, ValueError):
        return zarr.Group(sync(zarr.AsyncGroup.open(path, None, consolidated)))


def _sentinel(path: AnyPath, root: zarr.Array | zarr.Group) -> AnyPath:
    if isinstance(root.store, ZipStore):
        return path
    in_format_2 = ".zarray" if isinstance(root, zarr.Array) else ".zgroup"
    return path / ("zarr.json" if root.metadata.zarr_format == 3 else in_format_2)


def _describe(name: str, array: zarr.Array, lengths: dict[str, int]) -> Variable:
    attrs = from_json(array.attrs, array.dtype)
    xarray_dims = attrs.pop(DIMENSIONS, None)
    declared = getattr(array.metadata, "dimension_names", None) or xarray_dims or ()
    if len(declared) != array.ndim:
        declared = [None] * array.ndim

    def made_up(axis: int) -> str:
        """Unnamed dimensions are shared by arrays that agree on their place and length."""
        length = array.shape[axis]
        agrees = lengths.setdefault(f"dim_{axis}", length) == length
        return f"dim_{axis}" if agrees else f"dim_{axis}_{length}"

    fill_value = array.fill_value if array.dtype.kind in "iuf" else None
    return Variable(
        name,
        tuple(dim or made_up(axis) for axis, dim in enumerate(declared)),
        array.shape,
        array.dtype,
        attrs,
        fill_value=fill_value,
        masks_zero=array.metadata.zarr_format == 2 and xarray_dims is not None and fill_value == 0,
    )


def storage_unit(array: zarr.Array) -> Shape:
    """The smallest piece that can be written alone. Two writers in one shard would lose cells."""
    return array.shards or array.chunks


class Zarr(Format):
    name = "Zarr"

    def open(self, files: list[Any], opening: Opening) -> Source:
        return open_store(files[0])

    def check(self, source: Source, outputs: Sequence[OutputVar]) -> None:
        for name, variable in source.variables.items():
            if variable.user_type and not variable.user_type.fits_zarr:
                raise InputError(
                    f"Zarr cannot hold {name}, which has the {variable.user_type.kind} type "
                    f"{variable.user_type.name}. End the output in .nc."
                )


def template(
    variable: Variable, unit: Sequence[int] | None = None, chunks: Shape | None = None
) -> zarr.Array:
    """The empty Zarr array that would hold a variable, in chunks made of its file's own `unit`."""
    chunks = chunks or grow(variable.shape, unit or (1,) * len(variable.shape), CHUNK_CELLS)
    with quiet_zarr():
        return zarr.create_array({}, shape=variable.shape, dtype=variable.dtype, chunks=chunks)


def with_templates(source: Source) -> Source:
    """With one for each array that is not Zarr, unless its format has chosen one."""
    lacking = (x for x in source.variables if not isinstance(source.template(x), zarr.Array))
    added = {name: template(source.variables[name]) for name in lacking}
    return replace(source, templates=source.templates | added)


def staged_array(path: AnyPath, like: zarr.Array) -> zarr.Array:
    """An empty one. With every chunk written, none is doubted as unwritten."""
    with quiet_zarr():
        return zarr.create_array(
            PathStore(path, writable=True),
            shape=like.shape,
            chunks=like.chunks,
            dtype=like.metadata.dtype,
            config={"write_empty_chunks": True},
        )


def stage_arrays(source: Source, folder: AnyPath, reporter: Reporter) -> Source:
    """Copy a file that only the client has into Zarr arrays that the workers can read."""
    templates = {name: source.template(name) for name in source.variables}
    total, done, arrays = sum(variable.size for variable in source.variables.values()), 0, {}
    with reporter.stage("Stage", "cells") as advance:
        for number, (name, like) in enumerate(templates.items()):
            arrays[name] = staged_array(folder / str(number), like)
            for index in ChunkGrid(like.shape, like.chunks):
                arrays[name][index] = values = np.asarray(source.arrays[name][index])
                advance(done := done + values.size, total)
    return replace(source, arrays=arrays, templates=templates, sentinels=())
