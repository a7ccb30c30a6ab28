"""The estimator: scikit-learn's conventions, every container, and matching a model's columns."""

import pickle

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from filler_dist import Imputer, InputError
from filler_dist.model import model as model_module
from filler_dist.model.fit import Fit
from tests.support.helpers import curve, hide, mean_filled


def no_computing(*args, **kwargs):
    raise AssertionError("a lazy result was computed")


@parametrize_with_checks([Imputer("mean"), Imputer("filler", steps=2), Imputer("guided", steps=2)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_pipeline_and_clone():
    truth = curve()
    pipeline = make_pipeline(Imputer("filler", steps=150), LinearRegression())
    fitted = clone(pipeline).fit(hide(truth), truth[:, 0])
    assert fitted.score(hide(truth, seed=2), truth[:, 0]) > 0.95
    assert clone(fitted[0]).get_params() == pipeline[0].get_params()
    assert not hasattr(clone(fitted[0]), "statistics_")


def test_y_is_never_used():
    gappy = hide(curve())
    with_y = Imputer("filler", steps=5).fit(gappy, gappy[:, 0])
    assert with_y.model_.digest == Imputer("filler", steps=5).fit(gappy).model_.digest


def test_numpy_keeps_its_shape_and_dtype_and_is_not_changed():
    gappy = hide(curve(50, 12)).reshape(50, 2, 3, 2).astype(np.float16)
    gappy.flags.writeable = False
    np.testing.assert_array_equal(
        Imputer("mean").fit_transform(gappy), mean_filled(gappy), strict=True
    )


def test_a_masked_arrays_mask_marks_its_gaps():
    masked = np.ma.masked_equal([[1, 9], [9, 9], [4, 9]], 9)
    assert Imputer("mean").fit_transform(masked).tolist() == [[1, None], [2.5, None], [4, None]]


@pytest.mark.parametrize("chunks", [(64, 4, 2), (400, 1, 1), (33, 3, 2)])
def test_a_dask_array_stays_lazy_and_keeps_its_chunks(chunks):
    gappy = hide(curve()).reshape(400, 4, 2)
    lazy = da.from_array(gappy, chunks)
    imputer = Imputer("filler", steps=20).fit(lazy)
    with dask.config.set(scheduler=no_computing):
        filled = imputer.transform(lazy)
    assert (filled.chunks, filled.dtype) == (lazy.chunks, lazy.dtype)
    np.testing.assert_allclose(filled.compute(), imputer.transform(gappy), atol=1e-5)
    np.testing.assert_allclose(
        filled[40:50, 1].compute(), imputer.transform(gappy)[40:50, 1], atol=1e-5
    )


def test_a_lazy_result_holds_the_model_once():
    imputer = Imputer("filler", steps=2).fit(hide(curve()))
    filled = imputer.transform(da.full((400, 8), np.nan, chunks=(10, 8)))
    sizes = [len(pickle.dumps(task)) for task in dict(filled.__dask_graph__()).values()]
    assert sum(size > len(pickle.dumps(imputer.model_)) / 2 for size in sizes) == 1


def test_a_process_loads_the_decoder_once(monkeypatch):
    gappy = hide(curve())
    imputer = Imputer("filler", steps=2).fit(gappy)
    loads, load = [], Fit.load
    monkeypatch.setattr(model_module, "_predictors", {})
    monkeypatch.setattr(Fit, "load", lambda *args: loads.append(args[1]) or load(*args))
    imputer.transform(da.from_array(gappy, (20, 8))).compute(scheduler="threads", num_workers=4)
    assert len(loads) == 1


def test_lazy_data_is_fitted_and_filled_on_the_active_cluster(client):
    gappy = hide(curve())
    with client.as_current(), dask.config.set(scheduler=client):
        lazy = da.from_array(gappy, (50, 8))
        imputer = Imputer("filler", steps=20).fit(lazy)
        filled = imputer.transform(lazy).compute()
    np.testing.assert_allclose(filled, imputer.transform(gappy), atol=1e-5)
    assert client.status == "running"


@pytest.mark.parametrize("lazy", [False, True])
def test_xarray_keeps_its_labels(lazy):
    gappy = hide(curve(30, 6)).reshape(30, 2, 3)
    array = xr.DataArray(
        gappy, {"y": [10, 20], "time": range(30)}, ("time", "y", "x"), "t", {"units": "K"}
    )
    array = array.transpose("y", "time", "x")
    expected = array.copy(data=mean_filled(gappy).transpose(1, 0, 2))
    dataset = xr.Dataset({"t": array, "u": array.T, "note": ("y", ["a", "b"])}, attrs={"k": 1})
    if lazy:
        array, dataset = array.chunk(time=7, x=1), dataset.chunk(time=11)
    imputer = Imputer("mean", sample_dims="time")
    xr.testing.assert_identical(imputer.fit_transform(array), expected)
    filled = imputer.fit_transform(dataset)
    assert bool(filled.chunks) == lazy
    xr.testing.assert_identical(filled, dataset.assign(t=expected, u=expected.T))


@pytest.mark.parametrize("lazy", [False, True])
def test_a_dataset_gains_discarded(lazy):
    dataset = xr.Dataset(
        {"x": ("row", [1, np.nan, np.nan, 9]), "y": ("row", [0, 1, np.nan, np.nan])}
    )
    filled = Imputer("mean", label="y").fit_transform(dataset.chunk(row=2) if lazy else dataset)
    np.testing.assert_array_equal(filled["x"], [1, 1, np.nan, 9])
    np.testing.assert_array_equal(filled["discarded"], [False, False, True, True])


def test_columns_are_matched_by_their_labels():
    coords = {"y": [1.5, 2.5], "x": list("abc")}
    array = xr.DataArray(hide(curve(50, 6)).reshape(50, 2, 3), coords, ("row", "y", "x"), "t")
    imputer = Imputer("filler", steps=20).fit(array)
    shuffled = array.isel(y=[1, 0], x=[2, 0, 1]).transpose("x", "row", "y")
    filled = imputer.transform(shuffled)
    assert filled.dims == shuffled.dims
    xr.testing.assert_equal(filled.sel(coords).transpose(*array.dims), imputer.transform(array))

    others = [array.assign_coords(x=list("abd")), array.isel(x=[0, 1]), array.rename("u")]
    for other, message in zip(others, ["lacks c", r"shape \(2, 2\)", "it fills t"], strict=True):
        with pytest.raises(InputError, match=f"other columns.*{message}"):
            imputer.transform(other)


def test_arrays_and_frames_serve_for_each_other_by_position():
    gappy = hide(curve(40, 3)).astype(float)
    frame, expected = pd.DataFrame(gappy, columns=list("abc")), mean_filled(gappy)
    np.testing.assert_allclose(Imputer("mean").fit(frame).transform(gappy), expected)
    pd.testing.assert_frame_equal(
        Imputer("mean").fit(gappy).transform(frame), frame.fillna(frame.mean())
    )


def test_set_output_does_not_mislabel_reordered_columns():
    frame = pd.DataFrame({"a": [1.5, np.nan], "b": [np.nan, 20.5]})
    imputer = Imputer("mean").set_output(transform="pandas").fit(frame)
    assert imputer.transform(frame[["b", "a"]]).to_dict("list") == {"a": [1.5] * 2, "b": [20.5] * 2}
