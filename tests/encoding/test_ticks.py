"""Columns of one tick mark or blank, where a blank means no."""

import dask.dataframe as dd
import pandas as pd
import pytest

from filler_dist import Imputer

AGES = [30, 50, 40, 40, 40, None]


def table(mark, blanks=2):
    return pd.DataFrame({"age": AGES, "box": [None] * blanks + [mark] * (len(AGES) - blanks)})


@pytest.mark.parametrize("mark", [1, "x", "X", "yes", "Y", True, "✓"])
@pytest.mark.parametrize("blanks", [1, 5])
def test_ticks_in_a_frame_are_copied(mark, blanks):
    frame, imputer = table(mark, blanks), Imputer("mean")
    pd.testing.assert_frame_equal(imputer.fit_transform(frame), frame.fillna({"age": 40}))
    assert imputer.report_["copied"] == {"box": "tick marks"}


def test_ticks_are_judged_over_all_partitions():
    for last, copied in [(1, {"box": "tick marks"}), (0, {})]:
        frame = pd.DataFrame({"age": AGES, "box": [None, None, 1, 1, 1, last]})
        assert Imputer("mean").fit(dd.from_pandas(frame, npartitions=3)).report_["copied"] == copied


@pytest.mark.parametrize(("mark", "suffix"), [(1, "csv"), ("x", "csv"), (True, "parquet")])
def test_ticks_in_a_file_are_copied_and_named(impute, verify, tmp_path, mark, suffix):
    source, out = tmp_path / f"in.{suffix}", tmp_path / f"out.{suffix}"
    getattr(table(mark), f"to_{suffix}")(source, index=False)
    summary = impute(source, out)
    result = getattr(pd, f"read_{suffix}")(out)
    pd.testing.assert_frame_equal(result, table(mark).fillna({"age": 40}))
    assert "box (tick marks)" in str(summary)
    assert verify(source, out).ok


@pytest.mark.parametrize("mark", [1, "x"])
@pytest.mark.parametrize("option", ["variables", "categorical"])
def test_ticks_are_filled_on_request(mark, option):
    filled = Imputer("mean", **{option: "box"}).fit_transform(table(mark))
    assert filled["box"].tolist() == [mark] * len(AGES)


def test_two_marks_are_levels():
    filled = Imputer("mean").fit_transform(pd.DataFrame({"axis": ["x", "y", "x", None]}))
    assert filled["axis"].tolist() == list("xyxx")


@pytest.mark.parametrize("constant", [2020, 0, "Kenya"])
def test_a_constant_with_a_gap_is_no_tick(constant):
    filled = Imputer("mean").fit_transform(table(constant, blanks=1))
    assert filled["box"].tolist() == [constant] * len(AGES)
