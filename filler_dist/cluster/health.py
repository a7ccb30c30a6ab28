"""Which workers are in the cluster but get nothing done.

Dask takes five minutes to drop a frozen worker, and never notices a task that does not return.
"""

import time
from collections.abc import Mapping
from typing import Any

from distributed import Future

from filler_dist.display.progress import Reporter
from filler_dist.errors import listing

SILENCE_SECONDS = 20.0  # with no heartbeat; even thousands of workers send theirs more often


class Health:
    def __init__(self, reporter: Reporter) -> None:
        self.reporter = reporter
        self.silent: set[str] = set()
        self.probes: dict[str, Future] = {}  # empty tasks, which finish once a thread is free
        self._newest = 0.0, time.monotonic()  # heartbeat, by the scheduler's clock and by ours

    @property
    def shunned(self) -> set[str]:
        return self.silent | self.probes.keys()

    def update(self, workers: Mapping[str, Mapping[str, Any]]) -> None:
        """`workers` are as the scheduler describes them."""
        beats = {address: worker["last_seen"] for address, worker in workers.items()}
        if (newest := max(beats.values(), default=0.0)) > self._newest[0]:
            self._newest = newest, time.monotonic()
        now = self._newest[0] + time.monotonic() - self._newest[1]
        silent = {address for address, beat in beats.items() if now - beat > SILENCE_SECONDS}
        if new := sorted(silent - self.silent):
            are_all = silent == beats.keys()
            then = "Waiting for a worker that answers." if are_all else "The others go on."
            self.reporter.say(f"No answer from {listing(new, 5)} for {SILENCE_SECONDS:g} s. {then}")
        self.silent = silent
        self.probes = {
            address: probe
            for address, probe in self.probes.items()
            if address in workers and not probe.done()
        }
