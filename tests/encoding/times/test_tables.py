"""The times of frames and of tables in files."""

import datetime
import json
import pickle
from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from filler_dist import Imputer, InputError
from filler_dist.cluster.clients import SILENT
from filler_dist.encoding.times import match_clock
from filler_dist.executors.serial import Serial
from filler_dist.io.base import Opening, TextOptions
from filler_dist.io.containers import dispatch, frames
from filler_dist.io.formats import open_input
from filler_dist.settings import Settings
from filler_dist.storage.scratch import Scratch
from tests.encoding.times.helpers import clocks, instants, read, seconds, table

BERLIN = pd.date_range("2021-03-28", periods=4, freq="h", tz="Europe/Berlin")
MONTHS = pd.period_range("2020-01", periods=2, freq="M")
EVENING = ["2004-03-13 18:00", "2004-03-14 00:00"]


def opened(path):
    scratch = Scratch(path.parent / "scratch", lasting=True)
    opening = Opening(Settings(), TextOptions(), scratch, SILENT, partial(Serial, SILENT))
    return open_input([path], [], opening)


@pytest.mark.parametrize(
    ("columns", "title", "expected"),
    [
        ({"Date": ["13/03/2004", "14/03/2004"], "Time": ["18.00.00", "00.00.00"]}, None, EVENING),
        ({"day": pd.to_datetime(["2004-03-13", "2004-03-14"]), "hr": [18, 0]}, None, EVENING),
        ({"date": ["2004-03-13"], "HR": [72]}, "date", ["2004-03-13"]),
        ({"when": EVENING, "hour": [18, 0]}, "when", EVENING),
        ({"date": [datetime.date(2004, 3, 13)], "time": [datetime.time(18)]}, None, EVENING[:1]),
        ({"date": [20040313], "time": pd.to_timedelta(["18h"])}, None, EVENING[:1]),
        ({"signed": ["2001-01-01"] * 2, "timestamp": EVENING}, "timestamp", EVENING),
        ({"YR": [2004], "Mon": ["March"], "DAY": ["13"], "hour": [18]}, None, EVENING[:1]),
        ({"#YY": [4], "MM": [3], "DD": [13], "hh": [17], "mm": [60]}, None, EVENING[:1]),
        ({"year": [2021] * 2, "month": [2, 2], "day": [28, 29]}, None, ["2021-02-28", None]),
        (
            {"Year": [1998] * 4, "DoY": [1, 1, 366, -9999], "Hour": [0.5, 24, 0, 1]},
            None,
            ["1998-01-01 00:30", "1998-01-02", "1999-01-01", None],
        ),
        ({"year": [2020], "month": [2]}, None, ["2020-02-01"]),
        ({"year": [2020], "quarter": [4]}, None, ["2020-10-01"]),
        ({"year": [2020], "week": [1]}, None, ["2019-12-30"]),
        ({"TIMESTAMP_START": [199801010030, -9999]}, None, ["1998-01-01 00:30", None]),
        ({"time": [1712101005]}, None, ["2024-04-02 23:36:45"]),
        ({"createdTime": [1079200800000]}, None, EVENING[:1]),
        ({"p": MONTHS}, None, ["2020-01-01", "2020-02-01"]),
        ({"when": pd.to_datetime([None, EVENING[0]])}, None, [None, EVENING[0]]),
    ],
)
def test_columns_that_name_a_time(columns, title, expected):
    frame = table(**columns)
    clock = pickle.loads(pickle.dumps(clocks(frame)[0]))
    assert clock.has_calendar
    assert clock.title == (title or ", ".join(columns))
    assert_array_equal(read(clock, frame).instants, seconds(*expected))
    if not title:
        assert_array_equal(instants(frame, *columns), seconds(*expected))


@pytest.mark.parametrize(
    "columns",
    [
        {"T": [13.6], "hours": [40], "min": [2], "HR": [72]},
        {"account": [20200131], "runtime": [1.6e9]},
        {"day": ["Monday"], "wait": pd.to_timedelta(["1h"]), "lap": ["00:03:12"]},
    ],
)
def test_columns_that_name_none(columns):
    assert clocks(table(**columns)) == []


def test_a_lone_number_and_the_rows_have_no_calendar():
    frame = table(hour=[3, -99, 47], depth=[5.5, 1, 2])
    assert_array_equal(instants(frame, missing=["-99"]), [3, np.nan, 47])
    assert instants(frame, "depth") == [5.5, 1, 2]
    assert instants(frame, "rows") == [0, 1, 2]
    assert not any(clocks(frame, *x)[0].has_calendar for x in ([], ["depth"], ["rows"]))


def test_named_parts_go_by_their_place_if_their_names_say_nothing():
    assert instants(table(a=[2004], b=[3], c=[13], d=[18]), *"abcd") == seconds(EVENING[0])


@pytest.mark.parametrize(
    ("named", "message"),
    [
        (["nope"], "no such column. Choose from: note, year"),
        (["note"], "neither dates nor numbers"),
        (["year", "hour"], "do not make one time"),
    ],
)
def test_bad_names(named, message):
    with pytest.raises(InputError, match=message):
        clocks(table(note=["a"], year=[2020], hour=[1]), *named)


def through_parquet(frame, folder):
    frame.to_parquet(folder / "in.parquet")
    return opened(folder / "in.parquet")


def through_text(frame, folder):
    frame.to_csv(folder / "in.csv")
    return opened(folder / "in.csv")


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame, _: frame,
        lambda frame, _: frame.reset_index(names="when"),
        lambda frame, _: frame.assign(site="a").set_index("site", append=True).swaplevel(),
        lambda frame, _: frame.reset_index().convert_dtypes(dtype_backend="pyarrow"),
        lambda frame, _: dispatch.to_pandas(pl.from_pandas(frame.reset_index())),
        through_parquet,
        through_text,
    ],
)
def test_daylight_saving_in_every_container(convert, tmp_path):
    data = convert(table(BERLIN), tmp_path)
    saved = json.loads(json.dumps(clocks(table(BERLIN))[0].to_json()))
    source = frames.for_model(data, {"x": False}) if isinstance(data, pd.DataFrame) else data
    for clock in (clocks(data)[0], match_clock(saved, source, source.variables["x"])):
        times = read(clock, data)
        assert times.instants.tolist() == seconds(*BERLIN)
        assert times.offsets.tolist() == [3600, 3600, 7200, 7200]


@pytest.mark.parametrize("convert", [lambda frame, _: frame, through_parquet, through_text])
@pytest.mark.parametrize(
    ("index", "expected"),
    [
        (MONTHS, seconds("2020-01-01", "2020-02-01")),
        (pd.to_timedelta(["1h", "50h"]).rename("time"), [3600, 180_000]),
        (pd.Index([4, 9], name="step"), [4, 9]),
    ],
)
def test_other_indexes(index, expected, convert, tmp_path):
    assert instants(convert(table(index), tmp_path)) == expected


def test_an_index_is_no_column():
    frame = table(pd.MultiIndex.from_arrays([list("aabb"), BERLIN], names=["site", "when"]))
    source, _ = frames.profiled(frame, [frame])
    assert {name: v.role for name, v in source.variables.items()} == {
        "x": "number",
        "site": "index",
        "when": "index",
    }
    imputer = Imputer("mean").fit(frame)
    assert list(imputer.feature_names_in_) == ["x"]
    pd.testing.assert_frame_equal(imputer.transform(frame), frame)


def test_each_partition_of_a_dask_frame_has_its_index():
    lazy = dd.from_pandas(table(BERLIN), npartitions=2)
    source, _ = frames.profiled(lazy, lazy.to_delayed())
    (clock,) = clocks(source)
    arrays = frames.PandasFrame(lazy.partitions[1].compute()).arrays(clock.variables)
    assert clock.title == "the index"
    assert clock.read(arrays, np.arange(2)).instants.tolist() == seconds(*BERLIN[2:])


def matched(fitted, frame, *named):
    source = frames.for_model(frame, {"x": False})
    return match_clock(clocks(fitted, *named)[0].to_json(), source, source.variables["x"])


@pytest.mark.parametrize(
    "frame",
    [
        table(date=["04/03/2020"]),
        table(date=[20200304]),
        table(date=pd.to_datetime(["2020-03-04"])),
        table(pd.to_datetime(["2020-03-04"]).rename("date")),
        table(pd.to_datetime(["2020-03-04"])),
    ],
)
def test_a_model_finds_its_time_in_another_type(frame):
    clock = matched(table(date=["13/03/2020"]), frame, "date=dmy")
    assert read(clock, frame).instants.tolist() == seconds("2020-03-04")


def test_a_model_takes_no_other_time():
    fitted = table(date=["2020-03-13"])
    assert matched(fitted, fitted[:0]).has_calendar
    with pytest.raises(InputError, match="takes the time from date, and the input has no such"):
        matched(fitted, table(born=["2020-03-13"]))
    with pytest.raises(InputError, match="holds numbers, but held dates"):
        matched(fitted, table(date=[3]))
