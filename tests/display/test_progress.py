import sys

import pytest
import tqdm.std

from filler_dist.display.progress import Reporter


@pytest.fixture
def clock(monkeypatch):
    """The seconds that progress bars see, in a list for the test to change."""
    now = [1000.0]
    monkeypatch.setattr(tqdm.std, "time", lambda: now[0])
    return now


def test_a_resumed_stage_counts_old_blocks_but_not_in_its_rate(clock, capsys):
    with Reporter().stage("Fill", "blocks", initial=900) as advance:
        clock[0] += 20
        advance(910, 1000)
    lines = set(capsys.readouterr().err.splitlines())
    assert lines == {"Fill: 91% (910 of 1,000), 0.50 blocks/s, 03:00 left"}


def test_a_terminal_gets_one_line_that_is_redrawn(clock, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with Reporter().stage("Fit", "steps") as advance:
        for done in (10, 20):
            clock[0] += 5
            advance(done, 40)
    drawn = capsys.readouterr().err
    assert drawn.count("\n") == 1
    assert drawn.rstrip().endswith("| 20 of 40,  2.00 steps/s, 00:10 left")
