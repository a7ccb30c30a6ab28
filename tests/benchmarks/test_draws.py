"""The parts of the benchmark of draws that are not timings."""

import shutil
import subprocess
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from benchmarks.draws import designs, methods, tables
from benchmarks.draws.__main__ import main
from benchmarks.draws.report import extrapolate
from filler_dist import pool


@pytest.mark.parametrize(("design", "formula"), [("linear", "y ~ x + z"), ("mixed", "y ~ x + g")])
def test_the_analysis_is_that_of_statsmodels(design, formula):
    frames = [designs.DESIGNS[design](run).dropna()[:250] for run in range(3)]
    fits = [smf.ols(formula, frame).fit() for frame in frames]
    single = [fits[0].params["x"], *fits[0].conf_int().loc["x"]]
    pooled = pool(fits).loc["x", ["estimate", "lower", "upper"]]
    np.testing.assert_allclose([*designs.analyse(frames[:1]).values()], single)
    np.testing.assert_allclose([*designs.analyse(frames).values()], pooled)


def test_gaps_that_a_method_leaves_are_not_dropped():
    with pytest.raises(ValueError, match="Gaps are left"):
        designs.analyse([designs.mixed(0)])


def test_complete_cases_are_biased_only_where_the_gaps_depend_on_y():
    linear, mixed = (
        designs.score([designs.analyse([make(run).dropna()]) for run in range(30)])
        for make in (designs.linear, designs.mixed)
    )
    assert linear.bias < -10
    assert abs(mixed.bias) < 3 * mixed.bias_error


def test_scores_by_hand():
    runs = [{"estimate": x, "lower": x - 0.15, "upper": x + 0.15} for x in (0.9, 1.1, 1.1, 1.3)]
    expected = 10, 100 * np.sqrt(0.08 / 3) / 2, 75, 100 * np.sqrt(3 / 64), 0.3
    assert designs.score(runs) == pytest.approx(expected)

    truth = pd.DataFrame({"a": [1, 1, -1, -1], "b": [1, -1, 1, -1], "c": [1, -1, -1, 1]})
    figures = tables.score(truth, truth.assign(b=2 * truth["a"], c=9 * truth["c"]))
    expected = {"variance": 4, "correlation_rms": np.sqrt(1 / 3), "correlation_mean": 1 / 3}
    assert figures == pytest.approx(expected)

    assert extrapolate({10: 4, 1: 9, 20: 5}, 100) == pytest.approx(13)


def test_a_part_of_the_generated_table_is_its_start():
    pd.testing.assert_frame_equal(tables.generated(50)[1], tables.generated(200)[1][:50])


def has_mice():
    command = ["Rscript", "-e", "library(mice); library(nnet)"]
    return shutil.which("Rscript") and not subprocess.run(command, capture_output=True).returncode


@pytest.mark.parametrize(
    ("peer", "is_installed"),
    [(methods.mice, has_mice), (methods.miceforest, lambda: find_spec("miceforest"))],
    ids=["mice", "miceforest"],
)
def test_a_peers_draws_come_back_whole_and_with_their_own_table(peer, is_installed):
    if not is_installed():
        pytest.skip("the peer is not installed")
    gappy = {run: designs.mixed(run)[:100] for run in (3, 1)}
    for table, ((first, second), _) in zip(gappy.values(), peer(gappy, 2), strict=True):
        assert not first.equals(second)
        for frame in (first, second):
            assert frame.notna().all(axis=None)
            pd.testing.assert_frame_equal(frame.mask(table.isna()).astype(table.dtypes), table)


def test_a_call_does_only_what_is_left(tmp_path, capsys):
    (saved := tmp_path / "design-mixed/complete-cases/0.json").parent.mkdir(parents=True)
    saved.write_text(earlier := '{"estimate": 5, "lower": 4, "upper": 6}')
    words = ["--only=design-mixed", "--methods=complete-cases", f"--results={tmp_path}", "--runs=2"]
    main(words)
    assert "coverage  50.0%" in capsys.readouterr().out
    assert saved.read_text() == earlier
    main([*words, "--again", "--seconds=0"])
    assert capsys.readouterr().out.startswith("2 runs are left")
