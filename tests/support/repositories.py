"""Icechunk repositories, as a user of Icechunk and xarray makes and reads them."""

import json
import signal
import subprocess
import sys

import icechunk
import numpy as np
import pandas as pd
import xarray as xr

from tests.support.cubes import clouded, labelled, waves

CHUNKS = 2, 16, 20


def sea(steps=6):
    """The first steps of one record."""
    data = labelled(clouded(waves((12, 32, 40))))
    data = data.assign_coords(time=pd.date_range("2024", periods=12), lat=np.arange(32.0))
    data["sst"].encoding["chunks"] = CHUNKS
    return data.isel(time=slice(steps))


def repository(path):
    return icechunk.Repository.open_or_create(icechunk.local_filesystem_storage(str(path)))


def commit(repo, data, branch="main", **options):
    session = repo.writable_session(branch)
    data.to_zarr(session.store, consolidated=False, **options)
    return session.commit("By the user")


def read(repo, branch="main", **version):
    session = repo.readonly_session(**version or {"branch": branch})
    return xr.open_zarr(session.store, consolidated=False, chunks=None).load()


def history(repo, branch="main"):
    """The messages, from the latest. That of the empty first snapshot is left out."""
    return [snapshot.message for snapshot in repo.ancestry(branch=branch)][:-1]


def plain(store):
    return xr.open_zarr(store, consolidated=False, chunks=None).load()


def append_under_kills(impute, verify, client, raw, repo, paths, seed, kills, **reach):
    """Kill a real process in each of some appends from `raw` to `repo`, which are at `paths`.

    Returns whether each kill came after its commit.
    """
    rng, moments, outcomes = np.random.default_rng(seed), [], []
    commit(raw, sea(6))
    impute(*paths, append=True, **reach)
    for steps in range(7, 7 + kills):
        commit(raw, sea(steps).isel(time=[-1]), append_dim="time")
        before, commits = read(repo), len(history(repo))
        # The first kill follows the commit, and counts the moments. Writing fills their later half.
        fatal = int(rng.integers(moments[0] // 2, moments[0])) if moments else None
        task = [paths, client.scheduler.address, reach, fatal]
        command = [sys.executable, "-m", "tests.support.killed", json.dumps(task, default=str)]
        killed = subprocess.run(command, capture_output=True, text=True, timeout=300)
        assert killed.returncode == -signal.SIGKILL, killed.stderr
        moments.append(int(killed.stdout))

        outcomes.append(is_committed := len(history(repo)) > commits)
        found = read(repo)
        impute(*paths, append=True, **reach)
        xr.testing.assert_identical(found, read(repo) if is_committed else before)
        assert (read(repo).sizes["time"], len(history(repo))) == (steps, commits + 1)
        assert verify(*paths, **reach).ok
    return outcomes
