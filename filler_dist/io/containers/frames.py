"""pandas and Dask DataFrames as sources, and back."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import reduce
from operator import getitem
from typing import Any, Self

import dask
import numpy as np
import pandas as pd
from dask.delayed import Delayed

from filler_dist.encoding.categorical import NULL_ATTRS
from filler_dist.encoding.roles import Profile, kind_of, table_variables
from filler_dist.errors import InputError, listing
from filler_dist.executors import serial
from filler_dist.layouts.base import Layout
from filler_dist.layouts.scan import ColumnStats
from filler_dist.model.model import Model
from filler_dist.pipeline.fill import Filling
from filler_dist.settings import Settings
from filler_dist.source import NUMBER, Source, Values
from filler_dist.stats.sampling import Quota


@dataclass(frozen=True)
class Partitioned:
    """A frame in one or more pieces, with what is known of its columns as a whole."""

    pieces: list[Any]  # pandas frames, or delayed ones
    lengths: list[int]
    source: Source  # describes the columns; the values are in the pieces

    @classmethod
    def of(cls, frame: Any) -> Self:
        names = _names(frame)
        if isinstance(frame, pd.DataFrame):
            pieces, profiles = [frame], [_profile(frame)]
        else:
            pieces = frame.to_delayed()
            profiles = list(dask.compute(*map(dask.delayed(_profile), pieces)))
        merged = {name: reduce(Profile.merge, (p[name] for p in profiles)) for name in names}
        dtypes = {
            name: _number_dtype(dtype) if merged[name].kind == NUMBER else np.dtype(object)
            for name, dtype in zip(names, frame.dtypes, strict=True)
        }
        return cls(pieces, [p[names[0]].rows for p in profiles], _source(merged, dtypes))

    def survey(self, layout: Layout, quota: Quota) -> ColumnStats | Delayed:
        if isinstance(self.pieces[0], pd.DataFrame):
            source = replace(self.source, arrays=block_of(self.pieces[0], layout))
            return serial.survey(source, layout, quota)
        starts = np.cumsum([0, *self.lengths]).tolist()
        shared = dask.delayed(layout, traverse=False)
        return serial.merge_lazily([
            dask.delayed(_survey_piece)(piece, shared, start, dask.delayed(quota, traverse=False))
            for piece, start, length in zip(self.pieces, starts, self.lengths, strict=False)
            if length
        ])  # fmt: skip


def fill(frame: Any, model: Model, settings: Settings) -> tuple[Any, Any]:
    """The filled frame, and one of the standard deviations that the settings ask for."""
    if isinstance(frame, pd.DataFrame):
        return _fill_piece(frame, model, settings)
    # Filling no rows checks the columns now, and gives the results' types.
    filled, std = _fill_piece(frame._meta, model, settings)
    shared = (dask.delayed(one, traverse=False) for one in (model, settings))
    pairs = frame.map_partitions(_fill_piece, *shared, meta=filled, enforce_metadata=False)
    return pairs.map_partitions(getitem, 0, meta=filled), pairs.map_partitions(getitem, 1, meta=std)


def _fill_piece(
    frame: pd.DataFrame, model: Model, settings: Settings
) -> tuple[pd.DataFrame, pd.DataFrame]:
    names, is_text = _names(frame), model.text_columns
    profiles, dtypes = {}, {}
    for place, name in enumerate(names):
        column = _dense(frame.iloc[:, place])
        kind = kind_of(column)
        # A column with no values says nothing of its kind, so the model decides.
        is_number = not is_text.get(name, True) if column.isna().all() else kind == NUMBER
        profiles[name] = Profile(kind, rows=max(1, len(frame)), present=0)
        dtypes[name] = _number_dtype(column.dtype) if is_number else np.dtype(object)
    source = _source(profiles, dtypes)

    result, std = frame.copy(), {}
    for number, layout in model.arrange(source, settings).layouts.items():
        filled = None
        if len(frame):
            with_values = replace(source, arrays=block_of(frame, layout))
            filled = serial.fill(with_values, Filling(layout, model, number, settings))
        for part in layout.parts:
            name = part.variable.name
            column = frame.iloc[:, place := names.index(name)]
            values = filled.values[name] if filled else np.empty(0, layout.output_dtype(part))
            cells = filled.imputed[name] if filled else np.empty(0, bool)
            if layout.is_scaled(part):
                result.isetitem(place, values)
            else:
                result.isetitem(place, _put(column, cells, values[cells], part.columns.words))
            if layout.has_std(part):
                std[place] = filled.std[name] if filled else np.empty(0, layout.std_dtype(part))
    places = sorted(std)
    deviations = pd.DataFrame(std, index=frame.index, columns=places)
    return result, deviations.set_axis(frame.columns[places], axis="columns")


def _source(profiles: Mapping[str, Profile], dtypes: Mapping[str, np.dtype]) -> Source:
    """In a frame only a null is a gap, and empty text is a value."""
    attrs = {name: NULL_ATTRS for name, dtype in dtypes.items() if dtype.kind == "O"}
    return Source(table_variables(profiles, dtypes, attrs), {}, is_table=True)


def _put(column: pd.Series, cells: np.ndarray, fills: np.ndarray, words: Any) -> Any:
    """The column with fills in `cells`, in its own dtype where that can hold them."""
    if not len(fills) and (words is None or column.dtype.kind not in "iuf"):
        return column
    if words is None and column.dtype.kind in "iu":
        fills = np.rint(fills)
    filled = _put_dense(dense := _dense(column), cells, fills, words)
    if dense is column or filled.dtype != dense.dtype:
        return filled
    if isinstance(column.dtype, pd.ArrowDtype):
        return _arrow_cast(filled, column.dtype.pyarrow_dtype)
    return filled.astype(column.dtype)


def _put_dense(column: pd.Series, cells: np.ndarray, fills: np.ndarray, words: Any) -> pd.Series:
    items, dtype = column.array.copy(), column.dtype
    if isinstance(items, pd.Categorical):
        # A level is matched by its text, since a saved model holds no Python objects.
        own = {str(level): level for level in items.categories}
        fills = np.array([own.get(str(word), word) for word in fills], dtype=object)
        items = items.add_categories([word for word in pd.unique(fills) if str(word) not in own])
    elif words is not None and pd.api.types.is_bool_dtype(dtype):
        fills = np.array([str(word).lower() == "true" for word in fills], dtype=bool)
    elif words is not None and dtype.kind in "iuf":
        items = items.astype(object)
    elif words is not None and not pd.api.types.is_object_dtype(dtype):
        fills = np.array([str(word) for word in fills], dtype=object)
    elif dtype.kind in "iu":
        plain: Any = getattr(dtype, "numpy_dtype", dtype)
        fills = fills.astype(plain)
    elif words is None and pd.api.types.infer_dtype(column) == "decimal":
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


def _number_dtype(dtype: Any) -> np.dtype:
    """Nullable and sparse numbers are worked on as float64. Only the fills are taken from there."""
    return dtype if isinstance(dtype, np.dtype) and dtype.kind in "iuf" else np.dtype(np.float64)


def _profile(frame: pd.DataFrame) -> Mapping[str, Profile]:
    return {str(name): Profile.of(_dense(column)) for name, column in frame.items()}


def block_of(frame: pd.DataFrame, layout: Layout) -> Values:
    columns = {str(name): column for name, column in frame.items()}
    return {v.name: _values(_dense(columns[v.name]), v.dtype) for v in layout.inputs}


def _values(column: pd.Series, dtype: np.dtype) -> np.ndarray:
    if dtype.kind == "f" and column.dtype != dtype:
        column = column.astype(object) if column.dtype.kind not in "iuf" else column
        return column.to_numpy(dtype, na_value=np.nan)
    return column.astype(dtype).to_numpy()


def _survey_piece(frame: pd.DataFrame, layout: Layout, start: int, quota: Quota) -> ColumnStats:
    return ColumnStats.of(
        layout, block_of(frame, layout), np.arange(start, start + len(frame)), quota
    )
