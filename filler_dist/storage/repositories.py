"""Icechunk repositories: telling one from a Zarr store, and opening a branch, tag or snapshot.

Icechunk comes with an extra, so it is imported on first use.
"""

import hashlib
import os
import pickle
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from upath import UPath
from zarr.abc.store import Store
from zarr.core.sync import sync

from filler_dist.errors import InputError, StorageError, listing, missing_extra
from filler_dist.storage import objects, s3
from filler_dist.storage.paths import AnyPath
from filler_dist.storage.retry import retried
from filler_dist.storage.zarr_store import can_list, is_store

if TYPE_CHECKING:
    from icechunk import Repository, Session, Storage

SUFFIX, MAIN = ".icechunk", "main"
UNNAMED = "the Icechunk repository"  # one that is given as an object
FIRST_SNAPSHOT = "1CECHNKREP0F1RSTCMT0"  # the empty one, which every repository begins with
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
            return _library().Repository.open(_storage(self.home))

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
                self.repository = _library().Repository.open_or_create(_storage(self.home))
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
    _library()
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


def is_repository(path: AnyPath) -> bool:
    """In version 1 or 2 of Icechunk's format."""
    if objects.describe(path / "refs/branch.main/ref.json"):
        return True
    return all(objects.describe(path / name) for name in ("repo", f"snapshots/{FIRST_SNAPSHOT}"))


def is_vacant(path: AnyPath) -> bool:
    """A kill may have left the first object of a repository, which is then made again."""
    names = (entry.name for entry in objects.walk(path))
    return not objects.describe(path) and all(x == f"snapshots/{FIRST_SNAPSHOT}" for x in names)


def is_portable(store: Store) -> bool:
    """Whether a copy can be read. Not so in memory, or in a session that may still be written."""
    try:
        check_sight(pickle.loads(pickle.dumps(store)))
    except (ValueError, _library().IcechunkError):
        return False
    return True


def check_sight(store: Store) -> None:
    """Raises unless the snapshot is there. A node that no session has changed is sought in it."""
    sync(store.exists(".filler/none/zarr.json"))


@contextmanager
def explained(verb: str, what: object, advice: str = "") -> Iterator[None]:
    """Icechunk's errors go on with a trace of its own calls."""
    try:
        yield
    except _library().IcechunkError as error:
        words = str(error).partition("context:")[0].split()[1:]
        cause = " ".join(word for word in words if word != "|")
        raise StorageError(f"Cannot {verb} {what}: {cause.rstrip('.')}.{advice}") from None


def _library() -> Any:
    try:
        import icechunk
    except ModuleNotFoundError as error:
        raise missing_extra(error, "icechunk") from error
    return icechunk


def _storage(path: AnyPath) -> "Storage":
    icechunk = _library()
    if not isinstance(path, Path):
        return icechunk.s3_storage(**_s3_options(path))
    if "ICECHUNK_LOG" not in os.environ:  # it warns of commits at once, which the lease rules out
        icechunk.set_logs_filter("error")
    return icechunk.local_filesystem_storage(str(path))


def _s3_options(path: UPath) -> dict[str, Any]:
    """Those that lead to where s3fs goes, whether it was told by options or by the environment."""
    fs, (bucket, _, prefix) = path.fs, path.path.partition("/")
    if "profile" in fs.kwargs:
        raise InputError("Icechunk takes no profile as a storage option. Set AWS_PROFILE instead.")
    found = retried("reach", path, lambda: fs.call_s3("head_bucket", Bucket=bucket))
    client, own = fs.s3.meta, fs.client_kwargs
    options = {"bucket": bucket, "prefix": prefix, "requester_pays": bool(fs.req_kw)}
    # Without a region, Icechunk would ask the cloud's metadata address for one.
    region = found.get("BucketRegion") or client.region_name
    options["region"] = region.replace("aws-global", "us-east-1")
    if not re.search(r"//s3[\w.-]*\.amazonaws\.com(\.cn)?$", endpoint := client.endpoint_url):
        is_plain = endpoint.startswith("http://")
        options |= {"endpoint_url": endpoint, "allow_http": is_plain, "force_path_style": True}
    if fs.anon:
        return options | {"anonymous": True}
    keys = {"access_key_id": fs.key, "secret_access_key": fs.secret, "session_token": fs.token}
    keys = {name: value or own.get(f"aws_{name}") for name, value in keys.items()}
    # From the environment, each worker takes its own.
    return options | (keys if keys["access_key_id"] else {"from_env": True})


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
