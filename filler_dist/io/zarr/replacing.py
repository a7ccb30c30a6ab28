"""What it takes to replace a store: telling our objects from others', and keeping its modes."""

import os
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from filler_dist.errors import InputError, listing
from filler_dist.io.zarr.reader import CHUNK_KEY
from filler_dist.outputs import possible_names
from filler_dist.storage import objects
from filler_dist.storage.access import Access
from filler_dist.storage.paths import AnyPath
from filler_dist.storage.zarr_store import JOB_FOLDER, METADATA_FILES, ROOT_FILES

# What file browsers, Jupyter and network disks leave in any folder. Not all that is hidden: `.git`.
LITTER = re.compile(
    r"\.DS_Store|\._.*|Thumbs\.db|[dD]esktop\.ini|\.directory|\.ipynb_checkpoints"
    r"|\.nfs[0-9a-f]+|\.fuse_hidden[0-9a-f]+"
)
# By array or group: the access of its folder, and that of its files.
Permissions = dict[str, list[Access]]


def variables_in(summary: dict[str, Any], options: dict[str, Any]) -> set[str]:
    """Those that a finished output may have, from what it says of its job."""
    return possible_names(summary["gap_rules"], summary["copied"], options)


def is_litter(name: str) -> bool:
    return any(map(LITTER.fullmatch, name.split("/")))


def strangers_in(store: AnyPath, nodes: Collection[str] | None) -> list[str]:
    """What belongs to none of these arrays and groups. Without any, what is no chunk."""
    known = {"", *(folder for node in nodes or () for folder in _folders(f"{node}/"))}
    found = set()
    for name, is_link in _leaves(store):
        if name.partition("/")[0] == JOB_FOLDER or is_litter(name):
            continue
        if is_link or not _is_ours(name, known, any_array=nodes is None):
            # A whole variable or folder is named once.
            above = (f"{folder}/" for folder in _folders(name) if nodes)
            found.add(next((x for x in above if not _is_ours(x, known, any_array=False)), name))
    return sorted(found)


def refuse_strangers(output: AnyPath, names: list[str]) -> None:
    if names:
        raise InputError(
            f"{output} holds {listing(names, most=5)}, which filler did not write, so not even "
            "--overwrite replaces it. Move that elsewhere, or choose another path."
        )


def _is_ours(name: str, known: set[str], any_array: bool) -> bool:
    folder, last = posixpath.split(name)
    if folder in known and last in ("", *METADATA_FILES):
        return True
    arrays = (array for array in _folders(name) if any_array or array in known)
    return any(CHUNK_KEY.fullmatch(name[len(array) :].strip("/")) for array in arrays)


def _folders(name: str) -> list[str]:
    """Those that hold an object, from the outermost."""
    return [name[: slash.start()] for slash in re.finditer("/", name)]


def _leaves(folder: AnyPath, prefix: str = "") -> Iterator[tuple[str, bool]]:
    """Each file, link and empty `folder/` below, and whether it is a link."""
    if not isinstance(folder, Path):
        yield from ((entry.name, False) for entry in objects.walk(folder))
        return
    is_empty = True
    with os.scandir(folder) as entries:
        for entry in entries:
            is_empty = False
            if not entry.is_dir(follow_symlinks=False):
                yield prefix + entry.name, entry.is_symlink()
            elif prefix + entry.name != JOB_FOLDER:  # where files come and go meanwhile
                yield from _leaves(Path(entry.path), f"{prefix}{entry.name}/")
    if is_empty:
        yield prefix, False


def note_modes(store: AnyPath, nodes: Iterable[str]) -> Permissions:
    """Those of the top, and of each node that differs from its group."""
    noted: Permissions = {}
    if isinstance(store, Path):
        for node in sorted({"", *nodes}):
            if (own := _of(store / node)) and own != _nearest(noted, node):
                noted[node] = own
    return noted


def restore_modes(store: AnyPath, noted: Permissions) -> None:
    """A node that is new takes its group's."""
    if not isinstance(store, Path) or "" not in noted:
        return
    for path, folders, files in os.walk(store):
        node = Path(path).relative_to(store).as_posix().removeprefix(".")
        of_folder, of_files = (Access(*access) for access in _nearest(noted, node))
        if not node:
            folders[:] = (name for name in folders if name != JOB_FOLDER)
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
