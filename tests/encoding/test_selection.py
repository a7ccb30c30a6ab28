"""The labels of --sel, against xarray's own selection."""

import datetime

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from filler_dist import InputError
from filler_dist.encoding.selection import DimensionLabels, selections
from filler_dist.io.containers.labelled import describe


def span(values, text, name="x", **attrs):
    array = xr.Variable(name, values, attrs)
    return DimensionLabels(describe(name, array), array.values).span(text)


def time_span(text, calendar="standard"):
    hours = np.arange(0, 20_000, 6)
    return span(hours, text, "time", units="hours since 2019-11-01", calendar=calendar)


def by_xarray(first, last, calendar="standard"):
    times = xr.date_range("2019-11-01", periods=3334, freq="6h", calendar=calendar)
    found = xr.DataArray(np.arange(3334), {"time": times}).sel(time=slice(first, last)).values
    return range(found[0], found[-1] + 1)


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day", "julian"])
@pytest.mark.parametrize(
    ("text", "first", "last"),
    [
        ("2020:2021", "2020", "2021"),
        ("2020", "2020", "2020"),
        ("2020-2", "2020-02", "2020-02"),
        ("2020-02-28:2020-03", "2020-02-28", "2020-03"),
        ("20200105 : 2020/11/7", "2020-01-05", "2020-11-07"),
        ("20201105", "2020-11-05", "2020-11-05"),
        ("2020-01-05T06:00", "2020-01-05T06:00", "2020-01-05T06:00"),
        ("2020-01-05T06:00:2021", "2020-01-05T06:00", "2021"),
        ("2020-01-05 06:00:01:2020-01-09T12:00:00Z", "2020-01-05T12", "2020-01-09T12"),
        ("2020-01-05T08:00+02:00:", "2020-01-05T06", None),
        (":2020-01-05T06", None, "2020-01-05T06"),
        ("1900:2020-12-31", None, "2020"),
    ],
)
def test_dates(text, first, last, calendar):
    assert time_span(text, calendar) == by_xarray(first, last, calendar)


def test_times_that_are_rounded_or_are_numpys():
    days = np.float32(133 + np.arange(48) / 24)
    for hour in range(24):
        text = f"2017-05-14T{hour}:00"
        assert span(days, text, units="days since 2017-01-01") == range(hour, hour + 1)
    assert span(np.arange("2020-01", "2020-03", dtype="M8[D]"), "2020-02") == range(31, 60)


@given(st.integers(0, 200), st.integers(0, 200), st.booleans(), st.sampled_from(["f4", "f8"]))
def test_numbers_in_either_order(a, b, descends, dtype):
    labels = (-2.01 + 0.02 * np.arange(201))[:: -1 if descends else 1]
    found = span(labels.astype(dtype), f"{labels[a]:.2f}:{labels[b]:.2f}")
    assert found == range(min(a, b), max(a, b) + 1)
    assert span(labels.astype(dtype), f"{labels[a]:.2f}") == range(a, a + 1)


def test_open_ends_go_by_value_and_text_by_position():
    assert span([50, 40, 30, 20], "35:") == range(2)
    names = ["oslo", "a:1", "bern", "rome"]
    assert [span(names, x) for x in ("a:1", "a:1:rome", ":bern")] == [
        range(1, 2),
        range(1, 4),
        range(3),
    ]


@pytest.mark.parametrize(
    ("values", "text", "message"),
    [
        (np.arange(5.0), "7:9", "selects nothing: lon runs from 0 to 4"),
        (np.arange(5.0), "2.4", "its nearest label is 2.0"),
        (np.arange(5.0), "1:4:2", "neither a label nor a range"),
        ([1, 9, 2], "1:2", "not in order"),
        (np.arange(360), "-10:10", "passes an end of lon, which runs from 0 to 359"),
        (np.arange(-180, 180), "170:-170", "passes an end"),
        (["a", "b"], "c", "selects nothing: lon has a, b"),
    ],
)
def test_a_refusal_shows_what_there_is(values, text, message):
    with pytest.raises(InputError, match=message):
        span(values, text, "lon")


@pytest.mark.parametrize("text", ["2030", "2021:2020", "2020-13", "01/02/2020", "0:10"])
def test_a_refused_date_shows_the_period(text):
    with pytest.raises(InputError, match="time runs from 2019-11-01 to 2022-02-11T06:00:00"):
        time_span(text)


def test_the_forms_of_the_option():
    labels = {"time": slice(datetime.date(2020, 1, 1), None), "lat": slice(3, 4.5)}
    forms = labels, "time=2020-01-01:, lat=3:4.5", ["lat = 3:4.5", "time=2020-01-01:"]
    assert {selections(x) for x in forms} == {("lat=3:4.5", "time=2020-01-01:")}
    for wrong in ("time", ["x=1", "x=2"], {"x": [1, 2]}, {"x": slice(0, 9, 2)}):
        with pytest.raises(InputError, match="sel"):
            selections(wrong)
