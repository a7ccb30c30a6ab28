"""The reproduction of the FILLER paper, on toy images."""

import json

import numpy as np
import pytest
from scipy import stats

from benchmarks import peers
from benchmarks.paper import methods
from benchmarks.paper.__main__ import RECORDED, main
from benchmarks.paper.design import DATA_SETS, METHODS, PATTERNS, RATES, Labelled, Size
from benchmarks.paper.experiment import Experiment, Step, run
from benchmarks.paper.results import Results, compare
from benchmarks.paper.tables import tables
from filler_dist import Imputer
from filler_dist.evaluation.patterns import hide
from filler_dist.evaluation.scores import rmse


def toy(count, seed):
    """Noisy copies of three 8 x 8 pictures."""
    pictures = np.random.default_rng(0).random((3, 8, 8))
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=count)
    images = 0.9 * pictures[labels] + 0.1 * rng.random((count, 8, 8))
    return Labelled(images.astype(np.float32), labels)


def experiment(folder):
    return Experiment("toy", lambda: (toy(60, 1), toy(20, 2)), Size("tiny", 12, 30), folder)


@pytest.mark.parametrize("rival", methods.RIVALS.values())
@pytest.mark.parametrize("training_gaps", [0, 0.3])
def test_a_rival_has_half_the_error_of_the_mean(rival, training_gaps):
    train, truth = hide(toy(200, 1).images, "random", training_gaps), toy(30, 2).images
    gappy = hide(truth, "random", 0.4)
    gaps = np.isnan(gappy)

    filled = rival.fitted(train, steps=80).transform(gappy)

    assert rmse(truth, filled, gaps) < rmse(truth, peers.mean(train, gappy), gaps) / 2
    np.testing.assert_array_equal(filled[~gaps], truth[~gaps])


def test_a_stopped_run_carries_on_to_the_result_of_an_unbroken_one(tmp_path):
    def steps(folder):
        return list(experiment(tmp_path / folder).steps(["neighbours"]))[:6]

    run(steps("unbroken"), seconds=60)
    run(steps("broken")[:4], seconds=60)
    done = [step._replace(measure=pytest.fail) for step in steps("broken")[:4]]
    run(done + steps("broken")[4:], seconds=60)

    for whole, resumed in zip(steps("unbroken")[2:], steps("broken")[2:], strict=True):
        assert resumed.read() == whole.read()
        assert resumed.read()["scores"]["SVC accuracy"] == 1


def test_a_step_that_fails_leaves_no_result(tmp_path):
    step = Step(tmp_path / "step.json", lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run([step], seconds=60)
    assert not step.path.exists()


def test_the_command_stops_at_its_time_limit_and_counts_what_is_left(tmp_path, capsys):
    (tmp_path / "control-0.5.json").write_text(json.dumps({}))
    main(["--out", str(tmp_path), "--minutes", "0"])
    assert "668 of 669 steps are left" in capsys.readouterr().out


def test_fillers_parameters_are_its_decoder_and_its_table():
    imputer = Imputer("filler", steps=2, progress=False).fit(toy(50, 1).images)
    decoder = (2 + 1) * 64 + (64 + 1) * 256 + (256 + 1) * 64
    assert methods.parameters(imputer) == decoder + 4 * 50


def test_a_comparison_follows_the_ranks_and_counts_exact_fills():
    theirs = np.zeros(20)
    ours = np.r_[np.arange(1.0, 17), -1000, np.inf, np.inf, np.inf]  # one large loss
    expected = stats.wilcoxon(np.minimum(ours, 1e6)).pvalue

    assert compare(ours, theirs) == (pytest.approx(expected), 1)
    assert compare(theirs, ours) == (pytest.approx(expected), -1)
    assert compare(ours, ours) == (1, 0)


def test_every_cell_is_recorded():
    scores = Results.read(RECORDED).scores.dropna()
    cells = scores.groupby(["data", "pattern", "rate", "method"]).size()
    assert len(cells) == len(DATA_SETS) * len(PATTERNS) * len(RATES) * len(METHODS) == 630


def test_the_docs_hold_the_recorded_tables():
    page = (RECORDED.parent / "README.md").read_text(encoding="utf-8")
    for table in tables(Results.read(RECORDED)).values():
        assert table in page
