"""What goes to `logging`, and what --verbose shows of it."""

import logging
import re
import subprocess
import sys

import pytest
from distributed import Client

from filler_dist import Imputer
from filler_dist.cluster.workers import Workers
from filler_dist.display.progress import Reporter
from filler_dist.storage.retry import retried
from tests.support import flaky
from tests.support.helpers import curve, hide, write_array
from tests.support.mapping import mapped

SHAKY = "--storage-option failures=0.2 --storage-option password=hunter2 --quiet"


def fail_once(path):
    errors = [ConnectionResetError("GET https://store/in.zarr?signature=hunter2")]

    def attempt():
        if errors:
            raise errors.pop()

    retried("read", path, attempt)


@pytest.fixture
def url(client, source, tune):
    flaky.register()
    client.run(flaky.register)
    tune(block_rows=50)
    return f"flaky://{write_array(source, hide(curve()), chunks=(10, 8))}"


def test_verbose_shows_stages_and_the_workers_retries_but_no_secret(filler, url):
    status, text, log = filler(f"impute {url} out.zarr --method mean {SHAKY} --verbose")
    assert (status, "Retrying" in text) == (0, False)
    assert re.search(r"^\d\d:\d\d:\d\d Fill: begun$", log, re.MULTILINE)
    assert re.search(r"tcp://\S+: Cannot read '\S+/c/\d+/0' \(ConnectionResetError\)\. Retry", log)
    assert "hunter2" not in log
    assert filler(f"verify {url} out.zarr {SHAKY}")[::2] == (0, "")


def test_verbose_serves_a_command_without_a_cluster(filler, url, out):
    filler("impute in.zarr out.zarr --method mean")
    status, _, log = filler(f"status flaky://{out} --storage-option failures=0.5 --verbose")
    assert (status, "Retrying" in log) == (0, True)


def test_nothing_is_printed_by_default():
    script = """
import logging, filler_dist
logging.getLogger("filler_dist.storage.retry").warning("Retrying.")
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).stderr == b""


def test_a_retry_is_logged_without_the_errors_text_or_control_characters(caplog):
    fail_once("in\x1b[2J.zarr")
    (record,) = caplog.records
    assert (record.name, record.levelname) == ("filler_dist.storage.retry", "WARNING")
    assert record.message.startswith("Cannot read 'in\\x1b[2J.zarr' (ConnectionResetError). ")
    assert "hunter2" not in caplog.text


def test_two_clients_log_a_workers_retry_once(client, caplog):
    with Client(client.scheduler.address, set_as_default=False) as second:
        for one in (client, second):
            workers = Workers(one, Reporter(False))
        list(mapped(workers, fail_once, ["here"]))
        client.run(int)
    assert caplog.text.count("Cannot read 'here'") == 1


def test_a_worker_in_this_process_logs_a_retry_once():
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    script = f"""
import logging, time
from tests.cli.test_logging import Client, Reporter, Workers, fail_once, mapped
logging.basicConfig()
with Client(processes=False, n_workers=1, **{local}) as client:
    list(mapped(Workers(client, Reporter(False)), fail_once, ["here"]))
    time.sleep(0.3)
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert run.stderr.count("Cannot read 'here'") == 1


def test_stages_in_memory_are_logged(caplog):
    with caplog.at_level(logging.INFO, "filler_dist"):
        Imputer("filler", steps=2).fit_transform(hide(curve()))
    assert {"Fit", "Fill"} <= {getattr(record, "stage", None) for record in caplog.records}
    assert "Fit: took" in caplog.text
