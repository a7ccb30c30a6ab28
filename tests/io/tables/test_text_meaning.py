"""Delimited text: the rows above its data, NA as a value, and the way that fills are written."""

import pandas as pd
import pyarrow.parquet as pq
import pytest

from filler_dist import InputError
from tests.io.tables.test_text_tables import filled, gappy
from tests.support.helpers import decoded


@pytest.fixture
def run(impute, verify, tmp_path):
    """Fill text as a file, verify the output, and return its text."""

    def fill(text, **options):
        (tmp_path / "in.csv").write_text(text, encoding="utf-8")
        impute(tmp_path / "in.csv", tmp_path / "out.csv", overwrite=True, **options)
        assert verify(tmp_path / "in.csv", tmp_path / "out.csv").ok
        return (tmp_path / "out.csv").read_text(encoding="utf-8")

    return fill


DATA = "0.5,7.5,50\n1,«8.5»,60\n1.5,9.5,«60»\n2,8.5,70\n"
TOA5 = """\
"TOA5","Mast","CR1000","6843","CR1000.Std.32","CPU:mast.CR1","5210","Hourly"
"TIMESTAMP","RECORD","BattV","AirT","RH","Wind","Rain","Rg"
"TS","RN","Volts","Deg C","%","m/s","mm","W/m^2"
"","","Min","Avg","Smp","Avg","Tot","Avg"
"2020-01-01 00:00:00",0,12.5,«4.5»,80,2,0,0
"2020-01-01 01:00:00",1,12.4,4,81,3,0,0
"2020-01-01 02:00:00",2,12.6,5,82,4,0,0
"2020-01-01 03:00:00",3,12.5,4.5,83,5,0,2
"""
HEADED = {
    "units": "hour,temp,rh\n-,degC,%\n" + DATA,
    "one unit": "hour,temp,rh\n,°C,\n" + DATA,
    "no units": "hour,temp,rh\n-,-,-\n" + DATA,
    "a unit of 1": "hour,temp,rh\nh,K,1\n" + DATA,
    "titles, two rows and a gap": "Mast 4\n\nhour,temp,rh\nh,degC,%\n,Avg,Avg\n\n" + DATA,
    "titles of two cells": "Station:,Mast,\nHeight:,12,\nhour,temp,rh\n[h],[K],[%]\n" + DATA * 2,
    "a comment as wide as the table": "# mast, north, 2020\nhour,temp,rh\n" + DATA,
    "a date column": "day,temp\nUTC,Celsius\n2020-01-01,1\n2020-01-02,«2»\n2020-01-03,3\n",
}


@pytest.mark.parametrize("form", HEADED)
def test_header_rows_are_copied(run, form):
    assert run(gappy(HEADED[form]), variables="temp") == gappy(
        HEADED[form].replace("«8.5»", "8.5").replace("«2»", "2")
    )


def test_a_logger_file_keeps_its_four_header_rows(run, impute, tmp_path, out):
    text = gappy(TOA5, '"NAN"')
    assert run(text) == filled(TOA5)
    widths = {line.count(",") for line in run(text, indicator=True).splitlines()[1:]}
    assert len(widths) == 1

    impute(tmp_path / "in.csv", tmp_path / "out.parquet")
    table = pq.read_table(tmp_path / "out.parquet")
    assert table["AirT"].to_pylist() == [4.5, 4, 5, 4.5]
    assert table.field("AirT").metadata == {b"comment": b"Deg C, Avg"}
    impute(tmp_path / "in.csv", out)
    assert decoded(out)["Wind"].attrs["comment"] == "m/s, Avg"


def test_files_share_their_header_rows_unless_the_units_differ(impute, tmp_path):
    (tmp_path / "in").mkdir()
    for name in "ab":
        (tmp_path / f"in/{name}.csv").write_text(gappy(HEADED["units"]))
    impute(tmp_path / "in", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == filled(HEADED["units"] + DATA)
    (tmp_path / "in/b.csv").write_text(gappy(HEADED["units"].replace("degC", "degF")))
    with pytest.raises(InputError, match="other units"):
        impute(tmp_path / "in", tmp_path / "other.csv")


@pytest.mark.parametrize(
    "text",
    [
        "n,temp\n1,off\n2,5\n3,6\n4,7\n",
        "a,b\noff,off\n1,5\n2,6\noff,7\n4,7\n5,8\n",
        "a,b\n<0.1,n.d.\n1,5\n2,6\n3,7\n",
        "day,a,b\n2020-01-01,low,high\n2020-01-02,1,5\n2020-01-03,2,6\n2020-01-04,3,7\n",
        "name,age\nAsh,old\nBirch,5\nCedar,6\nElm,7\n",
    ],
)
def test_a_first_record_with_words_for_numbers_is_no_header_row(run, text):
    with pytest.raises(InputError, match=r"line 2: .* is no number"):
        run(text)


def countries(levels, gap=""):
    rows = (f"{level},{gap if row == 1 else 5}\n" for row, level in enumerate(levels * 3))
    return "country,rain\n" + "".join(rows)


@pytest.mark.parametrize(
    ("levels", "gap", "cause"),
    [
        (["ZA", "ZA", "NA", "BW"], "", "looks like the level BW"),
        (["ZA", "ZA", "NA", "BW"], "NA", "looks like the level BW"),
        (["Fe", "Fe", "Na", "K"], "5", "looks like the level Fe"),
        (["Peru", "Peru", "NA", "?"], "NA", r"also has gaps written as \?"),
        (["EMEA", "EMEA", "NA", "LATAM"], "", "other columns have gaps written as an empty cell"),
    ],
)
def test_na_that_may_be_a_value_must_be_settled(run, levels, gap, cause):
    text, spec = countries(levels, gap), f"country={levels[2]}"
    with pytest.raises(InputError, match=f"line 4: .*{cause}.* `not_missing='{spec}'`"):
        run(text)
    assert run(text, not_missing=spec).splitlines()[3] == f"{levels[2]},5"
    assert run(text, missing=spec).splitlines()[3] == f"{levels[0]},5"


@pytest.mark.parametrize(
    "levels",
    [
        ["male", "male", "NA", "female"],
        ["NNW", "NNW", "NA", "NE", "E"],
        ['"ZA"', '"ZA"', "NA", '"BW"'],  # as R writes a gap among text
    ],
)
def test_na_that_is_plainly_a_gap_is_filled(run, levels):
    assert run(countries(levels, "NA")).splitlines()[3] == f"{levels[0]},5"


def test_na_in_a_column_that_is_copied_stays_a_value(run, impute, tmp_path):
    levels = ["ZA", "NA", "BW"]
    run(countries(levels), ignore="country")
    impute(tmp_path / "in.csv", tmp_path / "out.parquet", ignore="country")
    assert pd.read_parquet(tmp_path / "out.parquet")["country"].tolist() == levels * 3


@pytest.mark.parametrize(
    "cells",
    [
        "0.0 4.0 «2.0»",
        "1.25 1.75 «1.50»",
        "0.50 0.25 «0.375»",
        "0.0 0.25 5.75 «2.0»",
        "0.00000 0.00006103515625 «0.000030517578125»",
        "1.00e+00 4.00e+00 «2.50e+00»",
        "1,000.50 2,999.50 «2,000.00»",
        "1.000,5 2.999,5 «2.000,0»",
        "$1'000.00 $3'000.00 «$2'000.00»",
        "1000.5 2,999.5 «2000.0»",
        "0 0 0 1 0 0 0 0 «0.125»",
    ],
)
def test_a_fill_is_written_like_the_other_cells_and_loses_no_digit(run, cells):
    text = "x;n\n" + "".join(f"{cell};7\n" for cell in cells.split())
    assert run(gappy(text)) == filled(text)


def test_a_mean_takes_the_place_of_a_marker_among_integers(run, impute, tmp_path):
    assert run("n,year\n0,2020\n-200,2021\n1,2022\n", missing=-200).splitlines()[2] == "0.5,2021"
    impute(tmp_path / "in.csv", tmp_path / "out.parquet", missing=-200)
    assert pq.read_schema(tmp_path / "out.parquet").types == ["double", "int64"]
