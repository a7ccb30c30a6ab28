"""--overwrite takes only what filler wrote, never the input, and keeps who may read the output."""

import json
import os
import stat

import netCDF4
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr

from filler_dist import Imputer, InputError, status
from filler_dist.storage import objects
from tests.support.helpers import curve, hide, mean_filled, snapshot, stored, write_dataset
from tests.support.interrupts import at_log, interrupted

GAPPY = hide(curve(60, 3))
NEW_KEYS = ("nodes", "permissions")


@pytest.fixture
def source(source):
    write_dataset(source, {"x": (("row", "f"), GAPPY), "scalar": 1.5}, {"row": np.arange(60)})
    zarr.create_group(source, path="empty", attributes={"note": "the input's own"})
    return source


@pytest.fixture
def table(tmp_path):
    pd.DataFrame(GAPPY, columns=["a", "m/s", "c"]).to_csv(tmp_path / "in.csv", index=False)
    return tmp_path / "in.csv"


def as_in_the_first_release(out):
    """Its manifests did not name the arrays."""
    manifest = json.loads((path := out / ".filler/manifest.json").read_text())
    path.write_text(json.dumps({k: x for k, x in manifest.items() if k not in NEW_KEYS}))


ADDITIONS = {
    "notes.txt": lambda out: (out / "notes.txt").write_text("mine"),
    "x/c/notes.txt": lambda out: (out / "x/c/notes.txt").write_text("mine"),
    ".git/": lambda out: objects.write(out / ".git/HEAD", b"mine"),
    "plots/": lambda out: (out / "plots").mkdir(),
    "x_std/": lambda out: zarr.create_array(out / "x_std", data=np.ones(3)),
    "link": lambda out: (out / "link").symlink_to(out.parent / "in.zarr"),
}


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("is_finished", [False, True])
def test_what_a_user_put_into_a_store_stops_overwrite(impute, source, out, is_finished, is_old):
    with interrupted("Fill"):
        impute(source, out)
    if is_finished:
        impute(source, out)
    if is_old:
        as_in_the_first_release(out)
    for litter in (".DS_Store", "x/Thumbs.db", "x/c/._0"):
        (out / litter).touch()
    for name, add in ADDITIONS.items():
        add(out)
        before = snapshot(out)
        with pytest.raises(InputError, match=f"holds {name}.*filler did not write"):
            impute(source, out, overwrite=True, standardize=True)
        assert snapshot(out) == before
        (out / name).rename(out.with_name(name.replace("/", "_")))
    impute(source, out, overwrite=True, standardize=True)
    assert abs(stored(out, "x").mean()) < 1e-6


def test_a_variable_that_xarray_appended_stops_overwrite(impute, source, out):
    impute(source, out)
    write_dataset(out, {"anomaly": ("row", np.ones(60))}, mode="a")
    with pytest.raises(InputError, match="holds anomaly/, which"):
        impute(source, out, overwrite=True)
    assert stored(out, "anomaly").sum() == 60


def test_a_file_that_is_added_while_the_job_runs_is_kept(impute, source, out):
    impute(source, out)
    with (
        at_log(lambda record: (out / "notes.txt").write_text("mine"), stage="Survey"),
        pytest.raises(InputError, match=r"holds notes\.txt"),
    ):
        impute(source, out, overwrite=True, standardize=True)
    assert (out / "notes.txt").read_text() == "mine"
    np.testing.assert_array_equal(stored(out, "x"), mean_filled(GAPPY))


def test_a_note_does_not_keep_a_job_from_going_on(impute, source, out):
    with interrupted("Fill"):
        impute(source, out)
    (out / "notes.txt").write_text("mine")
    impute(source, out)
    assert (status(out).state, (out / "notes.txt").read_text()) == ("finished", "mine")


@pytest.mark.parametrize("moment", ["Clear", "Publish"])
def test_what_a_stopped_job_left_is_still_ours(impute, source, table, out, moment):
    impute(table, out, max_missing=1)
    with interrupted(moment, 0):
        impute(source, out, overwrite=True)
    impute(table, out, overwrite=True)
    assert not {"x", "discarded"} & {path.name for path in out.iterdir()}


def add_variable(path):
    with netCDF4.Dataset(path, "a") as file:
        file.createGroup("work").createVariable("mine", "f4")


def add_column(path):
    table = pq.read_table(path)
    pq.write_table(table.append_column("mine", pa.nulls(len(table))), path)


@pytest.mark.parametrize(("name", "add"), [("out.nc", add_variable), ("out.parquet", add_column)])
def test_a_variable_added_to_a_file_stops_overwrite(impute, table, tmp_path, name, add):
    impute(table, out := tmp_path / name, max_missing=1, indicator=True)
    impute(table, out, overwrite=True)
    add(out)
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match=r"holds (work/)?mine, which"):
        impute(table, out, overwrite=True)
    assert snapshot(tmp_path) == before


def test_a_file_that_the_user_converted_from_an_output_is_theirs(impute, source, out, tmp_path):
    impute(source, out)
    xr.open_zarr(out).to_netcdf(tmp_path / "mine.nc")
    with pytest.raises(InputError, match="did not write"):
        impute(source, tmp_path / "mine.nc", overwrite=True)


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("given", ["days", "days/*.csv"])
def test_a_member_that_is_a_link_to_the_output_stops_the_job(impute, table, tmp_path, link, given):
    impute(table, out := tmp_path / "out.csv")
    (tmp_path / "days").mkdir()
    link(out, tmp_path / "days/1.csv")
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match=r"is the input \S+days/1.csv"):
        impute(tmp_path / given, out, overwrite=True, standardize=True)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("member", ["x", "x/c/0/0"])
def test_a_store_that_links_into_the_output_stops_the_job(impute, source, out, tmp_path, member):
    impute(source, out)
    (source / member).rename(tmp_path / "original")
    (source / member).symlink_to(out / member)
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match=f"holds the input {source / member}"):
        impute(source, out, overwrite=True)
    assert snapshot(tmp_path) == before


def test_chunks_that_are_hard_links_stay_as_they_are_in_the_input(impute, source, out):
    impute(source, out)
    (source / "x/c/0/0").unlink()
    (source / "x/c/0/0").hardlink_to(out / "x/c/0/0")
    impute(source, out, overwrite=True, standardize=True)
    np.testing.assert_array_equal(stored(source, "x"), mean_filled(GAPPY))


def test_scratch_space_is_not_taken_from_the_input(impute, source, out):
    with pytest.raises(InputError, match="lies inside the input"):
        impute(source, out, scratch=source)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.nc"])
def test_a_file_and_its_receipt_keep_their_mode(impute, table, tmp_path, name):
    impute(table, out := tmp_path / "private" / name)
    for path in (files := list(out.parent.iterdir())):
        path.chmod(0o600)
    with interrupted("Fill"):
        impute(table, out, overwrite=True, standardize=True)
    assert mode(out.with_name(f".{name}.filler")) == 0o700
    impute(table, out, overwrite=True, standardize=True)
    assert {path: mode(path) for path in out.parent.iterdir()} == dict.fromkeys(files, 0o600)


def test_a_model_keeps_its_mode(fit, source, tmp_path):
    fit(source, model := tmp_path / "model", method="mean")
    model.chmod(0o600)
    fit(source, model, method="mean", overwrite=True)
    assert mode(model) == 0o600
    Imputer("mean").fit(GAPPY).save(model)
    assert mode(model) == 0o600


def test_a_store_keeps_its_modes_even_across_a_stop(impute, source, out):
    def modes():
        return {path: mode(path) for path in (out, *out.rglob("*"))}

    impute(source, out)
    for path in modes():
        is_private = path.is_relative_to(out / "x")
        path.chmod((0o770 if path.is_dir() else 0o660) & (0o700 if is_private else 0o777))
    before = modes()
    with interrupted("Fill"):
        impute(source, out, overwrite=True, standardize=True)
    impute(source, out, overwrite=True, standardize=True)
    assert modes() == before


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.nc"])
def test_a_file_of_a_later_release_is_refused(impute, verify, table, tmp_path, name, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr("filler_dist.jobs.impute.OUTPUT_FORMAT", 99)
        impute(table, out := tmp_path / name)
    before = snapshot(tmp_path)
    for command in (
        lambda: impute(table, out),
        lambda: impute(table, out, overwrite=True),
        lambda: status(out),
        lambda: verify(table, out),
    ):
        with pytest.raises(InputError, match=r"has format 99.*Upgrade filler-dist"):
            command()
    assert snapshot(tmp_path) == before
