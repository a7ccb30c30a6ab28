"""Stopping a job at a chosen moment, and seeing what the next run does again."""

from contextlib import contextmanager

import pytest

from filler_dist.checkpoint.stages import Stage


@contextmanager
def failing_at(target, stop=None):
    """Ctrl-C, in place of a function."""

    def at_once(*args, **options):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(target, stop or at_once)
        patch.setattr("filler_dist.cluster.workers.GRACE_SECONDS", 60)  # even on a busy machine
        yield patch


@contextmanager
def interrupted(title, after=1):
    """Ctrl-C, once the stage with this title has taken `after` results."""
    add = Stage.add

    def stop(stage, result):
        add(stage, result)
        if (stage.title, stage.done) == (title, after):
            raise KeyboardInterrupt

    with failing_at("filler_dist.checkpoint.stages.Stage.add", stop) as patch:
        patch.setattr("filler_dist.checkpoint.stages.LEAST_CHECKPOINT_SECONDS", 0)
        patch.setattr("filler_dist.checkpoint.stages.CHECKPOINT_SHARE", float("inf"))
        yield


def contents(store):
    """The bytes of every object that a reader of the store sees."""
    files = (path for path in store.rglob("*") if path.is_file() and ".filler" not in path.parts)
    return {str(path.relative_to(store)): path.read_bytes() for path in files}


def times(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}
