"""A fit beside other programs."""

import os
import subprocess
import sys
import threading
from contextlib import ExitStack

import psutil
import pytest

from filler_dist import Imputer
from filler_dist.methods.nn import spinning
from filler_dist.methods.nn.devices import torch_threads
from tests.services.processes import wait_for
from tests.support.helpers import hide, rough_curve

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="GNU OpenMP is Linux's")


def threads():
    return {thread.id for thread in psutil.Process().threads()}


def test_programs_that_take_the_cores_are_noticed_and_a_process_that_sleeps_is_alone():
    busy, ended = [sys.executable, "-c", "while True: pass"], threading.Event()
    alone = "import threading; from filler_dist.methods.nn.spinning import _is_crowded as crowded"
    alone += "; print(crowded(1, threading.Event()))"
    assert subprocess.check_output([sys.executable, "-c", alone], text=True) == "False\n"

    def work():
        while not ended.is_set():
            pass

    with ExitStack() as stack:
        for _ in range(2 * len(os.sched_getaffinity(0))):
            stack.callback(stack.enter_context(subprocess.Popen(busy)).kill)
        stack.callback(ended.set)
        threading.Thread(target=work).start()
        assert spinning._is_crowded(0.5, ended)


def test_idle_threads_come_and_go_with_the_crowd(monkeypatch, tmp_path):
    crowd = threading.Event()
    monkeypatch.setattr(
        spinning, "_is_crowded", lambda _, end: not end.wait(0.01) and crowd.is_set()
    )
    (log := tmp_path / "log").touch()
    with torch_threads(2), spinning.sharing_cores():
        before, cores = threads(), len(os.sched_getaffinity(0))
        crowd.set()
        wait_for(lambda: len(threads() - before) >= max(2, cores), "a team", log)
        crowd.clear()
        wait_for(lambda: not threads() - before, "its end", log)


def test_a_fit_is_watched_and_gives_the_same_model_in_a_crowd(monkeypatch):
    def digest(is_crowded):
        def look(seconds, ended):
            looks.append(is_crowded)
            return not ended.wait(0.01) and is_crowded

        monkeypatch.setattr(spinning, "_is_crowded", look)
        with torch_threads(2):
            return Imputer(steps=8, draws=False).fit(hide(rough_curve())).fitted_model().digest

    looks = []
    assert digest(True) == digest(False)
    assert {*looks} == {True, False}
