"""Space for staged copies, which the workers share with the client."""

import tempfile
import uuid
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from filler_dist.storage import objects
from filler_dist.storage.paths import AnyPath

PREFIX = ".filler-scratch-"
PASSING = "passing"


class Scratch:
    """A folder that is made on first use. One that is not `lasting` is removed on exit."""

    def __init__(self, root: AnyPath, lasting: bool) -> None:
        self.root, self.lasting = root, lasting
        self.sentinel: AnyPath | None = None  # once in use: an object that each worker must see
        self._exits = ExitStack()
        self._left = objects.children(root / PASSING) if lasting else []

    @classmethod
    def temporary(cls, near: AnyPath | None) -> Self:
        parent = near or Path(tempfile.gettempdir())
        return cls(parent / f"{PREFIX}{uuid.uuid4().hex}", lasting=False)

    def folder(self, name: str) -> AnyPath:
        """With whatever an earlier run left in it."""
        if self.sentinel is None:
            if isinstance(self.root, Path):  # a temporary folder is nobody else's business
                self.root.mkdir(0o777 if self.lasting else 0o700, parents=True, exist_ok=True)
            self.sentinel = self.root / "witness"
            objects.write(self.sentinel, b"")
        return self.root / name

    def new_folder(self) -> AnyPath:
        """For this run alone. What a killed run left of its own is removed."""
        while self._left:
            objects.remove_tree(self.root / PASSING / self._left.pop())
        return self.folder(PASSING) / uuid.uuid4().hex

    def local_folder(self) -> Path:
        """For the client alone, unless the scratch folder is on a disk."""
        if isinstance(self.root, Path) and isinstance(folder := self.new_folder(), Path):
            folder.mkdir(parents=True)
            return folder
        return Path(self._exits.enter_context(tempfile.TemporaryDirectory(prefix="filler-")))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._exits.close()
        if self.sentinel and not self.lasting:
            objects.remove_tree(self.root)
