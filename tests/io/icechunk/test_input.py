"""An input is one snapshot, however it is named."""

import icechunk
import numpy as np
import pytest
import xarray as xr
import zarr

import filler_dist
from filler_dist import InputError, JobError
from filler_dist.storage.icechunk import FIRST_SNAPSHOT
from tests.support.interrupts import at_log, interrupted
from tests.support.repositories import commit, plain, repository, sea


@pytest.fixture
def home(tmp_path):
    return tmp_path / "raw"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.zarr"


def mean_filled(data):
    return data["sst"].fillna(data["sst"].mean("time"))


def test_each_way_to_name_a_version_gives_that_version(impute, inspect, client, home, out):
    first = commit(repo := repository(home), sea(4))
    repo.create_tag("v1", first)
    repo.create_branch("a@b", first)
    commit(repo, sea(6), mode="w")
    commit(memory := icechunk.Repository.create(icechunk.in_memory_storage()), sea(4))
    sea(4).to_zarr((edited := repo.writable_session("main")).store, mode="w", consolidated=False)
    tagged = repo.readonly_session(tag="v1")
    lazy = xr.open_zarr(memory.readonly_session("main").store, consolidated=False)
    older = [f"{home}@v1", f"{home}@a@b", f"{home}@{first}", tagged, tagged.store, edited.store]
    older += [zarr.open_group(tagged.store, mode="r"), memory, lazy, repo.writable_session("a@b")]
    for steps, sources in (4, older), (6, [home, f"{home}@main", repo]):
        for source in sources:
            impute(source, out, overwrite=True)
            xr.testing.assert_allclose(plain(out)["sst"], mean_filled(sea(steps)))
    assert "sst" in str(inspect(f"{home}@v1"))
    found = filler_dist.evaluate(repo, "mean", rates=0.3, tile=16, client=client, progress=False)
    assert found.families[0].rows == 6


def test_a_commit_to_the_input_does_not_reach_a_job_that_has_begun(impute, verify, home, out):
    first = commit(repo := repository(home), sea())
    with at_log(lambda _: commit(repo, sea() + 1, mode="w"), stage="Fill", done=0):
        impute(home, out)
    xr.testing.assert_allclose(plain(out)["sst"], mean_filled(sea()))
    assert verify(f"{home}@{first}", out).ok
    assert not verify(home, out).ok
    with pytest.raises(InputError, match="changed: its snapshot"):
        impute(home, out)


def test_a_stopped_job_goes_on_only_from_its_own_snapshot(impute, home, out):
    first = commit(repo := repository(home), sea())
    with interrupted("Fill"):
        impute(home, out)
    commit(repo, sea() + 1, mode="w")
    with pytest.raises(InputError, match="cannot go on"):
        impute(home, out)
    with at_log(lambda _: pytest.fail("It filled again."), stage="Fill"):
        impute(f"{home}@{first}", out)
    xr.testing.assert_allclose(plain(out)["sst"], mean_filled(sea()))


def test_a_mask_may_be_in_a_repository(impute, home, out, source):
    kept = np.broadcast_to(np.arange(40) < 10, (32, 40))
    commit(repository(home), xr.Dataset({"kept": (("lat", "lon"), kept)}))
    impute(source, out, keep_missing=f"{home}:kept")
    assert plain(out)["sst_imputed"].any(("time", "lat")).to_numpy().tolist() == (~kept[0]).tolist()


def test_a_lost_chunk_is_named_in_one_line(impute, home, out):
    commit(repository(home), sea())
    for chunk in (home / "chunks").iterdir():
        chunk.unlink()
    with pytest.raises(JobError, match=r"^Cannot read sst.* not found.*\.$"):
        impute(home, out)


def test_a_wrong_name_is_refused_and_nothing_is_made(impute, home, out, tmp_path):
    commit(repository(home), sea())
    for source, target, message in [
        (f"{home}@v2", out, "no branch or tag 'v2'. Choose from: main"),
        (tmp_path / "typo.icechunk", out, "no Icechunk repository at"),
        (f"{home}@{FIRST_SNAPSHOT}", out, "Nothing has been committed"),
        (home, home / "inner.zarr", "lies inside the input"),
    ]:
        with pytest.raises(InputError, match=message):
            impute(source, target)
    assert [path.name for path in tmp_path.iterdir()] == ["raw"]
