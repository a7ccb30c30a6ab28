"""A Dataset, a DataArray or a DataTree as an input, in memory or lazy."""

import posixpath
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from xarray.conventions import CF_RELATED_DATA, encode_dataset_coordinates

from filler_dist.blocks.plan import Index, Shape, grow
from filler_dist.encoding.conventions import assign_roles
from filler_dist.errors import InputError
from filler_dist.io.containers.labelled import as_dataset, unmasked
from filler_dist.io.held.base import Compute, InputObject, Trial, as_dask
from filler_dist.io.held.cf import CfCoder, Decoded, as_text, storable
from filler_dist.io.held.graphs import ChunkTasks
from filler_dist.io.held.luggage import Luggage
from filler_dist.io.zarr.chunks import View
from filler_dist.io.zarr.reader import CHUNK_CELLS, is_job_node, template
from filler_dist.source import NUMBER, Source

XARRAY_OBJECTS = xr.Dataset, xr.DataArray, xr.DataTree


@dataclass(frozen=True)
class Computed(View):
    """A variable that gives any region as it would be stored, in the process that asks."""

    array: xr.Variable
    dtype: np.dtype
    encode: Callable[[np.ndarray], np.ndarray] = np.asarray

    @property
    def shape(self) -> Shape:
        return self.array.shape

    @cached_property
    def _tasks(self) -> ChunkTasks:
        return ChunkTasks(self.array.data)

    def read(self, index: Index) -> np.ndarray:
        values = self._tasks.read(index) if self.array.chunks else self.array[index].to_numpy()
        return self.encode(values)


class XarrayInput(InputObject):
    def __init__(self, data: xr.Dataset | xr.DataArray | xr.DataTree, compute: Compute) -> None:
        super().__init__(f"the {type(data).__name__}", compute)
        self.groups, self.decoded, self.coordinates = {}, dict[str, Decoded](), set[str]()
        for group, dataset in _groups(data):
            variables, attrs = encode_dataset_coordinates(dataset.copy())
            self.groups[group] = storable(attrs)
            for key, array in variables.items():
                name = posixpath.join(group, _checked(key))
                # Such as `bounds` and `grid_mapping`, which xarray may keep in the encoding.
                array.attrs |= {
                    x: array.encoding[x] for x in CF_RELATED_DATA if x in array.encoding
                }
                self.decoded[name] = Decoded.of(name, _plain(name, array))
                self.coordinates |= {name} if key in dataset.coords else set()
        if not self.decoded:
            raise InputError(f"{self.name.capitalize()} holds no variables.")

    @cached_property
    def source(self) -> Source:
        variables, arrays, templates = [], {}, {}
        for name, decoded in self.decoded.items():
            role = "coordinate" if name in self.coordinates else NUMBER
            variables.append(variable := replace(decoded.described(self._coder(name)), role=role))
            encode = self._coder(name) or (as_text if variable.dtype.kind == "T" else np.asarray)
            arrays[name] = Computed(name, decoded.array, variable.dtype, encode)
            templates[name] = template(variable, _unit(decoded.array))
        return Source(assign_roles(variables, self.groups), arrays, self.groups, False, templates)

    @cached_property
    def luggage(self) -> dict[str, Luggage]:
        arrays = {name: decoded.array for name, decoded in self.decoded.items()}
        return {
            name: Luggage.of(x._data, None if x._in_memory else x.encoding.get("source"))
            for name, x in arrays.items()
        }

    def travels(self, name: str) -> bool:
        array = self.decoded[name].array
        return super().travels(name) and not (array.chunks and ChunkTasks(array.data).share_work)

    def stays_here(self, name: str) -> bool:
        array = self.decoded[name].array
        return array._in_memory or self.luggage[name].is_here(array)

    def chunked(self, name: str) -> da.Array:
        array = self.decoded[name].array
        if array.chunks:
            return array.data
        return as_dask(
            Computed(name, array, array.dtype), grow(array.shape, _unit(array), CHUNK_CELLS)
        )

    def encoded(self, name: str) -> da.Array:
        variable = self.source.variables[name]
        meta = np.empty((0,) * len(variable.dims), variable.dtype)
        return self.chunked(name).map_blocks(self.source.arrays[name].encode, meta=meta)

    @property
    def trials(self) -> dict[str, Trial]:
        return {name: coder.keeps for name, coder in self._own.items()}

    @cached_property
    def _own(self) -> dict[str, CfCoder]:
        return {name: coder for name, decoded in self.decoded.items() if (coder := decoded.own)}

    def _coder(self, name: str) -> CfCoder | None:
        """A variable keeps the packing of its file if that changes none of its values."""
        own, decoded = self._own.get(name), self.decoded[name]
        if own and decoded.is_time and decoded.array._in_memory:  # they need no pass
            return own if own.keeps(decoded.example) else decoded.lossless
        return own if own and name not in self.digests.failed else decoded.lossless


def _groups(data: xr.Dataset | xr.DataArray | xr.DataTree) -> Iterator[tuple[str, xr.Dataset]]:
    if isinstance(data, xr.DataTree):
        nodes = {x: node.to_dataset(inherit=False) for x, node in data.subtree_with_keys}
        nodes = {path: node for path, node in nodes.items() if not is_job_node(path)}
    else:
        nodes = {".": as_dataset(data)}
    for path, dataset in nodes.items():
        stacked = [dim for dim in dataset.dims if dim in dataset.xindexes]
        stacked = [dim for dim in stacked if dataset.xindexes.is_multi(dim)]
        group = "" if path == "." else "/".join(map(_checked, path.split("/")))
        yield group, dataset.reset_index(stacked)


def _checked(key: Any) -> str:
    """A name becomes a folder of the output."""
    name = str(key)
    if name in ("", "zarr.json") or name.startswith(".") or {"/", "\\"} & {*name}:
        raise InputError(f"No Zarr array or group can have the name {name!r}. Rename it.")
    return name


def _plain(name: str, array: xr.Variable) -> xr.Variable:
    """With NumPy's types, and without an index."""
    if isinstance(array, xr.IndexVariable) or not isinstance(array.dtype, np.dtype):
        return xr.Variable(array.dims, array.to_numpy(), array.attrs, array.encoding)
    if array.chunks and not isinstance(array.data, da.Array):
        raise InputError(
            f"{name} is a {type(array.data).__name__}, whose values cannot be read here. Write a "
            "virtual data set to Icechunk or Kerchunk and open that, or give its ManifestStore."
        )
    if array.chunks and np.isnan(array.size):
        raise InputError("The chunk sizes are unknown. Call the array's compute_chunk_sizes().")
    return unmasked(array)


def _unit(array: xr.Variable) -> Shape:
    """What is cheap to read: Dask's chunks, or those of its file."""
    if array.chunks:
        return tuple(map(max, array.chunks))
    stored = {} if array._in_memory else array.encoding.get("preferred_chunks", {})
    return tuple(int(np.max(stored.get(dim, 1))) for dim in array.dims)
