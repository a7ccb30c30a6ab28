"""What a worker sees of the GPUs while it imports the user's script, or starts in its image."""

import json
import re
import subprocess
import sys
from pathlib import Path

DEPLOY = Path(__file__).parents[2] / "deploy"

# Like CUDA, the script holds on to the first GPU that is visible when it starts.
SCRIPT = """
import json, os, time
{prologue}
from distributed import Client
from filler_dist.cluster import local
from filler_dist.methods.nn import devices

AT_IMPORT = os.environ[devices.VISIBLE]
devices.own_gpu = lambda: "Pretend (GPU-" + AT_IMPORT.split(",")[0] + ")"

def report(dask_worker):
    import __main__
    return dask_worker.name, __main__.AT_IMPORT, os.getpid()

def new_reports(client, old=()):
    while True:
        found = [x for x in client.run(report, on_error="ignore").values() if x not in old]
        if len(found) == 2:
            return sorted(found)
        time.sleep(0.1)

if __name__ == "__main__":
    before = dict(os.environ)
    workers = local.share_out(2, 10**9, gpus=["5", "7"])
    with local.local_cluster(workers) as cluster, Client(cluster) as client:
        first = new_reports(client)
        for *_, pid in first:
            os.kill(pid, 9)
        second = new_reports(client, first)
        seen = [[gpu for _, gpu, _ in reports] for reports in (first, second)]
        print(json.dumps([*seen, dict(os.environ) == before]))
"""


def run(tmp_path, monkeypatch, prologue=""):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    (script := tmp_path / "script.py").write_text(SCRIPT.format(prologue=prologue))
    command = [sys.executable, script]
    return subprocess.run(command, capture_output=True, text=True, check=False, timeout=300)


def test_each_worker_has_its_gpu_before_it_imports_the_script_also_after_a_restart(
    tmp_path, monkeypatch
):
    done = run(tmp_path, monkeypatch)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == [["5", "7"], ["5", "7"], True]


def test_a_script_that_puts_every_worker_on_one_gpu_is_stopped(tmp_path, monkeypatch):
    done = run(tmp_path, monkeypatch, 'os.environ["CUDA_VISIBLE_DEVICES"] = "5,7"')
    assert "InputError: The workers for GPUs 5 and 7 are both on Pretend (GPU-5)" in done.stderr


def test_the_image_looks_for_the_driver_where_gke_mounts_it():
    (paths,) = re.findall(r"^ENV LD_LIBRARY_PATH=(\S+)", (DEPLOY / "Dockerfile").read_text(), re.M)
    assert "/usr/local/nvidia/lib64" in paths.split(":")


def test_a_slurm_allocation_outlives_a_lost_node():
    header = (DEPLOY / "slurm/impute.sbatch").read_text().partition("\nset ")[0]  # all sbatch reads
    assert "#SBATCH --no-kill" in header.splitlines()
