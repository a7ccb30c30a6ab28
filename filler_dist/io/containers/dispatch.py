"""Telling the kinds of data in memory apart."""

from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from sklearn.utils.validation import check_array

from filler_dist.errors import InputError
from filler_dist.io.containers import arrow
from filler_dist.source import UNNAMED


def validated(X: Any) -> Any:
    """Labelled and lazy data as it is, and anything else as scikit-learn would have it."""
    if arrow.is_frame(X):
        return arrow.to_pandas(X)
    if is_series(X):
        return X.to_frame(UNNAMED if X.name is None else X.name)
    if is_frame(X) or isinstance(X, xr.Dataset | xr.DataArray | da.Array):
        return X
    if {"columns", "schema"} & {*dir(X)}:  # as an array, it would lose their names
        raise InputError(
            f"A {type(X).__name__} cannot be filled. Pass a pandas, Polars or Dask DataFrame, or "
            "an Arrow table."
        )
    if hasattr(X, "set_auto_mask"):  # a variable of netCDF4, which masks its gaps when read
        X = X[...]
    elif isinstance(X, list | tuple) and any(map(np.ma.isMA, X)):
        X = np.ma.stack(X)
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(np.result_type(X.dtype, np.float32)), np.nan)
    return check_array(X, allow_nd=True, ensure_all_finite=False, estimator="Imputer")


def is_frame(X: Any) -> bool:
    return isinstance(X, pd.DataFrame) or (hasattr(X, "map_partitions") and X.ndim == 2)


def is_series(X: Any) -> bool:
    return isinstance(X, pd.Series) or (hasattr(X, "map_partitions") and X.ndim == 1)
