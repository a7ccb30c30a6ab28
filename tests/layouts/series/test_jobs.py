"""Series from file to file: resuming, inspecting, and what a summary says."""

import json

import pandas as pd
import pytest

from filler_dist import Imputer, InputError
from tests.support.interrupts import at_log, interrupted
from tests.support.series import COLUMNS, panel, punched, series, shuffled


@pytest.fixture
def table(tmp_path, tune):
    tune(block_rows=128, chunk_rows=128, piece_bytes=2**15)
    shuffled(punched(panel(4), outage=80)).to_csv(path := tmp_path / "in.csv", index=False)
    return path


@pytest.mark.parametrize("stage", ["Sort", "Edges", "Estimate", "Fill"])
def test_an_interrupted_job_carries_on_to_the_same_end(impute, table, tmp_path, stage):
    whole, resumed, begun = tmp_path / "whole.csv", tmp_path / "resumed.csv", []
    impute(table, whole, method="linear")
    with interrupted(stage, after=2):
        impute(table, resumed, method="linear")
    with at_log(lambda record: begun.append(record.stage), done=1):
        impute(table, resumed, method="linear")
    assert resumed.read_bytes() == whole.read_bytes()
    assert ("Edges" in begun) == (stage == "Sort")  # no first block is done twice


def test_guided_fits_and_fills_a_panel_as_in_memory(impute, verify, table, tmp_path):
    summary = impute(table, out := tmp_path / "out.csv", method="guided", steps=5)
    assert summary.copied == {"when": "time", "site": "group"}
    text = " ".join(str(summary).split())
    assert "one for each site, which inform each other" in text
    assert "By the gap's length, with linear's error in brackets: 1 to 3 steps" in text
    in_memory = Imputer(steps=5).fit_transform(pd.read_csv(table))
    pd.testing.assert_frame_equal(pd.read_csv(out), in_memory, atol=0.02)
    assert verify(table, out).ok


def test_verify_notices_a_long_gap_that_was_filled(impute, verify, table, tmp_path):
    impute(table, out := tmp_path / "out.csv", max_gap=3)
    assert verify(table, out).ok
    pd.read_csv(out, dtype=str).fillna(dict.fromkeys(COLUMNS, "0.5")).to_csv(out, index=False)
    assert "gaps that must stay hold a value" in str(verify(table, out))


def test_ambiguous_dates_stop_a_job_and_inspect_says_so(impute, inspect, tmp_path):
    frame = punched(series(200))
    frame.to_csv(source := tmp_path / "in.csv", index=False, date_format="%d.%m.%Y %H:%M")
    with pytest.raises(InputError, match="time='when=dmy'"):
        impute(source, tmp_path / "out.csv", method="guided")
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]
    assert "Pass --time when=dmy if the day is first" in str(inspect(source))
    assert "along when, in steps of 1 hour" in str(inspect(source, time="when=dmy"))


def test_a_job_that_was_begun_before_series_goes_on_row_by_row(impute, table, tmp_path):
    options, old = {"method": "guided", "steps": 5}, tmp_path / "old.csv"
    impute(table, rows := tmp_path / "rows.csv", time="none", **options)
    with interrupted("Fill"):
        impute(table, old, time="none", **options)
    (head,) = tmp_path.glob(".old.csv.filler/journals/*.json")
    saved = json.loads(head.read_text()) | {"filler_dist_journal": 1}
    del saved["request"]["options"]["time"]
    head.write_text(json.dumps(saved))
    with interrupted("Fill"):  # by now, it has today's format
        impute(table, old, **options)
    impute(table, old, **options)
    assert old.read_bytes() == rows.read_bytes()
