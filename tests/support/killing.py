"""Appends that die by SIGKILL at a seeded one of their writes.

    python -m tests.support.killing FUNCTION N impute IN OUT --append

runs the command until it has called that function of `storage.objects` N times.
"""

import itertools
import os
import random
import signal
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack, contextmanager
from unittest import mock

import xarray as xr

from filler_dist.checkpoint import locking
from filler_dist.storage import objects

# Until its draft is whole an append writes, then it moves, and last it removes its journal.
STAGES = "write", "move", "remove"


@contextmanager
def watched(happen):
    """Call `happen` with the name of each of those functions, once it has returned."""

    def watching(name, function):
        def call(path, *args, **options):
            function(path, *args, **options)
            if "leases" not in path.parts and (name != "remove" or path.name == "journals"):
                happen(name)

        return call

    with ExitStack() as stack:
        # A dead job's lease need not be watched for seconds.
        stack.enter_context(mock.patch.object(locking, "LAPSE_SECONDS", 0.5))
        for name in STAGES:
            stack.enter_context(
                mock.patch.object(objects, name, watching(name, getattr(objects, name)))
            )
        yield


def kill_appends(client, append, record, out, twin, stages, seed=0):
    """A day for each stage. `twin` began as `out` did, and is never killed.

    Each cell that a reader finds after a kill must be as it was before the append, or after it.
    """
    dice, options = random.Random(seed), record.reach.get("storage_options", {})
    reach = [f"--storage-option={key}={value}" for key, value in options.items()]

    def read(path):
        return xr.open_zarr(path, chunks=None, **record.reach).load()

    for stage in stages:
        old, calls = read(out), Counter()
        with watched(lambda name, calls=calls: calls.update([name])):
            append(record.grow(dice.randint(1, 3)), twin)
        # The journal's checkpoints go by the clock, so there may be a few writes less.
        moment = dice.randint(1, calls[stage] - 2 * (stage == "write"))
        command = "impute", record.path, out, "--append", "--scheduler", client.scheduler.address
        words = [sys.executable, "-m", __name__, stage, moment, *command, *reach]
        run = subprocess.run(list(map(str, words)), capture_output=True, text=True)
        assert run.returncode == -signal.SIGKILL, run.stderr

        found, new = read(out), read(twin)
        if found.sizes == new.sizes:
            xr.testing.assert_identical(found, new)
        else:
            refilled = new.isel({record.dim: slice(old.sizes[record.dim])})
            assert found.sizes == old.sizes
            for name in old.variables:
                is_old, is_new = (_same(found[name], x[name]) for x in (old, refilled))
                assert (is_old | is_new).all()
        with watched(lambda name: None):
            append(record.path, out)
        xr.testing.assert_identical(read(out), new)


def _same(ours, theirs):
    return (ours.values == theirs.values) | (ours.isnull().values & theirs.isnull().values)


def main():
    from filler_dist import cli

    (stage, moment), calls = sys.argv[1:3], itertools.count(1)
    del sys.argv[1:3]

    def happen(name):
        if name == stage and next(calls) == int(moment):
            os.kill(os.getpid(), signal.SIGKILL)

    with watched(happen):
        cli.main()


if __name__ == "__main__":
    main()
