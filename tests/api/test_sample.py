"""`Imputer.sample`: the same completions in every container, however it is cut."""

import pickle
from copy import copy

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr

from filler_dist import GapWarning, Imputer, InputError
from tests.support.helpers import curve, hide

VALUES = hide(curve(120, 4) + np.random.default_rng(2).normal(0, 0.2, (120, 4)), 0.2)
FRAME = pd.DataFrame(VALUES, columns=list("abcd"), index=np.arange(120) * 2)
GAPS = np.isnan(VALUES)
CONTAINERS = {
    "pandas": FRAME,
    "polars": pl.from_pandas(FRAME),
    "arrow": pa.Table.from_pandas(FRAME, preserve_index=False),
    "dask frame": dd.from_pandas(FRAME, npartitions=5),
    "numpy": VALUES,
    "masked": np.ma.masked_invalid(VALUES),
    "xarray": xr.DataArray(VALUES),
    "dask array": da.from_array(VALUES, chunks=(17, 4)),
}


@pytest.fixture(scope="module")
def of_frame():
    return Imputer(steps=5, progress=False).fit(FRAME)


@pytest.fixture(scope="module")
def of_array():
    return Imputer(steps=5, progress=False).fit(VALUES)


def assert_same(found, expected):
    """A product may round otherwise in a block of another size."""
    found, expected = ([np.asarray(x) for x in dask.compute(*own)] for own in (found, expected))
    np.testing.assert_allclose(found, expected, atol=1e-4, equal_nan=False)


def test_draws_keep_what_was_observed_and_differ_in_the_gaps(of_frame):
    draws = of_frame.sample(FRAME)
    assert len(draws) == 5
    for draw in draws:
        pd.testing.assert_frame_equal(draw.mask(GAPS), FRAME)
        assert draw.notna().all(axis=None)
    first, second, best = (x.to_numpy()[GAPS] for x in (*draws[:2], of_frame.transform(FRAME)))
    assert (first != second).mean() > 0.8
    assert (first != best).mean() > 0.8


def test_more_draws_add_to_the_first(of_frame):
    assert_same(of_frame.sample(FRAME, 3)[:2], of_frame.sample(FRAME, draws=2))


@pytest.mark.parametrize("name", CONTAINERS)
def test_every_container_gets_the_same_draws_in_its_own_type(of_frame, of_array, name, tune):
    data = CONTAINERS[name]
    imputer, plain = (of_frame, FRAME) if hasattr(data, "columns") else (of_array, VALUES)
    expected = imputer.sample(plain, 2)
    tune(block_rows=50)
    found = imputer.sample(data, 2)
    assert [type(x) for x in found] == [type(data)] * 2
    assert_same(found, expected)


@pytest.mark.parametrize("name", ["dask frame", "dask array"])
def test_lazy_data_is_not_computed(of_frame, of_array, name):
    def refuse(*_, **__):
        raise AssertionError("computed")

    with dask.config.set(scheduler=refuse):
        (of_frame if name == "dask frame" else of_array).sample(CONTAINERS[name], 2)


def test_partitions_keep_their_divisions_and_may_be_empty(of_frame):
    lazy = dd.from_pandas(FRAME.assign(keep=np.arange(120) // 24 != 1), npartitions=5)
    lazy = lazy[lazy.keep].drop(columns="keep")
    (found,) = of_frame.sample(lazy, 1)
    assert found.divisions == lazy.divisions
    assert_same([found], of_frame.sample(lazy.compute(), 1))


def test_a_saved_or_pickled_model_gives_the_same_draws(of_frame, tmp_path):
    of_frame.save(path := tmp_path / "model.safetensors")
    for twin in (Imputer.load(path), pickle.loads(pickle.dumps(of_frame))):
        assert_same(twin.sample(FRAME, 2), of_frame.sample(FRAME, 2))


def test_uncertainty_and_set_output_change_nothing(of_frame):
    other = copy(of_frame).set_params(uncertainty=True).set_output(transform="polars")
    assert type(other.sample(FRAME, 1)[0]) is pd.DataFrame
    assert type(other.sample(VALUES, 1)[0]) is np.ndarray
    assert_same(other.sample(FRAME, 2), of_frame.sample(FRAME, 2))


def test_each_draw_gets_the_indicators():
    imputer = Imputer(steps=2, add_indicator=True, progress=False).fit(FRAME)
    for draw in imputer.sample(FRAME, 2):
        assert list(draw) == list(imputer.get_feature_names_out())
        np.testing.assert_array_equal(draw.iloc[:, 4:], GAPS)


def test_gaps_that_stay_give_one_warning(of_frame):
    with pytest.warns(GapWarning, match="remark") as caught:
        of_frame.sample(FRAME.assign(remark=None), 3)
    assert [x.filename for x in caught] == [__file__]


@pytest.mark.parametrize("draws", [0, -1, 2.5, None, "3"])
def test_the_count_must_be_one_or_more(of_frame, draws):
    with pytest.raises(InputError, match="whole number from 1"):
        of_frame.sample(FRAME, draws)


def test_other_methods_and_images_are_refused():
    with pytest.raises(InputError, match="Only guided gives draws"):
        Imputer("mean").fit(FRAME).sample(FRAME)
    images = hide(curve(30, 16)).reshape(30, 4, 4)
    with pytest.raises(InputError, match="images or cubes"):
        Imputer(steps=2, progress=False).fit(images).sample(images)


def test_a_fit_without_draws_fills_alike_and_only_copies_complete_rows(of_frame):
    plain = Imputer(steps=5, draws=False, progress=False).fit(FRAME)
    assert_same([plain.transform(FRAME)], [of_frame.transform(FRAME)])
    for data in (FRAME, CONTAINERS["dask frame"]):
        with pytest.raises(InputError, match="has not learned to draw"):
            plain.sample(data)
    assert_same(plain.sample(FRAME.dropna(), 2), [FRAME.dropna()] * 2)
