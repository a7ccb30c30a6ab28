"""The cases of `make gpu-check` on a real GPU, and its verdicts without one."""

import pytest
import torch

from benchmarks.gpu import agreement, cases, checks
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
        assert "fills differ" in agreement.compare(SMALL).faults
