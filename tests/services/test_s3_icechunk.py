"""Icechunk repositories on a real S3 server, on loopback."""

import os
import subprocess
import sys
import uuid

import icechunk
import pytest
import xarray as xr

from filler_dist import Imputer
from filler_dist.storage import objects
from filler_dist.storage.paths import absolute
from tests.support.interrupts import interrupted
from tests.support.repositories import append_under_kills, commit, history, read, sea


@pytest.fixture
def top():
    return uuid.uuid4().hex


@pytest.fixture
def reach(s3, tune):
    tune(upload_bytes=8000)
    return {"storage_options": s3.storage_options | {"client_kwargs": {"region_name": "us-east-1"}}}


def repository(s3, prefix):
    storage = icechunk.s3_storage(
        bucket=s3.bucket,
        prefix=prefix,
        region="us-east-1",
        endpoint_url=s3.endpoint,
        access_key_id=s3.key,
        secret_access_key=s3.secret,
        allow_http=True,
        force_path_style=True,
    )
    return icechunk.Repository.open_or_create(storage)


def test_a_stopped_job_keeps_no_secret_and_ends_in_one_commit(impute, verify, s3, top, reach):
    commit(repository(s3, f"{top}/raw"), data := sea())
    source, out = s3.url(f"{top}/raw"), s3.url(f"{top}/out.icechunk")
    with interrupted("Upload", 1):
        impute(source, out, **reach)
    root = absolute(s3.url(top), **reach)
    assert not any(s3.secret.encode() in objects.read(root / x.name) for x in objects.walk(root))
    summary = impute(source, out, **reach)
    assert {x.name.partition("/")[0] for x in objects.walk(root)} == {"out.icechunk", "raw"}
    repo = repository(s3, f"{top}/out.icechunk")
    assert len(history(repo)) == 1
    xr.testing.assert_allclose(read(repo)["sst"], data["sst"].fillna(data["sst"].mean("time")))
    assert verify(source, out, **reach).ok
    assert Imputer.load(out, **reach).model_.digest == summary.model_sha256


def test_repositories_bring_their_own_credentials(impute, verify, s3, top, tmp_path):
    raw, repo = repository(s3, f"{top}/raw"), repository(s3, f"{top}/out")
    commit(raw, sea())
    impute(raw, repo, scratch=tmp_path)
    assert len(history(repo)) == 1
    assert verify(raw, repo).ok


def test_the_command_takes_its_credentials_from_the_environment(s3, top):
    commit(repo := repository(s3, top + "/sst"), sea())
    paths = s3.url(f"{top}/sst"), s3.url(f"{top}/sst@filled")
    command = [
        sys.executable,
        "-m",
        "filler_dist",
        "impute",
        *paths,
        "--method=mean",
        "--workers=1",
    ]
    done = subprocess.run(command, env=os.environ | s3.environ, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert read(repo, "filled")["sst_imputed"].any()
    assert history(repo) == ["By the user"]


def test_seeded_kills_in_an_append_leave_the_old_output_whole(
    impute, verify, client, s3, top, reach
):
    names = f"{top}/raw", f"{top}/out"
    repos, paths = [repository(s3, name) for name in names], [s3.url(name) for name in names]
    outcomes = append_under_kills(impute, verify, client, *repos, paths, seed=1, kills=6, **reach)
    assert set(outcomes) == {True, False}
