"""Workers that could not do the work are named first, and a job waits for those that can."""

import json
import os
import sys
import threading

import numpy as np
import pytest
from distributed import LocalCluster

import filler_dist
from filler_dist import InputError, JobError
from filler_dist.cluster import preflight
from filler_dist.cluster.workers import Workers
from filler_dist.display.progress import Reporter
from filler_dist.storage import objects
from tests.support.helpers import curve, hide, mean_filled, snapshot, stored, write_array
from tests.support.mapping import mapped
from tests.support.spoiling import spoiled

GAPPY = hide(curve())


def uninstall(patch):
    patch.setitem(sys.modules, "filler_dist", None)


def downgrade(patch):
    patch.setattr(filler_dist, "__version__", "0.0.1")
    patch.setattr(preflight, "__version__", "0.0.1")


def unmount(patch):
    patch.setattr(objects, "describe", lambda path, patience=None: None)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (uninstall, "cannot import filler-dist"),
        (downgrade, "has filler-dist 0.0.1, and the client has"),
        (unmount, r"cannot see \S+in.zarr/zarr.json"),
    ],
)
def test_an_unfit_worker_is_named_before_any_work(client, impute, source, out, spoil, cause):
    before = snapshot(write_array(source, GAPPY).parent)
    with spoiled(client, spoil) as address, pytest.raises(InputError) as refusal:
        impute(source, out)
    assert refusal.match(f"^The worker {address} {cause}")
    assert snapshot(source.parent) == before


@pytest.mark.parametrize(("spoil", "cause"), [(downgrade, "has"), (unmount, "cannot see")])
def test_an_unfit_worker_that_joins_later_fills_nothing(
    client, impute, source, out, spoil, cause, monkeypatch, tune
):
    monkeypatch.setattr(preflight, "_refuse", lambda *args: None)
    tune(block_rows=10)
    with spoiled(client, spoil) as address, pytest.raises(JobError, match=f"{address} {cause}"):
        impute(write_array(source, GAPPY, chunks=(10, 8)), out)


def test_a_job_waits_for_its_scheduler_file_and_for_a_worker(tmp_path, source, out, monkeypatch):
    file, said = tmp_path / "scheduler.json", []
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=0, **local) as cluster:

        def oblige(self, text):
            said.append(text)
            if "scheduler to write" in text:
                file.write_text(json.dumps({"address": cluster.scheduler_address}))
            elif "for a worker" in text:
                threading.Thread(target=cluster.scale, args=[1]).start()

        monkeypatch.setattr(Reporter, "say", oblige)
        filler_dist.impute(write_array(source, GAPPY), out, method="mean", scheduler=str(file))
    assert sum(text.startswith("Waiting") for text in said) == 2
    np.testing.assert_array_equal(stored(out), mean_filled(GAPPY))


def test_a_task_that_dask_gives_up_on_is_submitted_again(client, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(client.cluster.scheduler, "allowed_failures", 0)

    def once_fatal(number):
        if not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return number

    caplog.set_level("INFO", "filler_dist")
    workers = Workers(client, Reporter(False))
    assert list(mapped(workers, once_fatal, [7])) == [7]
    assert (tmp_path / "died").exists()
    client.wait_for_workers(2)
    workers.pool.look()
    for event in ("Resubmitting a task that was lost.", "has left.", "has joined."):
        assert event in caplog.text
