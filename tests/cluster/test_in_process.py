"""Data that fits one block gets no cluster, and yet a cluster's results."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import threadpoolctl
import torch

import filler_dist
from filler_dist import InputError
from filler_dist.cluster.in_process import InProcess
from filler_dist.display.progress import Reporter
from filler_dist.errors import DamagedInput
from filler_dist.io import formats
from filler_dist.methods.nn import devices
from tests.support import cubes, series
from tests.support.fake_gpu import pretended_gpu
from tests.support.helpers import hide, rough_curve, stored, write_array
from tests.support.interrupts import contents, interrupted

ROWS = hide(rough_curve(200, 5))
FRAME = pd.DataFrame(ROWS, columns=list("abcde")).assign(kind=["x", "y", None, "x"] * 50)
IMAGES = hide(cubes.waves((40, 12, 12)))
CUBE = cubes.labelled(cubes.clouded(cubes.waves()))
QUICK = {"steps": 6, "progress": False}

CASES = {
    "table.csv": (lambda path: FRAME.to_csv(path, index=False), {}),
    "draws.parquet": (FRAME.to_parquet, {"draws": 2}),
    "series.parquet": (series.punched(series.series(300)).to_parquet, {}),
    "line.csv": (series.punched(series.series(300)).to_csv, {"method": "linear"}),
    "images.zarr": (lambda path: write_array(path, IMAGES), {}),
    "rows.zarr": (lambda path: write_array(path, ROWS), {"method": "filler"}),
    "cube.nc": (CUBE.to_netcdf, {}),
}


class Started(Exception):
    pass


@pytest.fixture(autouse=True)
def no_local_cluster(monkeypatch):
    def start(workers):
        raise Started

    monkeypatch.setattr("filler_dist.cluster.clients.local_cluster", start)


@pytest.fixture
def table(tmp_path):
    FRAME.to_csv(path := tmp_path / "in.csv", index=False)
    return path


@pytest.mark.parametrize("name", CASES)
def test_the_model_and_the_fills_are_a_clusters(client, tmp_path, name):
    write, options = CASES[name]
    write(source := tmp_path / name)
    here, there = tmp_path / "here.zarr", tmp_path / "there.zarr"
    summary = filler_dist.impute(source, here, **QUICK | options)
    other = filler_dist.impute(source, there, client=client, **QUICK | options)
    assert (summary.workers, other.workers) == (1, 2)
    assert summary.filled == other.filled > 0
    assert summary.model_sha256 == other.model_sha256
    assert contents(here) == contents(there)
    assert filler_dist.verify(source, here, progress=False).ok


def test_the_other_commands_need_none(table, client):
    assert "kind" in str(filler_dist.inspect(table, progress=False))
    assert filler_dist.fit(table, table.with_name("model"), **QUICK).workers == 1
    options = {"methods": "guided", "rates": 0.2, "patterns": "random", **QUICK}
    here, there = (filler_dist.evaluate(table, client=x, **options) for x in (None, client))
    assert here.to_dict()["families"] == there.to_dict()["families"]


@pytest.mark.parametrize("options", [{"workers": 1}, {"memory_limit": "2GB"}])
def test_a_cluster_that_is_asked_for_starts(table, out, options):
    with pytest.raises(Started):
        filler_dist.impute(table, out, method="mean", **options)


def test_more_cells_than_a_block_get_a_cluster(source, out, tune):
    write_array(source, ROWS)
    tune(block_cells=ROWS.size - 1)
    with pytest.raises(Started):
        filler_dist.impute(source, out, method="mean")
    tune(block_cells=ROWS.size)
    assert filler_dist.impute(source, out, method="mean").workers == 1


def test_more_rows_than_a_block_get_one_only_for_a_model(table, out, tune):
    tune(block_rows=len(FRAME) - 1)
    with pytest.raises(Started):
        filler_dist.impute(table, out, **QUICK)
    assert filler_dist.impute(table, out, method="mean", overwrite=True).workers == 1


def test_a_large_file_is_opened_on_a_cluster(table, out, monkeypatch):
    monkeypatch.setattr(formats, "SMALL_BYTES", table.stat().st_size - 1)
    with pytest.raises(Started):
        filler_dist.impute(table, out, method="mean")


def test_a_table_that_proves_large_goes_on_with_a_local_cluster(
    table, out, tune, monkeypatch, capsys
):
    monkeypatch.undo()
    tune(block_cells=FRAME.size // 3)
    filler_dist.impute(table, out := out.with_suffix(".csv"), method="mean")
    assert "Dashboard: http://127.0.0.1" in capsys.readouterr().err
    expected = FRAME.fillna({"kind": "x", **FRAME.mean(numeric_only=True)})
    pd.testing.assert_frame_equal(pd.read_csv(out), expected, check_dtype=False, atol=1e-5)


def test_a_cluster_carries_on_after_ctrl_c_and_keeps_the_fit(client, source, out, caplog):
    filler_dist.impute(write_array(source, ROWS), whole := out.with_stem("whole"), **QUICK)
    with interrupted("Fill", after=0):
        filler_dist.impute(source, out, **QUICK)
    with caplog.at_level("INFO", "filler_dist"):
        caplog.clear()
        filler_dist.impute(source, out, client=client, **QUICK)
    assert "Fill: begun" in caplog.text
    assert "Fit: begun" not in caplog.text
    assert contents(out) == contents(whole)


def test_every_damaged_chunk_is_named(source, out, tune):
    tune(block_rows=50)
    write_array(source, ROWS, chunks=(50, 5))
    for chunk in ("c/1/0", "c/3/0"):
        (source / chunk).write_bytes(b"torn")
    with pytest.raises(DamagedInput, match="c/1/0 is damaged") as caught:
        filler_dist.impute(source, out, method="mean")
    assert [name[-5:] for name in caught.value.objects] == ["c/1/0", "c/3/0"]


def test_the_callers_settings_change_no_fill_and_are_kept(source, out):
    filler_dist.impute(write_array(source, ROWS), plain := out.with_stem("plain"), **QUICK)
    torch.set_default_dtype(torch.float64)
    try:
        with (
            threadpoolctl.threadpool_limits(2, "blas"),
            devices.torch_threads(3),
            torch.inference_mode(),
            torch.autocast("cpu"),
            torch.device("meta"),
            np.errstate(all="raise"),
        ):
            before = threadpoolctl.threadpool_info()
            filler_dist.impute(source, out, **QUICK)
            assert threadpoolctl.threadpool_info() == before
            assert (torch.get_num_threads(), torch.get_default_dtype()) == (3, torch.float64)
    finally:
        torch.set_default_dtype(torch.float32)
    assert contents(out) == contents(plain)


def test_numpy_has_one_thread_as_on_a_worker():
    def threads(sample, progress):
        pools = threadpoolctl.threadpool_info()
        return {pool["num_threads"] for pool in pools if pool["user_api"] == "blas"}

    with threadpoolctl.threadpool_limits(2, "blas"):
        assert InProcess(Reporter(False)).train(threads, None) == {1}


def test_a_gpu_is_used_and_one_that_fails_spares_the_old_output(source, out, monkeypatch):
    def busy():
        raise RuntimeError("CUDA-capable device(s) is/are busy or unavailable")

    monkeypatch.setattr(devices, "visible_gpus", lambda: ["0"])
    with pretended_gpu():
        summary = filler_dist.impute(write_array(source, ROWS), out, device="cuda", **QUICK)
    assert "Pretend" in str(summary)
    before = stored(out)
    monkeypatch.setattr(devices, "runs_kernels", busy)
    with pytest.raises(InputError, match="busy"):
        filler_dist.impute(source, out, seed=1, overwrite=True, **QUICK)
    np.testing.assert_array_equal(stored(out), before)


def test_the_command_imports_nothing_slow_that_it_does_not_use(table):
    command = [sys.executable, "-X", "importtime", "-m", "filler_dist", "impute", table]
    command += [table.with_stem("out"), "--steps=6"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "filler_dist.methods.guided.lending.model" in imported
    assert not imported & {"torch._dynamo", "sympy", "clevercsv", "scipy", "xarray", "bokeh"}
