"""What it takes for an object to be a job's input: to be recognised, and to reach the workers."""

import hashlib
import json
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from filler_dist.blocks.plan import ChunkGrid, Index, Shape, grow
from filler_dist.errors import FillerError, JobError
from filler_dist.io.attributes import as_json
from filler_dist.io.base import Opening
from filler_dist.io.held.luggage import Luggage
from filler_dist.io.zarr.reader import CHUNK_CELLS, staged_array, storage_unit
from filler_dist.source import Source
from filler_dist.storage.paths import AnyPath

if TYPE_CHECKING:
    from dask.array import Array

# Runs Dask's collections: on the job's cluster, or in this process if the flag is set.
Compute = Callable[[list[Any], bool], list[Any]]
Trial = Callable[[np.ndarray], bool]


class Digests(NamedTuple):
    """What one pass over all the values found."""

    hashes: dict[str, bytes]  # by chunk
    failed: frozenset[str]  # the variables of which a chunk failed its trial


class InputObject(ABC):
    """It is recognised by its values. Neither its identity nor Dask's token follows those."""

    def __init__(self, name: str, compute: Compute) -> None:
        self.name, self.compute = name, compute

    def __str__(self) -> str:
        return self.name

    @property
    @abstractmethod
    def source(self) -> Source:
        """With a template for each array that is not Zarr. No data has been read."""

    @property
    def places(self) -> list[AnyPath]:
        """The files and stores that it reads, which a job must not write."""
        return [*dict.fromkeys(path for own in self.luggage.values() for path in own.places)]

    def states(self) -> Iterator[tuple[str, bytes]]:
        """For a fingerprint: each part's name, and bytes that change when it does."""
        source = self.source
        yield "the attributes", _described([as_json(x) for x in source.groups.values()])
        for name, variable in source.variables.items():
            form = variable.dims, variable.shape, variable.dtype, variable.fill_value
            unit = storage_unit(source.template(name))
            yield name, _described([*form, unit, as_json(variable.attrs)])
        yield from self.digests.hashes.items()

    def look_again(self) -> None:
        """Have `states` tell how it is now, and not how it was when it was first asked."""
        vars(self).pop("digests", None)

    def open(self, opening: Opening) -> Source:
        """Arrays that the workers cannot read where they are go to --scratch."""
        source = self.source
        sentinels = (x for own in self.luggage.values() for x in own.sentinels)
        source = replace(source, sentinels=(*dict.fromkeys(sentinels),))
        if not (names := [name for name in source.variables if not self.travels(name)]):
            return source
        folder = opening.scratch.new_folder()
        templates = {name: source.template(name) for name in source.variables}
        copies = {x: staged_array(folder / str(n), templates[x]) for n, x in enumerate(names)}
        stores = {
            name: self.encoded(name).rechunk(copy.chunks).store(copy, lock=False, compute=False)
            for name, copy in copies.items()
        }
        self._run(stores)
        return replace(source, arrays=source.arrays | copies, templates=templates)

    @cached_property
    def luggage(self) -> dict[str, Luggage]:
        return {name: Luggage.of(array) for name, array in self.source.arrays.items()}

    def travels(self, name: str) -> bool:
        """Whether tasks can carry a variable's array, as they would an address."""
        variable = self.source.variables[name]
        return not variable.size or self.luggage[name].is_light(variable)

    def chunked(self, name: str) -> "Array":
        """A variable's values, as the caller has them."""
        array = self.source.arrays[name]
        return as_dask(array, grow(array.shape, storage_unit(array), CHUNK_CELLS))

    def encoded(self, name: str) -> "Array":
        """The same, as `source` has them."""
        return self.chunked(name)

    @property
    def trials(self) -> dict[str, Trial]:
        """Questions for each chunk of some variables, which `digests` answers on its way."""
        return {}

    @cached_property
    def digests(self) -> Digests:
        arrays, trials = {name: self.chunked(name) for name in self.luggage}, self.trials
        nothing = {name: np.empty((0,) * array.ndim, object) for name, array in arrays.items()}
        tasks = {
            name: x.map_blocks(_examine, trials.get(name), chunks=(1,) * x.ndim, meta=nothing[name])
            for name, x in arrays.items()
            if x.size
        }
        hashes, failed = {}, set()
        for name, found in self._run(tasks).items():
            edges = [np.cumsum([0, *lengths]) for lengths in arrays[name].chunks]
            for place in ChunkGrid(found.shape, (1,) * found.ndim):
                cells = (f"{x[at.start]}:{x[at.stop]}" for x, at in zip(edges, place, strict=True))
                digest, passes = found[*place, ...].item()
                hashes[f"{name}[{', '.join(cells)}]"] = digest
                failed |= set() if passes else {name}
        return Digests(hashes, frozenset(failed))

    def stays_here(self, name: str) -> bool:
        """Whether a pass over a variable has to run in this process."""
        return self.luggage[name].is_here(self.source.variables[name])

    def _run(self, tasks: dict[str, Any]) -> dict[str, Any]:
        """Tasks for each of some variables. Those that share work do it once."""
        found: dict[str, Any] = {}
        for here in (True, False):
            if not (names := [name for name in tasks if self.stays_here(name) == here]):
                continue
            try:
                found |= zip(names, self.compute([tasks[x] for x in names], here), strict=True)
            except FillerError:
                raise
            except Exception as error:  # of whatever code makes the values
                raise JobError(f"Cannot read {self}: {error!r}.") from error
        return found


def as_dask(array: Any, chunks: Shape) -> "Array":
    """Unlike `from_array`, it needs only a shape, a type and indexing, and copies nothing."""
    from dask.array import Array  # a slow import
    from dask.array.core import graph_from_arraylike, normalize_chunks

    name, lengths = f"filler-input-{uuid.uuid4().hex}", normalize_chunks(chunks, array.shape)
    graph = graph_from_arraylike(array, lengths, array.shape, name, _region)
    return Array(graph, name, lengths, meta=np.empty((0,) * len(chunks), array.dtype))


def _region(array: Any, index: Index) -> np.ndarray:
    return np.asarray(array[index])


def _examine(values: np.ndarray, trial: Trial | None) -> np.ndarray:
    values = np.asarray(values)
    plain = ascii(values.tolist()).encode() if values.dtype.hasobject else values.tobytes()
    result = np.empty((1,) * values.ndim, object)
    result[(0,) * values.ndim] = hashlib.sha256(plain).digest(), not trial or trial(values)
    return result


def _described(parts: list[Any]) -> bytes:
    return json.dumps(parts, default=str).encode()
