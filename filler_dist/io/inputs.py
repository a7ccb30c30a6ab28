"""From what a user gives as IN to the store or the files that it means."""

import re
from pathlib import Path
from typing import NamedTuple

from filler_dist.errors import InputError
from filler_dist.io.base import suffix_of
from filler_dist.io.formats import by_suffix
from filler_dist.io.lakes import check_has_no_log
from filler_dist.storage import globs, objects, web
from filler_dist.storage.paths import AnyPath, PathLike, PathResolver, is_url
from filler_dist.storage.zarr_store import JOB_FOLDER, can_list, is_store

# As in Spark, but for a partition such as _date=2020.
HIDDEN = re.compile(r"(^|/)(\.|_(?![^/]*=[^/]*/))")


class Inputs(NamedTuple):
    """The store or files that IN means, and those of a mask that is kept elsewhere."""

    files: list[AnyPath]
    mask: list[AnyPath]
    # For each file, the folders between IN and it. They may name a table's partitions.
    folders: tuple[tuple[str, ...], ...] = ()

    @property
    def all(self) -> list[AnyPath]:
        return self.files + self.mask


def find_inputs(source: PathLike, keep_missing: str | None, places: PathResolver) -> Inputs:
    """`keep_missing` may be FILE:VARIABLE."""
    files = locate(origin := places(source, "in"))
    depth = len(globs.split(origin)[0].parts)
    folders = tuple(tuple(file.parts[depth:-1]) for file in files)
    holder = (keep_missing or "").rpartition(":")[0]
    # A variable's own name may have a colon.
    is_file = holder and (
        is_url(holder) or Path(holder).suffix or Path(holder).expanduser().exists()
    )
    return Inputs(files, locate(places(holder, "in")) if is_file else [], folders)


def locate(path: AnyPath) -> list[AnyPath]:
    """Itself, a folder's files or a pattern's, in order."""
    objects.check_reach(path)
    if is_store(path) or objects.describe(path):
        return [path]
    if not can_list(path):
        if web.is_forbidden(path):
            raise InputError(
                f"Access to {path} is denied (HTTP 403), which some servers also say where there "
                "is nothing. Check the URL and credentials."
            )
        raise InputError(f"There is nothing at {path} that is a file or a store. Check the URL.")
    if objects.exists(path / JOB_FOLDER):
        raise InputError(f"{path} is an unfinished output. Run the command that began it again.")
    if not (found := _inside(path) if objects.exists(path) else globs.matches(path)):
        raise InputError(f"There is nothing at {path}. Check the path.")
    check_has_no_log(found)
    # part-2 comes before part-10
    return sorted(found, key=lambda p: re.sub(r"\d+", lambda n: n[0].zfill(20), str(p)))


def _inside(folder: AnyPath) -> list[AnyPath]:
    names = (entry.name for entry in objects.walk(folder))
    visible = (folder / name for name in names if not HIDDEN.search(name))
    found = [place for place in visible if by_suffix(place)]
    # Beside real data, a .txt file is a note.
    return [place for place in found if suffix_of(place) != ".txt"] or found or [folder]
