"""Before a GPU fills, it must agree with the CPU on a few gaps. The GPUs here are pretended."""

from functools import cache

import numpy as np
import pytest
from distributed import Client

import filler_dist
from filler_dist import Imputer, JobError
from filler_dist.model.trial import TOLERANCE, difference
from tests.support.cubes import clouded, labelled, waves
from tests.support.fake_gpu import pretended_gpu
from tests.support.helpers import curve, hide, stored, write_array
from tests.support.series import punched, series

DATA = {
    "rows": lambda: hide(curve(60)),
    "grid": lambda: labelled(clouded(waves((4, 32, 32)))).sst,
    "series": lambda: punched(series(200)).set_index("when"),
}
LAYOUTS = pytest.mark.parametrize("layout", DATA)


@cache
def fitted(layout):
    gappy = DATA[layout]()
    imputer = Imputer(steps=3, device="cpu", progress=False).fit(gappy)
    return imputer, gappy, np.asarray(imputer.transform(gappy))


def fill(layout, device, count=None):
    imputer, gappy, _ = fitted(layout)
    return np.asarray(imputer.set_params(device=device).transform(gappy[:count]))


def shifted(estimates):
    return estimates + 1


def lost(estimates):
    return estimates * np.nan


def failing(estimates):
    raise RuntimeError("CUDA error: an illegal instruction was encountered\nFor debugging")


@LAYOUTS
def test_a_gpu_that_only_rounds_otherwise_is_tried_once_and_used(layout):
    on_cpu = fitted(layout)[2]
    with pretended_gpu(lambda estimates: estimates + np.float32(1e-3)) as loads:
        filled, tried = fill(layout, "cuda"), list(loads)
        fill(layout, "cuda")
    assert set(tried) == {"cpu", "cuda"}
    assert loads == tried
    assert 0 < np.nanmax(np.abs(filled - on_cpu)) < 0.01


@LAYOUTS
@pytest.mark.parametrize(
    ("spoil", "why"),
    [
        (shifted, "its fills differ from the CPU's"),
        (lost, "its fills differ from the CPU's"),
        (failing, r"it cannot run the model \(CUDA error: an illegal instruction was \w+\)"),
    ],
)
def test_auto_leaves_a_faulty_gpu_for_the_cpu_and_cuda_stops(layout, spoil, why, caplog):
    on_cpu = fitted(layout)[2]
    with pretended_gpu(spoil):
        with pytest.warns(RuntimeWarning, match=why):
            np.testing.assert_array_equal(fill(layout, "auto"), on_cpu)
        np.testing.assert_array_equal(fill(layout, "auto"), on_cpu)
        with pytest.raises(JobError, match=f"{why}.*`device='auto'`"):
            fill(layout, "cuda")
    assert caplog.text.count("The GPU is not used") == 1


@pytest.mark.parametrize("time", ["none", "when"])
def test_a_table_with_a_date_an_angle_and_a_large_category_is_tried(time):
    frame = series(1500)
    towns = (frame.a.rank() // 5).astype(int).map("town {}".format)
    frame = frame.assign(town=towns, wind=90 * frame.b % 360)
    gappy = punched(frame, columns=["a", "b", "c", "town", "wind"])
    imputer = Imputer(steps=3, device="cpu", time=time, circular="wind", progress=False).fit(gappy)
    (fit,), on_cpu = imputer.model_.fits, imputer.transform(gappy)
    assert fit.effects
    assert fit.covariates or time == "when"
    with pretended_gpu():
        assert imputer.set_params(device="cuda").transform(gappy).equals(on_cpu)
    with pretended_gpu(shifted), pytest.raises(JobError, match="fills differ"):
        imputer.transform(gappy)


def test_one_row_is_enough_for_a_verdict():
    assert np.isnan(fitted("rows")[1][0]).any()
    with pretended_gpu(shifted), pytest.raises(JobError, match="fills differ"):
        fill("rows", "cuda", count=1)


def test_a_tie_that_goes_the_other_way_is_no_disagreement():
    expected = np.zeros(200)
    assert difference(np.r_[1e6, expected[1:]], expected) < TOLERANCE
    assert difference(np.r_[np.nan, expected[1:]], expected) == np.inf


def test_a_jobs_summary_says_why_the_gpu_was_not_used(source, out):
    imputer, gappy, on_cpu = fitted("rows")
    write_array(source, gappy)
    loopback = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        pretended_gpu(shifted),
        Client(processes=False, n_workers=1, set_as_default=False, **loopback) as client,
    ):
        options = {"model": imputer, "client": client, "progress": False}
        with pytest.raises(JobError, match="fills differ"):
            filler_dist.impute(source, out, device="cuda", **options)
        with pytest.warns(RuntimeWarning, match="fills differ"):
            summary = filler_dist.impute(source, out, device="auto", **options)
    assert "cpu (GPU not used, since its fills differ from the CPU's by" in str(summary)
    np.testing.assert_array_equal(stored(out), on_cpu)
