"""A snapshot of an Icechunk repository as an input. It never changes, so its id identifies it."""

from collections.abc import Callable, Iterator
from copy import copy
from functools import cached_property
from typing import Any, Self

from zarr.storage import StorePath

from filler_dist.errors import InputError
from filler_dist.io.held.base import Compute
from filler_dist.io.held.stores import ZARR_OBJECTS, StoreInput
from filler_dist.io.zarr.reader import open_store
from filler_dist.source import Source
from filler_dist.storage.icechunk import FIRST_SNAPSHOT, explained
from filler_dist.storage.paths import AnyPath
from filler_dist.storage.repositories import Ref, is_icechunk, ref_of


def open_snapshot(ref: Ref, inner: str = "") -> Source:
    with explained("read", ref):
        if (session := ref.existing()).snapshot_id == FIRST_SNAPSHOT:
            raise InputError(
                f"Nothing has been committed to {ref}. Commit the data, or name a branch."
            )
        return open_store(StorePath(session.store, inner), str(ref))


def from_icechunk(given: Any, compute: Compute) -> StoreInput | None:
    """For a Repository, a Session, its store, or a group or an array in that."""
    root: Any = getattr(given, "store_path", given) if isinstance(given, ZARR_OBJECTS) else given
    top, inner = (root.store, root.path) if isinstance(root, StorePath) else (root, "")
    if not is_icechunk(top):
        return None
    session: Any = getattr(top, "session", top)
    if not getattr(session, "read_only", True):  # it may differ from its snapshot, now or later
        return StoreInput(StorePath(session.store, inner), "the Icechunk session", compute)
    return SnapshotInput(ref_of(top), compute, inner)


class SnapshotInput(StoreInput):
    """Its name has no branch or tag, so any name for one snapshot gives the same job."""

    def __init__(self, ref: Ref, compute: Compute, inner: str = "") -> None:
        session, name = ref.existing(), f"{inner} in " * bool(inner) + str(ref.home or ref)
        super().__init__(StorePath(session.store, inner), name, compute)
        self.ref, self.snapshot = ref, session.snapshot_id

    @cached_property
    def source(self) -> Source:
        return open_snapshot(self.ref, self.root.path)

    @property
    def places(self) -> list[AnyPath]:
        return [self.ref.home] if self.ref.home else []

    def states(self) -> Iterator[tuple[str, bytes]]:
        yield "its snapshot", self.snapshot.encode()

    def written_since(
        self, is_start: Callable[["SnapshotInput"], bool]
    ) -> dict[str, list[list[int]]] | None:
        """The chunks of each array that commits have written or removed, since an ancestor.

        None if there is no such ancestor, or if arrays were made anew.
        """
        if not (repository := self.ref.repository):
            return None
        with explained("read", self.ref):
            ancestors = (info.id for info in repository.ancestry(snapshot_id=self.snapshot))
            if not (start := next((x for x in ancestors if is_start(self._at(x))), None)):
                return None
            if start == self.snapshot:
                return {}
            diff = repository.diff(from_snapshot_id=start, to_snapshot_id=self.snapshot)
        if diff.new_arrays or diff.deleted_arrays or getattr(diff, "moved_nodes", None):
            return None
        return {path.strip("/"): chunks for path, chunks in diff.updated_chunks.items()}

    def _at(self, snapshot: str) -> Self:
        """Only for its `states`."""
        other = copy(self)
        other.snapshot = snapshot
        return other
