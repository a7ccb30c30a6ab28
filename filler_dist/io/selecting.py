"""The part of an input that --sel names, as views of its arrays."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from dask import is_dask_collection

from filler_dist.blocks.passes import ArraySpec
from filler_dist.blocks.plan import Index, Shape
from filler_dist.encoding.selection import DimensionLabels
from filler_dist.errors import InputError, listing
from filler_dist.io.zarr.chunks import View, read
from filler_dist.io.zarr.reader import storage_unit
from filler_dist.io.zarr.writer import create
from filler_dist.source import Source, Variable

MOST_LABELS = 10**8


@dataclass(frozen=True)
class Selected(View):
    spans: tuple[range, ...]

    @property
    def shape(self) -> Shape:
        return tuple(map(len, self.spans))

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    def beneath(self, index: Index) -> Index:
        parts = (span[part] for span, part in zip(self.spans, index, strict=True))
        return tuple(slice(part.start, part.stop) for part in parts)

    def read(self, index: Index) -> np.ndarray:
        return read(self.name, self.array, self.beneath(index))


def selected(source: Source, options: Sequence[str]) -> Source:
    """`options` are as `Settings.sel` has them."""
    if not options:
        return source
    if source.is_table:
        raise InputError(
            "--sel picks along the dimensions of Zarr, NetCDF and xarray data, and this is a "
            "table. Give only the files that you want, or filter the rows first."
        )
    cuts: dict[str, dict[str, range]] = {}
    for name, _, labels in (option.partition("=") for option in options):
        for variable, dim, span in _spans(source, name, labels):
            own = cuts.setdefault(variable.name, {})
            if dim in own:
                raise InputError(f"--sel picks along {dim} twice. Give one range for it.")
            own[dim] = span
    return _cut(source, cuts)


def selected_like(other: Source, source: Source, whole: Source) -> Source:
    """Another file on the grid of `whole`, cut as `source` was from it."""
    spans = {
        (dim, length): span
        for name, own in source.selection.items()
        for (dim, length), span in zip(whole.variables[name].sizes.items(), own, strict=False)
    }
    sizes = {name: variable.sizes.items() for name, variable in other.variables.items()}
    return _cut(other, {x: {k[0]: spans[k] for k in own if k in spans} for x, own in sizes.items()})


def _spans(source: Source, name: str, labels: str) -> Iterator[tuple[Variable, str, range]]:
    """`name` is a dimension, or a variable that labels one. Each group may have its own labels."""
    dims = dict.fromkeys(dim for variable in source.variables.values() for dim in variable.dims)
    stand_in = next((v for v in source.find(name) if len(v.dims) == 1), None)
    if name not in dims and not stand_in:
        fault = "it has no single dimension" if source.find(name) else "there is no such dimension"
        raise InputError(f"--sel names {name!r}, but {fault}. Choose from: {listing(dims)}.")
    dim = name if name in dims or not stand_in else stand_in.dims[0]
    found: dict[tuple[str, int], range] = {}
    for variable in (v for v in source.variables.values() if dim in v.dims):
        coordinate = source.coordinate(variable, dim) if dim == name else stand_in
        length = variable.sizes[dim]
        if coordinate and coordinate.size != length:
            continue
        if length > MOST_LABELS:
            raise InputError(f"--sel searches at most {MOST_LABELS:,} labels, and {dim} has more.")
        if (key := (coordinate.name if coordinate else "", length)) not in found:
            found[key] = _labels(source, coordinate, dim, length).span(labels)
        yield variable, dim, found[key]


def _labels(source: Source, coordinate: Variable | None, dim: str, length: int) -> DimensionLabels:
    """Without a coordinate, they are the positions."""
    if coordinate is None:
        return DimensionLabels(Variable(dim, (dim,), (length,), np.dtype(int)), np.arange(length))
    return DimensionLabels(coordinate, read(dim, source.arrays[coordinate.name], (slice(None),)))


def _cut(source: Source, cuts: dict[str, dict[str, range]]) -> Source:
    variables, arrays, templates = {**source.variables}, {**source.arrays}, {**source.templates}
    selection = {}
    for name, own in cuts.items():
        whole, like = variables[name], source.template(name)
        spans = tuple(own.get(d, range(n)) for d, n in zip(whole.dims, whole.shape, strict=True))
        if (shape := tuple(map(len, spans))) == whole.shape:
            continue
        variables[name], selection[name] = replace(whole, shape=shape), spans
        view = Selected(name, array := arrays[name], spans)
        if isinstance(array, np.ndarray) or is_dask_collection(array):  # these have their own
            arrays[name] = array[view.beneath((slice(None),) * len(spans))]
            continue
        arrays[name], templates[name] = view, like
        if np.greater(storage_unit(like), shape).any():  # each chunk would be padded to its size
            chunks = tuple(max(1, min(pair)) for pair in zip(like.chunks, shape, strict=True))
            templates[name] = create({}, ArraySpec(name, variables[name], name, chunks), like)
    changes: dict[str, Any] = {"arrays": arrays, "templates": templates, "selection": selection}
    return replace(source, variables=variables, **changes)
