"""Reaching Icechunk's storage. The library comes with an extra, so it is imported on first use."""

import os
import pickle
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from upath import UPath
from zarr.abc.store import Store
from zarr.core.sync import sync

from filler_dist.errors import InputError, StorageError, missing_extra
from filler_dist.storage import objects
from filler_dist.storage.paths import AnyPath
from filler_dist.storage.retry import retried

if TYPE_CHECKING:
    from icechunk import Storage

FIRST_SNAPSHOT = "1CECHNKREP0F1RSTCMT0"  # the empty one, which every repository begins with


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
    except (ValueError, library().IcechunkError):
        return False
    return True


def check_sight(store: Store) -> None:
    """Raises unless the snapshot is there. A node that no session has changed is sought in it."""
    sync(store.exists(".filler/none/zarr.json"))


@contextmanager
def explained(verb: str, what: object, advice: str = "") -> Iterator[None]:
    try:
        yield
    except library().IcechunkError as error:
        raise StorageError(f"Cannot {verb} {what}: {cause_of(error)}.{advice}") from None


def cause_of(error: Exception) -> str:
    """Icechunk's errors go on with a trace of its own calls. Any other is told as it is."""
    if type(error).__module__.partition(".")[0] != "icechunk":
        return str(error)
    words = str(error).partition("context:")[0].split()
    return " ".join(word for word in words if word != "|").removeprefix("x ").rstrip(".")


def library() -> Any:
    try:
        import icechunk
    except ModuleNotFoundError as error:
        raise missing_extra(error, "icechunk") from error
    return icechunk


def storage_at(path: AnyPath) -> "Storage":
    icechunk = library()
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
