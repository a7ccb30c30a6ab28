"""The times of labelled arrays."""

import cftime
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from filler_dist import InputError
from tests.encoding.times.helpers import clocks, instants, read, seconds

DATES = pd.to_datetime(["2020-01-01", "2020-01-02 06:00", "2020-03-01"], format="ISO8601")


def stations(dim="time", **others):
    return xr.Dataset({"x": (("station", dim), np.zeros((5, 3))), **others})


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (stations(time=DATES), seconds(*DATES)),
        (stations("obs", when=("obs", DATES)), seconds(*DATES)),
        (stations(time=[0, 1, 2], valid=("time", DATES)), seconds(*DATES)),
        (stations(time=list(DATES.astype(str))), seconds(*DATES)),
        (stations(time=DATES, built=("station", DATES[[0] * 5])), seconds(*DATES)),
        (stations("step", step=DATES - DATES[0]), [0, 30 * 3600, 60 * 86_400]),
        (stations(time=[0.5, 2, 7]), [0.5, 2, 7]),
        (stations(), [0, 1, 2]),
    ],
)
def test_the_time_of_an_array(data, expected):
    assert instants(data) == expected


@pytest.mark.parametrize("origin", ["2019-12-31 18:00 -6:00", "1800-1-1 00:00:0.0", "1-1-1"])
def test_cf_counts(origin):
    units = f"hours since {origin}"
    counts = [*cftime.date2num(DATES[:2].to_pydatetime(), units, "standard"), -1]
    data = stations("obs", when=("obs", counts, {"units": units, "_FillValue": -1}))
    assert_array_equal(instants(data), seconds(*DATES[:2], None))


def test_a_models_calendar_keeps_its_distances_and_its_seasons():
    attrs = {"units": "days since 2100-02-29", "calendar": "360_day"}
    raw = stations(time=("time", [0, 1, 2], attrs))
    for data in (raw, xr.decode_cf(raw)):
        times = read(clocks(data)[0], data)
        assert np.diff(times.instants).tolist() == [86_400] * 2
        local = times.instants[2] + times.offsets[2]
        assert abs(local - seconds("2100-03-01")[0]) <= 2 * 86_400


def test_other_dimensions_are_times_only_by_name():
    data = stations("depth", depth=[1.0, 5, 9], lone=("other", [1]))
    assert clocks(data) == []
    assert instants(data, "depth") == [1, 5, 9]
    assert [clocks(data, name)[0].dim for name in ("rows", "station")] == ["station"] * 2
    with pytest.raises(InputError, match="does not lie along one dimension of x"):
        clocks(data, "lone")
