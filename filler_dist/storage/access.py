"""Who may read and write a local file or folder. What replaces it takes that over."""

import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self


class Access(NamedTuple):
    mode: int
    group: int

    @classmethod
    def of(cls, path: Path) -> Self | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            status = path.stat()
            return cls(stat.S_IMODE(status.st_mode), status.st_gid)
        return None

    def give(self, path: Path) -> None:
        """As far as the disk, and the user's own groups, allow."""
        if hasattr(os, "chown"):
            with suppress(OSError):
                os.chown(path, -1, self.group)
        with suppress(OSError):
            path.chmod(self.mode)


def inherit(new: Path, old: Path) -> None:
    if access := Access.of(old):
        access.give(new)


def shield(folder: Path, file: Path) -> None:
    """Close a folder to those who may not read a file."""
    if (theirs := Access.of(file)) and (own := Access.of(folder)):
        closed = sum(bits for bits in (stat.S_IRWXG, stat.S_IRWXO) if not theirs.mode & bits)
        own._replace(mode=own.mode & ~closed).give(folder)
