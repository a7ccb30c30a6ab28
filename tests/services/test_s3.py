"""Jobs on a real S3 server, on loopback."""

import json
import os
import subprocess
import sys
import uuid

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from zarr.storage import FsspecStore

import filler_dist
from benchmarks import faults
from filler_dist import InputError, JobError
from filler_dist.checkpoint import locking
from filler_dist.display.progress import Reporter
from filler_dist.storage import objects
from filler_dist.storage.paths import absolute
from tests.services.relay import spoiling
from tests.support.helpers import curve, hide, mean_filled, write_dataset
from tests.support.interrupts import interrupted

GAPPY = hide(curve(1200))


@pytest.fixture
def root(s3):
    return absolute(s3.url(uuid.uuid4().hex), s3.storage_options)


@pytest.fixture
def reach(s3, tune):
    tune(block_rows=100)
    return {"storage_options": s3.storage_options}


def write(root, reach, chunks=(100, 8), **options):
    encoding = {"x": {"chunks": chunks} | options.pop("encoding", {})}
    variables, url = {"x": (("row", "f"), GAPPY)}, f"{root}/in.zarr"
    return write_dataset(url, variables, encoding=encoding, **reach, **options)


def filled(url, reach):
    return xr.open_zarr(url, chunks=None, **reach)["x"].to_numpy()


def everything(root):
    return b"".join(objects.read(root / entry.name) or b"" for entry in objects.walk(root))


@pytest.mark.parametrize(
    "layout", [{"zarr_format": 2}, {"chunks": (50, 4), "encoding": {"shards": (200, 8)}}]
)
def test_a_stopped_job_goes_on_and_its_output_verifies(impute, verify, s3, root, reach, layout):
    source, out = write(root, reach, **layout), f"{root}/out.zarr"
    with interrupted("Fill", 2):
        impute(source, out, **reach)
    with pytest.raises(FileNotFoundError):
        filled(out, reach)
    assert filler_dist.status(out, **reach).state == "stopped"
    assert s3.secret.encode() not in everything(root)
    impute(source, out, **reach)
    np.testing.assert_array_equal(filled(out, reach), mean_filled(GAPPY))
    assert verify(source, out, **reach).ok
    assert impute(source, out, **reach).already_finished
    left = {entry.name for entry in objects.walk(root / "out.zarr/.filler")}
    assert left == {"fingerprint", "ledger.npz", "manifest.json", "model.safetensors"}


def test_lost_answers_and_a_busy_server_change_nothing(impute, s3, root, reach):
    source, out = write(root, reach), f"{root}/out.zarr"
    with spoiling(s3.endpoint, 0.1) as (endpoint, fates):
        impute(source, out, storage_options=s3.storage_options | {"endpoint_url": endpoint})
    assert len(fates) == 4
    np.testing.assert_array_equal(filled(out, reach), mean_filled(GAPPY))


def test_a_changed_etag_is_refused_and_overwrite_starts_over(impute, root, reach):
    source, out = write(root, reach), f"{root}/out.zarr"
    with interrupted("Fill", 2):
        impute(source, out, max_missing=1, **reach)
    objects.write(root / "in.zarr/x/c/1/0", objects.read(root / "in.zarr/x/c/0/0"))
    with pytest.raises(InputError, match=r"changed: s3://\S+/in.zarr/x/c/1/0"):
        impute(source, out, max_missing=1, **reach)
    impute(source, out, overwrite=True, **reach)
    np.testing.assert_array_equal(filled(out, reach), mean_filled(filled(source, reach)))
    assert not objects.exists(root / "out.zarr/discarded")


def test_what_is_not_ours_is_never_replaced(impute, root, reach):
    source = write(root, reach)
    objects.write(root / "theirs/notes.txt", b"mine")
    for name, cause in [("theirs", "did not write it"), ("in.zarr/x", "lies inside the input")]:
        with pytest.raises(InputError, match=cause):
            impute(source, f"{root}/{name}", overwrite=True, **reach)
    with pytest.raises(InputError, match="nothing at"):
        impute(f"{root}/in.zar", f"{root}/out.zarr", **reach)
    assert [entry.name for entry in objects.walk(root / "theirs")] == ["notes.txt"]


def test_a_second_job_is_refused(impute, root, reach):
    source, out = write(root, reach), root / "out.zarr"
    with locking.hold(out / ".filler/leases", out, Reporter(False)):  # noqa: SIM117
        with pytest.raises(JobError, match="Another job is writing"):
            impute(source, str(out), **reach)


def test_tall_chunks_are_staged_in_the_bucket(impute, root, reach, tune):
    tune(task_bytes=40_000)
    impute(write(root, reach, chunks=(1200, 1)), f"{root}/out.zarr", **reach)
    np.testing.assert_array_equal(filled(f"{root}/out.zarr", reach), mean_filled(GAPPY))


def test_files_in_and_out(impute, verify, root, reach, tmp_path):
    xr.Dataset({"x": (("row", "f"), GAPPY)}).to_netcdf(tmp_path / "in.nc")
    objects.publish(tmp_path / "in.nc", root / "in.nc")
    impute(f"{root}/in.nc", f"{root}/out.zarr", **reach)
    np.testing.assert_array_equal(filled(f"{root}/out.zarr", reach), mean_filled(GAPPY))

    for number, rows in enumerate(["1,x\n,y\n", "3,x\n5,\n"]):
        objects.write(root / f"part {number}.csv", f"a,b\n{rows}".encode())
    job = f"{root}/part*.csv", f"{root}/out.parquet"
    impute(*job, **reach)
    table = pd.read_parquet(objects.fetch(root / "out.parquet", tmp_path))
    assert table.to_dict("list") == {"a": [1, 3, 3, 5], "b": ["x", "y", "x", "x"]}
    assert impute(*job, **reach).already_finished
    assert verify(*job, **reach).ok
    assert not objects.exists(root / ".out.parquet.filler")


def test_an_imputer_is_saved_and_loaded(root, reach):
    imputer = filler_dist.Imputer("mean").fit(GAPPY)
    imputer.save(f"{root}/model", **reach)
    loaded = filler_dist.Imputer.load(f"{root}/model", **reach)
    np.testing.assert_array_equal(loaded.transform(GAPPY), mean_filled(GAPPY))


def test_a_listing_of_several_pages_is_whole(root):
    root.fs.pipe({f"{root.path}/c/{n}": b"x" for n in range(1100)})
    assert len({entry.name for entry in objects.walk(root)}) == 1100
    objects.remove_tree(root)
    assert not objects.exists(root)


def command(*args, **environ):
    clean = {name: x for name, x in os.environ.items() if not name.startswith("AWS_")}
    loud = {"AWS_EC2_METADATA_DISABLED": "true", "DASK_LOGGING__DISTRIBUTED": "debug"}
    words = [sys.executable, "-m", "filler_dist", *map(str, args)]
    return subprocess.run(words, env=clean | loud | environ, capture_output=True, text=True)


def test_the_command_takes_options_or_the_environment_and_tells_no_secret(s3, root, reach):
    source, model, out = write(root, reach), f"{root}/model.safetensors", f"{root}/out.zarr"
    options = [f"--storage-option={key}={value}" for key, value in s3.storage_options.items()]
    local = "--workers=1", "--json"
    runs = [
        command("fit", source, model, "--method=filler", "--steps=5", *local, *options),
        command("impute", source, out, "--model", model, *local, **s3.environ),
        command("status", out, *options),
        command("inspect", source, *options, f"--storage-option=secret={s3.secret}!"),
    ]
    assert [run.returncode for run in runs] == [0, 0, 0, 2]
    assert json.loads(runs[1].stdout)["filled"] == np.isnan(GAPPY).sum()
    assert "credentials" in runs[3].stderr
    said = "".join(run.stdout + run.stderr for run in runs)
    assert s3.secret.encode() not in said.encode() + everything(root)
    assert "Unclosed" not in said


def test_no_secret_is_in_what_the_scheduler_shows(client, impute, s3, root, reach):
    impute(write(root, reach), f"{root}/out.zarr", **reach)
    scheduler = client.cluster.scheduler
    shown = repr([scheduler.transition_log, client.get_events(), client.get_worker_logs()])
    assert "filler fill" in shown
    assert s3.secret not in shown


def test_a_job_outlives_its_client_and_a_worker(s3, root):
    plan = {"fill": "client", "copy": "worker"}
    *kills, end = faults.trial(root, s3.environ, [plan], ("--method", "mean"), blocks=12)
    assert [kill["victim"] for kill in kills] == list(plan.values())
    assert not any(kill["unfinished_opened"] or kill["redone"] for kill in kills)
    assert end == {"identical": True, "redone": 0}


def test_a_store_object_counts_as_its_path_and_a_dataset_guards_its_store(impute, root, reach):
    source, out = write(root, reach), f"{root}/out.zarr"
    impute(FsspecStore.from_url(source, read_only=True, **reach), out, **reach)
    np.testing.assert_allclose(filled(out, reach), mean_filled(GAPPY), rtol=1e-6)
    assert impute(source, out, **reach).already_finished
    with pytest.raises(InputError, match="is the input"):
        impute(xr.open_zarr(out, **reach)[["x"]], out, overwrite=True, **reach)
    impute(xr.open_zarr(source, **reach) + 1, out, overwrite=True, **reach)
    np.testing.assert_allclose(filled(out, reach), mean_filled(GAPPY + 1), atol=1e-6)
