"""What s3fs cannot do for us: listing in bounded memory, and removing many literal keys."""

import errno
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from upath import UPath

from filler_dist.storage.retry import retried

PASSING_CODES = ("InternalError", "OperationAborted", "ServiceUnavailable", "SlowDown")


def is_s3(path: UPath) -> bool:
    return path.protocol in ("s3", "s3a")


def walk(folder: UPath) -> Iterator[tuple[str, int, str]]:
    """Each object's name, size and ETag, a page at a time."""
    bucket, prefix = _split(folder)
    query = {"Bucket": bucket, "Prefix": prefix, **folder.fs.req_kw}

    def next_page() -> dict[str, Any]:
        with suppress(FileNotFoundError):
            return folder.fs.call_s3("list_objects_v2", **query)
        return {}

    while True:
        page = retried("list", folder, next_page)
        for found in page.get("Contents", ()):
            if not found["Key"].endswith("/"):
                yield found["Key"].removeprefix(prefix), found["Size"], found["ETag"]
        if not page.get("IsTruncated"):
            return
        query["ContinuationToken"] = page["NextContinuationToken"]


def remove(folder: UPath, names: list[str]) -> None:
    """Up to 1,000 objects. S3 answers such a request with success, and lists what it refused."""
    bucket, prefix = _split(folder)
    keys = {"Objects": [{"Key": prefix + name} for name in names], "Quiet": True}
    answer = folder.fs.call_s3("delete_objects", Bucket=bucket, Delete=keys, **folder.fs.req_kw)
    if refused := [error for error in answer.get("Errors", ()) if error["Code"] != "NoSuchKey"]:
        first = refused[0]
        code = errno.EAGAIN if first["Code"] in PASSING_CODES else errno.EACCES
        raise OSError(code, f"{len(refused):,} refused, such as {first['Key']} ({first['Code']})")


def _split(folder: UPath) -> tuple[str, str]:
    bucket, _, key = folder.path.partition("/")
    return bucket, f"{key.rstrip('/')}/".lstrip("/")
