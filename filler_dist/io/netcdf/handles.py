"""Opening a NetCDF file to read it. All readers in a process share one handle on each file.

HDF5 crashes when a file with strings is open twice, one handle is closed, and a third is opened.
"""

import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import netCDF4
from xarray.backends import CachingFileManager, NetCDF4DataStore
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

from filler_dist.errors import listing


class UnreadableType(ValueError):
    """The library has no Python form for the type of what this names, such as an opaque one."""


def open_groups(path: Path) -> dict[str, NetCDF4DataStore]:
    """Each group, by its path. The file closes when the last of its readers is gone."""
    status = path.stat()
    manager = CachingFileManager(
        _open,
        str(path.resolve()),
        mode="r",
        lock=NETCDF4_PYTHON_LOCK,
        manager_id=(status.st_ino, status.st_size, status.st_mtime_ns),
    )
    paths = [group.path for group in _walk(manager.acquire())]
    return {path.strip("/"): NetCDF4DataStore(manager, group=path) for path in paths}


def _open(path: str, mode: Literal["r"]) -> Any:
    """The library leaves out a variable that it cannot read, with no more than a warning."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        dataset = netCDF4.Dataset(path, mode)
    said = "\n".join(str(warning.message) for warning in caught)
    if skipped := re.findall(r"variable '(.*)' has unsupported", said):
        dataset.close()
        raise UnreadableType(listing(skipped))
    return dataset


def _walk(group: netCDF4.Dataset) -> Iterator[netCDF4.Dataset]:
    yield group
    for child in group.groups.values():
        yield from _walk(child)
