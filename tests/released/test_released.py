"""What earlier releases stored still loads, fills as it did, verifies and resumes."""

import fcntl
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from safetensors import safe_open

import filler_dist
from filler_dist import Imputer, InputError
from filler_dist.model.stored import read_settings
from tests.released import ARCHIVES, HOMES, INPUTS, MODELS, OUTPUTS, UNFINISHED
from tests.support.helpers import decoded
from tests.support.interrupts import times

READ_OTHERWISE = "in-ticks.csv", "in-unset.zarr"


@pytest.fixture(params=sorted(ARCHIVES.glob("*.tar.xz")), ids=lambda path: path.name[:-7])
def home(request, monkeypatch):
    HOMES.mkdir(exist_ok=True)
    folder = HOMES / request.param.name.removesuffix(".tar.xz")
    with (HOMES / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # other runs of the tests share the folder
        shutil.rmtree(folder, ignore_errors=True)
        with tarfile.open(request.param) as archive:
            archive.extractall(HOMES, filter="data")
        monkeypatch.chdir(folder)
        yield folder
        shutil.rmtree(folder)


def stored_hash(path):
    with safe_open(path, "numpy") as file:
        return file.metadata()["sha256"]


def assert_same(path, expected):
    """To within what another processor's rounding may change."""
    if path.suffix == ".csv":
        pd.testing.assert_frame_equal(pd.read_csv(path), pd.read_csv(expected))
    else:
        xr.testing.assert_allclose(decoded(path), decoded(expected), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_keeps_its_hash_and_fills_as_before(home, impute, name):
    if (home.name, MODELS[name][0]) == ("0.1.0", "panel"):
        pytest.skip("that release had no series")
    summary = impute(INPUTS[MODELS[name][0]], "now.zarr", model=name)
    assert_same(home / "now.zarr", home / f"by-{Path(name).stem}.zarr")
    assert summary.model_sha256 == stored_hash(name)
    Imputer.load(name).save("again.safetensors")
    assert stored_hash("again.safetensors") == stored_hash(name)


def test_an_output_without_a_ledger_names_the_way_to_append(home, impute):
    if (home / "format3.zarr/.filler/ledger.npz").exists():
        pytest.skip("that release could append")
    job, options = (INPUTS["rows"], "format3.zarr"), {"missing": -999, "append": True}
    assert impute(*job, **options).already_finished
    data = xr.open_zarr(job[0], chunks=None).load()
    dim = max(data.data_vars.values(), key=np.size).dims[0]
    data.isel({dim: [0]}).to_zarr(job[0], append_dim=dim)
    with pytest.raises(InputError, match=r"from release 0\.1\.0 .* `overwrite=True` once"):
        impute(*job, **options)
    impute(*job, **options, overwrite=True)
    data.isel({dim: [1]}).to_zarr(job[0], append_dim=dim)
    assert impute(*job, **options).appended["added"] == 1


@pytest.mark.parametrize("name", OUTPUTS)
def test_an_output_verifies_and_counts_as_finished(home, impute, verify, name):
    kind, options = OUTPUTS[name]
    model = {"model": options["model"]} if "model" in options and ".zarr" not in name else {}
    assert verify(INPUTS[kind], name, **model).faults == []
    assert filler_dist.status(name).state == "finished"
    summary = impute(INPUTS[kind], name, **options)
    assert summary.already_finished
    assert f"Filled {summary.filled:,} of" in str(summary)
    assert not impute(INPUTS[kind], name, overwrite=True, **options).already_finished


@pytest.mark.parametrize("name", [name for name in UNFINISHED if name not in READ_OTHERWISE])
def test_an_unfinished_job_ends_as_it_would_have(home, impute, verify, name):
    kind, options, _ = UNFINISHED[name]
    assert filler_dist.status(name).state == "stopped"
    chunks = {path: at for path, at in times(home / name).items() if ".filler" not in path.parts}
    impute(INPUTS[kind], name, **options)
    assert_same(home / name, home / f"whole-{name}")
    assert verify(INPUTS[kind], name).faults == []
    assert chunks.items() <= times(home / name).items()  # no finished block was written again
    assert chunks or name in ("in-survey.zarr", "in-fill.csv")


@pytest.mark.parametrize("name", READ_OTHERWISE)
def test_a_job_that_misread_its_input_starts_over(home, impute, name):
    kind, options, _ = UNFINISHED[name]
    impute(INPUTS[kind], name, **options)
    impute(INPUTS[kind], f"new-{name}", **options)
    assert_same(home / name, home / f"new-{name}")
    with pytest.raises(AssertionError):
        assert_same(home / name, home / f"whole-{name}")


def test_an_option_that_a_model_lacks_reads_as_it_behaved_then(home):
    table, imputer = pd.read_csv("table.csv"), Imputer.load("mean-table.safetensors")
    assert imputer.circular == ("none",)
    fills = imputer.transform(table).wind_dir[table.wind_dir.isna()]
    np.testing.assert_array_equal(fills, np.rint(table.wind_dir.mean()))


def test_a_model_from_before_series_fills_row_by_row(home):
    table, imputer = pd.read_csv("table.csv"), Imputer.load("guided-table.safetensors")
    timed = table.set_axis(pd.date_range("2024-01-01", periods=len(table)))
    assert imputer.time == ("none",)
    pd.testing.assert_frame_equal(
        imputer.transform(timed).reset_index(drop=True), imputer.transform(table)
    )


def test_what_a_later_release_stored_is_refused(home, impute):
    with pytest.raises(InputError, match=r"lacks: clairvoyant\. Upgrade"):
        read_settings({"method": "mean", "clairvoyant": True})
    manifest, journal = (
        home / "format3.zarr/.filler/manifest.json",
        next(home.glob("in-fill.zarr/.filler/journals/*.json")),
    )
    for path, key in ((manifest, "filler_dist_output"), (journal, "filler_dist_journal")):
        path.write_text(json.dumps(json.loads(path.read_text()) | {key: 99}))
    for name in ("format3.zarr", "in-fill.zarr"):
        with pytest.raises(InputError, match=r"has format 99.*Upgrade"):
            impute("rows.zarr", name, overwrite=True)


def test_all_that_holds_in_a_release_with_another_option(tmp_path):
    """Its default differs from what jobs did before it, which is the harder case."""
    package = Path(filler_dist.__file__).parent
    for folder in (package, package.with_name("tests")):
        shutil.copytree(folder, tmp_path / folder.name, ignore=lambda *_: ["__pycache__"])
    shutil.copy(package.with_name("pyproject.toml"), tmp_path)
    option = 'dummy: str = field(default="new", metadata={BEFORE: "old"})'
    for name, anchor, added in [
        (
            "settings.py",
            "CHOICES: dict[str, Collection[str | None]] = {",
            '"dummy": ("old", "new"),',
        ),
        ("settings.py", "    seed: int = 0", f"; {option}"),
        ("api/imputer.py", "    standardize: bool = False", '; dummy: str = "new"'),
    ]:
        source = (path := tmp_path / "filler_dist" / name).read_text()
        assert source.count(anchor) == 1
        path.write_text(source.replace(anchor, anchor + added))
    (tmp_path / "tests/test_dummy.py").write_text(
        "from filler_dist import Imputer\n"
        "from tests.released.test_released import home\n"
        "def test_dummy(home):\n"
        "    assert (Imputer().dummy, Imputer.load('format3.zarr').dummy) == ('new', 'old')\n"
    )
    chosen = "test_dummy or keeps_its_hash or output_verifies or unfinished_job"
    tests = ["tests/test_dummy.py", "tests/released/test_released.py", "-k", chosen]
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *tests],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout[-4000:]
