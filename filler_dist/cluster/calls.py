"""Calls to the cluster that a job can walk away from. A frozen worker never answers one."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from typing import Any

from distributed import Client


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
