"""Tables that are read and written in place on a real S3 server, on loopback."""

import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import filler_dist
from benchmarks import faults
from filler_dist import InputError
from filler_dist.storage import objects
from filler_dist.storage.paths import absolute
from tests.services.relay import spoiling
from tests.support.helpers import hide
from tests.support.interrupts import at_log, contents, interrupted
from tests.support.lakes import FRAME, filled_frame, write_lake
from tests.support.readers import READERS, opened

KINDS = pytest.mark.parametrize("kind", ["parquet", "csv"])


@pytest.fixture
def root(s3):
    return absolute(s3.url(uuid.uuid4().hex), s3.storage_options)


@pytest.fixture
def reach(s3, tune):
    tune(piece_cells=200, piece_bytes=1000, block_rows=30)
    return {"storage_options": s3.storage_options}


def files(folder):
    return {entry.name: objects.read(folder / entry.name) for entry in objects.walk(folder)}


def tops(folder):
    return {entry.name.partition("/")[0] for entry in objects.walk(folder)}


def downloaded(folder, home):
    copy = home / uuid.uuid4().hex
    for name, data in files(folder).items():
        objects.write(copy / name, data)
    return copy


@KINDS
def test_a_folder_comes_out_as_on_a_disk_and_nothing_is_staged(
    impute, verify, root, reach, tmp_path, monkeypatch, kind
):
    lake, out, scratch = write_lake(root / "lake", kind), root / "filled", tmp_path / "scratch"
    asked, kept, call = [], set(), type(root.fs)._call_s3

    def noted(self, method, *args, **request):
        asked.append((method, request.get("Key", "")))
        return call(self, method, *args, **request)

    def look(record):
        kept.update(entry.name for entry in objects.walk(root / ".filled.filler/journals"))
        assert not scratch.exists()

    with monkeypatch.context() as patch, at_log(look, stage="Commit"):
        patch.setattr(type(root.fs), "_call_s3", noted)
        impute(lake, out, scratch=scratch, **reach)
        found = verify(lake, out, scratch=scratch, **reach)
    assert (found.faults, found.unchecked) == ([], [])
    read_by_client = [key for method, key in asked if method == "get_object"]
    assert read_by_client
    assert not [key for key in read_by_client if "/lake/" in key or "/pieces/" in key]
    assert {name.split("/")[1] for name in kept if name.count("/") > 1} == {"pieces", "stages"}

    impute(write_lake(tmp_path / "lake", kind), tmp_path / "filled")
    assert files(out) == contents(tmp_path / "filled")
    assert tops(root) == {".filled.filler.json", "filled", "lake"}


@KINDS
def test_a_stopped_job_does_not_open_and_redoes_no_piece(impute, root, reach, tmp_path, kind):
    lake, out, written = write_lake(root / "lake", kind), root / "filled", {}
    for stage, after in [("Fill", 3), ("Clear", 0), ("Publish", 0)]:
        with interrupted(stage, after, is_exact=False):
            impute(lake, out, **reach)
        assert opened(downloaded(out, tmp_path), kind) == {}
        assert filler_dist.status(out, **reach).state == "stopped"
        names = (x for x in root.fs.find(root.path) if "/pieces/" in x)
        now = {name: root.fs.modified(name) for name in names}
        assert len(now) >= 3
        assert written.items() <= now.items()
        written = now
    impute(lake, out, **reach)
    tables = opened(downloaded(out, tmp_path), kind)
    assert tables.keys() == READERS.keys()
    frame = tables["pyarrow"].sort_by("id").to_pandas()
    pd.testing.assert_frame_equal(frame[FRAME.columns], filled_frame())
    assert impute(lake, out, **reach).already_finished


def test_overwrite_removes_only_its_own_files(impute, root, reach):
    impute(lake := write_lake(root / "lake", "csv"), out := root / "filled", **reach)
    objects.remove_tree(lake / "year=2021")
    twin, old = out / "year=2021/part-0.csv", files(out)
    objects.write(twin, objects.read(twin).replace(b"low", b"LOW"))
    with pytest.raises(InputError, match=r"holds year=2021/part-0\.csv, which filler did not"):
        impute(lake, out, overwrite=True, **reach)
    objects.write(twin, old["year=2021/part-0.csv"])
    impute(lake, out, overwrite=True, **reach)
    assert files(out).keys() == files(lake).keys() < old.keys()


def test_a_damaged_file_is_named_and_nothing_written(impute, root, reach):
    lake = write_lake(root / "lake", "parquet")
    objects.write(path := lake / "year=2021/part-0.parquet", objects.read(path)[:-9])
    with pytest.raises(InputError, match=f"{path} is truncated"):
        impute(lake, root / "filled", **reach)
    assert tops(root) == {"lake"}


@pytest.mark.parametrize("name", ["filled", "filled.parquet"])
def test_lost_answers_and_a_busy_server_change_nothing(impute, s3, root, reach, tmp_path, name):
    lake = write_lake(root / "lake", "parquet")
    with spoiling(s3.endpoint, 0.1) as (endpoint, fates):
        options = s3.storage_options | {"endpoint_url": endpoint}
        impute(str(lake), f"{root}/out/{name}", storage_options=options)
    assert len(fates) == 4
    frame = pd.read_parquet(downloaded(root / "out", tmp_path) / name, columns=[*FRAME])
    pd.testing.assert_frame_equal(frame.sort_values("id", ignore_index=True), filled_frame())


def test_one_file_is_joined_across_the_parts_of_an_upload(impute, verify, s3, root, tune):
    tune(piece_cells=2**20)
    values = hide(np.random.default_rng(0).normal(size=(4, objects.PART_BYTES // 24)), 0.01)
    pq.write_table(pa.table([*values], [*"abcd"]), file := pa.BufferOutputStream(), 2**17)
    objects.write(source := root / "in.parquet", file.getvalue().to_pybytes())
    impute(source, out := root / "out.parquet", storage_options=s3.storage_options)
    data = objects.read(out)
    assert len(data) > objects.PART_BYTES
    expected = np.where(np.isnan(values), np.nanmean(values, axis=1, keepdims=True), values)
    np.testing.assert_allclose(pq.read_table(pa.BufferReader(data)).columns, expected, atol=1e-12)
    found = verify(source, out, storage_options=s3.storage_options)
    assert (found.faults, found.unchecked) == ([], [])
    assert tops(root) == {"in.parquet", "out.parquet"}


def test_a_job_outlives_a_worker_and_a_client_that_was_publishing(s3, root):
    plan, method = {"fill": "worker", "publish": "client"}, ("--method", "mean")
    *kills, end = faults.trial(root, s3.environ, [plan], method, blocks=4, kind=faults.ParquetJob)
    assert [kill["victim"] for kill in kills] == list(plan.values())
    assert not any(kill["unfinished_opened"] or kill["redone"] for kill in kills)
    assert end["identical"]
