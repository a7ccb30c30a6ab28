"""An fsspec protocol over the local disk, which fails as its options say."""

import errno
import os
import random

import fsspec
from fsspec.implementations.local import LocalFileSystem


class FlakyFileSystem(fsspec.AbstractFileSystem):
    """A share `failures` of calls fail. With `room`, that row of x's chunks finds the disk full."""

    protocol, root_marker = "flaky", "/"

    def __init__(self, failures=0, room=None, password=None, **options):
        super().__init__(**options)
        self.failures, self.room, self.password = float(failures), room, password
        self.disk, self.dice = LocalFileSystem(), random.Random(0)

    def _call(self, name, path, *args, **options):
        if self.password == "wrong":
            raise PermissionError("Access denied")
        if self.dice.random() < self.failures:
            raise ConnectionResetError(errno.ECONNRESET, os.strerror(errno.ECONNRESET))
        return getattr(self.disk, name)(self._strip_protocol(path), *args, **options)

    def info(self, path, **options):
        return self._call("info", path)

    def ls(self, path, detail=True, **options):
        return self._call("ls", path, detail=detail)

    def find(self, path, **options):
        return self._call("find", path, **options)

    def cat_file(self, path, start=None, end=None, **options):
        return self._call("cat_file", path, start, end)

    def get_file(self, path, local, **options):
        return self._call("get_file", path, local)

    def put_file(self, local, path, **options):
        return self._call("put_file", local, path)

    def _open(self, path, mode="rb", **options):
        return self._call("open", path, mode)

    def pipe_file(self, path, value, **options):
        return self._call("pipe_file", path, value)

    def makedirs(self, path, exist_ok=False):
        return self._call("makedirs", path, exist_ok)

    def mv(self, path, to, **options):
        if f"/x/c/{self.room}/" in to:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return self._call("mv", path, to)

    def rm_file(self, path):
        return self._call("rm_file", path)

    def rmdir(self, path):
        return self._call("rmdir", path)


def register():
    fsspec.register_implementation("flaky", FlakyFileSystem, clobber=True)
