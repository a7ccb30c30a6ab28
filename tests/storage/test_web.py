"""Inputs behind Python's own web server, which is also made to refuse and to fail."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import xarray as xr

from filler_dist import InputError, JobError
from filler_dist.errors import StorageError
from filler_dist.storage import retry
from tests.support.helpers import curve, hide, mean_filled, stored, write_array, write_dataset

GAPPY = hide(curve(200, 4))
GAPPY[50:100] = np.nan  # a chunk that is never written


class Handler(SimpleHTTPRequestHandler):
    def send_head(self):
        if status := self.server.refusal(self.path):
            return self.send_error(status)
        return super().send_head()

    def send_error(self, code, *args):
        super().send_error(self.server.absent if code == 404 else code)

    def log_message(self, *args):
        pass


@pytest.fixture
def server(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.refusal, server.absent = lambda path: None, 404
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def write(path, shards=None, **options):
    encoding = {"data": {"chunks": (50, 4)} | ({"shards": shards} if shards else {})}
    return write_dataset(path, {"data": (("row", "f"), GAPPY)}, encoding=encoding, **options)


STORES = {
    "format 3": write,
    "format 2": partial(write, zarr_format=2),
    "shards, which need ranges": partial(write, shards=(200, 4)),
    "a bare array": partial(write_array, values=GAPPY, chunks=(50, 4), fill_value=np.nan),
}


@pytest.mark.parametrize("absent", [404, 403])
@pytest.mark.parametrize("kind", STORES)
def test_a_store_is_read(impute, server, source, out, kind, absent):
    STORES[kind](source)
    if absent == 403:
        server.absent, server.refusal = 403, lambda path: path.endswith(".zarr") and 403
    impute(f"{server.url}/in.zarr", out)
    np.testing.assert_allclose(stored(out), mean_filled(GAPPY), rtol=1e-6)
    assert impute(f"{server.url}/in.zarr/", out).already_finished


def test_a_folders_page_serves_for_consolidated_metadata(impute, verify, server, source, out):
    write(source, consolidated=False)
    impute(f"{server.url}/in.zarr", out)
    np.testing.assert_allclose(stored(out), mean_filled(GAPPY), rtol=1e-6)
    assert verify(f"{server.url}/in.zarr", out).ok


@pytest.mark.parametrize("name", ["in.zarr", "in.nc"])
def test_a_busy_server_is_asked_again(impute, server, source, out, name):
    def busy_at_first(path):
        asked.append(path)
        return asked.count(path) <= 2 and 503  # fsspec tries HEAD, and then GET

    xr.open_zarr(write(source)).to_netcdf(source.with_suffix(".nc"))
    asked, server.refusal = [], busy_at_first
    impute(f"{server.url}/{name}", out)
    np.testing.assert_allclose(stored(out), mean_filled(GAPPY), rtol=1e-6)


@pytest.mark.parametrize(
    ("status", "said"),
    [(401, r"denied \(HTTP 401\)"), (403, r"denied \(HTTP 403\)"), (404, "There is nothing at")],
)
def test_a_refusal_is_called_by_its_name(impute, server, out, status, said):
    server.refusal = lambda path: status
    with pytest.raises(InputError, match=said):
        impute(f"{server.url}/in.zarr", out)


@pytest.mark.parametrize("fill_value", [np.nan, 0])  # with 0, the job looks for unwritten chunks
@pytest.mark.parametrize("absent", [404, 403])
def test_a_denied_chunk_is_not_taken_for_gaps(impute, server, source, out, absent, fill_value):
    def refusal(path):
        """One chunk is closed or, where that looks like absence, all from then on."""
        asked.append(path)
        return "/in.zarr/c/3/0" in (asked if absent == 403 else [path]) and 403

    write_array(source, GAPPY, chunks=(50, 4), fill_value=fill_value)
    asked, server.refusal, server.absent = [], refusal, absent
    with pytest.raises(JobError, match=r"c/\d/0: Access denied"):
        impute(f"{server.url}/in.zarr", out)


def test_a_web_server_is_no_output(impute, server, source):
    with pytest.raises(InputError, match="only read"):
        impute(write(source), f"{server.url}/out.zarr")


class HttpError(Exception):
    """As gcsfs has it."""

    def __init__(self, code):
        self.code = code


@pytest.mark.parametrize("error", [OSError("Forbidden: b/lab/o\nNo access."), HttpError(401)])
def test_a_refusal_by_google_cloud_storage_is_not_retried(error):
    errors = [error, HttpError(429), HttpError(503)]

    def fail():
        raise errors.pop()

    with pytest.raises(StorageError, match="Cannot read here: Access denied"):
        retry.retried("read", "here", fail)
