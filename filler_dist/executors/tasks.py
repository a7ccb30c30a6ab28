"""The tasks that workers run. Each carries addresses and slices, never data."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import zarr

from filler_dist.io import model_file
from filler_dist.io.zarr.chunks import Index, Write, read, rewrites, together, write
from filler_dist.io.zarr.metadata import mask_name, std_name
from filler_dist.layouts.base import Layout
from filler_dist.layouts.scan import ColumnStats
from filler_dist.methods.nn.devices import torch_threads
from filler_dist.model.model import Model
from filler_dist.pipeline.fill import FillCounts, Filled, Filling
from filler_dist.settings import Settings
from filler_dist.source import Region, Values, Variable
from filler_dist.stats.sampling import Quota
from filler_dist.storage.paths import AnyPath

Arrays = dict[str, Any]  # Zarr arrays; an input may also be a NetCDF variable


@dataclass(frozen=True)
class ReadTask:
    layout: Layout
    inputs: Arrays
    work: Callable[[Region, Values], Any]

    def __call__(self, region: Region) -> Any:
        return self.work(region, read_block(self.inputs, self.layout.inputs, region))


@dataclass(frozen=True)
class SurveyTask:
    layout: Layout
    inputs: Arrays

    def __call__(self, item: tuple[Region, Quota]) -> ColumnStats:
        region, quota = item
        block = read_block(self.inputs, self.layout.inputs, region)
        return ColumnStats.of(self.layout, block, self.layout.positions(region), quota)


@dataclass(frozen=True)
class FillTask:
    """Reads a block, fills it, and writes it with its masks."""

    layout: Layout
    inputs: Arrays
    outputs: Arrays
    discarded: zarr.Array | None
    model_path: AnyPath
    number: int
    settings: Settings
    decoder: Any = None
    intact: frozenset[int] = frozenset()  # as in `ColumnStats`, if pass 1 has read it all

    def __call__(self, region: Region) -> FillCounts:
        if self._has_nothing_to_fill(region):
            together(self._unchanged(region))
            return FillCounts.empty(self.layout)
        model = _load_once(self.model_path, self.decoder)
        filling = Filling(self.layout, model, self.number, self.settings)
        # Dask already runs a task on each of the worker's cores.
        with nullcontext() if model.fits[self.number].method == "mean" else torch_threads(1):
            filled = self._fill(filling, region)
        together(self._writes(region, filled))
        return filled.tally

    def _fill(self, filling: Filling, region: Region) -> Filled:
        return filling(read_block(self.inputs, self.layout.inputs, region))

    def _writes(self, region: Region, filled: Filled) -> Iterator[Write]:
        for part in self.layout.parts:
            name, index = part.variable.name, part.variable.index(region)
            values, imputed = filled.values[name], filled.imputed[name]
            source = self.inputs[name] if name in filled.verbatim else None
            yield from rewrites(name, source, self.outputs[name], index, values, imputed)
            yield self._write(mask_name(name), index, imputed)
            if name in filled.std:
                yield self._write(std_name(name), index, filled.std[name])
        if self.discarded is not None:
            index = tuple(region.values())
            yield partial(write, "discarded", self.discarded, index, filled.discarded)

    def _has_nothing_to_fill(self, region: Region) -> bool:
        if not self.intact or self.layout.standardize:
            return False
        corner = {dim: slice(span.start, span.start + 1) for dim, span in region.items()}
        return int(self.layout.positions(corner)[0]) in self.intact

    def _unchanged(self, region: Region) -> Iterator[Write]:
        """The writes of a block with no gaps. What can be copied is not even decoded."""
        for part in self.layout.parts:
            name, index = part.variable.name, part.variable.index(region)
            yield from rewrites(name, self.inputs[name], self.outputs[name], index, None)
            yield self._write(mask_name(name), index, np.zeros((), bool))
            if self.layout.has_std(part):
                yield self._write(std_name(name), index, np.zeros((), self.layout.std_dtype(part)))
        if self.discarded is not None:
            index = tuple(region.values())
            yield partial(write, "discarded", self.discarded, index, np.zeros((), bool))

    def _write(self, name: str, index: Index, values: np.ndarray) -> Write:
        return partial(write, name, self.outputs[name], index, values)


@dataclass(frozen=True)
class CopyTask:
    inputs: Arrays
    outputs: Arrays

    def __call__(self, item: tuple[str, Index]) -> None:
        name, index = item
        source = self.inputs[name]
        together(rewrites(name, source, self.outputs[name], index, read(name, source, index)))


def read_block(arrays: Arrays, variables: Iterable[Variable], region: Region) -> Values:
    return {v.name: read(v.name, arrays[v.name], v.index(region)) for v in variables}


@lru_cache(maxsize=1)
def _load_once(path: AnyPath, decoder: Any) -> Model:
    """Each job's model has a path of its own."""
    return model_file.load(path, decoder)
