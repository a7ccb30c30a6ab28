"""Fitting to and filling any object that the estimator takes."""

from dataclasses import replace
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from dask.delayed import Delayed
from sklearn.utils.validation import check_array

from filler_dist.display.progress import Reporter
from filler_dist.errors import InputError
from filler_dist.executors import lazy, serial
from filler_dist.io.containers import arrow, frames, labelled
from filler_dist.io.zarr.metadata import check_names_are_free
from filler_dist.layouts.arrange import Arrangement, arrange
from filler_dist.layouts.base import Layout
from filler_dist.layouts.scan import ColumnStats, first_quota
from filler_dist.methods.base import Progress
from filler_dist.model import training
from filler_dist.model.fit import Fit
from filler_dist.model.model import Model
from filler_dist.model.training import OwnDecoder
from filler_dist.pipeline.fill import Filling
from filler_dist.settings import Settings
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


def fit(
    data: Any, settings: Settings, own: OwnDecoder | None, reporter: Reporter
) -> tuple[Arrangement, Model]:
    table = frames.Partitioned.of(data) if is_frame(data) else None
    source = (
        table.source
        if table
        else labelled.as_source(labelled.as_dataset(data), settings.categorical)
    )
    arrangement = arrange(source, settings)

    fits = []
    for layout in arrangement.layouts.values():
        if layout.cube:
            with reporter.stage("Fit", "steps") as advance:
                fits.append(lazy.fit(source, layout, settings, advance))
            continue
        quota = first_quota(layout, settings)
        if table:
            survey = table.survey(layout, quota)
        elif serial.is_lazy(source, layout):
            survey = serial.survey_lazily(source, layout, quota)
        else:
            survey = serial.survey(source, layout, quota)
        fit_family = partial(_fit_family, layout, settings, own)
        if isinstance(survey, Delayed):  # the fit runs where the sample is
            fits.append(dask.delayed(fit_family)(survey).compute())
        else:
            with reporter.stage("Fit", "steps") as advance:
                fits.append(fit_family(survey, advance))
    return arrangement, Model(settings, tuple(fits), source.table_columns, own and own.decoder)


def fill(data: Any, model: Model, uncertainty: bool) -> tuple[Any, Any]:
    """The filled data and, with `uncertainty`, its standard deviations, in the type of `data`."""
    settings = replace(model.settings, uncertainty=uncertainty)
    if is_frame(data):
        return frames.fill(data, model, settings)
    source = labelled.as_source(labelled.as_dataset(data), ())
    layouts = model.arrange(source, settings).layouts
    # The deviations come back apart from the data, so they take none of its names.
    plain = {number: replace(layout, uncertainty=False) for number, layout in layouts.items()}
    check_names_are_free(source, plain, masks=False)
    results = {}
    for number, layout in layouts.items():
        as_rows = serial.fill_lazily if serial.is_lazy(source, layout) else serial.fill
        filling = Filling(layout, model, number, settings)
        results[number] = (lazy.fill if layout.cube else as_rows)(source, filling)
    filled = labelled.restore(data, layouts, results)
    return filled, labelled.restore_std(data, layouts, results) if uncertainty else None


def _fit_family(
    layout: Layout,
    settings: Settings,
    own: OwnDecoder | None,
    survey: ColumnStats,
    progress: Progress = lambda done, total: None,
) -> Fit:
    survey.check(layout)
    fit = training.fit_means(layout, survey, rounds=settings.method != "mean")
    if training.can_learn(survey) or (own and len(survey.pool)):
        return training.train(fit, survey.pool.sample(), settings, progress, own)
    return fit
