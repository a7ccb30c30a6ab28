"""Patterns such as `days/*.csv`. A name that exists is meant literally, even `run[1]`."""

import fnmatch
import glob
from collections.abc import Callable, Iterator

from filler_dist.storage import objects
from filler_dist.storage.paths import AnyPath, identity

Parts = tuple[str, ...]


def matches(pattern: AnyPath) -> list[AnyPath]:
    folder, parts = split(pattern)
    found = _expand((), parts, lambda inner: objects.children(folder.joinpath(*inner)))
    return [folder.joinpath(*inner) for inner in set(found) if inner]


def would_match(pattern: AnyPath, path: AnyPath) -> bool:
    """Whether the pattern finds the path, or a folder that holds it, once that is there."""
    folder, parts = split(pattern)
    top, whole = identity(folder), identity(path)
    if not parts or not whole.startswith(top):
        return False
    way = tuple(whole.removeprefix(top).split("/")[:-1])

    def names(inner: Parts) -> list[str]:
        if inner != way[: len(inner)]:
            return []
        return [*objects.children(folder.joinpath(*inner)), *way[len(inner) :][:1]]

    return any(inner == way[: len(inner)] for inner in _expand((), parts, names))


def split(pattern: AnyPath) -> tuple[AnyPath, Parts]:
    """The folder that is named literally, and the rest."""
    folder, parts = pattern, Parts()
    while glob.has_magic(str(folder)) and folder.name and not objects.exists(folder):
        folder, parts = folder.parent, (folder.name, *parts)
    return folder, parts


def _expand(inner: Parts, parts: Parts, names: Callable[[Parts], list[str]]) -> Iterator[Parts]:
    if not parts:
        yield inner
        return
    part, here = parts[0], names(inner)
    visible = [name for name in here if part.startswith(".") or not name.startswith(".")]
    if part == "**":
        yield from _expand(inner, parts[1:] or ("*",), names)
        for name in visible:
            yield from _expand((*inner, name), parts, names)
        return
    for name in [part] if part in here else fnmatch.filter(visible, part):
        yield from _expand((*inner, name), parts[1:], names)
