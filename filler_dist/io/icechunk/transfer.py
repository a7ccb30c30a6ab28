"""Putting a draft, which is a plain Zarr store, into a session. Chunks go as bytes, by the workers.

They write into forks of the session, and what a fork holds is lost unless it is merged back.
Forks carry credentials, so no journal has them: after a kill, all chunks are put again.
"""

import json
import pickle
import posixpath
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import zarr
from zarr.abc.store import Store
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync

from filler_dist.blocks.executor import Executor
from filler_dist.display.progress import log_stage
from filler_dist.errors import JobError
from filler_dist.io.icechunk import records
from filler_dist.storage import objects
from filler_dist.storage.icechunk import check_sight, explained
from filler_dist.storage.paths import AnyPath
from filler_dist.storage.zarr_store import JOB_FOLDER
from filler_dist.tuning import tuning

if TYPE_CHECKING:
    from icechunk import Session

REACH = " Every worker must reach it as the client does, on a disk by an absolute path."
MOST_OBJECTS = 1024  # in a task


def transfer(
    draft: AnyPath, session: "Session", executor: Executor, renewed: Collection[str] | None
) -> None:
    """With None, the draft replaces all that is there.

    Otherwise it is laid over that, and of a node's attributes it replaces only those that it has,
    and those that are `renewed`.
    """
    # Icechunk 1 forks only a session without changes, and 2 merges no fork that replaces a node.
    early = session.fork() if version("icechunk").startswith("1.") else None
    store, entries = (early or session).store, sorted(objects.walk(draft))
    if renewed is None:
        sync(store.delete_dir(""))
    names = [entry.name for entry in entries]
    files = {name for name in names if posixpath.dirname(name) == JOB_FOLDER}
    nodes = [name for name in names if posixpath.basename(name) == records.METADATA]
    for name in sorted(nodes, key=lambda name: name.count("/")):
        _put_node(store, name, json.loads(_read(draft, name)), renewed)
    for name in sorted(files):
        records.write(store, name, _read(draft, name))

    others = files.union(nodes)
    batches = list(_batches(entry for entry in entries if entry.name not in others))
    fork = early or session.fork()
    forks = executor.map("upload", _Upload(draft, pickle.dumps(fork)), batches, len(batches))
    session.merge(fork)
    for done, returned in enumerate(forks, 1):
        session.merge(pickle.loads(returned))
        log_stage("Upload", done, len(batches))


def _put_node(
    store: Store, key: str, metadata: dict[str, Any], renewed: Collection[str] | None
) -> None:
    node = posixpath.dirname(key)
    metadata.pop("consolidated_metadata", None)  # a snapshot is that already
    if node.startswith(f"{JOB_FOLDER}/"):
        sync(store.delete_dir(node))
        zarr.open_group(store).require_group(posixpath.dirname(node))
        # Or xarray would refuse the whole tree, for dimensions of one name and two lengths.
        axes = range(len(metadata["shape"]))
        metadata["dimension_names"] = [f"{posixpath.basename(node)} {axis}" for axis in axes]
    elif renewed is not None and (old := records.metadata_of(store, node)):
        kept = {name: value for name, value in old["attributes"].items() if name not in renewed}
        metadata["attributes"] = kept | metadata["attributes"]
    _put(store, key, json.dumps(metadata).encode())


def _batches(entries: Iterable[objects.Entry]) -> Iterator[list[str]]:
    batch, size, most = list[str](), 0, tuning().upload_bytes
    for entry in entries:
        if batch and (size + entry.size > most or len(batch) == MOST_OBJECTS):
            yield batch
            batch, size = [], 0
        batch.append(entry.name)
        size += entry.size
    yield from filter(None, [batch])


@dataclass(frozen=True)
class _Upload:
    draft: AnyPath
    fork: bytes  # so that each task has a copy of its own, and returns only its own chunks

    def __call__(self, keys: list[str]) -> bytes:
        store = (fork := pickle.loads(self.fork)).store
        with explained("write", "the Icechunk repository from a worker", REACH):
            check_sight(store)  # or it would make the folder on a disk of its own
            objects.each(lambda key: _put(store, key, _read(self.draft, key)), keys)
        return pickle.dumps(fork)


def _read(draft: AnyPath, key: str) -> bytes:
    if (data := objects.read(draft / key)) is None:
        raise JobError(f"{draft / key} is gone. Run the same command again.")
    return data


def _put(store: Store, key: str, data: bytes) -> None:
    sync(store.set(key, default_buffer_prototype().buffer.from_bytes(data)))
