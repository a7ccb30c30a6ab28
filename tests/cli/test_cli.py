"""The command: its output, and what bad input gets."""

import io
import json
import subprocess
import sys

import numpy as np
import pytest
import torch
import zarr

from filler_dist import Imputer
from filler_dist.display import progress
from tests.support.helpers import (
    curve,
    hide,
    mean_filled,
    snapshot,
    stored,
    write_array,
    write_dataset,
)


@pytest.fixture
def gappy(source):
    write_array(source, values := hide(curve()))
    return values


def test_inspect_fit_and_impute(filler, gappy, out):
    status, text, _ = filler("inspect in.zarr")
    assert status == 0
    assert f"{np.nanmean(gappy[:, 0].astype(float)):.6g}" in text

    status, text, _ = filler("fit in.zarr model --method filler --steps 30")
    assert status == 0
    assert "Informed by     data" in text

    status, text, log = filler("impute in.zarr out.zarr --model model --search paper --json")
    summary = json.loads(text)
    assert (status, summary["filled"], summary["devices"]) == (0, np.isnan(gappy).sum(), ["cpu"])
    assert "Dashboard: http://127.0.0.1:" in log
    expected = Imputer.load("model").set_params(search="paper").transform(gappy)
    np.testing.assert_allclose(stored(out), expected, atol=1e-2)


def test_guided_is_the_default(filler, gappy):
    _, text, log = filler("impute in.zarr out.zarr --steps 5 --json --quiet")
    assert (json.loads(text)["fits"][0]["method"], log) == ("guided", "")


def test_overwrite_replaces_an_output_wholly(filler, gappy, out):
    filler("impute in.zarr out.zarr --method mean --max-missing 0.5")
    assert filler("impute in.zarr out.zarr --method mean --overwrite")[0] == 0
    assert not (out / "discarded").exists()
    np.testing.assert_array_equal(stored(out), mean_filled(gappy))


def test_a_log_gets_plain_lines_with_a_rate_and_the_time_left(filler, gappy, monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 1e-9)
    monkeypatch.setattr(progress, "LOG_SECONDS", 0)
    *_, log = filler("impute in.zarr out.zarr --method filler --steps 40")
    assert "\r" not in log
    for stage in ("Survey: 100% (1 of 1)", "Fit: 100% (40 of 40)", "Fill: 100% (1 of 1)"):
        assert any(line.startswith(stage) and line.endswith("left") for line in log.splitlines())


def test_a_name_that_the_outputs_encoding_lacks_is_escaped(filler, tmp_path, monkeypatch):
    (tmp_path / "in.csv").write_text("höhe,b\n1,2\n,3\n4,5\n", encoding="utf-8")
    monkeypatch.setattr(sys, "stdout", pipe := io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert filler("inspect in.csv")[0] == 0
    pipe.seek(0)
    assert r"h\xf6he" in pipe.read()


def test_names_cannot_steer_the_terminal(filler, source):
    write_dataset(source, {"x": (("row", "f"), [[np.nan, 1]])}, coords={"f": ["\x1b[2Jgone", "b"]})
    for line in ("inspect in.zarr", "impute in.zarr out.zarr --method mean"):
        _, text, _ = filler(line)
        assert "\\x1b[2Jgone" in text
        assert "\x1b" not in text


BAD_INPUT = {
    "impute nowhere.zarr out.zarr": "nothing at",
    "impute folder out.zarr": "not a Zarr store",
    "impute photo.png out.zarr": "not a Zarr store",
    "impute broken.zarr out.zarr": "not a Zarr store that can be read",
    "impute ftp://me:hunter2@127.0.0.1/in.zarr out.zarr": "A URL with a password",
    "impute in.zarr http://127.0.0.1/out.zarr?signature=hunter2": "A URL with a password",
    "impute hunter2://bucket/in.zarr out.zarr": "one of fsspec's protocols",
    "impute in.zarr out.zarr --storage-option hunter2": "takes KEY=VALUE",
    "impute in.zarr out.zarr --var salt": "Choose from: data",
    "impute in.zarr out.zarr --sample-dims time": "Choose from: dim_0, dim_1",
    "impute in.zarr out.zarr --label y": "--label names 'y'",
    "impute in.zarr out.zarr --missing x=1": "--missing names 'x'",
    "impute in.zarr out.zarr --missing none": "takes a number",
    "impute in.zarr out.zarr --fit-rows 500:600": "within 0:400",
    "impute in.zarr out.zarr --max-missing 20": "from 0 to 1",
    "impute in.zarr out.zarr --method knn": "guided, filler, linear, mean",
    "impute in.zarr out.zarr --sample-size big": "such as 500MB",
    "impute in.zarr out.zarr --sample-size 10": "two rows at least",
    "impute in.zarr out.zarr --steps 0": "whole number from 1",
    "impute in.zarr out.zarr --workers 2": "size a local cluster",
    "impute in.zarr out.zarr --scheduler nowhere": "neither a scheduler file",
    "impute in.zarr out.zarr --drop-discarded": "needs a CSV",
    "impute in.zarr out.csv": "Only a table",
    "impute in.zarr out.npy": "cannot be written",
    "impute infinite.zarr out.zarr": "--missing=-inf",
    "impute empty.zarr out.zarr": "has no rows",
    "impute wide.zarr out.zarr": "at most 65,536",
    "impute in.zarr out.zarr --model nowhere": "no model file",
    "impute in.zarr out.zarr --model photo.png": "damaged",
    "impute in.zarr out.zarr --model narrow.model": "other columns",
    "impute in.zarr done.zarr": "--method was mean and is now guided",
    "impute in.zarr folder --overwrite": "did not write it",
    "impute in.zarr empty.zarr --overwrite": "did not write it",
    "impute in.zarr in.zarr --overwrite": "is the input",
    "impute in.zarr link.zarr --overwrite": "is the input",
    "impute in.zarr in.zarr/out": "lies inside the input",
    "impute done.zarr/data done.zarr --overwrite": "holds the input",
    "impute in.zarr photo.png/out.zarr": "no folder",
    "fit in.zarr narrow.model": "pass --overwrite",
    "fit in.zarr photo.png --overwrite": "did not write it",
    "fit in.zarr in.zarr/model": "lies inside the input",
    "inspect nowhere.zarr": "nothing at",
}
if not torch.cuda.is_available():
    BAD_INPUT["impute in.zarr out.zarr --device cuda"] = "needs a GPU"


@pytest.fixture(scope="module")
def clutter(tmp_path_factory, impute):
    folder = tmp_path_factory.mktemp("bad")
    write_array(folder / "in.zarr", hide(curve()))
    write_array(folder / "infinite.zarr", np.array([[1, -np.inf]]))
    write_array(folder / "empty.zarr", np.empty((0, 3)), chunks=(1, 3))
    zarr.create_array(folder / "wide.zarr", shape=(10**6, 2**16 + 1), dtype="f4")
    impute(folder / "in.zarr", folder / "done.zarr")
    Imputer("mean").fit(curve(columns=3)).save(folder / "narrow.model")
    (folder / "link.zarr").symlink_to("in.zarr")
    (folder / "photo.png").write_bytes(b"\x89PNG")
    for name, file in (("folder", "thesis.tex"), ("broken.zarr", "zarr.json")):
        (folder / name).mkdir()
        (folder / name / file).write_text("{")
    return folder


@pytest.mark.parametrize(("line", "cause"), BAD_INPUT.items())
def test_bad_input_gets_one_line_and_changes_nothing(filler, clutter, monkeypatch, line, cause):
    monkeypatch.chdir(clutter)
    before = snapshot(clutter)
    status, text, log = filler(f"{line} --quiet")
    assert (status, text) == (2, "")
    assert cause in log
    assert log.count("\n") == 1
    assert "hunter2" not in log
    assert snapshot(clutter) == before


def test_help_and_jobs_import_only_what_they_need():
    script = """
import sys, numpy
import filler_dist.cli
assert not {"torch", "dask", "distributed", "xarray", "sklearn"} & sys.modules.keys()
import filler_dist.api.jobs
assert not {"pandas", "pyarrow", "xarray", "sklearn"} & sys.modules.keys()
filler_dist.Imputer("mean").fit_transform(numpy.array([[1], [numpy.nan]]))
print("torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
