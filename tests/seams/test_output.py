"""An output variable needs its module, and its entry in OUTPUTS."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

from filler_dist import InputError
from filler_dist.outputs import OUTPUTS
from tests.seams.toy_output import RowNumber
from tests.support.helpers import curve, hide

TABLE = pd.DataFrame(np.vstack([curve(20, 2), hide(curve(40, 2))]), columns=["a", "b"])
READERS = {
    "out.zarr": lambda path: xr.open_zarr(path, chunks=None),
    "out.nc": xr.load_dataset,
    "out.parquet": pd.read_parquet,
    "out.csv": pd.read_csv,
}


@pytest.fixture(autouse=True)
def registered(tune):
    tune(block_rows=10, chunk_rows=10)  # the first two blocks have no gap
    OUTPUTS.append(RowNumber)
    yield
    OUTPUTS.remove(RowNumber)


@pytest.fixture
def source(tmp_path):
    TABLE.to_parquet(tmp_path / "in.parquet")
    return tmp_path / "in.parquet"


@pytest.mark.parametrize("name", READERS)
def test_it_reaches_every_format(impute, verify, source, tmp_path, name):
    impute(source, out := tmp_path / name)
    found = READERS[name](out)
    for column in TABLE:
        expected = np.where(TABLE[column].isna(), TABLE.index, -1)
        np.testing.assert_array_equal(found[f"{column}_row"], expected)
    assert verify(source, out).faults == []
    assert not impute(source, out, overwrite=True).already_finished  # it counts as ours


def test_verify_finds_it_changed(impute, verify, source, out):
    impute(source, out)
    zarr.open_array(out / "b_row", mode="r+")[33] = 7
    assert verify(source, out).faults == ["1 cells have a wrong _row, first b[33]"]


def test_it_takes_no_name_of_the_input(impute, source, out):
    TABLE.assign(a_row="text").to_parquet(source)
    with pytest.raises(InputError, match="already has a_row"):
        impute(source, out)
