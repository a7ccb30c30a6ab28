"""Compare every method and layout on the GPU with the CPU, run jobs, and time fits and fills.

It makes its own data, and wants a quiet machine. It goes on after a failure, and then exits with 1.
A speed that misses its target is no failure. The tables go to stdout, and each line to stderr as
soon as it is known.
"""

import argparse
import sys
import tempfile
import time
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path

from benchmarks.speed.table import Line, show

PARTS = ("checks", "speed")


def main() -> None:
    options = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    options.add_argument("--only", choices=PARTS, help="one of the two parts")
    options.add_argument("--data", type=Path, help="a folder with mnist.npz, to time in its place")
    options.add_argument("--folder", type=Path, help="on the disk to measure; needs 3 GB")
    given, start, failures = options.parse_args(), time.perf_counter(), []

    # Each worker imports this module anew, and should not load torch for that.
    from benchmarks.gpu import checks, speed
    from benchmarks.speed import machine
    from filler_dist.methods.nn.devices import visible_gpus

    if not visible_gpus():
        options.error("no GPU is visible, or torch was built without CUDA")

    def surviving(lines: Iterable[Line]) -> Iterator[Line]:
        try:
            yield from lines
        except Exception as error:
            traceback.print_exc()
            failures.append(repr(error))

    with tempfile.TemporaryDirectory(prefix="filler-gpu-", dir=given.folder) as folder:
        if given.only != "speed":
            found = show("Checks", surviving(checks.lines(Path(folder))), start)
            failures += [line.what for line in found if line.met is False]
        if given.only != "checks":
            show("Speed", surviving(speed.lines(Path(folder), given.data)), start)
    print(f"\n{machine.describe()} It took {time.perf_counter() - start:.0f} s.")
    if failures:
        sys.exit(f"Failed: {'; '.join(failures)}.")


if __name__ == "__main__":
    main()
