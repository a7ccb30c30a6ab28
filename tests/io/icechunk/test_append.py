"""An append is one commit too."""

from datetime import UTC, datetime

import numpy as np
import pytest
import xarray as xr
import zarr

from filler_dist import InputError, JobError
from filler_dist.checkpoint import locking
from filler_dist.pipeline import older
from tests.support.interrupts import at_log
from tests.support.repositories import (
    append_under_kills,
    commit,
    history,
    plain,
    read,
    repository,
    sea,
)


@pytest.fixture
def home(tmp_path):
    return tmp_path / "raw.icechunk"


def grow(repo, steps):
    return commit(repo, sea(steps).isel(time=[-1]), append_dim="time")


def test_each_append_is_one_commit_of_what_a_zarr_output_gets(impute, verify, home, out, tmp_path):
    commit(raw := repository(home), sea(7))
    twin, options = tmp_path / "twin.zarr", {"method": "guided", "steps": 1, "append": True}
    for steps in 7, 8, 9:
        snapshot = grow(raw, steps) if steps > 7 else None
        for target in out, out, twin:
            impute(home, target, **options)
    xr.testing.assert_identical(read(repo := repository(out)), plain(twin))
    assert history(repo)[:-1] == [f"Append 1 along time, to reach {n}" for n in (9, 8)]
    assert next(repo.ancestry(branch="main")).metadata["filler_input_snapshot"] == snapshot
    assert verify(home, out).ok

    scene = sea(10).isel(time=[-1])
    for model in out, twin:  # it lends its statistics
        assert impute(scene, tmp_path / f"by-{model.stem}.zarr", model=model).filled
    xr.testing.assert_equal(plain(tmp_path / "by-out.zarr"), plain(tmp_path / "by-twin.zarr"))


def test_sessions_append_too_and_history_may_expire(impute, verify, home, out, tmp_path):
    commit(raw := repository(home), sea(6))
    impute(raw, repo := repository(out), append=True, scratch=tmp_path / "scratch")
    grow(raw, 7)
    for each in raw, repo:
        each.expire_snapshots(now := datetime.now(UTC))
        each.garbage_collect(now)
    impute(raw, repo.writable_session("main"), append=True, scratch=tmp_path / "scratch")
    assert history(repo)[0] == "Append 1 along time, to reach 7"
    assert verify(home, out).ok


def test_an_append_keeps_what_the_user_has_added(impute, home, out):
    commit(raw := repository(home), sea(6))
    impute(home, out, append=True)
    session = (repo := repository(out)).writable_session("main")
    (root := zarr.open_group(session.store)).attrs["licence"] = "CC0"
    root["sst"].attrs["comment"] = "checked"
    root.create_array("notes", shape=(2,), dtype="i1", dimension_names=["n"])[:] = 7
    session.commit("Notes")
    grow(raw, 7)
    impute(home, out, append=True)
    found = read(repo)
    assert (found.sizes["time"], found.licence, found["sst"].comment) == (7, "CC0", "checked")
    assert found["notes"].to_numpy().tolist() == [7, 7]


def test_only_chunks_that_commits_touched_are_compared_and_a_change_is_refused(
    impute, monkeypatch, home, out
):
    asked, really = [], older.changes
    monkeypatch.setattr(older, "changes", lambda *x: asked.append(x[-1]) or really(*x))
    commit(raw := repository(home), sea(7))
    impute(home, out, append=True)
    grow(raw, 8)
    impute(home, out, append=True)
    assert asked == [{"sst": 6, "time": 7, "lat": 0, "lon": 0}]  # xarray writes those two again

    session = raw.writable_session("main")
    zarr.open_array(session.store, path="sst")[2] += 1
    session.commit("Reprocess")
    grow(raw, 9)
    with pytest.raises(InputError, match="older part of sst has changed"):
        impute(home, out, append=True)
    commit(raw, sea(9) + 1, mode="w")
    with pytest.raises(InputError, match="older part of sst has changed"):
        impute(home, out, append=True)
    assert len(history(repository(out))) == 2


def test_a_draft_is_never_laid_over_a_later_commit(impute, verify, home, out):
    """The new step shares its chunk with an old one, whose fill the other commit corrects."""
    commit(raw := repository(home), sea(7))
    impute(home, out, append=True)
    repo, (y, x) = repository(out), np.argwhere(read(repository(out))["sst_imputed"][6].values)[0]
    grow(raw, 8)

    def correct(record):
        session = repo.writable_session("main")
        zarr.open_array(session.store, path="sst")[6, y, x] = 280
        session.commit("Correct")

    with at_log(correct, stage="Publish"), pytest.raises(JobError, match="another commit"):
        impute(home, out, append=True)
    impute(home, out, append=True)
    assert read(repo)["sst"][6, y, x] == 280
    assert len(history(repo)) == 3


def test_seeded_kills_leave_the_old_output_whole(impute, verify, client, monkeypatch, home, out):
    monkeypatch.setattr(locking, "LAPSE_SECONDS", 0.2)  # its holder is known to be dead
    repos = repository(home), repository(out)
    outcomes = append_under_kills(impute, verify, client, *repos, (home, out), seed=0, kills=3)
    assert set(outcomes) == {True, False}
