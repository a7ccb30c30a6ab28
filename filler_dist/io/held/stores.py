"""Zarr's own objects as an input: a store, a group or an array."""

from functools import cached_property

import zarr
from upath import UPath
from zarr.abc.store import Store
from zarr.storage import FsspecStore, LocalStore, StorePath

from filler_dist.io.held.base import Compute, InputObject
from filler_dist.io.zarr.reader import open_store
from filler_dist.source import Source
from filler_dist.storage.paths import PathLike

ZARR_OBJECTS = Store, StorePath, zarr.Group, zarr.Array
LISTED = "s3:", "gs:", "gcs:", "abfs:"  # a listing tells what has changed, with nothing read


class StoreInput(InputObject):
    """One that knows its own version can give that as its `states`, and spare a pass."""

    def __init__(self, root: StorePath, name: str, compute: Compute) -> None:
        super().__init__(name, compute)
        self.root = root

    @cached_property
    def source(self) -> Source:
        return open_store(self.root, self.name)


def from_zarr(
    given: Store | StorePath | zarr.Group | zarr.Array, compute: Compute
) -> PathLike | StoreInput:
    if isinstance(given, Store):
        given = StorePath(given)
    root = given if isinstance(given, StorePath) else given.store_path
    store = root.store
    if type(store) is LocalStore:
        return store.root / root.path
    if type(store) is FsspecStore and store.fs.unstrip_protocol("").startswith(LISTED):
        options = {k: x for k, x in store.fs.storage_options.items() if k != "asynchronous"}
        return UPath(store.fs.unstrip_protocol(store.path), **options) / root.path
    inner = f"{root.path} in " if root.path else ""
    # Not its repr, which may hold credentials, and an address in memory.
    return StoreInput(root, f"{inner}the {type(store).__name__}", compute)
