"""pandas and Dask DataFrames as sources, and back."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from decimal import Decimal
from functools import reduce
from typing import Any

import dask
import numpy as np
import pandas as pd

from filler_dist.encoding.categorical import NULL_ATTRS
from filler_dist.encoding.roles import Profile, kind_of, table_variables
from filler_dist.errors import InputError, listing
from filler_dist.outputs.base import OutputVar
from filler_dist.outputs.extras import Imputed, Std
from filler_dist.outputs.values import Filled
from filler_dist.source import INDEX, NUMBER, TIME_ZONE, Source, Variable


class ColumnArrays(dict[str, np.ndarray]):
    """A frame's columns and the levels of its index, each converted when it is first asked for."""

    def __init__(self, frame: pd.DataFrame, variables: Iterable[Variable]) -> None:
        self.frame = frame
        self.columns = {str(name): column for name, column in frame.items()}
        self.dtypes = {variable.name: variable.dtype for variable in variables}

    def __missing__(self, name: str) -> np.ndarray:
        column = self.columns[name] if name in self.columns else _levels(self.frame)[name]
        return _values(_dense(column), self.dtypes[name])


def profiled(frame: Any, pieces: list[Any]) -> tuple[Source, list[int]]:
    """A frame to fit to, and the lengths of its pieces: itself, or its delayed partitions."""
    names, is_lazy = _names(frame), dask.is_dask_collection(frame)
    profiles = dask.compute(*map(dask.delayed(_profile), pieces)) if is_lazy else [_profile(frame)]
    frame = frame._meta if is_lazy else frame
    merged, dtypes = {}, {}
    for name, column in _columns_and_levels(frame).items():
        profile = reduce(Profile.merge, (p[name] for p in profiles if name in p))
        if name in names or _is_named(frame.index) or profile.kind == "date":
            merged[name], dtypes[name] = profile, _dtype(column, profile.kind == NUMBER)
    return _source(frame, merged, dtypes), [profile[names[0]].rows for profile in profiles]


def for_model(frame: pd.DataFrame, is_text: Mapping[str, bool]) -> Source:
    """A frame to fill. An empty one is described as having a row."""
    profiles, dtypes, names = {}, {}, set(_names(frame))
    for name, column in _columns_and_levels(frame).items():
        if name in is_text and name not in names:  # an index cannot take the model's fills
            continue
        kind = kind_of(column)
        # A column with no values says nothing of its kind, so the model decides.
        is_number = not is_text[name] if name in is_text and column.isna().all() else kind == NUMBER
        profiles[name] = Profile(kind, rows=max(1, len(frame)), present=0)
        dtypes[name] = (
            np.dtype(object) if name in is_text and not is_number else _dtype(column, is_number)
        )
    return _source(frame, profiles, dtypes)


def restore(
    frame: pd.DataFrame, outputs: Iterable[OutputVar], arrays: Mapping[Any, np.ndarray]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The filled frame, and one of any standard deviations."""
    result, std, places = frame.copy(), {}, {name: n for n, name in enumerate(_names(frame))}
    for output in outputs:
        layout, part, values = output.layout, output.part, arrays[output.key]
        place = places[part.variable.name]
        if isinstance(output, Std):
            std[place] = values
        elif isinstance(output, Filled):
            if not layout.is_scaled(part):
                cells = arrays[Imputed(layout, part).key]
                values = _put(frame.iloc[:, place], cells, values[cells], part.columns.categories)
            result.isetitem(place, values)
    deviations = pd.DataFrame(std, index=frame.index, columns=sorted(std))
    return result, deviations.set_axis(frame.columns[sorted(std)], axis="columns")


def _source(
    frame: pd.DataFrame, profiles: Mapping[str, Profile], dtypes: Mapping[str, np.dtype]
) -> Source:
    """In a frame only a null is a gap, and empty text is a value."""
    attrs = {name: NULL_ATTRS for name, dtype in dtypes.items() if dtype.kind == "O"}
    for name, column in _columns_and_levels(frame).items():
        if name in dtypes and dtypes[name].kind == "M" and (zone := _zone(column.dtype)):
            attrs[name] = {TIME_ZONE: zone}
    variables = table_variables(profiles, dtypes, attrs)
    index = tuple(variables)[len(frame.columns) :]
    variables |= {name: replace(variables[name], role=INDEX) for name in index}
    return Source(variables, ColumnArrays(frame, variables.values()), is_table=True, index=index)


def _columns_and_levels(frame: pd.DataFrame) -> dict[str, pd.Series]:
    columns = dict(zip(_names(frame), (column for _, column in frame.items()), strict=True))
    if _is_named(frame.index) or frame.index.dtype.kind not in "iufb":
        columns |= _levels(frame)
    return {name: _dense(column) for name, column in columns.items()}


def _levels(frame: pd.DataFrame) -> dict[str, pd.Series]:
    """Named as by `reset_index`. A column that has a level's name stands for it."""
    index, taken, levels = frame.index, set(map(str, frame.columns)), {}
    for place, name in enumerate(index.names):
        if name is None:
            name = "index" if index.nlevels == 1 and "index" not in taken else f"level_{place}"
        if str(name) not in taken:
            levels[str(name)] = pd.Series(index.get_level_values(place))
    return levels


def _is_named(index: pd.Index) -> bool:
    return index.nlevels > 1 or index.name is not None


def _put(column: pd.Series, cells: np.ndarray, fills: np.ndarray, categories: Any) -> Any:
    """The column with fills in `cells`, in its own dtype where that can hold them."""
    if not len(fills) and (categories is None or column.dtype.kind not in "iuf"):
        return column
    if categories is None and column.dtype.kind in "iu":
        fills = np.rint(fills)
    filled = _put_dense(dense := _dense(column), cells, fills, categories)
    if dense is column or filled.dtype != dense.dtype:
        return filled
    if isinstance(column.dtype, pd.ArrowDtype):
        return _arrow_cast(filled, column.dtype.pyarrow_dtype)
    return filled.astype(column.dtype)


def _put_dense(
    column: pd.Series, cells: np.ndarray, fills: np.ndarray, categories: Any
) -> pd.Series:
    items, dtype = column.array.copy(), column.dtype
    if isinstance(items, pd.Categorical):
        # A level is matched by its text, since a saved model holds no Python objects.
        own = {str(level): level for level in items.categories}
        fills = np.array([own.get(str(fill), fill) for fill in fills], dtype=object)
        items = items.add_categories([fill for fill in pd.unique(fills) if str(fill) not in own])
    elif categories is not None and pd.api.types.is_bool_dtype(dtype):
        fills = np.array([str(fill).lower() == "true" for fill in fills], dtype=bool)
    elif categories is not None and dtype.kind in "iuf":
        items = items.astype(object)
    elif categories is not None and not pd.api.types.is_object_dtype(dtype):
        fills = np.array([str(fill) for fill in fills], dtype=object)
    elif dtype.kind in "iu":
        plain: Any = getattr(dtype, "numpy_dtype", dtype)
        fills = fills.astype(plain)
    elif categories is None and pd.api.types.infer_dtype(column) == "decimal":
        fills = _decimals(fills, dtype)
    if len(fills):
        items[cells] = fills
    return pd.Series(items, index=column.index, dtype=items.dtype)


def _decimals(fills: np.ndarray, dtype: Any) -> np.ndarray:
    """Python's decimals do no arithmetic with floats, and Arrow's have a fixed scale."""
    form = f".{dtype.pyarrow_dtype.scale}f" if isinstance(dtype, pd.ArrowDtype) else ""
    return np.array([Decimal(format(fill, form)) for fill in fills.tolist()], dtype=object)


def _dense(column: pd.Series) -> pd.Series:
    """Sparse columns, and Arrow's views and dictionaries, can be neither searched nor set."""
    if isinstance(column.dtype, pd.SparseDtype):
        return pd.Series(np.asarray(column.array), index=column.index)
    if isinstance(column.dtype, pd.ArrowDtype):
        import pyarrow as pa  # optional, but such a column shows that it is there

        if pa.types.is_dictionary(kind := column.dtype.pyarrow_dtype):
            return _arrow_cast(column, kind.value_type)
        if pa.types.is_string_view(kind):
            return _arrow_cast(column, pa.large_string())
    return column


def _arrow_cast(column: pd.Series, kind: Any) -> pd.Series:
    import pyarrow as pa

    values = pd.arrays.ArrowExtensionArray(pa.array(column.array).cast(kind))
    return pd.Series(values, index=column.index)


def _names(frame: Any) -> list[str]:
    names = [str(name) for name in frame.columns]
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise InputError(f"Several columns are named {listing(repeated)}. Give each its own name.")
    if not names:
        raise InputError("The table has no columns.")
    return names


def _dtype(column: pd.Series, is_number: bool) -> np.dtype:
    """Nullable and sparse numbers are worked on as float64. Only the fills are taken from there."""
    dtype: Any = column.dtype
    if is_number:
        return dtype if isinstance(dtype, np.dtype) and dtype.kind in "iuf" else np.dtype(float)
    if isinstance(dtype, pd.PeriodDtype):
        return np.dtype("M8[us]")
    if dtype.kind in "mM":
        # Not its own unit, which the partitions of a Dask frame need not share.
        return np.dtype(f"{dtype.kind}8[us]")
    return np.dtype(object)


def _zone(dtype: Any) -> Any:
    return getattr(getattr(dtype, "pyarrow_dtype", dtype), "tz", None)


def _profile(frame: pd.DataFrame) -> Mapping[str, Profile]:
    return {name: Profile.of(column) for name, column in _columns_and_levels(frame).items()}


def _values(column: pd.Series, dtype: np.dtype) -> np.ndarray:
    if dtype.kind == "f" and column.dtype != dtype:
        column = column.astype(object) if column.dtype.kind not in "iuf" else column
        return column.to_numpy(dtype, na_value=np.nan)
    if dtype.kind in "mM":
        return _times(column).to_numpy().astype(dtype, copy=False)
    return column.astype(dtype).to_numpy()


def _times(column: pd.Series) -> pd.Series:
    """In a type of NumPy's, and in UTC. A period is its start."""
    if isinstance(column.dtype, pd.ArrowDtype):
        import pyarrow as pa

        column = pa.array(column.array).to_pandas(date_as_object=False)
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.start_time
    return column.dt.tz_convert(None) if _zone(column.dtype) else column
