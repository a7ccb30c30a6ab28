"""Icechunk repositories, as a user of Icechunk and xarray makes and reads them."""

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
