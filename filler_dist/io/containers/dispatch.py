"""Telling the kinds of data in memory apart."""

from importlib.util import find_spec
from typing import Any

import dask.array as da
import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import xarray as xr
from narwhals import dependencies
from scipy.sparse import issparse
from sklearn.utils.validation import check_array

from filler_dist.errors import InputError
from filler_dist.io.containers.base import Frame
from filler_dist.io.containers.frames import PandasFrame
from filler_dist.source import UNNAMED


def validated(X: Any) -> Any:
    """Labelled and lazy data as it is, and anything else as scikit-learn would have it.

    A Series becomes a frame.
    """
    if is_series(X):
        return X.to_frame(UNNAMED if X.name is None or X.name == "" else X.name)
    if is_frame(X) or isinstance(X, xr.Dataset | xr.DataArray | da.Array):
        return X
    if issparse(X):
        raise InputError(
            "A sparse matrix cannot be filled, since its absent cells could be zeros or gaps. "
            "Pass X.toarray(), and missing=0 if they are gaps."
        )
    if dependencies.is_polars_lazyframe(X):
        raise InputError("A LazyFrame cannot be filled. Pass X.collect().")
    if not isinstance(X, np.ndarray) and {"columns", "schema"} & {*dir(X)}:
        raise InputError(  # as an array, it would lose their names
            f"A {type(X).__name__} cannot be filled. Pass a pandas, Polars or Dask DataFrame, or "
            "an Arrow table or record batch."
        )
    if hasattr(X, "set_auto_mask"):  # a variable of netCDF4, which masks its gaps when read
        X = X[...]
    elif isinstance(X, list | tuple) and any(map(np.ma.isMA, X)):
        X = np.ma.stack(X)
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(np.result_type(X.dtype, np.float32)), np.nan)
    return check_array(X, allow_nd=True, ensure_all_finite=False, estimator="Imputer")


def is_frame(X: Any) -> bool:
    return is_eager_frame(X) or (hasattr(X, "map_partitions") and X.ndim == 2)


def is_eager_frame(X: Any) -> bool:
    return isinstance(X, pd.DataFrame) or dependencies.is_polars_dataframe(X) or _is_arrow(X)


def is_series(X: Any) -> bool:
    if isinstance(X, pd.Series) or dependencies.is_polars_series(X):
        return True
    return not isinstance(X, pd.DataFrame) and hasattr(X, "map_partitions") and X.ndim == 1


def as_frame(X: Any) -> Frame:
    """Of any frame in memory."""
    return PandasFrame(X) if isinstance(X, pd.DataFrame) else _arrow_frame(X)


def to_pandas(X: Any) -> pd.DataFrame:
    """Any frame in memory, to fit to. Columns that cannot inform are not converted."""
    return X if isinstance(X, pd.DataFrame) else _arrow_frame(X).to_pandas()


def in_library(X: Any, library: str) -> Any:
    """A frame for pandas or polars. scikit-learn's own conversion would lose its types."""
    if not is_eager_frame(X) or library not in ("pandas", "polars"):
        return X
    if _is_arrow(X):
        X = dependencies.get_pyarrow().table(X)
    frame = nw.from_native(X, eager_only=True)
    return frame.to_pandas() if library == "pandas" else frame.to_polars()


def _is_arrow(X: Any) -> bool:
    pa = dependencies.get_pyarrow()
    return pa is not None and isinstance(X, pa.Table | pa.RecordBatch)


def _arrow_frame(X: Any) -> Any:
    if not dependencies.get_pyarrow() and not find_spec("pyarrow"):
        raise InputError("A Polars frame needs pyarrow: pip install 'filler-dist[tables]'.")
    from filler_dist.io.containers.arrow import ArrowFrame, PolarsFrame

    return ArrowFrame(X) if _is_arrow(X) else PolarsFrame(X)
