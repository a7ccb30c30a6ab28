"""Inputs that the caller holds as Python objects: Zarr stores and xarray objects."""

import os
from collections.abc import Callable
from typing import Any

from upath import UPath

from filler_dist.errors import InputError
from filler_dist.io.held.base import Compute, InputObject
from filler_dist.io.held.snapshots import SnapshotInput, from_icechunk
from filler_dist.io.held.stores import ZARR_OBJECTS, from_zarr
from filler_dist.storage.paths import AnyPath, PathLike
from filler_dist.storage.repositories import is_icechunk, ref_at

Given = PathLike | InputObject
PATHS = str, os.PathLike, UPath


def is_input(data: Any) -> bool:
    if isinstance(data, PATHS + ZARR_OBJECTS) or is_icechunk(data):
        return True
    from filler_dist.io.held.datasets import XARRAY_OBJECTS  # a slow import

    return isinstance(data, XARRAY_OBJECTS)


def take(source: Any, compute: Compute, resolve: Callable[[PathLike], AnyPath]) -> Given:
    """What was given as IN. A store that is no more than a path becomes that path."""
    if not is_input(source):
        raise InputError(
            f"Expected a path, an xarray object or a Zarr store, not a {type(source).__name__}. "
            "For other data in memory, use Imputer."
        )
    if isinstance(source, PATHS):
        return SnapshotInput(ref, compute) if (ref := ref_at(resolve(source))) else source
    if held := from_icechunk(source, compute):
        return held
    if isinstance(source, ZARR_OBJECTS):
        return from_zarr(source, compute)
    from filler_dist.io.held.datasets import XarrayInput

    return XarrayInput(source, compute)
