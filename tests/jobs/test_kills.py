"""Real processes, really killed. benchmarks/faults.py has many more kills, and S3."""

import os
import signal
import sys

import psutil
import pytest

from benchmarks import faults
from filler_dist.checkpoint.journal import Journal
from filler_dist.checkpoint.stages import stage_progress
from tests.services.processes import family, running, wait_for
from tests.support.helpers import curve, hide, write_array


def test_a_job_outlives_a_worker_its_scheduler_and_its_client(tmp_path):
    plan = {"survey": "worker", "fill": "scheduler", "copy": "client"}
    *kills, end = faults.trial(tmp_path, {}, [plan], ("--method", "mean"), blocks=20)
    assert [kill["victim"] for kill in kills] == list(plan.values())
    assert not any(kill["unfinished_opened"] or kill["redone"] for kill in kills)
    assert end == {"identical": True, "redone": 0}


@pytest.mark.parametrize(
    ("number", "cluster"),
    [(signal.SIGINT, ["--workers=1"]), (signal.SIGTERM, ["--workers=1"]), (signal.SIGINT, [])],
)
def test_a_signal_stops_a_fit_and_leaves_no_process(source, out, tmp_path, number, cluster):
    write_array(source, hide(curve()))
    command = [sys.executable, "-m", "filler_dist", "impute", source, out, *cluster]
    log = tmp_path / "log"
    with running([*command, "--steps=1000000000"], log, start_new_session=True) as job:

        def is_fitting():
            journals = Journal.all(out / ".filler/journals")
            return [stage for j in journals for stage in stage_progress(j) if stage.title == "Fit"]

        wait_for(is_fitting, "the fit", log)
        _, *children = family(job.pid)
        # A terminal sends Ctrl-C to the whole group; a supervisor signals the process alone.
        (os.killpg if number == signal.SIGINT else os.kill)(job.pid, number)
        assert job.wait(60) == 128 + number
    wait_for(lambda: all(map(has_ended, children)), "the workers to end", log)
    assert "Traceback" not in log.read_text()
    assert not (out / ".filler/leases").exists()


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
