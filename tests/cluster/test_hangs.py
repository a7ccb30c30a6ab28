"""A job goes on beside workers that are frozen or stuck, and makes an empty cluster grow."""

import os
import signal
import threading
import time
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
from distributed import Client, LocalCluster, get_worker

import filler_dist
from filler_dist.blocks.partials import Partials
from filler_dist.checkpoint import locking
from filler_dist.cluster import pool, stragglers
from filler_dist.cluster.batches import Batcher, Needs
from filler_dist.cluster.workers import CARRIED_BYTES, Workers
from filler_dist.display.progress import Reporter
from filler_dist.executors.distributed import BlockTask
from tests.support.helpers import curve, hide, mean_filled, snapshot, stored, write_array
from tests.support.interrupts import times
from tests.support.mapping import mapped

GAPPY = hide(curve())
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(pool, "LOOK_SECONDS", 0.1)
    monkeypatch.setattr(stragglers, "LATE_SECONDS", 0.5)
    monkeypatch.setattr(pool, "SILENCE_SECONDS", 2.0)


@pytest.fixture
def said(monkeypatch):
    heard = []
    monkeypatch.setattr(Reporter, "say", lambda self, text: heard.append(text))
    return heard


@contextmanager
def thawing(client):
    """The workers' processes, which all run again afterwards."""
    processes = client.run(os.getpid)
    try:
        yield processes
    finally:
        for process in processes.values():
            os.kill(process, signal.SIGCONT)
        client.run(os.getpid)


@pytest.fixture
def first(client, tmp_path):
    """A function that holds the first task to call it, until the test is over."""

    def hold(how="hang"):
        try:
            (tmp_path / "held").mkdir()
        except FileExistsError:
            return
        (tmp_path / "held/by").write_text(get_worker().address)
        if how == "freeze":
            os.kill(os.getpid(), signal.SIGSTOP)
        while not (tmp_path / "over").exists():
            time.sleep(0.05)

    with thawing(client):
        yield hold
        (tmp_path / "over").touch()


def test_an_adaptive_cluster_grows_for_a_job_and_shrinks_after_it(source, out):
    with (
        LocalCluster(n_workers=0, **LOOPBACK) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        adaptive = cluster.adapt(minimum=0, maximum=1, interval="50ms", wait_count=1)
        filler_dist.impute(write_array(source, GAPPY), out, method="mean", client=client)
        while cluster.scheduler.workers:
            time.sleep(0.05)
        # One worker served the whole job, though it was idle between the stages.
        assert [x["status"] for _, x in adaptive.log] == ["up", "down"]
    np.testing.assert_array_equal(stored(out), mean_filled(GAPPY))


def test_new_jobs_run_beside_a_frozen_worker(client, impute, verify, source, out, said):
    write_array(source, GAPPY)
    with thawing(client) as processes:
        os.kill(processes[frozen := min(processes)], signal.SIGSTOP)
        impute(source, out)
        assert verify(source, out).ok
        assert impute(source, out.with_name("trained"), method="filler", steps=2).filled
    assert sum(text.startswith(f"No answer from {frozen}") for text in said) == 3
    np.testing.assert_array_equal(stored(out), mean_filled(GAPPY))


@pytest.mark.parametrize("size", [10, 2 * CARRIED_BYTES], ids=["carried", "sent ahead"])
@pytest.mark.parametrize("how", ["freeze", "hang"])
def test_a_stage_goes_on_without_a_worker_that_stops(
    client, first, tmp_path, said, caplog, how, size
):
    def square(number, ballast=bytes(size)):
        if number == 9:
            first(how)
        return number**2

    workers, processes = Workers(client, Reporter()), client.run(os.getpid)
    assert list(mapped(workers, square, range(40))) == [n**2 for n in range(40)]
    stopped = (tmp_path / "held/by").read_text()
    assert any(stopped in text for text in said)
    assert f"Copying a task that is held up on {stopped}" in caplog.text
    later = mapped(workers, lambda _: get_worker().address, range(20))
    assert stopped not in set(later)

    (tmp_path / "over").touch()
    os.kill(processes[stopped], signal.SIGCONT)
    while workers.pool.look() and workers.pool.shunned:  # it is taken back
        time.sleep(0.05)


@pytest.mark.parametrize("has_room", [True, False])
def test_the_others_go_on_beside_a_late_task_for_as_long_as_the_client_has_room(
    client, first, monkeypatch, has_room
):
    def work(number):
        if number == 0:
            first()
        return bytes(1000)

    if not has_room:
        monkeypatch.setattr("filler_dist.cluster.workers.WAITING_BYTES", 10_000)
    monkeypatch.setattr(Batcher, "size", lambda self, threads: 1)
    held, waiting = Partials(merges=False), []
    many, items = partial(map, work), enumerate(range(60))
    for _ in Workers(client, Reporter(False)).run("test", many, items, 60, held, Needs()):
        waiting += [held.count] * (held.first_gap()[0] == 0)
    assert held.count == 60
    assert max(waiting) >= 57 if has_room else max(waiting) <= 12  # two stand behind the late one


def test_a_task_that_was_overtaken_cannot_write_once_its_stage_is_over(
    client, first, out, tmp_path
):
    def write(number):
        first()
        try:
            lease.write(out / str(number), b"late" if (tmp_path / "over").exists() else b"sound")
        finally:
            if (tmp_path / "over").exists():
                (tmp_path / "returned").touch()

    with locking.hold(out / "leases", out, Reporter(False)) as lease:
        given = partial(map, write), enumerate(range(4)), 4, Partials(), Needs(), lease
        list(Workers(client, Reporter(False)).run("test", *given))
        (tmp_path / "over").touch()
        while not (tmp_path / "returned").exists():
            time.sleep(0.05)
        assert [(out / str(number)).read_bytes() for number in range(4)] == [b"sound"] * 4


@pytest.mark.parametrize("how", ["freeze", "hang"])
def test_a_fit_that_stops_is_done_elsewhere(client, first, tmp_path, monkeypatch, how):
    def fit(sample, progress):
        first(how)
        return sample.sum(), get_worker().address

    if how == "hang":
        monkeypatch.setattr(stragglers, "FIT_STALL_SECONDS", 0.5)
    total, where = Workers(client, Reporter(False)).train(fit, np.arange(5))
    assert total == 10
    assert where != (tmp_path / "held/by").read_text()


def test_a_long_fit_that_makes_steps_runs_once(client, tmp_path, monkeypatch):
    def fit(sample, progress):
        (tmp_path / str(os.getpid())).touch()
        for step in range(40):
            progress(step, 40)
            time.sleep(0.1)

    monkeypatch.setattr(stragglers, "FIT_STALL_SECONDS", 3.0)
    Workers(client, Reporter(False)).train(fit, np.arange(5))
    assert len(list(tmp_path.iterdir())) == 1


def test_a_slow_task_is_neither_cancelled_nor_copied_without_end(
    client, tmp_path, said, monkeypatch
):
    def slow(_):
        (tmp_path / f"run-{time.monotonic_ns()}").touch()
        while not (tmp_path / "over").exists():
            time.sleep(0.05)
        return "done"

    def give_in():
        while sum("Still waiting" in text for text in said) < 2:
            time.sleep(0.05)
        (tmp_path / "over").touch()

    monkeypatch.setattr(stragglers, "STALL_SECONDS", 0.1)
    threading.Thread(target=give_in, daemon=True).start()
    assert list(mapped(Workers(client, Reporter()), slow, [0])) == ["done"]
    assert len(list(tmp_path.glob("run-*"))) == 2  # one on each worker


def test_a_write_that_returns_after_the_job_changes_nothing(
    client, impute, first, source, out, tmp_path, monkeypatch
):
    def late(self, *given, fill=BlockTask.results):
        if self.targets:
            first()
        try:
            yield from fill(self, *given)
        finally:
            if (tmp_path / "over").exists():
                (tmp_path / "returned").touch()

    monkeypatch.setattr(stragglers, "STALL_SECONDS", 0.5)
    monkeypatch.setattr(
        "filler_dist.executors.distributed.BlockTask",
        type("Late", (BlockTask,), {"results": late}),
    )
    impute(write_array(source, GAPPY), out)
    np.testing.assert_array_equal(stored(out), mean_filled(GAPPY))
    before = snapshot(out), times(out)
    (tmp_path / "over").touch()
    while not (tmp_path / "returned").exists():
        time.sleep(0.05)
    assert (snapshot(out), times(out)) == before
