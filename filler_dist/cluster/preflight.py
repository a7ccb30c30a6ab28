"""Finding the workers that could not do a job's tasks, and naming them."""

import asyncio
import pickle
import pkgutil
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from distributed import get_worker

from filler_dist import __version__
from filler_dist.errors import InputError, JobError, listing
from filler_dist.methods.nn import devices
from filler_dist.storage import objects
from filler_dist.storage.lease import Lease
from filler_dist.storage.paths import AnyPath

Ask = Callable[..., dict[str, Any]]  # runs a function on the workers, for each one's answer

# A worker that hangs in a check, on a dead mount or in a GPU's driver, is left unchecked.
CHECK_SECONDS = 120.0
REACH = (
    "Every worker must reach the input, the output and --scratch as the client does, "
    "with credentials of its own or from --storage-option."
)


@dataclass(frozen=True)
class Preflight:
    sentinels: tuple[AnyPath, ...]  # objects that must be there
    lease: Lease | None = None

    def unseen(self, patience: float | None = None) -> str:
        for path in self.sentinels:
            if objects.describe(path, patience) is None:
                return f"cannot see {path}"
        return ""

    def check_sight(self) -> None:
        """Before each task: a store that is not there would read as nothing but its fill value."""
        if fault := self.unseen():
            raise JobError(f"{_this_process()} {fault}. {REACH}")

    def fault(self) -> str:
        try:
            seen = (self.lease.path,) if self.lease else ()
            if fault := Preflight(self.sentinels + seen).unseen(objects.FIRST_CONTACT_SECONDS):
                return f"{fault}. {REACH}"
            if self.lease:
                self.lease.write(self.lease.folder / "trial", b"")
        except JobError as error:
            return f"failed. {error.for_command} {REACH}"
        return ""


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
