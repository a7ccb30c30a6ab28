"""Where the model's work goes. The clusters are real; their workers only report a GPU."""

import os
import time

import dask
import numpy as np
import pytest
import torch
from distributed import Client, Status
from hypothesis import given
from hypothesis import strategies as st

import filler_dist
from filler_dist import InputError, JobError
from filler_dist.cluster import local, pool
from filler_dist.cluster.clients import Cluster
from filler_dist.cluster.pool import WorkerMemory
from filler_dist.cluster.workers import Workers
from filler_dist.display.progress import Reporter
from filler_dist.methods.nn import devices
from tests.support.helpers import curve, hide, rmse, stored, write_array
from tests.support.mapping import mapped
from tests.support.spoiling import spoiled

GB = 10**9
GAPPY = hide(curve())
PRETEND = """
import os
from filler_dist.methods.nn import devices
devices.own_gpu = lambda: (number := os.environ[devices.VISIBLE]) and f"Pretend (GPU-{number})"
"""


class Listener(Reporter):
    def __init__(self):
        super().__init__(False)
        self.heard = []

    def say(self, text):
        self.heard.append(text)


def pretending(gpu, **options):
    defaults = {"nthreads": 1, "memory_limit": 4 * GB, "preload": [PRETEND]}
    return defaults | {"env": {devices.VISIBLE: gpu}} | options


@pytest.fixture(scope="module")
def mixed():
    """A small worker without a GPU, and two that have one."""
    workers = [pretending("", memory_limit=GB), pretending("0"), pretending("1", nthreads=2)]
    with local.local_cluster(workers) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(autouse=True)
def quick_looks(monkeypatch):
    monkeypatch.setattr(pool, "LOOK_SECONDS", 0.1)


def gpus_of(workers, count, runs_model=True, before=lambda number: None):
    """The GPU of each task's worker."""

    def where(number):
        before(number)
        return os.environ[devices.VISIBLE]

    return mapped(workers, where, range(count), runs_model=runs_model)


def with_gpu(client):
    return sorted(a for a, gpu in client.run(os.getenv, devices.VISIBLE).items() if gpu)


def test_the_model_goes_to_every_gpu_and_other_work_to_any_worker(mixed):
    workers = Workers(mixed, Reporter(False), "auto")
    assert set(gpus_of(workers, 12)) == {"0", "1"}
    assert "" in gpus_of(workers, 10_000, runs_model=False)
    assert "" in gpus_of(Workers(mixed, Reporter(False), "cpu"), 10_000)


def test_resources_that_nobody_has_hold_nothing_up(mixed):
    with dask.annotate(resources={"GPU": 1}, workers=["tcp://127.0.0.1:1"]):
        workers = Workers(mixed, Reporter(False), "cuda")
        assert len([*gpus_of(workers, 2), *gpus_of(workers, 2, runs_model=False)]) == 4


def test_budgets_are_those_of_the_workers_that_get_the_work(mixed):
    on_gpus, on_all = (Workers(mixed, Reporter(False), device) for device in ("auto", "cpu"))
    assert on_gpus.sample_bytes(0) == pytest.approx((3.8 - 0.7 - 1.5) * GB / 3)
    assert on_all.sample_bytes(0) == pytest.approx((0.95 - 0.7) * GB / 3)
    assert on_gpus.budget(True).task_bytes == pytest.approx((0.8 - 0.25) * GB)
    assert on_all.budget(True).task_bytes == pytest.approx((0.8 - 0.6) * GB)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs to pin a process")
def test_a_fit_gets_the_cores_that_its_own_worker_is_pinned_to(mixed):
    def pin(cores, on_gpu):
        if bool(os.environ[devices.VISIBLE]) == on_gpu:
            os.sched_setaffinity(0, cores)

    workers, every = Workers(mixed, Reporter(False), "auto"), os.sched_getaffinity(0)
    for on_gpu, threads in [(False, min(dask.system.CPU_COUNT, 16)), (True, 1)]:
        mixed.run(pin, [min(every)], on_gpu)
        assert workers.training_threads() == threads
        mixed.run(pin, every, on_gpu)


def test_workers_that_stay_paused_end_the_job(mixed, monkeypatch):
    def set_status(status, dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = False  # or Dask would undo it
        dask_worker.status = status

    monkeypatch.setattr(pool, "PATIENCE_SECONDS", 0.2)
    workers, paused = Workers(mixed, Reporter(False), "auto"), with_gpu(mixed)
    mixed.run(set_status, Status.paused, workers=paused)
    try:
        with pytest.raises(JobError, match=r"paused .* Raise `memory_limit`"):
            list(gpus_of(workers, 2))
    finally:
        mixed.run(set_status, Status.running, workers=paused)


def test_gpu_workers_that_die_leave_and_come_late(mixed, tmp_path, monkeypatch, caplog):
    def die_once(number):
        if not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)

    cluster, reporter = mixed.cluster, Listener()
    specs = dict(cluster.worker_spec)

    def keep(*numbers):
        cluster.worker_spec = {number: specs[number] for number in numbers}
        cluster.sync(cluster._correct_state)

    keep(0, 1)  # its nanny will replace it, at an address that no waiting task names
    auto, cuda = (Workers(mixed, reporter, device) for device in ("auto", "cuda"))
    first = with_gpu(mixed)
    caplog.set_level("INFO", "filler_dist")
    assert list(gpus_of(cuda, 12, before=die_once)) == ["0"] * 12
    assert with_gpu(mixed) != first
    assert "Resubmitting a task that is stranded." in caplog.text

    keep(0)
    monkeypatch.setattr(pool, "PATIENCE_SECONDS", 0)
    with pytest.raises(JobError, match="Every worker with a GPU has left"):
        list(gpus_of(cuda, 2))
    with pytest.raises(InputError, match="`device='cuda'` needs a GPU"):
        Workers(mixed, reporter, "cuda")
    assert list(gpus_of(auto, 2)) == ["", ""]
    assert "goes on without a GPU" in reporter.heard[-1]

    keep(0, 2)
    while not auto.pool.for_model():  # until it has answered
        time.sleep(0.05)
    assert set(gpus_of(auto, 8)) == {"1"}


def given_a_gpu(client, find=lambda: "Pretend H1 (GPU-0123abcd)"):
    return spoiled(client, lambda patch: patch.setattr(devices, "own_gpu", find))


def test_a_job_fits_and_fills_on_the_gpu_and_says_so(
    client, impute, fit, source, out, monkeypatch, tune
):
    monkeypatch.setattr(pool, "LEAST_GPU_WORKER_BYTES", 0)
    monkeypatch.setattr("filler_dist.cluster.pool.CUDA_BYTES", 0)
    tune(block_rows=50)
    write_array(source, np.vstack([curve(50), GAPPY]), chunks=(50, 8))  # a block has no gaps
    with given_a_gpu(client):
        summary = impute(source, out, method="filler", steps=2)
        fitted = fit(source, out.with_name("model"), method="filler", steps=2)
        mean = impute(source, out.with_name("mean.zarr"))
    assert summary.devices == ["Pretend H1 (GPU-0123abcd)"]
    assert "on 2 workers (1 x Pretend H1)" in str(summary)
    assert (fitted.devices, mean.devices) == (["Pretend H1"], ["cpu"])


def test_a_gpu_that_cannot_be_used_is_named(client, impute, source, out):
    def busy():
        raise OSError("libcudnn.so: cannot open shared object file")

    write_array(source, GAPPY)
    with given_a_gpu(client) as address, pytest.raises(InputError, match=f"on {address}. Raise"):
        impute(source, out, method="filler")
    with given_a_gpu(client, busy), pytest.raises(InputError, match=f"{address} cannot use its"):
        impute(source, out, method="filler")


@pytest.mark.parametrize(
    ("listed", "counted", "found"),
    [
        (None, 3, ["0", "1", "2"]),
        ("3, 1", 2, ["3", "1"]),
        ("2,-1,0", 1, ["2"]),
        ("GPU-8932f937,GPU-1a2b", 2, ["GPU-8932f937", "GPU-1a2b"]),
        ("MIG-c7384736,MIG-a28ad590", 1, ["MIG-c7384736", "MIG-a28ad590"]),
        ("MIG-c7384736", 0, []),
        ("", 0, []),
    ],
)
def test_the_visible_gpus(monkeypatch, listed, counted, found):
    monkeypatch.setattr(devices, "_count", lambda listed: counted)
    monkeypatch.setattr(os, "environ", {} if listed is None else {devices.VISIBLE: listed})
    assert devices.visible_gpus() == found


@pytest.mark.parametrize(
    ("count", "limit", "cards", "memory", "shares"),
    [
        (None, None, "", 64, [(1, None)] * 8),
        (None, None, "", 6, [(3, None), (3, None), (2, None)]),
        (1, GB, "", 64, [(1, None)]),
        (None, None, "a", 64, [(8, "a")]),
        (None, None, "ab", 64, [(4, "a"), (4, "b")]),
        (None, None, "abcdefgh", 64, [(2, card) for card in "abcdefgh"]),
        (None, None, "abc", 9, [(4, "a"), (4, "b")]),
        (1, None, "ab", 64, [(8, "a")]),
        (3, None, "ab", 64, [(3, "a"), (3, "b"), (2, "a")]),
    ],
)
def test_eight_cores_are_shared_out(count, limit, cards, memory, shares):
    workers = local.share_out(count, limit, cards, cores=8, memory=memory * GB)
    assert [(x["nthreads"], x["env"].get(devices.VISIBLE)) for x in workers] == shares


@given(st.integers(0, 16), st.integers(1, 256), st.integers(4, 2000))
def test_every_default_thread_has_room_for_a_whole_block(cards, cores, memory):
    workers = local.share_out(None, None, list(map(str, range(cards))), cores, memory * GB)
    assert sum(worker["memory_limit"] for worker in workers) <= memory * GB
    assert cards or sum(worker["nthreads"] for worker in workers) <= cores
    for worker in workers:
        room = WorkerMemory(worker["memory_limit"], worker["nthreads"], cards > 0)
        assert room.budget(True).task_bytes >= 2**22 * 4 * 8


def test_only_a_model_that_may_use_gpus_shapes_the_local_cluster(source, out, monkeypatch):
    def stop(workers):
        raise SystemExit([worker["env"] for worker in workers])

    monkeypatch.setattr(devices, "visible_gpus", lambda: ["5", "7"])
    monkeypatch.setattr("filler_dist.cluster.clients.local_cluster", stop)
    write_array(source, GAPPY)
    for options, cards in [({}, "575"), ({"device": "cpu"}, ""), ({"method": "mean"}, "")]:
        with pytest.raises(SystemExit) as stopped:
            filler_dist.impute(source, out, workers=3, progress=False, **options)
        assert "".join(env.get(devices.VISIBLE, "") for env in stopped.value.code) == cards


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_each_real_gpu_gets_a_worker_and_fills(source, out):
    write_array(source, GAPPY)
    with Cluster().connect(device="cuda") as client:
        labels = client.run(lambda: devices.own_gpu()).values()
        summary = filler_dist.impute(source, out, client=client, steps=200, device="cuda")
    assert len(set(labels)) == len(labels) > 0
    assert set(summary.devices) <= set(labels)
    assert rmse(stored(out), curve(), GAPPY) < 0.3
