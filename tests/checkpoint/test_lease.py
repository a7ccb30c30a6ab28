"""One job at a time on an output."""

import json
import pickle
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from upath import UPath

from filler_dist import JobError, status
from filler_dist.checkpoint import locking
from filler_dist.display.progress import Reporter
from filler_dist.storage import objects
from filler_dist.storage.lease import Lease
from tests.support.helpers import curve, hide, write_array


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(locking, "BEAT_SECONDS", 0.05)
    monkeypatch.setattr(locking, "WATCH_SECONDS", 0.02)


def hold(out):
    return locking.hold(out / ".filler/leases", out, Reporter(False))


def test_a_second_job_is_refused_and_the_first_goes_on(impute, source, out):
    write_array(source, hide(curve()))
    with hold(out) as lease:
        with pytest.raises(JobError, match=r"Another job is writing .* process \d+ on"):
            impute(source, out, overwrite=True)
        assert status(out).state == "running"
        lease.check()
    assert impute(source, out).filled


def test_a_silent_job_is_replaced_and_cannot_write_when_it_wakes(out, monkeypatch):
    monkeypatch.setattr(locking, "LAPSE_SECONDS", 0.2)
    (old := Lease(out / ".filler/leases/old")).folder.mkdir(parents=True)
    old.path.write_text(json.dumps({"host": "node7", "pid": 1}))
    old.write(out / "chunk", b"old")  # so it has just looked at its lease, and trusts it
    with hold(out) as new:
        new.write(out / "chunk", b"new")
        with pytest.raises(JobError, match="taken the output over"):
            old.write(out / "chunk", b"stale")
    assert (out / "chunk").read_bytes() == b"new"


def test_a_job_that_stood_back_and_tried_again_is_not_taken_for_dead(out, monkeypatch):
    announce, announced = locking._announce, []

    def with_a_rival_at_first(lease):
        announce(lease)
        announced.append(lease)
        if len(announced) == 1:
            announce(Lease(lease.folder.with_name("rival")))

    monkeypatch.setattr(locking, "LAPSE_SECONDS", 0.2)
    monkeypatch.setattr(locking, "_announce", with_a_rival_at_first)
    with hold(out) as lease:
        announced[0].remove()  # as a slow job does that saw the first lease go
        lease.check()


def test_of_jobs_that_start_together_only_one_holds_the_output_at_a_time(out):
    inside, most = [], []

    def contend(number):
        with suppress(JobError), hold(out):
            inside.append(number)
            time.sleep(0.1)
            most.append(len(inside))
            inside.remove(number)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(contend, range(24)))
    assert set(most) == {1}


def as_a_task_has_it(lease):
    return pickle.loads(pickle.dumps(lease))


@pytest.mark.parametrize("protocol", ["", "memory://"])
def test_a_recall_stops_the_tasks_that_were_sent_and_no_others(out, protocol):
    out = UPath(f"{protocol}{out}") if protocol else out
    with hold(out) as lease:
        (early := as_a_task_has_it(lease)).write(out / "chunk", b"early")
        lease.recall()
        as_a_task_has_it(lease).write(out / "chunk", b"later")
        lease.write(out / "other", b"client")
        with pytest.raises(JobError, match="is gone"):
            early.write(out / "chunk", b"stale")
    assert objects.read(out / "chunk") == b"later"


def test_many_workers_look_less_often_and_the_next_job_outwaits_them(out, monkeypatch):
    monkeypatch.setattr(locking, "LAPSE_SECONDS", 0.2)
    out = UPath(f"memory://{out}")
    with hold(out) as lease:
        lease.share_among(1000)
        assert as_a_task_has_it(lease).trust == 10
        lease.share_among(150)
        (old := as_a_task_has_it(lease)).write(out / "chunk", b"old")
    with hold(out), pytest.raises(JobError, match="taken the output over"):
        old.write(out / "chunk", b"stale")
