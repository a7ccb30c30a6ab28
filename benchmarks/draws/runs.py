"""Doing the runs that are left, until a deadline."""

import multiprocessing
import os
import time
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from unittest.mock import patch

from benchmarks.draws.cases import Case

THREADS = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"

Task = tuple[Case, str, list[int]]  # with a method and its runs


def tasks(chosen: Iterable[Case], names: list[str]) -> list[Task]:
    """What is left, with first runs first, so that a call cut short has some of everything."""
    left = []
    for case in chosen:
        for method in filter(names.__contains__, case.methods):
            runs = [run for run in case.runs(method) if not case.path(method, run).exists()]
            size = case.batch(method)
            left += [(case, method, runs[x : x + size]) for x in range(0, len(runs), size)]
    return sorted(left, key=lambda task: task[2])


def attempt(task: Task, deadline: float) -> None:
    case, method, runs = task
    if time.time() < deadline:
        case.save(method, runs)


def in_processes(work: Iterable[Task], jobs: int, deadline: float) -> None:
    """Each on one thread, so that the figures do not depend on the machine's cores."""
    with patch.dict(os.environ, dict.fromkeys(THREADS, "1")):
        pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"))
        try:
            for future in [pool.submit(attempt, task, deadline) for task in work]:
                future.result()
        finally:
            pool.shutdown(cancel_futures=True)
