"""Finding the workers that could not do a job's tasks, and naming them."""

import asyncio
import pickle
import pkgutil
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from distributed import get_worker
from upath.implementations.cloud import CloudPath

from filler_dist import __version__
from filler_dist.cluster.worker_setup import PROCESS
from filler_dist.errors import InputError, JobError, listing
from filler_dist.methods.nn import devices
from filler_dist.storage import objects
from filler_dist.storage.lease import Lease
from filler_dist.storage.paths import AnyPath

Ask = Callable[..., dict[str, Any]]  # runs a function on the workers, for each one's answer

# A worker that hangs in a check, on a dead mount or in a GPU's driver, is left unchecked.
CHECK_SECONDS = 120.0
SIGHT_SECONDS = 30.0  # how long a look at a bucket serves, which no unmounting can take away
MOST_SEEN = 1024
REACH = (
    "Every worker must reach the input, the output and --scratch as the client does, "
    "with credentials of its own or from --storage-option."
)

_seen: dict[AnyPath, float] = {}  # by this process, and until when that serves


@dataclass(frozen=True)
class Preflight:
    sentinels: tuple[AnyPath, ...]  # objects that must be there
    lease: Lease | None = None

    def unseen(self, patience: float | None = None) -> str:
        looks = [partial(_is_seen, path, patience) for path in self.sentinels]
        found = objects.at_once(*looks) if looks else []
        absent = (path for path, is_seen in zip(self.sentinels, found, strict=True) if not is_seen)
        return next((f"cannot see {path}" for path in absent), "")

    def check_sight(self) -> None:
        """Before each task: a store that is not there would read as nothing but its fill value."""
        doubted = tuple(x for x in self.sentinels if _seen.get(x, 0) < time.monotonic())
        if fault := Preflight(doubted).unseen():
            raise JobError(f"{_this_process()} {fault}. {REACH}")

    def fault(self) -> str:
        try:
            seen = (self.lease.path,) if self.lease else ()
            if fault := Preflight(self.sentinels + seen).unseen(objects.FIRST_CONTACT_SECONDS):
                return f"{fault}. {REACH}"
            if self.lease:  # which has just been seen
                # A name of its own, since a store makes writers of one object wait for seconds.
                objects.write(self.lease.folder / f"trial-{PROCESS}", b"", self.lease.folder)
        except JobError as error:
            return f"failed. {error.for_command} {REACH}"
        return ""


def _is_seen(path: AnyPath, patience: float | None) -> bool:
    is_there = objects.describe(path, patience) is not None
    if is_there and isinstance(path, CloudPath):
        if len(_seen) > MOST_SEEN:
            _seen.clear()
        _seen[path] = time.monotonic() + SIGHT_SECONDS
    return is_there


def _this_process() -> str:
    with suppress(ValueError):
        return f"The worker {get_worker().address}"
    return "This process"


def check_versions(ask: Ask, kind: type[Exception] = InputError) -> None:
    """Asked through the standard library, which a worker has whatever it lacks."""
    found = ask(pkgutil.resolve_name, "filler_dist:__version__")
    _refuse(found, _version_fault, "cannot import filler-dist ({}). Install it there.", kind)


def check_own_version(wanted: str) -> None:
    if fault := _version_fault(__version__, wanted):
        raise JobError(f"The worker {get_worker().address} {fault}")


def check_needs(ask: Ask, needs: Preflight) -> None:
    _refuse(ask(_fault_of, pickle.dumps(needs), CHECK_SECONDS), str, "cannot take a task ({}).")


def check_gpus(ask: Ask) -> dict[str, str]:
    """Each worker's GPU, which is empty where it has none."""
    found = ask(own_gpu, CHECK_SECONDS)
    _refuse(found, lambda gpu: "", "cannot use its GPU ({}). Mend that, or use --device cpu.")
    return found


async def own_gpu(seconds: float) -> str:
    """Running out of time is an OSError, and so no answer."""

    def find() -> str:
        try:
            return devices.own_gpu()
        except OSError as error:  # a library that does not load, which would pass for a death
            raise JobError(str(error)) from None

    return await asyncio.wait_for(asyncio.to_thread(find), seconds)


async def _fault_of(needs: bytes, seconds: float) -> str:
    """Dask would log a pickle that it cannot load, credentials and all."""
    # The worker's own loop must keep answering.
    return await asyncio.wait_for(asyncio.to_thread(lambda: pickle.loads(needs).fault()), seconds)


def _version_fault(found: str, wanted: str = __version__) -> str:
    fault = f"has filler-dist {found}, and the client has {wanted}. Install the same on both."
    return "" if found == wanted else fault


def _refuse(
    answers: dict[str, Any], fault: Callable[[Any], str], failed: str, kind: type = InputError
) -> None:
    """`fault` finds what is wrong with an answer, and `failed` is the text for an exception."""
    by_fault = defaultdict(list)
    for address, answer in sorted(answers.items()):
        if text := failed.format(answer) if isinstance(answer, Exception) else fault(answer):
            by_fault[text].append(address)
    if by_fault:
        whose = ("The worker {} {}", "Each of the workers {} {}")
        lines = (whose[len(x) > 1].format(listing(x, 5), text) for text, x in by_fault.items())
        raise kind(" ".join(lines))
