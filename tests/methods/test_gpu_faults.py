"""GPUs that cannot compute, fits that share one, and captures that fail: all on stand-ins."""

from contextlib import nullcontext
from functools import cache

import numpy as np
import pytest
import torch

from filler_dist import Imputer, InputError
from filler_dist.methods.nn import devices, hardware
from filler_dist.methods.nn.devices import resolve_device
from filler_dist.methods.nn.soap import Soap
from tests.support.fake_gpu import Watch, fake_gpu
from tests.support.helpers import curve, hide

CPU = torch.device("cpu")
PAST_CAPTURE = hardware.WARM_UP + 2
NO_KERNELS = "CUDA error: no kernel image is available for execution on the device\nFor debugging"
BUSY = "CUDA error: CUDA-capable device(s) is/are busy or unavailable\nFor debugging"


@pytest.fixture
def failures(monkeypatch):
    """torch reports a GPU. While this list has messages, each kernel on it fails with one."""
    messages, ones = [], torch.ones

    def kernel(*shape, device=None, **options):
        if device == "cuda" and messages:
            raise RuntimeError(messages.pop())
        return ones(*shape, **options)

    monkeypatch.setattr(torch, "ones", kernel)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(devices, "_may_have_one", lambda: True)
    for name in ("own_gpu", "runs_kernels"):
        monkeypatch.setattr(devices, name, cache(getattr(devices, name).__wrapped__))
    return messages


def test_a_gpu_that_torch_has_no_kernels_for_counts_as_none(failures):
    failures.append(NO_KERNELS)
    with pytest.warns(RuntimeWarning, match=r"not used, since torch has no kernels .*no kernel im"):
        assert (devices.own_gpu(), resolve_device("auto")) == ("", "cpu")
    gappy = hide(curve(40))
    with pytest.raises(InputError, match="none that it has kernels for"):
        Imputer(steps=2, device="cuda").fit(gappy)
    assert np.isfinite(Imputer(steps=2).fit_transform(gappy)).all()


def test_a_busy_gpu_is_named_and_used_once_it_is_free(failures):
    failures.append(BUSY)
    with pytest.raises(
        InputError, match=r"busy or unavailable\). Mend that, or use `device='cpu'`"
    ):
        resolve_device("auto")
    assert resolve_device("auto") == "cuda"


class Sum:
    """A fit whose step adds up what it is given."""

    def __init__(self):
        self.total = total = torch.zeros(())
        self.step = hardware.Step(lambda values: total.add_(values.sum()), CPU)

    def add(self, steps, width=1):
        for _ in range(steps):
            self.step(np.ones(width, np.float32))
        return self.total.item()


def test_fits_that_end_leave_a_longer_one_its_workspace():
    with fake_gpu() as gpu:
        long = Sum()
        long.add(PAST_CAPTURE)
        for _ in range(40):  # more than there are streams
            assert Sum().add(PAST_CAPTURE) == PAST_CAPTURE
        assert long.add(1) == PAST_CAPTURE + 1
    assert gpu.captures == 41


def test_fits_beyond_the_streams_take_plain_steps():
    with fake_gpu() as gpu:
        fits = [Sum() for _ in range(40)]
        assert {fit.add(PAST_CAPTURE) for fit in fits} == {PAST_CAPTURE}
        while fits:
            assert fits.pop().add(1) == PAST_CAPTURE + 1
    assert gpu.captures == 32 - hardware.LANES


def test_no_capture_follows_one_that_failed(caplog):
    with fake_gpu() as gpu:
        fit, other = Sum(), Sum()
        fit.add(PAST_CAPTURE)
        other.add(PAST_CAPTURE)
        gpu.captures_fail = True
        for width in (2, 3, 1):  # as after running out of memory; the last had its graph
            total = fit.add(PAST_CAPTURE, width)
        assert total == 7 * PAST_CAPTURE
        assert Sum().add(PAST_CAPTURE) == PAST_CAPTURE
        assert other.add(1) == PAST_CAPTURE + 1
    assert (gpu.captures, caplog.text.count("could not be captured")) == (3, 1)


@pytest.mark.parametrize(
    ("backend", "precision"), [(fake_gpu, torch.float64), (nullcontext, torch.float32)]
)
def test_only_a_gpu_turns_the_optimisers_bases_in_float64(backend, precision):
    weights, solved = torch.zeros(6, 4, requires_grad=True), set()
    left, right = torch.arange(6.0), torch.arange(4.0)

    def see(op, args, kwargs):
        if op.overloadpacket.__name__ == "_linalg_eigh":
            solved.add(args[0].dtype)
        return op(*args, **kwargs)

    optimiser = Soap([weights], decay=0)
    with backend(), Watch(see):
        for _ in range(4):
            weights.grad = left.outer(right)  # of rank one
            optimiser.update(torch.from_numpy(optimiser.rates(0.1)))
            optimiser.advance()
    assert solved == {precision}
    leading = optimiser.layers[0].bases[0][:, -1]
    np.testing.assert_allclose(leading.abs(), left / left.norm(), atol=1e-5)
