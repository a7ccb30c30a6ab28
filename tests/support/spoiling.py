"""Changing a worker of the shared cluster for the length of a test."""

from contextlib import contextmanager

import pytest


@contextmanager
def spoiled(client, spoil):
    """One of the two workers, changed inside its own process."""

    def apply(dask_worker):
        spoil(vars(dask_worker).setdefault("patch", pytest.MonkeyPatch()))

    address = min(client.nthreads())
    client.run(apply, workers=[address])
    try:
        yield address
    finally:
        client.run(lambda dask_worker: dask_worker.patch.undo(), workers=[address])
