"""The cases of `make gpu-check` on a real GPU, and its verdicts without one."""

import pytest
import torch

from benchmarks.gpu import agreement, cases, checks
from filler_dist import Imputer
from tests.support.fake_gpu import pretended_gpu

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
SMALL = cases.Case(lambda: cases.table()[:150], steps=5)


@needs_gpu
@pytest.mark.parametrize("name", cases.CASES)
def test_a_gpu_fits_and_fills_as_the_cpu_does(name):
    assert agreement.compare(cases.CASES[name]).faults == []


@needs_gpu
def test_workers_of_the_least_memory_share_a_gpu(tmp_path):
    line = checks.job(tmp_path, "cuda")
    assert line.met, line


def test_the_check_passes_equal_fills_and_names_others(monkeypatch):
    with pretended_gpu():
        assert agreement.compare(SMALL).faults == []
    monkeypatch.setattr("filler_dist.model.trial.TOLERANCE", 1)
    with pretended_gpu(lambda estimates: 0.8 * estimates):
        found = agreement.compare(SMALL)
    assert "fills differ" in found.faults
    assert 0.02 < found.trial < 0.2


def test_the_check_names_draws_that_follow_the_device(monkeypatch):
    def sample(imputer, data, draws):
        return [data.fillna({"x2": 0.0 if imputer.device == "cpu" else 50.0})]

    monkeypatch.setattr(Imputer, "sample", sample)
    with pretended_gpu():
        found = agreement.compare(SMALL._replace(options={"draws": True}))
    assert found.faults == ["draws differ", "draws are worse"]


def test_a_case_of_donors_fails_if_none_lend():
    too_few = cases.Case(lambda: cases.table()[:50], steps=5, options={"donors": True})
    with pretended_gpu():
        assert "no donors lend" in agreement.compare(too_few).faults
