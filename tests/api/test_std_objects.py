"""Standard deviations of data in memory, in each type that the estimator takes."""

import copy

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from filler_dist import Imputer, InputError
from tests.support.helpers import curve, hide

GAPPY = hide(curve(120, 4))
FRAME = pd.DataFrame(GAPPY, columns=list("dcba"), index=np.arange(120) * 2).assign(
    kind=np.where(curve(120, 4)[:, 1] > 0, "up", None)
)


def no_computing(*args, **kwargs):
    raise AssertionError("a lazy result was computed")


@pytest.fixture(scope="module")
def on_array():
    return Imputer(steps=8).fit(GAPPY)


@pytest.fixture(scope="module")
def on_frame():
    return Imputer(steps=8, uncertainty=True).fit(FRAME)


def test_an_array_gets_the_same_fill_and_a_deviation_in_each_gap(on_array):
    filled, std = on_array.transform(GAPPY, return_std=True)
    np.testing.assert_array_equal(filled, on_array.transform(GAPPY), strict=True)
    np.testing.assert_array_equal(std > 0, np.isnan(GAPPY))
    assert (std[~np.isnan(GAPPY)] == 0).all()
    assert std.dtype == np.float32


def test_deviations_depend_on_neither_chunks_nor_other_rows(on_array):
    _, std = on_array.transform(GAPPY, return_std=True)
    lazy = da.from_array(GAPPY, (17, 3))
    with dask.config.set(scheduler=no_computing):
        _, lazy_std = on_array.transform(lazy, return_std=True)
    assert lazy_std.chunks == lazy.chunks
    np.testing.assert_allclose(lazy_std.compute(), std, rtol=1e-4)
    np.testing.assert_allclose(on_array.transform(GAPPY[::-7], return_std=True)[1], std[::-7], 1e-4)


def test_a_saved_model_gives_deviations_though_none_were_asked_of_the_fit(on_array, tmp_path):
    on_array.save(tmp_path / "model")
    loaded = Imputer.load(tmp_path / "model")
    np.testing.assert_array_equal(
        *(i.transform(GAPPY, return_std=True) for i in (loaded, on_array))
    )


def test_xarray_keeps_its_labels(on_array):
    _, expected = on_array.transform(GAPPY, return_std=True)
    array = xr.DataArray(GAPPY, {"dim_0": range(120)}, name="data", attrs={"units": "K"})
    _, std = on_array.transform(array.T, return_std=True)
    xr.testing.assert_equal(std, array.copy(data=expected).T)
    assert std.units == "K"

    dataset = copy.copy(on_array).set_params(uncertainty=True).transform(array.to_dataset().chunk())
    assert list(dataset) == ["data", "data_std"]
    xr.testing.assert_equal(dataset["data_std"].T, std)


def test_a_frame_gains_a_column_for_each_numeric_one(on_frame):
    filled, std = on_frame.transform(FRAME, return_std=True)
    pd.testing.assert_frame_equal(std > 0, FRAME[list("dcba")].isna())
    joined = on_frame.transform(FRAME)
    pd.testing.assert_frame_equal(joined, filled.join(std.add_suffix("_std")))
    assert list(on_frame.get_feature_names_out()) == list(joined)
    relabelled = copy.copy(on_frame).set_output(transform="pandas")
    pd.testing.assert_frame_equal(relabelled.transform(FRAME.iloc[:, ::-1]), joined)
    pd.testing.assert_frame_equal(relabelled.transform(FRAME, return_std=True)[0], joined)


def test_a_dask_frame_stays_lazy(on_frame):
    with dask.config.set({"dataframe.convert-string": False, "scheduler": no_computing}):
        lazy = on_frame.transform(dd.from_pandas(FRAME, npartitions=3))
    expected = on_frame.transform(FRAME)
    pd.testing.assert_frame_equal(lazy.compute(), expected, rtol=1e-4)
    pd.testing.assert_series_equal(lazy["a_std"].compute(), expected["a_std"], rtol=1e-4)


def test_a_lone_column_gets_its_own_spread():
    series = pd.Series([1.5, np.nan, 5.5], name="x")
    _, std = Imputer().fit_transform(series, return_std=True)
    pd.testing.assert_series_equal(std, pd.Series([0.0, 2.0, 0.0], name="x"))


def test_a_name_that_is_taken_is_never_overwritten(on_frame):
    taken = FRAME.assign(a_std=7)
    with pytest.raises(InputError, match="already has a_std"):
        on_frame.transform(taken)
    filled, _ = on_frame.transform(taken, return_std=True)
    assert (filled["a_std"] == 7).all()


@pytest.mark.parametrize("method", ["mean", "filler"])
def test_other_methods_refuse(method):
    with pytest.raises(InputError, match="Only guided"):
        Imputer(method, uncertainty=True).fit(GAPPY)
    with pytest.raises(InputError, match="Only guided"):
        Imputer(method, steps=1).fit(GAPPY).transform(GAPPY, return_std=True)
