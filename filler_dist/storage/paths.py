"""Paths and URLs as users give them, and the options that open their stores."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import fsspec
from upath import UPath, registry

from filler_dist.errors import InputError

# A UPath carries its storage options to the workers, and shows them in neither str nor repr.
AnyPath = Path | UPath
PathLike = str | os.PathLike[str] | UPath

ROLES = ("in", "out", "model")
EXTRAS = dict.fromkeys(("s3", "s3a"), 'pip install ".[s3]" in its folder')
LOCAL = re.compile("^(file|local)://")
CREDENTIAL = re.compile("key|secret|token|pass|user|name")


def absolute(path: PathLike, storage_options: Mapping[str, Any] | None = None) -> AnyPath:
    """Workers have working directories of their own."""
    if not isinstance(path, str | os.PathLike | UPath):
        raise InputError(
            f"Expected a path, not a {type(path).__name__}. For data in memory, use Imputer."
        )
    text = str(path) if isinstance(path, UPath) else os.fspath(path)
    if not is_url(text):
        return Path(LOCAL.sub("", text)).expanduser().resolve()
    _check_url(text)
    own = path.storage_options if isinstance(path, UPath) else {}
    # A cached listing would hide what workers and other jobs write.
    return _url(text.rstrip("/"), {**own, **(storage_options or {}), "use_listings_cache": False})


class _OtherPath(UPath):
    """For protocols that UPath has no class for. The one that it makes up cannot be unpickled."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _url, (str(self), dict(self.storage_options))


def _url(url: str, options: dict[str, Any]) -> UPath:
    if (protocol := url.partition("://")[0]) not in registry.available_implementations():
        registry.register_implementation(protocol, _OtherPath)
    return UPath(url, **options)


def is_url(text: str) -> bool:
    return "://" in text and not LOCAL.match(text)


def identity(path: AnyPath) -> str:
    """The same for every name of a path: through links, and under a protocol's aliases.

    It ends in a slash, so that a folder's is the beginning of each member's.
    """
    if isinstance(path, Path):
        return Path(os.path.realpath(path)).as_posix().rstrip("/") + "/"
    kind = fsspec.get_filesystem_class(path.protocol).__name__
    return f"{kind}:{path.path.rstrip('/')}/"


def check_literal(path: AnyPath | str) -> None:
    if not isinstance(path, Path) and "::" in re.sub(r"://\[.*?\]", "", str(path)):  # not IPv6
        raise InputError(
            "Neither a URL nor a name below it may hold `::`, at which fsspec cuts it in two. "
            "Rename that folder or variable, or use a local path."
        )


def _check_url(url: str) -> None:
    """No message here repeats the URL, which may hold a secret."""
    if re.search(r"://[^/]*:[^@]*@", url) or "=" in url.partition("?")[2]:
        raise InputError(
            "A URL with a password or a query would put it into logs and outputs. "
            "Give credentials with --storage-option, or in the environment."
        )
    check_literal(url)
    protocol = url.partition("://")[0]
    if protocol in ("sftp", "ssh"):  # fsspec shares one connection, which threads would jam
        raise InputError(
            f"{protocol}:// is not supported. Mount the folder with sshfs, or copy the data."
        )
    if protocol not in fsspec.available_protocols() and protocol not in fsspec.registry:
        raise InputError("A URL must begin with one of fsspec's protocols, such as s3://.")
    try:
        fsspec.get_filesystem_class(protocol)
    except ImportError as error:
        fix = EXTRAS.get(protocol, str(error))
        raise InputError(f"{protocol}:// needs a package that is missing: {fix}.") from error


class PathResolver:
    """Gives each URL of a job its options. `in:KEY`, `out:KEY` and `model:KEY` serve only one."""

    def __init__(self, storage_options: Mapping[str, Any] | None) -> None:
        self._options: dict[str, dict[str, Any]] = {role: {} for role in ("", *ROLES)}
        self._protocols: set[str] = set()
        for name, value in (storage_options or {}).items():
            role, _, key = name.rpartition(":")
            if role not in self._options:
                raise InputError("A storage option's prefix is one of in:, out: and model:.")
            self._options[role][key] = value

    def __call__(self, path: PathLike, role: str) -> AnyPath:
        found = absolute(path, self._options[""] | self._options[role])
        if not isinstance(found, Path) and self._options[""]:
            self._protocols.add(found.protocol)
            if len(self._protocols) > 1:  # one service must never be sent another's secret
                raise InputError(
                    f"The URLs are of several kinds ({', '.join(sorted(self._protocols))}). Say "
                    "which one each storage option is for: in:KEY, out:KEY or model:KEY."
                )
        return found


def parse_storage_options(texts: list[str]) -> dict[str, Any]:
    """KEY=VALUE pairs. Booleans, objects and whole numbers are JSON; credentials stay text."""
    options: dict[str, Any] = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if not equals or not re.fullmatch(r"(\w+:)?\w+", key):
            raise InputError("--storage-option takes KEY=VALUE, such as anon=true.")
        if value.lower() in ("true", "false"):
            options[key] = value.lower() == "true"
        elif CREDENTIAL.search(key) or not re.fullmatch(r"\{.*|[1-9]\d*|0", value, re.DOTALL):
            options[key] = value
        else:
            try:
                options[key] = json.loads(value)
            except ValueError:
                raise InputError(f"--storage-option {key} is not valid JSON.") from None
    return options
