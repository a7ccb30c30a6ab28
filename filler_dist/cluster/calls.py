"""Placing tasks, and calls that a job can walk away from: a frozen worker never answers one."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, suppress
from typing import Any

import dask
from distributed import Client, span
from distributed import Future as DaskFuture


def start(client: Client, call: Callable[[], Awaitable[Any]]) -> Future[Any]:
    """Never cancelled: once a fetch is broken off, Dask's next one fails."""

    async def run() -> Any:
        return await call()

    loop: Any = client.loop
    return asyncio.run_coroutine_threadsafe(run(), loop.asyncio_loop)


def start_asking(
    client: Client, workers: Sequence[str], function: Callable[..., Any], *args: Any
) -> Future[dict[str, Any]]:
    """Each worker's answer, or its exception. One that has died meanwhile is no concern."""

    async def ask() -> dict[str, Any]:
        answers = await client.run(function, *args, workers=list(workers), on_error="return")
        return {address: x for address, x in answers.items() if not isinstance(x, OSError)}

    return start(client, ask)


def start_fetching(future: DaskFuture) -> Future[list[Any]]:
    """A finished task's result in a list, which is empty if its worker has died.

    `Client.gather` joins the requests that come together, so one frozen worker would hold up all.
    """

    async def fetch() -> list[Any]:
        with suppress(OSError):  # the next look tells whether the scheduler is gone
            answer = await future.client.scheduler.gather(keys=[future.key])
            return list(answer.get("data", {}).values())
        return []

    return start(future.client, fetch)


def placing(stage: str) -> Callable[..., AbstractContextManager[None]]:
    """For a stage's tasks, which share one span. It takes the workers that may run one.

    These replace the caller's annotations, which might ask for what no worker has.
    """
    with span("filler", stage):
        shared = {"span": dask.get_annotations()["span"], "resources": {}}
    return lambda *addresses: dask.annotate(workers=addresses, allow_other_workers=False, **shared)


def new_key(name: str) -> str:
    """The dashboard colours a task by a hash of its name. These names come out distinct."""
    return f"filler {name}-{uuid.uuid4().hex}"
