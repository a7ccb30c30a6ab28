"""Zarr, which the workers read and write in place, and which stands in for other formats."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import zarr

from filler_dist.blocks.chunks import ChunkGrid, grow
from filler_dist.display.progress import Reporter
from filler_dist.errors import InputError
from filler_dist.io.base import Format, Opening
from filler_dist.io.zarr.reader import open_store, quiet_zarr
from filler_dist.outputs.base import OutputVar
from filler_dist.source import Source, Variable
from filler_dist.storage.paths import AnyPath
from filler_dist.storage.zarr_store import PathStore

CHUNK_CELLS = 2**19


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


def template(variable: Variable, unit: Sequence[int] | None = None) -> zarr.Array:
    """The empty Zarr array that would hold a variable, in chunks made of its file's own `unit`."""
    chunks = grow(variable.shape, unit or (1,) * len(variable.shape), CHUNK_CELLS)
    with quiet_zarr():
        return zarr.create_array({}, shape=variable.shape, dtype=variable.dtype, chunks=chunks)


def with_templates(source: Source) -> Source:
    """With one for each array that is not Zarr, unless its format has chosen one."""
    lacking = (x for x in source.variables if not isinstance(source.template(x), zarr.Array))
    added = {name: template(source.variables[name]) for name in lacking}
    return replace(source, templates=source.templates | added)


def stage_arrays(source: Source, folder: AnyPath, reporter: Reporter) -> Source:
    """Copy a file that only the client has into Zarr arrays that the workers can read."""
    templates = {name: source.template(name) for name in source.variables}
    total, done, arrays = sum(variable.size for variable in source.variables.values()), 0, {}
    with reporter.stage("Stage", "cells") as advance, quiet_zarr():
        for number, (name, like) in enumerate(templates.items()):
            arrays[name] = zarr.create_array(
                PathStore(folder / str(number), writable=True),
                shape=like.shape,
                chunks=like.chunks,
                dtype=like.metadata.dtype,
            )
            for index in ChunkGrid(like.shape, like.chunks):
                arrays[name][index] = values = np.asarray(source.arrays[name][index])
                advance(done := done + values.size, total)
    return replace(source, arrays=arrays, templates=templates, sentinels=())
