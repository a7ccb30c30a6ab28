"""Time the methods and the engine against their targets, and check what is timed.

It makes its own data, and needs the `benchmarks` extra, a quiet machine and about 40 minutes. Each
section's table goes to stdout when it is whole, and each line to stderr as soon as it is known.
"""

import argparse
import importlib
import importlib.util
import tempfile
import time
from pathlib import Path

# By module, and imported late: each worker imports this file anew, and should not load torch.
SECTIONS = {
    "in_memory": "In memory",
    "stores": "Store to store",
    "small_jobs": "Small jobs",
    "small_chunks": "Small chunks",
    "latency": "An object store",
    "scheduling": "Many workers",
}


def main() -> None:
    options = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    options.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    options.add_argument("--folder", type=Path, help="on the disk to measure; needs 5 GB")
    options.add_argument("--size", type=float, default=1.0, help="under 1 for a rehearsal")
    options.add_argument("--rounds", type=int, default=5, help="runs of each trial")
    given, start = options.parse_args(), time.perf_counter()
    if "stores" in given.only and not importlib.util.find_spec("dask_ml"):
        options.error('dask-ml is missing: pip install ".[benchmarks]"')
    if given.folder and not given.folder.is_dir():
        options.error(f"--folder {given.folder} is no folder")
    if given.size <= 0 or given.rounds < 1:
        options.error("--size and --rounds must be positive")

    from benchmarks.speed import machine, table

    print(machine.describe(), flush=True)
    for name in given.only:
        section = importlib.import_module(f"benchmarks.speed.{name}")
        with tempfile.TemporaryDirectory(prefix="filler-speed-", dir=given.folder) as folder:
            table.show(SECTIONS[name], section.lines(Path(folder), given.size, given.rounds), start)
    print(f"\nThe benchmark took {time.perf_counter() - start:.0f} s.")


if __name__ == "__main__":
    main()
