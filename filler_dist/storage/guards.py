"""Where a job may write: never into its input, and never over what it did not write."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from filler_dist.errors import InputError
from filler_dist.storage import globs, objects, web
from filler_dist.storage.paths import AnyPath, identity


def check_apart(target: AnyPath, inputs: Iterable[AnyPath]) -> None:
    """Refuse to write where the input is, or where nothing can be written."""
    if web.is_web(target):
        raise InputError(f"{target} is on a web server, which is only read. Choose another output.")
    objects.check_reach(target)
    for source in dict.fromkeys(inputs):
        for member in (source, *_links_in(source, target)):
            if relation := _relation(target, member):
                raise InputError(
                    f"The output {target} {relation} the input {member}, which is never written. "
                    "Choose a path beside it."
                )
        if not web.is_web(source) and globs.would_match(source, target):
            raise InputError(
                f"The output {target} matches the input {source}, so the next run would read it. "
                "Choose a path that the pattern does not match."
            )
    if isinstance(target, Path):
        folder = target if target.is_dir() else next(p for p in target.parents if p.exists())
        if not folder.is_dir() or not (target.exists() or os.access(folder, os.W_OK)):
            raise InputError(
                f"{folder} is no folder that can be written to. Choose another output."
            )


def _relation(target: AnyPath, source: AnyPath) -> str:
    ours, theirs = identity(target), identity(source)
    # One file may have two paths by a hard link, a second mount, or a disk that ignores case.
    files = [x for x in (target, source) if isinstance(x, Path) and x.exists()]
    if ours == theirs or (len(files) == 2 and files[0].samefile(files[1])):
        return "is"
    return "holds" if theirs.startswith(ours) else "lies inside" if ours.startswith(theirs) else ""


def _links_in(source: AnyPath, target: AnyPath) -> Iterator[Path]:
    """Looking takes a while in a large store, and a link can only lead to an output that exists."""
    if not (isinstance(source, Path) and isinstance(target, Path) and target.exists()):
        return
    folders, followed = [str(source)], set()
    while folders:
        with suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                elif entry.is_symlink() and (end := os.path.realpath(entry)) not in followed:
                    followed.add(end)
                    folders.append(end)
                    yield Path(entry.path)


def check_replaceable(target: AnyPath, ours: bool, overwrite: bool) -> None:
    """Refuse a path that is taken, unless this program wrote it and may replace it."""
    if not ours:
        raise InputError(
            f"{target} exists, and filler did not write it, so not even --overwrite replaces it. "
            "Choose another path, or remove it yourself."
        )
    if not overwrite:
        raise InputError(f"{target} exists. Choose another path, or pass --overwrite.")
