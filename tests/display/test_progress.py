import sys
from types import SimpleNamespace

import pytest
import tqdm.std

from filler_dist.display import progress
from filler_dist.display.progress import Reporter


@pytest.fixture
def clock(monkeypatch):
    """The seconds that progress bars see, in a list for the test to change."""
    now = [1000.0]
    monkeypatch.setattr(tqdm.std, "time", lambda: now[0])
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: now[0]))
    return now


def lines_of(reports, clock, capsys, initial=0):
    """For the seconds since the last report, and the count then."""
    with Reporter().stage("Fill", "blocks", initial) as advance:
        for seconds, done in reports:
            clock[0] += seconds
            advance(done, 1000)
    return list(dict.fromkeys(capsys.readouterr().err.splitlines()))


def test_a_resumed_stage_counts_old_blocks_but_not_in_its_rate(clock, capsys):
    lines = lines_of([(0, 900), (1, 901), (20, 911)], clock, capsys, initial=900)
    assert lines == ["Fill: 91% (911 of 1,000), 0.50 blocks/s, 02:58 left"]


def test_time_left_counts_from_the_first_finished_unit(clock, capsys):
    lines = lines_of([(30, 1), (30, 301)], clock, capsys)
    assert lines == [
        "Fill: 0% (1 of 1,000)",
        "Fill: 30% (301 of 1,000), 10.00 blocks/s, 01:09 left",
    ]


def test_workers_that_end_their_first_blocks_together_promise_nothing(clock, capsys):
    lines = lines_of([(50, 1), (11, 100), (39, 101)], clock, capsys)
    assert lines[1:] == [
        "Fill: 10% (100 of 1,000)",
        "Fill: 10% (101 of 1,000), 2.00 blocks/s, 07:29 left",
    ]


def test_a_terminal_gets_one_line_that_is_redrawn(clock, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with Reporter().stage("Fit", "steps") as advance:
        for done in (10, 20):
            clock[0] += 5
            advance(done, 40)
    drawn = capsys.readouterr().err
    assert drawn.count("\n") == 1
    assert drawn.rstrip().endswith("| 20 of 40, 2.00 steps/s, 00:10 left")
