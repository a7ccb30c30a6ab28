"""`add_indicator`, against scikit-learn's own."""

import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

from filler_dist import Imputer, InputError
from tests.support.helpers import curve, hide

# The second column has gaps only after the fit, and the last only in it.
TRAIN, NEW = (hide(curve(60, 4, seed=seed), seed=seed).astype(float) for seed in (1, 2))
TRAIN[:, 1], NEW[:, 3] = curve(60, 4)[:, 1], curve(60, 4)[:, 3]
CONTAINERS = {
    "array": np.array,
    "float32": np.float32,
    "pandas": lambda x: pd.DataFrame(x, columns=list("dcba"), index=np.arange(len(x)) // 2),
    "numbered": pd.DataFrame,
    "polars": lambda x: pl.DataFrame(x, list("dcba")),
}


def both():
    return Imputer("mean", add_indicator=True), SimpleImputer(add_indicator=True)


@pytest.mark.parametrize("output", ["default", "pandas", "polars"])
@pytest.mark.parametrize("container", CONTAINERS)
def test_it_gives_what_simple_imputer_gives(container, output):
    train, new = map(CONTAINERS[container], (TRAIN, NEW))
    ours, theirs = (x.set_output(transform=output).fit(train) for x in both())
    found, expected = ours.transform(new), theirs.transform(new)
    np.testing.assert_allclose(np.asarray(found), np.asarray(expected), rtol=1e-5, strict=True)
    assert type(found) is type(new if output == "default" else expected)
    names = theirs.get_feature_names_out()
    np.testing.assert_array_equal(ours.get_feature_names_out(), names, strict=True)
    if output != "default" or container in ("pandas", "polars"):
        assert list(found.columns) == list(names)
    np.testing.assert_array_equal(ours.indicator_.features_, theirs.indicator_.features_)
    np.testing.assert_array_equal(ours.indicator_.transform(new), np.isnan(NEW)[:, [0, 2, 3]])


@pytest.mark.parametrize("fitted_on", CONTAINERS)
@pytest.mark.parametrize("container", ["array", "float32", "pandas", "polars"])
def test_arrays_and_frames_serve_for_each_other(fitted_on, container):
    train, new = CONTAINERS[fitted_on](TRAIN), CONTAINERS[container](NEW)
    if fitted_on == "numbered" and hasattr(new, "columns"):
        new.columns = list("0123")
    ours, theirs = both()
    found, expected = ours.fit(train).transform(new), theirs.fit(TRAIN).transform(NEW)
    np.testing.assert_allclose(np.asarray(found), expected, atol=1e-6)
    assert np.asarray(found).dtype == np.asarray(new).dtype


def test_pipelines_clones_pickles_and_files(tmp_path):
    train, new = map(CONTAINERS["pandas"], (TRAIN, NEW))
    ours, theirs = (
        clone(make_pipeline(ColumnTransformer([("gaps", x, list("bcd"))]), LinearRegression())).fit(
            train, curve(60, 1)[:, 0]
        )
        for x in both()
    )
    np.testing.assert_allclose(pickle.loads(pickle.dumps(ours)).predict(new), theirs.predict(new))
    assert list(ours[0].get_feature_names_out()) == list(theirs[0].get_feature_names_out())

    imputer = both()[0].fit(train)
    imputer.save(tmp_path / "model")
    loaded = Imputer.load(tmp_path / "model")
    assert (loaded.add_indicator, loaded.indicator_.features_.tolist()) == (True, [0, 2, 3])
    pd.testing.assert_frame_equal(loaded.transform(new), imputer.transform(new))
    assert list(loaded.set_params(add_indicator=False).transform(new)) == list("dcba")


def test_without_gaps_in_the_fit_nothing_is_added_and_without_the_option_there_is_no_indicator():
    assert both()[0].fit(curve(9, 4)).transform(NEW).shape == NEW.shape
    plain = Imputer("mean").fit(TRAIN)
    assert plain.indicator_ is None
    with pytest.raises(InputError, match="not set for the fit"):
        plain.set_params(add_indicator=True).transform(NEW)


def lazy_frame(columns):
    return dd.from_pandas(pd.DataFrame(columns), npartitions=2)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table, lazy_frame])
def test_markers_categories_copied_columns_and_gaps_that_stay_are_all_marked(make):
    columns = {
        "x": [1.0, -1.0, 3.0, 4.0],
        "kind": ["a", "a", None, "a"],
        "note": [None, "late", None, None],
        "ignored": [None, 1.0, 2.0, 3.0],
        "y": [1.0, 2.0, 3.0, None],
        "z": [1.0, 2.0, 3.0, None],
    }
    imputer = Imputer("mean", add_indicator=True, missing=-1, ignore="ignored", label="y")
    filled = imputer.fit_transform(make(columns))
    found = pa.table(filled.compute() if make is lazy_frame else filled).to_pydict()
    assert list(found) == list(imputer.get_feature_names_out())
    assert {name: cells for name, cells in found.items() if name not in columns} == {
        "missingindicator_x": [0, 1, 0, 0],
        "missingindicator_kind": [0, 0, 1, 0],
        "missingindicator_note": [1, 0, 1, 1],
        "missingindicator_z": [0, 0, 0, 1],
    }


def test_a_dask_array_stays_lazy():
    ours, theirs = both()
    ours.fit(da.from_array(TRAIN, (25, 3)))
    with dask.config.set(scheduler=lambda *args, **kwargs: pytest.fail("computed")):
        lazy = ours.transform(da.from_array(NEW, (25, 3)))
    np.testing.assert_allclose(lazy.compute(), theirs.fit(TRAIN).transform(NEW))


@pytest.mark.parametrize("is_lazy", [False, True])
def test_a_series_in_time(is_lazy):
    frame = pd.DataFrame({"x": [1, None, 3, 4]}, pd.date_range("2024", periods=4))
    data = dd.from_pandas(frame, npartitions=2) if is_lazy else frame
    filled = Imputer("linear", add_indicator=True).fit_transform(data)
    assert np.asarray(filled).tolist() == [[1, 0], [2, 1], [3, 0], [4, 0]]


def test_indicators_follow_the_deviations():
    train = CONTAINERS["pandas"](TRAIN[:, :4])
    imputer = Imputer(steps=2, uncertainty=True, add_indicator=True).fit(train)
    names = [*"dcba", *(f"{x}_std" for x in "dcba"), *(f"missingindicator_{x}" for x in "dba")]
    assert list(imputer.transform(train)) == list(imputer.get_feature_names_out()) == names
    with pytest.raises(InputError, match="already has missingindicator_a"):
        imputer.transform(train.assign(missingindicator_a=0))


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (TRAIN.reshape(60, 2, 2), {}),
        (xr.DataArray(TRAIN), {}),
        (xr.DataArray(TRAIN).to_dataset(name="x"), {}),
        (pd.Series(TRAIN[:, 0]), {}),
        (TRAIN, {"sample_dims": "dim_1"}),
    ],
)
def test_data_without_columns_to_add_to_is_refused(data, options):
    with pytest.raises(
        InputError, match=r"add_indicator=True (adds columns|needs the array's rows)"
    ):
        Imputer("mean", add_indicator=True, **options).fit(data)
