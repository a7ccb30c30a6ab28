"""URLs, storage options and failing stores. tests/services has the tests against real S3."""

import errno

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from filler_dist import InputError, JobError, status
from filler_dist.checkpoint.identity import Fingerprint
from filler_dist.errors import StorageError
from filler_dist.storage import retry
from filler_dist.storage.paths import PathResolver, parse_storage_options
from tests.support import flaky
from tests.support.helpers import curve, hide, mean_filled, stored, write_dataset
from tests.support.interrupts import contents, times

GAPPY = hide(curve())


@pytest.fixture(autouse=True, scope="module")
def protocol(client):
    flaky.register()
    client.run(flaky.register)


@pytest.fixture
def source(source, tune):
    tune(block_rows=100)
    chunks = {"x": {"chunks": (50, 8)}}
    return write_dataset(source, {"x": (("row", "f"), GAPPY)}, encoding=chunks)


def test_passing_errors_change_nothing(impute, fit, source, out, tmp_path):
    options = {"storage_options": {"failures": 0.1, "password": "hunter2"}}
    fit(f"flaky://{source}", f"flaky://{tmp_path}/model", method="mean", **options)
    summary = impute(
        f"flaky://{source}", f"flaky://{out}", model=f"flaky://{tmp_path}/model", **options
    )
    impute(source, tmp_path / "calm", model=tmp_path / "model")
    assert contents(out) == contents(tmp_path / "calm")
    written = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert b"hunter2" not in b"".join(written) + repr(summary).encode()


def test_a_full_disk_is_named_and_the_job_goes_on_when_there_is_room(impute, source, out):
    with pytest.raises(JobError, match=r"x\[300:400, :\].*out.zarr/x/c/6/0: No space left"):
        impute(source, f"flaky://{out}", storage_options={"room": 6})
    first = times(out / "x/c/0")
    assert (len(first), status(out).state) == (1, "stopped")
    impute(source, f"flaky://{out}")
    assert times(out / "x/c/0") == first
    np.testing.assert_array_equal(stored(out, "x"), mean_filled(GAPPY))


def test_files_go_in_and_out_through_urls(impute, verify, source, tmp_path):
    xr.open_zarr(source).to_netcdf(tmp_path / "in.nc")
    for number in (1, 2):
        (folder := tmp_path / f"parts/year={number}").mkdir(parents=True)
        pd.DataFrame({"a": [1.0, np.nan, 2 * number]}).to_parquet(folder / "0.parquet")
    url = f"flaky://{tmp_path}"
    impute(f"{url}/i*.nc", f"{url}/out.nc")
    np.testing.assert_array_equal(xr.load_dataset(tmp_path / "out.nc")["x"], mean_filled(GAPPY))
    assert impute(f"{url}/i*.nc", f"{url}/out.nc").already_finished
    impute(f"{url}/parts", f"{url}/out.csv")
    impute(tmp_path / "parts", tmp_path / "local.csv")
    assert (tmp_path / "out.csv").read_text() == (tmp_path / "local.csv").read_text()
    assert verify(f"{url}/parts", f"{url}/out.csv").ok


def test_a_refusal_is_not_retried(impute, source, out):
    with pytest.raises(InputError, match=r"Access denied.*credentials"):
        impute(f"flaky://{source}", out, storage_options={"password": "wrong"})


def test_waits_grow_and_come_to_an_end(monkeypatch):
    waits = []

    def fail():
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(
        retry, "time", type("Clock", (), {"sleep": waits.append, "monotonic": lambda: sum(waits)})
    )
    with pytest.raises(StorageError, match=r"Cannot read here: Input/output error\."):
        retry.retried("read", "here", fail)
    assert sum(waits[:-1]) <= retry.PATIENCE_SECONDS < sum(waits)
    assert waits[0] <= 0.1 < max(waits) <= retry.LONGEST_WAIT_SECONDS


def test_options_go_only_to_their_own_url():
    resolve = PathResolver({"in:password": "a", "out:password": "b"})
    assert resolve("flaky:///in", "in").storage_options["password"] == "a"
    assert "password" not in resolve("flaky:///model", "model").storage_options
    resolve = PathResolver({"password": "a"})
    resolve("flaky:///in", "in")
    with pytest.raises(InputError, match="several kinds"):
        resolve("memory://out", "out")


def test_option_values_keep_their_meaning():
    texts = [
        "anon=True",
        "port=22",
        "secret=0123=/",
        "key=42",
        'in:client_kwargs={"verify": false}',
    ]
    assert parse_storage_options(texts) == {
        "anon": True,
        "port": 22,
        "secret": "0123=/",
        "key": "42",
        "in:client_kwargs": {"verify": False},
    }


FILES = st.dictionaries(st.sampled_from(["0", "1", "c/0", "c/1"]), st.integers(0, 2))


@given(FILES, FILES)
def test_a_fingerprint_differs_exactly_when_the_objects_do(tmp_path_factory, before, after):
    folder = tmp_path_factory.mktemp("store")
    (folder / "c").mkdir()
    for name, size in before.items():
        (folder / name).write_bytes(bytes(size))
    fingerprint = Fingerprint.from_bytes(Fingerprint.of([folder]).to_bytes())
    touched = {name for name in before | after if before.get(name) != after.get(name)}
    for name in touched:
        (folder / name).write_bytes(bytes(after[name])) if name in after else (
            folder / name
        ).unlink()
    (folder / ".DS_Store").touch()
    assert bool(fingerprint.changes([folder])) == bool(touched)
    assert not fingerprint.changes([folder], [str(folder / name) for name in touched])
