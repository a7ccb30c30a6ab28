"""Retrying passing storage errors with backoff, and naming the path and cause of the others.

Not with tenacity: each of its calls leaves a threading.local to the garbage collector, which
deadlocks with Dask's profiler on early releases of Python 3.11.
"""

import asyncio
import errno
import logging
import random
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from filler_dist.errors import InputError, JobError, StorageError

T = TypeVar("T")

PATIENCE_SECONDS = 60.0
FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS = 0.05, 10.0
LASTING_ERRORS = (
    *(FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError),
    *(ImportError, MemoryError, NotImplementedError, TypeError, ValueError),
)
LASTING_CODES = {
    *(errno.EDQUOT, errno.EFBIG, errno.ENOSPC),
    *(errno.EINVAL, errno.ELOOP, errno.ENAMETOOLONG, errno.EROFS),
}
DENIED_STATUSES = (401, 403)
PASSING_STATUSES = (408, 409, 425, 429, 499)  # of those that blame the request

log = logging.getLogger(__name__)


def retried(verb: str, path: object, action: Callable[[], T], patience: float | None = None) -> T:
    backoff = _Backoff(verb, path, patience)
    while True:
        try:
            return action()
        except Exception as error:
            wait = backoff.after(error)
        time.sleep(wait)


async def retried_async(verb: str, path: object, action: Callable[[], Awaitable[T]]) -> T:
    backoff = _Backoff(verb, path, None)
    while True:
        try:
            return await action()
        except Exception as error:
            wait = backoff.after(error)
        await asyncio.sleep(wait)


class _Backoff:
    def __init__(self, verb: str, path: object, patience: float | None) -> None:
        self.verb, self.path, self.longest = verb, path, FIRST_WAIT_SECONDS
        self.deadline = time.monotonic() + (PATIENCE_SECONDS if patience is None else patience)

    def after(self, error: Exception) -> float:
        """How long to wait before the next try. Raises, if there is to be none."""
        if isinstance(error, InputError | JobError):
            raise error
        if _lasts(error) or time.monotonic() > self.deadline:
            # A client library's own error may hold the request, with its credentials.
            raise StorageError(f"Cannot {self.verb} {self.path}: {_cause(error)}.") from None
        self.longest = min(2 * self.longest, LONGEST_WAIT_SECONDS)
        # At random, so that workers do not retry in step.
        wait = random.SystemRandom().uniform(0, self.longest)
        # Not the error's text, which may quote a signed request. %r tames a key from the data.
        kind = f"HTTP {status}" if (status := status_of(error)) else type(error).__name__
        log.warning("Cannot %s %r (%s). Retrying in %.2f s.", self.verb, str(self.path), kind, wait)
        return wait


def status_of(error: BaseException) -> int:
    """The HTTP status behind an error of aiohttp, Azure or gcsfs. Otherwise 0."""
    if str(error).startswith("Forbidden: "):  # gcsfs raises a bare OSError
        return 403
    found = (getattr(error, name, None) for name in ("status", "status_code", "code"))
    return next((status for status in found if isinstance(status, int)), 0)


def _lasts(error: Exception) -> bool:
    """Each client library has errors of its own, so any that is not known to last is retried."""
    status, code = status_of(error), getattr(error, "errno", 0)
    is_refusal = 400 <= status < 500 and status not in PASSING_STATUSES
    is_refusal |= "Credentials" in type(error).__name__
    return is_refusal or isinstance(error, LASTING_ERRORS) or code in LASTING_CODES


def _cause(error: Exception) -> str:
    if (status := status_of(error)) in DENIED_STATUSES:
        return f"Access denied (HTTP {status})"
    return (getattr(error, "strerror", None) or str(error) or type(error).__name__).rstrip(".")
