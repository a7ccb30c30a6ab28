"""scikit-learn's missing indicator: which columns get one."""

from operator import attrgetter
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
from sklearn.impute import MissingIndicator

from filler_dist.errors import InputError
from filler_dist.io.containers import dispatch
from filler_dist.pipeline import Workload
from filler_dist.pipeline.fit import scan
from filler_dist.results.remaining import is_set_aside


def check_has_room(X: Any, data: Any) -> None:
    """`data` is `X` as `validated` gives it."""
    is_matrix = isinstance(data, np.ndarray | da.Array) and data.ndim == 2
    if dispatch.is_series(X) or not (is_matrix or dispatch.is_frame(data)):
        raise InputError(
            "add_indicator=True adds columns, so it needs a DataFrame, or a NumPy or Dask array "
            f"with two dimensions. For this {type(X).__name__} leave it out, and take the mask "
            "from the input."
        )


def columns_with_gaps(work: Workload, data: Any) -> tuple[str, ...]:
    """By name or, in an array, by position. Those that the user has left out do not count."""
    found = set()
    for group in work.groups:
        layout = group.layout
        if not layout.is_table and list(layout.sizes) != ["dim_0"]:
            raise InputError(
                "add_indicator=True needs the array's rows as samples, and its columns as "
                "features. Pass a DataFrame, or leave it out."
            )
        has_gaps = (scan(group).then(attrgetter("gaps")).result() > 0) & layout.used
        if not layout.is_table:
            return tuple(map(str, np.flatnonzero(has_gaps)))
        found |= {part.variable.name for part in layout.parts if has_gaps[part.span.start]}
    names, copied = work.source.table_columns, work.arrangement.copied
    others = [name for name in names if name in copied and not is_set_aside(name, work.settings)]
    found |= _with_nulls(data, others)
    return tuple(name for name in names if name in found)


def fitted_indicator(places: list[int], width: int, names: Any) -> MissingIndicator:
    """As if it had been fitted to the same data."""
    row = np.zeros((1, width))
    row[0, places] = np.nan
    return MissingIndicator(error_on_new=False).fit(
        row if names is None else pd.DataFrame(row, columns=names)
    )


def _with_nulls(data: Any, names: list[str]) -> set[str]:
    def in_piece(piece: Any) -> set[str]:
        frame = dispatch.as_frame(piece)
        return {name for name in names if frame.gaps(name).any()}

    if not names or dispatch.is_eager_frame(data):
        return in_piece(data) if names else set()
    return set().union(*dask.compute(*map(dask.delayed(in_piece), data.to_delayed())))
