"""Dates in text, against Python's own."""

from datetime import UTC, datetime, timedelta, timezone
from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from filler_dist import InputError
from filler_dist.encoding.times import DateEvidence
from tests.encoding.times.helpers import clocks, instants, read, seconds, table, values

FORMATS = [
    "%Y-%m-%d %H:%M:%S",
    "%Y/%m/%d %H:%M:%S.%f",
    "%Y-%m-%dT%H:%M:%S%z",
    "%Y%m%dT%H%M%SZ",
    "%d/%m/%Y %H.%M.%S",
    " %d.%m.%y %H:%M ",
    "%d-%b-%y",
    "%d%b%Y:%H:%M:%S",
    "%B %d, %Y %I:%M %p",
    "%a, %d %b %Y %H:%M:%S %z",
    "%Y-%m",
]
ZONES = st.integers(-24, 28).map(lambda halves: timezone(timedelta(minutes=30 * halves)))
MOMENTS = st.datetimes(datetime(1969, 1, 2), datetime(2068, 12, 30), timezones=ZONES)


@given(st.lists(st.tuples(MOMENTS, st.sampled_from(FORMATS)), min_size=1, max_size=8))
def test_any_mix_of_formats_is_read_as_strptime_reads_each(pairs):
    cells = [moment.strftime(form) for moment, form in pairs]
    parsed = [datetime.strptime(x, form) for x, (_, form) in zip(cells, pairs, strict=True)]
    expected = [x if x.tzinfo else x.replace(tzinfo=UTC) for x in parsed]
    frame = table(date=cells)
    times = read(*clocks(frame, "date=dmy"), frame)
    assert times.instants == pytest.approx([x.timestamp() for x in expected], abs=1e-6, rel=0)
    assert times.offsets.tolist() == [x.utcoffset().total_seconds() for x in expected]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("2021-03-28T03:00+02:00", "2021-03-28 01:00"),
        ("2021-03-28 03:00:00 CEST", "2021-03-28 01:00"),
        ("1/13/2020 12:05\u202fAM", "2020-01-13 00:05"),
        ("2020-01-31 24:00", "2020-02-01"),
        ("March 3rd, 2020", "2020-03-03"),
        ("2020Q3", "2020-07-01"),
        ("2021-W01", "2021-01-04"),
        ("Sept 1999", "1999-09-01"),
    ],
)
def test_spellings(cell, expected):
    assert instants(table(date=[cell])) == seconds(expected)


def test_gaps_have_no_time():
    frame = table(date=[*["2020-01-02"] * 5, None, " ", "NaT", "0000-00-00", "-9999"])
    frame.loc[:4, "date"] = [f"2020-01-0{day}" for day in range(1, 6)]
    assert np.isnan(instants(frame, missing=["date=-9999"])[5:]).all()
    with pytest.raises(InputError, match="'-9999' in date is no date"):
        instants(frame)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["2020-03-04", "5/5/2020"], ({"dmy", "mdy"}, "", "")),
        (["04/03/2020", "02/03/2020"], ({"dmy", "mdy"}, "02/03/2020", "")),
        (["04/03/2020", "13/03/2020", None], ({"dmy"}, "04/03/2020", "")),
        (["3/13/20 1:00", "3/14/20", "31/02/20", "soon"], ({"mdy"}, "", "31/02/20")),
        (["13/03/2020", "03/13/2020"], (set(), "", "")),
    ],
)
def test_evidence_is_the_same_in_pieces_and_in_any_order(cells, expected):
    (clock,) = clocks(table(date=["2020-01-01"]))
    whole = values(clock, table(date=cells))["date"]
    pieces = [clock.evidence({"date": whole[row : row + 1]}) for row in range(len(cells))]
    assert clock.is_text
    assert clock.evidence({"date": whole}) == DateEvidence(*expected)
    assert reduce(DateEvidence.merge, reversed(pieces)) == DateEvidence(*expected)


def test_an_open_order_is_never_guessed():
    frame = table(date=["04/03/2020"])
    assert instants(frame, "date=mdy") == seconds("2020-04-03")
    with pytest.raises(InputError, match="may have the day or the month first"):
        instants(frame)
    with pytest.raises(InputError, match="'13/03/2020' in date is no date in the order mdy"):
        instants(table(date=["13/03/2020"]), "date=mdy")
