"""One job at a time: a lease with a heartbeat, which a later job removes once it stops beating.

A job writes its own lease and then looks for others, so two that start together cannot both
win. That needs neither conditional writes nor clocks that agree.
"""

import json
import os
import random
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from filler_dist.display.progress import Reporter
from filler_dist.errors import InputError, JobError, StorageError
from filler_dist.storage import objects
from filler_dist.storage.lease import TRUST, TRUST_SECONDS, Lease
from filler_dist.storage.paths import AnyPath

BEAT_SECONDS = 1.0  # some stores allow an object one write a second
LOOKS = 2  # at its own lease, between two beats
LAPSE_SECONDS = 5.0
WATCH_SECONDS = 0.2


@contextmanager
def hold(folder: AnyPath, output: AnyPath, reporter: Reporter) -> Iterator[Lease]:
    """Take an output's lease, among those in `folder`, and keep the heart beating."""
    while True:
        _remove_the_dead(folder, output, reporter)
        # A new name each time: a job that saw the last one go may be about to remove it.
        lease, stop = Lease(folder / uuid.uuid4().hex), threading.Event()
        heart = threading.Thread(target=_beat, args=(lease, stop), name="filler-lease", daemon=True)
        try:
            _announce(lease)
            if _leases(folder, names := objects.children(folder)) == [lease]:
                _remove_drafts_beside(lease, names)
                heart.start()
                yield lease
                return
        finally:
            stop.set()
            _release(lease, heart)
        time.sleep(random.SystemRandom().uniform(0, BEAT_SECONDS))


def holder(folder: AnyPath) -> dict[str, Any] | None:
    """The host and process of the job that is alive. Seeing that none is takes LAPSE_SECONDS."""
    return _living(_leases(folder, objects.children(folder)))


def _remove_the_dead(folder: AnyPath, output: AnyPath, reporter: Reporter) -> None:
    if others := _leases(folder, objects.children(folder)):
        reporter.say(f"Another job had {output}. Watching whether it is still alive.")
        if alive := _living(others):
            raise JobError(
                f"Another job is writing {output}: process {alive['pid']} on {alive['host']}. "
                "Wait for it to end, or stop it."
            )
        trust = max(float(objects.read(dead.folder / TRUST) or 0) for dead in others)
        for dead in others:
            dead.remove()
        time.sleep(trust)  # until all the workers of a large cluster have seen it go


def _remove_drafts_beside(lease: Lease, names: list[str]) -> None:
    """Those of jobs that were killed while leaving."""
    folder = lease.folder.parent
    for name in names:
        if not name.startswith(".") and name != lease.folder.name and not name.endswith(".json"):
            objects.remove_tree(folder / name)


def _announce(lease: Lease) -> None:
    who = {"host": socket.gethostname(), "pid": os.getpid()}
    write = partial(objects.write, lease.path, json.dumps(who).encode())
    try:
        if isinstance(lease.folder, Path):
            write()
            lease.folder.mkdir(exist_ok=True)
            lease.lend()
        else:
            objects.at_once(write, lease.lend)
    except StorageError as error:
        raise InputError(f"{error.for_command} Choose an output that can be written.") from None


def _leases(folder: AnyPath, names: list[str]) -> list[Lease]:
    return [Lease(folder / name.removesuffix(".json")) for name in names if name.endswith(".json")]


def _living(leases: list[Lease]) -> dict[str, Any] | None:
    first = [objects.read(lease.folder / "beat") for lease in leases]
    deadline, standing = time.monotonic() + LAPSE_SECONDS, bool(leases)
    while standing and time.monotonic() < deadline:
        time.sleep(WATCH_SECONDS)
        standing = False
        for lease, before in zip(leases, first, strict=True):
            beat, who = objects.read(lease.folder / "beat"), objects.read(lease.path)
            if who and beat not in (before, None):
                return dict(json.loads(who))
            standing |= who is not None
    return None


def _beat(lease: Lease, stop: threading.Event) -> None:
    path = lease.folder / "beat"
    while not stop.is_set():
        # The job's own next write meets the same trouble, and reports it.
        with suppress(JobError, OSError):
            if isinstance(path, Path):  # unsynced, or it would wait for the workers' writes
                path.write_text(uuid.uuid4().hex)
            else:
                lease.write(path, uuid.uuid4().hex.encode())
        # So the job's own writes need not wait for a look.
        for _ in range(LOOKS):
            if not stop.wait(BEAT_SECONDS / LOOKS):
                with suppress(JobError):
                    lease.check()


def _release(lease: Lease, heart: threading.Thread) -> None:
    """A store that is down must not hold up the exit: a lease lapses by itself."""

    def leave() -> None:
        if heart.is_alive():
            heart.join(BEAT_SECONDS)
        if lease.lent and lease.lent.trust > TRUST_SECONDS:
            return  # its many workers may still write, and the next job must know to wait
        with suppress(JobError):
            lease.give_up()

    leaving = threading.Thread(target=leave, daemon=True)
    leaving.start()
    leaving.join(LAPSE_SECONDS)
