"""On a real S3 server, a job removes its own objects, all of them, and no others."""

import threading
import uuid
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import xarray as xr

from filler_dist import InputError, JobError, status
from filler_dist.storage import objects
from filler_dist.storage.paths import absolute
from tests.support.helpers import curve, hide, mean_filled, write_array

GAPPY = hide(curve(200))


@pytest.fixture
def root(s3):
    return absolute(s3.url(uuid.uuid4().hex), s3.storage_options)


@pytest.fixture
def reach(s3):
    return {"storage_options": s3.storage_options}


@pytest.fixture
def source(source):
    return write_array(source, GAPPY, chunks=(50, 8))


def filled(url, reach):
    return xr.open_zarr(str(url), chunks=None, **reach)["data"].to_numpy()


@pytest.mark.parametrize("name", ["run[1]", "run?", "run*"])
def test_a_key_is_no_pattern(impute, verify, source, root, reach, name):
    impute(source, root / "run1/o.zarr", **reach)
    before = set(objects.walk(root / "run1"))
    out = f"{root}/{name}/o.zarr"
    impute(source, out, max_missing=1, **reach)
    impute(source, out, overwrite=True, **reach)
    assert set(objects.walk(root / "run1")) == before
    assert not any(
        objects.exists(root / name / "o.zarr" / x) for x in ("discarded", ".filler/journals")
    )
    assert verify(source, out, **reach).ok


def test_files_go_in_and_out_of_a_folder_with_brackets(impute, root, reach):
    objects.write(root / "a[1]/day[1].csv", b"x,y\n1.5,1\n,2\n3.5,3\n")
    objects.write(root / "a1/day1.csv", b"x,y\n9,9\n")
    impute(f"{root}/a[1]/day*.csv", f"{root}/a[1]/out[1].csv", **reach)
    assert objects.read(root / "a[1]/out[1].csv") == b"x,y\n1.5,1\n2.5,2\n3.5,3\n"


def test_a_users_object_stops_overwrite(impute, source, root, reach):
    impute(source, out := root / "o.zarr", **reach)
    objects.write(out / "data/notes.txt", b"mine")
    before = set(objects.walk(root))
    with pytest.raises(InputError, match=r"holds data/notes\.txt"):
        impute(source, out, overwrite=True, **reach)
    assert set(objects.walk(root)) == before


def test_an_alias_of_the_input_is_no_output(impute, source, root, reach):
    impute(source, out := root / "o.zarr", **reach)
    options = {f"{role}:{k}": x for k, x in root.storage_options.items() for role in ("in", "out")}
    with pytest.raises(InputError, match="is the input"):
        impute(out, f"s3a://{out.path}", overwrite=True, storage_options=options)


def test_a_delta_table_is_found_above_a_pattern(impute, root, reach, out):
    for name in ("t/_delta_log/0.json", "t/year=1/old.parquet"):
        objects.write(root / name, b"{}")
    with pytest.raises(InputError, match="Delta Lake"):
        impute(f"{root}/t/year=1/*.parquet", out, **reach)


@pytest.fixture
def relay(s3):
    """Answers a bulk delete of chunks with the next of its `codes`, as S3 does for a held key."""

    class Handler(BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if self.command == "POST" and b"/data/c/1/0<" in body and server.codes:
                error = f"<Key>data/c/1/0</Key><Code>{server.codes.pop()}</Code>"
                content = f"<DeleteResult><Error>{error}</Error></DeleteResult>".encode()
                code, headers = 200, {}
            else:
                real = HTTPConnection(s3.endpoint.removeprefix("http://"))
                real.request(self.command, self.path, body, dict(self.headers))
                answer = real.getresponse()
                code, headers, content = answer.status, dict(answer.getheaders()), answer.read()
                headers.pop("Transfer-Encoding", None)
                real.close()
            self.send_response_only(code)
            for name, value in ({"Content-Length": len(content)} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        protocol_version = "HTTP/1.1"
        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_a_refused_key_fails_the_job_and_a_passing_error_does_not(
    impute, s3, source, root, reach, relay
):
    impute(source, out := f"{root}/o.zarr", standardize=True, **reach)
    options = s3.storage_options | {"endpoint_url": f"http://127.0.0.1:{relay.server_port}"}
    relay.codes = ["AccessDenied"]
    with pytest.raises(JobError, match=r"Cannot remove .*data/c/1/0 \(AccessDenied\)"):
        impute(source, out, overwrite=True, storage_options=options)
    assert status(out, **reach).state == "stopped"
    relay.codes = ["InternalError"]
    impute(source, out, overwrite=True, storage_options=options)
    assert not relay.codes
    np.testing.assert_allclose(filled(out, reach), mean_filled(GAPPY), rtol=1e-6)
