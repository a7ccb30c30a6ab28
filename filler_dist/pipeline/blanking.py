"""--missing-where: the cells in which a condition holds become gaps, as the input is read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
from dask import is_dask_collection

from filler_dist.blocks.plan import Index, Shape
from filler_dist.encoding.conditions import MISSING_WHERE, Condition
from filler_dist.encoding.numeric import MissingValueSpec, NumericEncoding
from filler_dist.errors import InputError, listing
from filler_dist.io.zarr.chunks import View, read
from filler_dist.layouts import groups
from filler_dist.model.model import Model
from filler_dist.settings import Settings, named_values
from filler_dist.source import Arrays, Source, Variable


@dataclass(frozen=True)
class Blanking:
    """From the stored values of a variable and of its condition's, to those with the gaps."""

    variable: Variable  # as it is afterwards
    condition: Condition
    meant: np.dtype  # as `NumericEncoding.dtype`
    blank: Any

    def __call__(self, values: np.ndarray, *tested: np.ndarray) -> np.ndarray:
        if self.variable.dtype.kind == "f" and self.meant.kind != "f":
            values = values.astype(values.dtype.newbyteorder("=")).view(self.meant)
        kept = values.astype(self.variable.dtype, copy=False)
        return np.where(self.cells(values.shape, tested), self.blank, kept)

    def cells(self, shape: Shape, tested: Sequence[np.ndarray]) -> np.ndarray:
        block = {v.name: x for v, x in zip(self.condition.variables, tested, strict=True)}
        return self.condition.spread(block, dict(zip(self.variable.dims, shape, strict=True)))


@dataclass(frozen=True)
class Blanked(View):
    blanking: Blanking
    tested: Arrays

    @property
    def shape(self) -> Shape:
        return self.blanking.variable.shape

    @property
    def dtype(self) -> np.dtype:
        return self.blanking.variable.dtype

    def read(self, index: Index) -> np.ndarray:
        return self.blanking(read(self.name, self.array, index), *self._tested(index))

    def cells(self, index: Index) -> np.ndarray:
        shape = tuple(len(range(n)[part]) for n, part in zip(self.shape, index, strict=True))
        return self.blanking.cells(shape, [*self._tested(index)])

    def _tested(self, index: Index) -> Iterator[np.ndarray]:
        region = dict(zip(self.blanking.variable.dims, index, strict=True))
        for variable in self.blanking.condition.variables:
            yield read(variable.name, self.tested[variable.name], variable.index(region))


def with_blanks(source: Source, settings: Settings, model: Model | None) -> Source:
    """In the variables that get filled, and have the condition's dimensions."""
    if not (text := settings.missing_where) or source.is_table:
        return source
    variables, arrays, templates = {**source.variables}, {**source.arrays}, {**source.templates}
    filled = [v for v in _filled(source, settings, model) if v.is_numeric]
    conditions = ((v, Condition.of(text, source, MISSING_WHERE, v)) for v in filled)
    if not (fitting := [(v, x) for v, x in conditions if x.fits(v.sizes)]) and filled:
        sizes = listing(f"{dim} ({n:,})" for dim, n in filled[0].sizes.items())
        raise InputError(
            f"--missing-where {text!r} does not fit the data, whose dimensions are {sizes}. Its "
            "variables must have no others, by name and length."
        )
    for variable, condition in fitting:
        name, blanking = variable.name, _blanking(variable, condition, settings)
        variables[name] = replace(blanking.variable, gaps_where=text)
        templates[name] = source.template(name)
        arrays[name] = _applied(blanking, source.arrays)
    return replace(source, variables=variables, arrays=arrays, templates=templates)


def _filled(source: Source, settings: Settings, model: Model | None) -> list[Variable]:
    if model is None:
        return [v for group in groups.choose(source, settings)[0] for v in group.variables]
    found = (groups.match(source, settings, fit.columns, ()) for fit in model.fits)
    return [variable for group in found if group for variable in group.variables]


def _blanking(variable: Variable, condition: Condition, settings: Settings) -> Blanking:
    def specs(options: Sequence[str]) -> list[MissingValueSpec]:
        owners = ("", variable.name, variable.name.rpartition("/")[2])
        return [MissingValueSpec(text) for name, text in named_values(options) if name in owners]

    rule = NumericEncoding.of(variable, specs(settings.missing), specs(settings.not_missing))
    if rule.blank is not None:
        return Blanking(variable, condition, rule.dtype, rule.blank)
    # Any of these integers may be data, so they become floats, as under xarray's `where`.
    dtype = np.result_type(rule.dtype, np.float32)
    attrs = {key: x for key, x in variable.attrs.items() if key not in ("_Unsigned", "_FillValue")}
    floats = replace(variable, dtype=dtype, attrs=attrs, default_fill=None, user_type=None)
    return Blanking(floats, condition, rule.dtype, dtype.type(np.nan))


def _applied(blanking: Blanking, arrays: Arrays) -> Any:
    """An array of the kind that the executor expects: in memory, Dask's, or read by the region."""
    variable, tested = blanking.variable, blanking.condition.variables
    given = [arrays[v.name] for v in (variable, *tested)]
    if all(isinstance(array, np.ndarray) for array in given):
        return blanking(*given)
    if not any(map(is_dask_collection, given)):
        return Blanked(variable.name, given[0], blanking, {v.name: arrays[v.name] for v in tested})
    import dask.array as da  # a slow import

    pairs = zip(map(da.asarray, given), (v.dims for v in (variable, *tested)), strict=True)
    meta = np.empty((0,) * len(variable.dims), variable.dtype)
    return da.blockwise(blanking, variable.dims, *chain(*pairs), meta=meta, concatenate=True)
