"""Finding the cluster to work on: the one given, an active or configured one, or a local one."""

import json
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask
import dask.threaded
from dask.utils import parse_timedelta
from distributed import Client, Security, default_client
from distributed.utils import silence_logging_cmgr

from filler_dist.cluster.local import Options, local_cluster, share_out
from filler_dist.cluster.pool import WorkerPool
from filler_dist.cluster.worker_setup import ignore_interrupts
from filler_dist.display.progress import Reporter
from filler_dist.errors import InputError
from filler_dist.methods.nn import devices
from filler_dist.settings import parse_count, parse_size

SILENT = Reporter(enabled=False)


@dataclass(frozen=True, kw_only=True)
class Cluster:
    """Which cluster the user asked for."""

    client: Client | None = None
    scheduler: str | None = None
    workers: int | None = None
    memory_limit: int | str | None = None

    @property
    def is_local(self) -> bool:
        """Whether the job has to start its own."""
        configured = any(dask.config.get(f"scheduler-{key}", None) for key in ("address", "file"))
        return not (self.client or self.scheduler or configured or _active_client())

    @property
    def is_unasked(self) -> bool:
        """Whether the job may do without one."""
        return self == Cluster() and self.is_local

    def check_device(self, device: str) -> None:
        """Refuse before any work what a local cluster could not do."""
        if device == "cuda" and self.is_local and not devices.visible_gpus():
            raise InputError(
                "--device cuda needs a GPU, and none is visible here. Use --device auto or cpu, "
                "or install a CUDA build of torch on a machine with a GPU."
            )

    @contextmanager
    def connect(self, reporter: Reporter = SILENT, device: str = "cpu") -> Iterator[Client]:
        """A client. One that was already there is used as it is, and stays open.

        `device` is where the job's model may run, which shapes a local cluster.
        """
        if self.is_local:
            with (
                local_cluster(self._local_workers(device)) as cluster,
                Client(cluster, set_as_default=False) as client,
            ):
                WorkerPool(client, reporter).ask(ignore_interrupts)
                yield client
            return
        if self.workers is not None or self.memory_limit is not None:
            raise InputError(
                "--workers and --memory-limit size a local cluster, but this job joins one that "
                "exists. Leave them out."
            )
        if existing := self.client or (not self.scheduler and _active_client()):
            yield existing
            return
        client = self._join(reporter)
        try:
            yield client
        finally:
            # Closing while it looks for a dead scheduler would log three tracebacks.
            with silence_logging_cmgr(logging.CRITICAL):
                client.close()

    def compute(self, collections: list[Any], here: bool = False) -> list[Any]:
        """Dask's own collections. In threads they need no local cluster, and with `here` none."""
        if here or self.is_local:
            return list(dask.compute(*collections, scheduler=dask.threaded.get))
        with self.connect() as client:
            return list(dask.compute(*collections, scheduler=client))

    def _join(self, reporter: Reporter) -> Client:
        address = self.scheduler or dask.config.get("scheduler-address", None)
        scheduler = str(address or dask.config.get("scheduler-file"))
        if scheduler.endswith(".json") and not Path(scheduler).exists():
            reporter.say(f"Waiting for the scheduler to write {scheduler}.")
            patience = parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
            deadline = time.monotonic() + patience
            while not Path(scheduler).exists() and time.monotonic() < deadline:
                time.sleep(0.1)
        is_file = Path(scheduler).is_file()
        if not is_file and ":" not in scheduler:
            raise InputError(
                f"--scheduler {scheduler} is neither a scheduler file nor an address such as "
                "tcp://host:8786."
            )
        try:
            address = _address_in(Path(scheduler)) if is_file else scheduler
            tls = Security().get_connection_args("client")["ssl_context"]
            if address.startswith("tls://") and not tls:
                raise ValueError(
                    "it speaks TLS, and distributed.comm.tls is not in Dask's settings"
                )
            return Client(address, set_as_default=False)
        except (OSError, ValueError, KeyError) as error:
            raise InputError(
                f"No Dask scheduler answers at {scheduler} ({error}). Check --scheduler, or leave "
                "it out to start a local cluster."
            ) from error

    def _local_workers(self, device: str) -> list[Options]:
        limit = None if self.memory_limit is None else parse_size(self.memory_limit, "memory_limit")
        count = None if self.workers is None else parse_count(self.workers, "workers", least=1)
        return share_out(count, limit, [] if device == "cpu" else devices.visible_gpus())


def _address_in(scheduler_file: Path) -> str:
    if not scheduler_file.stat().st_size:  # the scheduler is writing it
        time.sleep(1)
    return str(json.loads(scheduler_file.read_bytes())["address"])


def _active_client() -> Client | None:
    with suppress(ValueError):
        return default_client()
    return None
