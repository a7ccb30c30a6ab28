"""The tasks that a cluster's workers run. Each carries addresses and slices, never data."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import zarr

from filler_dist.blocks.chunks import Index
from filler_dist.blocks.passes import ArraySpec, Pass, Written
from filler_dist.cluster.preflight import Preflight
from filler_dist.io.zarr.chunks import Write, read, rewrites, together, write
from filler_dist.methods.nn.devices import torch_threads
from filler_dist.source import Arrays, Region


@dataclass(frozen=True)
class BlockTask:
    """Reads a block, works on it, and writes what a pass writes."""

    task: Pass
    targets: Sequence[tuple[ArraySpec, zarr.Array]] = ()

    def __call__(self, item: tuple[Any, ...]) -> Any:
        (region, *hint), task = item, self.task
        if not (result := task.shortcut and task.shortcut(task.blocks.at(region))):
            # Dask already runs a task on each of the worker's cores.
            with torch_threads(1) if task.uses_torch else nullcontext():
                result = task.run(region, self._read, *hint)
        if not self.targets:
            return result
        together(self._writes(result.region or region, result))
        return result.summary

    def _read(self, name: str, index: Index) -> np.ndarray:
        return read(name, self.task.blocks.arrays[name], index)

    def _writes(self, region: Region, written: Written) -> Iterator[Write]:
        for (key, variable, like, *_), target in self.targets:
            name, index, values = variable.name, variable.index(region), written.arrays.get(key)
            if values is None or key in written.changed:
                source = self.task.blocks.arrays[like]
                yield from rewrites(name, source, target, index, values, written.changed.get(key))
            else:
                yield partial(write, name, target, index, values)


@dataclass(frozen=True)
class CopyTask:
    inputs: Arrays
    outputs: Arrays

    def __call__(self, item: tuple[str, Index]) -> None:
        name, index = item
        source = self.inputs[name]
        together(rewrites(name, source, self.outputs[name], index, read(name, source, index)))


def after_preflight(preflight: Preflight, work: Callable[[Any], Any], item: Any) -> Any:
    preflight.check_sight()
    return work(item)
