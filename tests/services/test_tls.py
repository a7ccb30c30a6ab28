"""A scheduler, two workers and a client that speak TLS, and share nothing but an S3 store."""

import json
import subprocess
import warnings
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from distributed import Client, Security
from distributed.comm import CommClosedError

from tests.services.jobs import DEPLOY, environment, fetch, put
from tests.services.processes import free_ports, running, tails, wait_for
from tests.support.helpers import curve, hide, mean_filled, rmse, write_array

MAKE_KEYS = DEPLOY / "tls/make-keys.sh"
UNSHARE = ["unshare", "--map-root-user", "--mount"]


def can_unshare():
    try:
        return subprocess.run([*UNSHARE, "true"], capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


@dataclass
class Site:
    """Machines whose home, working and temporary folder has one path, but is each one's own."""

    folder: Path
    environ: dict[str, str]
    address: str
    apart: bool

    def on(self, machine, *command):
        own, disk = self.folder / "disks" / machine, self.folder / "disks"
        own.mkdir(parents=True, exist_ok=True)
        script = 'cd "$1"; export HOME="$1" TMPDIR="$1"; shift; exec "$@"'
        if not self.apart:
            return ["sh", "-ec", script, "sh", own, *command]
        script = f'mount --bind "$1" "$2"; shift; {script}'
        return [*UNSHARE, "sh", "-ec", script, "sh", own, disk, *command]

    def filler(self, *words, **variables):
        command = self.on("client", "filler", *words, "--scheduler", self.address)
        env = self.environ | variables
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=240)


def security(trusted, own):
    files = {"tls_client_cert": own / "cert.pem", "tls_client_key": own / "key.pem"}
    files["tls_ca_file"] = trusted / "cert.pem"
    return Security(require_encryption=True, **{name: str(path) for name, path in files.items()})


@pytest.fixture(scope="module")
def site(s3, tmp_path_factory):
    folder, (port,) = tmp_path_factory.mktemp("tls"), free_ports(1)
    keys = folder / "the site's keys"
    printed = subprocess.check_output([MAKE_KEYS, keys], text=True)
    config = subprocess.check_output(["bash", "-c", f"{printed}printenv DASK_CONFIG"], text=True)
    env = environment(s3.environ, {"DASK_CONFIG": config.strip()})
    site = Site(folder, env, f"tls://127.0.0.1:{port}", can_unshare())
    if not site.apart:
        warnings.warn("No mount namespaces: the machines see each other's disks.", stacklevel=1)

    listen = "--host=127.0.0.1", "--dashboard-address=127.0.0.1:0"
    worker = "dask", "worker", site.address, "--nthreads=1", "--memory-limit=2GB", *listen
    machines = {"scheduler": ("dask", "scheduler", f"--port={port}", *listen)}
    with ExitStack() as stack:
        for name, command in (machines | {"one": worker, "two": worker}).items():
            stack.enter_context(running(site.on(name, *command), folder / f"{name}.log", env=env))
        with Client(site.address, security=security(keys, keys), timeout=60) as client:
            client.wait_for_workers(2, timeout=120)
            assert all(address.startswith("tls://") for address in client.nthreads())
        yield site


def test_a_job_fits_fills_and_verifies_over_tls(site, s3):
    truth = curve()
    gappy = hide(truth)
    source, target = put(s3, "tls/in.zarr", gappy), s3.url("tls/out.zarr")
    job = site.filler("impute", source, target, "--steps=100", "--json")
    assert job.returncode == 0, job.stderr + tails(*site.folder.glob("*.log"))
    assert json.loads(job.stdout)["workers"] == 2

    filled, observed = fetch(s3, target), ~np.isnan(gappy)
    np.testing.assert_array_equal(filled[observed], gappy[observed])
    assert rmse(filled, truth, gappy) < rmse(mean_filled(gappy), truth, gappy) / 2
    assert site.filler("verify", source, target).returncode == 0
    assert s3.secret not in "".join(log.read_text() for log in site.folder.glob("*.log"))


def test_a_store_on_the_clients_own_disk_is_out_of_the_workers_reach(site, s3):
    if not site.apart:
        pytest.skip("needs mount namespaces")
    write_array(site.folder / "disks/client/in.zarr", hide(curve()))
    job = site.filler("impute", "in.zarr", s3.url("tls/never.zarr"), "--method=mean")
    assert job.returncode == 2, job.stderr
    assert "tls://127.0.0.1" in job.stderr  # the workers, by name


def test_a_client_without_the_settings_is_told_what_it_lacks(site, s3):
    source = put(s3, "tls/small.zarr", hide(curve(10)))
    job = site.filler("inspect", source, DASK_CONFIG=str(site.folder / "none"))
    assert job.returncode == 2, job.stderr
    assert "TLS" in job.stderr
    assert "Traceback" not in job.stderr


def test_the_scheduler_refuses_plain_tcp_and_a_strangers_key(site, tmp_path):
    with pytest.raises(CommClosedError):
        Client(site.address.replace("tls:", "tcp:"), timeout=2)
    subprocess.check_output([MAKE_KEYS, tmp_path / "keys"])
    stranger = security(site.folder / "the site's keys", tmp_path / "keys")
    with pytest.raises(OSError, match=r"closed|Timed out"):
        Client(site.address, security=stranger, timeout=2)
    log = site.folder / "scheduler.log"  # it may be written after the client has given up
    assert wait_for(lambda: "CERTIFICATE_VERIFY_FAILED" in log.read_text(), "a refusal", log)


def test_keys_are_private_and_never_replaced(tmp_path):
    keys = tmp_path / "keys"
    subprocess.check_output([MAKE_KEYS, keys])
    key = (keys / "key.pem").read_bytes()
    assert [path.stat().st_mode & 0o077 for path in (keys, keys / "key.pem")] == [0, 0]
    assert subprocess.run([MAKE_KEYS, keys], capture_output=True).returncode != 0
    assert (keys / "key.pem").read_bytes() == key
