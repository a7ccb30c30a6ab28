"""pandas and Dask DataFrames as sources, and back."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any

import dask
import numpy as np
import pandas as pd

from filler_dist.encoding.roles import Profile
from filler_dist.io.containers.base import ColumnFills, ColumnType, Frame, FrameSchema
from filler_dist.io.containers.pandas_columns import Column, dense, put, type_as, type_of, values_of
from filler_dist.source import Source, Values


class PandasFrame(Frame):
    """It is taken apart and put together by two private methods that pandas has had since 1.1.

    The public ones make a Series of each column, or walk the blocks, and take ten times as long.
    """

    def __init__(self, native: pd.DataFrame) -> None:
        super().__init__(native, list(map(str, native.columns.tolist())))
        self.columns: list[Column] = list(self.native._iter_column_arrays())

    @cached_property
    def levels(self) -> dict[str, Column]:
        """Of an index that could mean something. They are named as by `reset_index`.

        A column that has a level's name stands for it.
        """
        index, levels = self.native.index, {}
        if not _is_named(index) and index.dtype.kind in "iufb":
            return {}
        for place, name in enumerate(index.names):
            if name is None:
                is_free = index.nlevels == 1 and "index" not in self.places
                name = "index" if is_free else f"level_{place}"
            if str(name) not in self.places:
                level = index.get_level_values(place)
                is_plain = isinstance(level.dtype, np.dtype) and level.dtype.kind not in "mM"
                levels[str(name)] = level.to_numpy() if is_plain else level.array
        return levels

    def column(self, name: str) -> Column:
        return self.columns[self.places[name]] if name in self.places else self.levels[name]

    def types(self) -> list[ColumnType]:
        return list(map(type_of, self.columns))

    def index_types(self) -> dict[str, ColumnType]:
        return {name: type_of(level) for name, level in self.levels.items()}

    def values(self, name: str, dtype: np.dtype) -> np.ndarray:
        column = self.column(name)
        is_ready = isinstance(column, np.ndarray) and column.dtype == dtype
        return column if is_ready else values_of(column, dtype)

    def gaps(self, name: str) -> np.ndarray:
        return np.asarray(pd.isna(self.column(name)))

    def filled(self, fills: Mapping[str, ColumnFills], added: Values) -> pd.DataFrame:
        columns = []
        for name, column in zip(self.names, self.columns, strict=True):
            own = fills.get(name)
            # Numbers that stand for text change their type even so, as Dask was told they would.
            if own and (own.changes or (own.are_levels and column.dtype.kind in "iuf")):
                columns.append(put(column, own))
            else:  # pandas copies NumPy's arrays itself
                columns.append(column if isinstance(column, np.ndarray) else column.copy())
        result: Any = self._of([*columns, *added.values()], _extended(self.native.columns, added))
        if type(self.native) is not pd.DataFrame:
            result = self.native._constructor(result)
        return result.__finalize__(self.native)

    def like(self, columns: Values) -> pd.DataFrame:
        places = sorted(self.places[name] for name in columns)
        arrays = [columns[self.names[place]] for place in places]
        return self._of(arrays, self.native.columns[places])

    def select(self, names: Iterable[str]) -> pd.DataFrame:
        return self.native.take([self.places[name] for name in names], axis="columns")

    def _of(self, columns: list[Column], labels: pd.Index) -> pd.DataFrame:
        build: Any = pd.DataFrame._from_arrays  # type: ignore[attr-defined]
        return build(columns, labels.view(), self.native.index.view(), verify_integrity=False)


def profiled(data: Any, pieces: list[Any]) -> tuple[Source, list[int]]:
    """A frame to fit to, and the lengths of its pieces: itself, or its delayed partitions."""
    is_lazy = dask.is_dask_collection(data)
    frame = PandasFrame(data._meta if is_lazy else data)
    profiles = dask.compute(*map(dask.delayed(_profiles), pieces)) if is_lazy else [_profiles(data)]
    merged, types = {}, []
    for name in (*frame.names, *frame.levels):
        profile = reduce(Profile.merge, (p[name] for p in profiles if name in p))
        if name in frame.places or _is_named(frame.native.index) or profile.kind == "date":
            merged[name] = profile
            types.append(type_as(frame.column(name), profile.kind))
    lengths = [own[frame.names[0]].rows for own in profiles]
    source = FrameSchema(tuple(merged), tuple(types), len(frame.names), 0).source({}, merged)
    return with_values(source, frame), lengths


def for_model(data: pd.DataFrame, is_text: Mapping[str, bool]) -> Source:
    """A frame to fill."""
    frame = PandasFrame(data)
    return with_values(frame.schema(is_text).source({}), frame)


def with_values(source: Source, frame: Frame) -> Source:
    return replace(source, arrays=frame.arrays(source.variables.values()))


def _profiles(piece: pd.DataFrame) -> dict[str, Profile]:
    frame = PandasFrame(piece)
    return {name: _profile(dense(frame.column(name))) for name in (*frame.names, *frame.levels)}


def _profile(column: Column) -> Profile:
    if isinstance(column, np.ndarray) and column.dtype.kind in "iuf":
        return Profile.of_numbers(column[~np.isnan(column)].astype(np.float64), len(column))
    return Profile.of(pd.Series(column, dtype=column.dtype, copy=False))


def _is_named(index: pd.Index) -> bool:
    return index.nlevels > 1 or index.name is not None


def _extended(labels: pd.Index, names: Iterable[str]) -> pd.Index:
    """Under several levels, a new name is in the first."""
    rest = ("",) * (labels.nlevels - 1)
    added = [(name, *rest) if rest else name for name in names]
    return labels.append(pd.Index(added).set_names(labels.names)) if added else labels
