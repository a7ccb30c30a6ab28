"""xarray objects and plain arrays as sources, and back."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from filler_dist.encoding.conventions import assign_roles
from filler_dist.encoding.numeric import NumericEncoding, default_fill, meant_dtype, packing_of
from filler_dist.encoding.ranges import UNLIMITED, Range, without_range
from filler_dist.encoding.roles import with_categories
from filler_dist.errors import InputError
from filler_dist.io.containers.assembly import check_std_names
from filler_dist.outputs.base import OutputVar
from filler_dist.outputs.extras import Discarded, Std
from filler_dist.outputs.values import STORAGE_ATTRIBUTES, Filled, scaled_attrs
from filler_dist.source import NUMBER, UNNAMED, Source, UserType, Variable

DECODING = ("scale_factor", "add_offset", "missing_value", "_Unsigned")
NO_STD = "A category has no standard deviation. Leave out return_std."


def as_dataset(data: Any) -> xr.Dataset:
    if isinstance(data, xr.Dataset):
        return data
    if not isinstance(data, xr.DataArray):
        if isinstance(data, da.Array) and np.isnan(data.size):
            raise InputError("The array's chunk sizes are unknown. Call its compute_chunk_sizes().")
        data = xr.DataArray(data, name=UNNAMED)
    return data.to_dataset(name=_name(data))


def left_lazy(data: Any) -> Any:
    """`as_source` would load what xarray reads from a file on demand, unless it is in chunks."""
    if not isinstance(data, xr.Dataset | xr.DataArray):
        return data
    dataset = as_dataset(data).copy()
    for array in dataset.variables.values():
        if not (array._in_memory or array.chunks or array.dtype.hasobject):
            array.data = array.chunk("auto").data
    return _like(data, dataset)


def as_source(dataset: xr.Dataset, text: Sequence[str]) -> Source:
    """`text` names the variables of text that are categories."""
    given = {str(name): unmasked(array) for name, array in dataset.variables.items()}
    coordinates = set(map(str, dataset.coords))
    variables = [
        replace(describe(name, array), role="coordinate" if name in coordinates else NUMBER)
        for name, array in given.items()
    ]
    arrays = {name: x.data if x.chunks else x.to_numpy() for name, x in given.items()}
    source = Source(assign_roles(variables, {"": dataset.attrs}), arrays)
    return with_categories(source, text)


def describe(name: str, array: xr.Variable) -> Variable:
    """As its decoded values are."""
    return Variable(
        name,
        tuple(map(str, array.dims)),
        array.shape,
        array.dtype if isinstance(array.dtype, np.dtype) else np.dtype(object),
        _attrs(array),
        default_fill=_default_fill(array),
        user_type=_enum(array),
    )


def restore(data: Any, outputs: Iterable[OutputVar], arrays: Mapping[Any, Any]) -> Any:
    """`data` with its variables filled. A Dataset also gains `discarded`, where rows can be."""
    dataset = as_dataset(data).copy()
    keys = {str(name): name for name in dataset.variables}
    for output in outputs:
        if isinstance(output, Discarded) and isinstance(data, xr.Dataset):
            dataset[output.name] = output.variable.dims, arrays[output.key]
        elif isinstance(output, Filled):
            rule, key = output.part.encoding, keys[output.name]
            filled = dataset[key].variable.copy(data=arrays[output.key])
            filled.encoding |= _marker_to_save_with(filled)
            if isinstance(rule, NumericEncoding) and rule.range_is_set_aside:
                filled.attrs = without_range(filled.attrs)
            if output.layout.is_scaled(output.part):
                stale = STORAGE_ATTRIBUTES | {"dtype"}
                filled.attrs = scaled_attrs(filled.attrs)
                filled.encoding = {k: v for k, v in filled.encoding.items() if k not in stale}
            dataset[key] = filled
    return _like(data, dataset)


def restore_std(data: Any, outputs: Iterable[OutputVar], arrays: Mapping[Any, Any]) -> Any:
    """The standard deviations, under the names and coordinates of their variables."""
    dataset = as_dataset(data)
    keys = {str(name): name for name in dataset.variables}
    deviations = xr.Dataset(coords=dataset.coords)
    for std in (output for output in outputs if isinstance(output, Std)):
        key = keys[std.part.variable.name]
        deviations[key] = dataset[key].dims, arrays[std.key], std.variable.attrs
    if not deviations and not isinstance(data, xr.Dataset):
        raise InputError(NO_STD)
    return _like(data, deviations)


def restore_array(arrays: Mapping[Any, np.ndarray], with_std: bool) -> tuple[Any, Any]:
    """The same two for a NumPy array, which has no labels to put back."""
    if with_std and (Std.suffix, UNNAMED) not in arrays:
        raise InputError(NO_STD)
    return arrays[Filled.suffix, UNNAMED], arrays.get((Std.suffix, UNNAMED))


def with_std(filled: xr.Dataset, std: xr.Dataset) -> xr.Dataset:
    added = {Std.name_for(str(name)): std[name] for name in std}
    check_std_names(added, map(str, filled.variables))
    return filled.assign(added)


def _like(data: Any, dataset: xr.Dataset) -> Any:
    """Undo `as_dataset`."""
    if isinstance(data, xr.Dataset):
        return dataset
    if isinstance(data, xr.DataArray):
        return dataset[_name(data)].rename(data.name)
    return dataset[UNNAMED].data


def _name(array: xr.DataArray) -> Any:
    return UNNAMED if array.name is None or array.name in array.coords else array.name


def unmasked(array: xr.Variable) -> xr.Variable:
    """xarray puts NaN in the masked cells of a NumPy array, but not in those of a Dask array."""
    if not (array.chunks and np.ma.isMaskedArray(da.utils.meta_from_array(array.data))):
        return array
    if array.dtype.kind not in "iuf":
        return array
    floats = array.data.astype(np.result_type(array.dtype, np.float32))
    return array.copy(data=da.ma.filled(floats, np.nan))


def _stored(array: xr.Variable) -> np.dtype:
    """The type that the values had in their file."""
    is_packed = array.encoding.keys() & {"scale_factor", "add_offset"}
    return np.dtype(array.encoding.get("dtype", np.int64 if is_packed else array.dtype))


def _default_fill(array: xr.Variable) -> Any:
    """xarray leaves NetCDF's default fill among the values, and unpacks it like any other."""
    encoding = array.encoding
    if "source" not in encoding or "_FillValue" in encoding or array.dtype.kind not in "iuf":
        return None
    if (fill := default_fill(_stored(array))) is None or encoding.get("_Unsigned") == "false":
        return None
    attrs = {name: encoding[name] for name in DECODING if name in encoding}
    cell = xr.Dataset({"fill": ((), np.array(fill, _stored(array)), attrs)})
    return xr.decode_cf(cell)["fill"].item()


def _marker_to_save_with(array: xr.Variable) -> dict[str, Any]:
    """Unpacked values have NaN where gaps stay, and xarray needs a marker to pack that again."""
    is_unpacked = array.dtype.kind == "f" and "missing_value" not in array.encoding
    if is_unpacked and _default_fill(array) is not None and _stored(array).kind != "f":
        return {"_FillValue": default_fill(_stored(array))}
    return {}


def _enum(array: xr.Variable) -> UserType | None:
    known = getattr(array.encoding.get("dtype"), "metadata", None) or {}
    if "enum" not in known:
        return None
    return UserType("enum", known.get("enum_name", ""), array.dtype, tuple(known["enum"].items()))


def _attrs(array: xr.Variable) -> dict[str, Any]:
    """xarray unpacks a variable's values, but leaves its valid range in stored units."""
    attrs, encoding = dict(array.attrs), array.encoding
    scale, offset = packing_of(encoding)
    if (scale, offset) == (1, 0) and "_Unsigned" not in encoding:
        return attrs
    stored = Variable("", (), (), _stored(array), encoding)
    low, high, _ = Range.of(attrs, stored.dtype, meant_dtype(stored), (scale, offset))
    if (low, high) == UNLIMITED:
        return attrs
    slack = 0 if stored.dtype.kind == "f" else 0.5  # for the rounding of unpacked values
    ends = (np.array([low - slack, high + slack]) * scale + offset).tolist()
    return without_range(attrs) | {"valid_range": sorted(ends)}
