"""Draws beside those of R's mice and miceforest: valid intervals, kept spread, and speed.

    python -m benchmarks.draws [--data DIR] [--only NAME ...] [--methods NAME ...]

The cases are design-linear, design-mixed, table-NAME and large. Each run is saved as it comes,
and a second call does only what is left. miceforest is in the extra `benchmarks`, and mice needs
Debian's r-cran-mice, r-cran-nnet and r-cran-rpart.
"""

import argparse
import math
import os
import sys
import time
from pathlib import Path

from benchmarks.common import RESULTS, parser
from benchmarks.draws import methods
from benchmarks.draws.cases import CORES, cases
from benchmarks.draws.report import report
from benchmarks.draws.runs import attempt, in_processes, tasks


def arguments(words: list[str] | None = None) -> argparse.Namespace:
    options = parser(__doc__)
    options.formatter_class = argparse.RawDescriptionHelpFormatter
    add, names = options.add_argument, [*methods.by_name()]
    add("--only", nargs="+", default=[""], metavar="NAME", help="cases whose names start so")
    add("--methods", nargs="*", choices=names, default=names, help="with none, only report")
    add("--runs", type=int, default=200, help="data sets of each design")
    add("--seeds", type=int, default=1, help="single draws of each public table")
    add("--rows", type=int, default=1_000_000, help="of the large table")
    add("--peer-rows", type=int, nargs="+", default=[10_000, 50_000], help="miceforest's parts")
    add("--peer-python", default=sys.executable, help="a Python that has miceforest")
    add("--jobs", type=int, default=1, help="processes of one thread each")
    add("--seconds", type=float, default=math.inf, help="start no run after so long")
    add("--again", action="store_true", help="first delete what these cases and methods saved")
    add("--results", type=Path, default=RESULTS / "draws", help="where runs are saved")
    return options.parse_args(words)


def main(words: list[str] | None = None) -> None:
    options = arguments(words)
    deadline = time.time() + options.seconds
    chosen = [case for case in cases(options) if case.name.startswith(tuple(options.only))]
    if not chosen:
        sys.exit(f"--only takes the start of: {', '.join(case.name for case in cases(options))}")
    for case in chosen if options.again else ():
        for method in options.methods:
            for path in case.path(method, 0).parent.glob("*.json"):
                path.unlink()

    untimed = [case for case in chosen if not case.is_timed]
    in_processes(tasks(untimed, options.methods), options.jobs, deadline)
    for task in tasks([case for case in chosen if case.is_timed], options.methods):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])  # children inherit it
        attempt(task, deadline)

    for case in chosen:
        for line in report(case):
            print(line)
    if left := sum(len(runs) for *_, runs in tasks(chosen, options.methods)):
        print(f"{left} runs are left. Call this again, without --again.")


if __name__ == "__main__":
    main()
