"""Starting a cluster, joining one, and outliving a worker."""

import json
import os
import signal
import subprocess
import sys

import dask
import numpy as np
import psutil
import pytest
from distributed import Client

import filler_dist
from filler_dist import InputError
from filler_dist.cluster.clients import Cluster
from filler_dist.cluster.workers import Workers
from filler_dist.display.progress import Reporter
from tests.support.helpers import curve, hide, mean_filled, stored, write_array
from tests.support.mapping import mapped


def listeners(processes):
    sockets = (socket for process in processes for socket in process.net_connections("inet"))
    return {socket.laddr for socket in sockets if socket.status == psutil.CONN_LISTEN}


def test_a_local_cluster_is_on_loopback_only_and_leaves_nothing_behind():
    this, environment = psutil.Process(), dict(os.environ)
    before = listeners([this])
    with Cluster(workers=1, memory_limit="1GB").connect() as client:
        (worker,) = map(psutil.Process, client.run(os.getpid).values())
        worker.send_signal(signal.SIGINT)  # Ctrl-C is for the client to act on
        assert client.submit(os.getpid).result() == worker.pid
        opened = listeners([this, worker]) - before
        assert len(opened) >= 4  # the scheduler, its dashboard, a nanny and a worker
        assert {address.ip for address in opened} == {"127.0.0.1"}
        assert Workers(client, Reporter(False)).info[0]["memory_limit"] == 10**9
    assert not worker.is_running()
    assert dict(os.environ) == environment


def test_the_command_on_its_own_cluster_gives_a_workers_refusal_without_a_traceback(source, out):
    write_array(source, np.array([[1, np.inf]]))
    command = [sys.executable, "-m", "filler_dist", "impute", source, out, "--workers=1", "--quiet"]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (run.returncode, run.stdout, run.stderr.count("\n")) == (2, "", 1)
    assert "infinity" in run.stderr


@pytest.mark.parametrize("way", ["active client", "configured address", "scheduler file"])
def test_joining_a_cluster_leaves_it_running(client, tmp_path, source, out, way):
    gappy, address = hide(curve()), client.scheduler.address
    (tmp_path / "scheduler.json").write_text(json.dumps({"address": address}))
    options = {"scheduler": str(tmp_path / "scheduler.json")} if way == "scheduler file" else {}
    configured = {"scheduler-address": address} if way == "configured address" else {}
    with Client(address, set_as_default=way == "active client") as own, dask.config.set(configured):
        with Cluster(**options).connect() as joined:
            assert joined.scheduler.address == address
            assert (joined is own) == (way == "active client")
        filler_dist.impute(
            write_array(source, gappy), out, method="mean", progress=False, **options
        )
        assert own.submit(abs, -1).result() == 1
    np.testing.assert_array_equal(stored(out), mean_filled(gappy))


def test_results_come_in_order_though_a_worker_dies(client, tmp_path):
    def square(number):
        if number == 20 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return number**2

    found = list(mapped(Workers(client, Reporter(False)), square, range(40)))
    assert (found, (tmp_path / "died").exists()) == ([n**2 for n in range(40)], True)
    client.wait_for_workers(2)


def test_the_default_sample_shrinks_to_the_workers_and_a_chosen_one_is_refused(
    fit, tmp_path, source, monkeypatch
):
    monkeypatch.setattr(Workers, "sample_bytes", lambda self, width: 10_000)
    write_array(source, hide(curve()))
    summary = fit(source, tmp_path / "model", method="filler", steps=2)
    assert summary.fits[0].training_rows == 10_000 // 48
    with pytest.raises(InputError, match="Lower `sample_size`"):
        fit(source, tmp_path / "other", method="filler", sample_size="1MB")
    monkeypatch.undo()
    monkeypatch.setattr("filler_dist.cluster.pool.TRAINING_BYTES", 2 * 10**9)
    with pytest.raises(InputError, match="too little memory to train"):
        fit(source, tmp_path / "other", method="filler")
