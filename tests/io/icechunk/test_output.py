"""A job is one commit, and nothing else in the repository changes."""

import pickle
import sys

import icechunk
import numpy as np
import pytest
import xarray as xr
import zarr

import filler_dist
from filler_dist import Imputer, InputError, JobError
from filler_dist.io.icechunk import transfer
from tests.support.interrupts import at_log, interrupted
from tests.support.repositories import commit, history, plain, read, repository, sea

NOTES = xr.Dataset({"notes": ("n", [1, 2, 3])})


def test_a_job_is_one_commit_of_what_a_zarr_output_holds(
    impute, inspect, verify, source, out, tmp_path
):
    options = {"method": "guided", "steps": 1, "uncertainty": True}
    summary = impute(source, out, **options)
    impute(source, twin := tmp_path / "twin.zarr", **options)
    xr.testing.assert_identical(read(repo := repository(out)), plain(twin))
    assert summary.format == "Icechunk"
    assert sorted(x.name for x in tmp_path.iterdir()) == ["in.zarr", "out.icechunk", "twin.zarr"]
    assert verify(source, out).ok
    tree = xr.open_datatree(repo.readonly_session("main").store, engine="zarr")
    for whole in tree, out:
        assert ".filler" not in str(inspect(whole, variables="sst").to_dict())

    assert impute(source, out, report=tmp_path / "report.html", **options).filled == summary.filled
    assert "the real gaps" in (tmp_path / "report.html").read_text()
    assert history(repo) == [f"Fill {summary.filled:,} gaps with guided"]
    assert repo.list_branches() == {"main"}
    for model in out, repo:
        assert Imputer.load(model).model_.digest == summary.model_sha256
    impute(source, again := tmp_path / "again.zarr", model=out)
    xr.testing.assert_equal(plain(again), plain(twin))


def test_verify_finds_a_later_edit_and_a_lost_chunk(impute, verify, source, out):
    impute(source, out)
    (repo := repository(out)).create_tag("v1", repo.lookup_branch("main"))
    for edit in (1.0, np.nan):  # a chunk of NaN is removed
        session = repo.writable_session("main")
        zarr.open_array(session.store, path="sst")[:2, :16, :20] = edit
        session.commit("Edit")
        assert not verify(source, out).ok
    assert verify(source, f"{out}@v1").ok


def test_the_users_data_is_never_replaced_and_a_new_branch_starts_empty(impute, verify, out):
    before = commit(repo := repository(out), sea())
    commit(other := repository(out.with_name("other")), NOTES)
    for target, message in (out, "is the input"), (f"{out}@main", "is the input"):
        with pytest.raises(InputError, match=message):
            impute(out, target, overwrite=True)
    with pytest.raises(InputError, match="holds notes, which filler did not write"):
        impute(out, out.with_name("other"), overwrite=True)
    assert history(other) == ["By the user"]

    impute(out, f"{out}@filled")
    assert repo.lookup_branch("main") == before
    assert len(history(repo, "filled")) == 1
    assert verify(out, f"{out}@filled").ok
    assert "filled" in str(filler_dist.status(f"{out}@filled"))


def test_overwrite_is_one_more_commit_and_keeps_what_the_user_added(impute, source, out):
    impute(source, out, method="guided", steps=1, uncertainty=True)
    first = read(repo := repository(out))
    with pytest.raises(InputError, match="from another job"):
        impute(source, out)
    impute(source, out, overwrite=True)
    assert "sst_std" not in read(repo)
    _, older, _ = repo.ancestry(branch="main")
    xr.testing.assert_identical(read(repo, snapshot_id=older.id), first)
    commit(repo, NOTES, mode="a")
    with pytest.raises(InputError, match="holds notes"):
        impute(source, out, overwrite=True)


@pytest.mark.parametrize("stage", ["Commit", "Publish"])
def test_a_commit_by_another_stops_the_job_and_is_kept(impute, source, out, stage):
    impute(source, out)
    repo = repository(out)

    def meddle(record):
        session = repo.writable_session("main")
        zarr.open_group(session.store).attrs["checked"] = True
        session.commit("By another")

    with at_log(meddle, stage=stage), pytest.raises(JobError, match="another commit"):
        impute(source, out, seed=1, overwrite=True)
    assert history(repo)[0] == "By another"
    redone = []
    with at_log(redone.append, stage="Fill"):
        impute(source, out, seed=1, overwrite=True)
    assert (len(history(repo)), redone, read(repo).attrs["filler_seed"]) == (3, [], 1)


@pytest.mark.parametrize(("stage", "after"), [("Fill", 1), ("Upload", 2), ("Publish", 0)])
def test_a_stopped_job_has_committed_nothing_and_goes_on(impute, verify, source, out, stage, after):
    repo, redone = repository(out), []
    with interrupted(stage, after):
        impute(source, out)
    assert history(repo) == []
    with at_log(redone.append, stage="Fill"):
        impute(source, out)
    assert not redone
    assert len(history(repo)) == 1
    assert verify(source, out).ok


def test_a_job_that_is_stopped_just_after_its_commit_adds_no_second(
    impute, monkeypatch, source, out
):
    really = icechunk.Session.commit

    def commit_and_stop(*arguments, **options):
        really(*arguments, **options)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(icechunk.Session, "commit", commit_and_stop)
        impute(source, out)
    impute(source, out)
    assert len(history(repository(out))) == 1
    assert not out.with_name(".out.icechunk.filler").exists()


def test_a_worker_that_cannot_see_the_repository_writes_nothing(source, out):
    session = repository(out).writable_session("main")
    zarr.create_array((fork := session.fork()).store, name="sst", shape=(6, 9, 9), dtype="f4")
    upload = transfer._Upload(source, pickle.dumps(fork))
    out.rename(out.with_name("elsewhere"))
    with pytest.raises(JobError, match="from a worker"):
        upload(["sst/c/0/0/0"])


def test_a_repository_a_session_and_its_store_are_outputs(impute, verify, source, out, tmp_path):
    repo, scratch = repository(out), tmp_path / "scratch"
    for name in "ab":
        repo.create_branch(name, repo.lookup_branch("main"))
    session = repo.writable_session("a")
    with interrupted("Upload", 1):
        impute(source, session, scratch=scratch)
    with at_log(lambda _: pytest.fail("It filled again."), stage="Fill"):
        impute(source, repo.writable_session("a"), scratch=scratch)
    for target in repo, repo.writable_session("b").store:
        assert impute(source, target, scratch=scratch).output == "the Icechunk repository"
    for name in "main", "a", "b":
        assert len(history(repo, name)) == 1
        assert verify(source, repo.readonly_session(name).store).ok
    assert not list(scratch.rglob("*.json"))


def test_what_cannot_take_a_commit_is_refused_before_any_work(impute, source, out, tmp_path):
    (repo := repository(out)).create_tag("v1", first := repo.lookup_branch("main"))
    zarr.open_group((edited := repo.writable_session("main")).store)
    (taken := tmp_path / "taken.icechunk").mkdir()
    (taken / "notes.txt").write_text("mine")
    for target, message in [
        (f"{out}@v1", "takes no commit"),
        (f"{out}@{first}", "takes no commit"),
        (repo.readonly_session("main"), "takes no commit"),
        (edited.store, "changes of its own"),
        (icechunk.Repository.create(icechunk.in_memory_storage()), "in memory"),
        (f"{out}@a/b", "no slash"),
        (out / "group", "inside the Icechunk repository"),
        (f"{out}@", "names no branch"),
        (taken, "filler did not write it"),
    ]:
        with at_log(pytest.fail, stage="Fill"), pytest.raises(InputError, match=message):
            impute(source, target, scratch=tmp_path / "scratch")
    assert (history(repo), repo.list_branches()) == ([], {"main"})


def test_a_table_can_be_filled_into_a_repository(impute, verify, out):
    (table := out.with_name("in.csv")).write_text("a,b\n1.5,2\n,4\n2.5,5\n")
    impute(table, out)
    assert read(repository(out))["a"].to_numpy().tolist() == [1.5, 2, 2.5]
    assert verify(table, out).ok


def test_the_extra_is_named_where_it_is_missing(impute, monkeypatch, source, out):
    monkeypatch.setitem(sys.modules, "icechunk", None)
    with pytest.raises(InputError, match=r"\.\[icechunk\]"):
        impute(source, out)


@pytest.mark.parametrize(
    ("zarr_format", "encoding"),
    [
        (2, {"dtype": "i2", "scale_factor": 0.01, "add_offset": 285, "_FillValue": -999}),
        (3, {"chunks": (1, 8, 10), "shards": (2, 16, 20)}),
        (3, {"chunk_key_encoding": {"name": "v2", "separator": "."}}),
    ],
)
def test_any_store_reads_as_its_zarr_output_does(impute, verify, out, zarr_format, encoding):
    data = sea().rename(sst="c").assign(crs=0, names=("time", [*"abcdef"]))
    data = data.assign_coords(height=("lat", [np.nan, *range(31)]), none=("empty", np.ones(0)))
    encodings = {"c": encoding, "height": {"dtype": "i2", "_FillValue": -1}}
    source, twin = out.with_name("odd.zarr"), out.with_name("twin.zarr")
    data.to_zarr(source, zarr_format=zarr_format, encoding=encodings)
    NOTES.to_zarr(source, group="inner", zarr_format=zarr_format)
    for target in out, twin:
        impute(source, target, variables="c")
    xr.testing.assert_equal(read(repository(out)), plain(twin))
    assert verify(source, out).ok
