"""Columns that are worked on together come out as they do one by one."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from filler_dist import Imputer, InputError
from filler_dist.layouts.stacks import STACKED_ROWS
from tests.support.helpers import curve, hide

MARKER = 0


def interleaved(rows):
    """No two neighbours have one type, and each type has whole numbers and others."""
    values = hide(curve(rows, 12)).astype(float) * 40
    columns = {}
    for place, column in enumerate(values.T):
        dtype = ["f8", "f4", "i2"][place % 3]
        column = column.round(place % 2 * (dtype != "i2"))
        columns[f"x{place}"] = np.nan_to_num(column, nan=MARKER).astype(dtype)
        if place < 6:  # booleans, and categories with the same two levels or with others
            levels = [(False, True), ("a", "b"), ("a", "b"), ("a", "c")][place % 4]
            columns[f"kind{place}"] = pd.Series(values[:, place + 6]).map(
                lambda x, levels=levels: levels[int(x > 0)], na_action="ignore"
            )
    return pd.DataFrame(columns).assign(never=np.nan)


@pytest.mark.parametrize("method", ["mean", "guided"])
def test_a_short_block_is_filled_as_a_long_one_is(method):
    frame = interleaved(STACKED_ROWS + 1)
    imputer = Imputer(method, steps=5, missing=MARKER).fit(frame[:400])
    long, short = imputer.transform(frame), imputer.transform(frame[:500])
    assert not (long.filter(like="x") == MARKER).any().any()
    assert list(long.columns[long.isna().any()]) == ["never"]
    pd.testing.assert_frame_equal(short, long[:500])


def test_variables_with_other_markers_or_packing_are_kept_apart():
    cells = np.array([2, 4, 9, 12], "i2")
    attrs = [{"_FillValue": 9}, {"_FillValue": 12}, {"_FillValue": 9}, {"valid_max": 4}, {}]
    dataset = xr.Dataset({f"x{n}": ("row", cells, own) for n, own in enumerate(attrs)})
    assert Imputer("mean").fit_transform(dataset).to_array().to_numpy().tolist() == [
        [2, 4, 6, 12],
        [2, 4, 9, 5],
        [2, 4, 6, 12],
        [2, 4, 3, 3],
        [2, 4, 9, 12],
    ]


def test_a_suspect_code_is_found_in_its_own_column():
    frame = interleaved(300)
    frame.loc[:5, "x9"] = -9999
    with pytest.raises(InputError, match=r"-9999 occurs 6 times, far outside .*, in x9\."):
        Imputer("mean").fit(frame)
