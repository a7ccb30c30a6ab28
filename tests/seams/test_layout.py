"""A layout needs its module, and its entry in LAYOUTS."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from filler_dist import Imputer, InputError
from filler_dist.layouts.arrange import LAYOUTS
from tests.seams.toy_layout import HALO, Neighbours
from tests.support.helpers import curve, hide, stored, tuned, write_dataset

GAPPY = hide(np.rint(100 * curve(60, 3)).astype("f8"), rate=0.5)
DATA = xr.DataArray(GAPPY, dims=("tick", "sensor"), name="x")
TABLE = pd.DataFrame(GAPPY)
NEAR = TABLE.rolling(2 * HALO + 1, center=True, min_periods=1).mean()
EXPECTED = TABLE.fillna(NEAR).fillna(TABLE.mean()).to_numpy()


@pytest.fixture(scope="module", autouse=True)
def imputer():
    LAYOUTS.insert(0, Neighbours)
    yield Imputer("mean").fit(DATA)
    LAYOUTS.remove(Neighbours)


@settings(max_examples=25)
@given(st.sets(st.integers(1, 59), max_size=20), st.integers(1, 3), st.integers(1, 70))
def test_any_chunks_give_the_same_fill(imputer, cuts, columns, block_rows):
    whole = imputer.transform(DATA)
    np.testing.assert_allclose(whole, EXPECTED, rtol=1e-12)
    lazy = DATA.chunk(tick=tuple(np.diff([0, *sorted(cuts), 60]).tolist()), sensor=columns)
    with tuned(block_rows=block_rows):
        np.testing.assert_array_equal(imputer.transform(DATA), whole)
        filled = imputer.transform(lazy)
        assert filled.chunks == lazy.chunks
        np.testing.assert_array_equal(filled, whole)


@pytest.mark.parametrize(
    ("chunks", "sizes"),
    [((1, 3), {"block_rows": 1}), ((7, 2), {"block_rows": 14}), ((60, 1), {"task_bytes": 4000})],
    ids=["within the halo", "uneven", "staged"],
)
def test_a_cluster_gives_that_fill_too(impute, verify, source, out, tune, chunks, sizes):
    tune(**sizes)
    encoding = {"x": {"chunks": chunks, "fill_value": np.nan}}
    impute(write_dataset(source, {"x": DATA}, encoding=encoding), out)
    np.testing.assert_allclose(stored(out, "x"), EXPECTED, rtol=1e-12)
    assert verify(source, out).ok


def test_a_model_remembers_its_layout(imputer, tmp_path):
    imputer.save(tmp_path / "model")
    np.testing.assert_allclose(Imputer.load(tmp_path / "model").transform(DATA), EXPECTED)
    LAYOUTS.remove(Neighbours)
    try:
        with pytest.raises(InputError, match=r"layout 'neighbours'\. Upgrade"):
            Imputer.load(tmp_path / "model").transform(DATA)
    finally:
        LAYOUTS.insert(0, Neighbours)


def test_other_data_is_laid_out_as_before():
    np.testing.assert_allclose(Imputer("mean").fit_transform(GAPPY), TABLE.fillna(TABLE.mean()))
