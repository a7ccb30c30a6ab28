"""The batch script and the dask-jobqueue cluster, on a real SLURM."""

import json
import shlex
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import pytest
from distributed import Client
from distributed.comm import CommClosedError

from filler_dist import status
from filler_dist.tuning import Tuning
from tests.services import gate
from tests.services.jobs import DEPLOY
from tests.services.processes import running, tails, wait_for
from tests.services.slurm import Slurm, slurm
from tests.support.helpers import curve, decoded, hide, mean_filled, write_array

BLOCKS = 8
IMPUTE = "in.zarr", "out.zarr", "--method=mean"
SCRIPT = DEPLOY / "slurm/impute.sbatch"
JOBQUEUE = sys.executable, DEPLOY / "slurm/jobqueue.py", "--jobs=1", "--cores=1", "--memory=2GB"


@dataclass
class Trial:
    """A folder with an input whose fill stalls midway until the gate is opened."""

    slurm: Slurm
    folder: Path
    gappy: np.ndarray

    @property
    def environ(self):
        return self.slurm.environ | {
            "DASK_DISTRIBUTED__WORKER__PRELOAD": json.dumps([gate.__file__]),
            "DASK_DISTRIBUTED__DEPLOY__LOST_WORKER_TIMEOUT": "2s",
        }

    def submit(self, *words, tasks=1, **variables):
        size = f"--ntasks={tasks}", "--cpus-per-task=1", "--parsable", "--output=job.log"
        env = self.environ | variables
        return self.slurm.run("sbatch", *size, *words, env=env, cwd=self.folder)

    def wait(self, condition, what):
        return wait_for(condition, what, self.folder / "job.log", pause=0.3)

    def written(self):
        chunks = (self.folder / "out.zarr/data/c").glob("*/0")
        return {chunk: chunk.stat().st_mtime_ns for chunk in chunks}

    def stalled(self):
        """Chunks that were written before the gate, and that the job counts as done."""

        def marked():
            stage = status(self.folder / "out.zarr").stages[-1]
            chunks = self.written()
            return stage == {"stage": "fill", "done": len(chunks), "total": BLOCKS} and chunks

        self.wait(lambda: len(self.written()) >= 2, "the first blocks")
        return self.wait(marked, "their marks")

    def interrupt(self, job, *command):
        restarts = self.slurm.job(job)["Restarts"]
        self.slurm.run(*command)
        self.wait(lambda: self.slurm.job(job)["Restarts"] != restarts, "the requeue")
        self.wait(lambda: job not in self.slurm.queue("--states=R,CG"), "the job to stop")

    def open_gate(self):
        (self.folder / "gate").unlink()

    def finish(self, job):
        self.wait(lambda: job not in self.slurm.queue(), "the job to end")
        return self.slurm.job(job)["ExitCode"], (self.folder / "job.log").read_text()

    def check_output(self, kept):
        assert len(kept) < BLOCKS
        assert kept.items() <= self.written().items()
        filled = decoded(self.folder / "out.zarr")["data"]
        np.testing.assert_array_equal(filled, mean_filled(self.gappy))

    def processes(self):
        """All that this trial's jobs have running."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.cwd() == str(self.folder) and process.name() != "slurmstepd":
                    found.append(process)
        return found

    def gpus(self):
        """What SLURM shows to each worker."""
        workers = [p for p in self.processes() if "spawn_main" in " ".join(p.cmdline())]
        return sorted(worker.environ().get("CUDA_VISIBLE_DEVICES") for worker in workers)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with slurm(tmp_path_factory.mktemp("slurm")) as cluster:
        yield cluster


@pytest.fixture
def trial(cluster, tmp_path):
    gappy = hide(curve(BLOCKS * Tuning.block_rows, 2))
    write_array(tmp_path / "in.zarr", gappy, chunks=(Tuning.block_rows, 2))
    (tmp_path / "gate").touch()
    trial = Trial(cluster, tmp_path, gappy)
    yield trial
    cluster.clear()


def test_a_preempted_batch_job_carries_on_and_leaves_nothing_behind(trial):
    job = trial.submit(SCRIPT, *IMPUTE, tasks=2)
    kept = trial.stalled()

    (private,) = trial.folder.glob(".filler-job-*")
    assert private.stat().st_mode & 0o077 == 0
    address = json.loads((private / "scheduler.json").read_text())["address"]
    assert address.startswith("tls://")
    with pytest.raises(CommClosedError):
        Client(address.replace("tls:", "tcp:"), timeout=1)

    urgent = "--partition=urgent", "--ntasks=4", "--output=/dev/null", "--wrap=true"
    trial.interrupt(job, "sbatch", *urgent)
    trial.open_gate()
    code, log = trial.finish(job)
    assert code == "0:0", log
    assert "srun: error" not in log.split("Run 2")[1], log
    trial.check_output(kept)
    assert not private.exists()
    assert trial.processes() == []


def test_a_gpu_batch_job_gives_each_worker_its_own_and_requeues_at_its_time_limit(trial):
    # The devices are dummies, so the work is done on the CPU.
    words = "--gpus-per-task=1", SCRIPT, *IMPUTE, "--device=cpu"
    job = trial.submit(*words, tasks=2, FILLER_INTERFACE="lo")
    kept = trial.stalled()
    trial.wait(lambda: trial.gpus() == ["0", "1"], "a GPU for each worker")

    trial.interrupt(job, "scancel", "--batch", "--signal=USR1", job)  # what --signal sends
    trial.open_gate()
    code, log = trial.finish(job)
    assert code == "0:0", log
    trial.check_output(kept)


def test_a_gpu_batch_job_fails_rather_than_run_on_cpus(trial):
    edited = trial.folder / "edited.sbatch"  # as for a site that gives out memory by the node
    edited.write_text(SCRIPT.read_text().replace("--mem-per-cpu=2G", "--mem=3G"))
    code, log = trial.finish(trial.submit("--gpus-per-task=1", edited, *IMPUTE, "--method=filler"))
    assert code == "2:0", log
    assert "--device cuda needs a GPU" in log


def test_a_batch_job_that_loses_all_its_workers_ends(trial):
    job = trial.submit(SCRIPT, *IMPUTE)
    trial.stalled()
    trial.slurm.run("scancel", "--signal=KILL", f"{job}.0")
    code, log = trial.finish(job)
    assert code == "1:0", log
    assert "Submit again" in log


def test_jobqueue_replaces_a_requeued_worker(trial):
    log, command = trial.folder / "job.log", [*JOBQUEUE, "impute", *IMPUTE]
    with running(command, log, env=trial.environ, cwd=trial.folder) as driver:
        kept = trial.stalled()
        (worker,) = trial.slurm.queue()
        trial.interrupt(worker, "scontrol", "requeue", worker)
        trial.open_gate()
        assert driver.wait(180) == 0, tails(log)
    trial.check_output(kept)
    trial.wait(lambda: not trial.slurm.queue(), "the worker to be cancelled")


def test_jobqueue_on_gpus_carries_on_when_it_is_requeued_itself(trial):
    command = shlex.join(map(str, [*JOBQUEUE, "--gpu", "impute", *IMPUTE, "--device=cpu"]))
    job = trial.submit("--requeue", "--open-mode=append", f"--wrap=exec {command}")
    kept = trial.stalled()
    assert trial.gpus() == ["0"]
    (worker,) = trial.slurm.queue("--name=filler-worker")
    assert " tls://" in trial.slurm.run("scontrol", "write", "batch_script", worker, "-")

    trial.interrupt(job, "scontrol", "requeue", job)
    trial.open_gate()
    code, log = trial.finish(job)
    assert code == "0:0", log
    assert trial.slurm.job(worker)["JobState"] in ("CANCELLED", "COMPLETED")
    trial.check_output(kept)
    assert not list(trial.folder.glob("filler-workers/.dask-jobqueue*"))
