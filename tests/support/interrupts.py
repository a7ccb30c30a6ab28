"""Stopping a job at a chosen moment, and seeing what the next run does again."""

import logging
from contextlib import contextmanager

import pytest

from filler_dist.cluster.dispatch import Dispatcher
from tests.support.helpers import tuned


@contextmanager
def at_log(happen, **fields):
    """Call `happen` whenever the package logs a record with these fields."""

    class Listener(logging.Handler):
        def emit(self, record):
            if fields.items() <= vars(record).items():
                happen(record)

    log, listener = logging.getLogger("filler_dist"), Listener()
    level = log.level
    log.setLevel(logging.DEBUG)
    log.addHandler(listener)
    try:
        yield
    finally:
        log.removeHandler(listener)
        log.setLevel(level)


@contextmanager
def interrupted(stage, after=1, checkpoint_seconds=0, is_exact=True):
    """Ctrl-C, once the stage with this title has taken `after` results, or at 0 has begun.

    If it `is_exact`, the tasks under way end but do not count, as after a kill.
    """

    def stop(record):
        raise KeyboardInterrupt

    patient = tuned(
        checkpoint_seconds=checkpoint_seconds, grace_seconds=60
    )  # the machine may be busy
    with patient, at_log(stop, stage=stage, done=after), pytest.MonkeyPatch.context() as patch:
        if is_exact:
            ending = Dispatcher.last_results
            patch.setattr(Dispatcher, "last_results", lambda *given: [None for _ in ending(*given)])
        with pytest.raises(KeyboardInterrupt):
            yield


def contents(store):
    """The bytes of every object that a reader of the store sees."""
    files = (path for path in store.rglob("*") if path.is_file() and ".filler" not in path.parts)
    return {str(path.relative_to(store)): path.read_bytes() for path in files}


def times(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}
