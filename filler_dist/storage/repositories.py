"""A branch, tag or snapshot of an Icechunk repository, from what a user gives."""

import hashlib
import pickle
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filler_dist.errors import InputError, listing
from filler_dist.storage import objects, s3
from filler_dist.storage.icechunk import (
    FIRST_SNAPSHOT,
    explained,
    is_portable,
    is_repository,
    library,
    storage_at,
)
from filler_dist.storage.paths import AnyPath
from filler_dist.storage.zarr_store import can_list, is_store

if TYPE_CHECKING:
    from icechunk import Repository, Session

SUFFIX, MAIN = ".icechunk", "main"
UNNAMED = "the Icechunk repository"  # one that is given as an object
SNAPSHOT_ID = re.compile("[0-9A-HJKMNP-TV-Z]{20}")


@dataclass
class Ref:
    """A branch, a tag or a snapshot. What is read through it stays at one snapshot."""

    key: str  # tells it from all others
    home: AnyPath | None = field(default=None, compare=False)  # the repository's path
    name: str = field(default=MAIN, compare=False)
    given: Any = field(default=None, compare=False, repr=False)  # a Repository or a Session
    scratch: AnyPath | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return self.key if self.home else UNNAMED

    @property
    def path(self) -> AnyPath:
        """Its name, as a path at which nothing need be."""
        if not self.home or self.name == MAIN:
            return self.home or Path(UNNAMED)
        return self.home.with_name(f"{self.home.name}@{self.name}")

    @property
    def job_folder(self) -> AnyPath:
        """Beside the repository, whose own folder is Icechunk's. An object tells of no path."""
        if not self.home:
            return (self.scratch or Path.home() / ".cache/filler-dist") / f".{self.key}.filler"
        if self.home == self.home.parent:
            raise InputError(
                f"A job keeps its state beside the repository, and {self.home} is a whole bucket. "
                "Open it in Python, and pass the Repository with --scratch."
            )
        return self.home.with_name(f".{self.path.name}.filler")

    @cached_property
    def repository(self) -> "Repository | None":
        """None if there is none yet, or if only a session was given."""
        if not self.home:
            return self.given if hasattr(self.given, "readonly_session") else None
        if not is_repository(self.home):
            return None
        with explained("open", self):
            return library().Repository.open(storage_at(self.home))

    @cached_property
    def session(self) -> "Session | None":
        """To read from, here and on the workers. None for a branch that is not there yet."""
        if self.given and not self.repository:
            return self.given if self.given.read_only else self.given.fork()
        if not (repository := self.repository):
            return None
        with explained("open", self):
            found = [kind for kind, names in self._names(repository) if self.name in names]
            if len(found) > 1:
                raise InputError(f"{self} is both a branch and a tag. Give the snapshot's id.")
            found = found or ["snapshot_id"] * bool(SNAPSHOT_ID.fullmatch(self.name))
            named: dict[str, Any] = dict.fromkeys(found, self.name)
            return repository.readonly_session(**named) if found else None

    def look_again(self) -> None:
        """Go on from the branch's latest snapshot."""
        vars(self).pop("session", None)
        if not self.repository:
            del self.repository

    def move_to(self, snapshot: str) -> None:
        """After a commit. A session that was given is at that snapshot already."""
        if self.repository:
            self.session = self.repository.readonly_session(snapshot_id=snapshot)
        else:
            self.session = self.given

    def existing(self) -> "Session":
        if self.session:
            return self.session
        if not self.repository:
            raise InputError(f"There is no Icechunk repository at {self.home}. Check the path.")
        names = (name for _, own in self._names(self.repository) for name in sorted(own))
        raise InputError(
            f"{self.home} has no branch or tag {self.name!r}. Choose from: {listing(names)}."
        )

    def check_takes_commits(self) -> None:
        if self.repository:
            is_fixed = bool(self.session) and self.name not in self.repository.list_branches()
        else:
            is_fixed = (
                self.given.read_only if self.given else bool(SNAPSHOT_ID.fullmatch(self.name))
            )
        if is_fixed:
            raise InputError(
                f"{self} is at a tag, at a snapshot or in a read-only session, and takes no "
                "commit. Give a branch, or a writable session."
            )
        if self.given and not is_portable(self.existing().store):
            raise InputError(
                f"The workers cannot write to {self}, which is in memory. Create it on a disk or "
                "in an object store."
            )

    def writable(self) -> "Session":
        """A repository or a branch that is not there is made, with nothing in it."""
        if self.given and not self.repository:
            return self.given
        with explained("write", self):
            if not self.repository:
                assert self.home
                objects.remove(self.home / "snapshots", [FIRST_SNAPSHOT])
                self.repository = library().Repository.open_or_create(storage_at(self.home))
            assert self.repository
            if self.name not in self.repository.list_branches():
                self.repository.create_branch(self.name, FIRST_SNAPSHOT)
            return self.repository.writable_session(self.name)

    @staticmethod
    def _names(repository: "Repository") -> list[tuple[str, set[str]]]:
        return [("branch", repository.list_branches()), ("tag", repository.list_tags())]


Place = AnyPath | Ref


def folder_of(place: Place) -> AnyPath:
    """Where nothing else may be written."""
    return place.home or place.job_folder if isinstance(place, Ref) else place


def is_icechunk(given: object) -> bool:
    """A Repository, a Session or its store."""
    kind = type(given)
    is_theirs = kind.__module__.partition(".")[0] == "icechunk"
    return is_theirs and kind.__name__ in ("Repository", "Session", "ForkSession", "IcechunkStore")


def place_of(
    given: Any, resolve: Callable[[Any], AnyPath], scratch: AnyPath | None = None
) -> Place:
    """An output or a model, as the user gave it."""
    if is_icechunk(given):
        return replace(ref_of(given), scratch=scratch)
    return ref_at(path := resolve(given)) or path


def ref_of(given: Any) -> Ref:
    """Of one of Icechunk's objects. A Repository stands for its main branch."""
    given = getattr(given, "session", given)
    if hasattr(given, "readonly_session"):
        return Ref(_digest(str(given.storage).encode()), given=given)
    if given.has_uncommitted_changes:
        raise InputError(
            "The Icechunk session has changes of its own. Commit or discard them first."
        )
    # A session does not tell where its repository is, but its pickle depends on that.
    ref = Ref("", name=given.branch or MAIN, given=given)
    ref.key = _digest(pickle.dumps(ref.session))
    return ref


def ref_at(path: AnyPath) -> Ref | None:
    """What `PATH` or `PATH@NAME` means, if PATH is a repository or is named like one."""
    if not can_list(path):
        return None
    objects.check_reach(path)
    for above in (x for x in path.parents if re.search(rf"{re.escape(SUFFIX)}(@|$)", x.name)):
        if _split(above):
            raise InputError(
                f"{path} lies inside the Icechunk repository {above}. Give all of it, as PATH or "
                "PATH@BRANCH. A branch's name has no slash."
            )
    if not (found := _split(path)):
        return None
    home, name = found
    if not name:
        raise InputError(f"{path} names no branch, tag or snapshot after its @.")
    library()
    if not (isinstance(home, Path) or s3.is_s3(home)):
        raise InputError(
            f"An Icechunk repository is opened from a disk or from s3://. Open {home} in Python, "
            "and pass the Repository."
        )
    return Ref(f"{home}@{name}".removesuffix(f"@{MAIN}"), home, name)


def _split(path: AnyPath) -> tuple[AnyPath, str] | None:
    """A name is first taken literally, since a folder's may have an @."""
    ats = [at.start() for at in re.finditer("(?<=.)@", path.name)]
    ways = [(path, MAIN), *((path.with_name(path.name[:n]), path.name[n + 1 :]) for n in ats)]
    for home, name in ways:
        is_named = home.suffix.lower() == SUFFIX and not (is_store(home) or objects.describe(home))
        if is_named or is_repository(home):
            return (home.resolve() if isinstance(home, Path) else home), name
        if ats and home is path and objects.exists(path):
            break
    return None


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
