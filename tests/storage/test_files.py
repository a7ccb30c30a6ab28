"""Many files written at once keep the promises of one."""

import errno
import os

import pytest

from filler_dist import JobError
from filler_dist.errors import StorageError
from filler_dist.storage import files, objects
from filler_dist.storage.lease import Lease


@pytest.fixture
def lease(tmp_path):
    (lease := Lease(tmp_path / "lease")).folder.mkdir()
    lease.path.touch()
    return lease


@pytest.fixture
def contents(out):
    return {out / f"c/{number}/0": bytes([number]) * 100 for number in range(30)}


@pytest.mark.parametrize("has_lease", [True, False])
def test_each_file_is_synced_in_full_before_it_has_its_name(
    out, lease, contents, monkeypatch, has_lease
):
    synced, really = {}, os.fsync

    def fsync(descriptor):
        assert not any(path.exists() for path in contents)
        really(descriptor)
        synced[os.fstat(descriptor).st_ino] = os.fstat(descriptor).st_size

    monkeypatch.setattr(os, "fsync", fsync)
    (lease if has_lease else objects).write_all(contents)
    assert synced == {path.stat().st_ino: 100 for path in contents}
    assert {out / x.name: (out / x.name).read_bytes() for x in objects.walk(out)} == contents


def test_a_lease_that_is_lost_midway_lets_none_through(out, lease, contents, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: lease.remove())
    with pytest.raises(JobError, match=r"lease .* is gone"):
        lease.write_all(contents)
    assert not any(objects.walk(out))


def test_a_full_disk_is_named_and_left_without_drafts(out, lease, contents, monkeypatch):
    def fsync(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(StorageError, match=r"Cannot write .*out.zarr/c: No space left"):
        lease.write_all(contents)
    assert not out.exists()
    assert not any(lease.folder.iterdir())


def test_threads_take_each_item_once():
    taken = []
    files.in_threads(taken.append, map(abs, range(5000)))
    assert sorted(taken) == [*range(5000)]


def test_a_failure_in_any_thread_is_raised():
    with pytest.raises(ZeroDivisionError):
        files.in_threads(lambda number: 1 / number, [2, 1, 0, 3])
