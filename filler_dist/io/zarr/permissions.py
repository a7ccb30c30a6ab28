"""The modes of a store that is replaced, noted before it goes and given to its successor."""

import os
import posixpath
from collections.abc import Iterable
from pathlib import Path

from filler_dist.storage.access import Access
from filler_dist.storage.paths import AnyPath
from filler_dist.storage.zarr_store import JOB_FOLDER, ROOT_FILES

# By array or group: the access of its folder, and that of its files.
Permissions = dict[str, list[Access]]


def note(store: AnyPath, nodes: Iterable[str]) -> Permissions:
    """Those of the top, and of each node that differs from its group."""
    noted: Permissions = {}
    if isinstance(store, Path):
        for node in sorted({"", *nodes}):
            if (own := _of(store / node)) and own != _nearest(noted, node):
                noted[node] = own
    return noted


def restore(store: AnyPath, noted: Permissions) -> None:
    """A node that is new takes its group's."""
    if not isinstance(store, Path) or "" not in noted:
        return
    for path, folders, files in os.walk(store):
        node = Path(path).relative_to(store).as_posix().removeprefix(".")
        of_folder, of_files = (Access(*access) for access in _nearest(noted, node))
        if not node:
            folders.remove(JOB_FOLDER)
        elif Access.of(Path(path)) != of_folder:
            of_folder.give(Path(path))
        # The files of one folder were all made alike.
        if files and Access.of(Path(path, files[0])) != of_files:
            for name in files:
                of_files.give(Path(path, name))


def _of(node: Path) -> list[Access]:
    folder, files = Access.of(node), [Access.of(node / name) for name in ROOT_FILES]
    return [folder, *filter(None, files)][:2] if folder and any(files) else []


def _nearest(noted: Permissions, node: str) -> list[Access]:
    while node and node not in noted:
        node = posixpath.dirname(node)
    return noted.get(node, [])
