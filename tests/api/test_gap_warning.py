"""`transform` says so when it returns gaps that nobody asked for."""

import pickle
import warnings

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr

from filler_dist import GapWarning, Imputer

NEVER = "in columns that were never observed"
TABLE = pd.DataFrame(
    {
        "x": [1, None, 3, None, 5],
        "y": [1.5, 2.5, None, None, 4.5],
        "never": np.nan,
        "remark": ["fell ill", None, "moved away", "came late", "no answer"],
        "keep": [0, 1, 0, 0, 0],
    }
)


def warned(imputer, data):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", GapWarning)
        imputer.transform(data)
    return [x.message.columns for x in caught if x.category is GapWarning]


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
def test_it_names_the_columns_and_the_reasons(convert):
    imputer = Imputer("mean").fit(data := convert(TABLE))
    with pytest.warns(GapWarning) as caught:
        imputer.transform(data)
    (warning,) = caught
    text = f"Gaps stay {NEVER}: never; in copied columns (free text): remark."
    assert str(warning.message) == str(pickle.loads(pickle.dumps(warning.message))) == text
    assert warning.filename == __file__
    assert warned(imputer, convert(TABLE.assign(never=1, remark="", extra=np.nan))) == [
        {"in copied columns (not in the model)": ["extra"]}
    ]


def test_every_block_counts(tune):
    tune(block_rows=2)
    imputer = Imputer("mean", max_missing=0.4).fit(np.ones((3, 4)))
    gappy = np.ones((6, 4))
    gappy[0, :2] = gappy[5, 1:3] = gappy[3, 3] = np.nan
    assert warned(imputer, gappy) == [{"in discarded rows": ["data[0]", "data[1]", "data[2]"]}]


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ("x y", {}),
        ("x y keep", {"keep_missing": "keep"}),
        ("x y", {"empty_rows": "keep"}),
        ("x never remark", {"ignore": ["never", "remark"]}),
        ("x never remark", {"variables": "x"}),
        ("x keep", {"label": "x"}),
        ("y", {"time": "rows", "max_gap": 1}),
    ],
)
def test_gaps_that_were_asked_for_pass_in_silence(columns, options):
    frame = TABLE[columns.split()]
    imputer = Imputer("mean", **options).fit(frame)
    assert warned(imputer, frame) == []
    assert imputer.transform(frame).isna().any().any() == bool(options)


def test_land_is_named_until_the_user_says_to_keep_it():
    sea = xr.DataArray(np.random.default_rng(0).random((3, 2, 2)), dims=("t", "y", "x"), name="sst")
    sea[:, 0, 0] = np.nan
    imputer = Imputer("mean", sample_dims="y,x").fit(sea)
    reason = "in rows with nothing observed (`empty_rows='fill'` fills them)"
    assert warned(imputer, sea) == [{reason: ["sst"]}]
    assert warned(imputer.set_params(empty_rows="keep"), sea) == []


@pytest.mark.parametrize(
    ("lazy", "name"),
    [
        (dd.from_pandas(TABLE, npartitions=2), "never"),
        (da.from_array(TABLE[["x", "never"]].to_numpy(), 2), "data[1]"),
    ],
)
def test_of_lazy_data_it_tells_what_the_model_shows_and_computes_nothing(lazy, name):
    imputer = Imputer("mean").fit(lazy)
    with dask.config.set(scheduler=lambda *args, **kwargs: pytest.fail("computed")):
        assert warned(imputer, lazy) == [{NEVER: [name]}]
