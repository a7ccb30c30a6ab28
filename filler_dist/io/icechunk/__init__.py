"""Icechunk: a Zarr store with versions, which holds only format 3."""

import math
from dataclasses import replace
from typing import Any

import zarr

from filler_dist.io.base import Opening
from filler_dist.io.held.snapshots import open_snapshot
from filler_dist.io.zarr.reader import DIMENSIONS, Zarr, quiet_zarr
from filler_dist.source import Source, Variable
from filler_dist.storage.repositories import SUFFIX, Ref


class Icechunk(Zarr):
    name = "Icechunk"
    suffixes = (SUFFIX,)
    libraries, extra = ("icechunk",), "icechunk"

    def open(self, files: list[Any], opening: Opening) -> Source:
        return open_snapshot(Ref(str(files[0]), files[0]))

    def adapt(self, source: Source) -> Source:
        variables, templates = dict(source.variables), dict(source.templates)
        for name, variable in source.variables.items():
            like = source.template(name)
            if like.metadata.encode_chunk_key((0,)) != "c/0":
                templates[name] = _in_format_3(like)
            if like.metadata.zarr_format == 2 and DIMENSIONS in like.attrs:
                variables[name] = _with_marker(variable)
        return replace(source, variables=variables, templates=templates)


def _in_format_3(like: zarr.Array) -> zarr.Array:
    """With the only chunk keys that Icechunk knows. Codecs do not cross formats."""
    metadata: Any = like.metadata
    with quiet_zarr():
        if metadata.zarr_format == 3:
            return zarr.Array.from_dict(
                zarr.storage.StorePath(zarr.storage.MemoryStore()),
                metadata.to_dict() | {"chunk_key_encoding": {"name": "default"}},
            )
        form = {"shape": like.shape, "chunks": like.chunks, "dtype": metadata.dtype}
        return zarr.create_array({}, **form)


def _with_marker(variable: Variable) -> Variable:
    """xarray masks an array's fill value in format 2, and in format 3 only `_FillValue`."""
    if not variable.fill_value or math.isnan(variable.fill_value):
        return variable
    return replace(variable, attrs={"_FillValue": variable.fill_value.item()} | variable.attrs)
