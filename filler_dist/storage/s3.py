"""What s3fs cannot do for us: one request for each question, listing in bounded memory, and
removing many literal keys.
"""

import asyncio
import errno
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple

from upath import UPath

from filler_dist.storage.retry import retried

PASSING_CODES = ("InternalError", "OperationAborted", "ServiceUnavailable", "SlowDown")
CONNECTIONS = 64  # of a process; botocore would allow 10


class KeyPage(NamedTuple):
    """Part of a listing. Names are relative to the folder."""

    objects: list[tuple[str, int, str]]  # each one's name, size and ETag
    folders: list[str]  # those that were not looked into, and any that a marker stands for
    is_last: bool


def is_s3(path: Any) -> bool:
    return isinstance(path, UPath) and path.protocol in ("s3", "s3a")


def describe(path: UPath) -> tuple[int, str] | None:
    """An object's size and ETag. A bucket is none."""
    fs = _fs(path)
    bucket, key, _ = fs.split_path(path.path)
    if not key:
        fs.info(bucket)  # raises if it is out of reach
        return None
    found = fs.call_s3("head_object", Bucket=bucket, Key=key, **fs.req_kw)
    return found["ContentLength"], found.get("ETag", "")


def fetch(path: UPath, span: str = "") -> Future[bytes]:
    """An object, or a `span` of it as HTTP spells one. s3fs would first ask for its size."""
    fs = _fs(path)
    bucket, key, _ = fs.split_path(path.path)
    query = {"Bucket": bucket, "Key": key, **fs.req_kw} | ({"Range": span} if span else {})

    async def get() -> bytes:
        try:
            answer = await fs._call_s3("get_object", **query)
        except OSError as error:
            if "not satisfiable" not in str(error):
                raise
            return b""  # it is too short, and its reader names the damage
        try:
            if span or answer.get("ContentLength", 0) <= fs.default_block_size:
                return bytes(await answer["Body"].read())
        finally:
            answer["Body"].close()
        return bytes(await fs._cat_file(path.path))  # in several parts at once

    return asyncio.run_coroutine_threadsafe(get(), fs.loop)


def page(folder: UPath, is_deep: bool, **more: Any) -> tuple[KeyPage, str | None]:
    """A thousand names at most, and the token for the next."""
    fs, (bucket, prefix), answer = _fs(folder), _split(folder), {}
    more |= fs.req_kw | ({} if is_deep else {"Delimiter": "/"})
    with suppress(FileNotFoundError):
        answer = fs.call_s3("list_objects_v2", Bucket=bucket, Prefix=prefix, **more)
    keys = [(x["Key"], x["Size"], x["ETag"]) for x in answer.get("Contents", ())]
    folders = [x["Prefix"] for x in answer.get("CommonPrefixes", ())]
    folders += [key for key, *_ in keys if key.endswith("/")]
    found = KeyPage(
        [(key.removeprefix(prefix), *rest) for key, *rest in keys if not key.endswith("/")],
        [name for x in folders if (name := x.removeprefix(prefix).rstrip("/"))],
        not answer.get("IsTruncated"),
    )
    return found, answer.get("NextContinuationToken")


def pages(folder: UPath, is_deep: bool) -> Iterator[KeyPage]:
    more: dict[str, Any] = {}
    while True:
        found, token = retried("list", folder, lambda: page(folder, is_deep, **more))
        yield found
        if found.is_last:
            return
        more["ContinuationToken"] = token


def remove(folder: UPath, names: list[str]) -> None:
    """Up to 1,000 objects. S3 answers such a request with success, and lists what it refused."""
    bucket, prefix = _split(folder)
    keys = {"Objects": [{"Key": prefix + name} for name in names], "Quiet": True}
    answer = folder.fs.call_s3("delete_objects", Bucket=bucket, Delete=keys, **folder.fs.req_kw)
    if refused := [error for error in answer.get("Errors", ()) if error["Code"] != "NoSuchKey"]:
        first = refused[0]
        code = errno.EAGAIN if first["Code"] in PASSING_CODES else errno.EACCES
        raise OSError(code, f"{len(refused):,} refused, such as {first['Key']} ({first['Code']})")


def _fs(path: UPath) -> Any:
    """As a storage option, the default would displace all that fsspec's configuration says."""
    fs: Any = path.fs
    fs.config_kwargs = {"max_pool_connections": CONNECTIONS} | fs.config_kwargs
    return fs


def _split(folder: UPath) -> tuple[str, str]:
    bucket, _, key = folder.path.partition("/")
    return bucket, f"{key.rstrip('/')}/".lstrip("/")
