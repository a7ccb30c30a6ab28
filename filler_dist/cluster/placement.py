"""How a task is submitted: its name, and the workers that may run it."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import dask
from distributed import span


@contextmanager
def placed(stage: str, addresses: Sequence[str], or_elsewhere: bool = False) -> Iterator[None]:
    """These replace the caller's annotations, which might ask for what no worker has."""
    where = {"workers": list(addresses), "allow_other_workers": or_elsewhere, "resources": {}}
    with span("filler", stage), dask.annotate(**where):
        yield


def new_key(name: str) -> str:
    """The dashboard colours a task by a hash of its name. These names come out distinct."""
    return f"filler {name}-{uuid.uuid4().hex}"
